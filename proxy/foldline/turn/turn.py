"""What goes into the pipeline, what it carries along, and where its reply goes."""

import asyncio
from functools import cached_property
from typing import Any, Protocol

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from foldline.context.budget import corrected
from foldline.context.fitting import Fit, Frame
from foldline.context.plan import Plan
from foldline.errors import StoreError
from foldline.history.conversations import Conversation
from foldline.history.lease import Lease
from foldline.history.reading import Reading
from foldline.history.records import Answer, History, Instructions, Preface, Report
from foldline.settings import RecallMode, TeamSettings
from foldline.spend.till import Tab
from foldline.upstream.calls import Headers, Sender
from foldline.upstream.routes import Route
from foldline.wire.dialect import Dialect, Request


class Ask(Struct, frozen=True):
    """A request, and what its headers say."""

    dialect: Dialect
    request: Request
    owner: str
    sender: Sender = Sender()
    team: TeamSettings | None = None
    conversation_id: str | None = None
    user: str | None = None
    history: History | None = None
    budget: int | None = None
    recall: RecallMode | None = None
    idempotency_key: str = ""
    attempt: int | None = None  # As the client counts them, from 0.
    from_app: bool = False  # The conversation id is from an app's own header.
    namespace: str | None = None
    minted: bool = False  # The client asked for a new conversation id.
    unnamed: bool = False  # It is one of our own making, for a stored response.
    keeps: bool = True  # False: it reads a conversation, and adds nothing to it.
    is_trial: bool = False  # It only counts, so it waits for nothing.


class Sink(Protocol):
    """A reply is sent whole, or begun and then written. Writing raises ConnectionError once the client has left."""

    def note(self, **fields: Any) -> None:
        """Add to the request's log line."""

    def send(self, status: int, headers: Headers, body: bytes) -> None: ...

    async def begin(self, status: int, headers: Headers) -> None: ...

    async def write(self, data: bytes) -> None: ...


class Turn:
    """Each step of the pipeline fills in its part."""

    # Loading.
    budget: int | None
    window: int | None = None
    digests: list[int]
    request_digest = 0
    own_instructions: Instructions
    instructions: Instructions  # The prompt's: the request's own, or those kept for a new-turn client.
    schema_tokens: int
    conversation: Conversation
    reading: Reading
    frame: Frame
    plan: Plan
    lease: Lease | None = None
    to_store = False  # Its conversation has been opened.
    store_error: StoreError | None = None
    replay: Answer | None = None  # It is a retry of this.
    replaces = b""
    repeats_head = False  # It is the head turn's request again, and a new turn.
    # Providing.
    has_context = False  # Providers ran.
    preface: Preface | None = None
    briefing: Preface | None = None
    # Fitting.
    deadline: float | None  # For all its waiting on summaries. None: it may not wait.
    fit: Fit
    # Forwarding.
    asked_usage = False  # We added the request for stream usage, so the client does not expect it.
    tab: Tab | None = None  # For the call under way, until it is charged.
    lowered_limit: int | None = None
    is_held = False  # Its reply is kept elsewhere, and awaits a decision.
    # Saving.
    first_new = 0  # The position of the first message that it stored.
    saved_tip = b""
    saving: asyncio.Task[Any] | None = None

    def __init__(self, ask: Ask, route: Route) -> None:
        self.ask = ask
        self.route = route
        self.provided: dict[str, bytes] = {}  # The providers' states that have changed.

    @property
    def prefill(self) -> bytes | None:
        return self.reading.prefill.raw if self.reading.prefill else None

    @property
    def basis(self) -> int:
        """What signed thinking depends on beside the messages."""
        return xxh3_64_intdigest(b"".join([*self.instructions.messages, *self.ask.request.schemas.values()]))

    @cached_property
    def report(self) -> Report:
        """Not to be read until the upstream has taken the prompt, as an overflow changes it."""
        frame, path, checkpoint = self.frame, self.reading.path, self.fit.checkpoint
        return Report(
            frame.tree.turns_on(path) + 1,
            self.reading.history,
            corrected(frame.overhead + path.tokens, frame.correction),
            corrected(self.fit.tokens, frame.correction),
            checkpoint.compaction if checkpoint else "none",
            self.budget,
            self.fit.addition.recall.tokens if self.fit.addition else 0,
        )


def report_headers(report: Report, stored: bool = True) -> Headers:
    headers = [
        ("X-Foldline-Turn", str(report.turn)),
        ("X-Foldline-History", report.history),
        ("X-Foldline-History-Tokens", str(report.history_tokens)),
        ("X-Foldline-Prompt-Tokens", str(report.prompt_tokens)),
        ("X-Foldline-Compaction", report.compaction),
        ("X-Foldline-Recalled-Tokens", str(report.recalled_tokens)),
    ]
    return headers if stored else [*headers, ("X-Foldline-Stored", "false")]
