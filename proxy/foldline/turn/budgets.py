"""Works out a request's budget from the settings, its header and the model's window."""

from foldline.context.budget import window_budget
from foldline.turn.turn import Ask
from foldline.upstream.catalogue import Catalogue
from foldline.upstream.routes import Route


class Budgets:
    def __init__(self, default: int | None, catalogue: Catalogue) -> None:
        self._default = default
        self._catalogue = catalogue

    def configured(self, route: Route, team_budget: int | None) -> int | None:
        """A team's or a model's budget stands in for the general one."""
        return smallest(team_budget, route.budget) or self._default

    async def of(self, ask: Ask, route: Route) -> int | None:
        window = await self._catalogue.window(route, ask.sender, ask.owner)
        takes = window_budget(window, ask.request.reply_limit) if window else None
        return smallest(self.configured(route, ask.team_budget), ask.budget, takes)


def smallest(*budgets: int | None) -> int | None:
    return min(filter(None, budgets), default=None)
