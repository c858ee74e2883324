"""A message's `content`, which all three APIs write as a string or as a list of typed parts."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from foldline.wire import media
from foldline.wire.jsontext import JsonError, dumps, loads
from foldline.wire.message import Attachment

Part = dict[str, Any]

CACHE_MARKERS = ("cache_control", "prompt_cache_breakpoint")
THINKING_PARTS = ("thinking", "redacted_thinking", "reasoning")

_TEXT_FIELDS = {
    "text": "text",
    "input_text": "text",
    "output_text": "text",
    "refusal": "refusal",
    "compaction": "content",
}


class Content(NamedTuple):
    texts: list[str]
    others: list[Part]  # Without cache markers.
    thinking: list[Part]

    @property
    def text(self) -> str:
        return "\n".join(filter(None, self.texts))

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        return tuple(filter(None, map(attachment, self.others)))

    @property
    def unsaid(self) -> list[str]:
        """Parts that we do not know, which a model may read all the same."""
        return [as_text(part) for part in self.others if not attachment(part)]


def read(content: object) -> Content:
    found = Content([], [], [])
    for part in parts(content):
        if (text := text_of(part)) is not None:
            found.texts.append(text)
        elif part.get("type") in THINKING_PARTS:
            found.thinking.append(part)
        else:
            found.others.append({name: item for name, item in part.items() if name not in CACHE_MARKERS})
    return found


def parts(content: object, text_type: str = "text") -> list[Part]:
    """Any `content` as a list of parts."""
    listed = content if isinstance(content, list) else [] if content is None else [content]
    return [part if isinstance(part, dict) else {"type": text_type, "text": as_text(part)} for part in listed]


def text_of(part: Part) -> str | None:
    text = part.get(_TEXT_FIELDS.get(str(part.get("type")), ""))
    return text if isinstance(text, str) else None


def as_text(value: object) -> str:
    return value if isinstance(value, str) else dumps(value).decode()


def as_words(content: object) -> str:
    """Its text, with a label for each attachment."""
    said = (f"[{found.kind} left out]" if (found := attachment(part)) else text_of(part) for part in parts(content))
    return "\n".join(filter(None, said))


def is_signed(block: Part) -> bool:
    return bool(block.get("signature")) or block.get("type") == "redacted_thinking"


def attachment(part: Part) -> Attachment | None:
    kind, source = str(part.get("type")), part.get("source")
    if kind in ("image_url", "image", "input_image", "computer_screenshot"):
        inner = part.get("image_url", part.get("image"))
        image = inner if isinstance(inner, dict) else {**part, "url": inner}
        url = f"data:,{source['data']}" if isinstance(source, dict) and "data" in source else str(image.get("url"))
        return Attachment("image", media.image_tokens(url, image.get("detail")))
    if kind in ("input_audio", "audio", "audio_url"):
        return Attachment("audio", media.audio_tokens(len(dumps(part))))
    is_text = isinstance(source, dict) and source.get("type") in ("text", "content")
    if kind in ("file", "input_file", "document", "document_url", "video_url") and not is_text:
        return Attachment("file", media.file_tokens(len(dumps(part))))
    return None


def unmarked(value: Any) -> Any:
    """A message, changed in place. One that is edited is frozen in a checkpoint, and clients move their markers."""
    for holder in (value, *parts(value.get("content"))):
        for marker in CACHE_MARKERS:
            holder.pop(marker, None)
    return value


def as_one(preface: str, messages: list[Part], text_type: str = "text") -> Part:
    """One user message that says `preface` and then all that `messages` say."""
    contents = [content for content in (preface, *(message.get("content") for message in messages)) if content]
    merged: object
    if all(isinstance(content, str) for content in contents):
        merged = "\n\n".join(contents)
    else:
        merged = [part for content in contents for part in parts(content, text_type)]
    return {**(messages[0] if messages else {"role": "user"}), "content": merged}


def continued(begun: object, rest: object) -> object:
    """A prefill's content with its continuation's."""
    if isinstance(begun, str) and isinstance(rest, str):
        return rest if rest.startswith(begun) else begun + rest  # Some servers repeat the prefill.
    return parts(begun) + parts(rest or None)


def with_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: with_strings(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [with_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def change_arguments(holders: Iterable[object], change: Callable[[str], str]) -> None:
    """In each call's `arguments`, which must stay JSON, or its free-form `input`."""
    for holder in holders:
        if isinstance(holder, dict) and isinstance(arguments := holder.get("arguments"), str):
            try:
                holder["arguments"] = dumps(with_strings(loads(arguments.encode()), change)).decode()
            except JsonError:
                holder["arguments"] = change(arguments)
        elif isinstance(holder, dict) and "input" in holder:
            holder["input"] = with_strings(holder["input"], change)
