"""What goes to an upstream, and what comes back, whichever client carries it."""

from typing import Protocol

from msgspec import Struct

from foldline.errors import RequestError, UpstreamError

Headers = list[tuple[str, str]]


def without_scheme(value: str) -> str:
    scheme, _, rest = value.strip().partition(" ")
    return rest.strip() if scheme.lower() == "bearer" else value.strip()


class Sender(Struct, frozen=True):
    """What a caller's request adds to a call. It goes only to the upstream of the model that the caller asked for."""

    key_headers: Headers = []  # Empty for team and admin keys.
    headers: Headers = []
    query: str = ""

    @property
    def key(self) -> str:
        return next((key for _, value in self.key_headers if (key := without_scheme(value))), "")

    def for_another_api(self) -> "Sender":
        """With the key in the header that every API takes, and nothing that belongs to the client's own."""
        return Sender([("authorization", f"Bearer {self.key}")] if self.key else [])

    def __repr__(self) -> str:
        return "Sender(…)"


class Response(Protocol):
    """Reading raises UpstreamError. Closing before the end cancels the call."""

    status: int
    headers: Headers  # Fit to relay: they describe the bytes that `read` gives.
    is_stream: bool

    async def read(self) -> bytes:
        """The next bytes as they arrive, or none at the end."""

    def close(self) -> None: ...


class ReadResponse:
    """A response whose body is already here."""

    def __init__(self, status: int, headers: Headers, body: bytes, is_stream: bool = False) -> None:
        self.is_stream = is_stream
        self.status = status
        self.headers = headers
        self._body = body

    async def read(self) -> bytes:
        body, self._body = self._body, b""
        return body

    def close(self) -> None:
        pass


async def read_all(response: Response) -> bytes:
    """The whole body. The response is closed, whatever happens."""
    try:
        pieces = []
        while piece := await response.read():
            pieces.append(piece)
        return b"".join(pieces)
    finally:
        response.close()


def silent(timeout_s: float) -> UpstreamError:
    message = f"The upstream was silent for {timeout_s:g} s. Raise `timeout` if its model needs longer."
    return UpstreamError(message, code="upstream_timeout", status=504)


def broken_off() -> UpstreamError:
    return UpstreamError("The upstream broke off before its reply was complete. Try again.", code="upstream_broke_off")


def never_arrived(error: RequestError) -> bool:
    """Whether a call that failed so cannot have been billed."""
    return error.code not in ("upstream_timeout", "upstream_broke_off", "upstream_invalid")
