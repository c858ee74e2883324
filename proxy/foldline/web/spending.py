"""/api/usage and /api/keys."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from foldline.agents.calling import Tool, check_tool_names
from foldline.errors import CallerError, malformed
from foldline.owners import Scope
from foldline.spend import ledger
from foldline.spend.caps import first_day_of
from foldline.spend.keys import Keyring, KeyRow, NewKey
from foldline.spend.ledger import Report
from foldline.spend.postings import Postings
from foldline.spend.prices import NANOS_A_DOLLAR
from foldline.store.counters import Counters
from foldline.web.api import Deleted
from foldline.web.operations import Call, Document, Listing, Operation, listing


class KeyWanted(Struct, forbid_unknown_fields=True):
    team: str
    name: Annotated[str, Meta(max_length=256)] = ""
    tools: Annotated[tuple[Annotated[str, Meta(max_length=256)], ...], Meta(max_length=100)] | None = None
    write: bool = True
    approve: bool = False


class CapRow(Struct):
    """`spent_usd` is of the present period."""

    team: str
    usd: float
    per: str | None
    spent_usd: float


class SpendingApi:
    def __init__(
        self, counters: Counters, postings: Postings, keyring: Keyring, tools: list[Tool], on_loopback: bool
    ) -> None:
        self._tools = tools
        self._counters, self._postings, self._keyring, self._on_loopback = counters, postings, keyring, on_loopback
        paged = ("offset", "limit", "owner")
        self.operations = [
            Operation("GET", "/api/usage", self._usage, Report, ("by", "since", "until", "format", *paged)),
            Operation("GET", "/api/caps", self._caps, Listing[CapRow], ("owner",)),
            Operation("GET", "/api/keys", self._list_keys, Listing[KeyRow], paged),
            Operation("POST", "/api/keys", self._create_key, NewKey, takes=KeyWanted),
            Operation("DELETE", "/api/keys/{id}", self._revoke_key, Deleted, ("id",)),
        ]

    async def _usage(self, call: Call) -> Report | Document:
        """Get spend and net saving: the caller's own, or every owner's for the admin key."""
        call.caller.check_may_list(self._on_loopback)
        by, (offset, limit) = (call.text("by") or "team").lower().split(","), call.page(1000)
        form = call.text("format") or ("csv" if "text/csv" in call.http.headers.get("Accept", "") else "json")
        if form not in ("json", "csv"):
            raise malformed("format", "must be json or csv")
        await self._postings.flush()
        found = await ledger.report(self._counters, call.owner, by, call.text("since"), call.text("until"), call.user)
        if form == "csv":
            return Document("text/csv; charset=utf-8", ledger.as_csv(found, by))
        page = listing(found.data, offset, limit)
        return replace(found, data=page.data, has_more=page.has_more)

    async def _caps(self, call: Call) -> Listing[CapRow]:
        """List the teams' own caps, and how much of each is spent."""
        rows = []
        for team in self._keyring.owners.teams.values():
            if team.cap and call.owner in (None, team.name):
                spent = await ledger.total(self._counters, team.name, first_day_of(team.cap))
                rows.append(CapRow(team.name, team.cap.usd, team.cap.per, spent / NANOS_A_DOLLAR))
        return Listing(rows, False)

    async def _list_keys(self, call: Call) -> Listing[KeyRow]:
        """List the keys that were made at run time, the latest first."""
        offset, limit = _as_admin(call).page(100)
        return listing(await self._keyring.listed(call.owner, offset, limit + 1), 0, limit)

    async def _create_key(self, call: Call) -> NewKey:
        """Make a key for a team. It is shown this once."""
        wanted: KeyWanted = _as_admin(call).body
        check_tool_names(wanted.tools, self._tools)
        return await self._keyring.create(wanted.team, wanted.name, Scope(wanted.tools, wanted.write, wanted.approve))

    async def _revoke_key(self, call: Call) -> Deleted:
        """Revoke a key, on every replica within about a second."""
        await self._keyring.revoke(key_id := _as_admin(call).text("id") or "")
        return Deleted(key_id, deleted=True)


def _as_admin(call: Call) -> Call:
    if not call.caller.is_admin:
        raise CallerError("Only the admin key may manage keys.", code="permission_denied", status=403)
    return call
