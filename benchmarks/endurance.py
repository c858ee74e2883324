"""Plays recorded conversations through a real `foldline serve`, and checks the promises.

    python -m benchmarks.endurance FILE --budget N [--redis] [--new-turns] [--slow-summariser]

FILE is JSON Lines of {"id", "messages"}. Every prompt must be within budget and valid. The server is killed with
SIGKILL half-way through and at the end, and every history must then read back whole. With --slow-summariser nothing
is killed half-way, each summary call takes as long as two turns, and the turns that waited for one are counted.
"""

import argparse
import asyncio
import json
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from foldline.cli.lines import numbered_lines
from tests.support.model import Model
from tests.support.processes import Process, RedisServer
from tests.support.strictness import INSTRUCTIONS, fault_in
from tests.support.talk import words

TURN_S = 0.1
AT_ONCE = 4


async def play(proxy, conversation, start, stop, new_turns, replies):
    messages = conversation["messages"]
    answers = [at for at, message in enumerate(messages) if message["role"] == "assistant" and at]
    for number in range(int(start * len(answers)), int(stop * len(answers))):
        at, since = answers[number], answers[number - 1] + 1 if new_turns and number else 0
        replies[conversation["id"]] = messages[at]
        served = await proxy.say(
            *messages[since:at], id=conversation["id"], headers={"X-Recording": conversation["id"]}
        )
        assert served.status == 200, served.raw
    return [message for message in messages[: answers[-1] + 1] if message["role"] not in INSTRUCTIONS]


async def main(arguments):
    conversations = [json.loads(line) for _, line in numbered_lines(arguments.file)]
    pause_s, replies, turnstile = TURN_S * arguments.slow_summariser, {}, asyncio.Semaphore(AT_ONCE)

    async def play_all(proxy, start, stop):
        async def one(conversation):
            async with turnstile:
                return await play(proxy, conversation, start, stop, arguments.new_turns, replies)

        return await asyncio.gather(*map(one, conversations))

    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = await stack.enter_async_context(Model())
        model.strict = False
        model.answer = lambda call: asyncio.sleep(pause_s, replies[call.headers["X-Recording"]])
        model.summarise = lambda call: asyncio.sleep(2 * pause_s, words(min(max(call.tokens // 10, 50), 1000)))
        store = stack.enter_context(RedisServer(folder)).url if arguments.redis else folder / "store.db"

        async def start():
            proxy = await Process.start(folder, "--upstream", model.url, "--store", store, "--budget", arguments.budget)
            stack.push_async_callback(proxy.kill)
            return proxy

        for stretch in [(0, 1)] if arguments.slow_summariser else [(0, 0.5), (0.5, 1)]:
            histories = await play_all(proxy := await start(), *stretch)
            await proxy.kill()
        waited, proxy = proxy.log.read_text().count("waited_for_summary"), await start()
        faults = {
            "over budget": sum(call.tokens > arguments.budget for call in model.turns),
            "invalid": sum(bool(fault_in(call.messages)) for call in model.turns),
            "histories not whole": sum(
                [await proxy.history(c["id"]) != h for c, h in zip(conversations, histories, strict=True)]
            ),
        }
    figures = {
        "conversations": len(conversations),
        "turns": len(model.turns),
        "summary calls": len(model.summaries),
        **faults,
    }
    print(json.dumps({**figures, "waited": waited} if arguments.slow_summariser else figures))
    return any(faults.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--budget", type=int, required=True)
    for switch in ("--redis", "--new-turns", "--slow-summariser"):
        parser.add_argument(switch, action="store_true")
    sys.exit(asyncio.run(main(parser.parse_args())))
