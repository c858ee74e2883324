"""Reads a JSON Lines file that a user brings."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from foldline.errors import SetupError


def numbered_lines(file: Path) -> Iterator[tuple[int, bytes]]:
    """Each line that is not blank, as UTF-8. The name `-` is standard input."""
    try:
        with io.TextIOWrapper(_opened(file), encoding="utf-8-sig") as text:
            for number, line in enumerate(text, 1):
                if line := line.strip().removeprefix("\ufeff"):  # Files that were joined have a BOM each.
                    yield number, line.encode()
    except UnicodeDecodeError:
        raise SetupError(
            f"{file} is not UTF-8 text. Save it as UTF-8, or give a gzipped file by a name that ends in .gz."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise SetupError(f"Cannot read {file}: {getattr(error, 'strerror', None) or error}.") from None


def _opened(file: Path) -> Any:
    if str(file) == "-":
        return sys.stdin.buffer
    return gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb")
