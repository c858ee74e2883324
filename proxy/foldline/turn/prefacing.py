"""Makes room in a prompt for what context providers add to it.

A preface stands in front of the user's request for that turn and its tool steps. Signed thinking is valid only after
the very prompt that it was written for, so it keeps its preface in place for as long as it stays in the prompt itself.
"""

from msgspec.structs import replace

from foldline import log
from foldline.context.cuts import newest_step
from foldline.context.fitting import Fitter, Frame
from foldline.context.plan import Plan
from foldline.context.tokens import Meter
from foldline.history.records import Checkpoint, Preface
from foldline.history.tree import STALE
from foldline.turn.turn import Turn

_SHARE = 0.5  # Of the room that the request leaves.
_MOST_CHARS = 2**20
_JOINT_TOKENS = 3
_CUT = "\n[The rest of this handoff does not fit the budget, and was cut.]"


class Prefacer:
    def __init__(self, fitter: Fitter, meter: Meter) -> None:
        self._fitter, self._meter = fitter, meter

    def place(self, turn: Turn, texts: list[str]) -> None:
        """Plan the turn again, with the room that its prefaces leave."""
        frame, plan, path = turn.frame, turn.plan, turn.reading.path
        turn.briefing = briefing_for(frame, plan)
        in_loop = bool(path.nodes) and path[newest_step(path)].role == "assistant"
        last = frame.tree.last_answer_on(path) if in_loop else None
        turn.preface = last.preface if last else self._written(turn, texts)
        if turn.preface and turn.preface.tokens > self._spare(turn) * 2:  # The budget has since been lowered.
            turn.preface = None
        own = sum(each.tokens for each in (turn.preface, turn.briefing) if each)
        every = sum(each.tokens for each in prefaces_of(turn, plan.fitting)) if plan.fitting or plan.fits_whole else own
        if not every:
            return
        turn.frame = replace(frame, overhead=frame.overhead + every)
        turn.plan = self._fitter.plan(turn.frame, path)
        if every > own and not (turn.plan.fitting or turn.plan.fits_whole):  # The earlier ones go, with their thinking.
            turn.frame = replace(frame, overhead=frame.overhead + own, basis=STALE)
            turn.plan = self._fitter.plan(turn.frame, path)

    def _written(self, turn: Turn, texts: list[str]) -> Preface | None:
        path, kept, total = turn.reading.path, [], 0
        for text in texts:
            tokens = self._meter.count(text[:_MOST_CHARS]) + _JOINT_TOKENS
            if len(text) > _MOST_CHARS or total + tokens > self._spare(turn):
                log.warning("addition_too_large", owner=turn.ask.owner, tokens=tokens, room=self._spare(turn) - total)
            else:
                kept.append(text)
                total += tokens
        position = next((at for at in range(path.end - 1, path.start - 1, -1) if path[at].role == "user"), None)
        if not kept or (position is None and not path.start):
            return None
        position = path.start - 1 if position is None else position
        while position > path.start and path[position - 1].role == "user":
            position -= 1
        return Preface(position, "\n\n".join(kept), total)

    @staticmethod
    def _spare(turn: Turn) -> int:
        taken = turn.plan.request_tokens + turn.plan.pinned_tokens + (turn.briefing.tokens if turn.briefing else 0)
        return int((turn.frame.room - taken) * _SHARE)


def briefing_for(frame: Frame, plan: Plan) -> Preface | None:
    """In front of the first user message, and cut at its end where the budget is too small for it."""
    briefing, path = frame.state.briefing, plan.path
    users = (node.position for node in path.nodes if node.message.role == "user")
    if briefing is None or (first := 0 if path.start else next(users, None)) is None:
        return None
    tokens = min(briefing.tokens, frame.room // 3, frame.room - plan.request_tokens - _JOINT_TOKENS)
    if tokens == briefing.tokens:
        return Preface(first, briefing.text, tokens + _JOINT_TOKENS)
    text = plan.meter.start_of(briefing.text, tokens - plan.meter.count(_CUT) - 1)
    return Preface(first, text + _CUT, tokens + _JOINT_TOKENS) if text else None


def prefaces_of(turn: Turn, checkpoint: Checkpoint | None) -> list[Preface]:
    """Those of the prompt that `checkpoint` makes."""
    tree, path, found = turn.frame.tree, turn.reading.path, {}
    if tree.state.bound_prefaces:
        start, edits = (checkpoint.start, checkpoint.edits) if checkpoint else (path.start, {})
        for node in path.nodes[start - path.start :]:
            answer = tree.answers.get(node.id) if node.message.signed and node.position not in edits else None
            if answer and answer.preface:
                found[answer.preface.position] = answer.preface
    if turn.preface:
        found[turn.preface.position] = turn.preface
    return [*found.values(), turn.briefing] if turn.briefing else list(found.values())
