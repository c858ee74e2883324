"""Where a path may be cut: before a user turn or a step of a tool loop, never between a call and its results."""

from foldline.history.path import Path
from foldline.history.records import Fold
from foldline.wire.message import Message


def is_cut(path: Path, position: int) -> bool:
    if not max(path.start, 1) <= position < path.end:
        return False
    role = path[position].role
    if position == path.start:
        return role in ("user", "assistant")
    before = path[position - 1]
    return before.role != "user" and (role == "user" or (role == "assistant" and not before.calls))


def newest_step(path: Path) -> int:
    """Where the part that the model must answer begins: the newest user turn, or the newest call and its results."""
    position = path.end - 1
    if position > path.start and path[position].role == "assistant":  # A prefill, or the reply just given.
        position -= 1
    while position > path.start and path[position].role == "system":
        position -= 1
    if position > path.start and path[position].role == "tool":
        while position > path.start and path[position].role != "assistant":
            position -= 1
    else:
        while position > path.start and path[position].role == path[position - 1].role == "user":
            position -= 1
    return max(position, path.start)


def cut_at_or_before(path: Path, position: int) -> int:
    """The path's start, if there is none."""
    return next((cut for cut in range(position, path.start, -1) if is_cut(path, cut)), path.start)


def request_before(path: Path, position: int, fold: Fold) -> tuple[Message, ...]:
    """The last user turn before `position`. `fold` holds it if it is before the path's start."""
    stop = position
    while stop > path.start and path[stop - 1].role != "user":
        stop -= 1
    if stop <= path.start:
        return fold.request if path.start else ()
    start = stop
    while start > path.start and path[start - 1].role == "user":
        start -= 1
    return tuple(path[at] for at in range(start, stop))
