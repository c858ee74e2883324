"""A lease that is renewed while it is held, and so lapses only when its holder has died."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from foldline.errors import StoreError
from foldline.store.interface import LEASE_MS, Cursor, Key, Store
from foldline.tasks import Background

_RENEW_S = LEASE_MS / 4000
_POLL_S = 0.1


class Lease:
    def __init__(self, store: Store, background: Background, key: Key, freed: asyncio.Event | None = None) -> None:
        self.held = False
        self._store, self._background, self._key, self._freed = store, background, key, freed
        self._token = b""
        self._timer: asyncio.TimerHandle | None = None

    @property
    def token(self) -> bytes:
        """From the first use on, the store may hold the lease under it, even if we never hear so."""
        self._token = self._token or os.urandom(12)
        return self._token

    def granted(self) -> None:
        self.held = True
        self._timer = self._timer or asyncio.get_running_loop().call_later(_RENEW_S, self._renew)

    def ended(self) -> None:
        """The store has released it."""
        if self._timer:
            self._timer.cancel()
        self.held, self._token, self._timer = False, b"", None
        if self._freed:
            self._freed.set()

    def release(self) -> None:
        """In the background, so that a request that is being cancelled can call it."""
        if token := self._token:
            self.ended()
            self._background.start(self._release(token))

    async def _release(self, token: bytes) -> None:
        with suppress(StoreError):  # It lapses by itself.
            await self._store.release(self._key, token)
        if self._freed:
            self._freed.set()

    def _renew(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_RENEW_S, self._renew)
        self._background.start(self._store.renew(self._key, self._token))


@asynccontextmanager
async def claimed(store: Store, background: Background, key: Key) -> AsyncIterator[None]:
    """Waits until no other replica does the work that `key` names, and keeps them out for the block."""
    claim = Lease(store, background, key)
    try:
        while not (await store.open(key, Cursor(), claim.token)).leased:
            await asyncio.sleep(_POLL_S)
        claim.granted()
        yield
    finally:
        claim.release()
