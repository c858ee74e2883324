"""Gets charges into the store, and keeps this process's reservations alive until then."""

import asyncio
import os
from collections import defaultdict
from contextlib import suppress
from operator import add

from foldline import log
from foldline.errors import StoreError
from foldline.store.counters import HOLD_MS, Counter, Counters, Tally
from foldline.store.interface import now_ms

_TICK_S = 0.4
_RENEW_TICKS = int(HOLD_MS / 4000 / _TICK_S)


def new_id() -> str:
    """In the order of time, so that an index of them grows at its end."""
    return f"{now_ms():x}{os.urandom(8).hex()}"


class Postings:
    def __init__(self, counters: Counters) -> None:
        self.open_holds: dict[str, str] = {}  # The account of each, by id.
        self._counters = counters
        self._batch: defaultdict[str, dict[Counter, tuple[int, ...]]] = defaultdict(dict)
        self._unposted: dict[str, tuple[str, list[Tally]]] = {}  # By id, so that a second try cannot count twice.
        self._ticking: asyncio.Task[None] | None = None

    def hold(self, account: str, hold_id: str) -> None:
        self.open_holds[hold_id] = account
        self._tick_soon()

    def add_soon(self, account: str, row: Counter, amounts: tuple[int, ...]) -> None:
        rows = self._batch[account]
        rows[row] = tuple(map(add, rows[row], amounts)) if row in rows else amounts
        self._tick_soon()

    async def settle(self, account: str, hold_id: str, tallies: list[Tally]) -> list[int]:
        """The new totals. If the store is out of reach there are none, and it is tried again until it is back."""
        try:
            totals = await self._counters.settle(account, hold_id, tallies)
        except StoreError:
            self._unposted[hold_id] = account, tallies
            self._tick_soon()
            return []
        self.open_holds.pop(hold_id, None)
        return totals

    async def flush(self) -> None:
        """Raises StoreError. While earlier charges wait, later ones add up in memory."""
        await self._post()
        batch, self._batch = self._batch, defaultdict(dict)
        for account, rows in batch.items():
            self._unposted[new_id()] = account, [Tally(*row, amounts) for row, amounts in rows.items()]
        await self._post()

    async def close(self) -> None:
        if self._ticking:
            self._ticking.cancel()
        try:
            await self.flush()
        except StoreError:
            log.warning("charges_not_stored", count=len(self._unposted) + len(self._batch))

    async def _post(self) -> None:
        for hold_id, (account, tallies) in list(self._unposted.items()):
            await self._counters.settle(account, hold_id, tallies)
            self._unposted.pop(hold_id, None)
            self.open_holds.pop(hold_id, None)

    def _tick_soon(self) -> None:
        if self._ticking is None:
            self._ticking = asyncio.create_task(self._tick())

    async def _tick(self) -> None:
        ticks = 0
        while self.open_holds or self._batch or self._unposted:
            await asyncio.sleep(_TICK_S)
            ticks += 1
            with suppress(StoreError):
                if ticks % _RENEW_TICKS == 0:
                    await self._renew()
                await self.flush()
        self._ticking = None

    async def _renew(self) -> None:
        by_account: defaultdict[str, list[str]] = defaultdict(list)
        for hold_id, account in self.open_holds.items():
            by_account[account].append(hold_id)
        for account, hold_ids in by_account.items():
            await self._counters.renew(account, hold_ids)
