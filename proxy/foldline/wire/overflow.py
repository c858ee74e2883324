"""Recognises "the prompt is too long" in each provider's words, with its numbers; and a refusal of signed thinking."""

import re
from typing import NamedTuple

_SAYS_SO = re.compile(
    r"context_length_exceeded|exceed_context_size_error|maximum context length|exceeds the context window"
    r"|exceeds the available context size|prompt is too long|input token count.{0,20} exceeds the maximum"
    r"|exceed context limit|longer than the (?:model's context|maximum model) length",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r'"n_ctx":\s*(\d+)|maximum context length (?:is|of) (\d+)|(\d+) maximum|tokens allowed \(?(\d+)'
    r"|context (?:size|length) \((\d+) tokens|context limit: \d+ \+ \d+ > (\d+)|limit of (\d+) tokens"
    r"|maximum model length of (\d+)|context window of (\d+)"
)
_PROMPT = re.compile(
    r'"n_prompt_tokens":\s*(\d+)|resulted in (\d+) tokens|(\d+) in (?:the|your) messages|too long: (\d+) tokens'
    r"|token count \((\d+)\)|contains (\d+) tokens|has (\d+) input tokens|context limit: (\d+)"
)


class Overflow(NamedTuple):
    window: int | None
    prompt_tokens: int | None


def read_overflow(status: int, body: bytes) -> Overflow | None:
    text = body[:8192].decode(errors="replace").replace("\\u003e", ">")
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
    if status not in (400, 413, 422, 500) or not _SAYS_SO.search(text):
        return None
    return Overflow(_number(_WINDOW, text), _number(_PROMPT, text))


def refuses_signature(status: int, body: bytes) -> bool:
    return status == 400 and (
        b"bound to a different conversation" in body or (b"signature" in body and b"thinking" in body)
    )


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    found = pattern.search(text)
    return int(found[found.lastindex or 0]) if found else None
