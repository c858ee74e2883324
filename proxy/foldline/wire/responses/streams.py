"""Follows a streamed response as it is relayed, and keeps its items."""

from typing import Any

from foldline.wire.dialect import Reply, Request, StreamReader
from foldline.wire.responses.items import own_message
from foldline.wire.responses.replies import read_usage, references_of, reply_from
from foldline.wire.typed_streams import TypedStream


def read_stream(request: Request, prefill: bytes | None, hide_usage: bool) -> StreamReader:
    return _ResponsesStream(references_of(request), prefill)


class _ResponsesStream(TypedStream):
    def __init__(self, references: dict[str, object], prefill: bytes | None) -> None:
        super().__init__("response.output_text.delta")
        self._references, self._prefill = references, prefill
        self._response: dict[str, Any] = {}
        self._done: dict[int, object] = {}

    def reply(self) -> Reply | None:
        """Some servers leave the items out of the last event, or their encrypted content."""
        last = self._response.get("output") or []
        output = [self._done[at] for at in sorted(self._done)] if len(self._done) >= len(last) else last
        return reply_from({**self._response, "output": output}, self._prefill)

    def delivered_text(self) -> Reply | None:
        """Under an id of our own: the upstream's would need the reasoning that came with it."""
        text = "".join([str(event.get("delta") or "") for event in self._parsed_deltas()])
        item = own_message(text, "incomplete")
        return reply_from({**self._response, "status": "incomplete", "output": [item]}, self._prefill) if text else None

    def _take(self, kind: object, value: dict[str, Any]) -> bool:
        if kind == "response.output_item.done" and isinstance(index := value.get("output_index", len(self._done)), int):
            self._done[index] = value.get("item")
        if not isinstance(response := value.get("response"), dict):
            return False
        response |= self._references
        self._response, self.usage = response, read_usage(response.get("usage"))
        self.failed = self.failed or kind == "response.failed"
        self.finished = self.finished or (kind in ("response.completed", "response.incomplete") and not self.failed)
        return bool(self._references)
