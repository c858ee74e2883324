"""/ui: the console's files, and the two things that it asks of /api for its own sake."""

import asyncio
import functools
from contextlib import suppress
from importlib.resources import files

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from foldline import __version__
from foldline.errors import RequestError
from foldline.owners import Owners
from foldline.settings import Settings
from foldline.upstream.calls import Sender, read_all
from foldline.upstream.direct import DirectClient
from foldline.upstream.routes import Routes
from foldline.values import is_loopback
from foldline.web.callers import acting
from foldline.web.exchange import Exchange
from foldline.web.models import not_found
from foldline.web.operations import Call, Listing, Operation
from foldline.wire.content import parts
from foldline.wire.jsontext import JsonError, loads

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = [
    ("Content-Security-Policy", _POLICY),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "no-referrer"),
    ("Cache-Control", "no-cache"),
]
_MODELS_WAIT_S = 3


@functools.cache
def _files() -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in (files("foldline.web") / "ui").iterdir()}


async def serve_file(exchange: Exchange) -> None:
    name = exchange.request.match_info.get("file", "index.html")
    if not name:  # The page's links are relative to /ui, so that it works below any prefix.
        exchange.send(308, [("Location", "../ui")], b"")
        return
    if (body := _files().get(name)) is None or (kind := _TYPES.get(name.rpartition(".")[2])) is None:
        raise not_found(exchange)
    tag = f'"{xxh3_64_hexdigest(body)}"'
    headers = [("Content-Type", f"{kind}; charset=utf-8"), ("ETag", tag), *_HEADERS]
    is_held = exchange.request.headers.get("If-None-Match") == tag
    exchange.send(304 if is_held else 200, headers, b"" if is_held else body)


class Me(Struct):
    """A key that `lists` reaches more than the conversations that it names. A `limited` one has `tools`."""

    owner: str
    admin: bool
    write: bool
    approve: bool
    lists: bool
    limited: bool
    teams: list[str]
    facts: bool
    version: str


class ConsoleApi:
    def __init__(self, settings: Settings, owners: Owners, routes: Routes, client: DirectClient) -> None:
        self._settings, self._owners, self._routes, self._client = settings, owners, routes, client
        self.operations = [
            Operation("GET", "/api/me", self._me, Me, checks_scope=False),
            Operation("GET", "/api/models", self._models, Listing[str], checks_scope=False),
        ]

    async def _me(self, call: Call) -> Me:
        """Get who this key is, and what it may do."""
        caller, settings = call.caller, self._settings
        teams = [name for name in self._owners.teams if caller.is_admin or name == caller.owner]
        lists = caller.may_list(is_loopback(settings.host))
        facts = any(map(settings.keeps_facts, (caller.owner, *teams)))
        return Me(
            caller.owner,
            caller.is_admin,
            caller.scope.write,
            caller.scope.approve,
            lists,
            caller.scope.tools is not None,
            teams,
            facts,
            __version__,
        )

    async def _models(self, call: Call) -> Listing[str]:
        """List the models in the settings, and those of the general upstream if it tells them in time."""
        caller, route = acting(call.caller, call.http, self._owners), self._routes.for_model("")
        names = self._routes.named_models()
        if not route.litellm:
            with suppress(RequestError, JsonError, TimeoutError):
                async with asyncio.timeout(_MODELS_WAIT_S):
                    response = await self._client.send(route, Sender(caller.sender.key_headers), "models", None, "GET")
                    listed = parts(parts(loads(await read_all(response)) or {})[0].get("data"))
                names += [row["id"] for row in listed if isinstance(row.get("id"), str)]
        return Listing([name for name in dict.fromkeys(names) if not caller.team or caller.team.allows(name)], False)
