"""Takes a Responses request apart and puts it together. Foldline resolves what refers to stored state."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from foldline.errors import CallerError, malformed
from foldline.wire import bodies, jsontext
from foldline.wire.dialect import Prompt, Request, Stateful
from foldline.wire.jsontext import Json, JsonError
from foldline.wire.responses import items

_LARGE = frozenset(("input", "instructions", "tools"))
_INSTRUCTIONS = bodies.Standing("instructions", "instructions")
_OWN_ID_MARK = items.OWN_ID_MARK.encode()


class _Kind(msgspec.Struct, gc=False):
    type: str | None = None
    role: str | None = None


_kinds = msgspec.json.Decoder(list[_Kind])


def split_request(body: bytes, model: str | None = None) -> Request:
    fields, values, model, stream = bodies.opened(body, _LARGE, model)
    if values.get("background"):
        message = (
            "Foldline does not serve background responses, as it could not store their replies. Use stream instead."
        )
        raise CallerError(message, code="unsupported_parameter", param="background")
    previous, conversation = values.get("previous_response_id"), values.get("conversation")
    conversation = conversation.get("id", "") if isinstance(conversation, dict) else conversation
    for name, value in (("previous_response_id", previous), ("conversation", conversation)):
        if value is not None and not (isinstance(value, str) and 0 < len(value) <= 1024):
            raise malformed(name, "must be an id")
    if previous and conversation:
        raise malformed("conversation", "cannot go with previous_response_id")
    listed, kinds = _input_of(fields)
    if not (listed or previous or conversation or values.get("prompt")):
        raise malformed("input", "must be a text, or hold at least one item")
    leading = next((at for at, kind in enumerate(kinds) if kind[1] not in bodies.INSTRUCTION_ROLES), len(kinds))
    is_reference = [role is None and kind in (None, "item_reference") for kind, role in kinds]
    references = (
        {at: _id_of(item, at) for at, item in enumerate(listed) if is_reference[at]} if any(is_reference) else {}
    )
    shape = values.get("text")
    has_format = isinstance(shape, dict) and isinstance(shape.get("format"), dict) and "schema" in shape["format"]
    return Request(
        body,
        fields,
        model,
        instructions=[*_INSTRUCTIONS.taken_from(fields), *listed[:leading]],
        messages=items.grouped(listed[leading:], kinds[leading:]),
        schemas={
            name: fields[name] for name in ("tools", "text") if name in fields and (name == "tools" or has_format)
        },
        stream=stream,
        wants_usage=True,
        reply_limit=bodies.positive(values.get("max_output_tokens")),
        stateful=Stateful(values.get("store") is not False, previous, conversation, references),
        history_field="input",
    )


def expanded(request: Request, found: Mapping[int, Json]) -> Request:
    """With these items in place of its references."""
    listed = [found.get(at, item) for at, item in enumerate(jsontext.items(request.fields["input"]))]
    return split_request(jsontext.join_fields({**request.fields, "input": listed}), request.model)


def inheriting(request: Request, kept: Sequence[bytes]) -> Request:
    """A request that goes on from an earlier one has its system items, but not its `instructions` field."""
    if not all(map(_INSTRUCTIONS.stands_for_field, request.instructions)):
        return request
    inherited = [message for message in kept if not _INSTRUCTIONS.stands_for_field(message)]
    return replace(request, instructions=[*request.instructions, *inherited])


def join_request(request: Request, prompt: Prompt | None, ask_usage: bool) -> bytes:
    if prompt is None:
        if _OWN_ID_MARK not in request.body:
            return request.body
        prompt = Prompt(request.instructions, list(map(bytes, request.messages)))
    fields: dict[str, Any] = {
        name: text for name, text in request.fields.items() if name not in ("previous_response_id", "conversation")
    }
    fields["input"] = _input_from(prompt, fields)
    return jsontext.join_fields(fields)


def plain_request(model: str, earlier: Prompt, text: str, limit: int | None, params: Mapping[str, Any]) -> bytes:
    fields: dict[str, Any] = {}
    listed = [*map(Raw, _input_from(earlier, fields)), {"role": "user", "content": text}]
    fields = {name: Raw(field) for name, field in fields.items()}
    return bodies.own_fields("max_output_tokens", limit, params, model=model, store=False, **fields, input=listed)


def refused_addition(error: bytes) -> bool:
    return b"max_output_tokens" in error


def _input_of(fields: dict[str, Json]) -> tuple[list[Json], list[tuple[str | None, str | None]]]:
    text = fields.get("input", b"null")
    if memoryview(text)[0] == ord('"'):
        return [b'{"role":"user","content":%b}' % text], [(None, "user")]
    if memoryview(text)[0] == ord("n"):
        return [], []
    try:
        kinds = jsontext.typed(_kinds, text, "must be a text, or an array of objects with a role or a type")
        return jsontext.items(text), [(kind.type, kind.role) for kind in kinds]
    except JsonError as error:
        raise malformed("input", str(error)) from None


def _id_of(reference: Json, at: int) -> str:
    try:
        found = jsontext.loads(reference, depth=2).get("id")
    except JsonError as error:
        raise malformed(f"input[{at}]", str(error)) from None
    if not isinstance(found, str) or not 0 < len(found) <= 1024:
        raise malformed(f"input[{at}]", "must have a role, a type, or the id of an item")
    return found


def _input_from(prompt: Prompt, fields: dict[str, Any]) -> list[Json]:
    """A message of several items stands without its brackets, so the pieces join into one flat array."""
    listed = _INSTRUCTIONS.put_back(fields, prompt.instructions)
    messages = [items.without_own_ids(each) if _OWN_ID_MARK in each else each for each in prompt.messages]
    return [*listed, *[message[1:-1] if message[0] == 91 else message for message in messages]]
