"""The passages of one path, and how well each matches a query: BM25, near words, and the passages beside it.

It follows whichever path it was last shown, so it never holds a message of another branch. Its arrays are in path
order, so an edit only shortens them. Hold its lock to use it.
"""

import math
import os
import threading
from array import array
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Idle workers spin, and these products are small.

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from foldline.context.recall import passages
from foldline.context.recall.terms import exact_terms_in, term_of, words_in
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
_TERM_BYTES = 200  # What Python spends on a term of the vocabulary.


class Query(Struct, frozen=True):
    words: dict[str, float]  # With their weights, up to 1.
    exact: list[str]


class Match(Struct, frozen=True):
    """What the terms of a query found."""

    weights: dict[str, float]  # By term, with its rarity.
    coverage: Scores  # By passage: the share of the query's weight that it holds.
    exact: Scores  # By passage: whether it holds a rare id or path of the query's.


class Index:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._ids: list[bytes] = []  # By position.
        self._firsts = [(0, 0)]  # By position: where its passages and its postings begin.
        self._passages = {name: array("i") for name in ("position", "start", "stop", "tokens", "terms", "role")}
        self._postings = {name: array("i") for name in ("passage", "term", "times")}
        self._vocabulary: dict[str, int] = {}
        self._unembedded: dict[int, str] = {}
        self._embedded = array("i")  # The term of each row.
        self._rows = array("f")
        self._lengths = array("f")

    @property
    def size_bytes(self) -> int:
        columns = [*self._passages.values(), *self._postings.values(), self._embedded]
        numbers = sum(map(len, columns)) + len(self._rows) + len(self._lengths)
        return 4 * numbers + _TERM_BYTES * (len(self._vocabulary) + len(self._ids))

    def follow(self, nodes: Sequence[Node], said: Callable[[int], str]) -> None:
        """Hold the passages of these messages, from the root on, and no others."""
        shared = min(len(nodes), len(self._ids))
        while shared and self._ids[shared - 1] != nodes[shared - 1].id:
            shared -= 1
        for columns, count in zip((self._passages, self._postings), self._firsts[shared], strict=True):
            for column in columns.values():
                del column[count:]
        del self._ids[shared:], self._firsts[shared + 1 :]
        for node in nodes[shared:]:
            self._add(node, said(node.position))

    def column(self, name: str) -> Scores:
        """By passage."""
        return np.array(self._passages[name])

    def span(self, passage: int) -> Span:
        return Span(*(self._passages[name][passage] for name in ("position", "start", "stop")))

    def match(self, query: Query) -> Match:
        """A look at the query's own terms alone."""
        asked: dict[str, float] = dict.fromkeys(query.exact, 1)
        for word, weight in query.words.items():
            term = term_of(word)
            asked[term] = max(weight, asked.get(term, 0))
        known = {term: self._vocabulary[term] for term in asked if term in self._vocabulary}
        wanted = np.zeros(len(self._vocabulary), bool)
        wanted[list(known.values())] = True
        passage, terms, _ = self._hits(wanted)
        holders = np.bincount(terms, minlength=len(wanted))
        weights = {
            term: weight * float(self._rarity(holders[known[term]] if term in known else 1))
            for term, weight in asked.items()
        }
        by_term, rare = np.zeros(len(wanted)), np.zeros(len(wanted))
        by_term[list(known.values())] = [weights[term] for term in known]
        rare[[known[term] for term in query.exact if term in known and holders[known[term]] <= 5]] = 1
        whole = sum(weights.values()) + float(self._rarity(1)) / 3  # So that one common word covers little.
        return Match(weights, self._summed(passage, by_term[terms]) / whole, self._summed(passage, rare[terms]) > 0)

    def relevance(self, query: Query, match: Match) -> Scores:
        """By passage, from 0 to about 1."""
        passage, terms, times = map(self._posted, self._postings)
        rarity = self._rarity(self._holders())
        weights, gist, lengths = self._by_meaning(query, match, rarity)
        for term, weight in match.weights.items():
            if term in self._vocabulary:
                weights[self._vocabulary[term]] = weight
        hit, hit_terms, hit_times = self._hits(weights > 0)
        sizes = self.column("terms")
        damping = _SATURATION * (1 - _LENGTH_SHARE + _LENGTH_SHARE * sizes / max(sizes.mean(), 1))
        scores = _scaled(self._summed(hit, weights[hit_terms] * hit_times / (hit_times + damping[hit])))
        if not gist.any():
            return scores
        # The cosine with each passage's sum of word vectors, as if those were at right angles to each other.
        parts = np.sqrt(times, dtype=np.float32) * (rarity * lengths).astype(np.float32).take(terms)
        alike = self._summed(passage, parts * gist.take(terms)) / np.sqrt(self._summed(passage, parts * parts) + 1e-9)
        return scores + _GIST * _scaled(np.maximum(alike - np.median(alike), 0))

    def worth(self, relevance: Scores) -> Scores:
        """For a token of room. An answer stands beside its question, and whoever says less says more in a word."""
        padded, tokens, role = np.pad(relevance, 10), self.column("tokens"), self.column("role")
        beside = [np.maximum(np.roll(padded, step), np.roll(padded, -step)) for step in (1, 2)]
        spread = padded + _NEXT * beside[0] + _NEXT_BUT_ONE * beside[1]
        spread += _AROUND * np.convolve(padded, np.hanning(21), "same")
        usual = (np.bincount(role, tokens) + 1) / (np.bincount(role) + 1)
        worth: Scores = spread[10:-10] / usual[role] ** _WORDINESS / (tokens + _LEAST_TOKENS) ** _BREVITY
        return worth * (1 + _NOVELTY * self._novelty())

    def _novelty(self) -> Scores:
        """By passage, from 0 to 1: how far it is the first to bring up words that came up again."""
        holders, first = self._holders(), np.zeros(len(self._vocabulary), np.int32)
        first[self._posted("term")[::-1]] = self._posted("passage")[::-1]
        novel = self._summed(first, self._rarity(holders) * (holders > 1)) / np.sqrt(self.column("terms") + 10)
        novelty: Scores = novel / (novel + novel.mean() + 1e-9)
        return novelty

    def _add(self, node: Node, text: str) -> None:
        message, vocabulary, postings = node.message, self._vocabulary, self._postings
        for start, stop in passages.split(text, message.role):
            piece, counts = text[start:stop], Counter[int]()
            for word, times in Counter(words_in(piece)).items():
                if (term := term_of(word)) not in vocabulary and has_vector(word):
                    self._unembedded[len(vocabulary)] = word
                counts[vocabulary.setdefault(term, len(vocabulary))] += times
            size = counts.total()
            counts.update(vocabulary.setdefault(term, len(vocabulary)) for term in exact_terms_in(piece))
            postings["passage"].extend([len(self._passages["position"])] * len(counts))
            postings["term"].extend(counts)
            postings["times"].extend(counts.values())
            tokens = math.ceil(max(message.tokens - message.attachment_tokens - 4, 1) * len(piece) / len(text))
            values = (node.position, start, stop, tokens, size, _ROLES[message.role])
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
            sizes = np.linalg.norm(asked, axis=1)
            weights = np.array([match.weights[term_of(word)] for word in words], np.float32)
            cosines = (asked / sizes[:, None]) @ np.frombuffer(self._rows, np.float32).reshape(-1, DIMENSIONS).T
            word, row = np.nonzero(cosines > _NEAR_FROM)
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

    def _holders(self) -> Scores:
        """By term: how many passages hold it."""
        return np.bincount(self._posted("term"), minlength=len(self._vocabulary))

    def _hits(self, wanted: Scores) -> list[Scores]:
        found = np.flatnonzero(wanted.take(self._posted("term")))
        return [self._posted(name)[found] for name in self._postings]

    def _summed(self, passage: Scores, values: Scores) -> Scores:
        return np.bincount(passage, values, len(self._passages["position"]))

    def _rarity(self, holders: Any) -> Any:
        return np.log1p(np.maximum(len(self._passages["position"]) - holders + 0.5, 0.5) / (holders + 0.5))


def _scaled(scores: Scores) -> Scores:
    return scores / max(float(scores.max()), 1e-9)
