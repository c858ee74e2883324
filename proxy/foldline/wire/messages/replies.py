"""Reads a Messages reply, and writes one again from the history."""

from collections.abc import Iterator, Sequence
from typing import Any

from foldline.errors import RequestError
from foldline.wire import content, sse
from foldline.wire.bodies import positive
from foldline.wire.dialect import Reply, Request, Usage
from foldline.wire.jsontext import JsonError, dumps, loads
from foldline.wire.messages.blocks import NOTHING

_CUT_OFF = ("max_tokens", "model_context_window_exceeded")
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error"}
_ERROR_TYPES |= {413: "request_too_large", 429: "rate_limit_error", 504: "timeout_error", 529: "overloaded_error"}
# For each kind of block: the field that arrives in deltas, the deltas' type, and their field.
STREAMED = {
    "text": ("text", "text_delta", "text"),
    "thinking": ("thinking", "thinking_delta", "thinking"),
    "tool_use": ("input", "input_json_delta", "partial_json"),
}


def read_reply(body: bytes, prefill: bytes | None = None) -> Reply | None:
    try:
        return reply_from(loads(body), prefill)
    except JsonError:
        return None


def reply_from(served: Any, prefill: bytes | None) -> Reply | None:
    if not isinstance(served, dict) or not isinstance(served.get("content"), list):
        return None
    ending = served.get("stop_reason")
    blocks = [block for block in content.parts(served["content"]) if content.text_of(block) != ""]
    if ending in _CUT_OFF and blocks and blocks[-1].get("type") == "tool_use":  # Its input is not whole.
        blocks.pop()
    kept = content.continued(loads(prefill).get("content") or None, blocks) if prefill else blocks
    # The envelope holds the blocks only where the history's differ from them.
    envelope = {**served, "content": None} if kept and kept == served["content"] else served
    return Reply(
        [dumps({"role": "assistant", "content": kept or [NOTHING]})],
        dumps(envelope),
        read_usage(served.get("usage")),
        cut_off=ending in (*_CUT_OFF, "refusal"),
    )


def read_usage(usage: object) -> Usage | None:
    """`input_tokens` leaves out what the cache read and wrote."""
    if not isinstance(usage, dict):
        return None
    names = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
    fresh, written, cached, reply = (positive(usage.get(name)) or 0 for name in names)
    return Usage(fresh + written + cached, reply, cached, written)


def replay(request: Request, envelope: bytes, messages: Sequence[bytes]) -> bytes:
    served = loads(envelope)
    if served["content"] is None:
        served["content"] = loads(messages[0])["content"]
    return b"".join(map(sse.typed_event, events_of(served))) if request.stream else dumps(served)


def error_body(error: RequestError) -> bytes:
    return dumps(_error(error))


def error_event(error: RequestError) -> bytes:
    return sse.typed_event(_error(error))


def _error(error: RequestError) -> dict[str, Any]:
    kind = _ERROR_TYPES.get(error.status, "invalid_request_error" if error.status < 500 else "api_error")
    kind = error.type if error.type in ("insufficient_quota", "approval_pending") else kind
    # Claude's clients know an overflow by these words.
    message = f"prompt is too long: {error.message}" if error.code == "context_length_exceeded" else error.message
    return {"type": "error", "error": {"type": kind, "message": message, "code": error.code, **dict(error.details)}}


def events_of(served: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield {"type": "message_start", "message": {**served, "content": [], "stop_reason": None}}
    for index, block in enumerate(served["content"]):
        deltas = []
        if streamed := STREAMED.get(block.get("type")):
            field, kind, carrier = streamed
            deltas.append({"type": kind, carrier: content.as_text(block.get(field))})
            block = {**block, field: {} if field == "input" else ""}
        if signature := block.get("signature"):
            deltas.append({"type": "signature_delta", "signature": signature})
            block = {**block, "signature": ""}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {name: served.get(name) for name in ("stop_reason", "stop_sequence")}
    yield {"type": "message_delta", "delta": ending, "usage": served.get("usage") or {"output_tokens": 0}}
    yield {"type": "message_stop"}
