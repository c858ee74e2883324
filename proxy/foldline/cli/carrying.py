"""Carries what a store holds beside its conversations: to another owner, or to another store."""

from collections import Counter
from collections.abc import Iterable, Set
from itertools import zip_longest
from typing import Any

from foldline.agents.approvals import Docket, held_replies, hold
from foldline.agents.board import Board
from foldline.agents.mail import Mailbox
from foldline.agents.records import Approval, Letter
from foldline.memory.records import Facts, Remarks
from foldline.spend.keys import copy_keys
from foldline.spend.postings import new_id
from foldline.store.counters import Counters, Tally
from foldline.store.interface import Cursor, Key, Store
from foldline.store.table import Edit, Table, Tables

_MOVED: dict[str, type[Table[Any]]] = {
    "tasks": Board,
    "agents' messages": Mailbox,
    "approvals": Docket,
    "messages queued for facts": Remarks,
}
_COPIED: dict[str, type[Table[Any]]] = {"facts": Facts, **_MOVED}  # A move merges facts by their text instead.
_COUNTERS_AT_ONCE = 500


async def move_tables(tables: Tables, owner: str, to: str, stayed: Set[str]) -> Counter[str]:
    """How many of each kind moved. An approval or a handoff stays with a conversation that `stayed`."""
    moved = Counter[str]()
    for label, kind in _MOVED.items():
        for key in [key async for key, _ in tables.listed(kind, owner)]:
            source, target = await tables.fresh(kind, owner, key.name), tables.at(kind, to, key.name)
            ids = set[str]()
            while rows := {row.id: row for row in source.rows.values() if _conversation_of(row) not in stayed}:
                await _move_rows(tables.store, source, target, rows)
                ids.update(rows)
            moved[label] += len(ids)
            await source.erase(if_empty=True)
    return moved


async def copy_rest(source: Tables, target: Tables) -> Counter[str]:
    """How many of each kind the target lacked. What it has stays, so a copy that broke off can be run again."""
    copied = Counter[str]()
    for label, kind in _COPIED.items():
        for key in [key async for key, _ in source.listed(kind, None)][::-1]:
            ours, theirs = [await tables.fresh(kind, key.owner, key.name) for tables in (source, target)]
            copied[label] += await _copy_rows(source.store, target.store, ours, theirs)
    copied["keys"] = await copy_keys(source.store, target.store)
    copied["spend counters"] = await _copy_counters(source.store.counters, target.store.counters)
    return copied


async def _move_rows(store: Store, source: Table[Any], target: Table[Any], rows: dict[str, Any]) -> None:
    """A server may be running: a row that it changes meanwhile stays, and a held reply is never in two places."""
    for key in _held_replies(source.key.owner, rows.values()):
        page = await store.open(key, Cursor())
        if page.entries and await store.delete(key, page.cursor):
            await hold(store, key._replace(owner=target.key.owner), page.entries[0])
    await target.change(lambda: Edit(list(rows.values())))
    await source.scrub(lambda row: row == rows.get(row.id))


async def _copy_rows(source: Store, target: Store, ours: Table[Any], theirs: Table[Any]) -> int:
    rows = [row for row in ours.rows.values() if row.id not in theirs.rows]
    for key in _held_replies(ours.key.owner, rows):
        if entries := (await source.open(key, Cursor())).entries:
            await hold(target, key, entries[0])
    await theirs.change(lambda: Edit(rows) if rows else None)
    return len(rows)


def _conversation_of(row: object) -> str | None:
    return row.conversation if isinstance(row, Approval | Letter) else None


def _held_replies(owner: str, rows: Iterable[object]) -> set[Key]:
    return held_replies(owner, (row for row in rows if isinstance(row, Approval)))


async def _copy_counters(source: Counters, target: Counters) -> int:
    """Of two, the larger stands: either may have begun as a copy of the other, so they cannot be added up."""
    copied = 0
    for account in await source.accounts():
        present, lacking = {(book, name): amounts for book, name, amounts in await target.read(account, "", "~")}, []
        for book, name, amounts in await source.read(account, "", "~"):
            more = tuple(
                ours - theirs for ours, theirs in zip_longest(amounts, present.get((book, name), ()), fillvalue=0)
            )
            if next(filter(None, more), 0) > 0:
                lacking.append(Tally(book, name, more))
        for at in range(0, len(lacking), _COUNTERS_AT_ONCE):
            await target.settle(account, new_id(), lacking[at : at + _COUNTERS_AT_ONCE])
        copied += len(lacking)
    return copied
