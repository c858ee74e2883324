"""Runs several workers on one listening socket, and replaces any that dies."""

import multiprocessing
import os
import signal
import socket
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from foldline import log
from foldline.errors import SetupError

_SHORTEST_LIFE_S = 3  # A worker that fails sooner cannot start, and nor could another.

Work = Callable[[socket.socket, bool], None]  # It is told whether it is the first.


def supervise(count: int, listener: socket.socket, work: Work) -> None:
    context, stopping = multiprocessing.get_context("fork"), False
    workers: dict[int, tuple[BaseProcess, float]] = {}

    def start(first: bool = False) -> None:
        worker = context.Process(target=_in_worker, args=(work, listener, first))
        worker.start()
        workers[worker.sentinel] = worker, time.monotonic()

    def stop(*_: object) -> None:
        nonlocal stopping
        stopping = True
        listener.close()
        for worker, _began in workers.values():
            worker.terminate()

    with tempfile.TemporaryDirectory(prefix="foldline-metrics-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"], failed = folder, False
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)
        for index in range(count):
            start(first=not index)
        while workers:
            for sentinel in set(workers).intersection(wait(list(workers))):
                worker, began = workers.pop(sentinel)
                worker.join()
                if not stopping and (worker.exitcode or 0) > 0 and time.monotonic() - began < _SHORTEST_LIFE_S:
                    failed = True
                    stop()
                elif not stopping:
                    log.warning("worker_replaced", exit_code=worker.exitcode)
                    start()
    if failed:
        raise SetupError("A worker could not start.")


def _in_worker(work: Work, listener: socket.socket, first: bool) -> None:
    os.setpgid(0, 0)  # Ctrl-C reaches it once, through its supervisor; a second signal would end it at once.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    try:
        work(listener, first)
    except SetupError as error:
        raise SystemExit(f"foldline: {error}") from None
