"""Turns an answered request into the entries and the state that store it."""

from msgspec import Struct
from msgspec.structs import replace

from foldline.errors import CallerError, no_such_conversation
from foldline.history.path import WHOLE, Path
from foldline.history.reading import Reading, digest_of
from foldline.history.records import (
    Answer,
    Base,
    Change,
    Checkpoint,
    Correction,
    Entry,
    Instructions,
    Mark,
    Node,
    Opening,
    Recall,
    State,
)
from foldline.history.tree import Tree


class Answered(Struct, frozen=True, kw_only=True):
    api: str
    user: str | None
    reading: Reading
    digests: list[int]  # Of the request's messages.
    instructions: Instructions  # The request's own.
    path: Path  # With the reply.
    reply: list[bytes]
    opening: Opening | None
    answer: Answer
    checkpoint: Checkpoint | None
    recall: Recall | None
    excess: int  # By how many tokens the request's path outgrew its room.
    model: str
    schema_tokens: int
    correction: Correction
    title: str
    provided: dict[str, bytes]  # The providers' states that changed.


def is_for(state: State, user: str | None) -> bool:
    return not (user and state.user) or user == state.user


def check_user(state: State, user: str | None) -> None:
    if not is_for(state, user):
        raise no_such_conversation()


def check_api(state: State, api: str) -> None:
    if state.is_for_another(api):
        message = (
            f"This conversation was begun through the {state.api} API, and its messages are kept in that form. "
            f"Carry it on there, or give this {api} request a conversation id of its own."
        )
        raise CallerError(message, code="conversation_api_mismatch")


def record_edit(tree: Tree, state: State, path: Path, at_ms: int) -> Change:
    """Make `path` the head, with no turn."""
    turns, base = tree.turns_on(path), state.base
    nodes = [replace(node, turn=turns) for node in _new_nodes(tree, path, turns, at_ms)]
    if not (path.passes(base.id, base.count) and tree.stored_count(path) > base.count):
        state = replace(state, base=WHOLE, bookmark=0)
    forked = state.forked or state.root not in (b"", path.root)
    sizes = {"messages": path.end, "tokens": path.tokens, "turns": turns}
    state = replace(state, head=path.tip, root=path.root, forked=forked, updated_ms=at_ms, retry=0, **sizes)
    return Change([*nodes, Mark()], state)


def record_turn(tree: Tree, turn: Answered) -> Change | None:
    """None if another attempt at this turn has been stored meanwhile."""
    state, path, answer = tree.state, turn.path, turn.answer
    check_user(state, turn.user)
    check_api(state, turn.api)
    twin = tree.keyed_answers.get(answer.idempotency_key)
    if twin and not twin.interrupted and twin.tip != answer.replaces:
        return None
    turns_before = tree.turns_on(turn.reading.path)
    nodes = _new_nodes(tree, path, turns_before, answer.at_ms)
    if answer.ids and len(nodes) < len(turn.reply):
        answer = replace(answer, messages=tuple(turn.reply))
    entries: list[Entry] = [*nodes, answer]
    if turn.checkpoint and turn.checkpoint not in tree.checkpoints_on(path):
        entries.append(turn.checkpoint)
    if turn.opening and turn.opening.digest not in tree.openings:
        entries.append(turn.opening)
    if turn.recall and turn.recall != tree.recalls.get(turn.recall.anchor):
        entries.append(turn.recall)
    state = replace(
        state,
        api=turn.api,
        signed=state.signed or any(node.message.signed for node in nodes),
        user=state.user or turn.user,
        created_ms=state.created_ms or answer.at_ms,
        updated_ms=answer.at_ms,
        forked=state.forked or state.root not in (b"", path.root),
        resends=state.resends or turn.reading.spans_turns,
        provided=state.provided | turn.provided if turn.provided else state.provided,
        bound_prefaces=state.bound_prefaces or bool(answer.preface and answer.signed_basis),
    )
    # A second root is a side request, such as for a title, until a later request builds on its reply.
    if state.root not in (b"", path.root) and not turns_before:
        return Change(entries, state)
    base, bookmark = _base_after(tree, turn)
    state = replace(
        state,
        base=base,
        bookmark=bookmark,
        title=turn.title if state.wants_title_from(path.root) else state.title,
        head=path.tip,
        root=path.root,
        messages=path.end,
        tokens=path.tokens,
        turns=turns_before + 1,
        history=turn.reading.history,
        retry=answer.request,
        model=turn.model,
        budget=answer.report.budget,
        schema_tokens=turn.schema_tokens,
        correction=turn.correction,
    )
    changed = turn.instructions.messages and turn.instructions != tree.instructions
    return Change(entries, state, turn.instructions if changed else None)


def _base_after(tree: Tree, turn: Answered) -> tuple[Base, int]:
    """Where the next turn along this path may start reading: in the path, and in the log."""
    path, before = turn.path, tree.state.base
    count = turn.checkpoint.fold.at if turn.checkpoint else 0
    if not count:
        return WHOLE, 0
    base_id, excess, resent = path.id_after(count), turn.excess, 0
    if base_id == before.id:
        excess, resent = min(excess, before.excess), before.resent
    if turn.reading.history == "full":
        resent = digest_of(turn.digests[:count])
    first = tree.nodes.get(path.id_after(count + 1))
    bookmark = first.offset if first else tree.cursor.length + count - tree.stored_count(path)
    return Base(count, base_id, path.root, path.tokens - path.tokens_from(count), resent, excess), bookmark


def _new_nodes(tree: Tree, path: Path, turns_before: int, at_ms: int) -> list[Node]:
    unstored = path.nodes[tree.stored_count(path) - path.start :]
    return [
        replace(node, turn=turns_before + (node.id == path.tip), at_ms=at_ms, offset=offset)
        for offset, node in enumerate(unstored, tree.cursor.length)
    ]
