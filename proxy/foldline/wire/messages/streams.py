"""Follows a streamed Messages reply as it is relayed, and assembles it."""

from collections import defaultdict
from typing import Any

from foldline.wire.dialect import Reply, Request, StreamReader
from foldline.wire.jsontext import JsonError, loads
from foldline.wire.messages.replies import read_usage, reply_from
from foldline.wire.typed_streams import TypedStream


def read_stream(request: Request, prefill: bytes | None, hide_usage: bool) -> StreamReader:
    return _MessagesStream(prefill)


class _MessagesStream(TypedStream):
    def __init__(self, prefill: bytes | None) -> None:
        super().__init__("content_block_delta")
        self._prefill = prefill
        self._message: dict[str, Any] = {}
        self._starts: dict[str, dict[str, Any]] = {}

    def reply(self) -> Reply | None:
        return reply_from({**self._message, "content": self._blocks()}, self._prefill)

    def delivered_text(self) -> Reply | None:
        texts = [block for block in self._blocks() if block.get("type") == "text" and block.get("text")]
        return reply_from({**self._message, "content": texts}, self._prefill) if texts else None

    def _take(self, kind: object, value: dict[str, Any]) -> bool:
        if kind == "message_start":
            self._message = _object(value.get("message"))
        elif kind == "content_block_start":
            self._starts[str(value.get("index"))] = _object(value.get("content_block"))
        elif kind == "message_delta":
            later = {name: count for name, count in _object(value.get("usage")).items() if count is not None}
            self._message |= {**_object(value.get("delta")), "usage": _object(self._message.get("usage")) | later}
        elif kind == "message_stop":
            self.finished = not self.failed
        self.usage = read_usage(self._message.get("usage"))
        return False

    def _blocks(self) -> list[dict[str, Any]]:
        pieces: defaultdict[tuple[object, str], list[Any]] = defaultdict(list)
        for event in self._parsed_deltas():
            for name, piece in _object(event.get("delta")).items():
                if name != "type" and isinstance(event.get("index"), int):
                    pieces[event["index"], name].append(piece)
        blocks = {index: dict(start) for index, start in self._starts.items()}
        for (index, name), run in pieces.items():
            block, text = blocks.get(str(index), {}), "".join([piece for piece in run if isinstance(piece, str)])
            if name == "citation":
                block["citations"] = [*(block.get("citations") or ()), *run]
            elif name != "partial_json":
                block[name] = f"{block.get(name) or ''}{text}"
            elif text:
                try:
                    block["input"] = loads(text.encode())
                except JsonError:  # The reply was cut off inside it.
                    block["input"] = {}
        return list(blocks.values())


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
