"""Groups items into messages, and reads and edits those."""

import uuid
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import msgspec

from foldline.wire import content, jsontext
from foldline.wire.content import Part, unmarked
from foldline.wire.jsontext import Json, JsonError, dumps
from foldline.wire.meaning import meaning_of
from foldline.wire.message import Call, Lasting, Role, View

OWN_ID_MARK = "_foldline_"  # In every item id that Foldline makes. No upstream has such an item.

NOTHING = {"role": "assistant", "content": ""}

_FUNCTION_CALL = "function_call"
_CLIENT_CALLS = (
    _FUNCTION_CALL,
    "custom_tool_call",
    "computer_call",
    "local_shell_call",
    "shell_call",
    "apply_patch_call",
)
_MODELS_OWN = ("reasoning", "mcp_list_tools", "mcp_approval_request")
_ENCRYPTED_CHARS_A_TOKEN = 5
_NOT_READ = ("id", "status", "encrypted_content", "result")  # `result` is a generated image.


def own_id(prefix: str) -> str:
    return f"{prefix}{OWN_ID_MARK}{uuid.uuid4().hex}"


def role_of(kind: str | None, role: str | None, before: Role = "user") -> Role:
    """`before` is the role of the item before. An unknown item inside a reply is part of it."""
    if role:
        return "assistant" if role == "assistant" else "user" if role == "user" else "system"
    kind = kind or ""
    if kind.endswith("_output") or kind == "mcp_approval_response":
        return "tool"
    known = kind in _MODELS_OWN or kind.endswith("_call")
    return "assistant" if known or (before == "assistant" and not kind.startswith("compaction")) else "system"


class Kind(msgspec.Struct, gc=False):
    """All of an item that grouping needs."""

    type: str | None = None
    role: str | None = None


def grouped(items: list[Json], kinds: list[Kind]) -> list[Json]:
    messages: list[Json] = []
    run: list[Json] = []
    for item, kind in zip(items, kinds, strict=True):
        if (kind.role or role_of(kind.type, None, "assistant" if run else "user")) == "assistant":
            run.append(item)
            continue
        if run:
            messages.append(run[0] if len(run) == 1 else b"[%b]" % b",".join(run))
            run = []
        messages.append(item)
    return messages + ([b"[%b]" % b",".join(run)] if len(run) > 1 else run)


def messages_of(items: Sequence[Part]) -> list[bytes]:
    kinds = [Kind(str(item.get("type") or ""), str(item.get("role") or "")) for item in items]
    return list(map(bytes, grouped([dumps(item) for item in items], kinds)))


def items_in(message: Json) -> list[Part]:
    value = jsontext.loads(message, depth=1 if memoryview(message)[0] == ord("[") else 2)
    items: list[Any] = value if isinstance(value, list) else [value]
    for item in items or [None]:
        if not isinstance(item, dict) or not isinstance(item.get("role") or item.get("type"), str):
            raise JsonError("must hold objects, each with a role or a type")
    return items


def view(message: Json) -> View:
    items = items_in(message)
    role = role_of(str(items[0].get("type") or ""), items[0].get("role"))
    said, calls, answers, unsaid, hidden_chars = list[Part](), list[Call](), list[str](), list[str](), 0
    lasting = Lasting.NO
    for item in items:
        kind = str(item.get("type") or "")
        hidden_chars += len(str(item.get("encrypted_content") or ""))
        if item.get("role") and kind in ("", "message"):
            said += content.parts(item.get("content"))
        elif kind == "reasoning":
            unsaid += [
                str(part.get("text") or "") for name in ("summary", "content") for part in content.parts(item.get(name))
            ]
        elif call := call_of(item):
            calls.append(call)
        elif role == "tool" and "output" in item:
            answers.append(_call_id(kind.removesuffix("_output"), item))
            said += content.parts(item["output"])
        else:
            said.append({name: value for name, value in item.items() if name not in _NOT_READ} | {"id": item.get("id")})
            if role == "system" and kind != "compaction_trigger":
                lasting = Lasting.ALWAYS if kind.startswith("compaction") else Lasting.IF_ROOM
    found = content.read(said)
    others = [*found.others, items[0].get("encrypted_content")] if lasting else found.others
    # An item that was added to a conversation is its own, however like its neighbour: either may be deleted.
    others = [*others, items[0]["id"]] if OWN_ID_MARK in str(items[0].get("id")) else others
    return View(
        role,
        found.text,
        meaning_of(role, found.text, others, calls, answers),
        tuple(calls),
        tuple(answers),
        found.attachments,
        unsaid=" ".join(filter(None, [*unsaid, *found.unsaid])),
        hidden_tokens=hidden_chars // _ENCRYPTED_CHARS_A_TOKEN + 4 * (len(items) - 1),
        lasting=lasting,
        signed=any(map(_is_signed, items)),
    )


def call_of(item: Part) -> Call | None:
    """If it is one that the client is to run."""
    if (kind := str(item.get("type"))) not in _CLIENT_CALLS:
        return None
    given = next((item[name] for name in ("arguments", "input", "action", "actions", "operation") if name in item), "")
    return Call(_call_id(kind, item), str(item.get("name") or kind), content.as_text(given))


def own_message(text: str, status: str) -> Part:
    part = {"type": "output_text", "text": text, "annotations": []}
    return {"type": "message", "id": own_id("msg"), "role": "assistant", "status": status, "content": [part]}


def user_message(preface: str, messages: Sequence[bytes]) -> bytes:
    """Items that are not the user's messages, such as a compaction, go ahead of it as they are."""
    items = [item for message in messages for item in items_in(message)]
    said = [unmarked(item) for item in items if item.get("role") == "user"]
    merged = content.as_one(preface, said, "input_text")
    merged.pop("id", None)
    return _as_message([*(item for item in items if item.get("role") != "user"), merged])


def result_message(call_id: str, text: str) -> bytes:
    kind, _, rest = call_id.partition(" ")
    kind, call_id = (kind, rest) if kind in _CLIENT_CALLS and rest else (_FUNCTION_CALL, call_id)
    return dumps({"type": f"{kind}_output", "call_id": call_id, "output": text})


def rewrite(message: bytes, change: Callable[[str], str]) -> bytes:
    """Reasoning is never edited."""
    items = items_in(message)
    for item in map(unmarked, items):
        if item.get("role") == "assistant" and isinstance(item.get("content"), list):
            item["content"] = [
                {"type": "output_text", "text": change(content.as_words(item["content"])), "annotations": []}
            ]
        elif item.get("role") and item.get("content"):
            item["content"] = change(content.as_words(item["content"]))
        elif item.get("type") == "shell_call_output":
            for output in content.parts(item.get("output")):
                output.update({name: change(output[name]) for name in ("stdout", "stderr") if output.get(name)})
        elif isinstance(item.get("output"), str | list) and item["output"]:
            item["output"] = change(content.as_words(item["output"]))
    return rewrite_arguments(_as_message(items), change)


def rewrite_arguments(message: bytes, change: Callable[[str], str]) -> bytes:
    items = items_in(message)
    content.change_arguments((item for item in items if item.get("type") in _CLIENT_CALLS), change)
    return _as_message(items)


def unsigned(message: bytes) -> bytes:
    return _as_message([item for item in items_in(message) if not _is_signed(item)] or [NOTHING])


def without_own_ids(message: bytes) -> bytes:
    items = items_in(message)
    ours = [item for item in items if OWN_ID_MARK in str(item.get("id"))]
    # Reasoning is refused without the item that the upstream wrote after it.
    orphans = [a for a, b in pairwise(items) if a.get("type") == "reasoning" and a not in ours and b in ours]
    for item in ours:
        del item["id"]
    return _as_message([item for item in items if item not in orphans]) if ours else message


def _is_signed(item: Part) -> bool:
    """OpenAI's reasoning holds in any prompt. litellm carries Claude's signed thinking in the same field, as JSON."""
    return item.get("type") == "reasoning" and str(item.get("encrypted_content")).startswith("[")


def _call_id(kind: str, item: Part) -> str:
    """With its kind, unless that is a function's, as each kind has its own kind of result."""
    return str(item.get("call_id")) if kind == _FUNCTION_CALL else f"{kind} {item.get('call_id') or item.get('id')}"


def _as_message(items: list[Part]) -> bytes:
    return dumps(items[0] if len(items) == 1 else items)
