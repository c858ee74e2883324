"""One HTTP request and its reply: reading the body, writing the reply, and what the log line will say."""

import asyncio
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from foldline.errors import CallerError, RateError
from foldline.upstream.calls import Headers
from foldline.wire.dialect import Dialect
from foldline.wire.jsontext import MAX_BYTES

_SMALL_BYTES, _UNBUFFERED_BYTES = 2**20, 60_000
_ENCODINGS = ("identity", "gzip", "deflate", "zstd")


class Intake:
    """What all requests share: how long a client may stall, and how much of their bodies may be on its way in."""

    def __init__(self, stall_s: float) -> None:
        self.stall_s = stall_s
        self.spare_bytes = 4 * MAX_BYTES


class Exchange:
    """It is the pipeline's Sink."""

    def __init__(self, request: web.Request, dialect: Dialect, intake: Intake) -> None:
        self._intake = intake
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
        if (request.content_length or 0) > MAX_BYTES:
            raise _too_large()
        pieces, size, intake, content = list[bytes](), 0, self._intake, request.content
        try:
            while piece := content.read_nowait() or (b"" if content.at_eof() else await self._next_piece()):
                pieces.append(piece)
                size, intake.spare_bytes = size + len(piece), intake.spare_bytes - len(piece)
                if size > MAX_BYTES:
                    raise _too_large()
                if intake.spare_bytes < 0 and size > _SMALL_BYTES:
                    raise RateError("Too many large request bodies are arriving at once. Try again.", 1)
            return b"".join(pieces)
        except (web.RequestPayloadError, HttpProcessingError):
            message = "The request body is cut short, or is not in its Content-Encoding."
            raise CallerError(message, code="invalid_body") from None
        finally:
            intake.spare_bytes += size
            pieces.clear()  # An error's traceback would keep them.

    async def _next_piece(self) -> bytes:
        try:
            async with asyncio.timeout(self._intake.stall_s):
                return await self.request.content.readany()
        except TimeoutError:
            raise CallerError("The request body stopped arriving.", code="invalid_body", status=408) from None

    def note(self, **fields: Any) -> None:
        self.notes.update(fields)

    def send(self, status: int, headers: Headers, body: bytes) -> None:
        self.response = web.Response(status=status, headers=self._with_ours(headers), body=body)

    def send_json(self, body: bytes, status: int = 200) -> None:
        self.send(status, [("Content-Type", "application/json"), ("Cache-Control", "no-store")], body)

    async def send_document(self, content_type: str, body: bytes) -> None:
        """A large one goes in pieces, so that other requests have their turn."""
        headers = [("Content-Type", content_type), ("Cache-Control", "no-store")]
        if len(body) <= _SMALL_BYTES:
            self.send(200, headers, body)
            return
        await self.begin(200, [*headers, ("Content-Length", str(len(body)))])
        for at in range(0, len(body), _SMALL_BYTES):
            await self.write(body[at : at + _SMALL_BYTES])
            await asyncio.sleep(0)

    async def begin(self, status: int, headers: Headers) -> None:
        self.response = web.StreamResponse(status=status, headers=self._with_ours(headers))
        self.response.headers.setdefault("X-Accel-Buffering", "no")  # nginx would hold a stream back.
        await self.response.prepare(self.request)

    async def write(self, data: bytes) -> None:
        assert self.response is not None
        transport = self.request.transport
        if transport and not transport.get_write_buffer_size() and len(data) < _UNBUFFERED_BYTES:
            await self.response.write(data)  # It cannot wait, so it needs no timer.
            return
        try:
            async with asyncio.timeout(self._intake.stall_s):
                await self.response.write(data)
        except TimeoutError:
            self.note(error="client_stalled")
            if transport:
                transport.abort()
            raise ConnectionResetError from None

    def _with_ours(self, headers: Headers) -> Headers:
        """A reply names the conversation that its log line does."""
        named = self.notes.get("conversation")
        return [*headers, *self.headers, ("X-Conversation-Id", named)] if named else headers + self.headers


def _too_large() -> CallerError:
    return CallerError("The request body is over 64 MiB.", code="request_too_large", status=413)
