"""Work that must not hold the event loop, or must outlive the request that began it."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from foldline import log
from foldline.errors import RequestError

T = TypeVar("T")

# Counting this many bytes takes about 2 ms; a hop to a thread takes a twentieth of that.
INLINE_BYTES = 32_768


async def off_loop(size_bytes: int, work: Callable[[], T]) -> T:
    """Run `work` here if its input is small, and on a thread otherwise.

    A thread gives way only between Python's own steps, so `work` should loop in Python, not in one `map`.
    """
    return work() if size_bytes <= INLINE_BYTES else await asyncio.to_thread(work)


class Background:
    """Holds tasks until they end, so that a stop can wait for them."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    async def finish(self, grace_s: float) -> None:
        """Wait for every task, and cancel those that are still running after `grace_s`."""
        try:
            async with asyncio.timeout(grace_s):
                while self._tasks:
                    await asyncio.wait(self._tasks)
        except TimeoutError:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, RequestError):
            log.warning("task_failed", code=error.code)
        elif error:
            log.crash("task_crashed", error)
