"""The tools for an owner's task list."""

from datetime import datetime
from itertools import islice
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from foldline.agents.approvals import Approvals, approval_id_of
from foldline.agents.board import Board, is_held, is_open
from foldline.agents.calling import Actor, AgentId, Arguments, Limit, Name, Offset, Tool, Words
from foldline.agents.records import Task
from foldline.errors import malformed
from foldline.history.describing import moment
from foldline.store.interface import now_ms
from foldline.store.table import Tables, new_id
from foldline.wire.content import as_text

Status = Literal["pending", "in_progress", "complete", "failed", "blocked"]
Lease = Annotated[float, Meta(gt=0, le=604_800, description="The claim lapses after this long, unless it is renewed.")]
_MOST_RESULT_CHARS = 100_000


class TaskRow(Struct):
    id: str
    owner: str
    description: str
    status: Status
    depends_on: tuple[str, ...]
    agent_id: str | None
    claimed_at: datetime | None
    lapses_at: datetime | None
    result: str | None
    pause_point: bool
    approval: str | None
    approval_id: str | None
    created_at: datetime
    updated_at: datetime


class OneTask(Struct):
    task: TaskRow | None


class Tasks(Struct):
    data: list[TaskRow]
    has_more: bool


class NewTask(Arguments):
    description: Words
    depends_on: Annotated[list[Name], Meta(max_length=1000)] = []
    pause_point: Annotated[bool, Meta(description="Once it is complete, a person must approve it.")] = False


class Claim(Arguments):
    agent_id: AgentId
    task_id: Name | None = None
    lease_seconds: Lease = 300


class Named(Arguments):
    task_id: Name


class Renewal(Named):
    agent_id: AgentId
    lease_seconds: Lease = 300


class Completion(Named):
    agent_id: AgentId
    result: str | dict[str, Any] | list[Any] = ""


class Failure(Named):
    agent_id: AgentId
    reason: str = ""


class TaskQuery(Arguments):
    status: Status | None = None
    offset: Offset = 0
    limit: Limit = 100


class TaskTools:
    def __init__(self, tables: Tables, approvals: Approvals) -> None:
        self._tables, self._approvals = tables, approvals
        one = "/tasks/{task_id}"
        self.tools = [
            Tool(self.create_task, True, "POST /tasks"),
            Tool(self.claim_task, True, "POST /tasks/claim"),
            Tool(self.renew_claim, True, f"POST {one}/renew"),
            Tool(self.complete_task, True, f"POST {one}/complete"),
            Tool(self.fail_task, True, f"POST {one}/fail"),
            Tool(self.retry_task, True, f"POST {one}/retry"),
            Tool(self.delete_task, True, f"DELETE {one}"),
            Tool(self.get_task, False, f"GET {one}"),
            Tool(self.list_tasks, False, "GET /tasks"),
        ]

    async def create_task(self, actor: Actor, given: NewTask) -> OneTask:
        """Add a task to the shared list. It can be claimed once all that it depends on are complete."""
        board, after, now = self._tables.at(Board, actor.owner), tuple(dict.fromkeys(given.depends_on)), now_ms()
        return _one(
            board, await board.create(Task(new_id("task"), given.description, after, given.pause_point, now, now))
        )

    async def claim_task(self, actor: Actor, given: Claim) -> OneTask:
        """Take the oldest task that is ready, or the one named. The task is null if none is ready."""
        board = await self._board(actor, given.task_id)
        return _one(board, await board.claim(given.agent_id, round(given.lease_seconds * 1000), given.task_id))

    async def renew_claim(self, actor: Actor, given: Renewal) -> OneTask:
        """Keep holding a task that takes longer than its claim lasts."""
        board = await self._board(actor, given.task_id)
        return _one(board, await board.renew(given.task_id, given.agent_id, round(given.lease_seconds * 1000)))

    async def complete_task(self, actor: Actor, given: Completion) -> OneTask:
        """Finish a task that you hold, with its result."""
        board, result = await self._board(actor, given.task_id), _within(as_text(given.result), "result")
        task = await board.end(given.task_id, given.agent_id, "complete", result)
        if task and task.pause_point and not task.decision:
            self._approvals.announce_task(board.key.owner, task)
        return _one(board, task)

    async def fail_task(self, actor: Actor, given: Failure) -> OneTask:
        """Give up a task that you hold. Those that depend on it are blocked until it is retried."""
        board = await self._board(actor, given.task_id)
        return _one(board, await board.end(given.task_id, given.agent_id, "failed", _within(given.reason, "reason")))

    async def retry_task(self, actor: Actor, given: Named) -> OneTask:
        """Make a failed or rejected task pending again."""
        board = await self._board(actor, given.task_id)
        return _one(board, await board.retry(given.task_id))

    async def delete_task(self, actor: Actor, given: Named) -> OneTask:
        """Remove a task that no unfinished task depends on."""
        await (await self._board(actor, given.task_id)).delete(given.task_id)
        return OneTask(None)

    async def get_task(self, actor: Actor, given: Named) -> OneTask:
        """Get one task, such as to read the result of one that yours depends on."""
        await (board := await self._board(actor, given.task_id)).refresh()
        return _one(board, board.held(given.task_id))

    async def list_tasks(self, actor: Actor, given: TaskQuery) -> Tasks:
        """List the tasks, the oldest first."""
        boards = await self._tables.each(Board, actor.whose)
        pairs = ((board, task) for board in boards for task in board.rows.values())
        found = (pair for pair in pairs if given.status in (None, _status(*pair)))
        rows = [_row(*pair) for pair in islice(found, given.offset, given.offset + given.limit + 1)]
        return Tasks(rows[: given.limit], len(rows) > given.limit)

    async def _board(self, actor: Actor, task_id: str | None) -> Board:
        boards = await self._tables.each(Board, None) if actor.sees_all and task_id else []
        return next((board for board in boards if task_id in board.rows), None) or self._tables.at(Board, actor.owner)


def _within(text: str, name: str) -> str:
    if len(text) > _MOST_RESULT_CHARS:
        raise malformed(name, f"must be at most {_MOST_RESULT_CHARS:,} characters")
    return text


def _status(board: Board, task: Task) -> Status:
    return ("blocked" if board.is_blocked(task.id) else "pending") if is_open(task) else task.status


def _one(board: Board, task: Task | None) -> OneTask:
    return OneTask(_row(board, task) if task else None)


def _row(board: Board, task: Task) -> TaskRow:
    paused, taken = task.pause_point and task.status == "complete", not is_open(task)
    return TaskRow(
        task.id,
        board.key.owner,
        task.description,
        _status(board, task),
        task.depends_on,
        task.holder if taken else None,
        moment(task.claimed_ms) if taken else None,
        moment(task.until_ms) if is_held(task) else None,
        task.result,
        task.pause_point,
        (task.decision.status if task.decision else "pending") if paused else None,
        approval_id_of(task) if paused else None,
        moment(task.created_ms),
        moment(task.updated_ms),
    )
