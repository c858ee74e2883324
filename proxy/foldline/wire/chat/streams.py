"""Follows a streamed chat completion as it is relayed, and assembles its reply."""

from typing import Any, Literal

import msgspec

from foldline.wire import sse
from foldline.wire.chat.replies import read_usage, reply_from
from foldline.wire.dialect import Events, Reply, Request, StreamReader, Usage
from foldline.wire.jsontext import JsonError, loads

# Some servers repeat these in every delta. Any other string arrives in pieces.
_SENT_WHOLE = frozenset(("role", "id", "type", "name", "format", "thought_signature"))


class _Text(list[str]):
    """A string in pieces, joined once at the end."""


class _PlainChoice(msgspec.Struct, gc=False):
    delta: dict[str, str | None]
    index: Literal[0] = 0
    finish_reason: None = None


class _PlainChunk(msgspec.Struct, gc=False):
    """Nearly every chunk is one of these: more text for the first choice."""

    choices: tuple[_PlainChoice]
    usage: None = None
    error: None = None


_decode_plain = msgspec.json.Decoder(_PlainChunk).decode


def read_stream(request: Request, prefill: bytes | None, hide_usage: bool) -> StreamReader:
    return _ChatStream(request.choices, prefill, hide_usage)


class _ChatStream:
    def __init__(self, choices: int, prefill: bytes | None, hide_usage: bool) -> None:
        self.usage: Usage | None = None
        self.finished = self.failed = self.amended = False
        self._expected = choices
        self._prefill = prefill
        self._hide_usage = hide_usage
        self._splitter = sse.Splitter()
        self._envelope: dict[str, Any] = {}
        self._messages: dict[int, dict[str, Any]] = {}
        self._endings: dict[int, object] = {}
        self._was_finished = False

    def feed(self, data: bytes) -> Events:
        early: list[bytes] = []
        finishing: list[bytes] = []
        self._was_finished = self.finished
        for event, payload in self._splitter.feed(data):
            if self._messages and not self.finished and self._read_plain(payload):
                early.append(event)
            elif self._read(payload, whole=bool(data)):
                (finishing if self.finished and not self._was_finished else early).append(event)
        return Events(b"".join(early), b"".join(finishing))

    def reply(self) -> Reply | None:
        return self._assemble({index: _joined(message) for index, message in self._messages.items()})

    def delivered_text(self) -> Reply | None:
        message = _joined(self._messages.get(0, {}))
        for name in ("tool_calls", "function_call"):
            message.pop(name, None)
        return self._assemble({0: message}) if message.get("content") else None

    def _read_plain(self, payload: bytes) -> bool:
        try:
            delta = _decode_plain(payload).choices[0].delta
        except (ValueError, RecursionError):
            return False
        _merge(self._messages.setdefault(0, {}), delta)
        return True

    def _read(self, payload: bytes, whole: bool) -> bool:
        """Take in one event's data, and say whether the client is to get the event."""
        if payload.strip() == b"[DONE]":
            self.finished = self.finished or (bool(self._messages) and not self.failed)
            return True
        try:
            chunk = loads(payload) if payload else None
        except JsonError:
            return whole  # Half an event would swallow the error event that follows it.
        if not isinstance(chunk, dict):
            return True
        if chunk.get("error") or chunk.get("object") == "error":
            self.failed = True
        if not self._envelope.get("id"):
            self._envelope = chunk
        choices = chunk.get("choices")
        said = False
        for choice in choices if isinstance(choices, list) else ():
            if isinstance(choice, dict):
                said |= self._read_choice(choice)
        if usage := chunk.get("usage"):
            self._envelope["usage"] = usage
            self.usage = read_usage(usage)
            return said or self.failed or not self._hide_usage
        return True

    def _read_choice(self, choice: dict[str, Any]) -> bool:
        index, delta, ending = choice.get("index"), choice.get("delta"), choice.get("finish_reason")
        index = index if isinstance(index, int) else 0
        message = self._messages.setdefault(index, {})
        said = isinstance(delta, dict) and any(delta.values())
        if isinstance(delta, dict):
            _merge(message, delta)
            self.amended |= said and self._was_finished and any(v for k, v in delta.items() if k != "role")
        if ending == "error":
            self.failed = True
        elif ending:
            self._endings[index] = ending
            self.finished = self.finished or (len(self._endings) >= self._expected and not self.failed)
        return said or bool(ending)

    def _assemble(self, messages: dict[int, dict[str, Any]]) -> Reply | None:
        choices = []
        for index, message in sorted(messages.items()):
            for call in message.get("tool_calls") or ():
                call.pop("index", None)
                if isinstance(call.get("function"), dict):
                    call.setdefault("type", "function")
                    call["function"].setdefault("arguments", "")
            whole = {"role": "assistant", "content": None, **message}
            choices.append({"index": index, "message": whole, "finish_reason": self._endings.get(index)})
        return reply_from({**self._envelope, "object": "chat.completion", "choices": choices}, self._prefill)


def _merge(into: dict[str, Any], delta: dict[str, Any]) -> None:
    for name, value in delta.items():
        held = into.get(name)
        if isinstance(value, str) and name not in _SENT_WHOLE:
            if isinstance(held, _Text):
                held.append(value)
            elif isinstance(held, list):  # Mistral goes from thinking parts to plain text.
                _merge_item(held, {"type": "text", "text": value}, name)
            else:
                into[name] = _Text((value,))
        elif isinstance(value, dict):
            _merge(held if isinstance(held, dict) else _set(into, name, {}), value)
        elif isinstance(value, list):
            if type(held) is not list:
                before = [{"type": "text", "text": held}] if isinstance(held, _Text) and any(held) else []
                held = _set(into, name, before)
            for item in value:
                _merge_item(held, item, name)
        elif name == "name" and isinstance(value, str) and isinstance(held, str) and not value.startswith(held):
            into[name] = held + value  # Not repeated, but in pieces.
        elif value is not None and (value != "" or held is None):
            into[name] = value


def _set(into: dict[str, Any], name: str, value: Any) -> Any:
    into[name] = value
    return value


def _merge_item(items: list[Any], item: Any, name: str) -> None:
    if not isinstance(item, dict):
        if name != "tool_calls":
            items.append(item)
        return
    target = _continued_call(items, item) if name == "tool_calls" else _continued_block(items, item)
    if target is None:
        items.append(target := {})
    elif item.get("signature") and item.get("thinking") == "".join(target.get("thinking", ())):
        item = {**item, "thinking": ""}  # litellm repeats the whole thought beside its signature.
    _merge(target, item)


def _continued_call(calls: list[dict[str, Any]], delta: dict[str, Any]) -> dict[str, Any] | None:
    """A new id starts a new call, whatever its index: some servers give none, or 0 for all."""
    call_id, index = delta.get("id"), delta.get("index")
    for call in calls[::-1]:
        same_place = index is None or call.get("index") in (index, None)
        if same_place and (not call_id or call.get("id") in (call_id, None, "")):
            return call
    return None


def _continued_block(blocks: list[Any], delta: dict[str, Any]) -> dict[str, Any] | None:
    """Text and thinking come in runs of one type, which a signature ends. Other items arrive whole."""
    last: dict[str, Any] = blocks[-1] if blocks and isinstance(blocks[-1], dict) else {}
    if not last or any(last.get("signature", ())) or not {"text", "thinking", "summary", "signature"} & delta.keys():
        return None
    return last if (last.get("type"), last.get("index")) == (delta.get("type"), delta.get("index")) else None


def _joined(value: Any) -> Any:
    if isinstance(value, _Text):
        return "".join(value)
    if isinstance(value, dict):
        return {name: _joined(item) for name, item in value.items()}
    return [_joined(item) for item in value] if isinstance(value, list) else value
