"""Time the console in Chromium, from loading its address to the page being drawn. Linux only.

    python -m benchmarks.console

"First" is on a server that has just started, and so has nothing cached; "again" is the median of the next five.
"""

import asyncio
import json
import statistics
import time
from collections import defaultdict

from benchmarks import proxies
from benchmarks.recall import prose
from tests.support.browser import chromium
from tests.support.processes import run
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


async def main(_=None):
    pages = {"list": ("conversations", "tbody tr"), "conversation": ("conversations?id=long", ".plot path")}
    columns = defaultdict(dict)
    with proxies.bench() as bench:
        async with chromium() as browser:
            for size in (100, 10_000):
                for name, store in bench.stores(size).items():
                    await fill(how := proxies.foldline(store), bench.folder, bench.model, store, size)
                    async with bench.running(how) as proxy:
                        await ms_to_show(browser, proxy, "tasks", ".empty")  # The browser's own first page is slow.
                        for page, target in pages.items():
                            first, *again = [await ms_to_show(browser, proxy, *target) for _ in range(6)]
                            columns[f"{name}, first"][f"{page} of {size:,}"] = first
                            columns[f"{name}, again"][f"{page} of {size:,}"] = statistics.median(again)
    proxies.show("ms to open", columns)


if __name__ == "__main__":
    asyncio.run(main())
