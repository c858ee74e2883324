"""Reads a request against a conversation: is it the full history, or new turns, and where does it attach?

docs/how-it-works.md has the table that `Reader.read` follows. Messages are compared by their bytes first, and only
those that differ are parsed.
"""

from array import array
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from foldline.errors import malformed
from foldline.history.path import WHOLE, Path, id_after_meaning
from foldline.history.records import History, Node
from foldline.history.tree import NotLoadedError, Tree
from foldline.wire.dialect import Request
from foldline.wire.jsontext import Json, JsonError
from foldline.wire.message import Message


def digest_of(digests: list[int]) -> int:
    return xxh3_64_intdigest(array("Q", digests).tobytes())


class Reading(Struct, frozen=True):
    history: History
    path: Path  # For a full history, in the client's spelling.
    spans_turns: bool = False  # A resend with two user turns or more.
    prefill: Message | None = None  # The path's last message, when the reply is to continue it.


class _Run(NamedTuple):
    """The request's first `length` messages repeat those before position `end` of the head's path."""

    length: int
    end: int


class Reader:
    """One reading. Making it is cheap; `read` parses and counts about `work_bytes`."""

    def __init__(
        self,
        tree: Tree,
        request: Request,
        digests: list[int],
        told: History | None,
        narrow: bool,
        after: bytes | None = None,
    ) -> None:
        """New turns follow `after`, if it is given, in place of the head."""
        self._tree, self._request, self._digests, self._told, self._after = tree, request, digests, told, after
        state = tree.state
        self._head_base = base = state.base if narrow else WHOLE
        if tree.first > (state.bookmark if narrow else 0):
            raise NotLoadedError
        resent = told != "new" and 0 < base.count < len(digests) and digest_of(digests[: base.count]) == base.resent
        self._unchanged = Path(base if resent else WHOLE, [])
        if told != "new":
            self._unchanged = Path(self._unchanged.base, self._unchanged_nodes())
        self.work_bytes = sum(map(len, request.messages[self._unchanged.end :]))

    def read(self, measure: Callable[[Json], Message]) -> Reading:
        tree, state, start = self._tree, self._tree.state, self._unchanged
        if self._told != "new" and not start.start and not tree.is_whole and self._may_be_stored(measure):
            raise NotLoadedError
        own = start.extended(self._messages(start.end, len(self._digests), measure))
        if self._told == "new":
            return self._new_turns(own)
        if own.start:
            return self._full_history(own, resend=True)
        reply = _first_reply(own)
        resend = reply is not None and own.node(reply).id in tree.nodes
        if self._told == "full" or resend:
            return self._full_history(own, resend)
        if reply is not None:
            run = self._repeated_run(own, reply)
            return self._new_turns(own, run) if run else self._full_history(own)
        if state.resends and (self._request.instructions or own.root == state.root):
            return self._full_history(own)
        return self._new_turns(own)

    def _unchanged_nodes(self) -> list[Node]:
        """The nodes of the last full-history request that this one repeats byte for byte."""
        base, last = self._unchanged.base, self._tree.resent
        if not last.passes(base.id, base.count):
            return []
        nodes = last.nodes[base.count - last.start : len(self._digests) - last.start]
        then, now = [node.message.digest for node in nodes], self._digests[base.count : base.count + len(nodes)]
        if then == now:
            return nodes
        return nodes[: next(index for index, (a, b) in enumerate(zip(then, now, strict=True)) if a != b)]

    def _messages(self, start: int, stop: int, measure: Callable[[Json], Message]) -> list[Message]:
        messages = []
        for index in range(start, stop):
            message = self._tree.known.get(self._digests[index])
            if message is None:
                try:
                    message = measure(self._request.messages[index])
                except JsonError as error:
                    raise malformed(self._request.name_of(index), str(error)) from None
                self._tree.learn(message)
            messages.append(message)
        return messages

    def _may_be_stored(self, measure: Callable[[Json], Message]) -> bool:
        """Whether the request could be a full history that starts on a stored root."""
        state = self._tree.state
        if not self._digests or not (self._told == "full" or len(self._digests) > 1 or state.resends):
            return False
        first = self._messages(0, 1, measure)[0]
        return id_after_meaning(b"", first.meaning) == state.root or (state.forked and first.role == "user")

    def _full_history(self, own: Path, resend: bool = False) -> Reading:
        self._tree.resent = own
        # A request that names its own reading tells nothing of the others: a new-turn client regenerates that way.
        spans_turns = resend and not self._told and (self._tree.state.resends or own.start > 0 or _user_turns(own) > 1)
        return Reading("full", own, spans_turns, _prefill(own, own.end))

    def _new_turns(self, own: Path, run: _Run | None = None) -> Reading:
        tree, goes_on = self._tree, self._request.stateful and self._request.stateful.goes_on
        elsewhere = self._after and self._after != tree.state.head
        head = tree.path_to(self._after or b"", self._head_base) if elsewhere else tree.head_path(self._head_base)
        if run and run.end < head.end:
            if run.end <= head.start:
                head = self._tree.head_path(WHOLE)
            head = head.up_to(run.end)
        if not own.end and bool(head.end) != bool(goes_on):
            raise malformed(self._request.history_field, "must hold a new message beside the instructions")
        path = head.extended([node.message for node in own.nodes[run.length if run else 0 :]], closing=True)
        return Reading("new", path, prefill=_prefill(path, own.end))

    def _repeated_run(self, own: Path, reply: int) -> _Run | None:
        wanted = [node.message.meaning for node in own.nodes]
        head = self._tree.head_path(self._head_base)
        run = _best_run(wanted, head, reply + 1)
        if head.start and not (run and run.end == head.end):
            run = _best_run(wanted, self._tree.head_path(WHOLE), reply + 1)
        return run


def _first_reply(path: Path) -> int | None:
    """A trailing assistant message is a prefill, not a reply."""
    return next((node.position for node in path.nodes[:-1] if node.message.role == "assistant"), None)


def _prefill(path: Path, sent: int) -> Message | None:
    last = path[path.end - 1] if sent and path.nodes else None
    return last if last and last.role == "assistant" and not last.calls else None


def _user_turns(path: Path) -> int:
    roles = ["", *(node.message.role for node in path.nodes)]
    return sum(role == "user" != before for before, role in pairwise(roles))


def _best_run(wanted: list[bytes], path: Path, shortest: int) -> _Run | None:
    """The longest start of `wanted` that ends at the path's tip or, failing that, the longest anywhere, latest first.

    Knuth-Morris-Pratt, so that a history of one repeated exchange takes linear time too.
    """
    fallback = [0] * (len(wanted) + 1)

    def advance(matched: int, meaning: bytes) -> int:
        while matched and (matched == len(wanted) or wanted[matched] != meaning):
            matched = fallback[matched]
        return matched + (wanted[matched] == meaning)

    for index in range(1, len(wanted)):
        fallback[index + 1] = advance(fallback[index], wanted[index])
    best = last = _Run(0, 0)
    for node in path.nodes:
        last = _Run(advance(last.length, node.message.meaning), node.position + 1)
        best = max(best, last)
    return next((run for run in (last, best) if run.length >= shortest), None)
