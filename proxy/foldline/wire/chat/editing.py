"""Writes Foldline's text into chat messages, for a prompt. The history is never edited.

An edited message is frozen in a checkpoint, so it loses its cache markers: the client moves those on every turn, and
providers allow only a few.
"""

from collections.abc import Callable, Sequence
from typing import Any

from foldline.wire.chat.messages import (
    CACHE_MARKERS,
    REASONING_FIELDS,
    THINKING_FIELDS,
    attachment,
    is_signed,
    parts,
    text_of,
)
from foldline.wire.jsontext import JsonError, dumps, loads


def user_message(preface: str, messages: Sequence[bytes]) -> bytes:
    values = [_opened(message) for message in messages]
    contents = [content for content in (preface, *(value.get("content") for value in values)) if content]
    merged: object
    if all(isinstance(content, str) for content in contents):
        merged = "\n\n".join(contents)
    else:
        merged = [part for content in contents for part in parts(content)]
    return dumps({**(values[0] if values else {"role": "user"}), "content": merged})


def result_message(call_id: str, text: str) -> bytes:
    return dumps({"role": "tool", "tool_call_id": call_id, "content": text})


def rewrite(message: bytes, change: Callable[[str], str]) -> bytes:
    value = _opened(message)
    if value.get("content"):
        value["content"] = change("\n".join(filter(None, map(_as_words, parts(value["content"])))))
    for name in REASONING_FIELDS:
        if isinstance(value.get(name), str):
            value[name] = change(value[name])
    return rewrite_arguments(dumps(value), change)


def rewrite_arguments(message: bytes, change: Callable[[str], str]) -> bytes:
    value = _opened(message)
    for call in value.get("tool_calls") or ():
        if isinstance(function := call.get("function"), dict) and isinstance(function.get("arguments"), str):
            function["arguments"] = _rewritten_arguments(function["arguments"], change)
        elif isinstance(custom := call.get("custom"), dict) and isinstance(custom.get("input"), str):
            custom["input"] = change(custom["input"])
    return dumps(value)


def unsigned(message: bytes) -> bytes:
    value = _opened(message)
    for name in THINKING_FIELDS:
        if any(map(is_signed, parts(value.get(name)))):
            del value[name]
    if isinstance(value.get("provider_specific_fields"), dict):  # litellm keeps a second copy there.
        value["provider_specific_fields"].pop("thinking_blocks", None)
    if isinstance(value.get("content"), list):
        value["content"] = [part for part in parts(value["content"]) if not is_signed(part)] or ""
    return dumps(value)


def _opened(message: bytes) -> dict[str, Any]:
    value: dict[str, Any] = loads(message)
    for holder in (value, *parts(value.get("content"))):
        for marker in CACHE_MARKERS:
            holder.pop(marker, None)
    return value


def _as_words(part: dict[str, Any]) -> str:
    found = attachment(part)
    return f"[{found.kind} left out]" if found else text_of(part) or ""


def _rewritten_arguments(arguments: str, change: Callable[[str], str]) -> str:
    """Arguments must stay JSON, so only the strings inside them change."""

    def visit(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: visit(item) for name, item in value.items()}
        if isinstance(value, list):
            return [visit(item) for item in value]
        return change(value) if isinstance(value, str) else value

    try:
        return dumps(visit(loads(arguments.encode()))).decode()
    except JsonError:
        return change(arguments)
