"""A cap holds by the upstream's own tally, and the ledger agrees with that tally."""

import asyncio
import csv
import io
import json

import pytest
from aiohttp import web

from tests.support.apis import APIS
from tests.support.model import DONE, completion, error, event, held, streamed
from tests.support.processes import run
from tests.support.talk import chat, until, user, words

PRICE = {"input": 10, "output": 100, "cached_input": 1}
MODELS = [{"name": "m", "price": PRICE}]


def team(**fields):
    return {"models": MODELS, "teams": [{"name": "a", "keys": ["k"], **fields}]}


def variables(**fields):
    return {f"FOLDLINE_{name.upper()}": json.dumps(value) for name, value in team(**fields).items()}


class Tally:
    """An upstream that counts twice as many tokens as we do, writes up to 200, and keeps its own bill."""

    def __init__(self, model):
        self.usd, model.answer, model.summarise = 0, self.answer, self.answer

    async def answer(self, call):
        prompt, limit = 2 * call.tokens, call.body.get("max_tokens") or call.body.get("max_completion_tokens") or 200
        written = min(limit, 200) * call.body.get("n", 1)
        self.usd += (prompt * PRICE["input"] + written * PRICE["output"]) / 1e6
        await asyncio.sleep(0.01)
        usage = {"prompt_tokens": prompt, "completion_tokens": written}
        if call.body.get("stream"):
            return streamed(event({"content": "Hello"}), event(finish="stop"), event(usage=usage), DONE)
        return web.json_response({**completion("Hello"), "usage": usage})


async def usage(proxy, query="", key="k"):
    return (await proxy.send("GET", f"/api/usage{query}", key=key)).json


async def test_64_callers_race_over_two_replicas_for_one_cap(spawn, store_url, model):
    tally, cap = Tally(model), 8
    settings = variables(cap={"usd": cap, "per": "month"})
    replicas = [await spawn("--store", store_url, "--budget", 1200, **settings) for _ in range(2)]

    async def caller(number):
        manner = [{}, {"max_tokens": 150}, {"stream": True, "max_tokens": 300}, {"n": 2, "max_tokens": 80}][number % 4]
        while True:
            served = await replicas[number % 2].say(user(words(150, number)), id=f"c{number}", **manner)
            if served.status != 200 and served.error["type"] == "insufficient_quota":
                return served

    refusals = await asyncio.gather(*map(caller, range(64)))
    assert {(served.status, served.headers["x-should-retry"]) for served in refusals} == {(429, "false")}
    assert model.summaries

    async def agrees():
        return (await usage(replicas[0]))["usd"] == pytest.approx(tally.usd, rel=1e-6)

    await until(agrees)
    assert 0.9 * cap <= tally.usd <= cap


@pytest.mark.parametrize(
    ("api", "field"), [("chat", "max_tokens"), ("responses", "max_output_tokens"), ("messages", "max_tokens")]
)
async def test_a_reply_that_the_cap_cannot_cover_gets_a_lower_limit(serve, model, api, field):
    proxy, api = await serve(**team(cap={"usd": 0.01})), APIS[api]
    served = await proxy.post(api, api.request("", api.written([user("hi")])))
    assert 16 < model.last.body[field] == int(served["Reply-Limit"]) < 100


async def test_a_request_that_the_cap_covers_goes_as_sent(serve, model):
    proxy = await serve(**team(cap={"usd": 50}))
    for fields in ({"max_tokens": 99}, {"model": "gpt-4o-mini"}):
        served = await proxy.say(user("hi"), id=None, **fields)
        assert (served["Reply-Limit"], model.last.body) == (None, {"model": "m", "messages": [user("hi")], **fields})


async def test_users_and_conversations_have_caps_of_their_own(serve, store_url, model):
    Tally(model)
    proxy = await serve(store=store_url, **team(user_cap={"usd": 0.05, "per": "day"}, conversation_cap={"usd": 0.03}))

    async def exhaust(id, name):
        while (served := await proxy.say(user("hi"), id=id, headers={"X-User-Id": name})).status == 200:
            pass
        return served.error["message"]

    assert ["conversation's" in await exhaust(*who) for who in ("1a", "2a", "3b")] == [True, False, True]
    rows = (await usage(proxy, "?by=user"))["data"]
    assert [(row["user"], 0.025 < row["usd"] <= most) for row, most in zip(rows, (0.05, 0.03), strict=True)] == [
        ("a", 1),
        ("b", 1),
    ]
    missing = [await proxy.say(user("hi")), await proxy.say(user("hi"), id=None, headers={"X-User-Id": "c"})]
    assert [served.error["param"] for served in missing] == ["X-User-Id", "X-Conversation-Id"]


async def test_under_a_cap_what_cannot_be_priced_or_bounded_is_refused(serve, model):
    proxy, model.pages["/v1/models"] = await serve(**team(cap={"usd": 5})), {"data": []}
    refused = [
        await proxy.say(user("hi"), model="unheard-of"),
        await proxy.say(user("hi"), web_search_options={}),
        await proxy.post(APIS["responses"], {"input": "hi", "tools": [{"type": "web_search"}]}),
        await proxy.post(APIS["messages"], {"messages": [user("hi")], "tools": [{"type": "web_fetch_20250910"}]}),
        await proxy.post("/v1/embeddings", {"input": "hi"}),
    ]
    assert ({served.status for served in refused}, model.turns) == ({403}, [])
    assert (await proxy.send("GET", "/v1/models")).status == 200


async def test_an_image_reserves_the_whole_window(serve, model):
    image = user([{"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}])
    proxy = await serve(**team(cap={"usd": 0.5}))
    assert [(await proxy.say(message, id=None)).status for message in (image, user("hi"))] == [429, 200]


async def test_a_cap_that_is_set_later_counts_what_its_period_has_spent(serve, store_url, model):
    Tally(model)
    await (await serve(store=store_url, **team())).say(user("hi"))
    assert (
        await (await serve(store=store_url, **team(cap={"usd": 0.021, "per": "week"}))).say(user("hi"))
    ).status == 429


async def test_refusals_are_free_and_missing_usage_and_interruptions_are_not(serve, model):
    proxy, text = await serve(**team(cap={"usd": 5})), event({"content": words(100)})
    model.script.extend([error(500), streamed(text, event(finish="stop"), DONE), streamed(text, asyncio.Event())])
    await proxy.say(user("hi"))
    assert (await usage(proxy))["usd"] == 0
    await proxy.say(user("hi"), stream=True)
    async with proxy.open(user("hi"), stream=True, id="other") as response:
        await response.content.readany()

    async def charged_twice():
        return [row["calls"] for row in (await usage(proxy))["data"]] == [2]

    await until(charged_twice)
    assert (await usage(proxy))["usd"] == pytest.approx(2 * 104 * 100e-6, rel=0.05)


async def test_a_dead_replicas_reservation_is_settled_and_a_live_ones_is_kept(spawn, serve, store_url, model):
    doomed, alive = (
        await spawn("--store", store_url, **variables(cap={"usd": 1})),
        await serve(store=store_url, **team(cap={"usd": 1})),
    )
    model.script.extend([held(gate := asyncio.Event()), held(asyncio.Event())])
    slow = asyncio.create_task(alive.say(user("slow"), id="live", max_tokens=2000))
    await until(lambda: model.turns)
    lost = asyncio.create_task(doomed.say(user("lost"), id="dead", max_tokens=1000))
    await until(lambda: len(model.turns) == 2)
    await doomed.kill()
    await asyncio.gather(lost, return_exceptions=True)

    async def settled():
        await asyncio.sleep(0.2)
        return (await usage(alive, "?by=conversation"))["data"]

    assert [(row["conversation"], round(row["usd"], 2)) for row in await until(settled)] == [("dead", 0.1)]
    gate.set()
    assert (await slow).status == 200


async def test_the_webhook_hears_once_at_80_and_once_at_100(serve, store_url, model):
    Tally(model)
    model.pages["/hook"] = {"ok": True}
    settings = team(cap={"usd": 0.2, "per": "day"}, webhook=f"{model.origin}/hook")
    replicas = [await serve(store=store_url, **settings) for _ in range(2)]
    for turn in range(16):
        await replicas[turn % 2].say(user("hi"), id=None)
    heard = lambda: [json.loads(call.raw) for call in model.others if call.request.path == "/hook"]  # noqa: E731
    await until(lambda: len(heard()) >= 2)
    await replicas[0].say(user("hi"), id=None)
    assert sorted((event["percent"], event["team"], event["usd"]) for event in heard()) == [
        (80, "a", 0.2),
        (100, "a", 0.2),
    ]


@pytest.mark.parametrize(
    ("fields", "reported", "usd"),
    [
        ({"model": "gpt-5-mini"}, {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 800}}, 0.00007),
        (
            {"model": "gpt-5-mini", "service_tier": "priority"},
            {"prompt_tokens": 1000, "completion_tokens": 10},
            0.000486,
        ),
        ({"model": "gpt-5.6"}, {"prompt_tokens": 1000, "prompt_tokens_details": {"cache_write_tokens": 1000}}, 0.00625),
        ({"model": "gpt-5.6"}, {"prompt_tokens": 300_000}, 3),
    ],
)
async def test_cached_reads_writes_and_tiers_are_priced_from_the_table(serve, model, fields, reported, usd):
    proxy = await serve()
    model.answer = lambda call: web.json_response(
        {**completion("Hello"), "usage": {"completion_tokens": 2, **reported}}
    )
    await proxy.say(user("hi"), **fields)
    assert (await usage(proxy))["usd"] == pytest.approx(usd, abs=0.0001 if usd > 0.001 else 0.000005)


async def test_the_saving_is_net_of_summaries_and_can_be_negative(serve, model):
    proxy = await serve(budget=2000, models=MODELS)
    await proxy.say(*chat(18), user("next"), id="short")
    for turn in range(150):
        await proxy.say(user(words(300, turn)), id="long")
    saved = {row["conversation"]: row["saved_usd"] for row in (await usage(proxy, "?by=conversation"))["data"]}
    assert saved["short"] < 0 < saved["long"]
    (summaries,) = [row for row in (await usage(proxy, "?by=purpose"))["data"] if row["purpose"] == "summary"]
    assert summaries["saved_usd"] == -summaries["usd"] < 0


async def test_usage_is_each_owners_own_and_its_csv_holds_no_formula(serve, tmp_path):
    proxy = await serve(models=MODELS)
    await proxy.say(user("hi"), id='=HYPERLINK("x")')
    await proxy.say(user("hi"), key="other")
    assert [len((await usage(proxy, key=key))["data"]) for key in ("k", "nobody", "root")] == [1, 0, 2]
    served = await proxy.send("GET", "/api/usage?by=conversation,day&format=csv")
    assert list(csv.reader(io.StringIO(served.raw.decode("utf-8-sig"))))[1][0] == '\'=HYPERLINK("x")'
    assert {
        (await proxy.send("GET", f"/api/usage?{query}")).status for query in ("by=x", "since=soon", "format=x")
    } == {400}
    assert json.loads((await run(tmp_path, "usage", "--json")).stdout)["usd"] == (await usage(proxy, key="root"))["usd"]
    assert b"net saving" in (await run(tmp_path, "usage", "--by", "model,day")).stdout


async def test_a_key_works_at_once_is_stored_hashed_and_is_revoked_everywhere(serve, store_url, tmp_path):
    first, second = [await serve(store=store_url, **team()) for _ in range(2)]
    made = await run(tmp_path, "keys", "create", "--team", "a", "--store", store_url, **variables())
    key = made.stdout.decode().strip()
    assert [(await proxy.say(user("hi"), key=key))["Turn"] for proxy in (first, second)] == ["1", "2"]
    other = (await first.post_json("/api/keys", {"team": "a", "name": "ci"}, key="root")).json
    listed = await run(tmp_path, "keys", "list", "--store", store_url)
    assert (len(listed.stdout.splitlines()), key.encode() in listed.stdout) == (2, False)
    assert not any(key.encode() in file.read_bytes() for file in tmp_path.glob("store.db*"))
    assert [
        (await first.post_json("/api/keys", {"team": name}, key=by)).status for name, by in (("a", key), ("b", "root"))
    ] == [403, 400]
    assert (await run(tmp_path, "keys", "revoke", key, "--store", store_url)).returncode == 0

    async def revoked():
        return {(await proxy.send("GET", "/api/conversations", key=key)).status for proxy in (first, second)} == {401}

    await until(revoked, seconds=3)
    assert len(await second.history(key=other["key"])) == 4
    assert (await first.send("DELETE", f"/api/keys/{other['id']}", key="root")).json["deleted"]


async def test_a_team_has_its_models_and_its_rate(serve, store_url):
    replicas = [
        await serve(store=store_url, teams=[{"name": "a", "keys": ["k"], "models": ["m*"], "rpm": 3}]) for _ in range(2)
    ]
    served = [await replicas[at % 2].say(user("hi"), model=name) for at, name in enumerate(["m", "other", "m2", "m"])]
    assert [each.status for each in served] == [200, 403, 200, 429]
    assert 0 < int(served[-1].headers["Retry-After"]) <= 60


async def test_a_call_that_is_abandoned_unseen_is_charged_its_whole_reply(serve, model):
    proxy = await serve(**team(cap={"usd": 5}))
    model.script.append(held(asyncio.Event()))
    asking = asyncio.create_task(proxy.say(user("hi"), max_tokens=2000))
    await until(lambda: model.turns)
    asking.cancel()

    async def rows():
        return (await usage(proxy))["data"]

    assert [row["reply_tokens"] for row in await until(rows)] == [2000]


async def test_one_token_is_charged_as_one_and_an_unreadable_n_is_refused(serve, model):
    Tally(model)
    proxy = await serve(**team(cap={"usd": 5}))
    await proxy.say(user("hi"), max_tokens=1)
    assert (await usage(proxy))["data"][0]["reply_tokens"] == 1
    assert {(await proxy.say(user("hi"), n=n)).error["param"] for n in ("4", 10**20, 1.5, [1])} == {"n"}
