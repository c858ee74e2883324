"""Many conversations at once, beside peers in the same run. Linux only.

    python -m benchmarks.load [--litellm PROGRAM] [--awecompress PROGRAM]

Callers take 1,000 resent conversations of 20,000 tokens in turn. Foldline's cache is set to hold a fifth of them, so
every turn is read from the store. The callers and the model share the machine with the proxy.
"""

import asyncio
import statistics
import time

from benchmarks import proxies
from benchmarks.speed import Conversation

CONVERSATIONS, CALLERS, CACHE_MB = 1000, 16, "32"


async def round_of(conversations):
    waiting, times = iter(conversations), []

    async def caller():
        for conversation in waiting:
            began = time.perf_counter()
            await conversation.turn()
            times.append(1000 * (time.perf_counter() - began))

    await asyncio.gather(*(caller() for _ in range(CALLERS)))
    return times


async def measure(proxy):
    conversations = [Conversation(proxy, 101) for _ in range(CONVERSATIONS)]
    await round_of(conversations)
    began, before = time.perf_counter(), proxy.processor_s()
    times = await round_of(conversations) + await round_of(conversations)
    return {
        "p50, ms": statistics.median(times),
        "p99, ms": statistics.quantiles(times, n=100)[98],
        "requests a second": len(times) / (time.perf_counter() - began),
        "processor ms a request": 1000 * (proxy.processor_s() - before) / len(times),
    }


async def main(arguments):
    columns = {}
    with proxies.bench() as bench:
        ours = {
            f"Foldline, {name}": proxies.foldline(it, FOLDLINE_CACHE_MB=CACHE_MB) for name, it in bench.stores().items()
        }
        for name, how in (ours | proxies.peers_from(arguments)).items():
            async with bench.running(how) as proxy:
                columns[name] = await measure(proxy)
    proxies.show(f"{CONVERSATIONS:,} conversations", columns)


if __name__ == "__main__":
    asyncio.run(main(proxies.parser(__doc__).parse_args()))
