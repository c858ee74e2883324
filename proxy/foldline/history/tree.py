"""A conversation in memory: the entries of its log from `first` on, indexed.

A cold turn loads only what follows the state's base. Whatever needs more raises NotLoadedError, and is asked again
once the whole log is in.
"""

from bisect import insort_left, insort_right
from collections.abc import Iterable
from operator import attrgetter
from typing import Any, TypeVar

from foldline.history.path import WHOLE, Path
from foldline.history.records import (
    Answer,
    Base,
    Checkpoint,
    Entry,
    Instructions,
    Node,
    Opening,
    Recall,
    State,
    Summary,
    Withdrawn,
)
from foldline.store.interface import Cursor
from foldline.wire.message import Message

STALE = -1

_Anchored = TypeVar("_Anchored", Summary, Checkpoint)
_COVERS = attrgetter("covers")
_OBJECT_BYTES = 600  # About what Python spends on an entry and its places in the indexes.


class NotLoadedError(Exception):
    """The answer lies in the part of the log that has not been read."""


class Tree:
    def __init__(self) -> None:
        self.cursor = Cursor()
        self.first = 0
        self.state = State()
        self.instructions = Instructions()
        self.nodes: dict[bytes, Node] = {}
        self.answers: dict[bytes, Answer] = {}  # The latest for each tip.
        self.keyed_answers: dict[str, Answer] = {}
        self.named_answers: dict[str, Answer] = {}
        self.openings: dict[int, tuple[bytes, ...]] = {0: ()}
        self.withdrawn: set[str] = set()
        self.items: dict[str, bytes] = {}  # Those that a request has named, by id.
        self.summaries: list[Summary] = []
        self.checkpoints: list[Checkpoint] = []
        self.recalls: dict[bytes, Recall] = {}
        self.derived: Any = None  # Recall's index. It counts in `size_bytes`, and so goes when the tree does.
        self.known: dict[int, Message] = {}  # By digest: stored messages, and clients' spellings of them.
        self.resent = Path(WHOLE, [])  # The last full-history request, in its client's spelling.
        self.size_bytes = 4 * _OBJECT_BYTES
        self._head = self._folded = self._whole = Path(WHOLE, [])

    @property
    def is_whole(self) -> bool:
        return self.first == 0

    def add(self, entries: Iterable[Entry], size_bytes: int, later: bool = True) -> None:
        """Index entries that follow those already here or, if not `later`, that precede them, the last first."""
        self.size_bytes += size_bytes
        place = insort_right if later else insort_left
        for entry in entries:
            self.size_bytes += _OBJECT_BYTES
            if isinstance(entry, Node):
                self.nodes.setdefault(entry.id, entry)
                self.known[entry.message.digest] = entry.message
            elif isinstance(entry, Answer):
                if entry.at_ms >= self.answers.get(entry.tip, entry).at_ms:
                    self.answers[entry.tip] = entry
                if (key := entry.idempotency_key) and entry.at_ms >= self.keyed_answers.get(key, entry).at_ms:
                    self.keyed_answers[key] = entry
                for name in entry.ids:
                    if later or name not in self.named_answers:
                        self.named_answers[name] = entry
                        self.items.pop(name, None)
                if later and entry.ids:
                    self.withdrawn.discard(entry.ids[0])  # Some servers use an id again.
            elif isinstance(entry, Withdrawn) and (later or entry.id not in self.named_answers):
                self.withdrawn.add(entry.id)
            elif isinstance(entry, Opening):
                self.openings[entry.digest] = entry.messages
            elif isinstance(entry, Summary):
                place(self.summaries, entry, key=_COVERS)
            elif isinstance(entry, Checkpoint):
                place(self.checkpoints, entry, key=_COVERS)
            elif isinstance(entry, Recall) and (later or entry.anchor not in self.recalls):
                self.recalls[entry.anchor] = entry

    def learn(self, message: Message) -> None:
        self.known[message.digest] = message
        self.size_bytes += len(message.raw) + _OBJECT_BYTES

    def head_path(self, base: Base) -> Path:
        """The stored path to the head. Its cost follows what has been added since the last call."""
        earlier = self._head if self._head.base.id == base.id else Path(base, [])
        self._head = self._walk(self.state.head, base, earlier)
        return self._head

    def whole_head(self) -> Path:
        """The same from its root, for those who look on. It is kept apart from the one that turns use."""
        self._whole = self._walk(self.state.head, WHOLE, self._whole)
        return self._whole

    def path_to(self, tip: bytes, base: Base = WHOLE) -> Path:
        return self._walk(tip, base, Path(base, []))

    def widened(self, path: Path) -> Path:
        """`path` from its root."""
        if not path.start:
            return path
        self._folded = folded = self._walk(path.base.id, WHOLE, self._folded)
        return Path(WHOLE, folded.nodes + path.nodes, path.closes)

    def stored_count(self, path: Path) -> int:
        """How many of the path's messages, from the root on, are stored."""
        count = path.end
        while count > path.start and path.id_after(count) not in self.nodes:
            count -= 1
        return count

    def turns_on(self, path: Path) -> int:
        last = self.nodes.get(path.id_after(self.stored_count(path)))
        return last.turn if last else 0

    def summaries_on(self, path: Path) -> list[Summary]:
        return [summary for summary in _on(path, self.summaries) if summary.edition == self.state.summary_edition]

    def checkpoints_on(self, path: Path) -> list[Checkpoint]:
        return [checkpoint for checkpoint in _on(path, self.checkpoints) if checkpoint.fold.at >= path.start]

    def reply_of(self, answer: Answer) -> list[bytes]:
        messages, at = list[bytes](), answer.tip
        while at != answer.asked and not answer.messages:
            messages.insert(0, self.nodes[at].message.raw)
            at = self.nodes[at].parent
        return messages or list(answer.messages)

    def last_answer_on(self, path: Path) -> Answer | None:
        """That of the last reply before the path's end."""
        count = path.end - 1
        while count > path.start and path[count - 1].role != "assistant":
            count -= 1
        return self.answers.get(path.id_after(max(count, path.start)))

    def last_signed_on(self, path: Path, basis: int = 0) -> tuple[int, int] | None:
        """The position of the last signed message, and the id of the checkpoint that it was written under.

        That is 0 for none, and STALE if the instructions or tools, whose digest is `basis`, have changed since.
        """
        signed = (node for node in reversed(path.nodes) if node.message.signed)
        if not (self.state.signed or basis == STALE) or (node := next(signed, None)) is None:
            return None
        answer = self.answers.get(node.id)
        if basis == STALE or (answer and basis and answer.signed_basis not in (0, basis)):
            return node.position, STALE
        if answer:
            return node.position, answer.signed_under
        before = [checkpoint for checkpoint in self.checkpoints_on(path) if checkpoint.covers <= node.position]
        return node.position, before[-1].id if before else 0  # The client has its own version of the reply.

    def tips(self) -> list[Node]:
        """The end of every branch, shortest first. An interrupted reply that a retry replaced is no branch."""
        inner = {node.parent for node in self.nodes.values()} | {answer.replaces for answer in self.answers.values()}
        return [node for node in self.in_order() if node.id not in inner or node.id == self.state.head]

    def in_order(self) -> list[Node]:
        """Every message, each after its parent."""
        return sorted(self.nodes.values(), key=attrgetter("position"))

    def is_interrupted(self, node: Node) -> bool:
        return node.id in self.answers and self.answers[node.id].interrupted

    def _walk(self, tip: bytes, base: Base, earlier: Path) -> Path:
        later: list[Node] = []
        while tip != base.id:
            node = self.nodes.get(tip)
            if node is None or node.position < base.count:
                raise NotLoadedError
            if earlier.passes(tip, node.position + 1):
                return Path(base, earlier.nodes[: node.position + 1 - base.count] + later[::-1])
            later.append(node)
            tip = node.parent
        return Path(base, later[::-1])


def _on(path: Path, records: list[_Anchored]) -> list[_Anchored]:
    """Those that hold for `path`, shallowest first."""
    found = []
    for record in reversed(records):
        if record.covers < path.start:
            break
        if path.passes(record.anchor, record.covers):
            found.append(record)
    return found[::-1]
