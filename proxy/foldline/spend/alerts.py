"""Tells a team's webhook, once a period across replicas, that a cap is 80% or wholly used."""

from cachetools import LRUCache

from foldline import log, webhooks
from foldline.errors import StoreError
from foldline.settings import TeamSettings
from foldline.spend.caps import Cap
from foldline.spend.postings import new_id
from foldline.store.counters import Counters, Limit, Tally
from foldline.tasks import Background

_PERCENTS = (80, 100)


class Alerts:
    def __init__(self, counters: Counters, background: Background) -> None:
        self._counters, self._background = counters, background
        self._raised: LRUCache[tuple[str, Limit, int], bool] = LRUCache(10_000)

    def check(self, team: TeamSettings, cap: Cap, spent: int) -> None:
        for percent in _PERCENTS:
            if spent * 100 >= cap.limit.most * percent and (key := (team.name, cap.limit, percent)) not in self._raised:
                self._raised[key] = True
                self._background.start(self._raise(team, cap, percent))

    async def _raise(self, team: TeamSettings, cap: Cap, percent: int) -> None:
        book, name, most = cap.limit
        try:
            times = await self._counters.settle(
                team.name, new_id(), [Tally(book, f"alert:{percent}:{most}:{name}", (1,))]
            )
        except StoreError:
            self._raised.pop((team.name, cap.limit, percent), None)
            return
        if times != [1]:
            return
        log.warning("cap_used", owner=team.name, scope=cap.scope, percent=percent)
        event = {"event": "cap_used", "percent": percent, "team": team.name, "scope": cap.scope, "id": cap.subject}
        if team.webhook:
            await webhooks.post(team.webhook, team.name, {**event, "usd": cap.settings.usd, "per": cap.settings.per})
