"""Takes a chat request apart and puts it together."""

from collections.abc import Mapping
from typing import Any

from msgspec import Raw

from foldline.errors import malformed
from foldline.wire import bodies, jsontext
from foldline.wire.bodies import positive
from foldline.wire.dialect import Prompt, Request
from foldline.wire.jsontext import Json, JsonError, dumps

_SCHEMAS = ("tools", "functions", "response_format")
_LIMITS = ("max_completion_tokens", "max_tokens")
_LARGE = frozenset(("messages", *_SCHEMAS))


def split_request(body: bytes, model: str | None = None) -> Request:
    fields, values, model, stream = bodies.opened(body, _LARGE, model)
    messages, leading = bodies.messages_in(fields), 0
    try:
        for message in messages:
            if jsontext.loads(jsontext.fields(message).get("role", b"null")) not in bodies.INSTRUCTION_ROLES:
                break
            leading += 1
    except JsonError as error:
        raise malformed(f"messages[{leading}]", str(error)) from None
    options = values.get("stream_options")
    if not isinstance(options, dict | None):
        raise malformed("stream_options", "must be an object")
    limits = [positive(values[name]) or 0 for name in _LIMITS if name in values]
    return Request(
        body,
        fields,
        model,
        instructions=messages[:leading],
        messages=messages[leading:],
        schemas={name: fields[name] for name in _SCHEMAS if name in fields},
        stream=stream,
        wants_usage=bool(options and options.get("include_usage")),
        reply_limit=next(filter(None, limits), None),
        choices=positive(values.get("n")) or 1,
        first_index=leading,
        stated_limit=max(limits, default=0),
    )


def join_request(request: Request, prompt: Prompt | None, ask_usage: bool) -> bytes:
    if prompt is None and not ask_usage:
        return request.body
    fields: dict[str, Json | list[Json]] = dict(request.fields)
    if prompt is not None:
        fields["messages"] = [*prompt.instructions, *prompt.messages]
    if ask_usage:
        options = jsontext.loads(request.fields.get("stream_options", b"null")) or {}
        fields["stream_options"] = dumps({**options, "include_usage": True})
    return jsontext.join_fields(fields)


def plain_request(model: str, earlier: Prompt, text: str, limit: int | None, params: Mapping[str, Any]) -> bytes:
    """Reasoning models refuse max_tokens and temperature."""
    messages = [*map(Raw, (*earlier.instructions, *earlier.messages)), {"role": "user", "content": text}]
    limit = None if "max_tokens" in params else limit
    return bodies.own_fields("max_completion_tokens", limit, params, model=model, messages=messages)


def refused_addition(error: bytes) -> bool:
    return b"stream_options" in error or b"include_usage" in error or b"max_completion_tokens" in error
