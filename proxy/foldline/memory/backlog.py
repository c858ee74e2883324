"""Keeps what users said until it has been read for facts: in batches, by one replica at a time, and after a restart.

Erasing a user drops the remarks and then the facts. A reader notes the facts' epoch and then takes its remarks, so
either it finds none, or its epoch has gone when it comes to write.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from operator import attrgetter

from cachetools import TTLCache

from foldline import log
from foldline.context.errands import ErrandError, Patron, ReplyError, WindowError
from foldline.errors import StoreError
from foldline.history.lease import claimed
from foldline.memory.learning import Learner
from foldline.memory.records import Fact, Facts, Remark, Remarks
from foldline.spend.orders import Payer
from foldline.store.interface import Key, now_ms
from foldline.store.table import Edit, Tables
from foldline.tasks import Background
from foldline.upstream.calls import Sender
from foldline.upstream.routes import Routes
from foldline.wire.dialects import DIALECTS

_BATCH_REMARKS, _BATCH_CHARS = 16, 4000
_MOST_REMARKS = 500
_PAUSES_S = (1, 5, 30, 120)
_UNREADABLE_TRIES = 2
_RESUME_S = 60


@dataclass(slots=True)
class _Reader:
    """The work on one user's remarks in this process."""

    patron: Patron | None  # The latest request's, for its key.
    due: float
    woken: asyncio.Event
    task: asyncio.Task[None] | None = None


class Backlog:
    def __init__(
        self, tables: Tables, learner: Learner, routes: Routes, background: Background, delay_s: float
    ) -> None:
        self._tables, self._learner, self._routes, self._background = tables, learner, routes, background
        self._delay_s = delay_s
        self._readers: dict[Key, _Reader] = {}
        self._resumed: TTLCache[str, bool] = TTLCache(10_000, _RESUME_S)
        self._stopped = False

    async def add(self, patron: Patron, user: str, said: list[Remark]) -> None:
        remarks = self._tables.at(Remarks, patron.payer.owner, user)

        def decide() -> Edit[Remark]:
            over = len(remarks.rows) + len(said) - _MOST_REMARKS
            return Edit(said[-_MOST_REMARKS:], list(remarks.rows)[:over] if over > 0 else ())

        await remarks.change(decide, blind=True)
        self._read_soon(remarks.key, patron, 0 if len(remarks.rows) >= _BATCH_REMARKS else self._delay_s)

    def resume_for(self, patron: Patron) -> None:
        """Work that needs a caller's key goes on with that owner's next request."""
        if patron.sender.key_headers and patron.payer.owner not in self._resumed:
            self._resumed[patron.payer.owner] = True
            self._background.start(self.resume(patron))

    async def resume(self, patron: Patron | None = None) -> None:
        """Take up the remarks that a stopped process has left."""
        async for key, _ in self._tables.listed(Remarks, patron.payer.owner if patron else None):
            if key not in self._readers:
                self._read_soon(key, patron, self._delay_s)
            elif patron:
                self._readers[key].patron = self._readers[key].patron or patron

    def stop(self) -> None:
        self._stopped = True
        for reader in self._readers.values():
            if reader.task:
                reader.task.cancel()

    def _read_soon(self, key: Key, patron: Patron | None, delay_s: float) -> None:
        due = asyncio.get_running_loop().time() + delay_s
        if reader := self._readers.get(key):
            if due < reader.due:
                reader.woken.set()
            reader.patron, reader.due = patron, due
        elif not self._stopped:
            reader = self._readers[key] = _Reader(patron, due, asyncio.Event())
            reader.task = self._background.start(self._run(key, reader))

    async def _run(self, key: Key, reader: _Reader) -> None:
        loop, pauses = asyncio.get_running_loop(), iter(_PAUSES_S)
        try:
            while True:
                while (due := reader.due) > loop.time():
                    reader.woken.clear()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(reader.woken.wait(), due - loop.time())
                try:
                    async with claimed(self._tables.store, self._background, key._replace(space="remarks-reading")):
                        has_more = await self._read_batch(key, reader)
                    if not has_more and reader.due == due:
                        return
                except (ErrandError, StoreError) as error:
                    pause_s = next(pauses, None)
                    log.warning("facts_failed", owner=key.owner, reason=str(error), retry_in_s=pause_s)
                    if pause_s is None:
                        return
                    await asyncio.sleep(pause_s)
        finally:
            del self._readers[key]

    async def _read_batch(self, key: Key, reader: _Reader) -> bool:
        """True if there may be more to read."""
        remarks, facts = (
            await self._tables.fresh(Remarks, key.owner, key.name),
            self._tables.at(Facts, key.owner, key.name),
        )
        usable = (remark for remark in remarks.rows.values() if self._patron(key, remark, reader.patron))
        if (first := next(usable, None)) is None:
            await remarks.erase(if_empty=True)
            return False
        await facts.change(lambda: None if facts.epoch else Edit[Fact]())
        epoch, patron = facts.epoch, self._patron(key, first, reader.patron)
        await remarks.refresh()
        if patron and (batch := _batch_with(first, remarks)):
            if batch[0].at_ms > now_ms() - Remarks.ttl_ms:
                await self._learn(patron, facts, epoch, batch)
            read = [remark.id for remark in batch]
            await remarks.change(lambda: Edit(drops=read) if remarks.epoch else None)
        await facts.erase(if_empty=True)
        return True

    async def _learn(self, patron: Patron, facts: Facts, epoch: bytes, batch: list[Remark]) -> None:
        """What the model twice fails to answer in form is given up, so that it does not hold up the rest."""
        found: list[Fact] = []
        for _ in range(_UNREADABLE_TRIES):
            with _logged(patron):
                found = await self._learner.extract(patron, batch)
                break
        for fact in found:
            for _ in range(_UNREADABLE_TRIES):
                with _logged(patron):
                    await self._learner.consolidate(patron, facts, epoch, fact)
                    break

    def _patron(self, key: Key, remark: Remark, latest: Patron | None) -> Patron | None:
        """For the model that the remark was made to. None while that needs a key which is not at hand."""
        route, dialect, sender = self._routes.for_model(remark.model), DIALECTS[remark.api], Sender()
        if latest and latest.route.base == route.base:
            sender = latest.sender if latest.dialect is dialect else latest.sender.for_another_api()
        if remark.needs_key and not sender.key_headers:
            return None
        return Patron(Payer(key.owner, key.name, remark.source.conversation), route, sender, dialect, None)


@contextmanager
def _logged(patron: Patron) -> Iterator[None]:
    try:
        yield
    except (ReplyError, WindowError) as error:
        log.warning("facts_failed", owner=patron.payer.owner, reason=str(error))


def _batch_with(first: Remark, remarks: Remarks) -> list[Remark]:
    """The oldest of one conversation, namespace and model."""
    if first.id not in remarks.rows:
        return []
    batch, chars, like = list[Remark](), 0, attrgetter("namespace", "source.conversation", "model", "api")
    for remark in remarks.rows.values():
        if like(remark) == like(first):
            chars += len(remark.text)
            if batch and (chars > _BATCH_CHARS or len(batch) == _BATCH_REMARKS):
                break
            batch.append(remark)
    return batch
