"""Asks a server how many tokens its model can take. vLLM, llama.cpp and Ollama each have their own way to tell."""

import asyncio
from typing import Any

from foldline.errors import UpstreamError
from foldline.upstream.calls import Sender, read_all
from foldline.upstream.direct import DirectClient
from foldline.upstream.routes import Route
from foldline.wire.jsontext import JsonError, dumps, loads

_ASK_S = 2
_LOAD_S = 120
_LISTED_AS = ("max_model_len", "context_length", "context_window", "max_context_length")


class Probe:
    def __init__(self, client: DirectClient, route: Route, sender: Sender) -> None:
        self.conclusive = True  # False: the server was down or refused this key, so ask again soon.
        self._client = client
        self._route = route
        self._sender = sender
        self._root = route.base.raw_path.removesuffix("/v1").rstrip("/")

    async def window(self) -> int | None:
        asks = [self._from_listing()]
        if self._route.base.path.endswith("/v1"):
            asks = [self._from_llama_cpp(), self._from_ollama(), *asks]
        return next((found for found in await asyncio.gather(*asks) if isinstance(found, int) and found > 0), None)

    async def _from_listing(self) -> object:
        listed = _rows(await self._ask("models"), "data")
        row = next((row for row in listed if row.get("id") == self._route.model), {})
        return next((row[name] for name in _LISTED_AS if row.get(name)), None)

    async def _from_llama_cpp(self) -> object:
        defaults = (await self._ask(f"{self._root}/props")).get("default_generation_settings")
        return defaults.get("n_ctx") if isinstance(defaults, dict) else None

    async def _from_ollama(self) -> object:
        """Ollama tells only of loaded models, and silently drops what does not fit, so have it load this one now."""
        model = self._route.model
        for loaded in (False, True):
            running = await self._ask(f"{self._root}/api/ps")
            for row in _rows(running, "models"):
                if {row.get("name"), row.get("model")} & {model, f"{model}:latest"}:
                    return row.get("context_length")
            if loaded or "models" not in running:
                break
            self.conclusive = False
            await self._ask(f"{self._root}/api/generate", dumps({"model": model, "stream": False}))
        return None

    async def _ask(self, path: str, body: bytes | None = None) -> dict[str, Any]:
        sender = Sender(self._sender.key_headers, [("content-type", "application/json")] if body else [])
        try:
            async with asyncio.timeout(_LOAD_S if body else _ASK_S):
                response = await self._client.send(self._route, sender, path, body, "POST" if body else "GET")
                text = await read_all(response)
            self.conclusive &= response.status not in (401, 403, 503)
            found = loads(text) if response.status == 200 else None
        except (UpstreamError, TimeoutError):
            self.conclusive = False
            return {}
        except JsonError:
            return {}
        return found if isinstance(found, dict) else {}


def _rows(answer: dict[str, Any], name: str) -> list[dict[str, Any]]:
    rows = answer.get(name)
    return [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else []
