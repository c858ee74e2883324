"""What the three APIs' bodies share. Only what Foldline needs is checked; the rest is the provider's."""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple

from foldline.errors import CallerError, RequestError, malformed
from foldline.wire import jsontext
from foldline.wire.dialect import Usage
from foldline.wire.jsontext import Json, JsonError, dumps

INSTRUCTION_ROLES = ("system", "developer")


class Body(NamedTuple):
    fields: dict[str, Json]
    values: dict[str, Any]  # The small fields, parsed.
    model: str
    stream: bool


def opened(body: bytes, large: Container[str], model: str | None) -> Body:
    """The `large` fields are parsed later, and only when they have not been seen before."""
    name = None
    try:
        fields, values = jsontext.fields(body.removeprefix(b"\xef\xbb\xbf")), {}
        for name, text in fields.items():
            if name not in large:
                values[name] = jsontext.loads(text, depth=1)
    except JsonError as error:
        raise CallerError(f"{name or 'The request body'} {error}.", code="invalid_value", param=name) from None
    model = model or values.get("model")
    if not model or not isinstance(model, str) or len(model) > 512:
        raise malformed("model", "must be the name of a model")
    if not isinstance(values.get("stream"), bool | None):
        raise malformed("stream", "must be true or false")
    return Body(fields, values, model, bool(values.get("stream")))


def messages_in(fields: dict[str, Json]) -> list[Json]:
    try:
        messages = jsontext.items(fields.get("messages", b"null"))
    except JsonError as error:
        raise malformed("messages", str(error)) from None
    if not messages:
        raise malformed("messages", "must hold at least one message")
    return messages


def parsed_message(message: Json) -> dict[str, Any]:
    """Raises JsonError."""
    value = jsontext.loads(message, depth=2)
    if not isinstance(value, dict):
        raise JsonError("must be a JSON object")
    if not isinstance(value.get("role"), str):
        raise JsonError("must have a role, such as user")
    return value


class Standing:
    """Instructions that an API has in a field of their own, as the message that stands for them elsewhere."""

    def __init__(self, field: str, role: str) -> None:
        self._field = field
        self._opening = b'{"role":%b,"content":' % dumps(role)

    def taken_from(self, fields: dict[str, Json]) -> list[Json]:
        text = fields.get(self._field, b"null")
        return [] if len(text) <= 4 and bytes(text) in (b"null", b'""', b"[]") else [b"%b%b}" % (self._opening, text)]

    def stands_for_field(self, message: Json) -> bool:
        return memoryview(message)[: len(self._opening)] == self._opening

    def put_back(self, fields: dict[str, Any], instructions: list[Json]) -> list[Json]:
        """Set the field, and return the other instructions."""
        if instructions and self.stands_for_field(instructions[0]):
            fields[self._field] = bytes(instructions[0])[len(self._opening) : -1]
            return instructions[1:]
        return instructions


def own_fields(limit_name: str, limit: int | None, params: Mapping[str, Any], **fixed: object) -> bytes:
    """The body of a call of our own. A field of `params` that is null is left out."""
    values = {limit_name: limit, **params}
    return dumps({**{name: value for name, value in values.items() if value is not None}, **fixed})


def positive(value: object) -> int | None:
    return int(value) if isinstance(value, (int, float)) and 1 <= value < 2**40 else None


def openai_usage(usage: object, prompt: str, reply: str) -> Usage | None:
    """`prompt` and `reply` are the names of the two counts."""
    if not isinstance(usage, dict):
        return None
    read, written = usage.get(f"{prompt}_details"), usage.get(f"{reply}_details")
    counts = [usage.get(prompt), usage.get(reply)]
    if isinstance(read, dict):
        cached = (read.get("cached_tokens"), read.get("cache_write_tokens") or read.get("cache_creation_tokens"))
        counts += [*cached, read.get("audio_tokens"), written.get("audio_tokens") if isinstance(written, dict) else 0]
    return Usage(*[positive(count) or 0 if count else 0 for count in counts])


def openai_error(error: RequestError) -> dict[str, Any]:
    usual = {"message": error.message, "type": error.type, "param": error.param, "code": error.code}
    return {"error": usual | dict(error.details)}
