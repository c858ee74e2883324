"""What a prompt still holds: the evidence for a question, and the names that an agent's next call uses."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from foldline.wire.chat import Chat
from foldline.wire.jsontext import JsonError, loads
from foldline.wire.message import Message, View

_NAME = re.compile(r"[A-Za-z_][\w./-]*[_./\d][\w./-]*\w")
_WORD = re.compile(r"[\w./-]{6,300}")  # The pattern above takes long on a long run, so it sees only these.


def text_of(messages: Iterable[Message]) -> str:
    """With no white space, and with calls' arguments as the values that they stand for."""
    return "\n".join(_text(message.raw) for message in messages)


def holds(prompt_text: str, evidence: str) -> bool:
    return "".join(evidence.split()) in prompt_text


def names_used(reply: Message) -> set[str]:
    words = (word for value in _arguments(Chat.view(reply.raw)) for word in _WORD.findall(value))
    return {name for word in words for name in _NAME.findall(word) if len(name) >= 6}


@functools.lru_cache(4096)
def _text(raw: bytes) -> str:
    view = Chat.view(raw)
    return "".join("\0".join([view.text, *_arguments(view)]).split())


def _arguments(view: View) -> Iterator[str]:
    for call in view.calls:
        try:
            yield from _values(loads(call.arguments.encode()))
        except JsonError:
            yield call.arguments


def _values(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values(item)
    else:
        yield str(value)
