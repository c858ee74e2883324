"""What a message means: all that is the same in a reply and in any client's echo of it.

Clients drop reasoning, add nulls and names, and respell whitespace and arguments. Stored message ids derive from the
meaning, so changing it changes the stored format.
"""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from foldline.wire.jsontext import JsonError, dumps_sorted, loads
from foldline.wire.message import Call, Role

_INLINE_THINKING = re.compile(r"\s*<think>.*?</think>", re.DOTALL)


def meaning_of(
    role: Role, text: str, others: Sequence[object] = (), calls: Sequence[Call] = (), answers: Sequence[str] = ()
) -> bytes:
    said = "".join(without_inline_thinking(text).replace(" ", "").split()) if role == "assistant" else text
    made = [(call.id, call.name, _parsed(call.arguments)) for call in calls]
    return hashlib.blake2b(
        dumps_sorted([role, said, others and _plain(others), made, answers]), digest_size=16
    ).digest()


def without_inline_thinking(text: str) -> str:
    thought = _INLINE_THINKING.match(text)
    return text[thought.end() :] if thought else text


def is_json(arguments: str) -> bool:
    try:
        loads(arguments.encode())
    except JsonError:
        return False
    return True


def _parsed(arguments: str) -> object:
    try:
        return _plain(loads(arguments.encode().strip() or b"{}"))
    except JsonError:
        return arguments


def _plain(value: Any) -> Any:
    """`value` with no null fields, and 1.0 as 1."""
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
