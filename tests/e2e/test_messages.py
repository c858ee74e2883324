"""Anthropic's Messages API, in front of an upstream that refuses stale signatures and misplaced results."""

import asyncio
import json

import anthropic
import pytest

from tests.support.apis import APIS, sse
from tests.support.model import BREAK, error, streamed
from tests.support.talk import assistant, calls, chat, until, user, words

API = APIS["messages"]
MARKER = {"cache_control": {"type": "ephemeral"}}
SYSTEM = [{"type": "text", "text": "First, and apart."}, {"type": "text", "text": "Be brief.", **MARKER}]
TOOLS = [{"name": "look", "input_schema": {"type": "object"}}]


def marked(text):
    return user([{"type": "text", "text": text, **MARKER}])


def say(proxy, *messages, id="c", key="k", headers=(), **fields):
    return proxy.post(API, {"max_tokens": 99, "messages": messages, **fields}, id=id, key=key, headers=headers)


def signatures(call):
    return call.raw.count(b'"signature"')


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("resend", [False, True])
async def test_the_sdk_runs_far_past_the_budget_with_valid_thinking(serve, store_url, model, resend, stream):
    replicas = [await serve(store=store_url, budget=2000) for _ in range(2)]
    headers = {} if resend else {"X-Conversation-Id": "c"}
    clients = [each.sdk(anthropic.AsyncAnthropic, base_url=each.origin, default_headers=headers) for each in replicas]
    history = []
    for turn in range(72):
        if turn % 2:
            new = user([{"type": "tool_result", "tool_use_id": f"c{turn - 1}", "content": words(250, turn)}])
        else:
            new = user(
                "My locker code is 4417."
                if not turn
                else "What is my locker code?"
                if turn % 10 == 0
                else words(90, turn)
            )
        model.script.append(assistant(words(60, turn)) if turn % 2 else calls(f"c{turn}"))
        request = {"model": "m", "max_tokens": 99, "system": SYSTEM, "tools": TOOLS, "messages": [*history, new]}
        if stream:
            async with clients[turn % 2].messages.stream(**request) as events:
                reply = await events.get_final_message()
        else:
            reply = await clients[turn % 2].messages.create(**request)
        history += [new, {"role": "assistant", "content": reply.content}] * resend
    assert all(call.tokens <= 2000 and call.body["system"] == SYSTEM for call in model.turns)
    assert sum(signatures(call) > 0 for call in model.turns) > 50
    assert ("Background" in model.last.text, any("4417" in call.text for call in model.turns[-14:])) == (True, True)
    assert {call.api for call in model.summaries} == {API}


async def test_headers_pings_and_errors_pass_unchanged(serve, model):
    proxy, headers = await serve(), {"x-api-key": "mine", "anthropic-version": "2026-10-21", "anthropic-beta": "a,b"}
    body = json.dumps(
        {"model": "m", "max_tokens": 9, "stream": True, "system": SYSTEM, "messages": [marked("hi")], "new": 1}
    )
    events = API.events(API.reply(assistant("Hello"), {"messages": []}, 9))
    model.script.extend([streamed(*events), error(529, "Overloaded", type="overloaded_error")])
    served = await proxy.send("POST", "/v1/messages?beta=true", body, key=None, headers=headers)
    assert (served.raw, model.last.raw, model.last.request.query_string) == (
        b"".join(events),
        body.encode(),
        "beta=true",
    )
    assert {name: model.last.headers[name] for name in headers} == headers
    assert ((failed := await say(proxy, user("hi"))).status, failed.error["type"]) == (529, "overloaded_error")


async def test_the_proxys_key_goes_in_anthropics_header(serve, model):
    proxy = await serve(upstream_key="provider", teams=[{"name": "a", "keys": ["team"]}])
    await say(proxy, user("hi"), key=None, headers={"x-api-key": "team"})
    assert model.last.headers.getall("x-api-key") == ["provider"]
    refused = await say(proxy, user("hi"), key="wrong")
    assert (refused.json["type"], refused.error["type"]) == ("error", "authentication_error")


async def test_the_newest_message_keeps_its_marker_and_old_ones_do_not_pile_up(serve, model):
    proxy = await serve(budget=2000)
    await say(proxy, user("My locker code is 4417."), assistant("Noted."), *chat(30), marked("What is my locker code?"))
    assert ("4417" in model.last.text, model.last.body["messages"][-1]["content"][-1]) == (
        True,
        *marked("What is my locker code?")["content"],
    )
    for turn in range(6):
        await say(proxy, marked(f"Turn {turn}."), system=SYSTEM)
    assert (model.last.raw.count(b"cache_control"), model.last.body["system"]) == (4, SYSTEM)


async def test_unanswered_calls_are_closed_in_the_very_next_message(proxy, model):
    model.alternation = False
    model.script.extend([calls("a", "b"), calls("c")])
    await say(proxy, user("one"))
    await say(proxy, user([{"type": "tool_result", "tool_use_id": "a", "content": "done"}]))
    await say(proxy, user("never mind"))
    kinds = [[block["type"] for block in message["content"]] for message in model.last.body["messages"][2::2]]
    assert kinds == [["tool_result", "tool_result"], ["tool_result", "text"]]


async def test_words_beside_a_result_are_never_masked_and_reach_the_summariser(serve, model):
    model.alternation, proxy = False, await serve(budget=2000)
    beside = user(
        [{"type": "tool_result", "tool_use_id": "a", "content": words(900)}, {"type": "text", "text": "Use tabs."}]
    )
    history = [user("one"), *API.written([calls("a")]), beside, assistant("Done."), user(words(1200))]
    assert ((await say(proxy, *history))["Compaction"], "Use tabs." in model.last.text) == ("masked", True)
    await say(proxy, user(words(1500)))
    assert "Use tabs." in model.summaries[0].text


async def test_new_instructions_or_tools_drop_the_thinking_that_they_void(proxy, model):
    counts = []
    for fields in ({}, {}, {"system": "New."}, {}, {"tools": TOOLS}, {"tools": TOOLS}):
        await say(proxy, user("hi"), **fields)
        counts.append(signatures(model.last))
    assert counts == [0, 1, 0, 1, 0, 1]


async def test_a_refused_signature_is_dropped_for_good_and_the_turn_tried_once_more(proxy, model):
    await say(proxy, user("one"))
    model.script.append(error(400, "The block is bound to a different conversation."))
    assert ((await say(proxy, user("two"))).status, (await say(proxy, user("three"))).status) == (200, 200)
    assert list(map(signatures, model.turns)) == [0, 1, 0, 1]


async def test_count_tokens_counts_the_fitted_prompt_and_stores_nothing(serve, model):
    proxy, body = await serve(budget=1500), {"messages": [*chat(40), user("next")]}
    own = await proxy.post("/v1/messages/count_tokens", body, id="c")
    assert 100 < own.json["input_tokens"] <= 1500
    assert (await proxy.post("/v1/messages/count_tokens", {"messages": [user(words(5000))]})).json[
        "input_tokens"
    ] > 5000
    model.pages["/v1/messages/count_tokens"] = lambda call: {"input_tokens": len(json.loads(call.raw)["messages"])}
    assert 0 < (await proxy.post("/v1/messages/count_tokens", body, id="c")).json["input_tokens"] < 30
    assert (await proxy.listed(), model.turns, model.summaries) == ([], [], [])


async def test_a_stream_that_fails_keeps_nothing_and_one_that_is_left_keeps_its_text(proxy, model):
    begun = API.events(API.reply(assistant("Half of it"), {"messages": []}, 9))[:-3]
    overloaded = sse("error", error={"type": "overloaded_error", "message": "Overloaded"})
    model.script.extend([streamed(*begun, BREAK), streamed(*begun, overloaded), streamed(*begun, asyncio.Event())])
    for kind in ("api_error", "overloaded_error"):
        assert (await say(proxy, user("one"), stream=True)).events[-1]["error"]["type"] == kind
    assert await proxy.history() is None
    client = proxy.sdk(anthropic.AsyncAnthropic, base_url=proxy.origin, default_headers={"X-Conversation-Id": "c"})
    async with client.messages.stream(model="m", max_tokens=9, messages=[user("one")]) as stream:
        await anext(stream.text_stream)
    assert (await until(proxy.history))[1]["content"] == [{"type": "text", "text": "Half of it"}]


async def test_our_own_errors_have_anthropics_shape(serve):
    proxy = await serve(budget=100)
    too_long, malformed = await say(proxy, user(words(500))), await say(proxy, {"content": "no role"})
    assert too_long.error["message"].startswith("prompt is too long")
    assert (malformed.json["type"], malformed.error["type"], "messages[0]" in malformed.error["message"]) == (
        "error",
        "invalid_request_error",
        True,
    )


async def test_subagents_are_kept_apart(proxy):
    for agent in (None, "explorer"):
        await say(
            proxy,
            user(f"I am {agent}."),
            id=None,
            headers={"x-claude-code-session-id": "s", "x-claude-code-agent-id": agent},
        )
    assert sorted(await proxy.listed()) == ["s", "s/explorer"]


async def test_another_api_on_the_same_id_is_told_why_unless_an_app_chose_the_id(proxy):
    await proxy.say(user("one"))
    refused = await say(proxy, user("two"))
    assert (refused.status, "through the chat API" in refused.error["message"]) == (400, True)
    assert (await say(proxy, user("one"), id=None, headers={"X-Session-Id": "c"})).headers[
        "X-Conversation-Id"
    ] == "c/messages"
    assert (sorted(await proxy.listed()), len(await proxy.history())) == (["c", "c/messages"], 2)
