"""Begins the conversation that a handoff gives its receiver. The brief comes first, as a small budget cuts the end."""

import asyncio

from foldline.agents.calling import Actor
from foldline.context import excerpts
from foldline.context.fitting import Fitter
from foldline.context.tokens import Meter
from foldline.history.conversations import NAMED, Conversation, Conversations, minted_id
from foldline.history.describing import moment
from foldline.history.records import Change, Mark, Preface, State
from foldline.store.interface import Key, now_ms
from foldline.turn.inspecting import Inspector

_VERBATIM_TOKENS = 1500
_CLOSING = "[End of handoff.]"


class Hander:
    def __init__(self, conversations: Conversations, inspector: Inspector, fitter: Fitter, meter: Meter) -> None:
        self._conversations, self._inspector, self._fitter, self._meter = conversations, inspector, fitter, meter

    async def begin(self, actor: Actor, sender: str, brief: str, source: str | None) -> tuple[str, str | None]:
        """The new conversation's id, and its user."""
        parts, user = [f"[Handed over by {sender} on {_dated(now_ms())}. The brief:]", brief], actor.user
        if source:
            earlier = await self._conversations.whole(Key(NAMED, actor.owner, source), user)
            parts, user = parts + await self._background(actor, earlier), earlier.tree.state.user or user
        text = "\n".join([*parts, _CLOSING])
        briefing = Preface(0, text, await asyncio.to_thread(self._meter.count, text))
        state = State(user=user, created_ms=now_ms(), updated_ms=now_ms(), briefing=briefing)
        new = self._conversations.at(Key(NAMED, actor.owner, minted_id("conv", actor.owner)))
        await self._conversations.write(new, new.tree, lambda _: Change([Mark()], state))
        return new.key.name, user

    async def _background(self, actor: Actor, conversation: Conversation) -> list[str]:
        """Its summary, brought up to date if much has been said since; and then the rest, in excerpts if need be."""
        frame, plan = self._inspector.planned(conversation, actor.sender)
        tree, path, parts = frame.tree, plan.path, []
        covered = max((summary.covers for summary in tree.summaries_on(path)), default=0)
        if path.tokens_from(covered) > _VERBATIM_TOKENS and (frame.patron.route.model or self._fitter.has_own_model):
            await self._fitter.summarise_now(frame, plan)
        if tree.state.briefing:
            inherited = self._meter.start_of(tree.state.briefing.text.removesuffix(_CLOSING), _VERBATIM_TOKENS)
            parts += ["[Background: their own conversation began with this.]", inherited.strip()]
        for summary in tree.summaries_on(path)[-1:]:
            covered, until = summary.covers, _dated(path.node(summary.covers - 1).at_ms)
            parts += [f"[Background: a summary of conversation {conversation.key.name}, up to {until}.]", summary.text]

        def rest() -> str:
            views = [frame.patron.dialect.view(node.message.raw) for node in path.nodes[covered:]]
            if path.tokens_from(covered) <= _VERBATIM_TOKENS:
                return "\n".join(f"{view.role}: {view.said}" for view in views)
            return excerpts.pick(
                [line for view in views for line in excerpts.lines_of(view)], _VERBATIM_TOKENS, self._meter
            )

        if covered < path.end:
            span = f"from {_dated(path.node(covered).at_ms)} to {_dated(path.nodes[-1].at_ms)}"
            parts += [f"[Background: the latest of conversation {conversation.key.name}, {span}.]"]
            parts.append(await asyncio.to_thread(rest))
        return parts


def _dated(at_ms: int) -> str:
    return f"{moment(at_ms):%Y-%m-%d %H:%M} UTC"
