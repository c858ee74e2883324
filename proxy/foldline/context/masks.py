"""Shorter stand-ins for one message: a mask for an old tool result or attachment, a clip for a new one."""

from foldline.context import names
from foldline.context.tokens import Meter
from foldline.wire.dialect import Dialect
from foldline.wire.message import Message

MASK_TOKENS = 55  # About what a mask takes, before its share of names.

_OPENING_TOKENS = 14
_NAMES_TOKENS, _NAMES_SHARE, _MOST_NAMES_TOKENS = 20, 0.03, 300  # A longer text has more names worth keeping.
_OWN_NAMES_SHARE = 0.1  # An agent is likelier to need again what it wrote itself.
_LONG_ARGUMENT_CHARS = 300


def lean_tokens(message: Message) -> int:
    """About what `message` takes once masked."""
    if message.role == "tool":
        return min(message.tokens, MASK_TOKENS + _share(message.tokens, _NAMES_SHARE))
    if message.role == "user":
        return message.tokens - message.attachment_tokens
    masked = MASK_TOKENS * len(message.calls) + _share(message.argument_tokens, _OWN_NAMES_SHARE)
    return message.tokens - max(message.argument_tokens - masked, 0)


def _share(tokens: int, share: float) -> int:
    return min(int(tokens * share), _MOST_NAMES_TOKENS)


class Masker:
    """Give it messages in their order: a stub leaves out the names that an earlier one has kept."""

    def __init__(self, meter: Meter, dialect: Dialect) -> None:
        self._meter = meter
        self._dialect = dialect
        self._kept: set[str] = set()

    def masked(self, message: Message, position: int) -> Message:
        if lean_tokens(message) == message.tokens:
            return message
        if message.role == "tool":
            raw = self._dialect.rewrite(message.raw, lambda text: self.stub(text, position))
        elif message.role == "user":
            raw = self._dialect.rewrite(message.raw, lambda text: f"[Message {position + 1}, masked:] {text}")
        else:
            raw = self._dialect.rewrite_arguments(
                message.raw,
                lambda text: self.stub(text, position, _OWN_NAMES_SHARE) if len(text) > _LONG_ARGUMENT_CHARS else text,
            )
        return self._shorter(message, raw)

    def stub(self, text: str, position: int, share: float | None = None) -> str:
        opening = self._meter.start_of(text[:1000], _OPENING_TOKENS)
        found = (name for name, _ in names.names_in(text).most_common() if name not in self._kept)
        kept = names.listed(
            found, _NAMES_TOKENS + _share(len(text) // 4, share or _NAMES_SHARE), self._meter, beside=opening
        )
        self._kept.update(kept.split())
        return f"[Message {position + 1}, masked. It began:] {opening}…" + (f"\n[Names in it:] {kept}" if kept else "")

    def clipped(self, message: Message, tokens: int) -> Message:
        """`message` with the middle of its texts cut out, to at most `tokens` if it can be done."""
        each = tokens
        while True:
            clipped = self._shorter(message, self._dialect.rewrite(message.raw, lambda text: self.clip(text, each)))  # noqa: B023
            if clipped.tokens <= tokens or each <= 0:
                return clipped
            each = min(each - 1, each * tokens // clipped.tokens)

    def clip(self, text: str, tokens: int) -> str:
        if self._meter.start_of(text, tokens + 16) == text:  # The marker would take what it saves.
            return text
        start, end = self._meter.start_of(text, tokens * 2 // 3), self._meter.end_of(text, tokens // 3)
        return f"{start}\n[… {len(text) - len(start) - len(end)} characters clipped to fit …]\n{end}"

    def _shorter(self, message: Message, raw: bytes) -> Message:
        rewritten = self._meter.measure(self._dialect, raw)
        return rewritten if rewritten.tokens < message.tokens else message
