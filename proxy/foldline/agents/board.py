"""An owner's tasks, indexed so that a claim's work does not grow with their number."""

import heapq
from collections import defaultdict

import msgspec
from msgspec.structs import replace

from foldline.agents.records import Task
from foldline.errors import CallerError, malformed, no_such
from foldline.store.interface import now_ms
from foldline.store.table import Edit, Table

MOST_TASKS = 200_000


def releases(task: Task) -> bool:
    approved = task.decision is not None and task.decision.status == "approved"
    return task.status == "complete" and (approved or not task.pause_point)


def blocks(task: Task) -> bool:
    return task.status == "failed" or (task.decision is not None and task.decision.status != "approved")


def is_held(task: Task) -> bool:
    return task.status == "in_progress" and task.until_ms > now_ms()


def is_open(task: Task) -> bool:
    return task.status in ("pending", "in_progress") and not is_held(task)


def _standing(task: Task) -> str:
    return f"is held by {task.holder!r}" if is_held(task) else "is not claimed" if is_open(task) else "has ended"


def _conflict(message: str, param: str) -> CallerError:
    return CallerError(message, code="task_conflict", status=409, param=param)


class Board(Table[Task]):
    """Rows are in the order of their making, so each follows those that it depends on."""

    space = "tasks"
    decoder = msgspec.msgpack.Decoder(Edit[Task])
    _blocked: set[str] | None  # Worked out when it is asked for.

    def held(self, task_id: str) -> Task:
        if task_id not in self.rows:
            raise no_such("task", "task_id")
        return self.rows[task_id]

    def is_blocked(self, task_id: str) -> bool:
        if self._blocked is None:
            self._blocked = set()
            for task in self.rows.values():
                self._note_if_blocked(task)
        return task_id in self._blocked

    async def create(self, task: Task) -> Task:
        def decide() -> Edit[Task]:
            if unknown := [task_id for task_id in task.depends_on if task_id not in self.rows]:
                raise malformed("depends_on", f"names a task that does not exist: {unknown[0]!r}")
            if len(self.rows) >= MOST_TASKS:
                raise CallerError(f"An owner may have {MOST_TASKS:,} tasks. Delete finished ones.", code="too_many")
            return Edit([task])

        await self.change(decide)
        return task

    async def claim(self, agent: str, lease_ms: int, task_id: str | None) -> Task | None:
        def change() -> Task | None:
            task, now = self.held(task_id) if task_id else self._next_ready(), now_ms()
            if task and not self._is_ready(task):
                waits = "is blocked by a task that failed" if self.is_blocked(task.id) else "waits for another task"
                raise _conflict(f"This task_id {waits if is_open(task) else _standing(task)}.", "task_id")
            claim = {"holder": agent, "claimed_ms": now, "until_ms": now + lease_ms, "updated_ms": now}
            return task and replace(task, status="in_progress", **claim)

        return await self.put(change)

    async def renew(self, task_id: str, agent: str, lease_ms: int) -> Task | None:
        return await self.put(lambda: replace(self._own(task_id, agent), until_ms=now_ms() + lease_ms))

    async def end(self, task_id: str, agent: str, status: str, result: str) -> Task | None:
        def change() -> Task:
            task = self.held(task_id)
            if (task.holder, task.status, task.result) == (agent, status, result):  # A retry.
                return task
            return replace(self._own(task_id, agent), status=status, result=result, updated_ms=now_ms())

        return await self.put(change)

    async def retry(self, task_id: str) -> Task | None:
        def change() -> Task:
            if not blocks(task := self.held(task_id)):
                raise _conflict("This task_id has not failed, nor been rejected.", "task_id")
            return Task(task.id, task.description, task.depends_on, task.pause_point, task.created_ms, now_ms())

        return await self.put(change)

    async def delete(self, task_id: str) -> None:
        def decide() -> Edit[Task]:
            later = (self.rows.get(each) for each in self._dependants.get(self.held(task_id).id, ()))
            if waiting := next((task for task in later if task and task.status != "complete"), None):
                raise _conflict(f"{waiting.id} depends on this task_id. Delete that first.", "task_id")
            return Edit(drops=[task_id])

        await self.change(decide)

    def _own(self, task_id: str, agent: str) -> Task:
        task = self.held(task_id)
        if task.holder == agent and is_open(task):
            raise _conflict("This agent_id's claim has lapsed. Claim the task again by its task_id.", "agent_id")
        if not (is_held(task) and task.holder == agent):
            raise _conflict(f"This agent_id does not hold the task, which {_standing(task)}.", "agent_id")
        return task

    def _is_ready(self, task: Task) -> bool:
        return is_open(task) and all(releases(self.rows[each]) for each in task.depends_on if each in self.rows)

    def _next_ready(self) -> Task | None:
        """The oldest. Both heaps may hold entries that are out of date, which are dropped as they surface."""
        while self._lapsing and self._lapsing[0][0] <= now_ms():
            self._may_be_ready(heapq.heappop(self._lapsing)[1])
        while self._ready:
            if (task := self.rows.get(self._ready[0][1])) and self._is_ready(task):
                return task
            heapq.heappop(self._ready)
        return None

    def _may_be_ready(self, task_id: str) -> None:
        if (task := self.rows.get(task_id)) and is_open(task):
            heapq.heappush(self._ready, (self._places[task_id], task_id))

    def _note_if_blocked(self, task: Task) -> None:
        before = (self.rows[each] for each in task.depends_on if each in self.rows)
        if self._blocked is not None and any(blocks(each) or each.id in self._blocked for each in before):
            self._blocked.add(task.id)

    def _cleared(self) -> None:
        self.paused: dict[str, None] = {}  # The pause points that are complete.
        self._places: dict[str, int] = {}
        self._dependants: defaultdict[str, list[str]] = defaultdict(list)
        self._ready: list[tuple[int, str]] = []
        self._lapsing: list[tuple[int, str]] = []
        self._blocked = None

    def _changed(self, old: Task | None, new: Task | None) -> None:
        if old:
            self.paused.pop(old.id, None)
            if blocks(old) != bool(new and blocks(new)):
                self._blocked = None
        if new is None:
            return
        if old is None:
            self._places[new.id] = len(self._places)
            self._note_if_blocked(new)
            for each in new.depends_on:
                self._dependants[each].append(new.id)
        if new.status == "in_progress":
            heapq.heappush(self._lapsing, (new.until_ms, new.id))
        elif new.status == "complete" and new.pause_point:
            self.paused[new.id] = None
        for each in self._dependants.get(new.id, ()) if releases(new) else (new.id,):
            self._may_be_ready(each)
