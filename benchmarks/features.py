"""Processor time for each of the other things that users call, on a small and a large input. Linux only.

    python -m benchmarks.features

"Stall" is the slowest answer of /healthz, asked all the while, and so about the longest that the event loop was held.
"""

import asyncio
import json
import resource

from benchmarks import proxies
from benchmarks.recall import history, longest_stall_ms, prose, question
from tests.support.agents import agent_at
from tests.support.model import DONE, Model, event, streamed
from tests.support.talk import until, user

SIZES = {"20k": 100, "2M": 10_000}  # Tokens, and messages.
STREAMS = 1000


async def ok(request):
    served = await request
    assert served.status == 200, served.raw
    return served


async def on_a_history(proxy, size, messages):
    """Each step is run once for its time, and again on a twin for its stall."""
    said, figures, stalls = history(messages), {}, {}
    body = json.dumps({"model": "m", "messages": [*said, user("Go on.")]}).encode()
    budget = {"X-Foldline-Budget": "16000"}

    def steps(id):
        def api(rest, method="GET"):
            return lambda _: ok(proxy.api(id, rest, method))

        def say(text):
            return lambda _: ok(proxy.say(user(text()), id=id, headers=budget))

        return {
            "first sight": (lambda _: ok(proxy.send("POST", "/v1/chat/completions", body, id=id, headers=budget)), 1),
            "first turn that recalls": (say(lambda: question(said)), 1),
            "a turn that recalls": (say(lambda: question(said)), 4),
            "a turn of 100, with compactions": (say(lambda: prose(130)), 100),
            "/api show": (api(""), 10),
            "/api messages": (api("/messages"), 10),
            "/api context": (api("/context"), 10),
            "/api search": (api(f"/search?q={said[2]['content'].split()[0]}"), 10),
            "/api export": (api("/export"), 2),
            "/api compact": (api("/compact", "POST"), 1),
            "/api delete": (api("", "DELETE"), 1),
        }

    for name, (work, times) in steps(f"timed-{size}").items():
        figures[f"{name}, {size}"] = await proxy.ms_of(work, times)
    for name, (work, times) in steps(f"watched-{size}").items():
        stalls[f"{name}, {size}"] = await longest_stall_ms(proxy, proxy.ms_of(work, times, settle_s=0))
    return figures, stalls


async def on_facts(proxy, count):
    lines = "\n".join(json.dumps({"text": f"{prose(10)} {n}"}) for n in range(count))
    figures, stalls = {}, {}
    steps = (("import", "POST", "/facts/import", lines), ("export", "GET", "/facts/export"), ("erase", "DELETE", ""))
    for name, method, path, *body in steps:

        def work(user, method=method, path=path, body=body):
            return ok(proxy.send(method, f"/api/users/{user}{path}", *body))

        figures[f"{name} {count:,} facts"] = await proxy.ms_of(work)
        stalls[f"{name} {count:,} facts"] = await longest_stall_ms(proxy, work("watched"))
    return figures, stalls


async def on_tools(proxy):
    async with agent_at(proxy) as agent:
        await agent.list_tasks()
        calls = {
            "MCP create_task": lambda n: agent.create_task(description=f"Task {n}"),
            "MCP claim_task": lambda _: agent.claim_task(agent_id="a"),
            "MCP send_message": lambda _: agent.send_message(from_agent="a", to_agent="b", text="Hello"),
            "/api/conversations": lambda _: ok(proxy.send("GET", "/api/conversations")),
            "/api/usage": lambda _: ok(proxy.send("GET", "/api/usage")),
        }
        return {name: await proxy.ms_of(call, 100) for name, call in calls.items()}


async def on_a_route(proxy, name):
    await ok(proxy.say(user("Hello"), id=None))
    figures = {}
    for size, messages, stream in (("200", 0, False), ("20k", 100, False), ("stream", 0, True)):
        said = [*history(messages), user(prose(130))]
        figures[f"{name}, {size}"] = await proxy.ms_of(
            lambda n, said=said, stream=stream: ok(
                proxy.say(*said, id=f"{len(said)}{stream}", stream=stream, headers={"X-Foldline-History": "full"})
            ),
            40,
        )
    return figures


async def with_open_streams(bench, store):
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    async with Model() as model, proxies.running(proxies.foldline(store), bench.folder, model.origin) as proxy:
        gate = asyncio.Event()
        model.answer = streamed(event({"content": "So far"}), gate, event(finish="stop"), DONE)
        turns = asyncio.gather(*(proxy.say(user("Hello"), id=f"s{n}", stream=True) for n in range(STREAMS)))
        await until(lambda: len(model.turns) > STREAMS, 60)
        memory_mb = proxy.memory_mb()
        gate.set()
        assert all(served.raw.endswith(DONE) for served in await turns)
        return {f"MB with {STREAMS:,} open streams": memory_mb}


async def main(_=None):
    columns = {}
    with proxies.bench() as bench:
        litellm = json.dumps([{"name": "m", "litellm": {"model": "hosted_vllm/m", "api_base": f"{bench.model}/v1"}}])
        routes = {
            "through litellm": {"FOLDLINE_MODELS": litellm},
            "with approvals": {"FOLDLINE_APPROVALS": "{tools: [a]}"},
        }
        for name, store in bench.stores().items():
            figures, stalls = columns.setdefault(name, {}), columns.setdefault(f"stall, {name}", {})
            async with bench.running(proxies.foldline(store)) as proxy:
                await on_a_history(proxy, "warming", 100)
                for size, messages in SIZES.items():
                    for column, found in zip((figures, stalls), await on_a_history(proxy, size, messages), strict=True):
                        column |= found
                figures |= await on_tools(proxy)
            async with bench.running(proxies.foldline(store, FOLDLINE_FACTS="true")) as proxy:
                for count in (10_000, 100_000):
                    for column, found in zip((figures, stalls), await on_facts(proxy, count), strict=True):
                        column |= found
            for route, variables in routes.items():
                async with bench.running(proxies.foldline(store, **variables)) as proxy:
                    figures |= await on_a_route(proxy, route)
            figures |= await with_open_streams(bench, store)
    proxies.show("ms each", columns)


if __name__ == "__main__":
    asyncio.run(main())
