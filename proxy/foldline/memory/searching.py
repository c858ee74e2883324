"""Finds the facts that bear on a text. With an embedding model, local vectors stand in wherever its own are missing."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from cachetools import TTLCache
from msgspec.structs import replace

from foldline import log
from foldline.context.errands import ErrandError, Errands, Patron
from foldline.context.tokens import Meter
from foldline.memory.records import Fact, Facts
from foldline.store.interface import Key
from foldline.store.table import Edit
from foldline.tasks import Background

if TYPE_CHECKING:
    from foldline.memory.index import Index

T = TypeVar("T")

_INLINE_FACTS, _INLINE_CHANGES = 20_000, 20
_QUERY_CHARS = 2000
_QUERY_WAIT_S, _PAUSE_S = 1, 30
_BATCH = 64


class Searcher:
    def __init__(self, model: str | None, errands: Errands, meter: Meter, background: Background) -> None:
        self._model, self._errands, self._meter, self._background = model, errands, meter, background
        self._embedding: set[Key] = set()
        self._paused: TTLCache[str, bool] = TTLCache(10_000, _PAUSE_S, time.monotonic)  # Owners whose calls failed.

    async def search(
        self,
        facts: Facts,
        patron: Patron | None,
        text: str,
        namespace: str | None,
        limit: int,
        least: float = -1,
        since_ms: int = 0,
    ) -> list[tuple[Fact, float]]:
        """With no `patron`, no model is called."""
        if not facts.rows:
            return []
        if len(text) > _QUERY_CHARS:
            text = f"{text[: _QUERY_CHARS // 2]} {text[-_QUERY_CHARS // 2 :]}"
        embedded = None
        if self._model and patron and facts.key.owner not in self._paused:
            if await self._with_index(facts, lambda index: bool(index.lacking)):
                self._catch_up_soon(facts, patron)
            else:
                with suppress(ErrandError, TimeoutError):
                    async with asyncio.timeout(_QUERY_WAIT_S):
                        (embedded,) = await self._embed(patron, [text])
        return await self._with_index(
            facts, lambda index: index.search(text, embedded, namespace, since_ms, least, limit)
        )

    async def _with_index(self, facts: Facts, work: Callable[["Index"], T]) -> T:
        working = self._index_and_run(facts, work)  # A first index is finished even if its turn cannot wait for it.
        return await (working if facts.index else asyncio.shield(self._background.start(working)))

    async def _index_and_run(self, facts: Facts, work: Callable[["Index"], T]) -> T:
        """Here if that is quick, and otherwise on a thread, which also bears the import of numpy."""
        async with facts.indexing:
            index, changed = facts.index, facts.unindexed
            if index is None or index.is_mostly_struck:
                index, changed, rows = None, {}, list(facts.rows.values())
            else:
                rows = [facts.rows[fact_id] for fact_id in changed if fact_id in facts.rows]
            facts.index, facts.unindexed = None, (fresh := dict[str, None]())  # If we are cancelled, it is built anew.

            def run() -> tuple["Index", T]:
                from foldline.memory.index import Index

                made = index or Index(self._model)
                if changed or rows:
                    made.update(changed, rows)
                return made, work(made)

            is_quick = index and len(changed) <= _INLINE_CHANGES and len(facts.rows) <= _INLINE_FACTS
            index, found = run() if is_quick else await asyncio.to_thread(run)
            if facts.unindexed is fresh:  # Otherwise the table has been read afresh meanwhile.
                facts.index = index
            return found

    def _catch_up_soon(self, facts: Facts, patron: Patron) -> None:
        if facts.key not in self._embedding:
            self._embedding.add(facts.key)
            task = self._background.start(self._catch_up(facts, patron))
            task.add_done_callback(lambda _: self._embedding.discard(facts.key))

    async def _catch_up(self, facts: Facts, patron: Patron) -> None:
        lacking = [fact for fact in facts.rows.values() if fact.embedded_by != self._model]
        with suppress(ErrandError):
            for at in range(0, len(lacking), _BATCH):
                await self._embed_facts(facts, patron, lacking[at : at + _BATCH])

    async def _embed_facts(self, facts: Facts, patron: Patron, batch: list[Fact]) -> None:
        if not (batch := [fact for fact in batch if facts.rows.get(fact.id) == fact]):
            return
        vectors = await self._embed(patron, [fact.text for fact in batch])

        def decide() -> Edit[Fact] | None:
            pairs = [pair for pair in zip(batch, vectors, strict=True) if facts.rows.get(pair[0].id) == pair[0]]
            rows = [replace(fact, embedded_by=self._model, vector=vector) for fact, vector in pairs]
            return Edit(rows) if rows else None

        await facts.change(decide)

    async def _embed(self, patron: Patron, texts: list[str]) -> list[bytes]:
        from foldline.memory.index import packed

        try:
            vectors = await self._errands.embed(patron, self._model or "", texts, sum(map(self._meter.count, texts)))
        except (ErrandError, asyncio.CancelledError) as error:
            self._paused[patron.payer.owner] = True
            log.warning("embedding_failed", owner=patron.payer.owner, reason=str(error) or "it took too long")
            raise
        return list(map(packed, vectors))
