"""Has a turn's model calls admitted, and charges them."""

import asyncio

from msgspec.structs import replace

from foldline.context.budget import corrected
from foldline.context.tokens import Meter
from foldline.spend.orders import Order
from foldline.spend.till import Till
from foldline.turn.turn import Turn
from foldline.wire.dialect import Reply, Usage
from foldline.wire.jsontext import JsonError


class Cashier:
    def __init__(self, till: Till, meter: Meter) -> None:
        self._till, self._meter = till, meter

    async def admit(self, turn: Turn, body: bytes) -> bytes:
        """The body to send."""
        ask, path, checkpoint = turn.ask, turn.reading.path, turn.fit.sent
        media = False
        if ask.team or "modalities" in ask.request.fields:
            shown = path.nodes[(checkpoint.start if checkpoint else 0) - path.start :]
            messages = [checkpoint.edits.get(n.position, n.message) if checkpoint else n.message for n in shown]
            media = any(each.attachment_tokens for each in (*messages, checkpoint and checkpoint.opening) if each)
        tokens = corrected(turn.fit.tokens, turn.frame.correction)
        order = Order(
            turn.frame.patron.payer, "turn", turn.route, ask.dialect, ask.request, body, tokens, turn.window, media
        )
        turn.tab = tab = await self._till.admit(order)
        turn.lowered_limit = tab.lowered_limit
        return tab.body

    def cancel(self, turn: Turn) -> None:
        """The upstream refused the call, or never got it."""
        if tab := turn.tab:
            turn.tab = None
            self._till.close(tab, None)

    def charge(self, turn: Turn, usage: Usage | None = None, reply: Reply | None = None) -> asyncio.Task[None] | None:
        """By `usage`, or by our own count of `reply` if that is more. Safe to call again, and while being cancelled."""
        tab, turn.tab = turn.tab, None
        if tab is None:
            return None
        if usage is None:
            usage = Usage() if reply or turn.ask.request.stream else tab.unanswered
        if reply or not usage.prompt_tokens:
            counted = max(usage.reply_tokens, self._reply_tokens(turn, reply) * turn.ask.request.choices)
            usage = replace(usage, prompt_tokens=usage.prompt_tokens or tab.order.prompt_tokens, reply_tokens=counted)
        unproxied = None
        if turn.fit.checkpoint:
            last = turn.frame.tree.last_answer_on(turn.reading.path)
            unproxied = tab.cost_unproxied(usage, turn.report.history_tokens, last.report.history_tokens if last else 0)
        return self._till.close(tab, usage, unproxied)

    def charge_whole(self, turn: Turn, reply: Reply | None) -> asyncio.Task[None] | None:
        """For a reply that ended properly: by its own usage, and by our count only where it has none."""
        usage = reply.usage if reply else None
        return self.charge(turn, usage, None if usage and usage.prompt_tokens else reply)

    def _reply_tokens(self, turn: Turn, reply: Reply | None) -> int:
        try:
            return (
                sum(self._meter.measure(turn.ask.dialect, message).tokens for message in reply.messages) if reply else 0
            )
        except JsonError:
            return 0
