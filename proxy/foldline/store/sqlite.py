"""The store on one SQLite file, which several processes may share, or in memory."""

import sqlite3
from collections.abc import Callable
from pathlib import Path
from sqlite3 import Connection
from typing import TypeVar

from msgspec import Struct

from foldline.errors import SetupError, StoreError
from foldline.store import sqlite_counters
from foldline.store.counters import Counters
from foldline.store.interface import FORMAT, LEASE_MS, Cursor, Key, Outcome, Page, Row, Write, check_format, now_ms
from foldline.store.sqlite_thread import Mode, SqliteThread

T = TypeVar("T")

_APPLICATION_ID = int.from_bytes(b"Fold")
_COVER = -1  # The cover is an entry at this position, so that a commit's small update does not rewrite it.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS logs (
    id INTEGER PRIMARY KEY, space TEXT NOT NULL, owner TEXT NOT NULL, name TEXT NOT NULL,
    length INTEGER NOT NULL, stamp BLOB NOT NULL, bookmark INTEGER NOT NULL, state BLOB NOT NULL,
    listed_ms INTEGER, expires_ms INTEGER, UNIQUE (space, name, owner));
CREATE INDEX IF NOT EXISTS logs_by_owner ON logs (space, owner, listed_ms);
CREATE INDEX IF NOT EXISTS logs_by_time ON logs (space, listed_ms);
CREATE INDEX IF NOT EXISTS logs_by_expiry ON logs (expires_ms) WHERE expires_ms IS NOT NULL;
CREATE TABLE IF NOT EXISTS entries (place INTEGER PRIMARY KEY, stamp BLOB NOT NULL, data BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS leases (
    space TEXT, owner TEXT, name TEXT, token BLOB NOT NULL, expires_ms INTEGER NOT NULL,
    PRIMARY KEY (space, owner, name)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS aliases (
    space TEXT, owner TEXT, name TEXT, log INTEGER NOT NULL, PRIMARY KEY (space, owner, name)) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS aliases_by_log ON aliases (log);
{sqlite_counters.SCHEMA}
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_IS_KEY = "space = ? AND owner = ? AND name = ?"
_IS_LIVE = "(expires_ms IS NULL OR expires_ms > ?)"
_FIND = f"SELECT id, length, stamp, bookmark, state, expires_ms FROM logs WHERE {_IS_KEY} AND {_IS_LIVE}"
_RELIST = """
UPDATE logs SET (listed_ms, expires_ms) = (?, ?) WHERE id = ? AND NOT (? AND id IS (
    SELECT id FROM logs WHERE space = ? AND listed_ms IS NOT NULL ORDER BY listed_ms DESC, id DESC LIMIT 1))
"""


class _Log(Struct):
    id: int
    length: int
    stamp: bytes
    bookmark: int
    state: bytes
    expires_ms: int | None


class SqliteStore:
    def __init__(self, path: Path | None) -> None:
        self.label = f"SQLite at {path}" if path else "memory (lost at exit)"
        self.counters: Counters = sqlite_counters.SqliteCounters(self._run)
        self._path = path
        self._thread: SqliteThread | None = None

    async def check(self) -> None:
        await self._run("read", lambda db: db.execute("SELECT 1 FROM logs LIMIT 1").fetchall())

    async def open(self, key: Key, cursor: Cursor, lease: bytes = b"", ttl_ms: int = 0) -> Page:
        if self._thread and not (lease or ttl_ms):
            log = self._thread.peek(lambda db: _find(db, key))
            if log and (log.length, log.stamp) == cursor:
                return Page(cursor, True, False, [])
        return await self._run("write" if lease or ttl_ms else "read", lambda db: _open(db, key, cursor, lease, ttl_ms))

    async def read(self, key: Key, cursor: Cursor, start: int, stop: int) -> list[bytes] | None:
        def work(db: Connection) -> list[bytes] | None:
            log = _find(db, key)
            return _entries(db, log, start, stop) if log and _follows(db, log, cursor) else None

        return await self._run("read", work)

    async def commit(self, key: Key, cursor: Cursor, write: Write, lease: bytes = b"") -> Outcome:
        outcome = await self._run("durable", lambda db: _commit(db, key, cursor, write, lease))
        if write.restarts:
            await self._empty_journal()
        return outcome

    async def renew(self, key: Key, lease: bytes) -> None:
        def work(db: Connection) -> None:
            if _holder(db, key) == lease:
                _hold(db, key, lease)

        await self._run("write", work)

    async def release(self, key: Key, lease: bytes) -> None:
        await self._run("write", lambda db: _release(db, key, lease))

    async def rows(self, space: str, owner: str | None, offset: int, limit: int) -> list[Row]:
        mine, owners = ("", ()) if owner is None else ("AND owner = ?", (owner,))
        query = (
            f"SELECT owner, name, state FROM logs WHERE space = ? {mine} AND listed_ms IS NOT NULL AND {_IS_LIVE} "
            "ORDER BY listed_ms DESC, id DESC LIMIT ? OFFSET ?"
        )
        found = await self._run(
            "read", lambda db: db.execute(query, (space, *owners, now_ms(), limit, offset)).fetchall()
        )
        return [Row(Key(space, whose, name), state) for whose, name, state in found]

    async def owners(self, space: str, name: str) -> list[str]:
        query = f"SELECT owner FROM logs WHERE space = ? AND name = ? AND +listed_ms IS NOT NULL AND {_IS_LIVE}"
        return await self._run("read", lambda db: [owner for (owner,) in db.execute(query, (space, name, now_ms()))])

    async def resolve(self, alias: Key) -> str | None:
        query = f"SELECT name FROM logs WHERE id = (SELECT log FROM aliases WHERE {_IS_KEY})"
        row = await self._run("read", lambda db: db.execute(query, alias).fetchone())
        return str(row[0]) if row else None

    async def delete(self, key: Key, cursor: Cursor | None = None) -> bool:
        def work(db: Connection) -> bool:
            log = _find(db, key)
            return log is not None and cursor in (None, (log.length, log.stamp)) and bool(_erase(db, _IS_KEY, key))

        existed = await self._run("durable", work)
        await self._empty_journal()
        return existed

    async def sweep(self) -> None:
        due = "id IN (SELECT id FROM logs WHERE expires_ms <= ? LIMIT 20)"
        swept = False
        while await self._run("write", lambda db: _erase(db, due, (now_ms(),))):
            swept = True
        await self._run(
            "write", lambda db: db.execute("DELETE FROM leases WHERE expires_ms <= ?", (now_ms(),)).rowcount
        )
        await self._run("write", sqlite_counters.forget_ended)
        if swept:
            await self._empty_journal()

    async def hazards(self) -> list[str]:
        return []

    async def close(self) -> None:
        if self._thread:
            await self._thread.stop()
            self._thread = None

    async def _empty_journal(self) -> None:
        """Deleted text would otherwise linger in the write-ahead log."""
        await self._run("alone", lambda db: db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall())

    async def _run(self, mode: Mode, work: Callable[[Connection], T]) -> T:
        if self._thread is None:
            self._thread = SqliteThread(self._connect())
        return await self._thread.run(mode, work)

    def _connect(self) -> Connection:
        try:
            if self._path:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._path.touch(mode=0o600)  # SQLite gives its side files the same mode.
            db = sqlite3.connect(self._path or ":memory:", timeout=5, isolation_level=None, check_same_thread=False)
            version, application, tables = db.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version, pragma_application_id"
            ).fetchone()
            if tables and application != _APPLICATION_ID:
                raise SetupError(f"{self._path} is another program's database. Give Foldline a file of its own.")
            check_format(version, self.label)
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON;" + ("" if version else _SCHEMA))
        except (OSError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise StoreError(f"{self.label} is locked by another process.") from error
            raise SetupError(f"Cannot open {self.label}: {error}. Set `store` to a file that you can write.") from error
        return db


def _place(log_id: int, position: int) -> int:
    """One integer for both, so that entries need no index, and a commit writes a page less."""
    return (log_id << 32) + position


def _find(db: Connection, key: Key) -> _Log | None:
    row = db.execute(_FIND, (*key, now_ms())).fetchone()
    return _Log(*row) if row else None


def _stamp_at(db: Connection, log: _Log, position: int) -> bytes | None:
    if position >= log.length - 1:
        return log.stamp if position < log.length else None
    row = db.execute("SELECT stamp FROM entries WHERE place = ?", (_place(log.id, position),)).fetchone()
    return bytes(row[0])


def _follows(db: Connection, log: _Log, cursor: Cursor) -> bool:
    return cursor.length == 0 or _stamp_at(db, log, cursor.length - 1) == cursor.stamp


def _entries(db: Connection, log: _Log, start: int, stop: int) -> list[bytes]:
    query = "SELECT data FROM entries WHERE place >= ? AND place < ? ORDER BY place"
    return [data for (data,) in db.execute(query, (_place(log.id, start), _place(log.id, stop)))]


def _holder(db: Connection, key: Key) -> bytes | None:
    row = db.execute(f"SELECT token FROM leases WHERE {_IS_KEY} AND expires_ms > ?", (*key, now_ms())).fetchone()
    return bytes(row[0]) if row else None


def _hold(db: Connection, key: Key, lease: bytes) -> None:
    now = now_ms()
    until = now + LEASE_MS
    db.execute("INSERT OR REPLACE INTO leases VALUES (?, ?, ?, ?, ?)", (*key, lease, until))
    db.execute(
        f"UPDATE logs SET expires_ms = ? WHERE {_IS_KEY} AND expires_ms BETWEEN ? AND ?", (until, *key, now + 1, until)
    )


def _release(db: Connection, key: Key, lease: bytes) -> None:
    db.execute(f"DELETE FROM leases WHERE {_IS_KEY} AND token = ?", (*key, lease))


def _erase(db: Connection, condition: str, values: tuple[object, ...]) -> int:
    erased = db.execute(f"SELECT id FROM logs WHERE {condition}", values).fetchall()
    places = [(_place(log_id, _COVER), _place(log_id + 1, _COVER)) for (log_id,) in erased]
    db.executemany("DELETE FROM entries WHERE place >= ? AND place < ?", places)
    db.executemany("DELETE FROM aliases WHERE log = ?", erased)
    db.executemany("DELETE FROM logs WHERE id = ?", erased)
    return len(erased)


def _open(db: Connection, key: Key, cursor: Cursor, lease: bytes, ttl_ms: int) -> Page:
    log = _find(db, key)
    if log and ttl_ms and log.expires_ms:
        db.execute("UPDATE logs SET expires_ms = max(expires_ms, ?) WHERE id = ?", (now_ms() + ttl_ms, log.id))
    leased = bool(lease) and _holder(db, key) in (None, lease)
    if leased:
        _hold(db, key, lease)
    if log is None:
        return Page(Cursor(), cursor.length == 0, leased, [])
    if (log.length, log.stamp) == cursor:
        return Page(cursor, True, leased, [])
    follows = _follows(db, log, cursor)
    entries = _entries(db, log, cursor.length if follows and cursor.length else log.bookmark, log.length)
    cover = b"".join(_entries(db, log, _COVER, 0))
    return Page(Cursor(log.length, log.stamp), follows, leased, entries, log.state, cover)


def _commit(db: Connection, key: Key, cursor: Cursor, write: Write, lease: bytes) -> Outcome:
    log, start = _find(db, key), 0 if write.restarts else cursor.length
    if log and _stamp_at(db, log, start) == write.stamp:
        return Outcome.DONE
    moved = cursor != ((log.length, log.stamp) if log else Cursor())
    if lease and (holder := _holder(db, key)) != lease and (holder or moved):
        return Outcome.LEASE_LOST
    if moved:
        return Outcome.MOVED
    now = now_ms()
    values = (
        start + len(write.entries),
        write.stamp,
        write.bookmark,
        write.state,
        now if write.listed else None,
        now + write.ttl_ms if write.ttl_ms else None,
    )
    if log and not write.restarts:
        log_id = log.id
        db.execute(
            "UPDATE logs SET (length, stamp, bookmark, state) = (?, ?, ?, ?) WHERE id = ?", (*values[:4], log_id)
        )
        # These two are indexed, so each change writes more pages. The log that heads its list can keep its place.
        may_keep = write.listed and not (write.ttl_ms or log.expires_ms)
        db.execute(_RELIST, (*values[4:], log_id, may_keep, key.space))
    else:
        _erase(db, _IS_KEY, key)  # An expired log may still have the name.
        log_id = db.execute("INSERT INTO logs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", (*key, *values)).lastrowid or 0
    rows = [(_place(log_id, position), write.stamp, data) for position, data in enumerate(write.entries, start)]
    if write.aliases:
        names = [(key.space, key.owner, alias, log_id) for alias in write.aliases]
        db.executemany("INSERT OR REPLACE INTO aliases VALUES (?, ?, ?, ?)", names)
    if write.cover is not None:
        rows.append((_place(log_id, _COVER), write.stamp, write.cover))
    db.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)
    if lease:
        _release(db, key, lease)
    return Outcome.DONE
