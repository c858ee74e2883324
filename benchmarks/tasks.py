"""Time a claim, by how many tasks there are. Linux only.

    python -m benchmarks.tasks

All but 100 of the tasks wait for one that is held, and are older than those that can be claimed.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import proxies
from tests.support.processes import RedisServer, free_port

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


async def main():
    port = free_port()
    with (
        tempfile.TemporaryDirectory() as name,
        proxies.process([sys.executable, "-m", "benchmarks.instant_model", port]),
        RedisServer(name, "--save", "") as redis,
    ):
        for label, store in (("SQLite", Path(name, "store.db")), ("Redis", redis.url)):
            async with proxies.running(proxies.foldline(store), Path(name), f"http://127.0.0.1:{port}") as proxy:
                print(
                    f"{label}, ms a claim by tasks:", {tasks: await ms_a_claim(proxy, tasks) for tasks in (100, 10_000)}
                )


if __name__ == "__main__":
    asyncio.run(main())
