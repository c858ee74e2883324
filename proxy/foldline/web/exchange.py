"""One HTTP request and its reply: reading the body, writing the reply, and what the log line will say."""

from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from foldline.errors import CallerError
from foldline.upstream.calls import Headers
from foldline.wire.dialect import Dialect
from foldline.wire.jsontext import MAX_BYTES

_ENCODINGS = ("identity", "gzip", "deflate", "zstd")


class Exchange:
    """It is the pipeline's Sink."""

    def __init__(self, request: web.Request, dialect: Dialect) -> None:
        self.request = request
        self.dialect = dialect  # Errors take its shape.
        self.headers: Headers = []  # For any reply, errors included.
        self.notes: dict[str, Any] = {}
        self.response: web.StreamResponse | None = None

    async def body(self) -> bytes:
        """Decoded. It is refused as soon as it is known to be too large."""
        request = self.request
        if request.headers.get("Content-Encoding", "identity").lower() not in _ENCODINGS:
            raise CallerError(
                "Content-Encoding must be gzip, deflate or zstd.", code="unsupported_encoding", status=415
            )
        pieces, size = list[bytes](), request.content_length or 0
        try:
            if size <= MAX_BYTES:
                size = 0
                while size <= MAX_BYTES and (piece := await request.content.readany()):
                    pieces.append(piece)
                    size += len(piece)
        except (web.RequestPayloadError, HttpProcessingError):
            raise CallerError(
                "The request body is cut short, or is not in its Content-Encoding.", code="invalid_body"
            ) from None
        if size > MAX_BYTES:
            raise CallerError("The request body is over 64 MiB.", code="request_too_large", status=413)
        return b"".join(pieces)

    def note(self, **fields: Any) -> None:
        self.notes.update(fields)

    def send(self, status: int, headers: Headers, body: bytes) -> None:
        self.response = web.Response(status=status, headers=self._with_ours(headers), body=body)

    def send_json(self, body: bytes, status: int = 200) -> None:
        self.send(status, [("Content-Type", "application/json"), ("Cache-Control", "no-store")], body)

    async def begin(self, status: int, headers: Headers) -> None:
        self.response = web.StreamResponse(status=status, headers=self._with_ours(headers))
        self.response.headers.setdefault("X-Accel-Buffering", "no")  # nginx would hold a stream back.
        await self.response.prepare(self.request)

    async def write(self, data: bytes) -> None:
        assert self.response is not None
        await self.response.write(data)

    def _with_ours(self, headers: Headers) -> Headers:
        """A reply names the conversation that its log line does."""
        named = self.notes.get("conversation")
        return [*headers, *self.headers, ("X-Conversation-Id", named)] if named else headers + self.headers
