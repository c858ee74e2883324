"""Finds the calls in a Messages reply, and ends it without them."""

from itertools import takewhile
from typing import Any

from foldline.wire import content, sse
from foldline.wire.dialect import Held, Request
from foldline.wire.jsontext import Json
from foldline.wire.message import Call
from foldline.wire.messages.blocks import calls_of
from foldline.wire.messages.replies import events_of


def calls_in(value: dict[str, Any]) -> list[Call]:
    begun = [
        block for message in content.parts(value.get("message")) for block in content.parts(message.get("content"))
    ]
    return list(calls_of([*content.parts(value.get("content")), *content.parts(value.get("content_block")), *begun]))


def with_tools_off(fields: dict[str, Json]) -> dict[str, Json]:
    kept = {name: text for name, text in fields.items() if name != "stream"}
    return kept | ({"tool_choice": b'{"type":"none"}'} if "tools" in fields else {})


def without_calls(served: dict[str, Any], text: str) -> dict[str, Any]:
    before = list(takewhile(lambda block: not calls_of([block]), content.parts(served["content"])))
    gap = "\n\n" if any(map(content.text_of, before)) else ""
    return {**served, "content": [*before, {"type": "text", "text": gap + text}], "stop_reason": "end_turn"}


def ending(request: Request, served: dict[str, Any], text: str, held: Held) -> bytes:
    ended = without_calls(served, text)
    events = held.ended_by(events_of(ended), "index", len(ended["content"]) - 1, calls_in)
    return b"".join(map(sse.typed_event, events))
