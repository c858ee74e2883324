"""What the pipeline needs from a model API. Each API has one adapter, and the pipeline knows no other detail of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from foldline.errors import RequestError
from foldline.wire.jsontext import Json
from foldline.wire.message import Call, View


class Stateful(Struct, frozen=True):
    """What a request says of state that its API's server keeps. Foldline keeps it instead."""

    stores: bool
    previous_id: str | None
    conversation: str | None
    references: dict[int, str]  # Items that are given by id alone, by their place in the input.

    @property
    def goes_on(self) -> bool:
        return bool(self.previous_id or self.conversation)


class Request(Struct, frozen=True):
    """A client's request, split but not parsed."""

    body: bytes
    fields: dict[str, Json]
    model: str
    instructions: list[Json]
    messages: list[Json]
    schemas: dict[str, Json]  # Fields beside the messages that the model reads, such as tools.
    stream: bool = False
    wants_usage: bool = False
    reply_limit: int | None = None
    choices: int = 1
    stateful: Stateful | None = None
    history_field: str = "messages"
    first_index: int = 0  # Of `messages` in that field.
    stated_limit: int | None = None  # The larger, where an API has two fields for it.

    @property
    def options(self) -> dict[str, Json]:
        """The fields that, with its messages, make two requests the same, whether or not they stream."""
        skipped = (self.history_field, "stream", "stream_options")
        return {name: text for name, text in self.fields.items() if name not in skipped}

    @property
    def longest_reply(self) -> int | None:
        return self.stated_limit or self.reply_limit

    def name_of(self, index: int) -> str:
        """For an error in one of `messages`."""
        return self.history_field if self.stateful else f"{self.history_field}[{self.first_index + index}]"


class Prompt(NamedTuple):
    instructions: list[Json]
    messages: list[bytes]


class Usage(Struct, frozen=True, array_like=True):
    prompt_tokens: int = 0
    reply_tokens: int = 0
    cached_tokens: int = 0
    written_tokens: int = 0  # To the cache. These, like the cached and audio ones, are part of the prompt's.
    audio_tokens: int = 0
    reply_audio_tokens: int = 0


class Reply(Struct, frozen=True):
    messages: list[bytes]  # As they go into the history.
    envelope: bytes  # The rest of the response, from which `replay` rebuilds it.
    usage: Usage | None = None
    cut_off: bool = False
    ids: tuple[str, ...] = ()  # By which later requests may name it: its own, then its items'.


class Events(Struct, frozen=True):
    """Bytes to relay. `finishing` begins with the event that completes the reply, and waits until that is stored."""

    early: bytes
    finishing: bytes = b""


class Held(NamedTuple):
    """The end of a stream, from its first call on, which follows `sent` events that the client has."""

    sent: int
    events: list[dict[str, Any]]

    def ended_by(
        self,
        whole: Iterable[dict[str, Any]],
        index: str,
        last: int,
        calls_in: Callable[[dict[str, Any]], list[Call]],
    ) -> list[dict[str, Any]]:
        """What the client lacks of `whole`, the events of a reply whose `last` part is ours. `index` numbers parts."""
        earlier = [event for event in self.events if event.get(index) in range(last) and not calls_in(event)]
        start, *rest = whole
        return [*[start] * (not self.sent), *earlier, *(event for event in rest if event.get(index, last) == last)]


class StreamReader(Protocol):
    usage: Usage | None
    finished: bool
    failed: bool  # The upstream sent an error event.
    amended: bool  # More of the reply came after the event that finished it.

    def feed(self, data: bytes) -> Events:
        """Take bytes as they arrive; empty bytes mark the end."""

    def reply(self) -> Reply | None: ...

    def delivered_text(self) -> Reply | None:
        """The reply so far without its calls, if it has any text."""


class Dialect(Protocol):
    name: str
    endpoint: str  # Below an upstream's base URL.
    ping: bytes  # It keeps a stream alive.

    def split_request(self, body: bytes, model: str | None = None) -> Request:
        """Raises CallerError. `model` is the one that the URL names, if any."""

    def view(self, message: Json) -> View:
        """Raises JsonError."""

    def join_request(self, request: Request, prompt: Prompt | None, ask_usage: bool) -> bytes:
        """`request` with `prompt` for its instructions and messages, or with its own if that is None."""

    def plain_request(
        self, model: str, earlier: Prompt, text: str, limit: int | None, params: Mapping[str, Any]
    ) -> bytes:
        """A call of our own that says `text` after the `earlier` prompt, with no field of any client's."""

    def refused_addition(self, error: bytes) -> bool:
        """Whether an error blames a field that we may have added: the request for usage, or our reply limit."""

    def read_reply(self, body: bytes, prefill: bytes | None = None) -> Reply | None:
        """None if `body` holds no reply. The history gets a prefill and its continuation as one message."""

    def restored(self, request: Request, body: bytes) -> bytes:
        """A reply, with whatever it would have repeated from the fields that were kept from the upstream."""

    def read_stream(self, request: Request, prefill: bytes | None, hide_usage: bool) -> StreamReader: ...

    def replay(self, request: Request, envelope: bytes, messages: Sequence[bytes]) -> bytes:
        """A stored reply, as a body or as a stream's events."""

    def user_message(self, preface: str, messages: Sequence[bytes]) -> bytes:
        """One user message that says `preface` and then all that `messages` say."""

    def result_message(self, call_id: str, text: str) -> bytes: ...

    def rewrite(self, message: bytes, change: Callable[[str], str]) -> bytes:
        """`message` with each of its texts passed through `change`, and a label for each attachment."""

    def rewrite_arguments(self, message: bytes, change: Callable[[str], str]) -> bytes:
        """`message` with each string in its calls' arguments passed through `change`."""

    def unsigned(self, message: bytes) -> bytes:
        """`message` without its signed thinking."""

    def calls_in(self, value: dict[str, Any]) -> list[Call]:
        """Every call that a reply or an event shows its client, in any choice, whole or not."""

    def with_tools_off(self, fields: dict[str, Json]) -> dict[str, Json]:
        """A request's fields for one reply of text. The tools stay listed, as the cache and signatures cover them."""

    def without_calls(self, served: dict[str, Any], text: str) -> dict[str, Any]:
        """A reply that says `text` in place of its first call and all after that."""

    def ending(self, request: Request, served: dict[str, Any], text: str, held: Held) -> bytes:
        """The events that end a stream as `without_calls` does a reply."""

    def error_body(self, error: RequestError) -> bytes: ...

    def error_event(self, error: RequestError) -> bytes: ...
