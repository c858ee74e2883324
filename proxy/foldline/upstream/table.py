"""litellm's table of models, read from its package without importing it."""

import importlib.util
from pathlib import Path
from typing import Any, NamedTuple

import msgspec


class Window(NamedTuple):
    tokens: int
    shared: bool = True  # The reply needs room in it too.


class _Row(msgspec.Struct, gc=False):
    alias_of: Any = None
    litellm_provider: Any = None
    max_input_tokens: Any = None
    max_output_tokens: Any = None


def litellm_folder() -> Path:
    spec = importlib.util.find_spec("litellm")
    assert spec and spec.origin
    return Path(spec.origin).parent


class ModelTable:
    def __init__(self) -> None:
        text = (litellm_folder() / "model_prices_and_context_window_backup.json").read_bytes()
        self._rows = msgspec.json.decode(text, type=dict[str, _Row])

    def window(self, model: str) -> Window | None:
        row = self._rows.get(model) or self._rows.get(model.partition("/")[2])
        if row and row.alias_of:
            row = self._rows.get(row.alias_of, row)
        # An Ollama server's window is whatever it was started with, not the model's.
        if not row or not isinstance(row.max_input_tokens, int) or "ollama" in f"{row.litellm_provider} {model}":
            return None
        # The table does not say whether the reply shares the window. Gemini's does not; nor does it where the two
        # limits were carved out of a round total, as 272,000 and 128,000 are.
        total = row.max_input_tokens + (row.max_output_tokens or 0)
        apart = "gemini" in model or (total % 50_000 == 0 and row.max_input_tokens % 50_000 != 0)
        return Window(row.max_input_tokens, shared=not apart) if row.max_input_tokens > 0 else None
