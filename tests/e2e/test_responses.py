"""Foldline holds the state of the Responses API, in front of an upstream that keeps none."""

import asyncio
import json

import openai
import pytest

from tests.support.apis import APIS
from tests.support.model import BREAK, error, streamed
from tests.support.processes import run
from tests.support.talk import assistant, calls, chat, result, system, until, user, words

API = APIS["responses"]


def sdk(proxy, key="k", **options):
    return proxy.sdk(openai.AsyncOpenAI, api_key=key, **options)


def said(call):
    return [message["content"] for message in call.messages]


async def test_any_earlier_response_can_be_carried_on_from_any_replica(serve, store_url, model):
    first, second = [sdk(await serve(store=store_url)).responses for _ in range(2)]
    one = await first.create(model="m", input=[system("Kept."), user("one")], instructions="Once.")
    two = await second.create(model="m", input="two", previous_response_id=one.id)
    await first.create(model="m", input="other", previous_response_id=one.id, instructions="Anew.")
    assert said(model.last) == ["Anew.", "Kept.", "one", "Reply 1.", "other"]
    async with second.stream(model="m", input="three", previous_response_id=two.id) as stream:
        three = await stream.get_final_response()
    assert said(model.last) == ["Kept.", "one", "Reply 1.", "two", "Reply 2.", "three"]
    assert (two.previous_response_id, three.previous_response_id) == (one.id, two.id)
    assert [await first.retrieve(each.id) for each in (one, two)] == [one, two]
    assert [event.type async for event in await first.retrieve(three.id, stream=True)][-1] == "response.completed"
    listed = [item async for item in first.input_items.list(three.id, order="asc", limit=2)]
    assert [item.type for item in listed] == ["message", "message", "reasoning"] + ["message"] * 2 + ["reasoning"] + [
        "message"
    ] * 2


@pytest.mark.parametrize("manner", ["previous id", "references", "resent", "conversation"])
async def test_a_tool_using_conversation_runs_far_past_its_budget_and_is_stored_once(serve, store_url, model, manner):
    replicas = [await serve(store=store_url, budget=1500) for _ in range(2)]
    history, state = [], {}
    if manner == "conversation":
        state = {"conversation": (await replicas[0].post("/v1/conversations", {})).json["id"]}
    for turn in range(60):
        new = API.written([result(f"c{turn - 1}", words(200, turn)) if turn % 2 else user(words(100, turn))])
        model.script.append(assistant(words(50, turn)) if turn % 2 else calls(f"c{turn}"))
        served = await replicas[turn % 3 % 2].post(API, {"input": [*history, *new], **state, "stream": turn % 4 > 1})
        output = API.replied(served)
        if manner == "previous id":
            state = {"previous_response_id": (served.events[-1]["response"] if served.events else served.json)["id"]}
        elif manner != "conversation":
            references = [{"type": "item_reference", "id": item["id"]} for item in output]
            history += new + (references if manner == "references" else output)
    assert (served["Compaction"], served["Turn"], max(call.tokens for call in model.turns) <= 1500) == (
        "summary",
        "60",
        True,
    )
    (name,) = await replicas[0].listed()
    assert (len(await replicas[0].history(name)), len((await replicas[0].api(name)).json["branches"])) == (120, 1)
    assert all(call.api is API and call.body["store"] is False for call in model.summaries)


async def test_an_id_that_is_not_held_gets_the_apis_own_error(proxy, model):
    one = await sdk(proxy).responses.create(model="m", input="one", extra_headers={"X-User-Id": "ann"})
    reference = [{"type": "item_reference", "id": one.output[1].id}, user("two")]
    for key, headers in (("other", {}), ("k", {"X-User-Id": "bob"})):
        assert (await proxy.post(API, {"input": reference}, key=key, headers=headers)).status == 404
        assert (await proxy.send("GET", f"/v1/responses/{one.id}", key=key, headers=headers)).status == 404
    missing = await proxy.post(API, {"input": "two", "previous_response_id": one.id}, key="other")
    assert (missing.status, missing.error["code"]) == (400, "previous_response_not_found")
    assert (await proxy.post(API, {"input": "two", "conversation": {"id": "conv_none"}})).status == 404
    assert len(model.turns) == 1


async def test_with_store_off_and_no_id_nothing_is_kept(proxy, model):
    responses = sdk(proxy).responses
    unkept = await responses.create(model="m", input="secret", store=False)
    assert await proxy.listed() == []
    kept = await responses.create(model="m", input="one")
    aside = await responses.create(model="m", input="secret", previous_response_id=kept.id, store=False)
    assert (said(model.last), len(await proxy.history(*await proxy.listed()))) == (["one", "Reply 2.", "secret"], 2)
    for response in (unkept, aside):
        with pytest.raises(openai.NotFoundError):
            await responses.retrieve(response.id)


async def test_deleting_the_last_response_deletes_its_text(serve, store_url, redis_server):
    proxy = await serve(store=store_url)
    responses, other = sdk(proxy).responses, sdk(await serve(store=store_url)).responses
    one = await responses.create(model="m", input="one")
    two = await other.create(model="m", input="two", previous_response_id=one.id)
    await responses.delete(one.id)
    with pytest.raises(openai.BadRequestError, match="not found"):
        await other.create(model="m", input="again", previous_response_id=one.id)
    assert (await other.retrieve(two.id)).id == two.id
    await responses.delete(two.id)
    assert (await proxy.listed(), redis_server.client.keys("*alias*")) == ([], [])


async def test_a_regenerated_reply_that_reads_the_same_keeps_its_own_items(proxy, model):
    model.answer, responses = "The same.", sdk(proxy).responses
    one = await responses.create(model="m", input="one")
    twins = [await responses.create(model="m", input="two", previous_response_id=one.id) for _ in range(2)]
    assert [await responses.retrieve(twin.id) for twin in twins] == twins


async def test_conversations_and_their_items(proxy, model):
    client = sdk(proxy)
    made = await client.conversations.create(metadata={"a": "1"}, items=[system("Kept."), user("one")])
    assert (await client.conversations.update(made.id, metadata={"a": "2"})).metadata == {"a": "2"}
    reply = await client.responses.create(model="m", conversation=made.id)
    assert (reply.conversation.id, said(model.last)) == (made.id, ["Kept.", "one"])
    items = client.conversations.items
    added = (await items.create(made.id, items=[user("wrong"), user("two")])).data
    for message in (calls("a"), calls("b"), result("a"), result("b")):
        await items.create(made.id, items=API.written([message]))
    assert await items.retrieve(added[1].id, conversation_id=made.id) == added[1]
    await items.delete(added[0].id, conversation_id=made.id)
    await client.responses.create(model="m", conversation=made.id, input=[])
    assert said(model.last) == ["Kept.", "one", "Reply 1.", "two", "", "done", "done"]
    listed = [item.id async for item in items.list(made.id, limit=3)]
    assert (len(listed), added[1].id in listed, added[0].id in listed) == (11, True, False)
    assert (await client.conversations.delete(made.id)).deleted
    with pytest.raises(openai.NotFoundError):
        await client.conversations.retrieve(made.id)


async def test_compaction_items_and_unknown_types_outlast_summaries(serve, model):
    kept = [{"type": "compaction", "id": "cmp_1", "encrypted_content": "b3BhcXVl"}, {"type": "of_the_future", "x": 1}]
    proxy = await serve(budget=1500)
    await proxy.post(API, {"input": [*kept, *API.written(chat(30)), user("next")]}, id="c")
    for turn in range(30):
        served = await proxy.post(API, {"input": words(100, turn)}, id="c")
    assert (served["Compaction"], model.last.body["input"][:2]) == ("summary", kept)


async def test_a_call_left_unanswered_is_closed_in_its_own_kind(proxy, model):
    model.strict, custom = False, {"type": "custom_tool_call", "call_id": "a", "name": "run", "input": "ls"}
    await proxy.post(
        API, {"input": [user("one"), custom, user("never mind")]}, id="c", headers={"X-Foldline-History": "new"}
    )
    assert model.last.body["input"][2] | {"output": ""} == {
        "type": "custom_tool_call_output",
        "call_id": "a",
        "output": "",
    }


async def test_a_retry_is_answered_from_the_store_even_on_a_first_turn(proxy, model):
    body = {"input": "one"}
    for _ in range(2):
        served = await proxy.post(API, body, headers={"x-stainless-retry-count": "0"})
        again = await proxy.post(API, body, headers={"x-stainless-retry-count": "1"})
        assert (again.json, again["Replayed"]) == (served.json, "true")
        body = {"input": "two", "previous_response_id": served.json["id"]}
    assert (len(model.turns), len(await proxy.listed())) == (2, 1)


async def test_a_broken_stream_keeps_nothing_and_an_interrupted_one_its_text(proxy, model):
    reply = API.reply(assistant("Half of it"), {}, 9)
    begun = API.events(reply)[:6]
    model.script.extend([streamed(*begun, BREAK), streamed(*begun, asyncio.Event())])
    with pytest.raises(openai.APIError, match="broke off"):
        [event async for event in await sdk(proxy).responses.create(model="m", input="one", stream=True)]
    assert await proxy.listed() == []
    async with await sdk(proxy).responses.create(model="m", input="one", stream=True) as stream:
        async for event in stream:
            if event.type == "response.output_text.delta":
                break
    await until(proxy.listed)
    await sdk(proxy).responses.create(model="m", input="two", previous_response_id=reply["id"])
    assert said(model.last) == ["one", "Half of it", "two"]


async def test_an_upstreams_error_passes_and_stores_nothing(proxy, model):
    model.script.append(error(429, "Slow down."))
    assert ((await proxy.post(API, {"input": "one"})).error, await proxy.listed()) == ({"message": "Slow down."}, [])


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        ("", {}, "input"),
        ("", {"input": 5}, "input"),
        ("", {"input": ["text"]}, "input"),
        ("", {"input": [{"content": "no role"}]}, "input[0]"),
        ("", {"input": "hi", "previous_response_id": 5}, "previous_response_id"),
        ("", {"input": "hi", "previous_response_id": "a", "conversation": "b"}, "conversation"),
        ("", {"input": "hi", "background": True}, "background"),
        ("/compact", {"input": "hi"}, None),
    ],
)
async def test_what_cannot_be_served_is_refused_and_goes_nowhere(serve, model, path, body, param):
    served = await (await serve()).post(f"/v1/responses{path}", body)
    assert (served.status, served.error["param"], model.turns) == (400, param, [])
    assert not [call for call in model.others if "responses" in call.request.path]


async def test_websocket_mode_and_other_spellings_of_the_path_are_refused(serve, model):
    proxy = await serve()
    assert (
        await proxy.send("GET", "/v1/responses", headers={"Upgrade": "websocket", "Connection": "Upgrade"})
    ).status == 426
    assert [(await proxy.post(path, {"input": "hi"})).status for path in ("/v1/Responses", "/v1/responses/a/b")] == [
        404,
        404,
    ]
    assert model.turns == model.others == []


async def test_responses_survive_export_import_and_move(serve, redis_server, model, tmp_path):
    one = await sdk(await serve()).responses.create(model="m", input=[system("S."), user("one")])
    exported = (await run(tmp_path, "conversations", "export")).stdout
    store = ("--store", redis_server.url)
    assert (await run(tmp_path, "conversations", "import", *store, stdin=exported)).returncode == 0
    await run(tmp_path, "conversations", "move", "--from-key", "k", "--to-key", "new", *store)
    moved = sdk(await serve(store=redis_server.url), "new").responses
    assert await moved.retrieve(one.id) == one
    await moved.create(model="m", input="two", previous_response_id=one.id)
    assert said(model.last) == ["S.", "one", "Reply 1.", "two"]
    replayed = await run(tmp_path, "replay", "-", "--budget", 999, "--json", stdin=exported)
    assert json.loads(replayed.stdout)["budgets"][0]["turns"] == 1


async def test_a_later_system_item_stays_on_its_own_branch(serve, store_url, model):
    model.strict, (first, second) = False, [sdk(await serve(store=store_url)).responses for _ in range(2)]
    one = await first.create(model="m", input=[system("Kept."), user("one")])
    await first.create(model="m", input=[system("Later."), user("two")], previous_response_id=one.id)
    assert said(model.last) == ["Kept.", "one", "Reply 1.", "Later.", "two"]
    await second.create(model="m", input=[system("Kept."), user("other")], previous_response_id=one.id)
    assert said(model.last) == ["Kept.", "one", "Reply 1.", "other"]


async def test_each_listed_item_can_be_deleted_and_what_is_left_is_valid(proxy, model, tmp_path):
    client = sdk(proxy)
    made = await client.conversations.create(
        items=API.written([system("S."), user("yes"), user("yes"), calls("a"), result("a")])
    )
    items = client.conversations.items
    opening, first, second, call, _ = [item.id async for item in items.list(made.id, order="asc")]
    for name in (first, call, opening):
        await items.delete(name, conversation_id=made.id)
    assert [item.id async for item in items.list(made.id)] == [second]
    await client.responses.create(model="m", conversation=made.id)
    assert said(model.last) == ["yes"]


async def test_a_conversation_with_no_turn_is_exported_too(serve, tmp_path):
    made = await sdk(await serve()).conversations.create(metadata={"a": "1"}, items=[system("S.")])
    exported, store = (await run(tmp_path, "conversations", "export")).stdout, str(tmp_path / "other.db")
    assert (await run(tmp_path, "conversations", "import", "--store", store, stdin=exported)).returncode == 0
    conversations = sdk(await serve(store=store)).conversations
    assert ((await conversations.retrieve(made.id)).metadata, len((await conversations.items.list(made.id)).data)) == (
        {"a": "1"},
        1,
    )
