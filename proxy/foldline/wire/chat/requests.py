"""Takes a chat request apart and puts it together. Only what Foldline needs is checked; the rest is the provider's."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Raw

from foldline.errors import CallerError, malformed
from foldline.wire import jsontext
from foldline.wire.dialect import Request
from foldline.wire.jsontext import Json, JsonError, dumps

_SCHEMAS = ("tools", "functions", "response_format")
_INSTRUCTION_ROLES = ("system", "developer")


def split_request(body: bytes, model: str | None = None) -> Request:
    name = "The request body"
    try:
        fields = jsontext.fields(body.removeprefix(b"\xef\xbb\xbf"))
        # Messages and schemas are parsed later, and only when they have not been seen before.
        values = {}
        for name, text in fields.items():
            if name != "messages" and name not in _SCHEMAS:
                values[name] = jsontext.loads(text, depth=1)
        name = "messages"
        messages = jsontext.items(fields.get(name, b"null"))
        leading = 0
        for message in messages:
            name = f"messages[{leading}]"
            if jsontext.loads(jsontext.fields(message).get("role", b"null")) not in _INSTRUCTION_ROLES:
                break
            leading += 1
    except JsonError as error:
        param = None if name == "The request body" else name
        raise CallerError(f"{name} {error}.", code="invalid_value", param=param) from None
    if not messages:
        raise malformed("messages", "must hold at least one message")
    model = model or values.get("model")
    if not model or not isinstance(model, str) or len(model) > 512:
        raise malformed("model", "must be the name of a model")
    if not isinstance(values.get("stream"), bool | None):
        raise malformed("stream", "must be true or false")
    options = values.get("stream_options")
    if not isinstance(options, dict | None):
        raise malformed("stream_options", "must be an object")
    return Request(
        body,
        fields,
        model,
        instructions=messages[:leading],
        messages=messages[leading:],
        schemas={name: fields[name] for name in _SCHEMAS if name in fields},
        stream=bool(values.get("stream")),
        wants_usage=bool(options and options.get("include_usage")),
        reply_limit=_positive(values.get("max_completion_tokens")) or _positive(values.get("max_tokens")),
        choices=_positive(values.get("n")) or 1,
    )


def join_request(request: Request, prompt: list[Json] | None, ask_usage: bool) -> bytes:
    if prompt is None and not ask_usage:
        return request.body
    fields: dict[str, Json | list[Json]] = dict(request.fields)
    if prompt is not None:
        fields["messages"] = prompt
    if ask_usage:
        options = jsontext.loads(request.fields.get("stream_options", b"null")) or {}
        fields["stream_options"] = dumps({**options, "include_usage": True})
    return jsontext.join_fields(fields)


def plain_request(
    model: str, earlier: Sequence[bytes], text: str, limit: int | None, params: Mapping[str, Any]
) -> bytes:
    messages = [*map(Raw, earlier), {"role": "user", "content": text}]
    # Reasoning models refuse max_tokens and temperature.
    values = {"max_completion_tokens": None if "max_tokens" in params else limit, **params}
    chosen = {name: value for name, value in values.items() if value is not None}
    return dumps({**chosen, "model": model, "messages": messages})


def refused_addition(error: bytes) -> bool:
    return b"stream_options" in error or b"include_usage" in error or b"max_completion_tokens" in error


def _positive(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and value >= 1 else None
