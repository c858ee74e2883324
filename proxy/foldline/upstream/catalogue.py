"""Each model's window: from settings, then the server itself, then litellm's table; lowered by overflow errors."""

import asyncio
import time
from typing import NamedTuple

from cachetools import LRUCache

from foldline.tasks import Background
from foldline.upstream.calls import Sender
from foldline.upstream.direct import DirectClient
from foldline.upstream.probe import Probe
from foldline.upstream.routes import Route
from foldline.upstream.table import ModelTable, Window

_KEEP_TOLD_S, _KEEP_UNTOLD_S, _KEEP_UNSURE_S, _KEEP_LEARNED_S = 60, 3600, 5, 3600
_NEVER_TELL = ("api.openai.com", ".azure.com", "api.anthropic.com", "generativelanguage.googleapis.com")


class _Known(NamedTuple):
    window: Window | None
    until: float
    sure: bool = True


class Catalogue:
    def __init__(self, client: DirectClient, table: ModelTable, background: Background) -> None:
        self._client = client
        self._background = background
        self._table = table
        self._known: LRUCache[str, _Known] = LRUCache(1024)
        self._asking: dict[str, asyncio.Task[_Known]] = {}
        # By owner, as an error may echo a caller's own words: nobody can shrink another's window.
        self._learned: LRUCache[tuple[str, str], _Known] = LRUCache(10_000)

    async def window(self, route: Route, sender: Sender, owner: str) -> Window | None:
        stated = Window(route.window) if route.window else await self._look_up(route, sender)
        learned = self._learned.get((owner, route.model))
        if learned and learned.window and learned.until > time.monotonic():
            return stated if stated and stated.tokens < learned.window.tokens else learned.window
        return stated

    def learn(self, route: Route, owner: str, window: Window) -> None:
        self._learned[owner, route.model] = _Known(window, time.monotonic() + _KEEP_LEARNED_S)

    async def _look_up(self, route: Route, sender: Sender) -> Window | None:
        known = self._known.get(route.model)
        if known and known.until > time.monotonic():
            return known.window
        if route.model not in self._asking:
            self._asking[route.model] = self._background.start(self._ask(route, sender, known))
        # A sure answer that has gone stale serves while the new one is fetched.
        return known.window if known and known.sure else (await asyncio.shield(self._asking[route.model])).window

    async def _ask(self, route: Route, sender: Sender, before: _Known | None) -> _Known:
        try:
            probe = Probe(self._client, route, sender)
            told = None if route.litellm or (route.base.host or "").endswith(_NEVER_TELL) else await probe.window()
            listed = self._table.window(route.listed_as)
            now = time.monotonic()
            if told:
                known = _Known(Window(told), now + _KEEP_TOLD_S)
            elif probe.conclusive:
                known = _Known(listed, now + _KEEP_UNTOLD_S)
            elif before:  # Twice in a row: requests no longer wait for the answer.
                known = _Known(before.window, now + _KEEP_UNSURE_S)
            else:
                known = _Known(listed, now, sure=False)
            self._known[route.model] = known
            return known
        finally:
            del self._asking[route.model]
