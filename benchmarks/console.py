"""Time the console in Chromium, from loading its address to the page being drawn. Linux only.

    python -m benchmarks.console

"First" is on a server that has just started, and so has nothing cached; "again" is the median of the next five.
"""

import asyncio
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import proxies
from benchmarks.recall import prose
from tests.support.browser import chromium
from tests.support.processes import RedisServer, free_port, run
from tests.support.talk import assistant, user

_DRAWN = """selector => new Promise(done => {
    const look = () => document.querySelector(selector) ? done() : requestAnimationFrame(look);
    look();
})"""


async def fill(how, folder, model, store, size):
    lines = "\n".join(json.dumps({"id": f"c{n}", "messages": [user(prose(9)), assistant("Yes.")]}) for n in range(size))
    await run(folder, "conversations", "import", "--store", store, "--key", "k", stdin=lines.encode())
    async with proxies.running(how, folder, model) as proxy:
        for _ in range(size // 2):
            await proxy.say(user(prose(60)), id="long", headers={"X-Foldline-Budget": "8000"})


async def ms_to_show(browser, proxy, place, selector):
    page = await browser.new_page()
    await page.add_init_script("sessionStorage.setItem('key', 'k')")
    began = time.perf_counter()
    await page.goto(f"{proxy.origin}/ui#/{place}", wait_until="commit")
    await page.evaluate(_DRAWN, selector)
    took = 1000 * (time.perf_counter() - began)
    await page.context.close()
    return round(took)


async def main():
    port, pages = (
        free_port(),
        {"list": ("conversations", "tbody tr"), "conversation": ("conversations?id=long", ".plot path")},
    )
    model = f"http://127.0.0.1:{port}"
    with (
        tempfile.TemporaryDirectory() as name,
        proxies.process([sys.executable, "-m", "benchmarks.instant_model", port]),
        RedisServer(name, "--save", "") as redis,
    ):
        async with chromium() as browser:
            for label in ("SQLite", "Redis"):
                for size in (100, 10_000):
                    redis.client.flushall()
                    how = proxies.foldline(store := Path(name, f"{size}.db") if label == "SQLite" else redis.url)
                    await fill(how, Path(name), model, store, size)
                    async with proxies.running(how, Path(name), model) as proxy:
                        await ms_to_show(browser, proxy, "tasks", ".empty")  # The browser's own first page is slow.
                        for page, target in pages.items():
                            first, *again = [await ms_to_show(browser, proxy, *target) for _ in range(6)]
                            print(f"{label}, {page} of {size:,}: first {first} ms, again {statistics.median(again)} ms")


if __name__ == "__main__":
    asyncio.run(main())
