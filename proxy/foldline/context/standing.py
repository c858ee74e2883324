"""What an app put into the opening turn for the whole conversation, such as a project's rules. It stays verbatim."""

from itertools import takewhile

from foldline.context.tokens import Meter
from foldline.history.path import Path
from foldline.history.records import Checkpoint, Fold
from foldline.wire import inserts
from foldline.wire.dialect import Dialect

_RULES_SHARE, _SHARE = 0.4, 0.25  # Of the room.
_MUCH_LARGER = 1.25


def blocks_of(path: Path, fold: Fold, dialect: Dialect) -> tuple[str, ...]:
    """`fold` holds them if they are before the path's start."""
    if path.start:
        return fold.standing
    opening = (node.message.raw for node in takewhile(lambda node: node.message.role != "assistant", path.nodes))
    texts = (dialect.view(raw).text for raw in opening if inserts.may_hold_standing(raw))
    return tuple(dict.fromkeys(block for text in texts for block in inserts.standing_in(text)))


def within(room: int, blocks: tuple[str, ...], meter: Meter) -> list[str]:
    """As many as their share holds, in their order: a project's rules first, then the shortest."""
    kept, used = set(), 0
    for is_other, _, block in sorted((not inserts.is_project_rules(block), len(block), block) for block in blocks):
        if used + (tokens := meter.count(block) + 1) <= room * (_SHARE if is_other else _RULES_SHARE):
            kept.add(block)
            used += tokens
    return [block for block in blocks if block in kept]


def is_too_lean(checkpoint: Checkpoint, room: int) -> bool:
    """Whether it left out blocks for a much smaller room than this."""
    return 0 < checkpoint.lean_for * _MUCH_LARGER < room


def shown_by(checkpoint: Checkpoint | None, dialect: Dialect) -> list[str]:
    if not (checkpoint and checkpoint.opening and checkpoint.fold.standing):
        return []
    text = dialect.view(checkpoint.opening.raw).text
    return [block for block in checkpoint.fold.standing if block in text]
