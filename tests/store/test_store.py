"""One suite for every back end."""

import asyncio
import sqlite3
import time
from contextlib import ExitStack

import pytest
import trustme

from foldline.errors import SetupError
from foldline.store import store_at
from foldline.store.counters import Counter, Hold, Limit, Refusal, Tally
from foldline.store.interface import Cursor, Key, Outcome, Write
from tests.support.processes import RedisServer, free_port
from tests.support.talk import until

KEY = Key("space", "ann", "}{ a name")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Three nodes, each with a third of the slots."""
    with ExitStack() as stack:
        buses = [free_port() for _ in range(3)]
        options = ("--cluster-enabled", "yes", "--cluster-announce-ip", "127.0.0.1", "--cluster-port")
        nodes = [stack.enter_context(RedisServer(tmp_path_factory.mktemp("node"), *options, str(bus))) for bus in buses]
        for third, node in enumerate(nodes):
            node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", third * 5462, min(third * 5462 + 5461, 16383))
            node.client.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, buses[0])
        for _ in range(400):
            if all("ok" in str(node.client.execute_command("CLUSTER", "INFO"))[:30] for node in nodes):
                break
            time.sleep(0.05)
        yield nodes


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("tls"), free_port()
    authority = trustme.CA()
    authority.cert_pem.write_to_path(trusted := folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own := folder / "own.pem")
    options = ("--tls-port", port, "--tls-cert-file", own, "--tls-key-file", own, "--tls-auth-clients", "no")
    with RedisServer(folder, *map(str, options)) as server:
        yield server, f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={trusted}"


@pytest.fixture(scope="module")
def sentinel(tmp_path_factory, shared_redis):
    folder = tmp_path_factory.mktemp("sentinel")
    (config := folder / "sentinel.conf").write_text(f"sentinel monitor main 127.0.0.1 {shared_redis.port} 1\n")
    with RedisServer(folder, str(config), "--sentinel") as server:
        yield server


@pytest.fixture(params=["sqlite", "memory", "redis", "cluster", "sentinel", "tls"])
async def store(request, tmp_path):
    url = {"sqlite": str(tmp_path / "a" / "store.db"), "memory": "memory://"}.get(request.param)
    if request.param == "cluster":
        for node in request.getfixturevalue("cluster"):
            node.client.flushall()
        url = f"redis+cluster://127.0.0.1:{node.port}"
    elif request.param == "tls":
        server, url = request.getfixturevalue("tls")
        server.client.flushall()
    elif not url:
        url = request.getfixturevalue("redis_server").url
    if request.param == "sentinel":
        url = f"redis+sentinel://127.0.0.1:{request.getfixturevalue('sentinel').port}/main/0"
    yield (store := store_at(url))
    await store.close()


async def append(store, *entries, key=KEY, **fields):
    cursor = (await store.open(key, Cursor())).cursor
    write = Write(list(entries), b"state " + entries[-1], **fields)
    assert await store.commit(key, cursor, write) is Outcome.DONE
    return Cursor(cursor.length + len(entries), write.stamp)


async def test_a_reader_gets_what_it_lacks_and_a_fresh_one_starts_at_the_bookmark(store):
    first = await append(store, b"a", b"\x00\xff", cover=b"cover")
    last = await append(store, b"c", b"d", bookmark=1)
    assert await store.open(KEY, first) == (last, True, False, [b"c", b"d"], b"state d", b"cover")
    assert (await store.open(KEY, last)).entries == []
    assert (await store.open(KEY, Cursor())).entries == [b"\x00\xff", b"c", b"d"]
    assert await store.read(KEY, last, 0, 1) == [b"a"]


async def test_a_commit_lands_once_and_only_at_its_cursor(store):
    write = Write([b"a"], b"")
    assert [await store.commit(KEY, Cursor(), write) for _ in range(2)] == [Outcome.DONE] * 2
    await append(store, b"b")
    assert await store.commit(KEY, Cursor(), write) is Outcome.DONE
    assert await store.commit(KEY, Cursor(), Write([b"late"], b"")) is Outcome.MOVED
    assert (await store.open(KEY, Cursor())).entries == [b"a", b"b"]


async def test_of_racing_commits_one_wins(store):
    outcomes = await asyncio.gather(*(store.commit(KEY, Cursor(), Write([b"%d" % n], b"")) for n in range(150)))
    assert (await store.open(KEY, Cursor())).entries == [b"%d" % outcomes.index(Outcome.DONE)]
    assert outcomes.count(Outcome.DONE) == 1


async def test_no_copy_outlives_a_deletion(store):
    old = await append(store, b"a")
    assert [await store.delete(KEY), await store.delete(KEY)] == [True, False]
    assert not (await store.open(KEY, old)).follows
    await append(store, b"other")
    page = await store.open(KEY, old)
    assert (page.follows, page.entries, await store.read(KEY, old, 0, 1)) == (False, [b"other"], None)
    assert (await store.commit(KEY, old, Write([b"b"], b"")), await store.delete(KEY, old)) == (Outcome.MOVED, False)


async def test_a_lease_has_one_holder_until_its_commit_or_release(store):
    assert [(await store.open(KEY, Cursor(), token)).leased for token in (b"a", b"b", b"a")] == [True, False, True]
    await store.release(KEY, b"b")
    assert await store.commit(KEY, Cursor(), Write([b"b"], b""), b"b") is Outcome.LEASE_LOST
    assert await store.commit(KEY, Cursor(), Write([b"a"], b""), b"a") is Outcome.DONE
    assert (await store.open(KEY, Cursor(), b"b")).leased
    await store.release(KEY, b"b")
    await store.renew(KEY, b"b")
    assert (await store.open(KEY, Cursor(), b"c")).leased


async def test_listing_is_by_owner_and_latest_first(store):
    for owner, name in (("ann", "a"), ("bob", "a"), ("ann", "ab"), ("ann", "a")):
        await append(store, b"x", key=Key("space", owner, name))
        await asyncio.sleep(0.002)
    await append(store, b"x", key=Key("space", "ann", "hidden"), listed=False)
    assert [row.key.name for row in await store.rows("space", "ann", 0, 10)] == ["a", "ab"]
    assert await store.rows("space", None, 2, 10) == [(Key("space", "bob", "a"), b"state x")]
    assert (sorted(await store.owners("space", "a")), await store.rows("other", None, 0, 10)) == (["ann", "bob"], [])


async def test_an_expired_log_is_gone_and_opening_puts_expiry_off(store):
    kept = Key("space", "ann", "kept")
    await append(store, b"a", key=kept, ttl_ms=500)
    await store.open(kept, Cursor(), ttl_ms=60_000)
    await append(store, b"a", ttl_ms=500)

    async def gone():
        return not (await store.open(KEY, Cursor())).entries

    await until(gone)
    assert [row.key for row in await store.rows("space", None, 0, 10)] == [kept]
    await store.sweep()
    assert (await append(store, b"afresh")).length == 1


async def test_twenty_thousand_entries_go_in_one_commit(store):
    await append(store, *(entries := [b"%d" % n for n in range(20_000)]))
    assert (await store.open(KEY, Cursor())).entries == entries


async def test_a_newer_format_and_a_foreign_file_are_refused(redis_server, tmp_path):
    redis_server.client.set("foldline:format", 99)
    sqlite3.connect(tmp_path / "other.db").executescript("CREATE TABLE t (x)").connection.close()
    for url, reason in ((redis_server.url, "Upgrade"), (str(tmp_path / "other.db"), "another program")):
        store = store_at(url)
        with pytest.raises(SetupError, match=reason):
            await store.check()
        await store.close()


async def test_an_alias_names_its_latest_log_until_that_is_deleted(store):
    other, alias = KEY._replace(name="other"), KEY._replace(name="a")
    await append(store, b"1", aliases=("a", "b"))
    assert (await store.resolve(alias), await store.resolve(alias._replace(owner="bob"))) == (KEY.name, None)
    await append(store, b"1", key=other, aliases=("a",))
    await store.delete(KEY)
    assert (await store.resolve(alias), await store.resolve(KEY._replace(name="b"))) == ("other", None)


def hold(id, most, decent=None, least=None):
    return Hold(id, most, decent or most, least or decent or most, [Limit("b", "cap", 10**14)], [Counter("b", "cap")])


async def test_holds_share_a_limit_and_each_step_counts_once(store):
    counters, unit = store.counters, 10**12
    grants = await asyncio.gather(*(counters.reserve("ann", hold(f"h{at}", 30 * unit)) for at in range(6)))
    assert sorted(grant.refusal for grant in grants) == [Refusal.NONE] * 3 + [Refusal.BUSY] * 3
    first, *others = [f"h{at}" for at, grant in enumerate(grants) if not grant.refusal]
    assert await counters.reserve("ann", hold(first, 30 * unit)) == (Refusal.NONE, 30 * unit)
    assert await counters.reserve("bob", hold("b", 200 * unit, 10 * unit)) == (Refusal.NONE, 50 * unit)
    tallies = [Tally("b", "cap", (80 * unit + 1,)), Tally("c", "row", (1, -2))]
    assert [await counters.settle("ann", first, tallies) for _ in range(2)] == [[80 * unit + 1, 1], []]
    assert await counters.reserve("ann", hold("large", 30 * unit)) == (Refusal.FULL, 0)
    assert (await counters.reserve("ann", hold("last", 30 * unit, least=unit))).refusal is Refusal.BUSY
    for id in others:
        await counters.settle("ann", id, [])
    assert await counters.reserve("ann", hold("last", 30 * unit, least=unit)) == (Refusal.NONE, 20 * unit - 1)
    assert [(row.name, row.amounts[:2]) for row in await counters.read("ann", "c", "d")] == [("row", (1, -2))]
    assert sorted(await counters.accounts()) == ["ann", "bob"]


async def test_requests_are_counted_for_each_account(store):
    counts = [await store.counters.count_request(account) for account in ("ann", "ann", "bob")]
    assert [(count, 0 < left_ms <= 60_000) for count, left_ms in counts] == [(1, True), (2, True), (1, True)]


async def test_a_log_can_start_again_and_its_readers_follow(store):
    await store.commit(KEY, Cursor(), Write([b"a", b"b"], b"1"))
    before, again = (await store.open(KEY, Cursor())).cursor, Write([b"c"], b"2", restarts=True)
    assert await store.commit(KEY, Cursor(1, before.stamp), again) is Outcome.MOVED
    assert [await store.commit(KEY, before, again) for _ in range(2)] == [Outcome.DONE] * 2
    page = await store.open(KEY, before)
    assert (page.follows, page.entries, page.cursor.length) == (False, [b"c"], 1)
    assert [row.state for row in await store.rows(KEY.space, KEY.owner, 0, 9)] == [b"2"]
