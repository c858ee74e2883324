"""All that an owner has goes with it to a new key, and all that a store has goes to a new store."""

import json

from tests.e2e.test_approvals import ask, calling, decide, gate, pending
from tests.e2e.test_caps import team, usage
from tests.support.apis import APIS
from tests.support.processes import run
from tests.support.talk import chat, user


async def fill(proxy, model):
    """Gives the approval that a held reply waits for."""
    await proxy.say(*chat(30), user("Go on."), id="long")
    first = (await proxy.post_json("/api/tasks", {"description": "First."})).json["task"]
    await proxy.post_json("/api/tasks", {"description": "Second.", "depends_on": [first["id"]]})
    await proxy.post_json("/api/agents/b/messages", {"from_agent": "a", "text": "Hello."})
    await proxy.post_json("/api/users/ann/facts", {"text": "Keeps bees"})
    model.script.append(calling("refund"))
    assert (await ask(proxy, APIS["chat"], False)).status == 409
    return (await pending(proxy))[0]


async def check_carried(proxy, model, approval, key):
    async def post(path, **body):
        return (await proxy.post_json(path, body, key=key)).json

    assert len(await proxy.history("long", key=key)) == 62
    claims = [(await post("/api/tasks/claim", agent_id="a"))["task"] for _ in range(2)]
    assert [task and task["description"] for task in claims] == ["First.", None]
    assert [row["text"] for row in (await post("/api/agents/b/messages/read"))["data"]] == ["Hello."]
    assert (await proxy.send("GET", "/api/users/ann/facts", key=key)).json["data"][0]["text"] == "Keeps bees"
    await decide(proxy, approval, True)
    turns = len(model.turns)
    assert "tool_calls" in (await ask(proxy, APIS["chat"], False, key=key)).message
    assert len(model.turns) == turns


async def test_a_move_takes_the_owners_facts_tasks_mail_and_approvals(serve, store_url, model, tmp_path):
    proxy = await serve(store=store_url, budget=2000, facts=True, approvals=gate("1ms"))
    approval = await fill(proxy, model)
    done = await run(tmp_path, "conversations", "move", "--from-key", "k", "--to-key", "new", "--store", store_url)
    assert (done.returncode, b"tasks 2" in done.stderr) == (0, True)
    await check_carried(proxy, model, approval, "new")
    assert [(await proxy.send("GET", f"/api/{kind}")).json["data"] for kind in ("tasks", "approvals")] == [[], []]


async def test_a_copy_carries_the_whole_store_there_and_back(serve, redis_server, model, tmp_path):
    settings = {"budget": 2000, "facts": True, "approvals": gate("1ms"), **team(cap={"usd": 50})}
    old = await serve(**settings)
    approval = await fill(old, model)
    key = (await old.post_json("/api/keys", {"team": "a"}, key="root")).json["key"]
    spent = await usage(old, "by=purpose"), (await old.send("GET", "/api/caps")).json

    for expected in (b"conversations 1, facts 1, tasks 2", b"nothing"):
        done = await run(tmp_path, "copy", "--to", redis_server.url)
        assert (done.returncode, expected in done.stderr) == (0, True), done.stderr
    await run(tmp_path, "copy", "--store", redis_server.url, "--to", back := tmp_path / "back.db")
    for store in (redis_server.url, str(back)):
        new = await serve(store=store, **settings)
        assert (await usage(new, "by=purpose"), (await new.send("GET", "/api/caps")).json) == spent
        await check_carried(new, model, approval, key)


async def test_an_approval_stays_with_a_conversation_that_cannot_move(serve, model, tmp_path):
    proxy = await serve(budget=2000, facts=True, approvals=gate("1ms"))
    for key in ("k", "new"):
        await proxy.say(user(key), key=key)
    approval = await fill(proxy, model)
    assert (await run(tmp_path, "conversations", "move", "--from-key", "k", "--to-key", "new")).returncode == 1
    await decide(proxy, approval, True)
    assert "tool_calls" in (await ask(proxy, APIS["chat"], False)).message


async def test_a_move_from_or_to_nobody_is_refused(serve, tmp_path):
    await (await serve(**team())).say(user("Hello."))
    for flags in (("--from", "a", "--to-key", "slip"), ("--from", "slip", "--to", "a")):
        done = await run(tmp_path, "conversations", "move", *flags, FOLDLINE_TEAMS=json.dumps(team()["teams"]))
        assert done.returncode == 1
    assert b'"owner":"a"' in (await run(tmp_path, "conversations", "list")).stdout


async def test_a_second_copy_catches_up_and_names_what_could_not_arrive(serve, redis_server, tmp_path):
    old, new = [await serve(store=store, **team(cap={"usd": 50})) for store in (None, redis_server.url)]
    for _ in range(3):
        await old.say(user("Hello."))
        assert (await run(tmp_path, "copy", "--to", redis_server.url)).returncode == 0
    assert (await new.history(), await usage(new)) == (await old.history(), await usage(old))
    assert (await new.send("GET", "/api/caps")).json == (await old.send("GET", "/api/caps")).json

    await new.say(user("Only here."))
    assert (await run(tmp_path, "copy", "--to", redis_server.url)).returncode == 0
    await old.say(user("Only there."))
    done = await run(tmp_path, "copy", "--to", redis_server.url)
    assert (done.returncode, b"such as 'c'" in done.stderr, (await new.history())[-2]) == (1, True, user("Only here."))


async def test_a_slip_in_a_redis_address_is_named(redis_server, tmp_path):
    place = f"127.0.0.1:{redis_server.port}"
    slips = {place: b"redis://HOST", f"redis:/{place}": b"redis://HOST", f"redis://{place}/x": b"number of a database"}
    slips |= {f"redis://{place}/99": b"no database", f"redis://nobody:wrong@{place}/0": b"password"}
    for to, expected in slips.items():
        done = await run(tmp_path, "copy", "--to", to)
        assert (done.returncode, expected in done.stderr) == (1, True), done.stderr


async def test_a_copy_to_nowhere_is_refused(tmp_path):
    for to in ("", "memory://", tmp_path / "foldline.db"):
        done = await run(tmp_path, "copy", "--to", to)
        assert (done.returncode, done.stderr.startswith(b"foldline: --to")) == (1, True)


async def test_a_slip_in_a_keys_tools_is_named(tmp_path):
    teams = json.dumps([{"name": "a"}])
    done = await run(tmp_path, "keys", "create", "--team", "a", "--tools", "*_history,clam_task", FOLDLINE_TEAMS=teams)
    assert (done.returncode, done.stdout, b"nearest is claim_task" in done.stderr) == (1, b"", True)
