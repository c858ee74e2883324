"""Stored responses and their items, as the Responses API names them. A response is an Answer with ids."""

from collections.abc import Iterable
from typing import Any

from xxhash import xxh3_64_hexdigest

from foldline.history.path import Path
from foldline.history.records import Answer, Node
from foldline.history.tree import NotLoadedError, Tree
from foldline.wire import content
from foldline.wire.jsontext import Json, dumps
from foldline.wire.responses.items import OWN_ID_MARK, items_in
from foldline.wire.responses.replies import response_from
from foldline.wire.responses.requests import opening_in

Item = dict[str, Any]


def answer_named(tree: Tree, name: str) -> Answer | None:
    """The response that has this id, or an item with it, unless it has been deleted. Raises NotLoadedError."""
    answer = tree.named_answers.get(name)
    if answer is None and not tree.is_whole:
        raise NotLoadedError
    return answer if answer and answer.ids[0] not in tree.withdrawn else None


def response_named(tree: Tree, name: str) -> Answer | None:
    answer = answer_named(tree, name)
    return answer if answer and answer.ids[0] == name else None


def as_response(tree: Tree, answer: Answer) -> Item:
    return response_from(answer.envelope, tree.reply_of(answer))


def item_named(tree: Tree, name: str) -> bytes | None:
    """A client names the same items on every turn, so each reply is taken apart once."""
    answer = answer_named(tree, name)
    if answer and name not in tree.items:
        found = {str(item.get("id")): dumps(item) for item in as_response(tree, answer)["output"]}
        tree.items |= found
        tree.size_bytes += sum(map(len, found.values()))
    return tree.items.get(name) if answer else None


def listed_items(nodes: list[Node]) -> list[tuple[int, Item]]:
    """Each with its message's position, and in the full form in which the API lists items."""
    return [
        (node.position, _in_full(item, f"{node.id.hex()}{index}"))
        for node in nodes
        for index, item in enumerate(items_in(node.message.raw))
    ]


def items_of(opening: Iterable[Json], path: Path) -> list[Item]:
    """`opening` holds the system items that came first, which stand outside the tree."""
    return [*opening_items(opening), *(item for _, item in listed_items(path.nodes))]


def opening_items(instructions: Iterable[Json]) -> list[Item]:
    return [_in_full(items_in(message)[0], xxh3_64_hexdigest(message)) for message in opening_in(list(instructions))]


def _in_full(item: Item, serial: str) -> Item:
    item = {**item, "id": item.get("id") or f"{'msg' if item.get('role') else 'item'}{OWN_ID_MARK}{serial}"}
    if not item.get("role"):
        return item
    said = item["role"] == "assistant"
    parts = content.parts(item.get("content"), "output_text" if said else "input_text")
    parts = [{"annotations": [], **part} if part.get("type") == "output_text" else part for part in parts]
    return {"type": "message", "status": "completed", **item, "content": parts}
