"""One branch of a conversation, from its base to its tip. Positions always count from the root."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import attrgetter

from foldline.history.records import Base, Node
from foldline.wire.message import Message

WHOLE = Base()

_TOKENS = attrgetter("tokens")


def id_after_meaning(parent: bytes, meaning: bytes) -> bytes:
    return hashlib.blake2b(parent + meaning, digest_size=16).digest()


def closing_tokens(calls: Iterable[str]) -> int:
    """No less than the results that close these calls in a prompt."""
    return sum(24 + min(len(call.encode()), 256) for call in calls)


class Path:
    """Never changed once made. `base` stands for the messages before `start`, which are not at hand."""

    __slots__ = ("_sums", "base", "closes", "end", "nodes", "root", "start", "tip")

    def __init__(self, base: Base, nodes: list[Node], closes: tuple[str, ...] = ()) -> None:
        self.base = base
        self.nodes = nodes
        self.closes = closes  # Calls that a prompt must close after the last message.
        self.start = base.count
        self.end = base.count + len(nodes)
        self.root = nodes[0].id if nodes and not base.count else base.root
        self.tip = nodes[-1].id if nodes else base.id
        self._sums: list[int] | None = None

    def __getitem__(self, position: int) -> Message:
        assert position >= self.start
        return self.nodes[position - self.start].message

    def node(self, position: int) -> Node:
        assert position >= self.start
        return self.nodes[position - self.start]

    @property
    def tokens(self) -> int:
        return self.base.tokens + self.tokens_from(self.start)

    def id_after(self, count: int) -> bytes:
        """The id that names the first `count` messages."""
        return self.nodes[count - 1 - self.start].id if count > self.start else self.base.id

    def passes(self, anchor: bytes, count: int) -> bool:
        return self.start <= count <= self.end and self.id_after(count) == anchor

    def tokens_from(self, position: int) -> int:
        if self._sums is None:
            self._sums = list(accumulate(map(_TOKENS, self.nodes), initial=0))
        tokens = self._sums[-1] - self._sums[position - self.start]
        return tokens + closing_tokens(self.closes) if self.closes else tokens

    def up_to(self, count: int) -> "Path":
        return Path(self.base, self.nodes[: count - self.start])

    def extended(self, messages: Sequence[Message], closing: bool = False) -> "Path":
        """This path and then `messages`. With `closing`, calls that go unanswered are noted for prompts to close."""
        nodes, parent = self.nodes.copy(), self.tip
        waiting = self._open_calls() if closing else {}
        for position, message in enumerate(messages, self.end):
            closes: tuple[str, ...] = ()
            if waiting and message.role != "tool":
                closes, waiting = tuple(waiting), {}
            if closing:
                _follow_calls(waiting, message)
            tokens = message.tokens + closing_tokens(closes) if closes else message.tokens
            nodes.append(Node(id_after_meaning(parent, message.meaning), parent, position, message, tokens, closes))
            parent = nodes[-1].id
        return Path(self.base, nodes, tuple(waiting))

    def _open_calls(self) -> dict[str, None]:
        step = len(self.nodes) - 1
        while step > 0 and self.nodes[step].message.role == "tool":
            step -= 1
        waiting: dict[str, None] = {}
        for node in self.nodes[max(step, 0) :]:
            _follow_calls(waiting, node.message)
        return waiting


def _follow_calls(waiting: dict[str, None], message: Message) -> None:
    waiting.update(dict.fromkeys(message.calls))
    for call in message.answers:
        waiting.pop(call, None)
