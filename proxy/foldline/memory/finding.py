"""Lists and searches a user's facts for their owner, outside any turn."""

import heapq

from foldline.context.errands import Patron
from foldline.memory.records import Facts
from foldline.memory.searching import Searcher
from foldline.memory.users import FactRow, row_of
from foldline.settings import Settings
from foldline.spend.orders import Payer
from foldline.store.table import Tables, for_rows
from foldline.upstream.calls import Sender
from foldline.upstream.routes import Routes
from foldline.wire.dialects import DIALECTS

_LEAST_SCORE = 0.1


class Finder:
    def __init__(self, settings: Settings, tables: Tables, searcher: Searcher, routes: Routes) -> None:
        self._settings, self._tables, self._searcher, self._routes = settings, tables, searcher, routes

    async def find(
        self, owner: str, user: str, text: str, namespace: str | None, limit: int, sender: Sender | None
    ) -> list[FactRow]:
        """The best matches for `text` or, with none, the latest. With no `sender`, no model is called."""
        facts, patron = await self._tables.fresh(Facts, owner, user), None
        if not text.strip():
            rows = (fact for fact in reversed(list(facts.rows.values())) if namespace in (None, fact.namespace))
            latest = await for_rows(len(facts.rows), lambda: heapq.nlargest(limit, rows, lambda fact: fact.updated_ms))
            return list(map(row_of, latest))
        if sender and self._settings.keeps_facts(owner):  # The caller's key is for the general upstream.
            payer, route = Payer(owner, user, f"facts of {user}"), self._routes.for_model("")
            patron = Patron(payer, route, sender, DIALECTS["chat"], None)
        return [
            row_of(*each) for each in await self._searcher.search(facts, patron, text, namespace, limit, _LEAST_SCORE)
        ]
