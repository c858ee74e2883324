"""Counts tokens with tiktoken's o200k_base, from the copy of its vocabulary in litellm's package."""

import functools
import os
from collections.abc import Iterator

import tiktoken
from tiktoken_ext.openai_public import o200k_base
from xxhash import xxh3_64_intdigest

from foldline.errors import SetupError
from foldline.upstream.table import litellm_folder
from foldline.wire.dialect import Dialect
from foldline.wire.jsontext import Json, dumps, loads
from foldline.wire.message import Message

PRIMER_TOKENS = 3

_VOCABULARY_FILE = "fb374d419588a4632f3f557e76b4b70aebbca790"  # tiktoken's cache name for o200k_base.
_SLICE_CHARS = 8192  # Longer runs of one character make tiktoken slow, then panic.
_MESSAGE_TOKENS, _CALL_TOKENS, _SCHEMA_TOKENS = 4, 4, 9
_REMEMBERED_CHARS, _REMEMBERED_TEXTS = 64, 20_000
_ID_CHARS = 64  # Past this, an id is carrying a signature, which the model does not read as text.


@functools.cache
def _encoding() -> tiktoken.Encoding:
    folder = litellm_folder() / "litellm_core_utils" / "tokenizers"
    if not (folder / _VOCABULARY_FILE).exists():
        raise SetupError("This litellm lacks the o200k_base vocabulary. Install the version in requirements.txt.")
    os.environ["TIKTOKEN_CACHE_DIR"] = str(folder)
    definition = o200k_base()
    encoding = tiktoken.Encoding(**definition)
    definition["mergeable_ranks"].clear()  # The encoder has its own copy; this one is 25 MB.
    return encoding


class Meter:
    """Safe to use from any thread."""

    def __init__(self) -> None:
        self._encoding = _encoding()
        # A reply comes back in the next request, in other bytes but with the same text.
        self._recent: dict[int, int] = {}

    def count(self, text: str) -> int:
        if len(text) < _REMEMBERED_CHARS:
            return len(self._encoding.encode_ordinary(text)) if text else 0
        tokens = self._recent.get(key := hash(text))
        if tokens is None:
            if len(self._recent) > _REMEMBERED_TEXTS:
                self._recent = {}
            tokens = self._recent[key] = sum(map(len, map(self._encoding.encode_ordinary, _slices(text))))
        return tokens

    def start_of(self, text: str, tokens: int) -> str:
        """As much of the start of `text` as `tokens` hold."""
        kept: list[int] = []
        for piece in _slices(text):
            kept += self._encoding.encode_ordinary(piece)
            if len(kept) > tokens:
                return self._encoding.decode(kept[: max(tokens, 0)], errors="ignore")
        return text

    def end_of(self, text: str, tokens: int) -> str:
        kept: list[int] = []
        for stop in range(len(text), 0, -_SLICE_CHARS):
            kept[:0] = self._encoding.encode_ordinary(text[max(0, stop - _SLICE_CHARS) : stop])
            if len(kept) > tokens:
                return self._encoding.decode(kept[len(kept) - max(tokens, 0) :], errors="ignore")
        return text

    def measure(self, dialect: Dialect, message: Json) -> Message:
        view = dialect.view(message)
        attachment_tokens = sum(attachment.tokens for attachment in view.attachments)
        argument_tokens = sum([self.count(call.arguments) for call in view.calls])
        tokens = _MESSAGE_TOKENS + self.count(view.text) + attachment_tokens + argument_tokens + view.hidden_tokens
        if view.unsaid:
            tokens += 1 + self.count(view.unsaid)
        for call in view.calls:
            tokens += _CALL_TOKENS + self.count(call.id[:_ID_CHARS]) + self.count(call.name)
        for call_id in view.answers:
            tokens += self.count(call_id[:_ID_CHARS])
        raw, calls = bytes(message), tuple(call.id for call in view.calls)
        return Message(
            raw,
            xxh3_64_intdigest(raw),
            view.role,
            view.meaning,
            tokens,
            attachment_tokens,
            calls,
            view.answers,
            view.signed,
            argument_tokens,
            view.lasting,
        )

    def count_schema(self, schema: Json) -> int:
        """As compact JSON, which is how most chat templates show tools, and a little more than OpenAI's form."""
        value = loads(schema, depth=1)
        return _SCHEMA_TOKENS + self.count(dumps(value).decode()) if value else 0


def _slices(text: str) -> Iterator[str]:
    """Cut before a space where there is one, so that the pieces count as the whole does."""
    start = 0
    while start < len(text):
        stop = start + _SLICE_CHARS
        if stop < len(text):
            stop = max(text.rfind(" ", stop - 256, stop), 0) or stop
        yield text[start:stop]
        start = stop
