"""Reads a chat completion, and writes one again from the history."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from foldline.errors import RequestError
from foldline.wire import bodies, content, sse
from foldline.wire.dialect import Reply, Request, Usage
from foldline.wire.jsontext import JsonError, dumps, loads
from foldline.wire.meaning import is_json


class Piece(Struct, frozen=True):
    """A chunk's one choice."""

    index: int
    delta: dict[str, Any]
    finish_reason: str | None = None


def read_reply(body: bytes, prefill: bytes | None = None) -> Reply | None:
    try:
        return reply_from(loads(body), prefill)
    except JsonError:
        return None


def reply_from(completion: Any, prefill: bytes | None) -> Reply | None:
    choices = completion.get("choices") if isinstance(completion, dict) else None
    if not choices or not isinstance(choices, list) or not all(isinstance(choice, dict) for choice in choices):
        return None
    first = next((choice for choice in choices if not choice.get("index")), choices[0])
    served = first.get("message")
    if not isinstance(served, dict) or first.get("finish_reason") == "error":
        return None
    kept = _fit_to_send_back(served, first.get("finish_reason"), prefill)
    # The envelope holds the message only where the history's differs from it.
    rest = [{**choice, "message": None} if choice is first and kept == served else choice for choice in choices]
    return Reply(
        [dumps(kept)],
        dumps({**completion, "choices": rest}),
        read_usage(completion.get("usage")),
        cut_off=first.get("finish_reason") in ("length", "content_filter") or bool(served.get("refusal")),
    )


def read_usage(usage: object) -> Usage | None:
    return bodies.openai_usage(usage, "prompt_tokens", "completion_tokens")


def replay(request: Request, envelope: bytes, messages: Sequence[bytes]) -> bytes:
    completion = loads(envelope)
    for choice in completion["choices"]:
        choice["message"] = choice.get("message") or loads(messages[0])
    if not request.stream:
        return dumps(completion)
    pieces: list[Piece] = []
    for position, choice in enumerate(completion["choices"]):
        delta, index = choice["message"], choice.get("index", position)
        calls = [{**call, "index": number} for number, call in enumerate(delta.pop("tool_calls", None) or ())]
        called = {"tool_calls": calls} if calls else {}
        deltas = (delta, called) if calls and delta.get("content") else (delta | called,)  # Text comes first.
        pieces += [*(Piece(index, each) for each in deltas), Piece(index, {}, choice.get("finish_reason") or "stop")]
    return as_stream(request, completion, pieces)


def as_stream(request: Request, completion: dict[str, Any], pieces: list[Piece]) -> bytes:
    """A chunk for each piece, then the usage if it was asked for, and the end."""
    chunk = {name: value for name, value in completion.items() if name != "usage"} | {"object": "chat.completion.chunk"}
    chunks = [{**chunk, "choices": [piece]} for piece in pieces]
    if completion.get("usage") and request.wants_usage:
        chunks.append({**chunk, "choices": [], "usage": completion["usage"]})
    return b"".join(map(sse.event, [*map(dumps, chunks), b"[DONE]"]))


def error_body(error: RequestError) -> bytes:
    return dumps(bodies.openai_error(error))


def error_event(error: RequestError) -> bytes:
    return sse.event(error_body(error))


def _fit_to_send_back(served: dict[str, Any], ending: object, prefill: bytes | None) -> dict[str, Any]:
    """Providers refuse some of their own replies as input: half a call, an empty tool_calls, or nothing at all."""
    kept = {**served, "role": "assistant"}
    if ending in ("length", None) and isinstance(kept.get("tool_calls"), list):
        kept["tool_calls"] = [call for call in kept["tool_calls"] if not _is_half(call, cut_off=bool(ending))]
    if not kept.get("tool_calls"):
        kept.pop("tool_calls", None)
        if kept.get("content") is None and not (kept.get("function_call") or kept.get("audio") or kept.get("refusal")):
            kept["content"] = ""
    if prefill and (begun := loads(prefill).get("content")):
        kept["content"] = content.continued(begun, kept.get("content") or "")
    return kept


def _is_half(call: Any, cut_off: bool) -> bool:
    function = call.get("function") if isinstance(call, dict) else None
    arguments = function.get("arguments") if isinstance(function, dict) else None
    return isinstance(arguments, str) and bool(arguments or cut_off) and not is_json(arguments)
