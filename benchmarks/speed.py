"""Processor time a request, beside peers in the same run. Linux only.

    python -m benchmarks.speed [--litellm PROGRAM] [--awecompress PROGRAM]

A conversation is warm and grows by a turn with each request. Small ones are begun afresh every few turns, outside the
timing, so that they stay near their size. The time is the proxy's own, with its threads and background work; Redis's
is given beside it.
"""

import asyncio
import itertools
import json
import statistics
from contextlib import AsyncExitStack

from benchmarks import proxies
from benchmarks.instant_model import REPLY
from tests.support.apis import APIS
from tests.support.talk import assistant, user, words

MESSAGE_TOKENS = 200
ROUNDS = 3
# Messages at the start, turns in a conversation, conversations in a round, and how the client talks.
# The new-turn cases have a budget that both outgrow, so that their prompts are alike.
CASES = {
    "200": (1, 4, 40, {}),
    "20k": (101, 10, 10, {}),
    "200k": (1001, 40, 1, {}),
    "stream": (1, 4, 15, {"stream": True}),
    "new turn, 100 stored": (101, 30, 4, {"resend": False, "budget": 16_000}),
    "new turn, 10,000 stored": (10_001, 120, 1, {"resend": False, "budget": 16_000}),
}
CASES |= {
    f"{name}, {api}": (*CASES[name][:3], {**CASES[name][3], "api": api})
    for api in ("responses", "messages")
    for name in ("200", "20k", "200k", "stream")
}
_serial = itertools.count()


class Conversation:
    def __init__(self, proxy, messages, stream=False, resend=True, budget=None, api="chat"):
        self._path, self._field = f"/v1{APIS[api].path}", "input" if api == "responses" else "messages"
        self._headers = {"X-Foldline-Budget": str(budget)} if budget else {}
        self._proxy, self._stream, self._resend, self._id = proxy, stream, resend, f"c{next(_serial)}"
        roles = itertools.cycle((user, assistant))
        self._sent = [json.dumps(next(roles)(words(MESSAGE_TOKENS, next(_serial)))) for _ in range(messages - 1)]

    async def turn(self):
        self._sent.append(json.dumps(user(words(MESSAGE_TOKENS, next(_serial)))))
        body = f'{{"model": "m", "stream": {json.dumps(self._stream)}, "{self._field}": [{", ".join(self._sent)}]}}'
        served = await self._proxy.send("POST", self._path, body, id=self._id, key=proxies.KEY, headers=self._headers)
        assert served.status == 200, served.raw
        self._sent = [*self._sent, json.dumps(assistant(REPLY))] if self._resend else []


async def ms_a_request(proxy, case, redis):
    messages, turns, count, manner = CASES[case]
    conversations = [Conversation(proxy, messages, **manner) for _ in range(count)]
    for conversation in conversations:
        await conversation.turn()
    await asyncio.sleep(0.2)
    before = proxy.processor_s(), redis_s(redis)
    for conversation in conversations:
        for _ in range(turns):
            await conversation.turn()
    await asyncio.sleep(0.05)
    return [
        1000 * (after - then) / (turns * count)
        for after, then in zip((proxy.processor_s(), redis_s(redis)), before, strict=True)
    ]


def redis_s(redis):
    used = redis.client.info("cpu")
    return used["used_cpu_sys"] + used["used_cpu_user"]


async def main(arguments):
    with proxies.bench() as bench:
        entrants = {f"Foldline, {name}": proxies.foldline(store) for name, store in bench.stores().items()}
        entrants |= {f"capped, {name}": proxies.foldline(store, True) for name, store in bench.stores("capped").items()}
        async with AsyncExitStack() as stack:
            started = {
                name: await stack.enter_async_context(bench.running(how))
                for name, how in (entrants | proxies.peers_from(arguments)).items()
            }
            columns = {
                name: {"start to first reply, s": proxy.start_s, "idle memory, MB": proxy.memory_mb()}
                for name, proxy in started.items()
            } | {"Redis itself": {}}
            for case in getattr(arguments, "case", None) or CASES:
                takers = {name: proxy for name, proxy in started.items() if "," not in case or "Foldline" in name}
                rounds = [
                    {name: await ms_a_request(proxy, case, bench.redis) for name, proxy in takers.items()}
                    for _ in range(ROUNDS)
                ]
                for name in takers:
                    columns[name][case] = statistics.median(each[name][0] for each in rounds)
                columns["Redis itself"][case] = statistics.median(each["Foldline, Redis"][1] for each in rounds)
        proxies.show("ms a request", columns)


if __name__ == "__main__":
    parser = proxies.parser(__doc__)
    parser.add_argument("--case", action="append", choices=CASES, help="run only these")
    asyncio.run(main(parser.parse_args()))
