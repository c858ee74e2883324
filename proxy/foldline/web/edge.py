"""What happens around every request: the browser checks, errors in the API's shape, and the log line."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from aiohttp import web
from yarl import URL

from foldline import log
from foldline.errors import CallerError, RequestError
from foldline.metrics import Metrics
from foldline.settings import Settings
from foldline.values import is_loopback
from foldline.web.exchange import Exchange, Intake
from foldline.wire.dialect import Dialect

Endpoint = Callable[[Exchange], Awaitable[None]]

_HUNG_UP = 499
_LONGEST_STALL_S = 60


class Edge:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.metrics = metrics
        self._intake = Intake(min(settings.timeout, _LONGEST_STALL_S))
        self._origins = frozenset(settings.allowed_origins)
        self.on_loopback = is_loopback(settings.host)
        self._local_host: str | None = None  # The last Host found to be local; it seldom changes.

    def around(
        self, endpoint: Endpoint, dialect: Dialect, label: str = "other", quiet: bool = False
    ) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        """`label` names it in the metrics. `quiet` logs only failures, for probes that come every few seconds."""

        async def handle(request: web.Request) -> web.StreamResponse:
            exchange, began, status = Exchange(request, dialect, self._intake), time.perf_counter(), _HUNG_UP
            try:
                await self._serve(endpoint, exchange)
                if exchange.response is None:
                    raise asyncio.CancelledError
                status = exchange.response.status
                return exchange.response
            finally:
                if not quiet or status >= 400:
                    self.metrics.request(label, status, seconds := time.perf_counter() - began, exchange.notes)
                    log.info(
                        "request",
                        method=request.method,
                        path=_printable(request.rel_url.raw_path),
                        status=status,
                        ms=round(seconds * 1000, 1),
                        **exchange.notes,
                    )

        return handle

    async def _serve(self, endpoint: Endpoint, exchange: Exchange) -> None:
        try:
            self._check_browser(exchange)
            if exchange.request.method == "OPTIONS":
                _allow_preflight(exchange)
            else:
                await endpoint(exchange)
        except ConnectionError:
            exchange.response = None
        except RequestError as error:
            _refuse(exchange, error)
        except Exception as error:
            log.crash("request_crashed", error)
            _refuse(
                exchange, RequestError("Foldline failed on this request. Its log says where.", code="internal_error")
            )

    def _check_browser(self, exchange: Exchange) -> None:
        """Any web page can send requests to loopback, and can point a name of its own at it."""
        headers = exchange.request.headers
        host, origin = headers.get("Host"), headers.get("Origin")
        if self.on_loopback and host and host != self._local_host:
            if not _names_loopback(host):
                message = "Foldline listens on loopback, so Host must be localhost or a loopback address."
                raise CallerError(message, code="foreign_host", status=403)
            self._local_host = host
        if origin is None or origin.partition("://")[2] == host:
            return
        if origin.lower() not in self._origins:
            raise CallerError("This Origin is not in `allowed_origins`.", code="foreign_origin", status=403)
        exchange.headers += [
            ("Access-Control-Allow-Origin", origin),
            ("Access-Control-Expose-Headers", "*"),
            ("Vary", "Origin"),
        ]


def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(URL(f"//{host}").host or "")
    except ValueError:
        return False


def _allow_preflight(exchange: Exchange) -> None:
    asked = _printable(exchange.request.headers.get("Access-Control-Request-Headers", "*"))
    allowed = {"Methods": "GET, POST, PUT, DELETE", "Headers": asked, "Private-Network": "true"}
    exchange.send(204, [(f"Access-Control-Allow-{name}", value) for name, value in allowed.items()], b"")


def _refuse(exchange: Exchange, error: RequestError) -> None:
    exchange.note(error=error.code)
    if exchange.response is None or not exchange.response.prepared:
        exchange.headers += error.headers
        exchange.send_json(exchange.dialect.error_body(error), error.status)
    elif transport := exchange.request.transport:
        transport.close()  # A reply that has begun must not seem to end well.


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()
