"""Counters on SQLite."""

from collections.abc import Callable
from sqlite3 import Connection
from typing import Any, Protocol, TypeVar

import msgspec

from foldline.store.counters import HOLD_MS, MINUTE_MS, SETTLED_MS, WIDTH, Grant, Hold, Refusal, Tally
from foldline.store.interface import now_ms
from foldline.store.sqlite_thread import Mode

T = TypeVar("T")

_COLUMNS = [f"n{index}" for index in range(WIDTH)]
# `ended` remembers each hold that was settled and, with the hold itself, each that lapsed.
SCHEMA = f"""
CREATE TABLE IF NOT EXISTS counters (
    account TEXT, book TEXT, name TEXT, {", ".join(f"{column} INTEGER NOT NULL" for column in _COLUMNS)},
    PRIMARY KEY (account, book, name)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS holds (
    account TEXT, id TEXT, amount INTEGER NOT NULL, hold BLOB NOT NULL, until_ms INTEGER NOT NULL,
    PRIMARY KEY (account, id)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS ended (id TEXT PRIMARY KEY, amount INTEGER NOT NULL, lapsed BLOB, until_ms INTEGER NOT NULL)
    WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS rates (account TEXT PRIMARY KEY, count INTEGER NOT NULL, until_ms INTEGER NOT NULL);
"""
_ADD = (
    f"INSERT INTO counters VALUES (?, ?, ?{', ?' * WIDTH}) ON CONFLICT DO UPDATE SET "
    f"{', '.join(f'{column} = {column} + excluded.{column}' for column in _COLUMNS)}"
)
_TOTAL = "SELECT n0 FROM counters WHERE account = ? AND book = ? AND name = ?"
_PADDING = (0,) * WIDTH
_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Hold).decode


class _Run(Protocol):
    async def __call__(self, mode: Mode, work: Callable[[Connection], T]) -> T: ...


class SqliteCounters:
    def __init__(self, run: _Run) -> None:
        self._run = run

    async def reserve(self, account: str, hold: Hold) -> Grant:
        return await self._run("write", lambda db: _reserve(db, account, hold))

    async def settle(self, account: str, hold_id: str, tallies: list[Tally]) -> list[int]:
        """It reaches the disk with the next turn. After a power cut, its hold lapses and is charged instead."""
        return await self._run("write", lambda db: _settle(db, account, hold_id, tallies))

    async def renew(self, account: str, hold_ids: list[str]) -> None:
        def work(db: Connection) -> None:
            rows = [(now_ms() + HOLD_MS, account, hold_id) for hold_id in hold_ids]
            db.executemany("UPDATE holds SET until_ms = ? WHERE account = ? AND id = ?", rows)
            _live_holds(db, account)

        await self._run("write", work)

    async def count_request(self, account: str) -> tuple[int, int]:
        query = (
            "INSERT INTO rates VALUES (:account, 1, :until) ON CONFLICT DO UPDATE SET "
            "count = 1 + count * (until_ms > :now), "
            "until_ms = iif(until_ms > :now, until_ms, :until) RETURNING count, until_ms - :now"
        )
        values = {"account": account, "now": now_ms(), "until": now_ms() + MINUTE_MS}
        ((count, left_ms),) = await self._run("write", lambda db: db.execute(query, values).fetchall())
        return count, left_ms

    async def read(self, account: str, first_book: str, last_book: str) -> list[Tally]:
        await self.renew(account, [])
        query = f"SELECT book, name, {', '.join(_COLUMNS)} FROM counters WHERE account = ? AND book BETWEEN ? AND ?"
        rows = await self._run("read", lambda db: db.execute(query, (account, first_book, last_book)).fetchall())
        return [Tally(row[0], row[1], row[2:]) for row in rows]

    async def accounts(self) -> list[str]:
        query = "SELECT DISTINCT account FROM counters UNION SELECT account FROM holds"
        return await self._run("read", lambda db: [account for (account,) in db.execute(query)])


def forget_ended(db: Connection) -> None:
    db.execute("DELETE FROM ended WHERE until_ms <= ?", (now_ms(),))


def _live_holds(db: Connection, account: str) -> list[tuple[int, Hold]]:
    live, now = [], now_ms()
    for amount, packed, until_ms in db.execute(
        "SELECT amount, hold, until_ms FROM holds WHERE account = ?", (account,)
    ).fetchall():
        hold = _decode(packed)
        if until_ms > now:
            live.append((amount, hold))
        else:
            db.execute("DELETE FROM holds WHERE account = ? AND id = ?", (account, hold.id))
            db.execute("INSERT OR REPLACE INTO ended VALUES (?, ?, ?, ?)", (hold.id, amount, packed, now + SETTLED_MS))
            _add(db, account, [Tally(*counter, (amount,)) for counter in hold.counters])
    return live


def _reserve(db: Connection, account: str, hold: Hold) -> Grant:
    amount = hold.most
    if hold.limits:
        live, lefts, frees = _live_holds(db, account), [], []
        for granted, other in live:
            if other.id == hold.id:
                return Grant(Refusal.NONE, granted)
        for book, name, most in hold.limits:
            lefts.append(most - (db.execute(_TOTAL, (account, book, name)).fetchone() or (0,))[0])
            frees.append(lefts[-1] - sum([granted for granted, other in live if (book, name) in other.counters]))
        left, free = min(lefts), min(frees)
        if left < hold.least:
            return Grant(Refusal.FULL, lefts.index(left))
        if free < min(hold.decent, left):
            return Grant(Refusal.BUSY, 0)
        amount = hold.most if hold.most <= free else min(free, max(hold.decent, free // 2))
    db.execute(
        "INSERT OR IGNORE INTO holds VALUES (?, ?, ?, ?, ?)",
        (account, hold.id, amount, _encode(hold), now_ms() + HOLD_MS),
    )
    return Grant(Refusal.NONE, amount)


def _settle(db: Connection, account: str, hold_id: str, tallies: list[Tally]) -> list[int]:
    if not db.execute("DELETE FROM holds WHERE account = ? AND id = ?", (account, hold_id)).rowcount:
        ended: Any = db.execute("SELECT amount, lapsed FROM ended WHERE id = ?", (hold_id,)).fetchone()
        if ended and ended[1] is None:
            return []
        if ended:
            _add(db, account, [Tally(*counter, (-ended[0],)) for counter in _decode(ended[1]).counters])
    db.execute("INSERT OR REPLACE INTO ended VALUES (?, 0, NULL, ?)", (hold_id, now_ms() + SETTLED_MS))
    return _add(db, account, tallies)


def _add(db: Connection, account: str, tallies: list[Tally]) -> list[int]:
    """Gives the new total of each."""
    db.executemany(
        _ADD, [(account, book, name, *amounts, *_PADDING[len(amounts) :]) for book, name, amounts in tallies]
    )
    return [db.execute(_TOTAL, (account, book, name)).fetchone()[0] for book, name, _ in tallies]
