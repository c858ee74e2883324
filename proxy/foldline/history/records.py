"""The stored format of a conversation, in MessagePack.

A conversation is a log of entries, a `State` and, as the log's cover, its `Instructions`. A new field goes at the end
of its record, with a default; any other change needs a new store format and a migration.

A position counts messages from the root of a path, from 0, without the instructions. Users see position + 1.
"""

from collections.abc import Iterable
from typing import Literal

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from foldline.wire.dialect import Usage
from foldline.wire.message import Message

History = Literal["full", "new"]
Compaction = Literal["none", "masked", "summary", "fallback"]


class _Record(Struct, frozen=True, array_like=True, gc=False):
    pass


class Node(_Record, frozen=True, tag=1):
    id: bytes  # A hash of the parent's id and this message's meaning.
    parent: bytes
    position: int
    message: Message
    tokens: int  # With the results that `closes` adds to a prompt.
    closes: tuple[str, ...] = ()  # Calls that were left unanswered when this message came.
    turn: int = 0  # Answered turns from the root to here.
    at_ms: int = 0
    offset: int = 0  # In the log.


class Summary(_Record, frozen=True, tag=2):
    """A model's notes on the first `covers` messages of every path through `anchor`, the last of them."""

    anchor: bytes
    covers: int
    text: str
    tokens: int
    at_ms: int = 0
    model: str = ""
    usage: Usage = Usage()
    edition: int = 0  # The state's `summary_edition` when it was begun.
    took_ms: int | None = None  # The time that the model took over it.
    correction: str = ""  # The owner's words, which `text` holds and every later summary must.


class Pin(_Record, frozen=True):
    id: bytes
    position: int


class Pinned(_Record, frozen=True):
    position: int
    message: Message


class Fold(_Record, frozen=True):
    """What stands in for the messages before position `at`."""

    at: int = 0
    summarised: int = 0  # `notes` cover this many. Below `at`, `excerpts` are a stopgap for the rest.
    notes: str = ""
    excerpts: str = ""
    request: tuple[Message, ...] = ()  # The user's live request, when the cut is inside a tool loop.
    pinned: tuple[Pinned, ...] = ()
    names: str = ""
    standing: tuple[str, ...] = ()  # What an app inserted into the opening turn, such as a project's rules.

    @property
    def is_stopgap(self) -> bool:
        return self.summarised < self.at


class Checkpoint(_Record, frozen=True, tag=3):
    """The start of a prompt, frozen, for every path through `anchor`: the last of the `covers` it was made for."""

    anchor: bytes
    covers: int
    fold: Fold
    opening: Message | None  # It replaces the messages before `start`.
    start: int
    edits: dict[int, Message]  # Masked and clipped messages, by position.
    forced: bool = False  # Its owner asked for it, so nothing shallower is used, even if it fits.
    edition: int = 0  # The state's when it was made.
    recalled_at: int = -1  # The position of a request that it has put recalled passages in front of.
    lean_for: int = 0  # The room that it was made for, if that did not hold all of its fold's standing blocks.

    @property
    def id(self) -> int:
        """Equal for two that make the same prompt."""
        edits = [(position, edit.digest) for position, edit in self.edits.items()]
        return xxh3_64_intdigest(encode((self.start, self.opening and self.opening.digest, edits)))

    @property
    def compaction(self) -> Compaction:
        return "fallback" if self.fold.is_stopgap else "summary" if self.fold.at else "masked"


class Report(_Record, frozen=True):
    """What the reply's headers say of a turn."""

    turn: int
    history: History
    history_tokens: int
    prompt_tokens: int
    compaction: Compaction
    budget: int | None
    recalled_tokens: int = 0


class Preface(_Record, frozen=True):
    """What context providers put in front of the user's request at `position`."""

    position: int
    text: str
    tokens: int


class Answer(_Record, frozen=True, tag=4):
    """One answered turn, with what a retry of it needs."""

    asked: bytes  # The request's last message; the reply runs from there to `tip`.
    tip: bytes
    request: int  # A digest of the request.
    idempotency_key: str
    envelope: bytes
    report: Report
    at_ms: int
    interrupted: bool = False
    replaces: bytes = b""  # The tip of the interrupted reply that this one retried.
    signed_under: int = 0  # For a reply with signed thinking, the id of its prompt's checkpoint, if it had one.
    recalled_for: bytes = b""  # The anchor of the Recall in its prompt.
    recall_debt: int = 0  # What recall has lately cost on this path beyond its means, in tokens.
    signed_basis: int = 0  # A digest of the instructions and tools that it was signed under.
    ids: tuple[str, ...] = ()  # For a stored response: its own, its items', and any other alias of the log.
    messages: tuple[bytes, ...] = ()  # The reply, where the tree holds an earlier one that means the same.
    opening: int = 0  # For a stored response, the digest of its Opening, if it has one.
    preface: Preface | None = None


class Mark(_Record, frozen=True, tag=5):
    """The entry of a commit that changes only the state."""


class Span(_Record, frozen=True):
    """Characters `start` to `stop` of what the message at `position` says."""

    position: int
    start: int
    stop: int


class Recall(_Record, frozen=True, tag=6):
    """The passages in front of the user message `anchor`, for its turn and that turn's tool steps."""

    anchor: bytes
    text: str
    tokens: int
    cut: int  # To make room, the prompt's verbatim part starts no earlier than this.
    spans: tuple[Span, ...]


class Withdrawn(_Record, frozen=True, tag=7):
    """A stored response has been deleted."""

    id: str


class Opening(_Record, frozen=True, tag=8):
    """The system items that opened a stored response's input, which those that build on it inherit."""

    digest: int
    messages: tuple[bytes, ...]

    @classmethod
    def of(cls, messages: Iterable[bytes]) -> "Opening | None":
        kept = tuple(messages)
        return cls(xxh3_64_intdigest(b"".join(kept)), kept) if kept else None


Entry = Node | Summary | Checkpoint | Answer | Mark | Recall | Withdrawn | Opening


class Base(_Record, frozen=True):
    """The folded start of the head's path, which a turn need not load."""

    count: int = 0
    id: bytes = b""  # Of its last message.
    root: bytes = b""
    tokens: int = 0
    resent: int = 0  # A digest of those messages as a full-history client spells them.
    excess: int = 0  # While a path outgrows its room by this many tokens, nothing shallower fits.


class Correction(_Record, frozen=True):
    """A prompt's size by our count, and by the upstream's."""

    model: str = ""
    counted: int = 0
    reported: int = 0


class Instructions(_Record, frozen=True):
    messages: tuple[bytes, ...] = ()
    tokens: int = 0


class State(Struct, frozen=True, omit_defaults=True, gc=False):
    api: str = "chat"
    user: str | None = None
    created_ms: int = 0
    updated_ms: int = 0
    head: bytes = b""
    root: bytes = b""  # Of the head's path, as are the next three.
    messages: int = 0
    tokens: int = 0
    turns: int = 0
    base: Base = Base()
    bookmark: int = 0  # The log's entries from here on hold all that follows `base`.
    forked: bool = False  # There is more than one root.
    resends: bool = False  # A resend has spanned two user turns.
    history: History = "full"  # How the head turn was read.
    retry: int = 0  # The head turn's request digest, until another attempt with that request is seen.
    model: str = ""  # The head turn's, as are the next two.
    budget: int | None = None
    schema_tokens: int = 0
    correction: Correction = Correction()
    signed: bool = False  # Some message holds signed thinking.
    pins: tuple[Pin, ...] = ()
    edition: int = 0  # It counts the owner's changes to pins and summaries. Each outdates every checkpoint,
    summary_edition: int = 0  # and each of these every summary.
    metadata: bytes = b""  # JSON, for a conversation that its owner created before any turn.
    provided: dict[str, bytes] = {}  # Each context provider's state, as JSON.
    bound_prefaces: bool = False  # Some signed thinking was written after a preface.
    briefing: Preface | None = None  # What another agent handed over. It opens every prompt.
    title: str = ""  # The user's first words.

    @property
    def exists(self) -> bool:
        """Before that, its log may hold summaries. They expire, or go when their user is erased."""
        return bool(self.head or self.metadata or self.briefing)

    @property
    def has_prefaces(self) -> bool:
        return self.bound_prefaces or self.briefing is not None

    def wants_title_from(self, root: bytes) -> bool:
        """Some apps open with a side request, whose words title the conversation only until the real one takes over."""
        return not self.title or (self.root != root and self.turns <= 1)

    def is_for_another(self, api: str) -> bool:
        return self.api != api and bool(self.head or self.metadata)


class Change(Struct, frozen=True):
    entries: list[Entry]
    state: State
    instructions: Instructions | None = None  # None keeps the present ones.


encode = msgspec.msgpack.Encoder().encode
decode_entry = msgspec.msgpack.Decoder(Entry).decode
decode_state = msgspec.msgpack.Decoder(State).decode
decode_instructions = msgspec.msgpack.Decoder(Instructions).decode
