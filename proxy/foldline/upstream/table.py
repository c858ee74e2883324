"""litellm's table of models, read from its package without importing it."""

import functools
import importlib.util
from pathlib import Path
from typing import Any, NamedTuple

import msgspec


class Window(NamedTuple):
    tokens: int
    shared: bool = True  # The reply needs room in it too.


def litellm_folder() -> Path:
    spec = importlib.util.find_spec("litellm")
    assert spec and spec.origin
    return Path(spec.origin).parent


class ModelTable:
    def __init__(self) -> None:
        text = (litellm_folder() / "model_prices_and_context_window_backup.json").read_bytes()
        self._rows = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        self.row = functools.lru_cache(1024)(self._parsed)

    def window(self, model: str) -> Window | None:
        row = self.row(model) or {}
        tokens = row.get("max_input_tokens")
        # An Ollama server's window is whatever it was started with, not the model's.
        if not isinstance(tokens, int) or tokens <= 0 or "ollama" in f"{row.get('litellm_provider')} {model}":
            return None
        # The table does not say whether the reply shares the window. Gemini's does not; nor does it where the two
        # limits were carved out of a round total, as 272,000 and 128,000 are.
        total = tokens + (self.longest_reply(model) or 0)
        return Window(tokens, shared=not ("gemini" in model or (total % 50_000 == 0 and tokens % 50_000 != 0)))

    def longest_reply(self, model: str) -> int | None:
        tokens = (self.row(model) or {}).get("max_output_tokens")
        return tokens if isinstance(tokens, int) and tokens > 0 else None

    def is_openais(self, model: str) -> bool:
        return (self.row(model) or {}).get("litellm_provider") in ("openai", "azure")

    def _parsed(self, model: str) -> dict[str, Any] | None:
        found = self._rows.get(model) or self._rows.get(model.partition("/")[2])
        row: dict[str, Any] | None = msgspec.json.decode(found) if found else None
        target = self._rows.get(str(row.get("alias_of"))) if row else None
        return {**msgspec.json.decode(target), **(row or {})} if target else row
