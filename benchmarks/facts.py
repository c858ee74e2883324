"""Processor time a turn, by how many facts its user has. Linux only.

    python -m benchmarks.facts

Each turn is 200 tokens in a new or short conversation, matches some facts, and is queued for extraction. The model
calls that follow are in the background, and are counted too.
"""

import asyncio
import itertools
import json
import statistics

from benchmarks import proxies
from benchmarks.recall import prose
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


async def main(_=None):
    columns = {}
    with proxies.bench() as bench:
        for name, store in bench.stores().items():
            async with bench.running(proxies.foldline(store, FOLDLINE_FACTS="{delay: 200ms}")) as proxy:
                columns[name] = {
                    f"{facts:,} facts" if facts else "no user": ms for facts, ms in (await measure(proxy)).items()
                }
    proxies.show("ms a turn", columns)


if __name__ == "__main__":
    asyncio.run(main())
