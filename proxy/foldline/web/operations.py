"""What the operations on stored state share. Each is declared once, for the router and for any OpenAPI description."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec
from aiohttp import web
from msgspec import Struct

from foldline.errors import CallerError, malformed
from foldline.spend.keys import Keyring
from foldline.web.asking import text_header
from foldline.web.callers import Caller, identify
from foldline.web.exchange import Exchange
from foldline.wire.jsontext import JsonError, dumps, in_words, loads

T = TypeVar("T")

_MOST_ROWS = 100_000


class Listing(Struct, Generic[T]):
    data: list[T]
    has_more: bool


class Document(Struct, frozen=True):
    """An answer that is not JSON."""

    content_type: str
    body: bytes


@dataclass(frozen=True, slots=True)
class Call:
    http: web.Request
    caller: Caller
    body: Any = None  # Of the type that its operation takes.

    @property
    def user(self) -> str | None:
        return text_header(self.http, "X-User-Id")

    @property
    def owner(self) -> str | None:
        """Whose things it is about. None stands for every owner."""
        named = self.text("owner")
        if self.caller.is_admin:
            return named or None
        if named not in (None, self.caller.owner):
            message = "Only the admin key may name another owner."
            raise CallerError(message, code="permission_denied", status=403, param="owner")
        return self.caller.owner

    def text(self, name: str) -> str | None:
        """From the path, or else the query."""
        value = self.http.match_info.get(name, self.http.query.get(name))
        if value and value.encode(errors="replace").decode() != value:
            raise malformed(name, "must be percent-encoded UTF-8")
        return value[1:] if value in ("\0.", "\0..") else value  # Clients cannot put those ids in a path.

    def number(self, name: str, usual: int = 0, least: int = 0) -> int:
        text = self.text(name)
        if text is not None and not (re.fullmatch("[0-9]{1,12}", text) and int(text) >= least):
            raise malformed(name, f"must be a whole number, {least} or more")
        return usual if text is None else int(text)

    def page(self, usual_limit: int) -> tuple[int, int]:
        return self.number("offset"), min(self.number("limit", usual_limit, least=1), _MOST_ROWS)


@dataclass(frozen=True, slots=True)
class Operation:
    method: str
    path: str
    run: Callable[[Call], Awaitable[object]]  # Its docstring is its summary.
    returns: Any = None
    parameters: tuple[str, ...] = ()
    takes: Any = None
    tool: str = ""  # The MCP tool that does the same, for a key that has only some.
    checks_scope: bool = True  # False: `run` does.
    parses: bool = True  # False: `run` gets any JSON object, and checks it against `takes`.

    async def serve(self, keyring: Keyring, exchange: Exchange) -> None:
        caller = await identify(exchange.request, keyring)
        body: Any = None
        exchange.note(owner=caller.owner)
        if self.checks_scope:
            if exchange.request.path.startswith("/api/"):
                caller.check_may_use(self.tool)
            if self.method != "GET":
                caller.check_may_write()
        if self.takes is bytes:
            body = await exchange.body()
        elif self.takes:
            try:
                body = msgspec.convert(loads(await exchange.body() or b"{}"), self.takes if self.parses else dict)
            except JsonError as error:
                raise CallerError(f"The request body {error}.", code="invalid_value") from None
            except msgspec.ValidationError as error:
                raise CallerError(f"The request body is wrong: {in_words(error)}.", code="invalid_value") from None
        answer = await self.run(Call(exchange.request, caller, body))
        document = answer if isinstance(answer, Document) else Document("application/json", dumps(answer))
        await exchange.send_document(document.content_type, document.body)


def listing(rows: list[T], offset: int, limit: int) -> Listing[T]:
    return Listing(rows[offset : offset + limit], len(rows) > offset + limit)
