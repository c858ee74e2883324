"""The budget as a ceiling. The model refuses any invalid prompt, and its fixture fails the test if it had to."""

import asyncio
import json
from itertools import pairwise

import pytest

from tests.support.model import held
from tests.support.talk import assistant, calls, chat, result, system, until, user, words

TOOLS = [
    {"type": "function", "function": {"name": "look", "description": words(150), "parameters": {"type": "object"}}}
]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 750_000}}


async def converse(proxy, history, turns, resend, first=0, **options):
    served = None
    for turn in range(first, first + turns):
        history.append(user(f"Question {turn}: {words(60, turn)}"))
        served = await proxy.say(*(history if resend or turn == 0 else history[-1:]), **options)
        history.append(served.message)
    return served


def prefix_breaks(model):
    return sum(later.messages[: len(earlier.messages)] != earlier.messages for earlier, later in pairwise(model.turns))


@pytest.mark.parametrize("resend", [True, False], ids=["resent", "new-turns"])
async def test_a_long_conversation_stays_in_budget_and_whole(serve, store_url, model, resend):
    proxy = await serve(store=store_url, budget=2000)
    model.answer = lambda call: f"Answer {len(model.turns)}: {words(60, -len(model.turns))}"
    history = [system("Be brief.")]
    served = await converse(proxy, history, 80, resend, tools=TOOLS)

    assert max(call.tokens for call in model.turns) <= 2000
    assert await proxy.history() == history[1:]
    assert (served["Compaction"], served["Turn"]) == ("summary", "80")
    assert model.last.tokens <= int(served["Prompt-Tokens"]) <= 2000 < 10_000 < int(served["History-Tokens"])
    instructions, opening, *tail = model.last.messages
    assert (instructions, tail) == (history[0], history[-len(tail) - 1 : -1])
    assert opening["content"].startswith("[Background")
    assert opening["content"].endswith(history[-len(tail) - 2]["content"])
    assert prefix_breaks(model) <= 11
    shown = "\n".join(call.text for call in model.summaries)
    assert all(shown.count(message["content"]) == 1 for message in history[1 : -len(tail) - 2])


@pytest.mark.parametrize("resend", [True, False], ids=["resent", "new-turns"])
async def test_the_prefix_holds_still_on_a_replica_that_starts_cold(serve, store_url, model, resend):
    history = []
    await converse(await serve(store=store_url, budget=2000), history, 1, resend)
    for turn in range(1, 60, 6):
        await converse(await serve(store=store_url, budget=2000), history, 6, resend, first=turn)
    assert 1 <= prefix_breaks(model) <= 3
    shown = "\n".join(call.text for call in model.summaries)
    assert shown.count(history[0]["content"]) == 1


async def test_a_clock_in_the_instructions_costs_no_summary(serve, model):
    proxy, history = await serve(budget=1000), chat(20)
    for minute in range(3):
        history.append(user("next"))
        history.append((await proxy.say(system(f"It is 12:0{minute}."), *history)).message)
        made = len(model.summaries) if minute == 0 else made  # noqa: F821
    assert len(model.summaries) == made
    assert model.last.messages[0] == system("It is 12:02.")


async def test_a_request_with_a_small_budget_spoils_no_other(serve, model):
    proxy, history = await serve(budget=3000), chat(40)
    for headers in ({}, {"X-Foldline-Budget": "500"}, {}, {"X-Foldline-Budget": "99999"}):
        history.append(user("next"))
        history.append((await proxy.say(*history, headers=headers)).message)
    usual, small, after, raised = model.turns
    assert small.tokens <= 500
    assert after.messages[: len(usual.messages)] == usual.messages
    assert raised.tokens <= 3000


@pytest.mark.parametrize("resend", [True, False], ids=["resent", "new-turns"])
async def test_a_larger_budget_brings_the_history_back(serve, store_url, model, resend):
    history = []
    await converse(await serve(store=store_url, budget=1000), history, 30, resend)
    served = await converse(await serve(store=store_url, budget=50_000), history, 1, resend, first=30)
    assert (served["Compaction"], model.last.messages) == ("none", history[:-1])


async def test_a_summary_holds_only_for_the_messages_it_covers(serve, model):
    proxy, history = await serve(budget=1500), [*chat(20), user("next")]
    model.summarise = lambda call: "About apples." if "apples" in call.text else "About pears."
    for fruit in ("apples", "pears"):
        await proxy.say(*history[:12], user(f"I like {fruit}."), *history[13:], id=None)
    assert ("apples" in model.turns[0].text, "apples" in model.turns[1].text) == (True, False)


async def test_a_request_with_no_id_is_stored_only_near_the_budget_and_never_listed(serve, redis_server, model):
    proxy, history = await serve(store=redis_server.url, budget=2000), []
    await converse(proxy, history, 5, resend=True, id=None)
    assert redis_server.client.keys("*:log") == []
    served = await converse(proxy, history, 60, resend=True, first=5, id=None)
    (key,) = redis_server.client.keys("*:log")
    assert 6 * 86_400 < redis_server.client.ttl(key) <= 7 * 86_400
    assert "X-Conversation-Id" not in served.headers
    assert await proxy.listed() == await proxy.listed(key="root") == []
    assert prefix_breaks(model) <= 3


async def test_a_sliding_window_with_no_id_stops_paying_for_summaries(serve, model):
    proxy, history = await serve(budget=1500), chat(40)
    served = [await proxy.say(*history[at : at + 31], id=None) for at in range(0, 24, 2)]
    assert len(model.summaries) <= 6
    assert served[-1]["Compaction"] == "fallback"
    assert max(call.tokens for call in model.turns) <= 1500


async def test_old_tool_results_are_masked_before_anything_is_summarised(serve, model):
    proxy, history = await serve(budget=4000), [user("Fix the build.")]
    for step in range(6):
        history += [
            calls(f"c{step}"),
            result(f"c{step}", f"Listing {step}: {words(800, step)} src/deep/file_{step}.py"),
        ]
    served = await proxy.say(*history)
    masked = model.last.messages[2]["content"]
    assert (served["Compaction"], model.summaries) == ("masked", [])
    assert all(part in masked for part in ("Message 3", "Listing 0", "src/deep/file_0.py"))
    assert model.last.messages[-1] == history[-1]
    assert (await proxy.history())[:-1] == history


@pytest.mark.parametrize("resend", [True, False], ids=["resent", "new-turns"])
async def test_a_long_tool_loop_is_cut_between_steps_and_keeps_the_request(serve, model, resend):
    proxy, request = await serve(budget=1500), user(f"Migrate the database. {words(100)}")
    model.answer = lambda call: calls(f"a{len(model.turns)}", f"b{len(model.turns)}", reasoning_content="Next.")
    history, new = [], [request]
    for _ in range(40):
        history += new
        history.append(made := (await proxy.say(*(history if resend else new))).message)
        new = [result(call["id"], words(60, call["id"])) for call in made["tool_calls"]]
    assert all(call.tokens <= 1500 and call.messages[0]["content"].endswith(request["content"]) for call in model.turns)
    assert all(message["reasoning_content"] for message in model.last.messages if message["role"] == "assistant")
    assert "[calls look" in model.summaries[-1].text


@pytest.mark.parametrize("budget", [1300, 1500, 1700])
async def test_the_summariser_reads_a_call_together_with_its_results(serve, model, budget):
    proxy, history = await serve(budget=budget), [user("Migrate the database.")]
    for step in range(60):
        history += [calls(f"a{step}", f"b{step}"), *(result(f"{id}{step}", words(60 + step, step)) for id in "ab")]
    await proxy.say(*history)
    assert len(model.summaries) > 5
    assert all(call.text.count("[calls look") == call.text.count("\ntool: ") for call in model.summaries)


async def test_a_newest_result_that_cannot_fit_is_clipped_in_the_prompt_alone(serve, model):
    proxy, text = await serve(budget=1000), f"START {words(20_000)} END"
    history = [user("Read it."), calls("a", "b"), result("a", "small"), result("b", text)]
    await proxy.say(*history)
    clipped = model.last.messages[-1]["content"]
    assert 800 < model.last.tokens <= 1000
    assert (clipped[:5], clipped[-3:], "clipped" in clipped, model.last.messages[2]) == (
        "START",
        "END",
        True,
        history[2],
    )
    assert (await proxy.history())[:-1] == history


async def test_a_call_whose_arguments_cannot_fit_is_clipped_and_stays_json(serve, model):
    proxy = await serve(budget=1000)
    await proxy.say(
        user("Write it."), calls("a", arguments=json.dumps({"path": "a.txt", "text": words(5000)})), result("a")
    )
    assert model.last.tokens <= 1000
    assert json.loads(model.last.messages[1]["tool_calls"][0]["function"]["arguments"])["path"] == "a.txt"


@pytest.mark.parametrize(
    "request_",
    [
        {"messages": [user(words(2000))]},
        {"messages": [system(words(2000)), user("hi")]},
        {"messages": [user("hi")], "tools": TOOLS * 8},
    ],
)
async def test_a_newest_turn_that_cannot_fit_is_refused_with_both_numbers(serve, model, request_):
    proxy = await serve(budget=1000)
    await proxy.say(user("one"))
    served = await proxy.say(*request_["messages"], tools=request_.get("tools"))
    needed, budget = (int(word.strip(".")) for word in served.error["message"].split() if word.strip(".").isdigit())
    assert (served.status, served.error["code"], budget) == (400, "context_length_exceeded", 1000)
    assert needed > 1000
    assert (len(model.turns), model.summaries, len(await proxy.history())) == (1, [], 2)


async def test_the_summary_gives_way_to_a_newest_turn_that_only_just_fits(serve, model):
    proxy, large = await serve(budget=1000), user(words(975))
    model.summarise = lambda call: "\n".join(f"Fact {n}." for n in range(25))
    assert (await proxy.say(*chat(20), large)).status == 200
    assert model.last.tokens <= 1000
    assert model.last.text.endswith(large["content"])


async def test_an_image_costs_what_an_image_does_and_is_masked_when_old(serve, model):
    proxy, look = await serve(budget=2000), user([{"type": "text", "text": "Look."}, IMAGE])
    served = await proxy.say(look)
    assert (model.last.messages, 85 <= int(served["Prompt-Tokens"]) <= 2000) == ([look], True)
    await proxy.say(look)
    await proxy.say(look)
    assert "[image left out]" in model.last.messages[0]["content"]
    assert model.last.messages[-1] == look


async def test_signed_thinking_from_before_a_checkpoint_is_dropped_whole(serve, model):
    def thought(text):
        return {**assistant(text), "thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": text}]}

    proxy, history = await serve(budget=1500), [*chat(20), user("one"), thought("before"), user("two")]
    await proxy.say(*history)
    await proxy.say(*history, thought("after"), user("three"))
    assert model.last.messages[-4:] == [assistant("before"), user("two"), thought("after"), user("three")]


@pytest.mark.parametrize("id", ["c", None])
async def test_the_message_count_can_trigger_a_compaction(serve, model, id):
    proxy = await serve(summary={"max_messages": 20, "keep_messages": 10})
    await converse(proxy, [], 30, resend=True, id=id)
    lengths = [len(call.messages) for call in model.turns]
    assert lengths[:12] == [*range(1, 20, 2), 11, 13]
    assert (max(lengths), min(lengths[10:])) == (19, 11)


async def test_the_summary_is_prepared_early_and_used_late(serve, model):
    proxy, history = await serve(budget=2000), []
    model.summarise = held(gate := asyncio.Event(), "Prepared notes.")
    while not model.summaries:
        await converse(proxy, history, 1, resend=True, first=len(history))
        await asyncio.sleep(0.1)
    assert (await converse(proxy, history, 2, resend=True, first=100))["Compaction"] == "none"
    gate.set()
    await until(lambda: summaries_of(proxy))
    model.summarise = held(asyncio.Event())
    while (served := await converse(proxy, history, 1, resend=True, first=len(history)))["Compaction"] == "none":
        pass
    assert (served["Compaction"], model.turns[-2].tokens > 1900) == ("summary", True)


async def summaries_of(proxy):
    return (await proxy.api()).json["summaries"]


async def test_replicas_write_a_summary_once(serve, store_url, model):
    replicas = [await serve(store=store_url, budget=2000) for _ in range(2)]
    model.summarise = held(gate := asyncio.Event(), "Notes.")
    racing = asyncio.gather(*(replica.say(*chat(18), user("next")) for replica in replicas * 2))
    await until(lambda: model.summaries)
    await asyncio.sleep(0.2)
    gate.set()
    assert ({served["Compaction"] for served in await racing}, len(model.summaries)) == ({"summary"}, 1)


async def test_compacting_on_request_holds_although_everything_fits(serve, store_url, model):
    proxy = await serve(store=store_url)
    await proxy.say(*chat(10), user("next"))
    before, after = (await proxy.api(rest="/context")).json, (await proxy.api(rest="/compact", method="POST")).json
    assert (before["compaction"], len(before["messages"]), after["compaction"], after["folded"]) == (
        "none",
        22,
        "summary",
        20,
    )
    assert model.summaries[0].headers["Authorization"] == "Bearer k"
    for replica in (proxy, await serve(store=store_url)):
        await replica.say(user("more"))
        assert model.last.messages[:2] == after["messages"]
