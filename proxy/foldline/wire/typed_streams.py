"""Follows a stream whose events name their own type, as those of Responses and Messages do."""

from abc import ABC, abstractmethod
from typing import Any

import msgspec

from foldline.wire import sse
from foldline.wire.dialect import Events, Usage
from foldline.wire.jsontext import JsonError, loads


class _Typed(msgspec.Struct, gc=False):
    type: str


_decode_type = msgspec.json.Decoder(_Typed).decode


class TypedStream(ABC):
    """Nearly every event is a delta. Those are kept as they came, and parsed only if the reply is built from them."""

    def __init__(self, delta_type: str) -> None:
        self.usage: Usage | None = None
        self.finished = self.failed = self.amended = False
        self._delta_type = delta_type
        self._deltas: list[bytes] = []
        self._splitter = sse.Splitter()

    def feed(self, data: bytes) -> Events:
        early: list[bytes] = []
        finishing: list[bytes] = []
        was_finished = self.finished
        for event, payload in self._splitter.feed(data):
            try:
                kind = _decode_type(payload).type
            except (ValueError, RecursionError):
                kind = ""
            if kind == self._delta_type:
                self._deltas.append(payload)
            elif payload and not kind.endswith(".delta"):
                event = self._read(event, payload, whole=bool(data))
            (finishing if self.finished and not was_finished else early).append(event)
        return Events(b"".join(early), b"".join(finishing))

    @abstractmethod
    def _take(self, kind: object, value: dict[str, Any]) -> bool:
        """Take in any event but a delta. True if `value` has been changed for the client."""

    def _parsed_deltas(self) -> list[dict[str, Any]]:
        try:
            parsed: list[dict[str, Any]] = loads(b"[%b]" % b",".join(self._deltas))
        except JsonError:
            return []
        return parsed

    def _read(self, event: bytes, payload: bytes, whole: bool) -> bytes:
        try:
            value = loads(payload)
        except JsonError:
            return event if whole else b""  # Half an event would swallow the error event that follows it.
        if not isinstance(value, dict):
            return event
        if value.get("type") == self._delta_type:  # It holds half of a surrogate pair.
            self._deltas.append(payload)
        elif value.get("type") == "error" or value.get("error"):
            self.failed = True
        elif self._take(value.get("type"), value):
            return sse.typed_event(value)
        return event
