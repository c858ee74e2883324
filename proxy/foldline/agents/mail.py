"""Mailboxes between named agents, and handing work from one to another."""

from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from foldline.agents.calling import Actor, AgentId, Arguments, Limit, Name, Tool, Words
from foldline.agents.handing import Hander
from foldline.agents.records import Letter
from foldline.errors import RateError
from foldline.history.describing import moment
from foldline.store.interface import now_ms
from foldline.store.table import Edit, Table, Tables, new_id

_KEPT = 1000


class Mailbox(Table[Letter]):
    space = "mail"
    decoder = msgspec.msgpack.Decoder(Edit[Letter])


class LetterRow(Struct):
    """A handoff has the `conversation_id` to carry on in."""

    id: str
    from_agent: str
    to_agent: str
    text: str
    conversation_id: str | None
    sent_at: datetime


class Sent(Struct):
    message: LetterRow


class HandedOff(Sent):
    conversation_id: str


class Letters(Struct):
    data: list[LetterRow]
    has_more: bool


class NewLetter(Arguments):
    from_agent: AgentId
    to_agent: AgentId
    text: Words


class Reading(Arguments):
    agent_id: AgentId
    include_read: Annotated[bool, Meta(description="Give the latest messages, whether or not they were read.")] = False
    limit: Limit = 50


class Handoff(Arguments):
    from_agent: AgentId
    to_agent: AgentId
    brief: Annotated[Words, Meta(description="What the receiver is to do, and what it needs to know.")]
    conversation_id: Annotated[Name, Meta(description="Yours, whose summary goes with the brief.")] | None = None


class MailTools:
    def __init__(self, tables: Tables, hander: Hander) -> None:
        self._tables, self._hander = tables, hander
        self.tools = [
            Tool(self.send_message, True, "POST /agents/{to_agent}/messages"),
            Tool(self.read_messages, False, "POST /agents/{agent_id}/messages/read"),
            Tool(self.hand_off, True, "POST /handoffs"),
        ]

    async def send_message(self, actor: Actor, given: NewLetter) -> Sent:
        """Leave a message in another agent's mailbox."""
        letter = Letter(new_id("message"), given.from_agent, given.text, now_ms(), user=actor.user)
        return Sent(await self._deliver(actor.owner, given.to_agent, letter))

    async def read_messages(self, actor: Actor, given: Reading) -> Letters:
        """Get your unread messages and handoffs, the oldest first. They then count as read."""
        mailbox, found = self._tables.at(Mailbox, actor.owner, given.agent_id), list[Letter]()

        def page() -> list[Letter]:
            return found[-given.limit :] if given.include_read else found[: given.limit]

        def decide() -> Edit[Letter] | None:
            found[:] = [letter for letter in mailbox.rows.values() if given.include_read or not letter.read]
            unread = [replace(letter, read=True) for letter in page() if not letter.read]
            return Edit(unread) if unread and actor.scope.write else None

        await mailbox.change(decide)
        return Letters([_row(letter, given.agent_id) for letter in page()], len(found) > given.limit)

    async def hand_off(self, actor: Actor, given: Handoff) -> HandedOff:
        """Give work to another agent, in a new conversation that starts from your brief and your conversation's
        summary. For a clean start, leave out conversation_id. The receiver finds the new id in its mailbox."""
        name, user = await self._hander.begin(actor, given.from_agent, given.brief, given.conversation_id)
        letter = Letter(new_id("message"), given.from_agent, given.brief, now_ms(), name, user)
        return HandedOff(await self._deliver(actor.owner, given.to_agent, letter), name)

    async def erase_user(self, owner: str, user: str) -> None:
        for key in [key async for key, _ in self._tables.listed(Mailbox, owner)]:
            await self._tables.at(Mailbox, owner, key.name).scrub(lambda letter: letter.user == user)

    async def _deliver(self, owner: str, agent: str, letter: Letter) -> LetterRow:
        full = RateError(f"This to_agent has {_KEPT:,} unread messages. Wait until it reads some.", 10)
        await self._tables.at(Mailbox, owner, agent).add_within(_KEPT, [letter], lambda each: each.read, full)
        return _row(letter, agent)


def _row(letter: Letter, agent: str) -> LetterRow:
    return LetterRow(letter.id, letter.sender, agent, letter.text, letter.conversation, moment(letter.at_ms))
