"""Random conversations with edits, retries, cold replicas and a failing summariser, through real servers."""

import asyncio
import random
from contextlib import AsyncExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldline.app import serving
from foldline.settings import Settings
from tests.support.apis import APIS
from tests.support.model import Model, error, held
from tests.support.strictness import text_of
from tests.support.talk import Client, assistant, calls, result, user, words

RULES = f"# AGENTS.md instructions for /repo\n<INSTRUCTIONS>{words(180)}</INSTRUCTIONS>\n"
SIZES = st.sampled_from([1, 10, 40, 40, 120, 120, 300, 700, 3000])
STEPS = st.fixed_dictionaries(
    {
        "size": SIZES,
        "reply": st.one_of(SIZES, st.lists(SIZES, min_size=1, max_size=3)),  # A text, or calls with these results.
        "event": st.sampled_from(
            [None] * 5 + ["ask", "ask", "edit", "fail first", "retry", "small budget", "large budget"]
        ),
        "replica": st.integers(0, 2),
        "stream": st.booleans(),
    }
)


@pytest.mark.parametrize("api", APIS)
@settings(max_examples=25)
@given(
    st.lists(STEPS, min_size=25, max_size=50),
    st.booleans(),
    st.sampled_from([600, 1200, 2500]),
    st.sampled_from([0, 0, 0.3, 1]),
    st.sampled_from([None, None, 9]),
    st.sampled_from(["", RULES]),
)
def test_prompts_fit_and_are_valid_and_the_history_is_whole(
    tmp_path_factory, api, steps, resend, budget, failing, most, rules
):
    asyncio.run(play(tmp_path_factory.mktemp("property"), APIS[api], steps, resend, budget, failing, most, rules))


async def play(folder, api, steps, resend, budget, failing, most, rules):
    chance = random.Random(0)

    def summarise(call):
        if chance.random() >= failing:
            return words(chance.choice([5, 60, 900]))
        return chance.choice([lambda _: error(500), assistant(""), held(asyncio.Event())])

    async with AsyncExitStack() as stack:
        model = await stack.enter_async_context(Model())
        model.summarise = summarise
        replicas = []
        for cache_mb in (64, 64, 1):
            summary = {"deadline": "50ms", "max_messages": most}
            values = Settings(
                upstream=model.url, port=0, data_dir=folder, summary=summary, cache_mb=cache_mb, stop_grace=0
            )
            replicas.append(Client(f"http://127.0.0.1:{(await stack.enter_async_context(serving(values))).port}"))
            stack.push_async_callback(replicas[-1].http.close)

        history, results, starts = [], [], []  # In the API's own form; and where each user turn starts.
        for number, step in enumerate(steps):
            proxy, event, before, new = replicas[step["replica"]], step["event"], history, results
            if event == "edit" and resend and starts[1:]:
                before, new = history[: chance.choice(starts[1:])], None
            asking = f"What did I say about the red river in turn {number // 2}?" * (event == "ask")
            new = new or [user(rules * (not before) + (asking or f"Turn {number}: {words(step['size'], number)}"))]
            sizes = step["reply"] if isinstance(step["reply"], list) else []
            ids = [f"call_{number}_{at}" for at in range(len(sizes))]
            reply = calls(*ids) if ids else assistant(f"Reply {number}: {words(step['reply'], -number)}")
            limit = {"small budget": budget // 2, "large budget": budget * 3}.get(event, budget)
            asked = [*before, *api.written(new)]
            body = {**api.request("Be brief.", asked if resend else asked[len(before) :]), "stream": step["stream"]}

            def send(attempt, proxy=proxy, limit=limit, body=body):
                headers = {
                    "X-Foldline-Budget": str(limit),
                    "X-Foldline-History": "full" if resend else None,
                    "x-stainless-retry-count": str(attempt),
                }
                return proxy.post(api, body, id="c", headers=headers)

            calls_before, model.answer = len(model.turns), reply
            if event == "fail first":
                model.script.append(error(500))
                await send(0)
                model.script.clear()
            served = await send(int(event == "fail first"))
            said = api.as_chat(api.request("", asked))
            request = text_of(next(message for message in reversed(said) if message["role"] == "user"))
            if served.status != 200:
                assert served.error["code"] == "context_length_exceeded"
                assert len(request.split()) > limit - 200
                continue
            if event == "retry":
                assert api.replied(await send(1, replicas[0])) == api.replied(served)
                assert len(model.turns) == calls_before + 1
            assert not model.refused
            assert all(call.tokens <= limit for call in model.turns[calls_before:])
            assert any(text_of(message).endswith(request) for message in model.last.messages)
            assert model.last.messages[-1]["role"] == new[-1]["role"]
            starts = [at for at in starts if at < len(before)] + [len(before)] * (new[0]["role"] == "user")
            history = [*asked, *api.replied(served)]
            results = [result(id, words(size, id)) for id, size in zip(ids, sizes, strict=True)]

        for proxy in replicas:
            stored = [
                item for each in await proxy.history() or [] for item in (each if isinstance(each, list) else [each])
            ]
            assert stored == history
