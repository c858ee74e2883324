import asyncio
import json
import subprocess
import sys

import pytest

from tests.support.agents import ToolError, agent_at
from tests.support.apis import APIS
from tests.support.processes import run
from tests.support.talk import calls, chat, result, until, user, words


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
async def test_tasks_wait_for_those_that_they_depend_on(serve, store_url, mode, version):
    one, two = [await serve(store=store_url) for _ in range(2)]
    async with agent_at(one, mode=mode) as a, agent_at(two, mode=mode) as b, agent_at(two, "other") as stranger:
        assert a.client.protocol_version == version
        first = await a.create_task(description="Dig")
        second = await b.create_task(description="Plant", depends_on=[first["id"]])
        third = await a.create_task(description="Water", depends_on=[second["id"]])
        assert (await stranger.claim_task(agent_id="s"), await stranger.list_tasks()) == (None, [])
        with pytest.raises(ToolError, match="depends_on"):
            await stranger.create_task(description="Steal", depends_on=[first["id"]])

        claimed = await b.claim_task(agent_id="b")
        assert (claimed["id"], claimed["status"], claimed["agent_id"]) == (first["id"], "in_progress", "b")
        assert claimed["claimed_at"] < claimed["lapses_at"] and await a.claim_task(agent_id="a") is None
        with pytest.raises(ToolError, match="held by 'b'"):
            await a.complete_task(task_id=first["id"], agent_id="a", result="Mine")
        await a.fail_task(task_id=first["id"], agent_id="b", reason="Rock")
        assert [task["status"] for task in await b.list_tasks()] == ["failed", "blocked", "blocked"]
        with pytest.raises(ToolError, match="depends on"):
            await a.delete_task(task_id=second["id"])

        await b.retry_task(task_id=first["id"])
        await a.claim_task(agent_id="a")
        for _ in range(2):
            await b.complete_task(task_id=first["id"], agent_id="a", result={"depth": 2})
        assert (await a.get_task(task_id=first["id"]))["result"] == '{"depth":2}'
        assert (await b.claim_task(agent_id="b"))["id"] == second["id"]
        assert [task["id"] for task in await a.list_tasks(status="pending")] == [third["id"]]


@pytest.mark.parametrize("kind", ["redis", "sqlite"])
async def test_claims_at_once_over_two_processes_are_distinct(spawn, redis_server, kind):
    if kind == "redis":
        replicas = [await spawn("--store", redis_server.url) for _ in range(2)]
    else:
        replicas = [await spawn("--workers", 2)] * 2
    async with agent_at(replicas[0]) as a, agent_at(replicas[1]) as b:
        for _ in range(10):
            made = await asyncio.gather(*((a, b)[n % 2].create_task(description=f"Job {n}") for n in range(30)))
            claimed = await asyncio.gather(*((a, b)[n % 2].claim_task(agent_id=f"agent {n}") for n in range(30)))
            assert sorted(task["id"] for task in claimed) == sorted({task["id"] for task in made})
        assert await a.claim_task(agent_id="late") is None


async def test_a_claim_lapses_unless_it_is_renewed(proxy):
    async def post(path, **body):
        return await proxy.post_json(f"/api/tasks{path}", body)

    kept, lost = [(await post("", description=name)).json["task"]["id"] for name in ("kept", "lost")]
    await post("/claim", agent_id="a", lease_seconds=1)
    await post(f"/{kept}/renew", agent_id="a", lease_seconds=60)
    await post("/claim", agent_id="a", lease_seconds=1)

    async def claimed():
        return (await post("/claim", agent_id="b")).json["task"]

    assert (await until(claimed))["id"] == lost
    assert [(await post(f"/{id}/complete", agent_id="a")).status for id in (kept, lost)] == [200, 409]
    assert len((await proxy.send("GET", "/api/tasks?status=complete&limit=5", key="root")).json["data"]) == 1
    assert (await proxy.send("DELETE", f"/api/tasks/{kept}", key="root")).json == {"task": None}


@pytest.mark.parametrize("approved", [True, False])
async def test_a_pause_point_waits_for_a_person(serve, model, tmp_path, approved):
    model.pages["/hook"] = {"ok": True}
    proxy = await serve(approvals={"webhook": f"{model.origin}/hook"})
    async with agent_at(proxy) as agent:
        draft = await agent.create_task(description="Draft", pause_point=True)
        send = await agent.create_task(description="Send", depends_on=[draft["id"]])
        await agent.claim_task(agent_id="a")
        asked = (await agent.complete_task(task_id=draft["id"], agent_id="a", result="Dear all"))["approval_id"]
        assert await agent.claim_task(agent_id="a") is None
        assert (await proxy.post_json(f"/api/approvals/{asked}", {"approved": True})).status == 403
        hooked = json.loads((await until(lambda: model.others))[0].raw)
        assert (hooked["id"], hooked["result"]) == (asked, "Dear all")
        assert json.loads((await run(tmp_path, "approvals", "list")).stdout)["task_id"] == draft["id"]

        await run(tmp_path, "approvals", "approve" if approved else "reject", asked, "--reason", "Because")
        decided = await agent.get_approval(approval_id=asked, wait_seconds=5)
        assert decided["reason"] == "Because" and "command line" in decided["decided_by"] and decided["decided_at"]
        assert (await agent.get_task(task_id=send["id"]))["status"] == ("pending" if approved else "blocked")
        assert bool(await agent.claim_task(agent_id="a")) == approved
        assert (await proxy.post_json(f"/api/approvals/{asked}", {"approved": not approved}, key="root")).status == 409


async def test_a_keys_scope_holds_on_both_faces(serve):
    keys = ["k", {"key": "ro", "write": False}, {"key": "few", "tools": ["*_task"]}]
    proxy = await serve(teams=[{"name": "a", "keys": keys}, {"name": "b", "keys": [{"key": "b", "approve": True}]}])
    wanted = {"team": "a", "name": "Reviewer", "approve": True, "write": False, "tools": []}
    reviewer = (await proxy.post_json("/api/keys", wanted, key="root")).json
    async with agent_at(proxy, "ro") as reader, agent_at(proxy, "few") as worker, agent_at(proxy) as agent:
        assert "list_tasks" in await reader.tools() and "create_task" not in await reader.tools()
        assert all(name.endswith("_task") for name in await worker.tools())
        await worker.create_task(description="Dig")
        for refused in (reader.create_task(description="No"), worker.list_tasks()):
            with pytest.raises(ToolError, match="may not use"):
                await refused
        asked = (await agent.request_approval(description="Dig deeper?"))["id"]
    refusals = [
        proxy.post_json("/api/tasks", {"description": "No"}, key="ro"),
        proxy.send("DELETE", "/api/users/ann", key="ro"),
        proxy.say(user("Hello"), key="ro"),
        proxy.send("GET", "/api/tasks", key="few"),
        proxy.send("GET", "/api/conversations", key="few"),
        proxy.post_json(f"/api/approvals/{asked}", {"approved": True}),
    ]
    assert {served.status for served in await asyncio.gather(*refusals)} == {403}
    assert (await proxy.post_json("/mcp", {}, key="wrong")).status == 401
    assert (await proxy.post_json(f"/api/approvals/{asked}", {"approved": True}, key="b")).status == 404
    decided = (await proxy.post_json(f"/api/approvals/{asked}", {"approved": True}, key=reviewer["key"])).json
    assert (decided["status"], decided["decided_by"]) == ("approved", f"Reviewer ({reviewer['id']})")


async def test_bad_arguments_name_their_field(serve):
    wrong = [
        ("create_task", {}, "description"),
        ("create_task", {"description": " "}, "not blank - at `description`"),
        ("create_task", {"description": "a", "depends_on": "b"}, "depends_on"),
        ("create_task", {"description": "a", "dependson": []}, "dependson"),
        ("claim_task", {"agent_id": 7}, "agent_id"),
        ("complete_task", {"task_id": "none", "agent_id": "a"}, "task_id"),
        ("list_tasks", {"status": "done"}, "status"),
        ("recall_facts", {}, "user_id"),
        ("nothing", {}, "no tool"),
    ]
    async with agent_at(await serve()) as agent:
        for name, arguments, field in wrong:
            with pytest.raises(ToolError, match=field):
                await getattr(agent, name)(**arguments)


async def test_mail_is_read_once_in_order_and_can_be_read_again(serve, store_url):
    one, two = [await serve(store=store_url) for _ in range(2)]
    async with agent_at(one) as a, agent_at(two) as b, agent_at(two, "other") as stranger:
        for text in ("one", "two", "three"):
            await a.send_message(from_agent="a", to_agent="b", text=text)
        assert await stranger.read_messages(agent_id="b") == await b.read_messages(agent_id="a") == []
        pages = [await each.read_messages(agent_id="b", limit=2) for each in (b, a, b)]
        assert [[letter["text"] for letter in page] for page in pages] == [["one", "two"], ["three"], []]
        assert len(await b.read_messages(agent_id="b", include_read=True)) == 3


@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
async def test_a_handoff_starts_from_the_summary_and_brief_and_keeps_them(serve, model, tmp_path, api):
    proxy = await serve(budget=3000)
    await proxy.say(*chat(40), user("The last word is marzipan."), headers={"X-User-Id": "ann"})
    async with agent_at(proxy) as agent:
        handed = await agent.hand_off(from_agent="a", to_agent="b", brief="Book it.", conversation_id="c")
        clean = await agent.hand_off(from_agent="a", to_agent="b", brief="Book it.")
        ids = [letter["conversation_id"] for letter in await agent.read_messages(agent_id="b")]
    assert ids == [handed["conversation_id"], clean["conversation_id"]] and await proxy.history(ids[0]) == []

    await proxy.post(api, api.request("S.", api.written([user("Go.")])), id=ids[1])
    assert "Book it." in model.last.text and "Notes" not in model.last.text
    for turn in range(30):
        await proxy.post(api, api.request("S.", api.written([user(words(150, turn))])), id=ids[0])
        told = model.last.text
        assert all(part in told for part in ("Book it.", "Notes", "marzipan")) and model.last.tokens <= 3000
        assert told.count(handed["message"]["sent_at"][:10]) >= 3
    exported = (await run(tmp_path, "conversations", "export", ids[0])).stdout
    assert (await run(tmp_path, "conversations", "import", "--key", "b", stdin=exported)).returncode == 0
    assert "marzipan" in (await proxy.api(ids[0], "/context", key="b")).raw.decode()

    await proxy.send("DELETE", "/api/users/ann")
    left = (await proxy.post_json("/api/agents/b/messages/read", {"include_read": True})).json["data"]
    assert [letter["conversation_id"] for letter in left] == await proxy.listed() == [ids[1]]


async def test_an_agent_can_reopen_a_masked_result_and_keep_facts(serve, model):
    proxy, long = await serve(budget=2000, facts=True), f"{words(6000)} needle_42"
    await proxy.say(user("Look."), calls("a"), result("a", long), calls("b"), result("b"))
    assert long not in model.last.text
    async with agent_at(proxy) as agent, agent_at(proxy, "other") as stranger:
        number = (await agent.search_history(conversation_id="c", query="needle_42"))[0]["number"]
        (start,) = await agent.read_history(conversation_id="c", number=number)
        rest = await agent.read_history(conversation_id="c", number=number, offset=start["next_offset"])
        assert start["text"] + rest[0]["text"] == long
        await agent.remember(user_id="ann", text="Keeps bees")
        assert [fact["text"] for fact in await agent.recall_facts(user_id="ann", query="bees")] == ["Keeps bees"]
        assert await stranger.recall_facts(user_id="ann") == []
        with pytest.raises(ToolError, match="no such conversation"):
            await stranger.read_history(conversation_id="c")


async def test_the_two_agent_example_runs(serve, model):
    proxy = await serve()
    command = [sys.executable, "examples/two_agents.py", "--url", proxy.origin, "--model", "m", "--admin-key", "root"]
    done = await asyncio.to_thread(subprocess.run, command, input=b"y\n", capture_output=True, timeout=90)
    assert b"writer: Reply 2." in done.stdout, done.stderr
    assert "Reply 1." in model.last.text


def test_the_mcp_sdk_is_not_imported_until_it_is_used():
    check = "import sys, foldline.app; sys.exit('mcp' in sys.modules or 'numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
