"""Admits each model call against its team's caps, and charges it.

A team's call reserves the most that it can cost before it goes out, and settles to what it did cost. Other owners have
no caps, so their charges are only added up, and stored in batches.
"""

import asyncio
import functools
import math
import time
from collections.abc import Callable

from foldline.errors import CallerError, QuotaError, RateError, StoreError
from foldline.settings import TeamSettings
from foldline.spend import caps, ledger
from foldline.spend.alerts import Alerts
from foldline.spend.caps import Cap
from foldline.spend.orders import USUAL_MANNER, Order, check_bounded, manner_of
from foldline.spend.postings import Postings, new_id
from foldline.spend.prices import Price
from foldline.store.counters import Counter, Counters, Hold, Refusal, Tally
from foldline.tasks import Background
from foldline.upstream.routes import Route
from foldline.upstream.table import ModelTable
from foldline.wire.dialect import Usage
from foldline.wire.limits import least_reply_tokens, with_reply_limit

OnCharge = Callable[[str, str, int, Usage], None]  # A team or "", the purpose, the cost, the usage.

# No tokenizer makes more than a token of a byte, and none that we know makes four of one of ours.
_TOKENIZER_FACTOR, _TEMPLATE_TOKENS, _TOOLS_TEMPLATE_TOKENS = 4, 64, 800
_UNKNOWN_WINDOW = 200_000
_UNKNOWN_REPLY, _DECENT_REPLY, _LEAST_REPLY = 8192, 4096, 16
_LONGEST_WAIT_S, _FIRST_POLL_S, _LONGEST_POLL_S = 20, 0.01, 0.2
_LEAST_CACHED_TOKENS = 1024


class Tab:
    """One admitted call. `body` is what to send: it has a lower reply limit if `lowered_limit` says so."""

    __slots__ = ("body", "caps", "hold_id", "lowered_limit", "manner", "order", "price", "reply_room", "row")

    def __init__(self, order: Order, price: Price | None) -> None:
        self.order, self.price, self.body = order, price, order.body
        self.manner = manner_of(order, price.has_cache_lives) if price else USUAL_MANNER
        payer = order.payer
        self.row: Counter = ledger.row_for(
            caps.today(), payer.user, payer.conversation, order.route.model, order.purpose
        )
        self.caps: list[Cap] = []
        self.hold_id = ""
        self.lowered_limit: int | None = None
        self.reply_room = 0  # The tokens that were reserved for under a cap.

    @property
    def unanswered(self) -> Usage:
        """For a call that went out and was given up unseen. The provider may have finished it, so a cap counts that."""
        return Usage(self.order.prompt_tokens, self.reply_room)

    def cost(self, usage: Usage) -> int:
        return self.price.rates(usage.prompt_tokens, self.manner).of(usage) if self.price else 0

    def cost_unproxied(self, usage: Usage, history_tokens: int, earlier_tokens: int) -> int:
        """With the whole history for a prompt, of which the provider has cached the turn before's."""
        cached = min(earlier_tokens, history_tokens) if earlier_tokens >= _LEAST_CACHED_TOKENS else 0
        return self.cost(Usage(history_tokens, usage.reply_tokens, cached, written_tokens=history_tokens - cached))


class Till:
    def __init__(
        self,
        teams: dict[str, TeamSettings],
        counters: Counters,
        table: ModelTable,
        background: Background,
        on_charge: OnCharge,
    ) -> None:
        self.postings = Postings(counters)
        self._teams, self._counters, self._table, self._background = teams, counters, table, background
        self._alerts, self._on_charge = Alerts(counters, background), on_charge
        self._price = functools.lru_cache(1024)(self._look_up)
        self._counted: set[tuple[str, str]] = set()

    async def check_rate(self, team: TeamSettings) -> None:
        if team.rpm:
            count, left_ms = await self._counters.count_request(team.name)
            if count > team.rpm:
                raise RateError(f"This team may make {team.rpm} requests a minute.", math.ceil(left_ms / 1000))

    async def admit(self, order: Order) -> Tab:
        """Raises QuotaError, or CallerError for a call that no cap could hold. Every tab must be closed."""
        tab, team = Tab(order, self._price(order.route)), self._teams.get(order.payer.owner)
        if team is None:
            return tab
        tab.caps, tab.hold_id = caps.caps_on(team, order.payer), new_id()
        try:
            self.postings.hold(team.name, tab.hold_id)
            if tab.caps:
                await self._reserve_most(team, tab)
            else:  # It is held only so that it is charged if we die.
                estimate = tab.cost(Usage(order.prompt_tokens))
                await self._counters.reserve(team.name, Hold(tab.hold_id, estimate, 0, 0, [], [tab.row]))
        except StoreError:
            if tab.caps:
                self.close(tab, None)
                raise
        except CallerError:
            self.postings.open_holds.pop(tab.hold_id, None)
            raise
        except asyncio.CancelledError:
            self.close(tab, None)
            raise
        return tab

    def close(self, tab: Tab, usage: Usage | None, unproxied: int | None = None) -> asyncio.Task[None] | None:
        """Charge `usage`, or nothing for a call that was refused. The task, if any, ends when the charge is stored."""
        owner, tallies = tab.order.payer.owner, []
        if usage:
            cost = tab.cost(usage)
            amounts = ledger.amounts_of(cost, cost if unproxied is None else unproxied, usage)
            self._on_charge(owner if tab.hold_id else "", tab.order.purpose, cost, usage)
            if not tab.hold_id:
                self.postings.add_soon(owner, tab.row, amounts)
                return None
            tallies = [*(Tally(cap.limit.book, cap.limit.name, (cost,)) for cap in tab.caps), Tally(*tab.row, amounts)]
        return self._background.start(self._settle(tab, tallies)) if tab.hold_id else None

    async def _settle(self, tab: Tab, tallies: list[Tally]) -> None:
        owner = tab.order.payer.owner
        for cap, spent in zip(tab.caps, await self.postings.settle(owner, tab.hold_id, tallies), strict=False):
            self._alerts.check(self._teams[owner], cap, spent)

    async def _reserve_most(self, team: TeamSettings, tab: Tab) -> None:
        order, request = tab.order, tab.order.request
        if tab.price is None:
            message = (
                f"Under a spend cap, {order.route.model!r} is refused, as its price is not known. Set its `price`."
            )
            raise CallerError(message, code="price_unknown", status=403, param="model")
        check_bounded(order)
        prompt_cost, token_cost = tab.price.most(_most_prompt_tokens(order), tab.manner)
        natural = self._table.longest_reply(order.route.listed_as) or order.window
        longest = request.longest_reply or natural or _UNKNOWN_REPLY
        least = min(max(_LEAST_REPLY, least_reply_tokens(request)), longest)
        decent = longest if request.longest_reply else min(_DECENT_REPLY, longest)
        most, enough, barely = (
            prompt_cost + math.ceil(tokens * request.choices * token_cost) for tokens in (longest, decent, least)
        )
        limits = [cap.limit for cap in tab.caps]
        granted = await self._wait_for(
            team, tab, Hold(tab.hold_id, most, enough, barely, limits, [*caps.counters_for(tab.caps), tab.row])
        )
        if token_cost and (granted < most or not (request.longest_reply or natural)):
            tab.lowered_limit = min(longest, max(int((granted - prompt_cost) / token_cost / request.choices), least))
            is_openai = self._table.is_openais(order.route.listed_as)
            tab.body = with_reply_limit(order.dialect.name, order.body, tab.lowered_limit, is_openai)
        tab.reply_room = (tab.lowered_limit or longest) * request.choices

    async def _wait_for(self, team: TeamSettings, tab: Tab, hold: Hold) -> int:
        await self._count_earlier_spend(team, tab.caps[0])
        deadline, pause_s = time.monotonic() + _LONGEST_WAIT_S, _FIRST_POLL_S
        while (grant := await self._counters.reserve(team.name, hold)).refusal is Refusal.BUSY:
            if time.monotonic() > deadline:
                raise RateError("Requests under way have reserved what is left of the spend cap. Try again.", 1)
            await asyncio.sleep(pause_s)
            pause_s = min(pause_s * 1.5, _LONGEST_POLL_S)
        if grant.refusal is Refusal.FULL:
            cap = tab.caps[grant.amount]
            if hold.least < cap.limit.most / 5:  # Otherwise it is this request that is too large.
                self._alerts.check(team, cap, cap.limit.most)
            raise QuotaError(
                f"What is left of {cap} does not cover this request. Raise the cap, or wait for its next period."
            )
        return grant.amount

    async def _count_earlier_spend(self, team: TeamSettings, cap: Cap) -> None:
        """A team's cap that is set part-way through its period starts from what the ledger holds."""
        book, name, _ = cap.limit
        if cap.scope != "team" or (team.name, book) in self._counted:
            return
        if not any(tally.name == name for tally in await self._counters.read(team.name, book, book)):
            earlier = await ledger.total(self._counters, team.name, caps.first_day_of(cap.settings))
            # Another replica's first charge may have come in since. Under one id, replicas that race count it once.
            if not any(tally.name == name for tally in await self._counters.read(team.name, book, book)):
                await self._counters.settle(team.name, f"{team.name} {book}", [Tally(book, name, (earlier,))])
        self._counted.add((team.name, book))

    def _look_up(self, route: Route) -> Price | None:
        return Price.stated(route.price) if route.price else Price.listed(self._table.row(route.listed_as))


def _most_prompt_tokens(order: Order) -> int:
    """Providers count an image or a file in their own ways, so with one of those it is the whole window."""
    window = order.window or max(_UNKNOWN_WINDOW, _TOKENIZER_FACTOR * order.prompt_tokens)
    template = _TOOLS_TEMPLATE_TOKENS if order.request.schemas else _TEMPLATE_TOKENS
    text = min(len(order.body), _TOKENIZER_FACTOR * order.prompt_tokens) + template
    return window if order.has_media else min(text, max(window, order.prompt_tokens))
