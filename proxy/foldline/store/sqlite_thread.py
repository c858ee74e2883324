"""The one thread that writes to a SQLite connection.

Jobs that queue up while it is busy share a transaction, and so one flush to disk.
"""

import asyncio
import queue
import sqlite3
import threading
from collections.abc import Callable
from typing import Any, Literal, TypeVar

from msgspec import Struct

from foldline.errors import StoreError

T = TypeVar("T")

# "write" survives the death of the process, "durable" a power cut too; "alone" runs outside any transaction.
Mode = Literal["read", "write", "durable", "alone"]


class _Job(Struct, eq=False):
    mode: Mode
    work: Callable[[sqlite3.Connection], Any]
    future: asyncio.Future[Any]


class SqliteThread:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._durable: bool | None = None
        self._busy = threading.Lock()
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[list[_Job | None]] = queue.SimpleQueue()
        self._gathered: list[_Job | None] = []
        self._thread = threading.Thread(target=self._serve, name="sqlite", daemon=True)
        self._thread.start()

    def run(self, mode: Mode, work: Callable[[sqlite3.Connection], T]) -> asyncio.Future[T]:
        future = self._loop.create_future()
        if not self._gathered:
            self._loop.call_soon(self._hand_over)
        self._gathered.append(_Job(mode, work, future))
        return future

    def peek(self, work: Callable[[sqlite3.Connection], T]) -> T | None:
        """Run one small read right here, if the thread is idle. In WAL mode a read waits for no writer."""
        if not self._busy.acquire(blocking=False):
            return None
        try:
            return work(self._db)
        except sqlite3.Error:
            return None
        finally:
            self._busy.release()

    async def stop(self) -> None:
        self._hand_over()
        self._jobs.put([None])
        await asyncio.to_thread(self._thread.join)

    def _hand_over(self) -> None:
        """A turn's charge and its commit come in one pass of the event loop, and so share a transaction."""
        gathered, self._gathered = self._gathered, []
        self._jobs.put(gathered)

    def _serve(self) -> None:
        running = True
        while running:
            waiting = self._jobs.get()
            while not self._jobs.empty():
                waiting += self._jobs.get()
            running = None not in waiting
            if shared := [job for job in waiting if job and job.mode != "alone"]:
                self._run(shared)
            for job in waiting:
                if job and job.mode == "alone":
                    self._run([job])
        self._db.close()

    def _run(self, jobs: list[_Job]) -> None:
        try:
            with self._busy:
                results = self._transact(jobs)
        except Exception as error:
            busy = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
            if len(jobs) > 1 and not busy:  # One job's fault must not fail its neighbours.
                for job in jobs:
                    self._run([job])
                return
            failure = StoreError(f"The SQLite store failed: {error}.") if isinstance(error, sqlite3.Error) else error
            results = [failure] * len(jobs)
        self._loop.call_soon_threadsafe(_settle, jobs, results)

    def _transact(self, jobs: list[_Job]) -> list[Any]:
        db, modes = self._db, {job.mode for job in jobs}
        if "alone" in modes:
            return [jobs[0].work(db)]
        writes, durable = modes != {"read"}, "durable" in modes
        if writes and durable != self._durable:
            db.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
            self._durable = durable
        with db:
            db.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            return [job.work(db) for job in jobs]


def _settle(jobs: list[_Job], results: list[Any]) -> None:
    for job, result in zip(jobs, results, strict=True):
        if job.future.cancelled():
            continue
        if isinstance(result, Exception):
            job.future.set_exception(result)
        else:
            job.future.set_result(result)
