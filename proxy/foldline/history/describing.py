"""A conversation as people see it, in the API and on the command line."""

from datetime import UTC, datetime
from itertools import islice

from msgspec import Raw, Struct

from foldline.history.path import Path
from foldline.history.records import Node, Pin, State
from foldline.history.tree import Tree
from foldline.store.interface import Key
from foldline.wire.dialect import Dialect
from foldline.wire.inserts import own_words

_TITLE_CHARS, _TITLED_BYTES, _TITLED_MESSAGES = 80, 2**20, 3


class Overview(Struct):
    """`messages`, `tokens` and `turns` measure the head's path, without the instructions."""

    id: str
    owner: str
    user: str | None
    api: str
    model: str
    messages: int
    tokens: int
    turns: int
    created_at: datetime
    updated_at: datetime
    title: str


class Branch(Struct):
    """The first `shared` of its messages are also on the head's path."""

    id: str
    head: bool
    messages: int
    shared: int
    updated_at: datetime


class SummaryRow(Struct):
    """Notes on the first `covers` messages of the head's path, and the usage of the calls that wrote them."""

    covers: int
    text: str
    tokens: int
    model: str
    prompt_tokens: int
    reply_tokens: int
    created_at: datetime


class Details(Overview):
    instructions: list[Raw]
    branches: list[Branch]
    summaries: list[SummaryRow]
    pins: list[int]
    briefing: str | None


class MessageRow(Struct):
    """`number` counts from 1; masks refer to it."""

    number: int
    message: Raw
    tokens: int
    created_at: datetime
    interrupted: bool
    pinned: bool


class Found(Struct):
    """A passage of the message with this `number`."""

    number: int
    role: str
    text: str
    score: float
    created_at: datetime


def moment(at_ms: int) -> datetime:
    return datetime.fromtimestamp(at_ms / 1000, UTC)


def title_of(path: Path, dialect: Dialect) -> str:
    """Never empty, so that it is looked for only once."""
    said = islice((node.message.raw for node in path.nodes if node.message.role == "user"), _TITLED_MESSAGES)
    text = next(filter(None, (own_words(dialect.view(raw).text) for raw in said if len(raw) <= _TITLED_BYTES)), "")
    return " ".join(text[: 4 * _TITLE_CHARS].split())[:_TITLE_CHARS] or " "


def overview(key: Key, state: State) -> Overview:
    created, updated = moment(state.created_ms), moment(state.updated_ms)
    return Overview(
        key.name,
        key.owner,
        state.user,
        state.api,
        state.model,
        state.messages,
        state.tokens,
        state.turns,
        created,
        updated,
        state.title.strip(),
    )


def details(key: Key, tree: Tree) -> Details:
    head = tree.whole_head()
    brief = overview(key, tree.state)
    is_linear = len(tree.nodes) == head.end
    tips, shared = (head.nodes[-1:], {head.tip: head.end}) if is_linear else (tree.tips(), _shared_with(head, tree))
    return Details(
        **{name: getattr(brief, name) for name in Overview.__struct_fields__},
        instructions=[Raw(message) for message in tree.instructions.messages],
        branches=[
            Branch(tip.id.hex(), tip.id == head.tip, tip.position + 1, shared[tip.id], moment(tip.at_ms))
            for tip in tips
        ],
        summaries=[
            SummaryRow(
                s.covers, s.text, s.tokens, s.model, s.usage.prompt_tokens, s.usage.reply_tokens, moment(s.at_ms)
            )
            for s in tree.summaries_on(head)
        ],
        pins=sorted(pin.position + 1 for pin in tree.state.pins if head.passes(pin.id, pin.position + 1)),
        briefing=tree.state.briefing.text if tree.state.briefing else None,
    )


def message_row(tree: Tree, node: Node) -> MessageRow:
    return MessageRow(
        node.position + 1,
        Raw(node.message.raw),
        node.message.tokens,
        moment(node.at_ms),
        tree.is_interrupted(node),
        Pin(node.id, node.position) in tree.state.pins,
    )


def _shared_with(head: Path, tree: Tree) -> dict[bytes, int]:
    shared = {b"": 0}
    for node in tree.in_order():
        shared[node.id] = node.position + 1 if head.passes(node.id, node.position + 1) else shared[node.parent]
    return shared
