"""What a Responses client can read and change between turns: stored responses, conversations and their items."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from foldline.context.tokens import Meter
from foldline.errors import CallerError, malformed
from foldline.history import responses
from foldline.history.conversations import NAMED, Conversation, Conversations, minted_id
from foldline.history.path import Path
from foldline.history.recording import check_api, record_edit
from foldline.history.records import Answer, Change, Instructions, Mark, State, Withdrawn
from foldline.history.responses import Item
from foldline.history.tree import Tree
from foldline.store.interface import Key, now_ms
from foldline.tasks import off_loop
from foldline.turn.locating import OWN_PREFIX, not_held
from foldline.wire.bodies import INSTRUCTION_ROLES
from foldline.wire.dialects import DIALECTS
from foldline.wire.jsontext import JsonError, dumps, loads
from foldline.wire.message import Message
from foldline.wire.responses import Responses
from foldline.wire.responses.items import messages_of, own_id, role_of


class Holdings:
    def __init__(self, conversations: Conversations, meter: Meter) -> None:
        self._conversations, self._meter = conversations, meter

    async def response(self, owner: str, user: str | None, name: str) -> tuple[Conversation, Answer]:
        holder = await self._conversations.holder_of(owner, name)
        try:
            conversation = await self._conversations.whole(Key(NAMED, owner, holder or ""), user)
        except CallerError:
            raise not_held("Response", name) from None
        if answer := responses.response_named(conversation.tree, name):
            return conversation, answer
        raise not_held("Response", name)

    async def delete_response(self, conversation: Conversation, answer: Answer) -> None:
        """Later responses may build on its messages, so those go only with the last one that has no other home."""
        tree = conversation.tree
        await self._conversations.append(conversation, tree, Withdrawn(answer.ids[0]))
        if conversation.key.name.startswith(f"{OWN_PREFIX}_") and all(
            each.ids[0] in tree.withdrawn for each in tree.named_answers.values()
        ):
            await self._conversations.delete(conversation.key, tree.cursor)

    async def conversation(self, owner: str, user: str | None, name: str) -> Conversation:
        try:
            conversation = await self._conversations.whole(Key(NAMED, owner, name), user)
        except CallerError:
            raise not_held("Conversation", name) from None
        check_api(conversation.tree.state, Responses.name)
        return conversation

    async def create(self, owner: str, user: str | None, metadata: dict[str, Any], items: list[Item]) -> Conversation:
        leading = next((at for at, item in enumerate(items) if item.get("role") not in INSTRUCTION_ROLES), len(items))
        instructions, messages = (
            await self._instructions(items[:leading]),
            await self._measured(_with_ids(items[leading:])),
        )
        conversation = self._conversations.at(Key(NAMED, owner, minted_id("conv", owner)))
        state = State(api=Responses.name, user=user, created_ms=now_ms(), metadata=dumps(metadata))

        def decide(tree: Tree) -> Change:
            change = record_edit(tree, state, tree.path_to(b"").extended(messages, closing=True), now_ms())
            return replace(change, instructions=instructions)

        await self._conversations.write(conversation, conversation.tree, decide)
        return conversation

    async def set_metadata(self, conversation: Conversation, metadata: dict[str, Any]) -> None:
        await self._write(conversation, lambda tree: Change([Mark()], replace(tree.state, metadata=dumps(metadata))))

    async def add_items(self, conversation: Conversation, items: list[Item]) -> list[Item]:
        def edit(path: Path) -> tuple[int, list[Item]]:
            """The model's items that come in a row are one message, even if they are added one by one."""
            joins = path.end and path[path.end - 1].role == "assistant"
            joins = joins and role_of(str(items[0].get("type")), items[0].get("role")) == "assistant"
            start = path.end - bool(joins)
            return start, [*(item for _, item in responses.listed_items(path.nodes[start:])), *_with_ids(items)]

        path = await self._edit(conversation, edit)
        return [item for _, item in responses.listed_items(path.nodes[-len(items) :])][-len(items) :]

    async def delete_item(self, conversation: Conversation, name: str) -> None:
        """The head moves to a branch without it, and without what is not valid alone: its result, or its reasoning."""
        opening = responses.opening_items(conversation.tree.instructions.messages)
        if name in (item["id"] for item in opening):
            kept = await self._instructions([item for item in opening if item["id"] != name])
            await self._write(conversation, lambda tree: Change([Mark()], tree.state, kept))
            return

        def edit(path: Path) -> tuple[int, list[Item]]:
            listed = responses.listed_items(path.nodes)
            position, gone = next(((at, item) for at, item in listed if item["id"] == name), (0, None))
            if gone is None:
                raise not_held("Item", name)
            start, call = max(position - 1, 0), str(gone.get("type")).endswith("_call") and gone.get("call_id")
            rest = [(at, item) for at, item in listed if at >= start and item is not gone]
            rest = [(at, item) for at, item in rest if not call or item.get("call_id") != call]
            alone = all(item.get("type") == "reasoning" for at, item in rest if at == position)
            return start, [item for at, item in rest if not (alone and at == position)]

        await self._edit(conversation, edit)

    async def _instructions(self, items: list[Item]) -> Instructions:
        messages = await self._measured(items)
        return Instructions(tuple(message.raw for message in messages), sum(message.tokens for message in messages))

    async def _edit(self, conversation: Conversation, edit: Callable[[Path], tuple[int, list[Item]]]) -> Path:
        """Replace the head's path from some position on, between turns."""
        async with self._conversations.between_turns(conversation):
            await self._conversations.load_whole(conversation)
            before = conversation.tree.path_to(conversation.tree.state.head)
            start, items = edit(before)
            path = before.up_to(start).extended(await self._measured(items), closing=True)

            def decide(tree: Tree) -> Change:  # With metadata, it still exists once its last item is deleted.
                return record_edit(tree, replace(tree.state, metadata=tree.state.metadata or b"{}"), path, now_ms())

            await self._write(conversation, decide)
            return conversation.tree.path_to(path.tip)

    async def _write(self, conversation: Conversation, decide: Callable[[Tree], Change]) -> None:
        tree = conversation.tree
        if not (tree.state.exists and await self._conversations.write(conversation, tree, decide)):
            raise not_held("Conversation", conversation.key.name)

    async def _measured(self, items: list[Item]) -> list[Message]:
        if any(item.get("type") == "item_reference" for item in items):
            raise malformed("items", "must be whole items, not references")
        messages, dialect = messages_of(items), DIALECTS[Responses.name]
        try:
            return await off_loop(
                sum(map(len, messages)), lambda: [self._meter.measure(dialect, each) for each in messages]
            )
        except JsonError as error:
            raise malformed("items", str(error)) from None


def described(conversation: Conversation) -> dict[str, Any]:
    state = conversation.tree.state
    metadata = loads(state.metadata or b"{}")
    return {
        "id": conversation.key.name,
        "object": "conversation",
        "created_at": state.created_ms // 1000,
        "metadata": metadata,
    }


def _with_ids(items: list[Item]) -> list[Item]:
    return [item if item.get("id") else {**item, "id": own_id("msg" if item.get("role") else "item")} for item in items]
