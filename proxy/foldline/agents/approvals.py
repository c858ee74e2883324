"""Questions for a person, and their decisions. A pause point's is kept on its task, so the two change as one."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace
from pydantic import SecretStr

from foldline import log
from foldline.agents.board import Board
from foldline.agents.records import HELD_MS, Approval, Decision, Task
from foldline.errors import CallerError, RateError, StoreError, no_such
from foldline.history.describing import moment
from foldline.store.interface import Cursor, Key, Outcome, Store, Write, now_ms
from foldline.store.table import Edit, Table, Tables
from foldline.tasks import Background
from foldline.wire.jsontext import JsonError, loads

Status = Literal["pending", "approved", "rejected", "cancelled", "expired"]
HELD_SPACE = "held"
_KEPT = 10_000
_FIRST_POLL_S, _LONGEST_POLL_S = 0.02, 0.25


class ApprovalRow(Struct):
    """A `tool_call` has `tool` and `arguments`; a `request` has `description`; a `task` adds `task_id` and `result`."""

    id: str
    owner: str
    kind: str
    status: Status
    tool: str | None
    arguments: Any
    arguments_text: str | None  # With indents. A JSON reader may round the numbers in `arguments`.
    description: str | None
    task_id: str | None
    result: str | None
    agent_id: str | None
    conversation_id: str | None
    user: str | None
    created_at: datetime
    reason: str | None
    decided_by: str | None
    decided_at: datetime | None


class Docket(Table[Approval]):
    """An owner's approvals, the oldest first."""

    space = "approvals"
    decoder = msgspec.msgpack.Decoder(Edit[Approval])


def held_replies(owner: str, approvals: Iterable[Approval]) -> set[Key]:
    return {Key(HELD_SPACE, owner, approval.held) for approval in approvals if approval.held}


async def hold(store: Store, key: Key, reply: bytes) -> Cursor:
    """The cursor is blank if its twin is held there already."""
    write = Write([reply], b"", ttl_ms=HELD_MS, listed=False)
    return Cursor(1, write.stamp) if await store.commit(key, Cursor(), write) is Outcome.DONE else Cursor()


def status_of(approval: Approval) -> Status:
    if approval.decision:
        return approval.decision.status
    return "expired" if approval.kind != "task" and approval.at_ms + HELD_MS < now_ms() else "pending"


def approval_id_of(task: Task) -> str:
    """With the time of its result, so that a decision on one result cannot pass another."""
    return f"approval_{task.updated_ms:x}_{task.id}"


def _of_task(task: Task) -> Approval:
    asked = (task.updated_ms, task.description, task.result or "", task.holder)
    return Approval(approval_id_of(task), "task", *asked, decision=task.decision)


def row_of(owner: str, approval: Approval) -> ApprovalRow:
    is_call, is_task, decision = approval.kind == "tool_call", approval.kind == "task", approval.decision
    arguments, arguments_text = _arguments(approval.detail) if is_call else (None, None)
    return ApprovalRow(
        approval.id,
        owner,
        approval.kind,
        status_of(approval),
        approval.subject if is_call else None,
        arguments,
        arguments_text,
        None if is_call else approval.subject,
        _task_id_in(approval.id) if is_task else None,
        approval.detail if is_task else None,
        approval.agent,
        approval.conversation,
        approval.user,
        moment(approval.at_ms),
        *((decision.reason, decision.by, moment(decision.at_ms)) if decision else (None, None, None)),
    )


def _arguments(text: str) -> tuple[Any, str]:
    try:
        return loads(text.encode(), depth=10), msgspec.json.format(text)
    except (JsonError, msgspec.DecodeError):
        return text, text


class Approvals:
    def __init__(self, tables: Tables, background: Background, webhook: SecretStr | None) -> None:
        self._tables, self._background, self._webhook = tables, background, webhook

    async def open(self, owner: str, approvals: list[Approval]) -> None:
        full = RateError(f"{_KEPT:,} approvals are pending. Decide some first.", 60)
        await self._tables.at(Docket, owner).add_within(_KEPT, approvals, lambda row: status_of(row) != "pending", full)

    def announce(self, owner: str, approval: Approval) -> None:
        log.info("approval_pending", owner=owner, approval=approval.id, kind=approval.kind)
        if self._webhook:
            from foldline import webhooks  # Here, so that commands need not load aiohttp.

            event = {"event": "approval_pending", **asdict(row_of(owner, approval))}
            self._background.start(webhooks.post(self._webhook, owner, event))

    def announce_task(self, owner: str, task: Task) -> None:
        self.announce(owner, _of_task(task))

    async def listed(self, owner: str | None, status: Status | None, user: str | None) -> list[tuple[str, Approval]]:
        """The latest first, each with its owner."""
        found = [(each.key.owner, row) for each in await self._tables.each(Docket, owner) for row in each.rows.values()]
        for board in await self._tables.each(Board, owner):
            found += [(board.key.owner, _of_task(board.rows[task_id])) for task_id in board.paused]
        found = [pair for pair in found if status in (None, status_of(pair[1])) and user in (None, pair[1].user)]
        return sorted(found, key=lambda pair: pair[1].at_ms)[::-1]

    async def find(self, owner: str | None, approval_id: str) -> tuple[str, Approval]:
        if task_id := _task_id_in(approval_id):
            for board in await self._tables.each(Board, owner):
                if task_id in board.paused and approval_id_of(board.rows[task_id]) == approval_id:
                    return board.key.owner, _of_task(board.rows[task_id])
        for docket in await self._tables.each(Docket, owner):
            if approval_id in docket.rows:
                return docket.key.owner, docket.rows[approval_id]
        raise no_such("approval", "approval_id")

    async def decide(self, owner: str | None, approval_id: str, decision: Decision) -> ApprovalRow:
        """A decision is final. Making the same one again does nothing."""
        owner, approval = await self.find(owner, approval_id)
        board, docket = self._tables.at(Board, owner), self._tables.at(Docket, owner)

        def decided(now: Approval | None) -> Decision:
            if now is None or now.id != approval_id:
                raise no_such("approval", "approval_id")
            if status_of(now) not in ("pending", decision.status):
                raise CallerError(f"This approval is already {status_of(now)}.", code="already_decided", status=409)
            return now.decision or decision

        def on_task() -> Task:
            made = decided(_of_task(task := board.held(_task_id_in(approval_id))))
            return replace(task, decision=made)

        def on_row() -> Approval:
            return replace(approval, decision=decided(docket.rows.get(approval_id)))

        row = await (board.put(on_task) if approval.kind == "task" else docket.put(on_row))
        log.info("approval_decided", owner=owner, approval=approval_id, status=decision.status, by=decision.by)
        return row_of(owner, replace(approval, decision=row and row.decision))

    async def wait(self, owner: str, approval_ids: Sequence[str], deadline: float) -> list[Approval] | None:
        """Them all, once all are approved or one is refused. None at the `deadline`, on the monotonic clock."""
        pause_s = _FIRST_POLL_S
        while True:
            with suppress(StoreError):
                found = [(await self.find(owner, approval_id))[1] for approval_id in approval_ids]
                statuses = set(map(status_of, found))
                if statuses == {"approved"} or statuses - {"approved", "pending"}:
                    return found
            if (left_s := deadline - time.monotonic()) <= 0:
                return None
            await asyncio.sleep(min(pause_s, left_s))
            pause_s = min(pause_s * 1.5, _LONGEST_POLL_S)

    async def cancel(self, owner: str, approvals: list[Approval]) -> None:
        docket = self._tables.at(Docket, owner)
        decision = Decision("cancelled", "Another call of the same reply was rejected.", "foldline", now_ms())

        def decide() -> Edit[Approval] | None:
            rows = [docket.rows[each.id] for each in approvals if each.id in docket.rows]
            return (
                Edit(puts) if (puts := [replace(row, decision=decision) for row in rows if not row.decision]) else None
            )

        await docket.change(decide)

    async def erase_user(self, owner: str, user: str) -> None:
        docket = await self._tables.fresh(Docket, owner)
        for key in held_replies(owner, (row for row in docket.rows.values() if row.user == user)):
            await self._tables.store.delete(key)
        await docket.scrub(lambda row: row.user == user)


def _task_id_in(approval_id: str) -> str:
    return "".join(approval_id.split("_", 2)[2:])
