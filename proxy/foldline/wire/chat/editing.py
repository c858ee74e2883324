"""Writes Foldline's text into chat messages, for a prompt. The history is never edited."""

from collections.abc import Callable, Sequence

from foldline.wire import content
from foldline.wire.chat.messages import REASONING_FIELDS, THINKING_FIELDS
from foldline.wire.content import is_signed, parts, unmarked
from foldline.wire.jsontext import dumps, loads


def user_message(preface: str, messages: Sequence[bytes]) -> bytes:
    return dumps(content.as_one(preface, [unmarked(loads(message)) for message in messages]))


def result_message(call_id: str, text: str) -> bytes:
    return dumps({"role": "tool", "tool_call_id": call_id, "content": text})


def rewrite(message: bytes, change: Callable[[str], str]) -> bytes:
    value = unmarked(loads(message))
    if value.get("content"):
        value["content"] = change(content.as_words(value["content"]))
    for name in REASONING_FIELDS:
        if isinstance(value.get(name), str):
            value[name] = change(value[name])
    return rewrite_arguments(dumps(value), change)


def rewrite_arguments(message: bytes, change: Callable[[str], str]) -> bytes:
    value = unmarked(loads(message))
    content.change_arguments(
        (call.get("function") or call.get("custom") for call in value.get("tool_calls") or ()), change
    )
    return dumps(value)


def unsigned(message: bytes) -> bytes:
    value = unmarked(loads(message))
    for name in THINKING_FIELDS:
        if any(map(is_signed, parts(value.get(name)))):
            del value[name]
    if isinstance(value.get("provider_specific_fields"), dict):  # litellm keeps a second copy there.
        value["provider_specific_fields"].pop("thinking_blocks", None)
    if isinstance(value.get("content"), list):
        value["content"] = [part for part in parts(value["content"]) if not is_signed(part)] or ""
    return dumps(value)
