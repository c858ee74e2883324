"""Takes a Responses request apart and puts it together. Foldline resolves what refers to stored state."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from foldline.errors import CallerError, malformed
from foldline.wire import bodies, jsontext
from foldline.wire.dialect import Prompt, Request, Stateful
from foldline.wire.jsontext import Json, JsonError
from foldline.wire.responses import items
from foldline.wire.responses.items import Kind

_LARGE = frozenset(("input", "instructions", "tools"))
_RESOLVED_HERE = ("previous_response_id", "conversation")
_BRACKET = ord("[")
_INSTRUCTIONS = bodies.Standing("instructions", "instructions")
_OWN_ID_MARK = items.OWN_ID_MARK.encode()


_KNOWN_ITEMS = 100_000
_WRONG_INPUT = "must be a text, or an array of objects with a role or a type"
_decode_kind = msgspec.json.Decoder(Kind)
_kinds: dict[int, Kind] = {}  # A memo by digest, as hashing a resent item takes a quarter of the time of reading it.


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
    leading = next((at for at, kind in enumerate(kinds) if kind.role not in bodies.INSTRUCTION_ROLES), len(kinds))
    bare = [at for at, kind in enumerate(kinds) if not kind.role and kind.type in (None, "item_reference")]
    references = {at: _id_of(listed[at], at) for at in bare}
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


def opening_in(instructions: Sequence[Json]) -> list[Json]:
    """The system items, without the `instructions` field."""
    return [message for message in instructions if not _INSTRUCTIONS.stands_for_field(message)]


def inheriting(request: Request, opening: Sequence[bytes]) -> Request:
    """A request that goes on from an earlier one has the system items that opened that, but not its `instructions`.

    System items of its own are new messages, unless they only repeat those.
    """
    own = opening_in(request.instructions)
    field = request.instructions[: len(request.instructions) - len(own)]
    new = [] if list(map(bytes, own)) == list(opening) else own
    return replace(request, instructions=[*field, *opening], messages=[*new, *request.messages])


def join_request(request: Request, prompt: Prompt | None, ask_usage: bool) -> bytes:
    body = request.body if prompt is None else _joined(request, prompt)
    if _OWN_ID_MARK not in body:
        return body
    prompt = prompt or Prompt(request.instructions, list(map(bytes, request.messages)))
    return _joined(request, _without_own_ids(prompt))


def plain_request(model: str, earlier: Prompt, text: str, limit: int | None, params: Mapping[str, Any]) -> bytes:
    fields: dict[str, Any] = {}
    listed = [*map(Raw, _input_from(_without_own_ids(earlier), fields)), {"role": "user", "content": text}]
    fields = {name: Raw(field) for name, field in fields.items()}
    return bodies.own_fields("max_output_tokens", limit, params, model=model, store=False, **fields, input=listed)


def refused_addition(error: bytes) -> bool:
    return b"max_output_tokens" in error


def _input_of(fields: dict[str, Json]) -> tuple[list[Json], list[Kind]]:
    text = fields.get("input", b"null")
    if memoryview(text)[0] == ord('"'):
        return [b'{"role":"user","content":%b}' % text], [Kind(role="user")]
    if memoryview(text)[0] == ord("n"):
        return [], []
    try:
        listed = jsontext.items(text)
        kinds = list(map(_kinds.get, map(xxh3_64_intdigest, listed)))
        return listed, [kind or _kind_of(item) for item, kind in zip(listed, kinds, strict=True)]
    except JsonError as error:
        raise malformed("input", str(error)) from None


def _kind_of(item: Json) -> Kind:
    if len(_kinds) > _KNOWN_ITEMS:
        _kinds.clear()
    kind = _kinds[xxh3_64_intdigest(item)] = jsontext.typed(_decode_kind, item, _WRONG_INPUT)
    return kind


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
    return [*listed, *[message[1:-1] if message[0] == _BRACKET else message for message in prompt.messages]]


def _joined(request: Request, prompt: Prompt) -> bytes:
    fields: dict[str, Any] = {name: text for name, text in request.fields.items() if name not in _RESOLVED_HERE}
    fields["input"] = _input_from(prompt, fields)
    return jsontext.join_fields(fields)


def _without_own_ids(prompt: Prompt) -> Prompt:
    instructions, messages = (
        [items.without_own_ids(raw) if _OWN_ID_MARK in (raw := bytes(each)) else raw for each in part]
        for part in prompt
    )
    return Prompt([*instructions], messages)
