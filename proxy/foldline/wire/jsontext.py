"""JSON as bytes: split without parsing, so that what a client wrote can be stored and forwarded as it is.

JavaScript clients that cut an emoji in half send a lone surrogate escape, which msgspec refuses. The pieces that
`fields` and `items` return keep such escapes; `loads` reads them as U+FFFD, so no string in the program holds one.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

MAX_BYTES = 64 * 1024 * 1024
MAX_DEPTH = 200

Json = bytes | Raw
T = TypeVar("T")

dumps = msgspec.json.Encoder().encode
dumps_sorted = msgspec.json.Encoder(order="sorted").encode
_any = msgspec.json.Decoder()
_fields = msgspec.json.Decoder(dict[str, Raw])
_items = msgspec.json.Decoder(list[Raw])
_ESCAPE = re.compile(rb"\\(?:\\|u[dD][89abAB]..\\u[dD][c-fC-F]..|(u[dD][89a-fA-F]..))")


class JsonError(ValueError):
    """Its text completes a sentence that begins with the name of what was read."""


_TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"


def loads(text: Json, depth: int = 0) -> Any:
    """Parse `text`, which stands `depth` levels inside its document."""
    value, _ = _decode(_any, text)
    spare = MAX_DEPTH - depth
    if len(text) > 2 * spare and (data := bytes(text)).count(b"{") + data.count(b"[") > spare:
        level = [value] if isinstance(value, dict | list) else []
        while level:
            depth += 1
            if depth > MAX_DEPTH:
                raise JsonError(_TOO_DEEP)
            children = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
            level = [child for child in children if isinstance(child, dict | list)]
    return value


def fields(text: Json) -> dict[str, Json]:
    found, mended = _decode(_fields, text, "must be a JSON object")
    return dict(zip(found, _unmended(found.values(), mended, text), strict=True)) if mended else found


def items(text: Json) -> list[Json]:
    found, mended = _decode(_items, text, "must be an array")
    return _unmended(found, mended, text) if mended else found


def typed(decoder: msgspec.json.Decoder[T], text: Json, wrong_type: str) -> T:
    found: T = _decode(decoder, text, wrong_type)[0]
    return found


def in_words(error: msgspec.ValidationError) -> str:
    return str(error).replace(r"`str` matching regex '\\S'", "text that is not blank").replace("$.", "")


def join_fields(pieces: Mapping[str, Json | list[Json]]) -> bytes:
    """The inverse of `fields`; a list stands for an array of its pieces."""
    parts: list[Json] = []
    for name, piece in pieces.items():
        parts += (b",", dumps(name), b":")
        if isinstance(piece, list):
            array: list[Json] = [b","] * (2 * len(piece) - 1)  # One join, as each copies the whole prompt.
            array[::2] = piece
            parts += (b"[", *array, b"]")
        else:
            parts.append(piece)
    return b"".join([b"{", *parts[1:], b"}"])


def as_line(value: object) -> bytes:
    """A line of JSON Lines. A break inside a stored message can only be white space, as when it was pretty-printed."""
    return dumps(value).replace(b"\r", b"").replace(b"\n", b"") + b"\n"


def _decode(decoder: msgspec.json.Decoder[Any], text: Json, wrong_type: str = "") -> tuple[Any, bytes | None]:
    try:
        try:
            return decoder.decode(text), None
        except msgspec.DecodeError:
            mended = _ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], bytes(text))
            return decoder.decode(mended), mended
    except msgspec.ValidationError as error:
        raise JsonError(wrong_type or f"is not valid JSON ({error})") from None
    except msgspec.DecodeError as error:
        raise JsonError(f"is not valid JSON ({error})") from None
    except UnicodeDecodeError:
        raise JsonError("is not valid UTF-8") from None
    except RecursionError:
        raise JsonError(_TOO_DEEP) from None


def _unmended(pieces: Iterable[Raw], mended: bytes, text: Json) -> list[Json]:
    """Mending keeps every offset, so each piece's place in `mended` is its place in `text`."""
    original, found, end = bytes(text), list[Json](), 0
    for piece in pieces:
        start = mended.find(piece, end)
        if start < 0:  # A repeated field name puts pieces out of order.
            start = mended.index(piece)
        end = start + len(piece)
        found.append(original[start:end])
    return found
