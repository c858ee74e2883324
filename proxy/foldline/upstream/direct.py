"""Sends bytes straight to an upstream that speaks the client's API."""

import functools
from urllib.parse import quote

import aiohttp
from yarl import URL

from foldline.errors import UpstreamError
from foldline.upstream.calls import Response, Sender, broken_off, silent
from foldline.upstream.routes import Route

HOP_HEADERS = frozenset(
    {
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
    | {"content-length", "content-encoding"}  # aiohttp decodes bodies in both directions.
)
_NOT_RELAYED = HOP_HEADERS | {
    "set-cookie",
    "date",
    "server",
    "alt-svc",
    "strict-transport-security",
    "x-conversation-id",
}
# With the proxy's key, these would let a caller choose whose account pays.
_ACCOUNT_HEADERS = ("openai-organization", "openai-project")
_CONNECT_S = 10


class DirectClient:
    def __init__(self) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),  # One caller's cookie must not go out with the next.
        )

    async def send(self, route: Route, sender: Sender, path: str, body: bytes | None, method: str = "POST") -> Response:
        """`path` is percent-encoded. It is below the route's base URL, unless it starts with a slash."""
        if route.holds_key:
            headers = [header for header in sender.headers if header[0] not in _ACCOUNT_HEADERS]
        else:
            headers = sender.headers + sender.key_headers
        if route.headers:
            headers = [header for header in headers if header[0] not in route.headers] + list(route.headers.items())
        try:
            response = await self._session.request(
                method,
                _url(route, path, sender.query),
                data=body,
                headers=headers,
                allow_redirects=False,
                proxy=route.proxy,
                timeout=_timeout(route.timeout_s),
            )
        except aiohttp.SocketTimeoutError:
            raise silent(route.timeout_s) from None
        except (aiohttp.ClientError, OSError) as error:
            message = f"The upstream at {route.base.origin()} cannot be reached ({type(error).__name__})."
            raise UpstreamError(
                f"{message} Check that it is running, and `upstream`.", code="upstream_unreachable"
            ) from None
        return _DirectResponse(response, route.timeout_s)

    async def close(self) -> None:
        await self._session.close()


@functools.cache
def _timeout(silence_s: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=min(_CONNECT_S, silence_s), sock_read=silence_s)


@functools.lru_cache(1024)
def _url(route: Route, path: str, query: str) -> URL:
    if not path.startswith("/"):
        if route.names_deployments and route.model and not path.startswith(("models", "responses")):
            path = f"deployments/{quote(route.model, safe='').replace('..', '%2E%2E')}/{path}"
        path = f"{route.base.raw_path.rstrip('/')}/{path}"
    url = URL.build(
        scheme=route.base.scheme, authority=route.base.raw_authority, path=path, query_string=query, encoded=True
    )
    return url.update_query(route.query) if route.query else url


class _DirectResponse:
    def __init__(self, response: aiohttp.ClientResponse, timeout_s: float) -> None:
        self._response = response
        self._timeout_s = timeout_s
        self.status = response.status
        self.is_stream = response.headers.get("Content-Type", "").lower().startswith("text/event-stream")
        self.headers = [
            (name, value)
            for name, value in response.headers.items()
            if (lower := name.lower()) not in _NOT_RELAYED and not lower.startswith(("access-control-", "x-foldline-"))
        ]

    async def read(self) -> bytes:
        try:
            return await self._response.content.readany()
        except TimeoutError:
            raise silent(self._timeout_s) from None
        except (aiohttp.ClientError, OSError):
            raise broken_off() from None

    def close(self) -> None:
        self._response.release()  # aiohttp closes the connection if the body has not ended.
