"""What an attachment costs in a prompt. Providers differ, so these are estimates that reported usage corrects."""

import base64
import io
import math

import imagesize

_LOW_DETAIL, _TILE = 85, 170
_TYPICAL_IMAGE = _LOW_DETAIL + 4 * _TILE
_HEADER_CHARS = 131_072  # A JPEG's size comes after its EXIF block, which is at most 64 KiB.


def image_tokens(url: str, detail: object) -> int:
    """The larger of OpenAI's tile rule and Anthropic's area rule. A remote image is never fetched."""
    if detail == "low":
        return _LOW_DETAIL
    width, height = _inline_size(url)
    if min(width, height) <= 0:
        return _TYPICAL_IMAGE
    scale = min(1, 2048 / max(width, height), 768 / min(width, height))
    tiles = math.ceil(width * scale / 512) * math.ceil(height * scale / 512)
    return max(_LOW_DETAIL + tiles * _TILE, min(width * height // 750, 1600))


def audio_tokens(base64_chars: int) -> int:
    """About 10 tokens a second, at 128 kbit/s."""
    return max(_LOW_DETAIL, base64_chars // 2000)


def file_tokens(base64_chars: int) -> int:
    """About 1,000 tokens a page, at 100 kB a page."""
    return max(_TYPICAL_IMAGE, base64_chars // 130)


def _inline_size(url: str) -> tuple[int, int]:
    if not url.startswith("data:"):
        return 0, 0
    start = url.find(",") + 1
    try:
        width, height = imagesize.get(io.BytesIO(base64.b64decode(url[start : start + _HEADER_CHARS])))
    except ValueError:
        return 0, 0
    return int(width), int(height)
