"""Counters with reserve and settle, which both back ends offer beside their logs.

A counter is a row of integers in one of an account's books; a limit applies to the first. All steps on one account are
atomic, and safe to repeat. A hold that is not renewed lapses, and is then settled at all that it reserved.
"""

import enum
from typing import NamedTuple, Protocol

from msgspec import Struct

HOLD_MS = 10_000
SETTLED_MS = 900_000  # How long a settlement is remembered, so that it cannot count twice.
WIDTH = 6
MINUTE_MS = 60_000


class Counter(NamedTuple):
    book: str
    name: str


class Tally(NamedTuple):
    book: str
    name: str
    amounts: tuple[int, ...]  # At most WIDTH.


class Limit(NamedTuple):
    book: str
    name: str
    most: int


class Hold(Struct, frozen=True, array_like=True):
    """It gets `most` if that is free; else `decent`, or half of what is free if that is more; else, once no other hold
    is in the way, whatever is left, down to `least`."""

    id: str
    most: int
    decent: int
    least: int
    limits: list[Limit]
    counters: list[Counter]  # What a lapse adds it to.


class Refusal(enum.IntEnum):
    NONE = 0
    BUSY = 1  # Other holds are in the way.
    FULL = 2


class Grant(NamedTuple):
    refusal: Refusal
    amount: int  # With FULL, the index of the limit that has too little left.


class Counters(Protocol):
    """Every method raises StoreError when the back end cannot be reached."""

    async def reserve(self, account: str, hold: Hold) -> Grant: ...

    async def settle(self, account: str, hold_id: str, tallies: list[Tally]) -> list[int]:
        """End a hold, or undo its lapse, and add `tallies`, once. Gives their first totals; none on a repeat."""

    async def renew(self, account: str, hold_ids: list[str]) -> None:
        """Extend these holds, and settle any that have lapsed."""

    async def count_request(self, account: str) -> tuple[int, int]:
        """How many requests there have been in a minute that began with the first, and the milliseconds left of it."""

    async def read(self, account: str, first_book: str, last_book: str) -> list[Tally]: ...

    async def accounts(self) -> list[str]: ...
