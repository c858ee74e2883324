"""Finds the calls in a response, and ends it without them."""

from itertools import takewhile
from typing import Any

from foldline.wire import content, sse
from foldline.wire.dialect import Held, Request
from foldline.wire.jsontext import Json
from foldline.wire.message import Call
from foldline.wire.responses.items import call_of, own_message
from foldline.wire.responses.replies import events_of


def calls_in(value: dict[str, Any]) -> list[Call]:
    listed = [
        item for each in (value, *content.parts(value.get("response"))) for item in content.parts(each.get("output"))
    ]
    calls = list(filter(None, map(call_of, [*listed, *content.parts(value.get("item"))])))
    if str(value.get("type")).startswith(("response.function_call_arguments", "response.custom_tool_call_input")):
        calls.append(Call("", str(value.get("name") or ""), ""))
    return calls


def with_tools_off(fields: dict[str, Json]) -> dict[str, Json]:
    kept = {name: text for name, text in fields.items() if name not in ("stream", "stream_options")}
    return kept | ({"tool_choice": b'"none"'} if "tools" in fields else {})


def without_calls(served: dict[str, Any], text: str) -> dict[str, Any]:
    before = list(takewhile(lambda item: not call_of(item), content.parts(served["output"])))
    gap = "\n\n" if any(item.get("type") == "message" for item in before) else ""
    output = [*before, own_message(gap + text, "completed")]
    return {**served, "output": output, "status": "completed", "incomplete_details": None}


def ending(request: Request, served: dict[str, Any], text: str, held: Held) -> bytes:
    ended = without_calls(served, text)
    events = held.ended_by(events_of(ended), "output_index", len(ended["output"]) - 1, calls_in)
    return b"".join(sse.typed_event({**event, "sequence_number": at}) for at, event in enumerate(events, held.sent))
