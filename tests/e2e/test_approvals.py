import asyncio
import json

import anthropic
import openai
import pytest
from aiohttp import web

from tests.support.apis import APIS
from tests.support.model import BREAK, DONE, completion, error, event, streamed
from tests.support.talk import assistant, result, until, user, words

TOOLS = {"tools": [{"type": "function", "name": "refund", "function": {"name": "refund"}}]}
every_api = pytest.mark.parametrize("api", APIS.values(), ids=APIS)
either_way = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def calling(*names):
    made = [
        {"id": f"call_{at}", "type": "function", "function": {"name": name, "arguments": '{"order": "SECRET"}'}}
        for at, name in enumerate(names)
    ]
    return {"role": "assistant", "content": "One moment.", "tool_calls": made}


def gate(wait="30s", **more):
    return {"tools": ["refund", "delete_*"], "wait": wait, **more}


def ask(proxy, api, stream, *messages, **options):
    body = api.request("S.", api.written(list(messages or [user("Refund me.")])))
    return proxy.post(api, body | TOOLS | {"stream": stream}, **{"id": "c", **options})


async def pending(proxy, count=1):
    async def listed():
        rows = (await proxy.send("GET", "/api/approvals?status=pending")).json["data"]
        return rows[::-1] if len(rows) == count else None

    return await until(listed)


async def decide(proxy, row, approved, reason=""):
    served = await proxy.post_json(f"/api/approvals/{row['id']}", {"approved": approved, "reason": reason}, key="root")
    assert served.json["decided_by"] == "admin"


def error_in(served):
    return served.events[-1]["error"] if served.events else served.error


@every_api
@either_way
async def test_parallel_calls_wait_for_every_approval_and_then_arrive_as_usual(serve, store_url, model, api, stream):
    model.pages["/hook"] = {"ok": True}
    one, two = [await serve(store=store_url, approvals=gate(webhook=f"{model.origin}/hook")) for _ in range(2)]
    model.script.append(calling("look", "refund", "Delete_user"))
    asking = asyncio.create_task(ask(one, api, stream))
    rows = await pending(two, 2)
    assert [(row["tool"], row["arguments"]) for row in rows] == [
        (n, {"order": "SECRET"}) for n in ("refund", "Delete_user")
    ]
    await until(lambda: sum(call.request.path == "/hook" for call in model.others) == 2)
    await decide(two, rows[0], True)
    assert not (await asyncio.wait([asking], timeout=0.4))[0]
    await decide(two, rows[1], True)
    assert json.dumps(api.replied(await asking)).count("SECRET") == 3
    assert (await ask(two, api, stream, *(result(f"call_{at}") for at in range(3)))).status == 200
    assert len(model.turns) == 2


@every_api
@either_way
@pytest.mark.parametrize("resend", [False, True])
async def test_a_rejected_call_ends_in_the_models_alternatives(serve, model, api, stream, resend):
    proxy = await serve(approvals=gate())
    model.script += [calling("look", "refund", "refund"), "A voucher, then?"]
    asking = asyncio.create_task(ask(proxy, api, stream))
    await decide(proxy, (await pending(proxy, 2))[0], False, "Over the limit")
    served = await asking
    assert b"SECRET" not in served.raw and b"call_" not in served.raw
    replied = api.replied(served)
    assert api.as_chat(api.request("S.", replied))[-1]["content"].split() == "One moment. A voucher, then?".split()  # noqa: SIM905
    told = model.last
    assert "Over the limit" in told.text and told.body["tool_choice"] in ("none", {"type": "none"})
    assert not told.body.get("stream")
    statuses = [row["status"] for row in (await proxy.send("GET", "/api/approvals")).json["data"]]
    assert sorted(statuses) == ["cancelled", "rejected"]

    history = [*api.written([user("Refund me.")]), *replied] * resend + api.written([user("Fine.")])
    await proxy.post(api, api.request("S.", history) | TOOLS, id="c")
    assert "A voucher" in model.last.text and "SECRET" not in model.last.raw.decode()
    assert len(await proxy.history()) == 4


@every_api
@either_way
@pytest.mark.parametrize("id", ["c", None, "new"])
async def test_an_undecided_call_is_picked_up_once_by_the_same_request(serve, model, api, stream, id):
    proxy = await serve(approvals=gate("50ms"))
    model.answer = calling("refund")
    for _ in range(2):
        served = await ask(proxy, api, stream, id=id)
        (row,) = await pending(proxy)
        assert (error_in(served)["code"], error_in(served)["approval_id"]) == ("approval_pending", row["id"])
        assert b"SECRET" not in served.raw and (b"One moment." in served.raw) == stream
    await decide(proxy, row, True)
    assert b"SECRET" not in (await ask(proxy, api, stream, id="another")).raw
    assert "SECRET" in json.dumps(api.replied(await ask(proxy, api, not stream, id=id)))
    assert len(model.turns) == 2
    again = await ask(proxy, api, stream, result("call_0") if id == "c" else user("Refund me."), id=id)
    assert error_in(again)["code"] == "approval_pending" and len(model.turns) == 3


async def test_text_streams_while_a_call_is_held_and_the_hold_survives_a_kill(spawn, store_url, model):
    settings = {"FOLDLINE_APPROVALS": json.dumps(gate()), "FOLDLINE_ADMIN_KEY": "root"}
    first, full = await spawn("--store", store_url, **settings), {"X-Foldline-History": "full"}
    model.script.append(calling("refund"))
    async with first.open(user("Refund me."), stream=True, headers=full) as response:
        seen = await response.content.readuntil(b"One moment.")
        (row,) = await pending(first)
        await asyncio.sleep(0.2)
        assert b"SECRET" not in seen + response.content.read_nowait()
        await first.kill()
    second = await spawn("--store", store_url, **settings)
    asking = asyncio.create_task(second.say(user("Refund me."), headers=full))
    assert not (await asyncio.wait([asking], timeout=0.5))[0]
    await decide(second, row, True)
    assert ((await asking).message, len(model.turns)) == (calling("refund"), 1)


async def test_a_client_that_hangs_up_can_send_its_turn_again(serve, model):
    proxy = await serve(approvals=gate())
    model.script.append(calling("refund"))
    async with proxy.open(user("Refund me."), stream=True) as response:
        (row,) = await pending(proxy)
        response.close()
    await decide(proxy, row, True)
    assert (await proxy.say(user("Refund me."))).message == calling("refund")
    assert (len(model.turns), len(await proxy.history())) == (1, 2)


def piece(name, index=0):
    return event({"tool_calls": [{"index": 0, "function": {"name": name, "arguments": '"SECRET"'}}]}, index=index)


def second_choice(call):
    whole = completion("Plain.")
    whole["choices"].append({"index": 1, "message": calling("refund"), "finish_reason": "tool_calls"})
    return web.json_response(whole)


ODD_REPLIES = {
    "a name in pieces": streamed(piece("ref"), piece("und"), event(finish="tool_calls"), DONE),
    "a broken stream": streamed(piece("refund"), BREAK),
    "no ending": streamed(piece("refund")),
    "after the ending": streamed(event({"content": "Hi"}), event(finish="stop"), piece("refund"), DONE),
    "cut off": streamed(piece("refund"), piece(""), event(finish="length"), DONE),
    "another choice": streamed(event({"content": "Hi"}), piece("refund", 1), event(finish="stop"), DONE),
    "the older form": streamed(event({"function_call": {"name": "refund", "arguments": "SECRET"}}), DONE),
    "not JSON": streamed(piece("refund").replace(b"}]}", b"}],}", 1), DONE),
    "another whole choice": second_choice,
}


@pytest.mark.parametrize("reply", ODD_REPLIES)
async def test_an_odd_reply_fails_closed(serve, model, reply):
    model.script.append(ODD_REPLIES[reply])
    served = await (await serve(approvals=gate("10ms"))).say(user("Refund me."), stream="whole" not in reply)
    assert b"SECRET" not in served.raw and error_in(served)["code"]


async def test_with_the_store_down_only_other_calls_pass(serve, model):
    proxy = await serve(store="redis://127.0.0.1:9/0", approvals=gate())
    model.script += [calling("refund"), calling("look")]
    assert (await proxy.say(user("Refund me."), id=None)).status == 503
    assert b"SECRET" in (await proxy.say(user("Look."), id=None, stream=True)).raw


async def test_both_calls_are_charged_and_fit_and_a_failed_second_still_ends_the_reply(serve, model):
    routes, teams = (
        [{"name": "m", "price": {"input": 1, "output": 1}}],
        [{"name": "a", "keys": ["k"], "cap": {"usd": 1}}],
    )
    proxy = await serve(approvals=gate(), budget=600, models=routes, teams=teams)
    for second, ending in (("Sorry.", "Sorry."), (error(500), "Their reason: No")):
        model.script += [calling("refund"), second]
        asking = asyncio.create_task(proxy.say(user(words(500)), assistant("Yes."), user(words(50)), id=None))
        await decide(proxy, (await pending(proxy))[0], False, "No")
        assert (await asking).message["content"].endswith(ending) and model.last.tokens <= 600
    rows = (await proxy.send("GET", "/api/usage?by=purpose")).json["data"]
    assert {row["purpose"]: row["calls"] for row in rows}["turn"] == 3


async def test_the_sdks_assemble_a_rejected_stream(serve, model):
    proxy, messages = await serve(approvals=gate()), [user("Refund me.")]
    client, claude = proxy.sdk(openai.AsyncOpenAI), proxy.sdk(anthropic.AsyncAnthropic, base_url=proxy.origin)

    async def by_chat():
        async with client.chat.completions.stream(model="m", messages=messages) as stream:
            message = (await stream.get_final_completion()).choices[0].message
            return message.content if message.role == "assistant" and not message.tool_calls else None

    async def by_responses():
        async with client.responses.stream(model="m", input=messages) as stream:
            return (await stream.get_final_response()).output_text

    async def by_messages():
        async with claude.messages.stream(model="m", messages=messages, max_tokens=9) as stream:
            return await stream.get_final_text()

    for talk in (by_chat, by_responses, by_messages):
        model.script += [calling("refund"), "A voucher?"]
        asking = asyncio.create_task(talk())
        await decide(proxy, (await pending(proxy))[0], False)
        assert await asking == "One moment.\n\nA voucher?"
