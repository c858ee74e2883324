"""Processor time a turn, by how many facts its user has. Linux only.

    python -m benchmarks.facts

Each turn is 200 tokens in a new or short conversation, matches some facts, and is queued for extraction. The model
calls that follow are in the background, and are counted too.
"""

import asyncio
import itertools
import json
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import proxies
from benchmarks.recall import prose
from tests.support.processes import RedisServer, free_port
from tests.support.talk import user

SIZES, TURNS, ROUNDS = (0, 1000, 10_000), 160, 3
_serials = itertools.count()


async def ms_a_turn(proxy, facts):
    headers, texts, first = (
        {"X-User-Id": f"u{facts}"} if facts else {},
        [prose(130) for _ in range(TURNS)],
        next(_serials),
    )
    before = proxy.processor_s()
    for turn, text in enumerate(texts):
        assert (await proxy.say(user(text), id=f"c{first}-{turn // 8}", headers=headers)).status == 200
    await asyncio.sleep(1)
    return 1000 * (proxy.processor_s() - before) / TURNS


async def measure(proxy):
    for facts in SIZES[1:]:
        lines = "\n".join(json.dumps({"text": f"{prose(8)} {number}"}) for number in range(facts))
        assert (await proxy.send("POST", f"/api/users/u{facts}/facts/import", lines)).json == {"imported": facts}
    rounds = [[await ms_a_turn(proxy, facts) for facts in SIZES] for _ in range(ROUNDS + 1)][1:]
    return {
        facts: round(statistics.median(each), 2) for facts, each in zip(SIZES, zip(*rounds, strict=True), strict=True)
    }


async def main():
    port = free_port()
    with (
        tempfile.TemporaryDirectory() as name,
        proxies.process([sys.executable, "-m", "benchmarks.instant_model", port]),
        RedisServer(name, "--save", "") as redis,
    ):
        for label, store in (("SQLite", Path(name, "store.db")), ("Redis", redis.url)):
            how = proxies.foldline(store, FOLDLINE_FACTS="{delay: 200ms}")
            async with proxies.running(how, Path(name), f"http://127.0.0.1:{port}") as proxy:
                print(f"{label}, ms a turn by facts:", await measure(proxy))


if __name__ == "__main__":
    asyncio.run(main())
