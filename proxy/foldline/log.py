"""One JSON object a line, on standard error. Keys and message text must never be passed in."""

import logging
import os
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

# It holds the level. Lines are written directly, as logging's own path is slow for one a request.
_logger = logging.getLogger("foldline")
_encode = msgspec.json.Encoder().encode


def info(event: str, **fields: Any) -> None:
    if _logger.isEnabledFor(logging.INFO):
        _write("info", event, fields)


def warning(event: str, **fields: Any) -> None:
    if _logger.isEnabledFor(logging.WARNING):
        _write("warning", event, fields)


def crash(event: str, error: BaseException, **fields: Any) -> None:
    """The error's own text is left out, as it may quote a request."""
    frames = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)]
    _write("error", event, {**fields, "error": type(error).__name__, "at": frames})


def _write(level: str, event: str, fields: dict[str, Any]) -> None:
    with suppress(OSError):  # A closed pipe or a full disk must not fail a turn.
        os.write(2, _encode({"time": datetime.now(UTC), "level": level, "event": event, **fields}) + b"\n")


class _LibraryLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        """Only a message's template is kept: its arguments may hold a request's bytes."""
        event = f"{record.name}: {str(record.msg).partition(chr(10))[0]}"
        if record.exc_info and record.exc_info[1]:
            crash(event, record.exc_info[1])
        else:
            warning(event)


def set_up(level: str) -> None:
    logging.basicConfig(handlers=[_LibraryLines()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("py.warnings").disabled = True  # Libraries' advice to their own authors.
    _logger.setLevel(level.upper())
