"""How early to begin a summary. Too late, and a turn waits; too early, and the cut is shallow."""

from itertools import pairwise

from foldline.history.path import Path
from foldline.history.tree import Tree

USUAL_LEAD_TURNS = 4  # Until a summary of this conversation has been timed.

_RECENT_TURNS = 4
_LEAST_TURNS, _MOST_TURNS = 1.5, 8
_MARGIN = 1.6
_UNNOTICED_MS = 25


def lead_tokens(tree: Tree, path: Path) -> float:
    """What the path may grow by while a summary is written, going by its last few turns and summaries."""
    replies, position = list[int](), path.end
    while position > path.start and len(replies) <= _RECENT_TURNS:
        position -= 1
        if path[position].role == "assistant" and (position + 1 == path.end or path[position + 1].role != "assistant"):
            replies.append(position)
    turn_tokens = path.tokens_from(position + (len(replies) > _RECENT_TURNS)) / max(min(len(replies), _RECENT_TURNS), 1)
    took_ms = [summary.took_ms for summary in tree.summaries[-3:] if summary.took_ms is not None]
    times_ms = [stored.at_ms for at in replies if (stored := tree.nodes.get(path.node(at).id))]
    pauses_ms = [later - earlier for later, earlier in pairwise(times_ms) if later > earlier]
    if not took_ms:
        return turn_tokens * USUAL_LEAD_TURNS
    turns = max(max(took_ms) - _UNNOTICED_MS, 0) / min(pauses_ms, default=1)
    return turn_tokens * min(_LEAST_TURNS + _MARGIN * turns, _MOST_TURNS)
