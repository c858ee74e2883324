"""Whatever the summariser does, the turn is served within budget and the history stays."""

import asyncio

import pytest
from aiohttp import web

from tests.support.model import Model, completion, error, held
from tests.support.talk import assistant, calls, chat, system, until, user, words

LONG = [user("My order number is AX-4471."), assistant("Noted."), *chat(18), user("next")]

FAILURES = {
    "rate limit": lambda call: error(429, "BAD slow down"),
    "empty": lambda call: assistant(None),
    "only thinking": lambda call: "<think>BAD</think>",
    "cut off": lambda call: web.json_response(completion("BAD half a sent", finish="length")),
    "tool call": lambda call: {**calls("a"), "content": "BAD"},
    "not JSON": lambda call: web.Response(text="<html>BAD"),
}


@pytest.mark.parametrize("failure", FAILURES)
async def test_a_failed_summary_is_not_kept_and_excerpts_stand_in(serve, model, failure):
    proxy = await serve(budget=2000)
    model.summarise = FAILURES[failure]
    served = await proxy.say(*LONG)
    assert (served["Compaction"], model.last.tokens <= 2000) == ("fallback", True)
    assert ("BAD" in model.last.text, "AX-4471" in model.last.text) == (False, True)
    assert (await proxy.api()).json["summaries"] == []
    assert (await proxy.history())[:-1] == LONG


async def test_excerpts_of_a_very_long_history_come_from_both_its_ends(serve, model):
    proxy, late = await serve(budget=2000, recall="off"), [user("My locker is BY-902."), assistant("Noted.")]
    model.summarise = FAILURES["rate limit"]
    served = await proxy.say(*LONG[:2], *chat(300, 300), *late, *LONG[2:])
    assert (served["Compaction"], "AX-4471" in model.last.text, "BY-902" in model.last.text) == ("fallback", True, True)


async def test_failures_back_off_and_the_stopgap_is_replaced_afterwards(serve, store_url, model):
    proxy = await serve(store=store_url, budget=2000)
    model.summarise = FAILURES["rate limit"]
    await proxy.say(*LONG)
    for _ in range(10):
        await proxy.say(user("hi"))
    assert len(model.summaries) <= 4
    assert model.last.messages[0] == model.turns[0].messages[0]

    model.summarise, cold = "Proper notes.", await serve(store=store_url, budget=2000)

    async def replaced():
        await asyncio.sleep(0.1)
        return (await cold.say(user("hi")))["Compaction"] == "summary"

    await until(replaced)
    assert "Proper notes." in model.last.text
    assert any("AX-4471" in call.text for call in model.summaries[-2:])


async def test_a_turn_waits_one_deadline_and_the_next_waits_none(serve, model):
    proxy = await serve(budget=1000, summary={"deadline": "200ms"})
    model.summarise = held(gate := asyncio.Event(), "Late notes.")
    assert (await proxy.say(*chat(60), user("next")))["Compaction"] == "fallback"
    assert (await proxy.say(user(words(700))))["Compaction"] == "fallback"
    assert len(model.summaries) == 1
    gate.set()

    async def caught_up():
        await asyncio.sleep(0.05)
        return (await proxy.say(user("hi")))["Compaction"] == "summary"

    await until(caught_up)


async def test_ten_windows_of_history_are_read_in_pieces_and_progress_is_kept(serve, model):
    model.window = 2000
    history = [user(f"A very long message. {words(5000)} Its end."), assistant("Read."), *chat(130), user("next")]
    proxy = await serve(models=[{"name": "m", "window": 2000}])
    model.summary_script.extend(["Notes."] * 8 + [error(500)])
    assert (await proxy.say(*history))["Compaction"] == "fallback"
    assert (
        await (await serve(models=[{"name": "m", "window": 2000}])).api(rest="/compact", method="POST")
    ).status == 200
    del model.summaries[8]
    shown = "\n".join(call.text for call in model.summaries)
    assert max(call.tokens for call in model.summaries) <= 1500
    assert all(shown.count(message["content"]) == 1 for message in history[2:-1])
    assert (shown.count("A very long message."), shown.count("Its end.")) == (1, 1)


async def test_a_summary_model_with_a_smaller_window_teaches_it(serve, model):
    async with Model() as small:
        small.window = 1500
        proxy = await serve(budget=6000, summary={"model": "small"}, models=[{"name": "small", "upstream": small.url}])
        assert (await proxy.say(*chat(60), user("next")))["Compaction"] == "summary"
        assert {call.body["model"] for call in small.summaries} == {"small"}
        assert not any("Authorization" in call.headers for call in small.summaries + small.others)


async def test_a_summary_call_inherits_no_tools_or_sampling(serve, model):
    proxy = await serve(
        budget=2000, summary={"instructions": "Keep order numbers.", "params": {"reasoning_effort": "low"}}
    )
    tools = [{"type": "function", "function": {"name": "look"}}]
    await proxy.say(
        *LONG, tools=tools, temperature=0.3, max_tokens=50, stream=True, response_format={"type": "json_object"}
    )
    call = model.summaries[0]
    assert set(call.body) == {"model", "messages", "max_completion_tokens", "reasoning_effort"}
    assert call.body["max_completion_tokens"] > 4000
    assert ("Keep order numbers." in call.text, call.headers["Authorization"]) == (True, "Bearer k")


async def test_a_server_that_refuses_the_reply_limit_is_asked_without(serve, model):
    proxy = await serve(budget=2000)
    model.summarise = lambda call: error(422, "max_completion_tokens: extra") if len(call.body) > 2 else "Notes."
    assert (await proxy.say(*LONG))["Compaction"] == "summary"


async def test_every_pass_gets_the_notes_so_far_and_they_stay_within_their_share(serve, model):
    proxy = await serve(budget=1500)
    model.summarise = lambda call: (
        ("Order AX-4471.\n" if "AX-4471" in call.text else "") + words(90, len(model.summaries))
    )
    await proxy.say(LONG[0])
    for turn in range(100):
        await proxy.say(user(words(80, turn)))
    summaries = (await proxy.api()).json["summaries"]
    assert len(summaries) > 5
    assert all(summary["tokens"] <= 225 * 1.25 and summary["prompt_tokens"] > 0 for summary in summaries)
    assert "AX-4471" in model.last.text


async def test_an_endless_summary_is_cut_to_its_share(serve, model):
    proxy = await serve(budget=2000)
    model.summarise = words(20_000)
    assert (await proxy.say(*LONG))["Compaction"] == "summary"
    assert model.last.tokens <= 1200
    assert max(call.tokens for call in model.summaries) <= 2000


async def talk(proxy, turns, *instructions, **fields):
    for turn in range(turns):
        await proxy.say(*instructions, user(f"Turn {turn}: {words(100, turn)}"), **fields)


async def test_a_summary_call_repeats_the_start_of_a_cached_prompt_and_reads_each_message_once(serve, model):
    await talk(await serve(budget=3000), 70, system("Be brief."))
    assert len(model.summaries) >= 2
    for call in model.summaries:
        assert any(turn.messages[: len(call.messages) - 2] == call.messages[:-2] for turn in model.turns)
        assert len(call.messages) > 10
    shown = "".join(call.text for call in model.summaries)
    assert {shown.count(f"Turn {turn}:") for turn in range(35)} == {1}


async def test_a_prompt_that_opens_with_tools_is_summarised_from_a_transcript(serve, model):
    await talk(await serve(budget=3000), 30, tools=[{"type": "function", "function": {"name": "look"}}])
    assert {len(call.messages) for call in model.summaries} == {1}


async def test_a_refusal_under_the_clients_instructions_is_no_summary(serve, model):
    model.summarise = lambda call: "Sorry, I only talk about banking." if "banking" in call.text else "Real notes."
    await talk(await serve(budget=3000), 35, system("Talk about banking alone."))
    assert ("Real notes." in model.last.text, "Sorry" in model.last.text) == (True, False)
