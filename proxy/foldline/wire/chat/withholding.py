"""Finds the calls in a chat reply, and ends it without them."""

from typing import Any

from foldline.wire import content
from foldline.wire.chat.messages import calls_of
from foldline.wire.chat.replies import Piece, as_stream
from foldline.wire.dialect import Held, Request
from foldline.wire.jsontext import Json
from foldline.wire.message import Call

_CALL_FIELDS = ("tool_calls", "function_call")


def calls_in(value: dict[str, Any]) -> list[Call]:
    said = [choice.get(name) for choice in content.parts(value.get("choices")) for name in ("message", "delta")]
    return [call for message in said if isinstance(message, dict) for call in calls_of(message)]


def with_tools_off(fields: dict[str, Json]) -> dict[str, Json]:
    kept = {name: text for name, text in fields.items() if name not in ("stream", "stream_options", "n")}
    switches = (("tools", "tool_choice"), ("functions", "function_call"))
    return kept | {switch: b'"none"' for listed, switch in switches if listed in fields}


def without_calls(served: dict[str, Any], text: str) -> dict[str, Any]:
    choices = []
    for choice in served["choices"]:
        message = choice.get("message") or {}
        if calls_of(message):
            kept = {name: value for name, value in message.items() if name not in _CALL_FIELDS}
            kept["content"] = content.continued(kept.get("content") or "", _after(message) + text)
            choice = {"index": choice.get("index", 0), "message": kept, "finish_reason": "stop"}
        choices.append(choice)
    return {**served, "choices": choices}


def ending(request: Request, served: dict[str, Any], text: str, held: Held) -> bytes:
    later = [choice for event in held.events for choice in content.parts(event.get("choices"))]
    pieces = []
    for choice in served["choices"]:
        index, message = choice["index"], choice["message"]
        deltas = [each.get("delta") or {} for each in later if (each.get("index") or 0) == index]
        said = "".join([delta["content"] for delta in deltas if isinstance(delta.get("content"), str)])
        role = {"role": "assistant"} if any(delta.get("role") for delta in deltas) else {}
        said += _after(message) + text if calls_of(message) else ""
        pieces += [Piece(index, {**role, "content": said}), Piece(index, {}, "stop")]
    return as_stream(request, served, pieces)


def _after(message: dict[str, Any]) -> str:
    return "\n\n" if message.get("content") else ""
