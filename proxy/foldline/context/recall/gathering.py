"""Searches a path for what a turn asks about, and fits what it finds into the prompt. It runs on a thread."""

import functools
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from foldline.context import standing
from foldline.context.cuts import newest_step, request_before
from foldline.context.fitting import Addition, Frame
from foldline.context.plan import Plan
from foldline.context.prompt import size_of
from foldline.context.recall import passages
from foldline.context.recall.choosing import Search, choose, cuts_to_borrow
from foldline.context.recall.cues import Cues, cues_in
from foldline.context.recall.index import Index, Query
from foldline.context.recall.spending import MOST_TOKENS, Finding, Purse
from foldline.context.recall.terms import exact_terms_in, words_in
from foldline.history.describing import Found, moment
from foldline.history.path import Path
from foldline.history.records import Checkpoint, Fold, Recall, Span

_ASIDE_WEIGHT = 0.35  # Of the words outside a turn's question.
_BESIDE_TOOLS = 0.4  # The share of the room that recall may take where tool results will need the rest.
_RECENT_MESSAGES, _RECENT_SHARE = 2, 0.5
_MOST_WORDS = 64
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{3,}|\d{5,}")
_first_index = threading.Lock()


def gather(frame: Frame, plan: Plan, base: Checkpoint, whole: Path, cues: Cues, purse: Purse | None) -> Addition | None:
    request, room = newest_step(whole), frame.room
    query = query_from(cues)
    if cues.follows_up:
        before = "\n".join(frame.patron.dialect.view(said.raw).text for said in request_before(whole, request, Fold()))
        query = query_from(cues, cues_in(before))
    with _searching(frame, whole, request) as search:
        hidden = search.hidden_by(base, base.fold.at)
        if not hidden.any():
            return None
        recent = ~hidden & (search.positions >= request - _RECENT_MESSAGES * (not cues.follows_up))
        match, tokens = search.index.match(query, recent), min(room, MOST_TOKENS)
        if purse:
            coverage = match.coverage[hidden].max() - _RECENT_SHARE * match.coverage[recent].max(initial=0)
            found = Finding(coverage, match.rare[hidden].max(), match.unknown, bool(match.exact[hidden].any()))
            tokens = purse.allowance(cues, found)
        if frame.patron.instructions is None:
            tokens = min(tokens, int(room * _BESIDE_TOOLS))
        if tokens <= passages.FRAME_TOKENS:
            return None
        cuts = cuts_to_borrow(plan.path, base, request, room, tokens)
        if frame.tree.last_signed_on(plan.path):
            cuts = {base.fold.at: cuts[base.fold.at]}
        cut, spans = choose(search, query, match, base, cuts, tokens)
        if shown := "\n".join(standing.within(room, plan.folder.standing, plan.meter)):
            spans = [span for span in spans if search.said(span.position)[span.start : span.stop] not in shown]
    return place(frame, plan, base, whole, request, cut, spans)


def place(
    frame: Frame, plan: Plan, base: Checkpoint, whole: Path, request: int, cut: int, spans: list[Span]
) -> Addition | None:
    """As many of `spans`, from the first on, as really fit. In a tool loop, they leave as much room again."""
    dialect, before = frame.patron.dialect, size_of(plan.path, base)
    said = functools.cache(lambda position: dialect.view(whole[position].raw).said)
    in_loop = request < newest_step(whole)
    while spans:
        text, tokens = passages.written(spans, whole.nodes, said, plan.meter, frame.state.summary_edition > 0)
        recall = Recall(whole.id_after(request + 1), text, tokens, cut, tuple(spans))
        checkpoint = plan.with_addition(base, request, recall)
        size = size_of(plan.path, checkpoint)
        over = size + in_loop * tokens - frame.room
        if over <= 0:
            return Addition(recall, checkpoint, size if cut > base.fold.at or in_loop else size - before)
        chars = over / (1 + in_loop) * len(text) / tokens
        while spans and chars > 0:
            *spans, dropped = spans
            chars -= dropped.stop - dropped.start
    return None


def search(frame: Frame, whole: Path, text: str, limit: int) -> list[Found]:
    query = Query(dict.fromkeys(words_in(text)[:_MOST_WORDS], 1), exact_terms_in(text))
    with _searching(frame, whole, whole.end) as found:
        if not len(found.positions):
            return []
        match = found.index.match(query)
        scores = found.index.rank(query, match).relevance + match.exact
        rows = []
        for passage in (-scores).argsort(kind="stable")[: min(limit, int((scores > 0.2).sum()))].tolist():
            span = found.index.span(passage)
            node, words = whole.node(span.position), found.said(span.position)[span.start : span.stop]
            score = round(float(scores[passage]), 3)
            rows.append(Found(span.position + 1, node.message.role, words, score, moment(node.at_ms)))
        return rows


@contextmanager
def _searching(frame: Frame, whole: Path, stop: int) -> Iterator[Search]:
    tree = frame.tree
    with _first_index:
        index = tree.derived = tree.derived or Index()
    with index.lock:
        before = index.size_bytes
        try:
            yield Search(index, whole.nodes[:stop], frame.patron.dialect)
        finally:
            tree.size_bytes += index.size_bytes - before


def query_from(*turns: Cues) -> Query:
    words: dict[str, float] = {}
    for cues in turns:
        words = dict.fromkeys(words_in(cues.text), _ASIDE_WEIGHT if cues.question else 1) | words
        words |= dict.fromkeys(words_in(cues.question), 1)
    heaviest = sorted(words, key=lambda word: -words[word])[:_MOST_WORDS]
    exact = [term for cues in turns for term in exact_terms_in(cues.about)]
    names = words_in(" ".join(_NAME.findall(turns[0].about)))
    return Query({word: words[word] for word in heaviest}, exact, names)
