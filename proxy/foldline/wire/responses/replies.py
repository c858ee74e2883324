"""Reads a response, and writes one again from the history."""

from collections.abc import Iterator, Sequence
from typing import Any

from foldline.errors import RequestError
from foldline.wire import bodies, content, jsontext, sse
from foldline.wire.content import Part
from foldline.wire.dialect import Reply, Request, Usage
from foldline.wire.jsontext import JsonError, dumps, loads
from foldline.wire.meaning import is_json
from foldline.wire.responses.items import NOTHING, items_in, messages_of


def read_reply(body: bytes, prefill: bytes | None = None) -> Reply | None:
    try:
        return reply_from(loads(body), prefill)
    except JsonError:
        return None


def reply_from(response: Any, prefill: bytes | None) -> Reply | None:
    served = response.get("output") if isinstance(response, dict) else None
    if not isinstance(served, list) or response.get("status") not in (None, "completed", "incomplete"):
        return None
    cut_off = response.get("status") == "incomplete"
    kept = [item for item in served if isinstance(item, dict) and not (cut_off and _is_half(item))]
    while kept and kept[-1].get("type") == "reasoning":  # With nothing after it, it is refused as input.
        kept.pop()
    kept = [*(items_in(prefill) if prefill else ()), *kept] or [NOTHING]
    refused = any(part.get("type") == "refusal" for item in kept for part in content.parts(item.get("content")))
    ids = (response.get("id"), *(item.get("id") for item in served if isinstance(item, dict)))
    return Reply(
        messages_of(kept),
        dumps({**response, "output": None} if kept == served else response),  # Only where the history's differs.
        read_usage(response.get("usage")),
        cut_off or refused,
        ids=tuple(name if isinstance(name, str) else "" for name in ids),
    )


def read_usage(usage: object) -> Usage | None:
    return bodies.openai_usage(usage, "input_tokens", "output_tokens")


def references_of(request: Request) -> dict[str, object]:
    """The fields of a response that repeat what was taken out of its request."""
    told = request.stateful
    if told and told.conversation:
        return {"conversation": {"id": told.conversation}}
    return {"previous_response_id": told.previous_id} if told and told.previous_id else {}


def restored(request: Request, body: bytes) -> bytes:
    if not (references := references_of(request)):
        return body
    try:
        return jsontext.join_fields(jsontext.fields(body) | {name: dumps(value) for name, value in references.items()})
    except JsonError:
        return body


def response_from(envelope: bytes, messages: Sequence[bytes]) -> dict[str, Any]:
    response: dict[str, Any] = loads(envelope)
    if response["output"] is None:
        response["output"] = [item for message in messages for item in items_in(message)]
    return response


def replay(request: Request, envelope: bytes, messages: Sequence[bytes]) -> bytes:
    response = response_from(envelope, messages)
    return as_stream(response) if request.stream else dumps(response)


def as_stream(response: dict[str, Any]) -> bytes:
    return b"".join(sse.typed_event({**event, "sequence_number": at}) for at, event in enumerate(events_of(response)))


def error_body(error: RequestError) -> bytes:
    return dumps(bodies.openai_error(error))


def error_event(error: RequestError) -> bytes:
    """The API's own form is flat; its SDKs raise only on a nested `error`."""
    nested = bodies.openai_error(error)
    return sse.typed_event({**nested["error"], **nested, "type": "error", "sequence_number": 0})


def _is_half(item: Part) -> bool:
    is_call = str(item.get("type")).endswith("_call")
    return is_call and (item.get("status") not in (None, "completed") or not is_json(str(item.get("arguments", "{}"))))


def events_of(response: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield {"type": "response.created", "response": {**response, "status": "in_progress", "output": []}}
    for index, item in enumerate(response["output"]):
        kind, where = item.get("type"), {"item_id": item.get("id"), "output_index": index}
        empty: dict[str, Any] = (
            {"content": []} if kind == "message" else {"arguments": ""} if kind == "function_call" else {}
        )
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        if kind == "function_call":
            yield {"type": "response.function_call_arguments.delta", **where, "delta": item.get("arguments")}
            yield {"type": "response.function_call_arguments.done", **where, "arguments": item.get("arguments")}
        for number, part in enumerate(content.parts(item.get("content"), "output_text") if kind == "message" else ()):
            within, text = {**where, "content_index": number}, part.get("text")
            yield {"type": "response.content_part.added", **within, "part": {**part, "text": ""} if text else part}
            if text:
                yield {"type": "response.output_text.delta", **within, "delta": text, "logprobs": []}
                yield {"type": "response.output_text.done", **within, "text": text, "logprobs": []}
            yield {"type": "response.content_part.done", **within, "part": part}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{response.get('status') or 'completed'}", "response": response}
