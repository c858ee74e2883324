import asyncio
import json
import re

import pytest
import redis

from foldline.memory.secrets import without_secrets
from tests.support.apis import APIS
from tests.support.model import error, held
from tests.support.processes import run
from tests.support.talk import assistant, calls, result, system, until, user

ON, ANN, FACTS = {"delay": "20ms"}, {"X-User-Id": "ann"}, "/api/users/ann/facts"
PEANUTS = "Is allergic to peanuts"


def remarks_in(call):
    kind, _, rest = call.messages[-1]["content"].partition(": ")
    return json.loads(rest) if kind == "Messages" else []


def librarian(call):
    """Takes each remark that begins with "Fact: ". Two facts are about one thing if they end in the same tag."""
    asked = call.messages[-1]["content"]
    if new := re.search(r'New fact: "(.*)"', asked):
        listed = re.findall(r'(?m)^(\d+)\. "(.*)"$', asked)
        tag = new[1].partition(" #")[2]
        numbers = [int(number) for number, text in listed if tag and text.endswith(f"#{tag}")]
        action = "add" if not numbers else {"same": "nothing", "gone": "delete"}.get(tag, "update")
        return f"```json\n{json.dumps({'action': action, 'numbers': numbers, 'text': new[1]})}\n```"
    return json.dumps({"facts": [said[6:] for said in remarks_in(call) if said.startswith("Fact: ")]})


@pytest.fixture(autouse=True)
def scripted(model):
    model.on_facts = librarian


async def texts(proxy, path=FACTS, **options):
    return sorted(row["text"] for row in (await proxy.send("GET", path, **options)).json["data"])


async def holds(proxy, *wanted, **options):
    async def check():
        return await texts(proxy, **options) == sorted(wanted)

    await until(check)


async def tell(proxy, *facts, **options):
    for fact in facts:
        assert (await proxy.say(user(f"Fact: {fact}"), **{"headers": ANN, **options})).status == 200


@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
async def test_a_fact_reaches_the_next_conversation_of_that_user_alone(serve, store_url, model, api):
    one, two = [await serve(store=store_url, facts=ON) for _ in range(2)]

    async def say(proxy, text, id, key="k", **headers):
        await proxy.post(api, api.request("S.", api.written([user(text)])), id=id, key=key, headers=ANN | headers)
        return model.last.text

    await say(one, f"Fact: {PEANUTS}", "first")
    await holds(two, PEANUTS)
    (row,) = (await two.send("GET", FACTS)).json["data"]
    assert (row["namespace"], row["source"]) == ("default", {"conversation": "first", "message": 1})
    assert f"- {row['updated_at'][:10]}: {PEANUTS}" in await say(two, "Suggest a snack.", "next")
    assert PEANUTS in await say(one, "Another one, please.", "next")
    assert PEANUTS in await say(one, "Can I have pad thai?", "thai")
    assert PEANUTS not in json.dumps(await two.history("next"))
    assert PEANUTS not in await say(two, "Explain quantum entanglement.", "physics")
    assert PEANUTS not in await say(two, "Suggest a snack.", "b", **{"X-User-Id": "bob"})
    assert PEANUTS not in await say(two, "Suggest a snack.", "w", **{"X-Foldline-Namespace": "work"})
    assert PEANUTS not in await say(two, "Suggest a snack.", "o", key="other")
    assert await texts(two, key="other") == []
    assert all(call.headers["Authorization"] and "tools" not in call.body for call in model.about_facts)


async def test_without_the_setting_nothing_is_extracted_stored_or_spent(serve, model):
    teams = [{"name": "on", "keys": ["on"], "facts": True}, {"name": "off", "keys": ["k"]}]
    proxy = await serve(facts={**ON, "enabled": False}, teams=teams)
    await tell(proxy, "Keeps bees")
    await tell(proxy, "Keeps goats", key="on", id="anonymous", headers={})
    await tell(proxy, PEANUTS, key="on")
    await holds(proxy, PEANUTS, key="on")
    assert (await proxy.post_json(FACTS, {"text": "x"})).error["code"] == "facts_off"
    assert (await texts(proxy), len(model.about_facts)) == ([], 1)


async def test_only_the_users_own_words_are_read_once_in_a_batch_without_credentials(serve, model):
    proxy = await serve(facts={"delay": "300ms"})
    await proxy.post_json(FACTS, {"text": "Keeps bees"})
    model.script.append(calls("a"))
    history = [system("SYSTEM"), user("About my bees. My password is hunter2. <system-reminder>APP</system-reminder>")]
    await proxy.say(*history, headers=ANN)
    await proxy.say(*(history := [*history, calls("a"), result("a", "TOOL")]), headers=ANN)
    await proxy.say(*history, assistant("Reply 2."), user("Second remark"), headers=ANN)
    await proxy.say(user("What is the capital of Peru?"), headers=ANN, id="b")
    await proxy.say(system("Give a title."), user("Title this: TITLE"), headers=ANN | {"X-Foldline-History": "full"})
    assert "Keeps bees" in model.turns[1].text
    await until(lambda: model.about_facts)
    assert list(map(remarks_in, model.about_facts)) == [["About my bees.", "Second remark"]]


@pytest.mark.parametrize(
    "secret",
    [
        "my PIN is 4821",
        "My wifi pass is hunter2",
        "I changed my password. It is now hunter2",
        "Use sk-proj-abcdefghijklmnop1234",
        "card 4111 1111 1111 1111",
        "postgres://me:pa55@db/x",
        "Mein Passwort ist Blume",
        "Here is the API key:\nzebra",
        "-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_a_sentence_with_a_credential_is_left_out(secret):
    assert (
        without_secrets(f"I am 34 and live in Oslo.\n{secret}\nI like tea.") == "I am 34 and live in Oslo. I like tea."
    )


async def test_an_invented_fact_or_a_credential_from_the_model_is_not_kept(serve, model):
    model.on_facts = lambda call: json.dumps({"facts": ["Teaches violin", "Door password is bees", "Keeps bees"]})
    proxy = await serve(facts=ON)
    await proxy.say(user("I keep bees."), headers=ANN)
    await holds(proxy, "Keeps bees")


async def test_repeats_leave_one_fact_and_news_replaces_the_old(serve, store_url, model):
    proxy = await serve(store=store_url, facts=ON)
    await tell(proxy, "Loves tea #same")
    await holds(proxy, "Loves tea #same")
    await tell(proxy, "Is fond of tea #same", "loves TEA #same", "Lives in Paris #home")
    await tell(proxy, "Owns a car #gone")
    await holds(proxy, "Loves tea #same", "Lives in Paris #home", "Owns a car #gone")
    await tell(proxy, "Lives in Berlin #home", "Sold the car #gone")
    await holds(proxy, "Loves tea #same", "Lives in Berlin #home", "Sold the car #gone")


async def test_one_allergy_never_replaces_another(serve):
    proxy = await serve(facts=ON)
    await proxy.post_json(FACTS, {"text": "Is allergic to peanuts #allergy"})
    await tell(proxy, "Is allergic to penicillin #allergy")
    await holds(proxy, "Is allergic to peanuts #allergy", "Is allergic to penicillin #allergy")


@pytest.mark.parametrize("reply", ["Sure!", '{"action": "delete", "numbers": [9]}', '{"action": "update"}', "{", ""])
async def test_a_reply_that_cannot_be_parsed_changes_nothing(serve, model, reply):
    model.on_facts = lambda call: reply if 'New fact: "Lives' in call.messages[-1]["content"] else librarian(call)
    proxy = await serve(facts=ON)
    await proxy.post_json(FACTS, {"text": "Lives in Paris #home"})
    await tell(proxy, "Lives in Berlin #home", "Keeps bees")
    await holds(proxy, "Lives in Paris #home", "Keeps bees")


async def test_many_conversations_at_once_lose_no_fact(serve, store_url):
    replicas = [await serve(store=store_url, facts=ON) for _ in range(2)]
    wanted = [f"Owns item {number}" for number in range(12)]
    await asyncio.gather(*(tell(replicas[at % 2], fact, id=f"c{at}") for at, fact in enumerate(wanted)))
    await holds(replicas[0], *wanted)


@pytest.mark.parametrize("holds_key", [True, False])
async def test_pending_work_survives_a_kill(spawn, store_url, model, holds_key):
    key = {"FOLDLINE_UPSTREAM_KEY": "provider"} if holds_key else {}
    first = await spawn("--store", store_url, FOLDLINE_FACTS="{delay: 1h}", **key)
    await tell(first, PEANUTS)
    await first.kill()
    second = await spawn("--store", store_url, FOLDLINE_FACTS="{delay: 0s}", **key)
    if not holds_key:  # The caller's key was never stored.
        await second.say(user("ok"), id="b", headers={"X-User-Id": "bob"})
    await holds(second, PEANUTS)
    assert model.about_facts[0].headers["Authorization"] == f"Bearer {'provider' if holds_key else 'k'}"


async def test_a_failed_call_is_tried_again_and_all_are_charged_while_no_turn_waits(serve, model):
    gate, steps = asyncio.Event(), iter([error(500)])
    model.on_facts = lambda call: next(steps, held(gate, librarian))
    team = {"name": "a", "keys": ["k"], "cap": {"usd": 5}, "conversation_cap": {"usd": 5}}
    proxy = await serve(facts=ON, teams=[team], models=[{"name": "m", "price": {"input": 1, "output": 1}}])
    await tell(proxy, PEANUTS)
    await until(lambda: len(model.about_facts) == 2)
    assert (await proxy.say(user("ok"), headers=ANN)).status == 200
    gate.set()
    await holds(proxy, PEANUTS)
    rows = {row["purpose"]: row for row in (await proxy.send("GET", "/api/usage?by=purpose")).json["data"]}
    assert rows["facts"]["usd"] == pytest.approx((model.about_facts[1].tokens + 5) / 1e6)


async def test_erasing_a_user_leaves_none_of_their_text_even_from_work_under_way(serve, store_url, model, tmp_path):
    one, two = [await serve(store=store_url, facts=ON, budget=300) for _ in range(2)]
    gate = asyncio.Event()
    model.on_facts = held(gate, librarian)
    await one.post_json(FACTS, {"text": "Keeps a zebrafish"})
    await tell(one, "Feeds a zebrafish")
    await one.say(*[user("zebrafish " * 40), assistant("Yes.")] * 4, user("And?"), id=None, headers=ANN)
    await one.say(user("Stay."), id="bob", headers={"X-User-Id": "bob"})
    await until(lambda: model.about_facts)
    assert (await two.send("DELETE", "/api/users/ann", key="root")).json["conversations"] == 2
    gate.set()
    await tell(one, "Plays chess", id="bob", headers={"X-User-Id": "bob"})
    await holds(one, "Plays chess", path="/api/users/bob/facts")
    assert (await texts(one), await two.listed()) == ([], ["bob"])
    if store_url.startswith("redis"):
        client = redis.Redis.from_url(store_url)
        stored = repr([client.hgetall(key) for key in client.scan_iter(_type="hash")]).encode()
    else:
        stored = b"".join(file.read_bytes() for file in tmp_path.glob("store.db*"))
    assert b"Plays chess" in stored and b"zebrafish" not in stored


async def test_facts_can_be_searched_corrected_deleted_exported_and_imported(serve, store_url, model, tmp_path):
    one, two = [await serve(store=store_url, facts={"max_age": "30d", "limit": 2}) for _ in range(2)]
    lines = [{"text": f"Likes tea number {n}"} for n in range(3)] + [{"text": "在上海工作", "namespace": "work"}]
    lines += [{"text": "Drank tea once", "updated_at": "2020-01-01"}]
    body = "\ufeff" + "\r\n\r\n".join(map(json.dumps, lines))
    assert "Line 10" in (await one.send("POST", f"{FACTS}/import", body + '\n{"txt": 1}')).error["message"]
    assert await texts(two) == []
    for _ in range(2):
        assert (await one.send("POST", f"{FACTS}/import", body)).json == {"imported": 5}
    await two.say(user("Which tea should I drink?"), headers=ANN)
    assert (model.last.text.count("Likes tea"), "Drank" in model.last.text) == (2, False)
    (found,) = (await two.send("GET", f"{FACTS}?q=%E4%B8%8A%E6%B5%B7")).json["data"]
    assert (await one.send("PUT", f"{FACTS}/{found['id']}", '{"text": "Works in Oslo"}')).json["namespace"] == "work"
    assert await texts(two, f"{FACTS}?q=oslo&namespace=work") == ["Works in Oslo"]
    assert (await two.send("DELETE", f"{FACTS}/{found['id']}", key="other")).status == 404
    assert (await two.send("DELETE", f"{FACTS}/{found['id']}")).status == 200
    assert [(row["id"], row["facts"]) for row in (await one.send("GET", "/api/users")).json["data"]] == [("ann", 4)]
    for wrong in ({"text": " "}, {"text": "x" * 2001}, {"txt": "x"}):
        assert (await one.post_json(FACTS, wrong)).status == 400

    assert (await one.send("DELETE", "/api/users/ann?namespace=work")).status == 400
    assert (await one.send("POST", f"{FACTS}/import", '{"text":"a","user":"a"}\n{"text":"b","user":"b"}')).status == 400
    await one.post_json(FACTS, {"text": "Sits by the door", "namespace": "work"})
    assert (await one.send("DELETE", f"{FACTS}?namespace=work")).json["facts"] == 1

    exported, before = (await run(tmp_path, "facts", "export", "--store", store_url)).stdout, await texts(one)
    assert exported == (await one.send("GET", f"{FACTS}/export")).raw
    await run(tmp_path, "facts", "import", "--key", "b", "--store", store_url, stdin=exported)
    await run(tmp_path, "conversations", "move", "--from-key", "b", "--to-key", "c", "--store", store_url)
    assert (await texts(one, key="b"), await texts(one, key="c")) == ([], before)


@pytest.mark.parametrize("through_litellm", [False, True])
async def test_an_embedding_model_is_used_and_a_change_of_it_embeds_again(serve, model, through_litellm):
    def embeddings(call):
        rows = [[1, 0] if re.search("Alpha|omega", text) else [0, 1] for text in json.loads(call.raw)["input"]]
        data = [{"object": "embedding", "index": at, "embedding": row} for at, row in enumerate(rows)]
        return {"object": "list", "model": "e", "data": data, "usage": {"prompt_tokens": 3, "total_tokens": 3}}

    model.pages["/v1/embeddings"] = embeddings
    routes = [{"name": "e*", "litellm": {"model": "hosted_vllm/*", "api_base": model.url}}] * through_litellm
    for name in ("e1", "e2"):
        proxy = await serve(facts={"embedding_model": name, "delay": "1h"}, models=routes)
        for text in ("Alpha", "Beta"):
            await proxy.post_json(FACTS, {"text": text})

        async def is_found(proxy=proxy, name=name):
            await proxy.say(user("omega"), id=None, headers=ANN)
            asked = [json.loads(call.raw) for call in model.others if call.request.path == "/v1/embeddings"]
            return "Alpha" in model.last.text and [name, ["omega"]] in [[a["model"], a["input"]] for a in asked]

        await until(is_found, 60)
        assert "Beta" not in model.last.text
    assert sum(b"Alpha" in call.raw for call in model.others) == 2


async def test_a_large_import_is_exported_whole_and_cleared_on_every_replica(serve, store_url):
    one, two = [await serve(store=store_url, facts=True) for _ in range(2)]
    lines = [{"text": f"Owns book {n}", "namespace": "odd" if n % 2 else "even"} for n in range(15_000)]
    imported = await one.send("POST", "/api/users/ann/facts/import", "\n".join(map(json.dumps, lines)))
    assert imported.json == {"imported": 15_000}

    async def texts(proxy):
        exported = await proxy.send("GET", "/api/users/ann/facts/export")
        assert int(exported.headers["Content-Length"]) == len(exported.raw)
        return [json.loads(line)["text"] for line in exported.raw.splitlines()]

    assert await texts(two) == [line["text"] for line in lines]
    assert (await two.send("DELETE", "/api/users/ann/facts?namespace=odd")).json["facts"] == 7500
    assert await texts(one) == await texts(two) == [line["text"] for line in lines[::2]]
