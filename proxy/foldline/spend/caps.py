"""Which counters a call adds to, and which of them have a cap. Periods are in UTC, and a week begins on Monday."""

import functools
import time
from datetime import UTC, date, datetime
from typing import NamedTuple

from foldline.errors import malformed
from foldline.settings import CapSettings, TeamSettings
from foldline.spend.orders import Payer
from foldline.spend.prices import NANOS_A_DOLLAR
from foldline.store.counters import Counter, Limit

_DAY_S = 86_400


class Cap(NamedTuple):
    scope: str  # team, user or conversation
    subject: str
    settings: CapSettings
    limit: Limit

    def __str__(self) -> str:
        period = f" a {self.settings.per}" if self.settings.per else ""
        return f"this {self.scope}'s spend cap of ${self.settings.usd:g}{period}"


def today() -> str:
    return _periods(int(time.time() // _DAY_S))["day"]


def caps_on(team: TeamSettings, payer: Payer) -> list[Cap]:
    """Raises CallerError where a cap needs a header that the request lacks."""
    if team.user_cap and not payer.user:
        raise malformed("X-User-Id", "is needed, as this team has a cap for each user")
    if team.conversation_cap and not (payer.conversation and payer.named):
        raise malformed("X-Conversation-Id", "is needed, as this team has a cap for each conversation")
    scopes = (
        ("team", team.name, team.cap),
        ("user", payer.user, team.user_cap),
        ("conversation", payer.conversation, team.conversation_cap),
    )
    periods = _periods(int(time.time() // _DAY_S))
    return [
        Cap(
            scope,
            subject,
            cap,
            Limit(f"cap:{periods[cap.per or 'ever']}", f"{scope}:{subject}", round(cap.usd * NANOS_A_DOLLAR)),
        )
        for scope, subject, cap in scopes
        if cap and subject
    ]


def counters_for(caps: list[Cap]) -> list[Counter]:
    return [Counter(cap.limit.book, cap.limit.name) for cap in caps]


def first_day_of(cap: CapSettings) -> str:
    day = date.fromisoformat(today())
    first = {"day": day, "week": date.fromordinal(day.toordinal() - day.weekday()), "month": day.replace(day=1)}
    return first.get(cap.per or "", date.min).isoformat()


@functools.lru_cache(2)
def _periods(days: int) -> dict[str, str]:
    day = datetime.fromtimestamp(days * _DAY_S, UTC)
    return {"day": f"{day:%Y-%m-%d}", "week": f"{day:%G-W%V}", "month": f"{day:%Y-%m}", "ever": "ever"}
