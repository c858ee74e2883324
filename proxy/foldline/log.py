"""One JSON object a line, on standard error. Keys and message text must never be passed in."""

import logging
import sys
import traceback
from datetime import UTC, datetime
from typing import Any

import msgspec

_logger = logging.getLogger("foldline")


def info(event: str, **fields: Any) -> None:
    # Written once a request, so it skips the stack walk that `Logger.info` makes.
    if _logger.isEnabledFor(logging.INFO):
        _logger.handle(logging.LogRecord("foldline", logging.INFO, "", 0, event, (fields,), None))


def warning(event: str, **fields: Any) -> None:
    _logger.warning(event, fields)


def crash(event: str, error: BaseException) -> None:
    _logger.error(event, exc_info=error)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {"time": datetime.fromtimestamp(record.created, UTC), "level": record.levelname.lower()}
        # Only the template of a library's message is kept: its arguments may hold a request's bytes.
        line["event"] = str(record.msg)
        if record.name == "foldline" and isinstance(record.args, dict):
            line.update(record.args)
        if record.exc_info and record.exc_info[1]:
            error = record.exc_info[1]
            line["error"] = type(error).__name__
            line["at"] = [f"{at.filename}:{at.lineno}" for at in traceback.extract_tb(error.__traceback__)]
        return msgspec.json.encode(line).decode()


def to_stderr(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("py.warnings").disabled = True  # Libraries' advice to their own authors.
    _logger.setLevel(level.upper())
