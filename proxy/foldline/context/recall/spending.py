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
_STRANGER_ODDS, _USUAL_UNKNOWN = -4.0, 0.85  # For a question that is mostly about things that never came up.
_EASE_ODDS, _EASE_TURNS = 2.0, 3  # All of it is added where this many turns pay for a whole room.
_LEAST_SHARE = 0.06
_ASKED_SHARE = 0.15  # For a turn that plainly looks back, whatever the debt.
_GLANCE_TOKENS = 220  # For any turn that touches on something rare: enough for the one passage about it.
_RARE, _OWN_RARE = 0.3, 0.12
_SAVING_SHARE = 0.025  # Of each folded token, each turn: a quarter of its cached price.
_CREDIT_ROOMS = 5  # How far the debt may run. The last of it is kept for the surest turns.


class Finding(NamedTuple):
    """What a search of the folded passages found, as shares of what the turn says."""

    coverage: float  # What the best one holds, less some of what the last exchange does.
    rare: float = 0  # What the best one holds in words that few others hold.
    unknown: float = 0  # What no passage holds.
    exact: bool = False  # One holds a rare id, path or name from the turn.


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
        """Whether the turn's wording alone, given a good match, would be worth any tokens."""
        return cues.names_the_past or self._odds(cues, Finding(_GOOD_COVERAGE)) > _LEAST_ODDS

    def allowance(self, cues: Cues, found: Finding) -> int:
        odds, most = self._odds(cues, found), min(self.room, MOST_TOKENS)
        steps = (odds - _FULL_ODDS) / (_FULL_ODDS - _LEAST_ODDS)
        share = 0 if steps < -1 else _LEAST_SHARE ** max(-steps, 0)
        means = (_CREDIT_ROOMS - (odds < _SURE_ODDS) - 2 * (odds < _FULL_ODDS)) * self.room - self.debt
        asked = _ASKED_SHARE * most if cues.names_the_past or odds >= _FULL_ODDS else 0
        touched = found.exact or (cues.is_short and found.rare >= (_OWN_RARE if cues.own else _RARE))
        return int(max(min(share * most, means), asked, touched * min(_GLANCE_TOKENS, most / 3)))

    def _odds(self, cues: Cues, found: Finding) -> float:
        """The more is folded, the likelier that an answer lies there, and the more a miss can be afforded."""
        solvent = max(1 - self.debt / (_CREDIT_ROOMS * self.room + 1), 0)
        ease = min(_EASE_TURNS * self.income / max(self.room, 1), 1) * solvent * bool(cues.question)
        personal = cues.own or cues.names_the_past or cues.follows_up
        strange = 0 if personal else max(1 - found.coverage / _POOR_COVERAGE, 2 * found.unknown - _USUAL_UNKNOWN, 0)
        searched = _NO_COVERAGE_ODDS + _COVERAGE_ODDS * found.coverage + _STRANGER_ODDS * min(strange, 1)
        return cues.leaning + searched + _EASE_ODDS * ease
