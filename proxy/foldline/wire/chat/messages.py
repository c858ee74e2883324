"""Reads one chat message."""

from typing import Any

from foldline.wire import content
from foldline.wire.bodies import parsed_message
from foldline.wire.jsontext import Json, JsonError
from foldline.wire.meaning import meaning_of
from foldline.wire.message import Call, Role, View

REASONING_FIELDS = ("reasoning_content", "reasoning")
THINKING_FIELDS = ("thinking_blocks", "reasoning_details")

_BEYOND_TEXT = ("name", "refusal", "audio", "tool_calls", "function_call", *REASONING_FIELDS, *THINKING_FIELDS)
_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "tool": "tool", "function": "tool"}


def view(message: Json) -> View:
    value = parsed_message(message)
    role = _ROLES.get(value["role"], "system")
    if role != "tool" and isinstance(text := value.get("content"), str) and not any(map(value.get, _BEYOND_TEXT)):
        return View(role, text, meaning_of(role, text))
    said = content.read(value.get("content"))
    if isinstance(value.get("refusal"), str):
        said.texts.append(value["refusal"])
    if isinstance(value.get("audio"), dict):
        said.others.append({"type": "audio", "id": value["audio"].get("id")})
    calls = calls_of(value)
    answers = (str(value.get("tool_call_id") or value.get("name") or ""),) if role == "tool" else ()
    thinking = said.thinking + [block for name in THINKING_FIELDS for block in content.parts(value.get(name))]
    reasoning = next((value[name] for name in REASONING_FIELDS if isinstance(value.get(name), str)), "")
    reasoning = reasoning or " ".join(str(block.get("thinking") or block.get("text") or "") for block in thinking)
    return View(
        role,
        said.text,
        meaning_of(role, said.text, said.others, calls, answers),
        calls,
        answers,
        said.attachments,
        unsaid=" ".join(filter(None, [str(value.get("name") or ""), reasoning, *said.unsaid])),
        signed=any(map(content.is_signed, thinking)),
    )


def calls_of(message: dict[str, Any]) -> tuple[Call, ...]:
    listed = message.get("tool_calls") or []
    if not isinstance(listed, list) or not all(isinstance(call, dict) for call in listed):
        raise JsonError("must have an array of objects as its tool_calls")
    if isinstance(legacy := message.get("function_call"), dict):
        listed = [*listed, {"id": legacy.get("name"), "function": legacy}]
    calls = []
    for call in listed:
        target = call.get("function") or call.get("custom")
        target = target if isinstance(target, dict) else {}
        arguments = target.get("arguments") or target.get("input") or ""
        calls.append(Call(str(call.get("id") or ""), str(target.get("name") or ""), content.as_text(arguments)))
    return tuple(calls)
