"""The ledger: a row for each day, owner, user, conversation, model and purpose; and the reports that add rows up."""

import csv
import io
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

import msgspec
from msgspec import Struct

from foldline.errors import malformed
from foldline.spend.prices import NANOS_A_DOLLAR
from foldline.store.counters import WIDTH, Counter, Counters
from foldline.wire.dialect import Usage

GROUPS = ("team", "user", "conversation", "model", "purpose", "day")

_BOOK = "ledger:"
_USUAL_DAYS = 31
_encode = msgspec.json.Encoder().encode


class Report(Struct):
    """`saved_usd` is what the turns would have cost with their whole history and the provider's cache, less `usd`."""

    usd: float
    saved_usd: float
    since: str
    until: str
    data: list[dict[str, Any]]
    has_more: bool = False


def row_for(day: str, user: str | None, conversation: str | None, model: str, purpose: str) -> Counter:
    return Counter(_BOOK + day, _encode((user, conversation, model, purpose)).decode())


def amounts_of(cost: int, cost_unproxied: int, usage: Usage) -> tuple[int, ...]:
    """The saving is kept, not the other cost: a lapsed reservation adds only to the first amount."""
    return cost, cost_unproxied - cost, 1, usage.prompt_tokens, usage.cached_tokens, usage.reply_tokens


async def report(
    counters: Counters,
    owner: str | None,
    by: Sequence[str],
    since: str | None,
    until: str | None,
    user: str | None = None,
) -> Report:
    """Of one owner, or of all. The dearest rows come first, unless they are by day."""
    if not by or not set(by) <= set(GROUPS):
        raise malformed("by", f"must be some of {', '.join(GROUPS)}")
    last = _day("until", until) if until else datetime.now(UTC).date()
    first = _day("since", since) if since else last - timedelta(min(_USUAL_DAYS, last.toordinal()) - 1)
    if first > last:
        raise malformed("since", "must not be after until")
    sums: defaultdict[tuple[Any, ...], list[int]] = defaultdict(lambda: [0] * WIDTH)
    for account in [owner] if owner is not None else await counters.accounts():
        for book, name, amounts in await counters.read(account, f"{_BOOK}{first}", f"{_BOOK}{last}"):
            row = dict(zip(GROUPS, (account, *msgspec.json.decode(name), book.removeprefix(_BOOK)), strict=True))
            if any(amounts) and user in (None, row["user"]):
                totals = sums[tuple(row[group] for group in by)]
                for index, amount in enumerate(amounts):
                    totals[index] += amount
    rows = sorted(sums.items(), key=lambda pair: (pair[0][by.index("day")] if "day" in by else "", -pair[1][0]))
    cost, saved = (sum(totals[index] for totals in sums.values()) / NANOS_A_DOLLAR for index in (0, 1))
    return Report(
        cost, saved, str(first), str(last), [dict(zip(by, key, strict=True)) | _named(totals) for key, totals in rows]
    )


async def total(counters: Counters, owner: str, since: str) -> int:
    return sum(tally.amounts[0] for tally in await counters.read(owner, _BOOK + since, f"{_BOOK}~"))


def as_csv(found: Report, by: Sequence[str]) -> bytes:
    """With a BOM, which is how Excel knows UTF-8."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow([*by, *_named([0] * WIDTH)])
    writer.writerows([_cell(value) for value in row.values()] for row in found.data)
    return text.getvalue().encode("utf-8-sig")


def _named(totals: list[int]) -> dict[str, Any]:
    counts = dict(zip(("calls", "prompt_tokens", "cached_tokens", "reply_tokens"), totals[2:], strict=True))
    return {"usd": totals[0] / NANOS_A_DOLLAR, "saved_usd": totals[1] / NANOS_A_DOLLAR, **counts}


def _cell(value: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    if isinstance(value, str) and value.lstrip()[:1] in "=+-@＝＋－＠":
        return f"'{value}"
    return f"{value:.9f}" if isinstance(value, float) else value


def _day(name: str, text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise malformed(name, "must be a day, such as 2027-01-31") from None
