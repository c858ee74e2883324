"""Lays out a prompt from a path and a checkpoint. Nothing is counted here."""

from collections.abc import Iterable

from foldline.history.path import Path
from foldline.history.records import Checkpoint, Preface
from foldline.wire.dialect import Dialect

_UNANSWERED = "[No result was returned for this call.]"


def size_of(path: Path, checkpoint: Checkpoint | None) -> int:
    if checkpoint is None:
        return path.tokens
    saved = sum(path[position].tokens - edit.tokens for position, edit in checkpoint.edits.items())
    return (checkpoint.opening.tokens if checkpoint.opening else 0) + path.tokens_from(checkpoint.start) - saved


def lay_out(
    path: Path, checkpoint: Checkpoint | None, dialect: Dialect, prefaces: Iterable[Preface] = ()
) -> list[bytes]:
    start, opening = (checkpoint.start, checkpoint.opening and checkpoint.opening.raw) if checkpoint else (0, None)
    nodes = path.nodes[start - path.start :]
    messages = [node.message.raw for node in nodes]
    if checkpoint:
        for position, edit in checkpoint.edits.items():
            messages[position - start] = edit.raw
    for preface in prefaces:
        if preface.position >= start:
            messages[preface.position - start] = dialect.user_message(
                preface.text, [messages[preface.position - start]]
            )
        elif opening:
            opening = dialect.user_message(preface.text, [opening])
    messages += [dialect.result_message(call, _UNANSWERED) for call in path.closes]
    # Calls that the first message closes were folded away with the message that made them.
    folded = checkpoint.fold.at if checkpoint else 0
    for node in reversed([node for node in nodes if node.closes and node.position > folded]):
        index = node.position - start
        messages[index:index] = [dialect.result_message(call, _UNANSWERED) for call in node.closes]
    return [opening, *messages] if opening else messages
