"""Scores one user's facts against a text, from -1 to about 1: by vectors, by shared words, and by topic.

Static vectors do not know that an allergy bears on a recipe, so the commonest kinds of fact also match their topics.
"""

import functools
import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from foldline.context.recall.terms import term_of, words_in
from foldline.context.recall.vectors import DIMENSIONS, sums_of
from foldline.memory.records import Fact

Vector = NDArray[np.float32]

# What a fact says, and the words of a turn that it bears on.
_TOPICS = {
    r"allerg|intoleran|vegan|vegetarian|pescatarian|gluten|c(o?)eliac|lactose|halal|kosher|diabet|\bdiet|\beats?\b": (
        "food eat meal snack recipe cook bake dinner lunch breakfast brunch restaurant dish dessert cake "
        "menu hungry grocery ingredient takeaway takeout cuisine picnic sandwich sauce order taste drink"
    ),
    r"allerg|asthma|diabet|pregnan|medicat|injur|diagnos|blood pressure|migraine": (
        "doctor medicine medication drug pill painkiller dose symptom health pain exercise workout safe avoid"
    ),
    r"\b(lives?|living|moved?|based|resides?) (in|to|at|near)\b": (
        "where city town home address weather near nearby local weekend commute flight trip timezone country live"
    ),
    r"^(user.s )?name is\b|\b(is|be) called\b": "name hello hi hey greet sign signature letter",
    r"\bworks? (as|at|for|in)\b|\b(job|profession)\b": "work job career profession resume cv boss colleague living",
    r"daughter|\bsons?\b|child|\bkids?\b|wife|husband|partner|married": "family kid child gift holiday birthday",
    r"\b(dog|cat|puppy|kitten|parrot|rabbit)s?\b": "pet animal vet",
    r"\b(drives|car|van|truck|motorbike)\b": "car vehicle drive tyre tire mechanic parking",
}
_TOPIC_FACTS = [re.compile(pattern, re.IGNORECASE) for pattern in _TOPICS]
_TOPIC_SCORE, _WORD_SCORE = 0.3, 0.3
_EVERY_TURN = re.compile(r"\b(answers?|repl(y|ies)|responses?|addressed|pronouns)\b", re.IGNORECASE)
_ALWAYS = 1 << len(_TOPICS)
_ABOUT_THEM = re.compile(r"\b(know|remember|recall)\w* (\w+ )?about me\b|\bwho am i\b", re.IGNORECASE)
_MAY_THEY = re.compile(r"\b(can|may|could) i (have|try)\b|\b(ok|okay|safe|fine|good|bad) for me\b", re.IGNORECASE)
_DIET_AND_HEALTH = 0b11
_MOST_QUERY_WORDS, _PIECE_WORDS = 64, 32
_MOST_HOLDERS = 2000  # A word in more facts than this tells none of them apart.
_SUBJECTS = ("user", "users")


@functools.cache
def _topics_by_term() -> dict[str, int]:
    found: defaultdict[str, int] = defaultdict(int)
    for bit, words in enumerate(_TOPICS.values()):
        for word in words.split():
            found[term_of(word)] |= 1 << bit
    return dict(found)


def _words(text: str) -> list[str]:
    return [word for word in words_in(text) if word not in _SUBJECTS]


def _unit(rows: Vector) -> Vector:
    units: Vector = rows / np.maximum(np.sqrt(np.einsum("ij,ij->i", rows, rows)), 1e-9)[:, None]
    return units


def packed(vector: list[float]) -> bytes:
    return _unit(np.array([vector], np.float32)).astype(np.float16).tobytes()


class Index:
    """It only grows: a fact that changes gets a new row, and its old one is struck out."""

    def __init__(self, embedding_model: str | None) -> None:
        self.lacking: set[str] = set()  # Facts with no vector from the embedding model.
        self._model = embedding_model
        self._facts: list[Fact] = []
        self._row_of: dict[str, int] = {}
        self._postings: defaultdict[str, array[int]] = defaultdict(lambda: array("i"))
        self._codes: dict[str, int] = {}
        self._vectors: Vector = np.zeros((0, DIMENSIONS), np.float32)
        self._embedded: Vector | None = None
        self._namespaces, self._topics, self._times = (np.zeros(0, np.int64) for _ in range(3))

    @property
    def is_mostly_struck(self) -> bool:
        return len(self._facts) > 2 * len(self._row_of) + 100

    def update(self, changed: Iterable[str], facts: list[Fact]) -> None:
        """`facts` are those of the `changed` ids that still exist."""
        for fact_id in changed:
            self.lacking.discard(fact_id)
            if (row := self._row_of.pop(fact_id, None)) is not None:
                self._namespaces[row] = -1
        runs = [_words(fact.text) for fact in facts]
        for row, (fact, words) in enumerate(zip(facts, runs, strict=True), len(self._facts)):
            self._row_of[fact.id] = row
            for term in set(map(term_of, words)):
                self._postings[term].append(row)
        codes = [self._codes.setdefault(fact.namespace, len(self._codes)) for fact in facts]
        self._namespaces = np.append(self._namespaces, np.array(codes, np.int64))
        self._topics = np.append(self._topics, np.array([_topics_of(fact.text) for fact in facts], np.int64))
        self._times = np.append(self._times, np.array([fact.updated_ms for fact in facts], np.int64))
        self._vectors = np.concatenate([self._vectors, _unit(sums_of(runs))])
        if self._model:
            self._add_embedded(facts)
        self._facts += facts

    def search(
        self, text: str, embedded: bytes | None, namespace: str | None, since_ms: int, least: float, limit: int
    ) -> list[tuple[Fact, float]]:
        """The best first and, of equals, the latest."""
        words = _words(text)
        if len(words) > _MOST_QUERY_WORDS:  # A request stands before or after what was pasted.
            words = words[: _MOST_QUERY_WORDS // 2] + words[-_MOST_QUERY_WORDS // 2 :]
        scores, topics, by_term = self._similarity(words, embedded), _ALWAYS, _topics_by_term()
        rows, weights, most = array("i"), array("f"), math.log(len(self._facts) + 10)
        for term in set(map(term_of, words)):
            topics |= by_term.get(term, 0)
            if (holders := self._postings.get(term)) and len(holders) <= _MOST_HOLDERS:
                rows += holders
                weights += array("f", (1 - math.log(len(holders)) / most,)) * len(holders)
        scores += _WORD_SCORE * np.minimum(np.bincount(rows, weights, len(scores)), 1.5)
        if len(words) <= _PIECE_WORDS:
            topics |= _DIET_AND_HEALTH * bool(_MAY_THEY.search(text))
            if _ABOUT_THEM.search(text):
                scores, topics = np.full_like(scores, 2 * _TOPIC_SCORE), -1
        on_topic = (self._topics & topics) != 0
        scores[on_topic] = np.maximum(scores[on_topic], 0) + _TOPIC_SCORE
        among = self._namespaces >= 0 if namespace is None else self._namespaces == self._codes.get(namespace, -2)
        found = np.flatnonzero(among & (scores >= least) & (self._times >= since_ms))
        if len(found) > 4 * limit:
            found = found[np.argpartition(-scores[found], 4 * limit)[: 4 * limit]]
        best = found[np.lexsort((-self._times[found], -scores[found]))][:limit]
        return [(self._facts[row], float(scores[row])) for row in best.tolist()]

    def _similarity(self, words: list[str], embedded: bytes | None) -> Vector:
        if embedded and self._embedded is not None and len(embedded) == 2 * self._embedded.shape[1]:
            return self._embedded @ np.frombuffer(embedded, np.float16).astype(np.float32)
        pieces = _unit(sums_of([words[at : at + _PIECE_WORDS] for at in range(0, len(words) or 1, _PIECE_WORDS)]))
        best: Vector = functools.reduce(np.maximum, (self._vectors @ piece for piece in pieces))
        return best

    def _add_embedded(self, facts: list[Fact]) -> None:
        sizes = (len(fact.vector) // 2 for fact in facts if fact.embedded_by == self._model)
        width = self._embedded.shape[1] if self._embedded is not None else next(sizes, 0)
        rows = np.zeros((len(facts), width), np.float32)
        for row, fact in enumerate(facts):
            if fact.embedded_by == self._model and len(fact.vector) == 2 * width:
                rows[row] = np.frombuffer(fact.vector, np.float16)
            elif fact.embedded_by != self._model:
                self.lacking.add(fact.id)
        if width:
            before = np.zeros((len(self._facts), width), np.float32) if self._embedded is None else self._embedded
            self._embedded = np.concatenate([before, rows])


def _topics_of(text: str) -> int:
    topics = sum(1 << bit for bit, pattern in enumerate(_TOPIC_FACTS) if pattern.search(text))
    return topics | _ALWAYS * bool(_EVERY_TURN.search(text))
