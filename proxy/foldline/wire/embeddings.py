"""A request for embeddings and its reply, in OpenAI's form."""

import msgspec
from msgspec import Struct

from foldline.wire.dialect import Request, Usage
from foldline.wire.jsontext import dumps


class _Embedding(Struct):
    embedding: list[float]
    index: int = 0


class _Usage(Struct):
    prompt_tokens: int = 0


class _Reply(Struct):
    data: list[_Embedding]
    usage: _Usage | None = None


def request_for(model: str, texts: list[str]) -> Request:
    """It has no reply to pay for, so its limit is the least there is."""
    return Request(dumps({"model": model, "input": texts}), {}, model, [], [], {}, reply_limit=1)


def usage_in(body: bytes) -> Usage | None:
    reply = _read(body)
    return Usage(reply.usage.prompt_tokens) if reply and reply.usage else None


def vectors_in(body: bytes, count: int) -> list[list[float]] | None:
    """None unless there are `count`, of one size."""
    rows = sorted(reply.data, key=lambda row: row.index) if (reply := _read(body)) else []
    vectors = [row.embedding for row in rows if row.embedding]
    return vectors if len(vectors) == count and len(set(map(len, vectors))) == 1 else None


def _read(body: bytes) -> _Reply | None:
    try:
        return msgspec.json.decode(body, type=_Reply)
    except ValueError:
        return None
