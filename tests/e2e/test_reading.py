"""Each way in which a request can relate to its conversation."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.model import completion, error, held
from tests.support.talk import assistant, calls, chat, result, system, until, user

FULL, NEW = {"X-Foldline-History": "full"}, {"X-Foldline-History": "new"}
R1, R2, R3, R4 = (assistant(f"Reply {number}.") for number in range(1, 5))


def attempt(number):
    return {"x-stainless-retry-count": str(number)}


async def test_a_full_history_that_fits_is_forwarded_byte_for_byte(proxy, model):
    body = b'{ "model":"m",\n "x_unknown": 1e2, "messages": [ {"content":"caf\\u00e9", "role":"user", "x":[]} ] }'
    model.script.append(
        web.Response(
            body=(reply := json.dumps({**completion("Hi"), "x": 1}, indent=3).encode()), headers={"X-Request-Id": "7"}
        )
    )
    served = await proxy.send("POST", "/v1/chat/completions", body, id="c", headers=FULL)
    assert (model.last.raw, served.raw, served.headers["X-Request-Id"]) == (body, reply, "7")


async def test_new_turns_follow_the_head_under_the_latest_instructions(proxy, model):
    first = await proxy.say(system("Be brief."), user("one"))
    second = await proxy.say(user("two"))
    assert model.last.messages == [system("Be brief."), user("one"), R1, user("two")]
    await proxy.say(system("Be kind."), user("three"))
    await proxy.say(user("four"))
    assert model.last.messages[0] == system("Be kind.")
    assert (first["Turn"], second["Turn"], second["History"], second["Compaction"]) == ("1", "2", "new", "none")
    assert int(second["Prompt-Tokens"]) == int(second["History-Tokens"]) == model.turns[1].tokens
    assert await proxy.history() == [user("one"), R1, user("two"), R2, user("three"), R3, user("four"), R4]


async def test_a_resend_is_stored_once_and_forwarded_in_the_clients_spelling(proxy, model):
    model.script.append({**R1, "reasoning_content": "Hm."})
    await proxy.say(user("one"))
    marked = user([{"type": "text", "text": "one", "cache_control": {"type": "ephemeral"}}])
    drifted = [marked, {**assistant(" Reply  1.\n"), "name": "bot", "refusal": None, "extra": 1}, user("two")]
    assert (await proxy.say(*drifted))["History"] == "full"
    assert model.last.messages == drifted
    await proxy.say(user("one"), R1, user("two"), R2, user("three"))
    assert await proxy.history() == [
        user("one"),
        {**R1, "reasoning_content": "Hm."},
        user("two"),
        R2,
        user("three"),
        R3,
    ]
    assert len((await proxy.api()).json["branches"]) == 1


async def test_edits_and_regenerations_are_branches_that_keep_the_original(proxy):
    await proxy.say(user("one"))
    await proxy.say(user("one"), R1, user("two"))
    await proxy.say(user("one"), R1, user("edited"))
    regenerated = await proxy.say(user("one"), R1, user("edited"))
    assert regenerated["Turn"] == "2"
    assert await proxy.history() == [user("one"), R1, user("edited"), R4]
    branches = (await proxy.api()).json["branches"]
    tips = [
        (await proxy.api(rest=f"/messages?branch={branch['id']}")).json["data"][-1]["message"] for branch in branches
    ]
    assert sorted(tips, key=str) == [R2, R3, R4]
    assert sorted(branch["shared"] for branch in branches) == [2, 3, 4]


async def test_a_clients_own_window_adds_only_what_is_new(proxy, model):
    for text in ("one", "two", "three"):
        await proxy.say(user(text))
    served = await proxy.say(R2, user("three"), R3, user("four"))
    whole = [user("one"), R1, user("two"), R2, user("three"), R3, user("four")]
    assert (served["History"], model.last.messages) == ("new", whole)
    await proxy.say(user("three"), R3, user("edited"))
    assert model.last.messages == [*whole[:-1], user("edited")]


async def test_a_window_of_identical_exchanges_attaches_at_the_head(proxy, model):
    model.answer = "ok"
    await proxy.say(user("begin"))
    for _ in range(3):
        await proxy.say(user("yes"))
    await proxy.say(user("yes"), assistant("ok"), user("yes"))
    assert len(await proxy.history()) == 10


async def test_a_call_sent_with_its_result_is_stored_once(proxy, model):
    await proxy.say(user("one"))
    model.script.append(calls("a", reasoning_content="Look it up."))
    await proxy.say(user("two"))
    await proxy.say(calls("a"), result("a"))
    assert model.last.messages == [
        user("one"),
        R1,
        user("two"),
        calls("a", reasoning_content="Look it up."),
        result("a"),
    ]


async def test_an_unknown_history_is_imported_whole(proxy):
    served = await proxy.say(*chat(3), user("next"))
    assert (served["History"], served["Turn"]) == ("full", "1")
    assert await proxy.history() == [*chat(3), user("next"), R1]


async def test_a_title_request_displaces_nothing_even_at_the_same_time(proxy, model):
    rules = system("Be brief.")
    await proxy.say(rules, user("one"))
    await proxy.say(rules, user("one"), R1, user("two"))
    model.script.append(held(gate := asyncio.Event(), "A title"))
    title = asyncio.create_task(proxy.say(system("Write a title."), user("one two")))
    await until(lambda: len(model.turns) == 3)
    await proxy.say(rules, user("one"), R1, user("two"), R2, user("three"))
    gate.set()
    assert (await title)["History"] == "full"
    assert model.turns[2].messages == [system("Write a title."), user("one two")]
    assert (await proxy.history())[-2:] == [user("three"), R4]
    assert (await proxy.api()).json["instructions"] == [rules]


async def test_a_second_root_takes_the_head_once_it_is_extended(proxy):
    await proxy.say(user("one"), headers=FULL)
    await proxy.say(user("other"), headers=FULL)
    assert await proxy.history() == [user("one"), R1]
    await proxy.say(user("other"), R2, user("more"))
    assert await proxy.history() == [user("other"), R2, user("more"), R3]


async def test_the_header_overrides_the_guess(proxy, model):
    await proxy.say(user("one"))
    await proxy.say(user("one"), R1, user("two"), headers=NEW)
    assert model.last.messages == [user("one"), R1, user("one"), R1, user("two")]


async def test_an_apps_own_header_means_full_history_and_keeps_subagents_apart(proxy, model):
    session = {"x-claude-code-session-id": "s"}
    await proxy.say(user("one"), id=None, headers=session)
    await proxy.say(user("title"), id=None, headers=session)
    assert model.last.messages == [user("title")]
    await proxy.say(user("sub"), id=None, headers={**session, "x-claude-code-agent-id": "a"})
    await proxy.say(user("web"), id=None, headers={"X-OpenWebUI-Chat-Id": "w"})
    assert sorted(await proxy.listed()) == ["s", "s/a", "w"]


async def test_new_mints_an_id_that_a_retry_finds_again(proxy):
    minted = [(await proxy.say(user("one"), id="new")).headers["X-Conversation-Id"] for _ in range(2)]
    assert minted[0] != minted[1]
    assert await proxy.history(minted[0]) == [user("one"), R1]
    keyed = [await proxy.say(user("one"), id="new", headers={"Idempotency-Key": "i"}) for _ in range(2)]
    assert keyed[0].headers["X-Conversation-Id"] == keyed[1].headers["X-Conversation-Id"]


async def test_a_failed_attempt_leaves_nothing_and_a_second_yes_is_a_new_turn(proxy, model):
    model.script.append(error(500))
    assert (await proxy.say(user("yes"), headers=attempt(0))).status == 500
    assert await proxy.history() is None
    await proxy.say(user("yes"), headers=attempt(1))
    await proxy.say(user("yes"), headers=attempt(0))
    assert await proxy.history() == [user("yes"), R2, user("yes"), R3]


async def test_a_retry_of_an_answered_turn_gets_the_stored_reply(proxy, model):
    model.script.append(calls("a"))
    first = await proxy.say(user("yes"), headers=attempt(0))
    again = await proxy.say(user("yes"), headers=attempt(1))
    as_stream = await proxy.say(user("yes"), headers=attempt(2), stream=True)
    assert (again.json, again["Turn"], len(model.turns)) == (first.json, "1", 1)
    assert as_stream.events[0]["choices"][0]["delta"]["tool_calls"][0]["id"] == "a"
    assert as_stream.raw.endswith(b"data: [DONE]\n\n")
    assert await proxy.history() == [user("yes"), calls("a")]


@pytest.mark.parametrize("first_attempt", [attempt(0), {}])
async def test_the_retry_of_a_failed_second_yes_is_not_taken_for_the_first(proxy, model, first_attempt):
    await proxy.say(user("yes"))
    model.script.append(error(500))
    await proxy.say(user("yes"), headers=first_attempt)
    await proxy.say(user("yes"), headers=attempt(1))
    assert await proxy.history() == [user("yes"), R1, user("yes"), R3]


async def test_an_idempotency_key_holds_for_an_older_turn_and_for_one_request(proxy, model):
    key = {"Idempotency-Key": "i"}
    both = await asyncio.gather(proxy.say(user("one"), headers=key), proxy.say(user("one"), headers=key))
    await proxy.say(user("two"))
    late = await proxy.say(user("one"), headers=key)
    assert [served.message for served in (*both, late)] == [R1, R1, R1]
    assert (await proxy.say(user("other"), headers=key)).error["code"] == "idempotency_key_reused"
    assert await proxy.history() == [user("one"), R1, user("two"), R2]
    assert "Idempotency-Key" not in model.turns[0].headers


async def test_new_turns_run_one_after_another_across_replicas(serve, store_url, model):
    replicas = [await serve(store=store_url), await serve(store=store_url)]
    await asyncio.gather(*(replicas[turn % 2].say(user(f"turn {turn}")) for turn in range(20)))
    assert [len(call.messages) for call in model.turns] == list(range(1, 40, 2))
    history = await replicas[0].history()
    assert sorted(message["content"] for message in history[::2]) == sorted(f"turn {turn}" for turn in range(20))


async def test_full_histories_do_not_wait_for_each_other_and_none_is_lost(serve, store_url, model):
    replicas = [await serve(store=store_url), await serve(store=store_url)]
    await replicas[0].say(user("one"))
    model.answer = held(gate := asyncio.Event())
    racing = asyncio.gather(*(replicas[n % 2].say(user("one"), R1, user(f"edit {n}")) for n in range(10)))
    await until(lambda: len(model.turns) == 11)
    gate.set()
    await racing
    assert len((await replicas[1].api()).json["branches"]) == 10


async def test_unanswered_calls_are_closed_in_the_prompt_alone(proxy, model):
    model.alternation = False
    model.script.extend([calls("a", "b"), calls("c")])
    await proxy.say(user("one"))
    await proxy.say(result("a"))
    await proxy.say(user("never mind"))
    assert [message.get("tool_call_id") for message in model.last.messages] == [None, None, "a", "b", None, "c", None]
    assert model.last.messages[:4] == model.turns[1].messages
    assert await proxy.history() == [user("one"), calls("a", "b"), result("a"), calls("c"), user("never mind"), R3]


async def test_of_several_choices_the_first_is_the_head(proxy, model):
    whole = completion("first")
    whole["choices"].insert(0, {"index": 1, "message": assistant("second"), "finish_reason": "stop"})
    model.script.append(web.json_response(whole))
    assert (await proxy.say(user("one"), n=2)).json == whole
    assert await proxy.history() == [user("one"), assistant("first")]


async def test_a_prefill_is_no_reply_and_is_stored_with_its_continuation(proxy, model):
    await proxy.say(user("one"))
    model.script.append(" Paris.")
    assert (await proxy.say(user("two"), assistant("It is")))["History"] == "new"
    assert model.last.messages == [user("one"), R1, user("two"), assistant("It is")]
    await proxy.say(user("three"))
    assert model.last.messages[3] == assistant("It is Paris.")


@pytest.mark.parametrize(
    ("served", "finish", "kept"),
    [
        ({**assistant("Hi"), "tool_calls": []}, "stop", assistant("Hi")),
        (assistant(None), "length", assistant("")),
        (calls("a", arguments='{"ci'), "length", assistant("")),
    ],
)
async def test_a_reply_is_stored_in_a_form_that_can_be_sent_back(proxy, model, served, finish, kept):
    whole = completion(served)
    whole["choices"][0]["finish_reason"] = finish
    model.script.append(web.json_response(whole))
    assert (await proxy.say(user("one"))).message == served
    await proxy.say(user("two"))
    assert model.last.messages[1] == kept


async def test_a_conversation_deleted_during_a_turn_stays_deleted(serve, store_url, model):
    proxy, other = await serve(store=store_url), await serve(store=store_url)
    await proxy.say(user("secret"))
    model.script.append(held(gate := asyncio.Event()))
    turn = asyncio.create_task(proxy.say(user("two")))
    await until(lambda: len(model.turns) == 2)
    await other.api(method="DELETE")
    gate.set()
    assert (await turn)["Stored"] == "false"
    assert (await proxy.say(user("afresh")))["Turn"] == "1"
    assert model.last.messages == [user("afresh")]


async def test_a_new_turn_client_can_regenerate_and_carry_on(proxy, model):
    brief, first = system("Be brief."), user("one")
    reply = (await proxy.say(brief, first)).message
    await proxy.say(brief, user("two"))
    await proxy.say(brief, first, reply, user("two"), headers={"X-Foldline-History": "full"})
    served = await proxy.say(brief, user("three"))
    assert (served["History"], served["Turn"], len(model.last.messages)) == ("new", "3", 6)
