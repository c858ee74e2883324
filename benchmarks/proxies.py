"""Starts Foldline and its peers in front of a loopback model, and reads what their processes use."""

import argparse
import asyncio
import os
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import psutil
from rich.console import Console
from rich.table import Table

from tests.support.processes import RedisServer, environment, free_port
from tests.support.talk import Client, user

BUDGET = 60_000  # Where awecompress compacts.
KEY = "sk-benchmark"
_CAPPED = {
    "FOLDLINE_TEAMS": f"[{{name: a, keys: [{KEY}], cap: {{usd: 1000000, per: month}}}}]",
    "FOLDLINE_MODELS": "[{name: m, price: {input: 1, output: 5}, window: 1000000}]",
}


@contextmanager
def process(command, **options):
    started = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        yield psutil.Process(started.pid)
    finally:
        for child in psutil.Process(started.pid).children(recursive=True):
            child.kill()
        started.kill()
        started.wait()


@dataclass
class Bench:
    """A folder, an instant model and a Redis server."""

    folder: Path
    model: str
    redis: RedisServer

    def stores(self, name="store"):
        self.redis.client.flushall()
        return {"SQLite": self.folder / f"{name}.db", "Redis": self.redis.url}

    def running(self, how):
        return running(how, self.folder, self.model)


@contextmanager
def bench():
    port = free_port()
    with (
        tempfile.TemporaryDirectory() as name,
        process([sys.executable, "-m", "benchmarks.instant_model", port]),
        RedisServer(name, "--save", "") as redis,
    ):
        time.sleep(2)  # So that the model's own start is not timed.
        yield Bench(Path(name), f"http://127.0.0.1:{port}", redis)


def peers_from(arguments):
    named = {"LiteLLM": (litellm, arguments.litellm), "awecompress": (awecompress, arguments.awecompress)}
    return {name: how(program) for name, (how, program) in named.items() if program}


def parser(about):
    made = argparse.ArgumentParser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    made.add_argument("--litellm", help="the litellm program of an environment with litellm[proxy]")
    made.add_argument("--awecompress", help="the awecompress program")
    return made


def show(heading, columns):
    """`columns` holds each column's figures by row."""
    table = Table(heading, *columns, box=None)
    for row in dict.fromkeys(row for column in columns.values() for row in column):
        figures = [column.get(row) for column in columns.values()]
        table.add_row(row, *("" if it is None else f"{it:,.0f}" if it >= 100 else f"{it:.2f}" for it in figures))
    Console(width=170).print(table, "")


def foldline(store, capped=False, **variables):
    def command(folder, port, model):
        flags = ["--port", port, "--upstream", f"{model}/v1", "--store", store, "--budget", BUDGET]
        return [sys.executable, "-m", "foldline", "serve", *flags], environment(
            folder, **variables, **(_CAPPED if capped else {})
        )

    return command


def litellm(program):
    def command(folder, port, model):
        route = f"{{model_name: m, litellm_params: {{model: openai/m, api_base: '{model}/v1', api_key: none}}}}"
        (config := folder / "litellm.yaml").write_text(f"model_list: [{route}]\n")
        offline = {
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
            "LITELLM_MODE": "PRODUCTION",
        }
        flags = ["--config", config, "--host", "127.0.0.1", "--port", port, "--num_workers", 1]
        return [program, *flags], {**os.environ, **offline, "LITELLM_MASTER_KEY": KEY}

    return command


def awecompress(program):
    def command(folder, port, model):
        return [program, "serve", "--port", port, "--upstream", model], {**os.environ, "HOME": str(folder)}

    return command


class Proxy(Client):
    def processor_s(self):
        """With its threads and child processes."""
        return sum(
            time.clock_gettime((~member.pid << 3) | 2) for member in self._family()
        )  # Linux's clock for a process.

    async def ms_of(self, work, times=1, settle_s=0.05):
        """Processor time each of `times`, with the background work that follows."""
        before = self.processor_s()
        for turn in range(times):
            await work(turn)
        await asyncio.sleep(settle_s)
        return 1000 * (self.processor_s() - before) / times

    def memory_mb(self):
        return sum(member.memory_info().rss for member in self._family()) / 1e6

    def _family(self):
        return [self.process, *self.process.children(recursive=True)]


@asynccontextmanager
async def running(describe, folder, model):
    port = free_port()
    command, variables = describe(folder, port, model)
    proxy, began = Proxy(f"http://127.0.0.1:{port}"), time.perf_counter()
    with process(command, env=variables, cwd=folder) as proxy.process:
        async with proxy.http:
            async with asyncio.timeout(120):
                while True:
                    with suppress(aiohttp.ClientError):
                        if (await proxy.say(user("Hello"), id="first", key=KEY)).status == 200:
                            break
                    await asyncio.sleep(0.01)
            proxy.start_s = time.perf_counter() - began
            yield proxy
