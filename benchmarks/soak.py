"""Steady mixed load on a capped team, watching the proxy's memory; then what Redis holds for each message. Linux only.

    python -m benchmarks.soak [--minutes N]

Each conversation is 20 new turns of about 400 tokens, a third of them streamed, within a budget of 4,000.
"""

import argparse
import asyncio
import itertools
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import proxies
from benchmarks.recall import prose
from tests.support.processes import RedisServer, free_port
from tests.support.talk import user

CALLERS, TURNS = 16, 20
PAUSE_S = 0.03


async def talk(proxy, serials, until):
    while time.monotonic() < until:
        id, headers = f"c{next(serials)}", {"X-Foldline-Budget": "4000"}
        for turn in range(TURNS):
            served = await proxy.say(user(prose(130)), id=id, key=proxies.KEY, headers=headers, stream=turn % 3 == 0)
            assert served.status == 200, served.raw
            await asyncio.sleep(PAUSE_S)


async def main(arguments):
    port, serials = free_port(), itertools.count()
    with (
        tempfile.TemporaryDirectory() as name,
        proxies.process([sys.executable, "-m", "benchmarks.instant_model", port]),
        RedisServer(name, "--save", "") as redis,
    ):
        how = proxies.foldline(redis.url, capped=True)
        async with proxies.running(how, Path(name), f"http://127.0.0.1:{port}") as proxy:
            until = time.monotonic() + 60 * arguments.minutes
            talking = asyncio.gather(*(talk(proxy, serials, until) for _ in range(CALLERS)))
            for minute in range(1, arguments.minutes + 1):
                await asyncio.wait([talking], timeout=60)
                print(f"minute {minute}: {proxy.memory_mb():.0f} MB", flush=True)
            await talking
            sent = sum(len(str(row)) for row in await proxy.history("c0", key=proxies.KEY)) / (2 * TURNS)
        messages = 2 * TURNS * next(serials)
        held = redis.client.info("memory")["used_memory"] / messages
        print(f"{messages // 2:,} turns; Redis holds {held:,.0f} bytes for a message of {sent:,.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=int, default=10)
    asyncio.run(main(parser.parse_args()))
