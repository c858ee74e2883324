"""The passages of one path, and how well each matches a query: BM25, near words, and the passages beside it.

It follows whichever path it was last shown, so it never holds a message of another branch. Its arrays are in path
order, so an edit only shortens them. Hold its lock to use it.
"""

import math
import threading
from array import array
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from foldline.context.recall import passages
from foldline.context.recall.terms import exact_terms_in, slips_for, term_of, words_in
from foldline.context.recall.vectors import DIMENSIONS, has_vector, vectors_of
from foldline.history.records import Node, Span

Scores = NDArray[Any]

_ROLES = {"user": 0, "assistant": 1, "tool": 2, "system": 2}
_SATURATION, _LENGTH_SHARE = 1.2, 0.5  # BM25's k1 and b.
_NEAR_WORDS, _NEAR_FROM = 0.4, 0.4  # What a near word counts for at most, and the cosine at which it begins to.
_GIST = 0.2
_NOVELTY = 0.8
_NEXT, _NEXT_BUT_ONE, _AROUND = 0.4, 0.3, 0.05
_WORDINESS, _BREVITY, _LEAST_TOKENS = 0.6, 0.5, 80
_FAINT = 0.1  # Of the best passage's score.
_FEW = 4
_CALL_CHARS = 200
_TERM_BYTES = 200  # What Python spends on a term of the vocabulary.


class Query(Struct, frozen=True):
    words: dict[str, float]  # With their weights, up to 1.
    exact: list[str]
    names: list[str] = []  # Those of the words that stand for one thing, going by how they are written.


class Match(Struct, frozen=True):
    """What the terms of a query found. A share is of the query's weight."""

    weights: dict[str, float]  # By term, with its rarity.
    unknown: float  # The share that no passage holds.
    coverage: Scores  # By passage: the share that it holds,
    rare: Scores  # and the share in terms that few others hold, and no recent one.
    exact: Scores  # By passage: whether it holds such a term that is an id, a path or a name.


class Ranking(Struct, frozen=True):
    """By passage."""

    relevance: Scores  # From 0 to about 1.
    worth: Scores  # For a token of room.


class Index:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._ids: list[bytes] = []  # By position.
        self._firsts = [(0, 0)]  # By position: where its passages and its postings begin.
        self._passages = {
            name: array("i") for name in ("position", "start", "stop", "tokens", "terms", "role", "first")
        }
        self._postings = {name: array("i") for name in ("passage", "term", "times")}
        self._vocabulary = {"": 0}  # Every passage holds this term, so that none has no postings.
        self._holders = array("i", [0])  # By term: how many passages hold it.
        self._first_holders = array("i", [0])  # By term, its first passage; a guess after an edit.
        self._unembedded: dict[int, str] = {}
        self._embedded = array("i")  # The term of each row.
        self._rows = array("f")
        self._lengths = array("f")

    @property
    def size_bytes(self) -> int:
        columns = [
            *self._passages.values(),
            *self._postings.values(),
            self._embedded,
            self._holders,
            self._first_holders,
        ]
        numbers = sum(map(len, columns)) + len(self._rows) + len(self._lengths)
        return 4 * numbers + _TERM_BYTES * (len(self._vocabulary) + len(self._ids))

    @property
    def reach(self) -> int:
        """How many messages it holds."""
        return len(self._ids)

    def follow(self, nodes: Sequence[Node], said: Callable[[int], str]) -> None:
        """Hold the passages of these messages, from the root on, and no others."""
        shared = min(len(nodes), len(self._ids))
        while shared and self._ids[shared - 1] != nodes[shared - 1].id:
            shared -= 1
        for term in self._postings["term"][self._firsts[shared][1] :]:
            self._holders[term] -= 1
        for columns, count in zip((self._passages, self._postings), self._firsts[shared], strict=True):
            for column in columns.values():
                del column[count:]
        del self._ids[shared:], self._firsts[shared + 1 :]
        call = ""
        for node in nodes[max(shared - 1, 0) :]:
            if node.position >= shared:
                self._add(node, said(node.position), call if node.message.role == "tool" else "")
            call = said(node.position)[-_CALL_CHARS:] if len(node.message.calls) == 1 else ""

    def column(self, name: str) -> Scores:
        """By passage."""
        return np.array(self._passages[name])

    def span(self, passage: int) -> Span:
        return Span(*(self._passages[name][passage] for name in ("position", "start", "stop")))

    def knows_rare(self, query: Query) -> bool:
        """A glance, which needs no lock."""
        return any(
            0 < self._holders[term] <= self._few
            for term in map(self._vocabulary.get, self._asked(query))
            if term and term < len(self._holders)
        )

    def match(self, query: Query, recent: Scores | None = None) -> Match:
        """A look at the query's own terms alone. `recent` marks the passages that are in the prompt anyway."""
        asked, holders = self._asked(query), np.array(self._holders)
        known = {term: at for term in asked if (at := self._vocabulary.get(term)) and holders[at]}
        weights = {
            term: weight * float(self._rarity(holders[known[term]] if term in known else 1))
            for term, weight in asked.items()
        }
        by_term, is_exact = np.zeros((2, len(holders)))
        by_term[list(known.values())] = [weights[term] for term in known]
        is_exact[[known[term] for term in (*query.exact, *map(term_of, query.names)) if term in known]] = 1
        passage, terms, _ = self._hits(by_term > 0)
        rare = holders <= self._few
        if recent is not None:
            rare[terms[recent[passage]]] = False
        whole = sum(weights.values()) + float(self._rarity(1)) / 3  # So that one common word covers little.
        return Match(
            weights,
            sum(weight for term, weight in weights.items() if term not in known) / whole,
            self._summed(passage, by_term[terms]) / whole,
            self._summed(passage, by_term[terms] * rare[terms]) / whole,
            self._summed(passage, is_exact[terms] * rare[terms]) > 0,
        )

    @property
    def _few(self) -> int:
        return _FEW + len(self._passages["position"]) // 500

    def _asked(self, query: Query) -> dict[str, float]:
        """By term. A word that no passage holds may be a slip for one that some do."""
        asked: dict[str, float] = dict.fromkeys(query.exact, 1)
        for word, weight in query.words.items():
            term = term_of(word)
            if term not in self._vocabulary:
                term = next((other for other in slips_for(term) if other in self._vocabulary), term)
            asked[term] = max(weight, asked.get(term, 0))
        return asked

    def rank(self, query: Query, match: Match) -> Ranking:
        holders = np.array(self._holders)
        rarity = self._rarity(holders.astype(np.float32))
        relevance = self._relevance(query, match, rarity)
        return Ranking(relevance, self._worth(relevance) * (1 + _NOVELTY * self._novelty(rarity * (holders > 1))))

    def _relevance(self, query: Query, match: Match, rarity: Scores) -> Scores:
        weights, gist, lengths = self._by_meaning(query, match, rarity)
        for term, weight in match.weights.items():
            if term in self._vocabulary:
                weights[self._vocabulary[term]] = weight
        passage, terms, times = self._hits(weights > 0)
        sizes = self.column("terms")
        damping = _SATURATION * (1 - _LENGTH_SHARE + _LENGTH_SHARE * sizes / max(sizes.mean(), 1))
        scores = _scaled(self._summed(passage, weights[terms] * times / (times + damping[passage])))
        if not (gist.any() and len(passage)):
            return scores
        # The cosine with each passage's sum of word vectors, as if those were at right angles to each other.
        terms, firsts = self._posted("term").astype(np.intp), self.column("first")
        parts = np.sqrt(self._posted("times").astype(np.float32)) * (rarity * lengths).take(terms)
        alike = np.add.reduceat(parts * gist.take(terms), firsts) / np.sqrt(np.add.reduceat(parts**2, firsts) + 1e-9)
        return scores + _GIST * _scaled(np.maximum(alike - np.median(alike), 0))

    def _worth(self, relevance: Scores) -> Scores:
        """An answer stands beside its question, and whoever says less says more in a word."""
        padded, tokens, role = np.pad(relevance, 10), self.column("tokens"), self.column("role")
        beside = [np.maximum(padded[10 - step : -10 - step], padded[10 + step : step - 10]) for step in (1, 2)]
        spread = relevance + _NEXT * beside[0] + _NEXT_BUT_ONE * beside[1]
        spread += _AROUND * np.convolve(padded, np.hanning(21), "valid")
        spread *= spread >= _FAINT * spread.max()
        usual = (np.bincount(role, tokens) + 1) / (np.bincount(role) + 1)
        worth: Scores = spread / usual[role] ** _WORDINESS / (tokens + _LEAST_TOKENS) ** _BREVITY
        return worth

    def _novelty(self, weights: Scores) -> Scores:
        """By passage, from 0 to 1: how far it is the first to bring up the terms that have these weights."""
        first = np.minimum(self._first_holders, len(self._passages["position"]) - 1)
        novel = self._summed(first, weights) / np.sqrt(self.column("terms") + 10)
        novelty: Scores = novel / (novel + novel.mean() + 1e-9)
        return novelty

    def _add(self, node: Node, text: str, call: str) -> None:
        """The start of a result is found by the words of its `call` too."""
        message, vocabulary, postings = node.message, self._vocabulary, self._postings
        for start, stop in passages.split(text, message.role):
            piece, counts, first = text[start:stop], Counter([0]), len(postings["term"])
            found_by = piece if start else f"{call} {piece}"
            for word, times in Counter(words_in(found_by)).items():
                if (term := term_of(word)) not in vocabulary and has_vector(word):
                    self._unembedded[len(vocabulary)] = word
                counts[vocabulary.setdefault(term, len(vocabulary))] += times
            size = counts.total()
            counts.update(vocabulary.setdefault(term, len(vocabulary)) for term in exact_terms_in(found_by))
            self._first_holders.extend([len(self._passages["position"])] * (len(vocabulary) - len(self._first_holders)))
            self._holders.extend([0] * (len(vocabulary) - len(self._holders)))
            for held in counts:
                self._holders[held] += 1
            postings["passage"].extend([len(self._passages["position"])] * len(counts))
            postings["term"].extend(counts)
            postings["times"].extend(counts.values())
            tokens = math.ceil(max(message.tokens - message.attachment_tokens - 4, 1) * len(piece) / len(text))
            values = (node.position, start, stop, tokens, size, _ROLES[message.role], first)
            for column, value in zip(self._passages.values(), values, strict=True):
                column.append(value)
        self._ids.append(node.id)
        self._firsts.append((len(self._passages["position"]), len(postings["term"])))

    def _by_meaning(self, query: Query, match: Match, rarity: Scores) -> tuple[Scores, Scores, Scores]:
        """By term: its weight as a near word, its likeness to the whole query, and its vector's length."""
        near, gist, lengths = np.zeros((3, len(self._vocabulary)), np.float32)
        words = [word for word in query.words if has_vector(word)]
        self._embed()
        if words and self._embedded:
            asked, terms = vectors_of(words), np.array(self._embedded)
            rows = np.frombuffer(self._rows, np.float32).reshape(-1, DIMENSIONS)
            sizes = np.linalg.norm(asked, axis=1)
            weights = np.array([match.weights.get(term_of(word), 0) for word in words], np.float32)
            cosines = (rows @ (asked / sizes[:, None]).T).T
            word, row = np.divmod(np.flatnonzero(cosines > _NEAR_FROM), len(terms))
            nearness = _NEAR_WORDS * (cosines[word, row] - _NEAR_FROM) / (1 - _NEAR_FROM)
            np.maximum.at(near, terms[row], nearness * np.minimum(rarity[terms[row]], weights[word]))
            likeness = (weights * sizes) @ cosines
            gist[terms], lengths[terms] = likeness - likeness.mean(), self._lengths
        return near, gist, lengths

    def _embed(self) -> None:
        """Not until a search needs it, as most turns get no further than `match`."""
        waiting = list(self._unembedded.items())
        for start in range(0, len(waiting), 500):
            terms, words = zip(*waiting[start : start + 500], strict=True)
            vectors = vectors_of(list(words))
            lengths = np.linalg.norm(vectors, axis=1)
            self._rows.frombytes((vectors / lengths[:, None]).tobytes())
            self._lengths.frombytes(lengths.tobytes())
            self._embedded.extend(terms)
        self._unembedded = {}

    def _posted(self, name: str) -> Scores:
        """A view. While one lives, its column cannot grow."""
        return np.frombuffer(self._postings[name], np.int32)

    def _hits(self, wanted: Scores) -> list[Scores]:
        found = np.flatnonzero(wanted.take(self._posted("term")))
        return [self._posted(name)[found] for name in self._postings]

    def _summed(self, passage: Scores, values: Scores) -> Scores:
        return np.bincount(passage, values, len(self._passages["position"]))

    def _rarity(self, holders: Any) -> Any:
        return np.log1p(np.maximum(len(self._passages["position"]) - holders + 0.5, 0.5) / (holders + 0.5))


def _scaled(scores: Scores) -> Scores:
    return scores / max(float(scores.max()), 1e-9)
