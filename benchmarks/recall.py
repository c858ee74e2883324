"""What recall costs in time and memory. Linux only.

    python -m benchmarks.recall [--conversations N]

The text is drawn from 10,000 made-up words with a natural spread of frequencies, so the index is of a real size.
"""

import argparse
import asyncio
import itertools
import json
import random
import statistics
import time

from benchmarks import proxies
from benchmarks.instant_model import REPLY
from tests.support.talk import assistant, user

MESSAGE_WORDS = 130  # About 200 tokens.

_chance = random.Random(0)
_SYLLABLES = ["".join(letters) for letters in itertools.product("bcdfglmnprstv", "aeiou", ["", "n", "r"])]
_WORDS = ["".join(_chance.choices(_SYLLABLES, k=1 + (rank > 150) + (rank > 5000))) for rank in range(10_000)]
_SUMS = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def prose(words):
    return " ".join(_chance.choices(_WORDS, cum_weights=_SUMS, k=words)) + "."


def history(messages):
    return [role(prose(MESSAGE_WORDS)) for role in (user, assistant) * (messages // 2)]


def question(messages):
    rarest = sorted(_chance.choice(messages[: len(messages) // 2])["content"].split(), key=len)[-3:]
    return f"What did I say about {' '.join(rarest)}?".replace(".", "")


async def ask(proxy, sent, text, id="long", **headers):
    """`sent` is the history as JSON, ready to join."""
    body = f'{{"model": "m", "messages": [{sent}, {json.dumps(user(text))}]}}'
    served = await proxy.send("POST", "/v1/chat/completions", body, id=id, headers=headers)
    assert served.status == 200, served.raw
    return int(served["Recalled-Tokens"])


async def longest_stall_ms(proxy, work):
    task, longest = asyncio.create_task(work), 0
    while not task.done():
        began = time.perf_counter()
        await proxy.send("GET", "/healthz")
        longest = max(longest, time.perf_counter() - began)
    await task
    return round(1000 * longest, 1)


async def turns(proxy):
    messages = history(1000)
    sent = json.dumps(messages)[1:-1]
    await ask(proxy, sent, prose(MESSAGE_WORDS))
    print(
        "longest stall while the index is built, ms:",
        await longest_stall_ms(proxy, ask(proxy, sent, question(messages))),
    )
    times, recalled = {"ordinary": [], "recalling": []}, []
    for turn in range(240):
        kind = "recalling" if turn % 4 == 3 else "ordinary"
        text, before = question(messages) if kind == "recalling" else prose(MESSAGE_WORDS), proxy.processor_s()
        tokens = await ask(proxy, sent, text)
        await asyncio.sleep(0.01)
        times[kind].append(1000 * (proxy.processor_s() - before))
        assert bool(tokens) == (kind == "recalling")
        recalled.append(tokens)
        sent += f", {json.dumps(user(text))}, {json.dumps(assistant(REPLY))}"
    print("ms a turn:", {kind: round(statistics.median(each), 2) for kind, each in times.items()})
    print("tokens recalled:", statistics.median(filter(None, recalled)))


async def memory(proxy, conversations):
    messages = history(12)
    sent = json.dumps(messages)[1:-1]
    for done in range(1, conversations + 1):
        assert await ask(proxy, sent, question(messages), f"c{done}", **{"X-Foldline-Budget": "2000"})
        if done % (conversations // 5) == 0:
            print(f"MB after {done:,} conversations with an index: {proxy.memory_mb():.0f}", flush=True)


async def main(arguments):
    with proxies.bench() as bench:
        async with bench.running(proxies.foldline(bench.stores()["SQLite"])) as proxy:
            await turns(proxy)
            await memory(proxy, arguments.conversations)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--conversations", type=int, default=10_000)
    asyncio.run(main(parser.parse_args()))
