"""The agents' tools under /api, and deciding approvals, which no tool does."""

import re
from functools import partial, update_wrapper
from typing import Annotated, Any, get_args

from msgspec import Meta, Struct
from msgspec.structs import replace

from foldline.agents.approvals import ApprovalRow, Approvals, Status, row_of
from foldline.agents.calling import Actor, Tool
from foldline.agents.records import Decision
from foldline.errors import CallerError, malformed
from foldline.store.interface import now_ms
from foldline.web.asking import text_header
from foldline.web.operations import Call, Listing, Operation, listing


class Verdict(Struct, forbid_unknown_fields=True):
    approved: bool
    reason: Annotated[str, Meta(max_length=4000)] = ""


def actor_of(call: Call, on_loopback: bool) -> Actor:
    caller, namespace = call.caller, text_header(call.http, "X-Foldline-Namespace")
    caller.check_may_list(on_loopback)
    sender = replace(caller.sender, headers=[], query="")
    return Actor(call.owner or caller.owner, call.user, namespace, sender, caller.scope, call.owner is None)


class AgentsApi:
    def __init__(self, tools: list[Tool], approvals: Approvals, on_loopback: bool) -> None:
        self._approvals, self._on_loopback = approvals, on_loopback
        listed, one = ("status", "offset", "limit", "owner"), "/api/approvals/{approval_id}"
        self.operations = [
            *(self._operation(tool) for tool in tools if tool.route),
            Operation("GET", "/api/approvals", self._list_approvals, Listing[ApprovalRow], listed, checks_scope=False),
            Operation("POST", one, self._decide, ApprovalRow, ("approval_id", "owner"), Verdict, checks_scope=False),
        ]

    def _operation(self, tool: Tool) -> Operation:
        """Arguments come from the path, and from the body of a POST or else the query."""
        (method, path), (takes, returns) = tool.route.split(), tool.types
        names = tuple(re.findall(r"\{(\w+)\}", path) if method == "POST" else takes.__struct_fields__)
        run, body = update_wrapper(partial(self._call, tool), tool.run), takes if method == "POST" else None
        return Operation(method, f"/api{path}", run, returns, (*names, "owner"), body, checks_scope=False, parses=False)

    async def _call(self, tool: Tool, call: Call) -> Struct:
        given: dict[str, Any] = {name: call.text(name) for name in (*call.http.query, *call.http.match_info)}
        given.pop("owner", None)
        return await tool.call(actor_of(call, self._on_loopback), (call.body or {}) | given, call.body is not None)

    async def _list_approvals(self, call: Call) -> Listing[ApprovalRow]:
        """List approvals, the latest first."""
        actor, status, (offset, limit) = actor_of(call, self._on_loopback), call.text("status"), call.page(100)
        if not actor.scope.approve:
            call.caller.check_may_use("get_approval")
        wanted = next((each for each in get_args(Status) if each == status), None)
        if status and not wanted:
            raise malformed("status", f"must be one of {', '.join(get_args(Status))}")
        page = listing(await self._approvals.listed(actor.whose, wanted, actor.user), offset, limit)
        return Listing([row_of(*pair) for pair in page.data], page.has_more)

    async def _decide(self, call: Call) -> ApprovalRow:
        """Approve or reject. It needs the admin key, or a key with `approve`."""
        if not call.caller.scope.approve:
            message = "This key may not approve. Use the admin key, or a team's key with `approve: true`."
            raise CallerError(message, code="permission_denied", status=403)
        decision = Decision(
            "approved" if call.body.approved else "rejected", call.body.reason, call.caller.label, now_ms()
        )
        return await self._approvals.decide(call.owner, call.text("approval_id") or "", decision)
