"""/api/users."""

from msgspec import Struct

from foldline.errors import CallerError, malformed
from foldline.memory.finding import Finder
from foldline.memory.records import Facts
from foldline.memory.users import (
    Erased,
    FactLine,
    FactRow,
    Name,
    Text,
    Users,
    check_keeps_facts,
    read_line,
    row_of,
)
from foldline.settings import Settings
from foldline.store.table import for_rows
from foldline.tasks import off_loop
from foldline.values import is_loopback
from foldline.web.api import Deleted
from foldline.web.asking import UNFILLED, text_header
from foldline.web.operations import Call, Document, Listing, Operation, listing
from foldline.wire.jsontext import as_line


class FactText(Struct, forbid_unknown_fields=True):
    text: Text
    namespace: Name | None = None


class UserRow(Struct):
    id: str
    owner: str
    facts: int


class Imported(Struct):
    imported: int


class UsersApi:
    def __init__(self, settings: Settings, users: Users, finder: Finder) -> None:
        self._settings, self._users, self._finder = settings, users, finder
        facts, named, paged = "/api/users/{user}/facts", ("user", "owner"), ("offset", "limit")
        spaced = (*named, "namespace")
        self.operations = [
            Operation("GET", "/api/users", self._list_users, Listing[UserRow], (*paged, "owner", "q")),
            Operation("DELETE", "/api/users/{user}", self._erase_user, Erased, named),
            Operation("GET", facts, self._list_facts, Listing[FactRow], (*spaced, *paged, "q"), tool="recall_facts"),
            Operation("POST", facts, self._add_fact, FactRow, spaced, takes=FactText, tool="remember"),
            Operation("DELETE", facts, self._clear_facts, Erased, spaced),
            Operation("GET", f"{facts}/export", self._export_facts, FactLine, spaced),
            Operation("POST", f"{facts}/import", self._import_facts, Imported, spaced, takes=bytes),
            Operation("PUT", f"{facts}/{{id}}", self._correct_fact, FactRow, (*named, "id"), takes=FactText),
            Operation("DELETE", f"{facts}/{{id}}", self._delete_fact, Deleted, (*named, "id")),
        ]

    async def _list_users(self, call: Call) -> Listing[UserRow]:
        """List the users who have facts, the last changed first."""
        call.caller.check_may_list(is_loopback(self._settings.host))
        (offset, limit), rows, text = call.page(100), [], (call.text("q") or "").casefold()
        async for key, count in self._users.tables.listed(Facts, call.owner):
            if count and call.user in (None, key.name) and text in key.name.casefold():
                rows.append(UserRow(key.name, key.owner, count))
            if len(rows) > offset + limit:
                break
        return listing(rows, offset, limit)

    async def _erase_user(self, call: Call) -> Erased:
        """Erase a user's facts and conversations, and whatever waits to be read for facts."""
        if _namespace(call):
            raise malformed(
                "namespace", "must be left out, as this erases all of a user. To clear one, DELETE its /facts"
            )
        return await self._users.erase(*await self._whose(call, thorough=True))

    async def _list_facts(self, call: Call) -> Listing[FactRow]:
        """List a user's facts, the latest first; or with `q`, those that match, the best first."""
        (owner, user), (offset, limit) = await self._whose(call), call.page(1000)
        text, sender = call.text("q") or "", call.caller.sender if owner == call.caller.owner else None
        rows = await self._finder.find(owner, user, text, _namespace(call), offset + limit + 1, sender)
        return listing(rows, offset, limit)

    async def _add_fact(self, call: Call) -> FactRow:
        """Store a fact as given, ready for the next turn."""
        lines = [FactLine(call.body.text, call.body.namespace)]
        return row_of((await self._users.add(*await self._whose(call, adds=True), lines, _namespace(call)))[0])

    async def _clear_facts(self, call: Call) -> Erased:
        """Delete a user's facts in one namespace, or in all."""
        owner, user = await self._whose(call)
        return Erased(user, True, await self._users.clear(owner, user, _namespace(call)), 0)

    async def _export_facts(self, call: Call) -> Document:
        """Get a user's facts as JSON Lines."""
        lines = await self._users.lines(*await self._whose(call), _namespace(call))
        return Document("application/jsonl", await for_rows(len(lines), lambda: b"".join(map(as_line, lines))))

    async def _import_facts(self, call: Call) -> Imported:
        """Add the facts in a body of JSON Lines: all of them, or none."""
        owner, user = await self._whose(call, adds=True)
        lines = await off_loop(len(call.body), lambda: _lines_in(call.body))
        return Imported(len(await self._users.add(owner, user, lines, _namespace(call))))

    async def _correct_fact(self, call: Call) -> FactRow:
        """Replace a fact's text."""
        (owner, user), body = await self._whose(call), call.body
        return row_of(await self._users.correct(owner, user, call.text("id") or "", body.text, body.namespace))

    async def _delete_fact(self, call: Call) -> Deleted:
        """Delete a fact."""
        await self._users.delete(*await self._whose(call), fact_id := call.text("id") or "")
        return Deleted(fact_id, deleted=True)

    async def _whose(self, call: Call, adds: bool = False, thorough: bool = False) -> tuple[str, str]:
        call.caller.check_may_list(is_loopback(self._settings.host))
        owner, user = call.owner, (call.text("user") or "").strip()
        if len(user) > 256 or UNFILLED.fullmatch(user):
            raise malformed("user", "must be an id of 1 to 256 characters, as in X-User-Id")
        if call.user not in (None, user):
            raise CallerError("X-User-Id names another user.", code="not_found", status=404)
        if owner is None:
            owners = sorted(await self._users.owners_of(user, thorough))
            if len(owners) > 1:
                message = f"Several owners have a user with this id. Name the owner: {', '.join(owners)}."
                raise CallerError(message, code="ambiguous_id", status=409, param="owner")
            owner = owners[0] if owners else call.caller.owner
        if adds:
            check_keeps_facts(self._settings, owner)
        return owner, user


def _lines_in(body: bytes) -> list[FactLine]:
    stripped = (line.removeprefix(b"\xef\xbb\xbf").strip() for line in body.splitlines())
    lines = [read_line(number, line) for number, line in enumerate(stripped, 1) if line]
    if len({(line.owner, line.user) for line in lines if line.user}) > 1:
        raise malformed("user", "differs between the lines. Import several users with `foldline facts import`")
    return lines


def _namespace(call: Call) -> str | None:
    named = (call.text("namespace") or "").strip()
    if len(named) > 256:
        raise malformed("namespace", "must be at most 256 characters")
    return named or text_header(call.http, "X-Foldline-Namespace")
