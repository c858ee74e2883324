"""Plays a recording as a full-history client: one request for each reply, then each question on its own."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from foldline.app import Parts, assembled
from foldline.context.tokens import Meter
from foldline.errors import CallerError
from foldline.history.conversations import NAMED
from foldline.replay import measures
from foldline.replay.bill import Bill
from foldline.replay.recordings import Recording
from foldline.replay.stand_in import StandIn
from foldline.settings import Settings
from foldline.store.interface import Key
from foldline.turn.turn import Ask
from foldline.upstream.calls import Headers
from foldline.values import LITELLM
from foldline.wire.chat import Chat
from foldline.wire.jsontext import Json, dumps, join_fields

KEY = Key(NAMED, "replay", "replay")
_SUMMARIES_GRACE_S = 600


class Point(NamedTuple):
    history_tokens: int
    prompt_tokens: int
    recalled_tokens: int


@dataclass(slots=True)
class Played:
    """One recording at one budget. Questions are not billed."""

    id: str
    points: list[Point] = field(default_factory=list)  # One for each turn that was served.
    direct: Bill = field(default_factory=Bill)  # With no proxy.
    proxied: Bill = field(default_factory=Bill)
    refused: int = 0
    compactions: int = 0
    summary_calls: int = 0
    evidence: list[bool] = field(default_factory=list)
    names: list[bool] = field(default_factory=list)


class _Notes(dict[str, Any]):
    """A Sink that keeps only what the log line would say."""

    def note(self, **fields: Any) -> None:
        self.update(fields)

    def send(self, status: int, headers: Headers, body: bytes) -> None:
        self["status"] = status

    async def begin(self, status: int, headers: Headers) -> None:
        raise AssertionError("The stand-in does not stream.")

    async def write(self, data: bytes) -> None:
        raise AssertionError("The stand-in does not stream.")


class Player:
    def __init__(self, parts: Parts, stand_in: StandIn, meter: Meter) -> None:
        self.stand_in = stand_in
        self.parts, self._meter = parts, meter

    async def play(self, recording: Recording, budget: int, on_request: Callable[[], None]) -> Played:
        await self.parts.conversations.delete(KEY)
        played, messages, stand_in = Played(recording.id), recording.messages, self.stand_in
        stand_in.bill, stand_in.summary_prompts = played.proxied, []
        schema_tokens = self._meter.count_schema(recording.tools) if recording.tools else 0
        for at in recording.replies:
            stand_in.reply = messages[at].raw
            if notes := await self._send(recording, [message.raw for message in messages[:at]], budget):
                played.direct.charge(schema_tokens, messages[:at])
                played.points.append(Point(*(notes[name] for name in Point._fields)))
                played.compactions += "compacted" in notes
                if notes["history_tokens"] > budget and (used := measures.names_used(messages[at])):
                    history, prompt = measures.text_of(messages[:at]), measures.text_of(stand_in.prompt)
                    played.names += [name in prompt for name in used if name in history]
            played.refused += not notes
            on_request()
        played.summary_calls, stand_in.bill = len(stand_in.summary_prompts), Bill()
        for question in recording.questions:
            if question.evidence:
                prompt = await self.ask(recording, question.question, budget)
                played.evidence.append(all(measures.holds(prompt, piece) for piece in question.evidence))
            on_request()
        return played

    async def ask(self, recording: Recording, question: str, budget: int) -> str:
        """The text of the prompt for a question after the whole recording, which has been played."""
        self.stand_in.reply = dumps({"role": "assistant", "content": "An answer."})
        asked = [*(message.raw for message in recording.messages), dumps({"role": "user", "content": question})]
        return measures.text_of(self.stand_in.prompt) if await self._send(recording, asked, budget) else ""

    async def _send(self, recording: Recording, messages: list[bytes], budget: int) -> _Notes:
        """Empty if the budget cannot hold the turn. The summaries that it sets off are done before the next."""
        fields: dict[str, Json | list[Json]] = {"model": b'"stand-in"', "messages": [*messages]}
        request = Chat.split_request(join_fields({**fields, "tools": recording.tools} if recording.tools else fields))
        ask = Ask(Chat(), request, KEY.owner, conversation_id=KEY.name, history="full", budget=budget)
        notes = _Notes()
        with suppress(CallerError):
            await self.parts.pipeline.run(ask, notes)
        await self.parts.background.finish(_SUMMARIES_GRACE_S)
        return notes


@asynccontextmanager
async def player_for(settings: Settings, meter: Meter) -> AsyncIterator[Player]:
    """Of `settings`, only how to summarise and recall counts. A litellm route is one that nothing asks for a window."""
    summary = settings.summary.model_copy(update={"model": None, "deadline": _SUMMARIES_GRACE_S})
    own = Settings(upstream=LITELLM, store="memory://", summary=summary, recall=settings.recall, cache_mb=4096)
    stand_in = StandIn(meter)
    async with assembled(own, stand_in) as parts:
        yield Player(parts, stand_in, meter)
