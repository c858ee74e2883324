"""Adds up what several recordings did at one budget."""

from collections.abc import Sequence

from msgspec import Struct

from foldline.replay.playing import Played


class Figures(Struct):
    """A cost is the input bill through Foldline, summaries included, over the bill with no proxy."""

    budget: int
    turns: int
    refused_turns: int
    history_tokens: int
    prompt_tokens: int
    largest_prompt: int
    compactions: int
    summary_calls: int
    recalling_turns: int
    cost: float | None
    cost_without_caching: float | None
    loses_money: bool
    conversations: int
    conversations_losing_money: int
    questions: int
    evidence_percent: float | None
    names: int
    names_percent: float | None


def figures_of(budget: int, runs: Sequence[Played]) -> Figures:
    points = [point for run in runs for point in run.points]
    evidence, names = [held for run in runs for held in run.evidence], [held for run in runs for held in run.names]
    cost = _share(sum(run.proxied.with_cache for run in runs), sum(run.direct.with_cache for run in runs))
    return Figures(
        budget,
        len(points),
        sum(run.refused for run in runs),
        sum(point.history_tokens for point in points),
        sum(point.prompt_tokens for point in points),
        max((point.prompt_tokens for point in points), default=0),
        sum(run.compactions for run in runs),
        sum(run.summary_calls for run in runs),
        sum(point.recalled_tokens > 0 for point in points),
        cost,
        _share(sum(run.proxied.without_cache for run in runs), sum(run.direct.without_cache for run in runs)),
        (cost or 0) > 1,
        len(runs),
        sum(run.proxied.with_cache > run.direct.with_cache for run in runs),
        len(evidence),
        _share(100 * sum(evidence), len(evidence)),
        len(names),
        _share(100 * sum(names), len(names)),
    )


def _share(part: float, whole: float) -> float | None:
    return round(part / whole, 3) if whole else None
