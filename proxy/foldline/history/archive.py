"""A conversation as one line of JSON, for export and import. docs/commands.md describes the format.

Checkpoints are left out: the next turn makes one from the summaries, with no model call.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from itertools import takewhile
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.structs import replace

from foldline.errors import SetupError
from foldline.history.describing import moment, title_of
from foldline.history.path import WHOLE, Path
from foldline.history.records import (
    Answer,
    Change,
    Entry,
    Instructions,
    Mark,
    Node,
    Opening,
    Pin,
    Preface,
    Report,
    State,
    Summary,
)
from foldline.history.responses import as_response
from foldline.history.tree import Tree
from foldline.store.interface import Key, now_ms
from foldline.wire import jsontext
from foldline.wire.dialect import Dialect
from foldline.wire.dialects import DIALECTS
from foldline.wire.jsontext import Json, JsonError
from foldline.wire.message import Message
from foldline.wire.responses import Responses

_NO_REPORT = Report(0, "full", 0, 0, "none", None)


class _Run(Struct, kw_only=True, omit_defaults=True):
    """What is known of a run of messages, beside the messages themselves."""

    parent: str = ""  # The id of the message that it follows.
    times: list[datetime] = []
    interrupted: list[int] = []


class _Notes(Struct):
    anchor: str
    text: str
    model: str = ""
    correction: str = ""


class _Response(Struct):
    ids: Annotated[list[str], Meta(min_length=1)]
    asked: str
    tip: str
    response: dict[str, Any]  # Its `output` is null where that is the messages from `asked` to `tip`.
    opening: list[Any] = []


class _Heading(_Run, kw_only=True, omit_defaults=True):
    id: Annotated[str, Meta(min_length=1, max_length=256)] | int
    owner: str | None = None
    user: str | None = None
    model: str = ""
    resends: bool = False
    summaries: list[_Notes] = []
    pins: list[str] = []
    metadata: dict[str, Any] | None = None
    responses: list[_Response] = []
    briefing: str = ""
    providers: dict[str, dict[str, Any]] = {}


def to_line(key: Key, tree: Tree) -> bytes:
    state, head = tree.state, tree.path_to(tree.state.head).nodes
    written = {b"", *(node.id for node in head)}
    branches = []
    for tip in tree.tips():
        run = []
        while tip.id not in written:
            written.add(tip.id)
            run.append(tip)
            tip = tree.nodes.get(tip.parent, tip)
        if run:
            branches.append({"parent": run[-1].parent.hex(), **_run_fields(tree, run[::-1], ())})
    summaries = [summary for summary in tree.summaries if summary.edition == state.summary_edition]
    line = {
        "id": key.name,
        "owner": key.owner,
        "user": state.user,
        "model": state.model,
        "api": state.api,
        "resends": state.resends,
        **_run_fields(tree, head, tree.instructions.messages),
        "branches": branches,
        "summaries": [
            _Notes(summary.anchor.hex(), summary.text, summary.model, summary.correction) for summary in summaries
        ],
        "pins": [pin.id.hex() for pin in state.pins],
    }
    if state.briefing:
        line["briefing"] = state.briefing.text
    if state.provided:
        line["providers"] = {name: Raw(text) for name, text in state.provided.items()}
    if state.api == Responses.name:
        line |= {"metadata": Raw(state.metadata or b"null"), "responses": _responses(tree)}
    return jsontext.as_line(line)


def dialect_of(fields: dict[str, Json]) -> Dialect:
    name = jsontext.loads(fields.get("api", b'"chat"'))
    if not isinstance(name, str) or name not in DIALECTS:
        raise SetupError(f"api must be one of {', '.join(DIALECTS)}")
    return DIALECTS[name]


def _responses(tree: Tree) -> list[_Response]:
    answers = [each for name, each in tree.named_answers.items() if name == each.ids[0] and name not in tree.withdrawn]
    return [
        _Response(
            list(answer.ids),
            answer.asked.hex(),
            answer.tip.hex(),
            as_response(tree, answer) if answer.messages else jsontext.loads(answer.envelope),
            list(map(Raw, tree.openings[answer.opening])),
        )
        for answer in sorted(answers, key=lambda answer: answer.at_ms)
    ]


def _entries_from(tree: Tree, stored: _Response) -> list[Entry]:
    asked, tip = bytes.fromhex(stored.asked), tree.nodes.get(bytes.fromhex(stored.tip))
    before = tip
    while before and before.parent != asked:
        before = tree.nodes.get(before.parent)
    if not (tip and before and "output" in stored.response):
        raise SetupError("a response names messages that are not in the conversation")
    envelope, interrupted = jsontext.dumps(stored.response), tree.is_interrupted(tip)
    opening = Opening.of(map(jsontext.dumps, stored.opening))
    answer = Answer(asked, tip.id, 0, "", envelope, _NO_REPORT, tip.at_ms, interrupted, ids=tuple(stored.ids))
    if opening is None:
        return [answer]
    new = opening.digest not in tree.openings
    tree.add([opening], 0)
    return [replace(answer, opening=opening.digest), *[opening] * new]


def from_line(
    line: bytes, measure_as: Callable[[Dialect, Json], Message], count: Callable[[str], int]
) -> tuple[str, str | None, Change]:
    """The conversation's id and owner, and the commit that creates it. Raises SetupError."""
    try:
        fields = jsontext.fields(line)
        heading = msgspec.convert(
            jsontext.loads(jsontext.join_fields({**fields, "messages": [], "branches": []})), _Heading
        )
        measure = partial(measure_as, dialect := dialect_of(fields))
        messages = read_messages(fields, measure)
        instructions = list(takewhile(lambda message: message.role == "system" and not message.lasting, messages))
        if "api" in fields and "times" in fields:  # An export, whose path may itself open with a system message.
            instructions = instructions[: max(len(messages) - len(heading.times), 0)]
        if len(instructions) == len(messages) and heading.metadata is None and not heading.briefing:
            raise SetupError("messages must hold a message beside the instructions")
        tree = Tree()
        entries = _grow(tree, heading, messages[len(instructions) :])
        head = tree.path_to(next(reversed(tree.nodes), b""))
        for branch in map(jsontext.fields, jsontext.items(fields.get("branches", b"[]"))):
            run = msgspec.convert(jsontext.loads(jsontext.join_fields({**branch, "messages": []})), _Run)
            entries += _grow(tree, run, read_messages(branch, measure))
        for notes in heading.summaries:
            if anchor := tree.nodes.get(bytes.fromhex(notes.anchor)):
                entries.append(
                    Summary(
                        anchor.id,
                        anchor.position + 1,
                        notes.text,
                        count(notes.text),
                        anchor.at_ms,
                        notes.model,
                        correction=notes.correction,
                    )
                )
        entries += [entry for stored in heading.responses for entry in _entries_from(tree, stored)]
        pinned = [tree.nodes[at] for at in map(bytes.fromhex, heading.pins) if at in tree.nodes]
    except JsonError as error:
        raise SetupError(f"the line {error}") from None
    except ValueError as error:
        raise SetupError(str(error)) from None
    times = [node.at_ms for node in tree.nodes.values()] or [now_ms()]
    state = State(
        api=dialect.name,
        user=heading.user,
        signed=any(node.message.signed for node in tree.nodes.values()),
        metadata=b"" if heading.metadata is None else jsontext.dumps(heading.metadata),
        created_ms=min(times),
        updated_ms=max(times),
        head=head.tip,
        root=head.root,
        messages=head.end,
        tokens=head.tokens,
        turns=tree.turns_on(head),
        forked=sum(not node.parent for node in tree.nodes.values()) > 1,
        resends=heading.resends,
        model=heading.model,
        title=title_of(head, dialect),
        briefing=Preface(0, heading.briefing, count(heading.briefing)) if heading.briefing else None,
        provided={name: jsontext.dumps(values) for name, values in heading.providers.items()},
        pins=tuple(Pin(node.id, node.position) for node in pinned),
    )
    entries = [replace(entry, offset=at) if isinstance(entry, Node) else entry for at, entry in enumerate(entries)]
    kept = Instructions(tuple(message.raw for message in instructions), sum(message.tokens for message in instructions))
    return str(heading.id), heading.owner, Change(entries or [Mark()], state, kept)


def _run_fields(tree: Tree, nodes: list[Node], instructions: tuple[bytes, ...]) -> dict[str, object]:
    return {
        "messages": [*map(Raw, instructions), *(Raw(node.message.raw) for node in nodes)],
        "times": [moment(node.at_ms) for node in nodes],
        "interrupted": [node.position + 1 for node in nodes if tree.is_interrupted(node)],
    }


def read_messages(fields: dict[str, Json], measure: Callable[[Json], Message]) -> list[Message]:
    name, messages = "messages", list[Message]()
    try:
        for message in jsontext.items(fields.get(name, b"null")):
            name = f"messages[{len(messages)}]"
            messages.append(measure(message))
            # In a file that we did not write, an unknown role is a slip such as "User", not an instruction.
            foreign = messages[-1].role == "system" and "times" not in fields and "api" not in fields
            if foreign and jsontext.loads(message)["role"] not in ("system", "developer"):
                raise JsonError("must have the role system, developer, user, assistant or tool, in lower case")
    except JsonError as error:
        raise SetupError(f"{name} {error}") from None
    return messages


def _grow(tree: Tree, run: _Run, messages: list[Message]) -> list[Entry]:
    parent = bytes.fromhex(run.parent)
    if parent and parent not in tree.nodes:
        raise SetupError("a branch follows a message that is not in the conversation")
    before = tree.path_to(parent) if parent else Path(WHOLE, [])
    turn, at_ms = tree.turns_on(before), now_ms()
    entries: list[Entry] = []
    for index, node in enumerate(before.extended(messages, closing=True).nodes[before.end :]):
        if index < len(run.times):
            at = run.times[index]
            at_ms = round(at.replace(tzinfo=at.tzinfo or UTC).timestamp() * 1000)
        turn += node.message.role == "assistant"
        entries.append(replace(node, turn=turn, at_ms=at_ms))
        if node.position + 1 in run.interrupted:
            entries.append(Answer(node.parent, node.id, 0, "", b"", _NO_REPORT, at_ms, interrupted=True))
    tree.add(entries, 0)
    return entries
