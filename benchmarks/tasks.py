"""Time a claim, by how many tasks there are. Linux only.

    python -m benchmarks.tasks

All but 100 of the tasks wait for one that is held, and are older than those that can be claimed.
"""

import asyncio
import statistics
import time

from benchmarks import proxies

CLAIMS = 100


async def ms_a_claim(proxy, tasks):
    async def post(path="", **body):
        return (await proxy.post_json(f"/api/tasks{path}", body, key=f"owner-{tasks}")).json["task"]

    first = (await post(description="First"))["id"]
    await post("/claim", agent_id="a")
    for number in range(tasks):
        await post(description=f"Task {number}", depends_on=[first] * (number < tasks - CLAIMS))
    times = []
    for _ in range(CLAIMS):
        began = time.perf_counter()
        assert await post("/claim", agent_id="a")
        times.append(1000 * (time.perf_counter() - began))
    return round(statistics.mean(times), 2)


async def main(_=None):
    columns = {}
    with proxies.bench() as bench:
        for name, store in bench.stores().items():
            async with bench.running(proxies.foldline(store)) as proxy:
                columns[name] = {f"{tasks:,} tasks": await ms_a_claim(proxy, tasks) for tasks in (100, 10_000)}
    proxies.show("ms a claim", columns)


if __name__ == "__main__":
    asyncio.run(main())
