"""Reads and edits one message of content blocks."""

from collections.abc import Callable, Sequence

from foldline.wire import content
from foldline.wire.bodies import parsed_message
from foldline.wire.content import Part, parts, unmarked
from foldline.wire.jsontext import Json, dumps, loads
from foldline.wire.meaning import meaning_of
from foldline.wire.message import Call, Role, View

NOTHING = {"type": "text", "text": "…"}  # The API refuses a message with no blocks, or an empty text.
RESULT_OPENING = b'{"content":[{"type":"tool_result","is_error":true,'  # Of a result that Foldline wrote.

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant"}


def view(message: Json) -> View:
    value = parsed_message(message)
    role = _ROLES.get(value["role"], "system")
    if isinstance(text := value.get("content"), str):
        return View(role, text, meaning_of(role, text))
    blocks = parts(value.get("content"))
    results = _of_type("tool_result", blocks)
    calls = calls_of(blocks)
    own = [block for block in blocks if block.get("type") not in ("tool_use", "tool_result")]
    said = content.read([*(part for result in results for part in parts(result.get("content"))), *own])
    role, answers = "tool" if results else role, tuple(str(result.get("tool_use_id")) for result in results)
    thoughts = [str(block.get("thinking") or "") for block in said.thinking]
    return View(
        role,
        said.text,
        meaning_of(role, said.text, said.others, calls, answers),
        calls,
        answers,
        said.attachments,
        unsaid=" ".join(filter(None, [*thoughts, *said.unsaid])),
        signed=any(map(content.is_signed, said.thinking)),
        aside=content.read(own).text if results else "",
    )


def calls_of(blocks: list[Part]) -> tuple[Call, ...]:
    return tuple(
        Call(str(block.get("id")), str(block.get("name")), content.as_text(block.get("input") or {}))
        for block in _of_type("tool_use", blocks)
    )


def user_message(preface: str, messages: Sequence[bytes]) -> bytes:
    return dumps(content.as_one(preface, [unmarked(loads(message)) for message in messages]))


def result_message(call_id: str, text: str) -> bytes:
    return b'%b"tool_use_id":%b,"content":%b}],"role":"user"}' % (RESULT_OPENING, dumps(call_id), dumps(text))


def rewrite(message: bytes, change: Callable[[str], str]) -> bytes:
    """Beside tool results, the user's own words stay as they are. Thinking is never edited."""
    value = unmarked(loads(message))
    blocks = parts(value.get("content"))
    if results := _of_type("tool_result", blocks):
        for result in results:
            if words := content.as_words(result.get("content")):
                result["content"] = change(words)
    elif value["role"] == "assistant":
        for block in _of_type("text", blocks):
            block["text"] = change(str(block.get("text"))) or NOTHING["text"]
        content.change_arguments(_of_type("tool_use", blocks), change)
    else:
        blocks = [{"type": "text", "text": change(content.as_words(blocks))}]
    return dumps({**value, "content": blocks})


def rewrite_arguments(message: bytes, change: Callable[[str], str]) -> bytes:
    value = unmarked(loads(message))
    content.change_arguments(_of_type("tool_use", parts(value.get("content"))), change)
    return dumps(value)


def unsigned(message: bytes) -> bytes:
    value = unmarked(loads(message))
    kept = [block for block in parts(value.get("content")) if not content.is_signed(block)]
    return dumps({**value, "content": kept or [NOTHING]})


def _of_type(kind: str, blocks: list[Part]) -> list[Part]:
    return [block for block in blocks if block.get("type") == kind]
