"""Makes a path fit its budget, waiting for a summary only when nothing at hand will do."""

import asyncio
import time

from msgspec import Struct

from foldline.context.budget import allowance, corrected
from foldline.context.errands import Patron
from foldline.context.plan import Limits, Plan, is_far_from
from foldline.context.prompt import size_of
from foldline.context.summaries import Job, Summaries
from foldline.context.summariser import Stretch
from foldline.context.tokens import Meter
from foldline.errors import CallerError
from foldline.history.conversations import Conversation
from foldline.history.path import Path
from foldline.history.records import Checkpoint, Correction, Recall, State, Summary
from foldline.history.tree import Tree
from foldline.settings import SummarySettings


class Frame(Struct, frozen=True):
    """All that a prompt is fitted to, apart from the path."""

    conversation: Conversation
    tree: Tree
    state: State  # As it was when the tree was read.
    patron: Patron
    overhead: int  # The instructions and schemas, by our count.
    correction: Correction
    basis: int = 0  # See Tree.last_signed_on.

    @property
    def room(self) -> int:
        return allowance(self.patron.budget, self.correction) - self.overhead


class Addition(Struct, frozen=True):
    """Recalled passages, and the checkpoint for this turn alone that holds them."""

    recall: Recall
    checkpoint: Checkpoint
    cost: int  # In tokens that the provider's cache does not hold.


class Fit(Struct, frozen=True):
    checkpoint: Checkpoint | None  # None: the path goes whole.
    tokens: int  # Of the whole prompt, by our count.
    waited: bool = False
    is_new: bool = False  # The checkpoint was made for this turn.
    addition: Addition | None = None
    recall_debt: int = 0

    @property
    def sent(self) -> Checkpoint | None:
        return self.addition.checkpoint if self.addition else self.checkpoint


class Fitter:
    def __init__(self, settings: SummarySettings, summaries: Summaries, meter: Meter) -> None:
        self.deadline_s = settings.deadline
        self.has_own_model = bool(settings.model)
        self._settings, self._summaries, self._meter = settings, summaries, meter

    def plan(self, frame: Frame, path: Path) -> Plan:
        most = self._settings.max_messages
        limits = Limits(frame.room, most, self._settings.keep_messages or (most or 0) // 2, frame.basis)
        return Plan(path, limits, frame.tree, frame.state, self._meter, frame.patron.dialect)

    async def fit(self, frame: Frame, plan: Plan, deadline: float | None) -> Fit:
        """With no `deadline`, no model is called."""
        path, checkpoint, waited = plan.path, plan.fitting, False
        if checkpoint and checkpoint.fold.is_stopgap and (ready := frame.tree.summaries_on(path)):
            checkpoint = await asyncio.to_thread(plan.with_summary, ready) or checkpoint
        if not checkpoint and not plan.fits_whole:
            checkpoint, waited = await self._compact(frame, plan, deadline)
        return Fit(checkpoint, frame.overhead + size_of(path, checkpoint), waited, checkpoint is not plan.fitting)

    def prepare(self, frame: Frame, path: Path) -> None:
        """Begin the summary that the next few turns will need, if any."""
        if not (frame.tree.checkpoints or self._settings.max_messages) and is_far_from(frame.room, path):
            return
        plan = self.plan(frame, path)
        if plan.is_near and (cut := plan.cut_ahead(ready := frame.tree.summaries_on(path))):
            self._summaries.start(self._job(frame, plan, cut, ready))

    async def summarise_now(self, frame: Frame, plan: Plan) -> bool:
        """Summarise all but the last turn, whether or not the budget calls for it."""
        deadline = time.monotonic() + self.deadline_s
        while cut := plan.cut_now(ready := frame.tree.summaries_on(plan.path), keep=0):
            if not await self._summaries.wait(self._job(frame, plan, cut, ready), deadline):
                return False
        return True

    async def deepest_checkpoint(self, frame: Frame, plan: Plan) -> Checkpoint | None:
        return await asyncio.to_thread(plan.with_summary, frame.tree.summaries_on(plan.path), deepest=True)

    async def _compact(self, frame: Frame, plan: Plan, deadline: float | None) -> tuple[Checkpoint, bool]:
        if plan.request_tokens > frame.room:
            raise _too_large(frame, plan, plan.request_tokens)
        waited = False
        while True:
            ready = frame.tree.summaries_on(plan.path)
            if checkpoint := await asyncio.to_thread(plan.next_checkpoint, ready):
                return checkpoint, waited
            cut = plan.cut_now(ready)
            if cut is None or deadline is None or (waited and time.monotonic() > deadline):
                break
            waited = True
            if not await self._summaries.wait(self._job(frame, plan, cut, ready), deadline):
                break
        if checkpoint := await asyncio.to_thread(plan.stopgap, frame.tree.summaries_on(plan.path)):
            return checkpoint, waited
        raise _too_large(frame, plan, max(plan.request_tokens + plan.pinned_tokens, frame.room + 1))

    def _job(self, frame: Frame, plan: Plan, cut: int, ready: list[Summary]) -> Job:
        stretch = Stretch(plan.path, cut, plan.limits.notes_tokens, plan.latest, frame.room)
        return Job(frame.conversation, frame.tree, stretch, frame.patron, len(ready))


def _too_large(frame: Frame, plan: Plan, newest_tokens: int) -> CallerError:
    needed = corrected(frame.overhead + newest_tokens, frame.correction)
    pins = ", pinned messages" if newest_tokens > plan.request_tokens and plan.pinned_tokens else ""
    return CallerError(
        f"The instructions, tools{pins} and newest turn alone take {needed} tokens, and the budget is "
        f"{frame.patron.budget}. Shorten them, lower the reply limit, or raise the budget.",
        code="context_length_exceeded",
        param="messages",
    )
