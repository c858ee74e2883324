"""Real processes under load, while replicas, Redis servers, disks and clients fail."""

import asyncio
import itertools
import re
import resource
import signal
from contextlib import ExitStack, asynccontextmanager, suppress

import aiohttp
import psutil
import pytest
from yarl import URL

from tests.support.model import event, held, streamed
from tests.support.processes import RedisServer, run
from tests.support.talk import until, user, words

CAPPED = {
    "FOLDLINE_TEAMS": "[{name: a, keys: [k], cap: {usd: 1000}}]",
    "FOLDLINE_MODELS": "[{name: m, price: {input: 0, output: 1000}}]",
}
CALL_USD, DURABLE = 0.005, ("--appendonly", "yes", "--appendfsync", "always")
CALLERS = 8


@asynccontextmanager
async def load(replicas, model):
    """Clients that retry until they are answered. Each turn must then be stored once, and each call charged once."""
    said, stopping = {f"c{number}": [] for number in range(CALLERS)}, False

    async def caller(id, turns):
        while not stopping:
            text = f"Turn {len(turns)} of {id}."
            for proxy in itertools.cycle(replicas[::-1] if len(turns) % 2 else replicas):
                with suppress(aiohttp.ClientError, RuntimeError):  # A killed replica's client has been closed.
                    served = await proxy.say(user(text), id=id, max_tokens=5, headers={"Idempotency-Key": text})
                    if served.status == 200:
                        break
                await asyncio.sleep(0.05)
            turns += [user(text), served.message]

    async def progress():
        before = {id: len(turns) for id, turns in said.items()}
        await until(lambda: all(len(turns) >= before[id] + 6 for id, turns in said.items()), seconds=40)

    callers = asyncio.gather(*itertools.starmap(caller, said.items()))
    await progress()
    yield progress
    await progress()
    stopping = True
    await callers
    assert {id: await replicas[0].history(id) for id in said} == said

    async def charged():
        # A call costs all that it reserves. One that was reserved by a replica that then died may never have gone out.
        await asyncio.sleep(0.1)
        calls = round((await replicas[0].send("GET", "/api/usage")).json["usd"] / CALL_USD)
        return len(model.turns) <= calls <= len(model.turns) + CALLERS * any(r.process.returncode for r in replicas)

    await until(charged, seconds=20)


async def test_kill_9_of_a_replica_under_load(spawn, store_url, model):
    replicas = [await spawn("--store", store_url, **CAPPED) for _ in range(2)]
    async with load(replicas, model):
        await replicas[1].kill()


async def test_a_redis_restart_under_load(spawn, model, tmp_path):
    with RedisServer(tmp_path, *DURABLE) as redis:
        async with load([await spawn("--store", redis.url, **CAPPED) for _ in range(2)], model):
            redis.stop()
            await asyncio.sleep(0.5)
            await asyncio.to_thread(redis.start)


async def test_a_sentinel_failover_under_load(spawn, model, tmp_path_factory):
    folders = [tmp_path_factory.mktemp("redis") for _ in range(3)]
    with ExitStack() as stack:
        first = stack.enter_context(RedisServer(folders[0], "--repl-diskless-sync-delay", "0"))
        second = stack.enter_context(RedisServer(folders[1], "--replicaof", "127.0.0.1", str(first.port)))
        await until(lambda: second.client.info()["master_link_status"] == "up")
        watch = f"sentinel monitor main 127.0.0.1 {first.port} 1\nsentinel down-after-milliseconds main 1000\n"
        (config := folders[2] / "sentinel.conf").write_text(watch)
        sentinel = stack.enter_context(RedisServer(folders[2], str(config), "--sentinel"))
        url = f"redis+sentinel://127.0.0.1:{sentinel.port}/main/0"
        async with load([await spawn("--store", url, **CAPPED) for _ in range(2)], model):
            # What replication has not carried over is lost by design, so let it catch up.
            first.client.client_pause(10_000, all=False)
            await until(lambda: second.client.info()["slave_repl_offset"] >= first.client.info()["master_repl_offset"])
            first.stop()
        assert second.client.info()["role"] == "master"


async def test_lost_redis_replies_under_load(spawn, redis_server, model):
    replies, lost = itertools.count(), []

    async def relay(reader, writer):
        from_redis, to_redis = await asyncio.open_connection("127.0.0.1", redis_server.port)

        async def carry(source, sink, lossy):
            with suppress(ConnectionError):
                while (data := await source.read(65536)) and not (lossy and next(replies) % 23 == 22):
                    sink.write(data)
                lost.extend([data] * bool(data))
            writer.close()
            to_redis.close()

        await asyncio.gather(carry(reader, to_redis, lossy=False), carry(from_redis, writer, lossy=True))

    server = await asyncio.start_server(relay, "127.0.0.1", 0)
    url = f"redis://127.0.0.1:{server.sockets[0].getsockname()[1]}/0"
    async with load([await spawn("--store", url, **CAPPED) for _ in range(2)], model) as progress:
        await progress()
    server.close()
    assert len(lost) > 10


async def test_workers_share_a_port_and_their_metrics_and_a_dead_one_is_replaced(spawn):
    proxy = await spawn("--workers", 2)
    supervisor = psutil.Process(proxy.process.pid)

    async def requests_after(count):
        served = await asyncio.gather(
            *(
                proxy.say(user("hi"), id=f"c{at}", model=f"odd-{at}", headers={"Connection": "close"})
                for at in range(count)
            )
        )
        assert {each.status for each in served} == {200}
        text = (await proxy.send("GET", "/metrics", headers={"Connection": "close"})).raw.decode()
        assert "odd-" not in text
        return float(re.search(r'foldline_requests_total\{endpoint="chat",status="200"\} (\S+)', text)[1])

    assert await requests_after(60) == 60
    (doomed, spared) = supervisor.children()
    doomed.kill()
    await until(lambda: len({worker.pid for worker in supervisor.children()} - {doomed.pid}) == 2)
    assert await requests_after(40) == 100
    proxy.process.send_signal(signal.SIGTERM)
    assert (await proxy.process.wait(), spared.is_running()) == (0, False)


async def test_a_redis_that_may_lose_data_is_named_at_the_start_and_by_doctor(spawn, model, tmp_path):
    with RedisServer(tmp_path, "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru") as redis:
        logged = (await spawn("--store", redis.url)).log.read_bytes()
        told = (await run(tmp_path, "doctor", "--store", redis.url, "--upstream", model.url)).stdout
    assert all(remedy in text for remedy in (b"noeviction", b"appendonly yes") for text in (logged, told))


async def test_a_full_disk_is_a_clear_error_and_loses_nothing(spawn, tmp_path):
    proxy = await spawn()
    await proxy.say(user("one"))
    limit = max(file.stat().st_size for file in tmp_path.glob("foldline.db*"))
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    refused = await proxy.say(user(words(100_000)))
    assert (refused.status, "disk" in refused.error["message"]) == (503, True)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert ((await proxy.say(user("two")))["Turn"], len(await proxy.history())) == ("2", 4)


async def test_a_silent_upstream_and_a_reader_that_stops_are_timed_out(spawn, model):
    proxy = await spawn(FOLDLINE_TIMEOUT="1s")
    model.script.extend([held(asyncio.Event()), streamed(*[event({"padding": ""}, filler="x" * 60_000)] * 5000)])
    assert (await proxy.say(user("one"))).status == 504
    before = psutil.Process(proxy.process.pid).memory_info().rss
    async with proxy.open(user("two"), stream=True):
        await until(lambda: "client_stalled" in proxy.log.read_text())
        assert psutil.Process(proxy.process.pid).memory_info().rss - before < 50e6
    assert (await proxy.say(user("three"))).status == 200


async def test_a_flood_of_oversized_bodies_is_refused_in_bounded_memory(spawn):
    proxy, chunk = await spawn(), b"100000\r\n" + b" " * 2**20 + b"\r\n"

    async def flood():
        reader, writer = await asyncio.open_connection("127.0.0.1", URL(proxy.origin).port)
        writer.write(b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n")
        answer = asyncio.create_task(reader.readline())
        while not answer.done():
            writer.write(chunk)
            await writer.drain()
            await asyncio.sleep(0)
        writer.close()
        return int(answer.result().split()[1])

    statuses = await asyncio.gather(*(flood() for _ in range(30)))
    assert {413} <= set(statuses) <= {413, 429}
    peak_kb = re.search(r"VmHWM:\s*(\d+)", open(f"/proc/{proxy.process.pid}/status").read())[1]  # noqa: SIM115
    assert (int(peak_kb) < 700_000, (await proxy.say(user("hi"))).status) == (True, 200)


@pytest.mark.parametrize(("key", "status"), [("k", 403), ("root", 200)])
async def test_off_loopback_the_metrics_need_the_admin_key(serve, key, status):
    assert (await (await serve(host="0.0.0.0")).send("GET", "/metrics", key=key)).status == status
