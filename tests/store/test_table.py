import asyncio

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from foldline.store import store_at
from foldline.store.interface import Cursor
from foldline.store.table import Edit, Table, Tables


class Row(msgspec.Struct, frozen=True):
    id: str
    value: int


class Numbers(Table[Row]):
    space = "numbers"
    decoder = msgspec.msgpack.Decoder(Edit[Row])


STEPS = st.tuples(st.integers(0, 1), st.sampled_from(["put", "drop", "scrub", "erase"]), st.integers(0, 450))


@settings(max_examples=40)
@given(st.lists(STEPS, max_size=12))
def test_every_replica_reads_the_same_rows_in_the_same_order_whatever_was_rewritten(steps):
    async def check():
        store, expected = store_at("memory://"), {}
        replicas = [Tables(store, 2**24).at(Numbers, "ann") for _ in range(3)]
        for serial, (replica, kind, size) in enumerate(steps):
            ids = [str(number) for number in range(size // 3, size)]
            if kind == "erase":
                await replicas[replica].erase()
                expected = {}
            elif kind == "put":
                await replicas[replica].change(lambda ids=ids, serial=serial: Edit([Row(id, serial) for id in ids]))
                expected |= dict.fromkeys(ids, serial)
            else:
                await replicas[replica].change(lambda ids=ids: Edit(drops=ids), scrub=kind == "scrub", blind=True)
                expected = {id: value for id, value in expected.items() if id not in ids}
        for table in replicas:
            await table.refresh()
            assert [(row.id, row.value) for row in table.rows.values()] == list(expected.items())
        assert sum([count async for _, count in Tables(store, 9).listed(Numbers, "ann")]) == len(expected)
        await store.close()

    asyncio.run(check())


def test_scrubbing_leaves_no_trace_of_a_row_that_had_already_made_room_for_another():
    async def check():
        store = store_at("memory://")
        table = Tables(store, 2**24).at(Numbers, "ann")
        for name in ("private", "kept"):
            await table.add_within(1, [Row(name, 0)], lambda row: True, ValueError())
        assert await Tables(store, 2**24).at(Numbers, "ann").scrub(lambda row: row.id == "private") == []
        log = b"".join((await store.open(table.key, Cursor())).entries)
        assert b"kept" in log
        assert b"private" not in log
        await store.close()

    asyncio.run(check())
