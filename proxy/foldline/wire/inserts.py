"""What apps insert into a user's message, as tagged blocks beside the user's own words.

Claude Code and Codex send a project's rules and their environment that way, once, in the opening turn.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

# A block that is never closed matches to the end, so that no search starts twice.
_BLOCK = re.compile(
    r"<(system[-_]reminder|\w+_(?:context|instructions))>.*?(?:(</\1>)|\Z)"
    r"|# AGENTS\.md instructions.*?(?:(</INSTRUCTIONS>)|\Z)",
    re.DOTALL,
)
_STANDING_TAGS = ("system-reminder", "environment_context", "user_instructions", "AGENTS.md instructions")
_RULES = re.compile(r"\A(?:# AGENTS|<user_instructions)|^Contents of .{1,1000}\.md \(", re.MULTILINE)


def own_words(text: str) -> str:
    return _BLOCK.sub(lambda block: "" if _is_closed(block) else block[0], text).strip() if "</" in text else text


def stretches(text: str) -> Iterator[tuple[int, int]]:
    """Where each block, and each run of the user's own words, starts and stops."""
    edges = [edge for block in _BLOCK.finditer(text) if _is_closed(block) for edge in block.span()]
    return ((start, stop) for start, stop in pairwise([0, *edges, len(text)]) if text[start:stop].strip())


def may_hold_standing(raw: bytes) -> bool:
    """It spares parsing a message."""
    return any(tag.encode() in raw for tag in _STANDING_TAGS)


def standing_in(text: str) -> list[str]:
    """The blocks that are meant to hold for the whole conversation, if `text` opens one."""
    blocks = (block[0] for block in _BLOCK.finditer(text) if _is_closed(block))
    return [block for block in blocks if block.lstrip("<# ").startswith(_STANDING_TAGS)]


def is_project_rules(block: str) -> bool:
    return bool(_RULES.search(block))


def _is_closed(block: re.Match[str]) -> bool:
    return bool(block[2] or block[3])
