"""Processes that die, and stores that go away."""

import asyncio
import json
import signal
from itertools import takewhile

import pytest

from tests.support.model import DONE, event, held, streamed
from tests.support.processes import RedisServer
from tests.support.talk import assistant, chat, until, user, words

HELLO, STOP = event({"content": "Hello"}), event(finish="stop")


async def test_kill_9_loses_no_answered_turn_and_no_checkpoint(spawn, store_url, model):
    proxy, history = await spawn("--store", store_url, "--budget", 2000), []
    for turn in range(40):
        history.append(user(words(60, turn)))
        history.append((await proxy.say(history[-1])).message)
    await proxy.kill()
    before, proxy = model.last, await spawn("--store", store_url, "--budget", 2000)
    assert await proxy.history() == history
    assert (await proxy.say(user("hi")))["Compaction"] == "summary"
    assert model.last.messages[: len(before.messages)] == before.messages


async def test_a_dead_holders_lease_lapses_and_a_live_ones_does_not(spawn, serve, store_url, model):
    doomed, holder, other = (
        await spawn("--store", store_url),
        await serve(store=store_url),
        await serve(store=store_url),
    )
    model.script.extend([held(gate := asyncio.Event()), held(asyncio.Event())])
    slow = asyncio.create_task(holder.say(user("slow"), id="live"))
    await until(lambda: model.turns)
    queued = asyncio.create_task(other.say(user("queued"), id="live"))
    lost = asyncio.create_task(doomed.say(user("lost"), id="dead"))
    await until(lambda: len(model.turns) == 2)
    await doomed.kill()
    await asyncio.gather(lost, return_exceptions=True)

    await other.say(user("after"), id="dead")
    assert (model.last.messages, queued.done()) == ([user("after")], False)
    gate.set()
    await asyncio.gather(slow, queued)
    assert model.last.messages == [user("slow"), assistant("Held."), user("queued")]


async def test_a_graceful_stop_lets_a_stream_finish_and_logs_one_line_with_no_secret(spawn, serve, model, tmp_path):
    proxy = await spawn()
    model.script.append(streamed(HELLO, gate := asyncio.Event(), STOP, DONE))
    async with proxy.open(user("private words"), key="sk-private", stream=True) as response:
        await response.content.readuntil(HELLO)
        proxy.process.send_signal(signal.SIGTERM)
        await until(lambda: "stopping" in proxy.log.read_text())
        gate.set()
        assert await response.read() == STOP + DONE
    assert await proxy.process.wait() == 0
    assert len(await (await serve()).history(key="sk-private")) == 2
    (line,) = [line for line in map(json.loads, proxy.log.read_text().splitlines()) if line["event"] == "request"]
    assert (line["status"], line["conversation"], line["compaction"]) == (200, "c", "none")
    assert "private" not in proxy.log.read_text()
    assert b"sk-private" not in (tmp_path / "foldline.db").read_bytes()


@pytest.fixture
def own_redis(tmp_path):
    with RedisServer(tmp_path, "--appendonly", "yes", "--appendfsync", "always") as server:
        yield server


async def test_with_the_store_down_only_whole_requests_are_served(serve, own_redis, model):
    proxy = await serve(store=own_redis.url, budget=1000)
    await proxy.say(user("one"))
    own_redis.stop()

    assert [(await proxy.send("GET", path)).status for path in ("/healthz", "/readyz")] == [200, 503]
    for new_turns in ([user("two")], [assistant("Reply 1."), user("two")]):
        assert (await proxy.say(*new_turns)).status == 503
    for id in ("c", "other", None):
        served = await proxy.say(*chat(20), user("two"), id=id)
        assert (served.status, served["Stored"], model.last.tokens <= 1000) == (200, "false", True)

    own_redis.start()
    assert (await proxy.send("GET", "/readyz")).status == 200
    await proxy.say(user("two"))
    assert model.last.messages == [user("one"), assistant("Reply 1."), user("two")]


@pytest.mark.parametrize(("history", "ends_well"), [("new", False), ("full", True)])
async def test_a_commit_that_fails_in_a_stream_is_an_error_only_for_new_turns(
    serve, own_redis, model, history, ends_well
):
    proxy = await serve(store=own_redis.url)
    model.script.append(streamed(HELLO, gate := asyncio.Event(), STOP, DONE))
    async with proxy.open(user("one"), stream=True, headers={"X-Foldline-History": history}) as response:
        await response.content.readuntil(HELLO)
        own_redis.stop()
        gate.set()
        rest = await response.read()
    assert (rest == STOP + DONE, b"store_unavailable" in rest, STOP in rest) == (ends_well, not ends_well, ends_well)


async def test_expiry_slides_with_each_turn(serve, redis_server):
    proxy = await serve(store=redis_server.url, ttl="1h")
    await proxy.say(user("one"))
    (key,) = redis_server.client.keys("*:log")
    redis_server.client.expire(key, 60)
    await proxy.say(user("two"))
    assert redis_server.client.ttl(key) > 3500
    redis_server.client.delete(key)
    assert (await proxy.say(user("three")))["Turn"] == "1"


@pytest.mark.parametrize("resend", [True, False], ids=["resent", "new-turns"])
async def test_a_warm_turn_makes_two_round_trips_and_a_cold_one_reads_from_the_checkpoint(serve, redis_server, resend):
    async def turn(proxy):
        history.append(user(f"Turn {len(history)}"))
        history.append((await proxy.say(*(history if resend else history[-1:]))).message)

    warm, history = await serve(store=redis_server.url, budget=20_000), [*chat(1500), user("next")]
    history.append((await warm.say(*history)).message)
    for _ in range(2):
        await turn(warm)
    with redis_server.client.monitor() as monitor:
        await turn(warm)
        redis_server.client.echo("end")
        heard = takewhile(lambda line: line["command"] != "ECHO end", monitor.listen())
        sent = [line["command"] for line in heard if line["client_type"] != "lua"]
    assert sum(":log" in command for command in sent) == 2  # The ledger and the listing are written on timers.
    redis_server.client.config_resetstat()
    await turn(await serve(store=redis_server.url, budget=20_000))
    assert redis_server.client.info("stats")["total_net_output_bytes"] < len(json.dumps(history)) / 10
