"""Shorter stand-ins for one message: a mask for an old tool result or attachment, a clip for a new one."""

import re

from foldline.context.tokens import Meter
from foldline.wire.dialect import Dialect
from foldline.wire.message import Message

MASK_TOKENS = 150  # About the most that a masked result takes.

_OPENING_TOKENS = 30
_NAMES_TOKENS = 80
_SCANNED_CHARS = 200_000
_WORD = re.compile(r"[\w/][\w./:@-]{4,200}\w")
_NAMELIKE = re.compile(r"[^\W\d].*[_./\d]|\d.*[^\W\d]|[a-z][A-Z]|^\d{6,}$")


def lean_tokens(message: Message) -> int:
    """About what `message` takes once masked."""
    if message.role == "tool":
        return min(message.tokens, MASK_TOKENS)
    return message.tokens - message.attachment_tokens if message.role == "user" else message.tokens


def names_in(text: str) -> list[str]:
    """Paths, identifiers and ids, in order, each once."""
    return [word for word in dict.fromkeys(_WORD.findall(text[:_SCANNED_CHARS])) if _NAMELIKE.search(word)]


class Masker:
    def __init__(self, meter: Meter, dialect: Dialect) -> None:
        self._meter = meter
        self._dialect = dialect

    def masked(self, message: Message, position: int) -> Message:
        if lean_tokens(message) == message.tokens:
            return message
        if message.role == "tool":
            raw = self._dialect.rewrite(message.raw, lambda text: self.stub(text, position))
        else:
            raw = self._dialect.rewrite(message.raw, lambda text: f"[Message {position + 1}, masked:] {text}")
        return self._shorter(message, raw)

    def stub(self, text: str, position: int) -> str:
        opening = self._meter.start_of(text[:1000], _OPENING_TOKENS)
        names = " ".join(name for name in names_in(text) if name not in opening)
        kept = self._meter.start_of(names, _NAMES_TOKENS)
        kept = kept if kept == names else kept.rpartition(" ")[0]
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
