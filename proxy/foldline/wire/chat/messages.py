"""Reads one chat message.

Clients echo a reply with reasoning dropped, nulls and names added, and whitespace and arguments respelled. None of
that is part of its meaning. Stored message ids derive from the meaning, so changing it changes the stored format.
"""

import hashlib
import re
from typing import Any

from foldline.wire import jsontext, media
from foldline.wire.jsontext import Json, JsonError, dumps, dumps_sorted
from foldline.wire.message import Attachment, Call, Role, View

CACHE_MARKERS = ("cache_control", "prompt_cache_breakpoint")
THINKING_PARTS = ("thinking", "redacted_thinking", "reasoning")
REASONING_FIELDS = ("reasoning_content", "reasoning")
THINKING_FIELDS = ("thinking_blocks", "reasoning_details")

_BEYOND_TEXT = ("name", "refusal", "audio", "tool_calls", "function_call", *REASONING_FIELDS, *THINKING_FIELDS)
_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "tool": "tool", "function": "tool"}
_INLINE_THINKING = re.compile(r"\s*<think>.*?</think>", re.DOTALL)


def view(message: Json) -> View:
    value = jsontext.loads(message, depth=2)
    if not isinstance(value, dict):
        raise JsonError("must be a JSON object")
    if not isinstance(value.get("role"), str):
        raise JsonError("must have a role, such as user")
    role = _ROLES.get(value["role"], "system")
    if role != "tool" and isinstance(text := value.get("content"), str) and not any(map(value.get, _BEYOND_TEXT)):
        return View(role, text, _meaning(role, text))
    texts, others, thinking = [], [], []
    for part in parts(value.get("content")):
        if (text := text_of(part)) is not None:
            texts.append(text)
        elif part.get("type") in THINKING_PARTS:
            thinking.append(part)
        else:
            others.append({name: item for name, item in part.items() if name not in CACHE_MARKERS})
    if isinstance(value.get("refusal"), str):
        texts.append(value["refusal"])
    if isinstance(value.get("audio"), dict):
        others.append({"type": "audio", "id": value["audio"].get("id")})
    text = "\n".join(filter(None, texts))
    calls = _calls(value)
    answers = (str(value.get("tool_call_id") or value.get("name") or ""),) if role == "tool" else ()
    for name in THINKING_FIELDS:
        thinking += parts(value.get(name))
    reasoning = next((value[name] for name in REASONING_FIELDS if isinstance(value.get(name), str)), "")
    reasoning = reasoning or " ".join(str(block.get("thinking") or block.get("text") or "") for block in thinking)
    return View(
        role,
        text,
        _meaning(role, text, _plain(others), [(c.id, c.name, _parsed(c.arguments)) for c in calls], answers),
        calls,
        answers,
        attachments=tuple(filter(None, map(attachment, others))),
        unsaid=" ".join(
            filter(None, [str(value.get("name") or ""), reasoning, *(_as_text(p) for p in others if not attachment(p))])
        ),
        signed=any(map(is_signed, thinking)),
    )


def _meaning(role: Role, text: str, others: object = (), calls: object = (), answers: object = ()) -> bytes:
    said = "".join(without_inline_thinking(text).split()) if role == "assistant" else text
    return hashlib.blake2b(dumps_sorted([role, said, others, calls, answers]), digest_size=16).digest()


def parts(content: object) -> list[dict[str, Any]]:
    """Any `content` as a list of parts."""
    listed = content if isinstance(content, list) else [] if content is None else [content]
    return [part if isinstance(part, dict) else {"type": "text", "text": _as_text(part)} for part in listed]


def text_of(part: dict[str, Any]) -> str | None:
    text = part.get(part["type"]) if part.get("type") in ("text", "refusal") else None
    return text if isinstance(text, str) else None


def is_signed(block: dict[str, Any]) -> bool:
    return bool(block.get("signature")) or block.get("type") == "redacted_thinking"


def without_inline_thinking(text: str) -> str:
    thought = _INLINE_THINKING.match(text)
    return text[thought.end() :] if thought else text


def attachment(part: dict[str, Any]) -> Attachment | None:
    kind = str(part.get("type"))
    inner = part.get(kind)
    if kind in ("image_url", "image"):
        image = inner if isinstance(inner, dict) else {"url": inner}
        return Attachment("image", media.image_tokens(str(image.get("url")), image.get("detail")))
    if kind in ("input_audio", "audio", "audio_url"):
        return Attachment("audio", media.audio_tokens(len(dumps(part))))
    if kind in ("file", "document", "document_url", "video_url"):
        return Attachment("file", media.file_tokens(len(dumps(part))))
    return None


def _calls(message: dict[str, Any]) -> tuple[Call, ...]:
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
        calls.append(Call(str(call.get("id") or ""), str(target.get("name") or ""), _as_text(arguments)))
    return tuple(calls)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else dumps(value).decode()


def _parsed(arguments: str) -> object:
    try:
        return _plain(jsontext.loads(arguments.encode().strip() or b"{}"))
    except JsonError:
        return arguments


def _plain(value: Any) -> Any:
    """`value` with no null fields, and 1.0 as 1."""
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
