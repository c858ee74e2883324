"""Real Redis servers and real `foldline` processes, on free loopback ports."""

import asyncio
import os
import re
import shutil
import socket
import subprocess
import sys
import time

import pytest
import redis

from tests.support.talk import Client


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class RedisServer:
    def __init__(self, folder, *options):
        if not shutil.which("redis-server"):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("redis-server is not installed")
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis(port=self.port, retry=None)
        self._command = [
            "redis-server",
            *options,
            "--port",
            str(self.port),
            "--bind",
            "127.0.0.1",
            "--dir",
            str(folder),
        ]

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        for _ in range(1000):
            try:
                self.client.ping()
                return self
            except redis.RedisError:
                time.sleep(0.01)
        raise TimeoutError("redis-server did not start")

    def stop(self):
        self._process.kill()
        self._process.wait()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()
        self.client.close()


def environment(folder, **more):
    """The upstream is a closed loopback port unless a test gives another."""
    outer = {name: value for name, value in os.environ.items() if not name.startswith("FOLDLINE_")}
    return {**outer, "FOLDLINE_DATA_DIR": str(folder), "FOLDLINE_UPSTREAM": "http://127.0.0.1:9/v1", **more}


async def run(folder, *arguments, stdin=b"", **variables):
    """One `foldline` command, to its end."""
    command = [sys.executable, "-m", "foldline", *map(str, arguments)]
    env = environment(folder, **variables)
    return await asyncio.to_thread(subprocess.run, command, input=stdin, capture_output=True, env=env, timeout=90)


class Process(Client):
    """`foldline serve`."""

    @classmethod
    async def start(cls, folder, *arguments, **variables):
        log = folder / f"log-{time.monotonic_ns()}"
        with log.open("wb") as stderr:
            command = [sys.executable, "-m", "foldline", "serve", "--port", "0", *map(str, arguments)]
            process = await asyncio.create_subprocess_exec(
                *command, stdout=subprocess.PIPE, stderr=stderr, env=environment(folder, **variables)
            )
        banner = ""
        while "curl" not in banner:
            line = await process.stdout.readline()
            assert line, log.read_text()
            banner += line.decode()
        self = cls(re.search(r"http://[\d.]+:\d+", banner)[0])
        self.process, self.banner, self.log = process, banner, log
        return self

    async def kill(self):
        if self.process.returncode is None:
            self.process.kill()
        await self.process.wait()
        await self.close()
