"""Messages and turns in one form for every API, a page at a time, so that a long conversation is as quick to show."""

from datetime import datetime

from msgspec import Struct

from foldline.history.describing import moment
from foldline.history.path import Path
from foldline.history.records import Compaction, Node, Pin
from foldline.history.tree import Tree
from foldline.wire.dialects import DIALECTS
from foldline.wire.message import Call

USUAL_CHARS = 6000
_MOST_POINTS = 300


class Line(Struct):
    """`clipped` says that its text, or a call's arguments, were cut to the `chars` asked for."""

    number: int
    role: str
    text: str
    calls: list[Call]
    attachments: list[str]
    tokens: int
    clipped: bool
    pinned: bool
    interrupted: bool
    masked: bool
    created_at: datetime


class Point(Struct):
    turn: int
    history_tokens: int
    prompt_tokens: int
    budget: int | None
    compaction: Compaction


def line_of(tree: Tree, node: Node, chars: int, masked: bool = False) -> Line:
    view = DIALECTS[tree.state.api].view(node.message.raw)
    return Line(
        node.position + 1,
        view.role,
        view.text[:chars],
        [Call(call.id, call.name, call.arguments[:chars]) for call in view.calls],
        [attachment.kind for attachment in view.attachments],
        node.message.tokens,
        any(len(text) > chars for text in (view.text, *(call.arguments for call in view.calls))),
        Pin(node.id, node.position) in tree.state.pins,
        tree.is_interrupted(node),
        masked,
        moment(node.at_ms),
    )


def points_on(tree: Tree, path: Path) -> list[Point]:
    """On a long path, each run of turns is stood for by its largest and its smallest prompt."""
    reports = [answer.report for node in path.nodes if (answer := tree.answers.get(node.id)) and answer.report.turn]
    if len(reports) > _MOST_POINTS:
        size = 2 * len(reports) // _MOST_POINTS + 1
        runs = [reports[at : at + size] for at in range(0, len(reports), size)]
        ends = [pick(run, key=lambda report: report.prompt_tokens) for run in runs for pick in (min, max)]
        reports = sorted({reports[0], *ends, reports[-1]}, key=lambda report: report.turn)
    return [Point(each.turn, each.history_tokens, each.prompt_tokens, each.budget, each.compaction) for each in reports]
