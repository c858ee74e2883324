"""Takes a Messages request apart and puts it together."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Raw

from foldline.wire import bodies, jsontext
from foldline.wire.content import THINKING_PARTS, parts, unmarked
from foldline.wire.dialect import Prompt, Request
from foldline.wire.jsontext import dumps, loads
from foldline.wire.messages.blocks import RESULT_OPENING

_SCHEMAS = ("tools", "output_format", "output_config")
_LARGE = frozenset(("messages", "system", *_SCHEMAS))
_SYSTEM = bodies.Standing("system", "system")
_MARKER, _MOST_MARKERS = b'"cache_control"', 4
_USUAL_LIMIT = 4096  # The API wants one, and every model allows this.


def split_request(body: bytes, model: str | None = None) -> Request:
    fields, values, model, stream = bodies.opened(body, _LARGE, model)
    return Request(
        body,
        fields,
        model,
        instructions=_SYSTEM.taken_from(fields),
        messages=bodies.messages_in(fields),
        schemas={
            name: fields[name]
            for name in _SCHEMAS
            if name in fields and (name == "tools" or b"schema" in bytes(fields[name]))
        },
        stream=stream,
        wants_usage=True,
        reply_limit=bodies.positive(values.get("max_tokens")),
    )


def join_request(request: Request, prompt: Prompt | None, ask_usage: bool) -> bytes:
    if prompt is None:
        return request.body
    fields: dict[str, Any] = dict(request.fields)
    _SYSTEM.put_back(fields, prompt.instructions)
    fields["messages"] = messages = _with_results_merged(prompt.messages)
    if messages[-1] != (last := bytes(request.messages[-1])) and (marker := _last_marker(last, fields)):
        # The next prompt will lack what was put in front of the newest message, so the one before is marked too.
        for at in range(max(len(messages) - 2, 0), len(messages) - (_MARKER not in last)):
            if _MARKER not in messages[at]:
                messages[at] = dumps(_marked(loads(messages[at]), marker))
    body = jsontext.join_fields(fields)
    if body.count(_MARKER) <= _MOST_MARKERS:
        return body
    # A client that sends only new turns has marked each of them. The oldest markers go.
    left = _MOST_MARKERS - ("cache_control" in fields)
    left -= sum(_markers(loads(fields[name])) for name in ("system", "tools") if name in fields)
    for at in reversed([at for at, message in enumerate(messages) if _MARKER in message]):
        value = loads(messages[at])
        left -= _markers(value.get("content"))
        messages[at] = messages[at] if left >= 0 else dumps(unmarked(value))
    return jsontext.join_fields(fields)


def plain_request(model: str, earlier: Prompt, text: str, limit: int | None, params: Mapping[str, Any]) -> bytes:
    system: dict[str, Any] = {}
    _SYSTEM.put_back(system, earlier.instructions)
    # Of the client's own markers, only the instructions' are known to be few. One more finds its cached prompt.
    messages = [unmarked(loads(message)) for message in earlier.messages]
    messages[-1:] = [_marked(message, {"type": "ephemeral"}) for message in messages[-1:]]
    return bodies.own_fields(
        "max_tokens",
        limit or _USUAL_LIMIT,
        params,
        model=model,
        **{name: Raw(field) for name, field in system.items()},
        messages=[*messages, {"role": "user", "content": text}],
    )


def refused_addition(error: bytes) -> bool:
    return b"max_tokens" in error


def _with_results_merged(messages: Sequence[bytes]) -> list[bytes]:
    """Every result for a message's calls must be in the very next message, ahead of any text."""
    merged = list(messages)
    for at in reversed([at for at, message in enumerate(messages) if message.startswith(RESULT_OPENING)]):
        for first in (at, at - 1):
            pair = [loads(message) for message in merged[first : first + 2]]
            if len(pair) == 2 and pair[0]["role"] == pair[1]["role"] == "user":
                blocks = parts(pair[0]["content"]) + parts(pair[1]["content"])
                blocks.sort(key=lambda block: block.get("type") != "tool_result")
                merged[first : first + 2] = [dumps({"role": "user", "content": blocks})]
    return merged


def _last_marker(message: bytes, fields: dict[str, Any]) -> object:
    """The client's own, on its newest message or on the request."""
    blocks = parts(loads(message).get("content")) if _MARKER in message else []
    markers = [block["cache_control"] for block in blocks if block.get("cache_control")]
    return markers[-1] if markers else loads(fields.get("cache_control", b"null"))


def _marked(message: dict[str, Any], marker: object) -> dict[str, Any]:
    blocks = parts(message.get("content"))
    if blocks and blocks[-1].get("type") not in THINKING_PARTS:
        blocks[-1]["cache_control"] = marker
    return {**message, "content": blocks}


def _markers(blocks: object) -> int:
    return sum(bool(block.get("cache_control")) for block in parts(blocks))
