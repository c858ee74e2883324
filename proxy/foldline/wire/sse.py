"""Server-sent events, split on CR and LF alone and kept byte for byte."""

from foldline.errors import UpstreamError
from foldline.wire.jsontext import MAX_BYTES

_BLANK = (b"\n", b"\r\n", b"\r")


def event(data: bytes) -> bytes:
    return b"data: " + data + b"\n\n"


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
        if text.endswith(b"\n\n") and text.startswith(b"data: ") and b"\r" not in text:
            payloads = text[6:-2].split(b"\n\ndata: ")
            if text.count(b"\n") == 2 * len(payloads):  # The usual form: whole events of one line each.
                self._pending.clear()
                return [(b"data: %b\n\n" % payload, payload.strip()) for payload in payloads]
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
