"""Runs summaries in the background: one at a time for a conversation across replicas, backing off on failure."""

import asyncio
import time
from dataclasses import dataclass
from typing import NamedTuple

from cachetools import LRUCache
from msgspec.structs import replace

from foldline import log
from foldline.context.errands import ErrandError, Patron
from foldline.context.summariser import Stretch, Summariser
from foldline.errors import StoreError
from foldline.history.conversations import NAMED, Conversation, Conversations
from foldline.history.lease import claimed
from foldline.history.path import Path
from foldline.history.records import Summary
from foldline.history.tree import Tree
from foldline.store.interface import Key
from foldline.tasks import Background
from foldline.wire.jsontext import JsonError

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 1, 60
_UNREUSED_LIMIT = 3


@dataclass(frozen=True, slots=True)
class Job:
    conversation: Conversation
    tree: Tree
    stretch: Stretch
    patron: Patron
    seen: int  # How many summaries the path had when the stretch was chosen.


@dataclass(slots=True)
class _Running:
    task: asyncio.Task[bool]
    late: bool = False  # A turn has already waited for it in vain.


class _Pause(NamedTuple):
    length_s: float
    until: float


class Summaries:
    def __init__(self, summariser: Summariser, conversations: Conversations, background: Background) -> None:
        self._summariser, self._conversations, self._background = summariser, conversations, background
        self._stopped = False
        self._running: dict[Key, _Running] = {}
        self._pauses: LRUCache[Key, _Pause] = LRUCache(10_000)
        self._unreused: LRUCache[str, int] = LRUCache(10_000)

    def start(self, job: Job) -> _Running | None:
        """Begin `job`, unless its conversation has one under way or may have none now."""
        key = job.conversation.key
        if key not in self._running:
            pause = self._pauses.get(key)
            if self._stopped or (pause and pause.until > time.monotonic()) or not self._worth_paying(job):
                return None
            self._running[key] = _Running(self._background.start(self._run(job)))
        return self._running[key]

    async def wait(self, job: Job, deadline: float) -> bool:
        """True when a summary has been added, which may be an earlier job's. `deadline` is on the monotonic clock."""
        running = self.start(job)
        if running is None or running.late:
            return False
        await asyncio.wait([running.task], timeout=max(0, deadline - time.monotonic()))
        running.late = not running.task.done()
        return not running.late and not running.task.cancelled() and running.task.result()

    def reused(self, owner: str) -> None:
        """A request with no id came back to a conversation that we had seen once."""
        self._unreused[owner] = max(0, self._unreused.get(owner, 0) - 1)

    def stop(self) -> None:
        """Each finished piece is stored, so the next turn carries on from there."""
        self._stopped = True
        for running in self._running.values():
            running.task.cancel()

    def _worth_paying(self, job: Job) -> bool:
        """A client with no id that slides its own window looks like a new conversation on every request."""
        key = job.conversation.key
        if (
            not job.patron.unnamed
            or job.tree.summaries
            or job.tree.state.turns > 1
            or job.tree.turns_on(job.stretch.path) > 1
        ):
            return True
        unreused = self._unreused.get(key.owner, 0)
        if unreused < _UNREUSED_LIMIT:
            self._unreused[key.owner] = unreused + 1
            return True
        reason = "this owner's requests with no id never reuse their summaries; send X-Conversation-Id"
        log.warning("summary_skipped", owner=key.owner, reason=reason)
        return False

    async def _run(self, job: Job) -> bool:
        key, store = job.conversation.key, self._conversations.store
        try:
            async with claimed(store, self._background, key._replace(space=f"{key.space}-summary")):
                done = await self._summarise(job)
            self._pauses.pop(key, None)
            return done
        except (ErrandError, StoreError, JsonError) as error:
            length_s = min(2 * pause.length_s, _LONGEST_PAUSE_S) if (pause := self._pauses.get(key)) else _FIRST_PAUSE_S
            self._pauses[key] = _Pause(length_s, time.monotonic() + length_s)
            named = key.name if key.space == NAMED else None
            log.warning("summary_failed", owner=key.owner, conversation=named, reason=str(error), retry_in_s=length_s)
            return False
        finally:
            del self._running[key]

    async def _summarise(self, job: Job) -> bool:
        conversation, tree, path, cut = job.conversation, job.tree, job.stretch.path, job.stretch.cut
        await self._conversations.refresh(conversation)
        if not _deepest(tree, path, cut):
            await self._conversations.load_whole(conversation)
        if conversation.tree is not tree:
            return False
        if len(tree.summaries_on(path)) > job.seen:
            return True  # Another replica got there first; the caller plans again.
        if path.start and not _deepest(tree, path, cut):
            path = tree.widened(path)
        stretch, edition = replace(job.stretch, path=path), tree.state.summary_edition
        async for summary in self._summariser.extend(job.patron, stretch, _deepest(tree, path, cut)):
            summary = replace(summary, edition=edition)
            if not await self._conversations.append(conversation, tree, summary, job.patron.payer.user):
                return False
        return True


def _deepest(tree: Tree, path: Path, cut: int) -> Summary | None:
    return next((summary for summary in reversed(tree.summaries_on(path)) if summary.covers <= cut), None)
