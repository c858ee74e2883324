"""Works out a request's budget from the settings, its header and the model's window."""

from foldline.context.budget import window_budget
from foldline.turn.turn import Turn
from foldline.upstream.catalogue import Catalogue
from foldline.upstream.routes import Route


class Budgets:
    def __init__(self, default: int | None, catalogue: Catalogue) -> None:
        self._default = default
        self._catalogue = catalogue

    def configured(self, route: Route, team_budget: int | None) -> int | None:
        """A team's or a model's budget stands in for the general one."""
        return smallest(team_budget, route.budget) or self._default

    async def set_for(self, turn: Turn) -> None:
        ask = turn.ask
        window = await self._catalogue.window(turn.route, ask.sender, ask.owner)
        takes, turn.window = (window_budget(window, ask.request.reply_limit), window.tokens) if window else (None, None)
        turn.budget = smallest(self.configured(turn.route, ask.team.budget if ask.team else None), ask.budget, takes)


def smallest(*budgets: int | None) -> int | None:
    return min(filter(None, budgets), default=None)
