"""Server-sent events, split on CR and LF alone and kept byte for byte."""

import re
from collections.abc import Mapping
from typing import Any

from foldline.errors import UpstreamError
from foldline.wire.jsontext import MAX_BYTES, dumps

_USUAL_EVENT = re.compile(rb"(?m)^((?:event: .*+\n)?data: (.*+)\n\n)")
_BLANK = (b"\n", b"\r\n", b"\r")


def event(data: bytes) -> bytes:
    return b"data: " + data + b"\n\n"


def typed_event(value: Mapping[str, Any]) -> bytes:
    return b"event: %b\n%b" % (str(value.get("type")).encode(), event(dumps(value)))


class Splitter:
    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> list[tuple[bytes, bytes]]:
        """Each event that is now whole, as its bytes and its data. Empty `data` ends the stream."""
        self._pending += data
        if len(self._pending) > MAX_BYTES:
            raise UpstreamError("The upstream sent an event of more than 64 MiB.", code="upstream_invalid")
        if data and b"\n" not in data and b"\r" not in data:
            return []
        text = bytes(self._pending)
        if text.endswith(b"\n\n") and b"\r" not in text:
            usual = _USUAL_EVENT.findall(text)
            if sum([len(whole) for whole, _ in usual]) == len(text):
                self._pending.clear()
                return usual
        events: list[tuple[bytes, bytes]] = []
        lines: list[bytes] = []
        start = end = 0
        for line in text.splitlines(keepends=True):
            end += len(line)
            if line.startswith(b"data:"):
                lines.append(line[5:])
            elif line in _BLANK:
                events.append((text[start:end], b"".join(lines).strip()))
                start, lines = end, []
        if not data and start < end:
            events.append((text[start:], b"".join(lines).strip()))
            start = end
        del self._pending[:start]
        return events
