"""How many tokens a turn may spend on recall.

A fresh token costs ten cached ones, so recall spends in proportion to its confidence. It also lives within its means,
which are a share of what compaction saves: in a conversation where every turn looks back, each gets less.
"""

from typing import NamedTuple

from foldline.context.recall.cues import Cues

MOST_TOKENS = 6500

_LEAST_ODDS, _FULL_ODDS, _SURE_ODDS = -2.0, 0.5, 2.0  # In log-odds.
_COVERAGE_ODDS, _NO_COVERAGE_ODDS = 5.0, -2.0
_GOOD_COVERAGE, _POOR_COVERAGE = 0.7, 0.1
_STRANGER_ODDS = -3.0  # For a question that shares no word with the past, and does not lean towards it.
_EASE_ODDS, _EASE_TURNS = 2.0, 3  # All of it is added where this many turns pay for a whole room.
_LEAST_SHARE = 0.06
_ASKED_SHARE = 0.15  # For a turn that names the past, or a rare id in it, whatever else it says.
_SAVING_SHARE = 0.025  # Of each folded token, each turn: a quarter of its cached price.
_CREDIT_ROOMS, _RESERVE_ROOMS = 3, 1  # How far the debt may run, and how much of that is kept for sure turns.


class Purse(NamedTuple):
    room: int
    folded_tokens: int
    debt: int

    @property
    def income(self) -> int:
        return int(self.folded_tokens * _SAVING_SHARE)

    def debt_after(self, cost: int) -> int:
        return max(0, min(self.debt + cost - self.income, _CREDIT_ROOMS * self.room))

    def may_spend_on(self, cues: Cues) -> bool:
        """Whether a good match would be worth any tokens."""
        return cues.names_the_past or self._odds(cues, _GOOD_COVERAGE) > _LEAST_ODDS

    def allowance(self, cues: Cues, coverage: float, exact: bool) -> int:
        """`coverage` is how much of the question the best folded passage holds, less some for the last turn's."""
        odds, most = self._odds(cues, coverage), min(self.room, MOST_TOKENS)
        steps = (odds - _FULL_ODDS) / (_FULL_ODDS - _LEAST_ODDS)
        share = 0 if steps < -1 else _LEAST_SHARE ** max(-steps, 0)
        means = (_CREDIT_ROOMS - _RESERVE_ROOMS * (odds < _SURE_ODDS)) * self.room - self.debt
        floor = _ASKED_SHARE if exact or cues.names_the_past or odds >= _FULL_ODDS else 0
        return int(max(min(share * most, means), floor * most))

    def _odds(self, cues: Cues, coverage: float) -> float:
        """The more is folded, the likelier that an answer lies there, and the more a miss can be afforded."""
        ease = min(_EASE_TURNS * self.income / max(self.room, 1), 1) * max(
            1 - self.debt / (_CREDIT_ROOMS * self.room + 1), 0
        )
        strange = max(1 - coverage / _POOR_COVERAGE, 0) if cues.leaning < 1 and not cues.follows_up else 0
        searched = _NO_COVERAGE_ODDS + _COVERAGE_ODDS * coverage + _STRANGER_ODDS * min(strange, 1)
        return cues.leaning + searched + _EASE_ODDS * ease * bool(cues.question)
