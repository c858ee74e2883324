"""Loads context providers and runs them around each turn. One that fails is skipped, and what it did is undone."""

import asyncio
import importlib
import inspect
import runpy
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from foldline import log
from foldline.errors import SetupError
from foldline.settings import ProviderSettings
from foldline.turn.turn import Turn
from foldline.wire.jsontext import dumps, loads
from foldline.wire.message import View

_STEPS = ("before_run", "after_run")
_MOST_STATE_BYTES = 65_536
_NO_STATE = b"{}"


class ProvidedTurn:
    """What a provider sees. Messages have chat's form, whatever the API."""

    def __init__(self, turn: Turn, reply: Sequence[bytes] = ()) -> None:
        self.owner, self.model = turn.ask.owner, turn.ask.request.model
        self.conversation_id, self.user_id = turn.ask.conversation_id, turn.ask.user
        self.inner = turn
        self.texts: list[str] = []
        self._reply = reply

    @cached_property
    def new_messages(self) -> list[dict[str, Any]]:
        """Those since the last reply."""
        nodes = self.inner.reading.path.nodes[: -1 if self.inner.reading.prefill else None]
        start = next((at + 1 for at in reversed(range(len(nodes))) if nodes[at].message.role == "assistant"), 0)
        return [_in_chat_form([self.inner.ask.dialect.view(node.message.raw)]) for node in nodes[start:]]

    @cached_property
    def reply(self) -> dict[str, Any] | None:
        return _in_chat_form(list(map(self.inner.ask.dialect.view, self._reply))) if self._reply else None

    def add_instructions(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError("add_instructions takes a text")
        if text.strip():
            self.texts.append(text.encode(errors="replace").decode())


def _in_chat_form(views: list[View]) -> dict[str, Any]:
    message: dict[str, Any] = {"role": views[0].role, "content": "\n".join(view.text for view in views)}
    if calls := [call for view in views for call in view.calls]:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in calls
        ]
    return message | ({"tool_call_id": views[0].answers[0]} if views[0].answers else {})


@dataclass(frozen=True, slots=True)
class Provider:
    name: str  # Its state is stored under this.
    instance: Any
    timeout_s: float
    serves: Callable[[Turn], bool] = lambda _: True


def loaded(entries: list[ProviderSettings]) -> list[Provider]:
    """Raises SetupError. A second use of one class has a state of its own."""
    providers = []
    for index, entry in enumerate(entries):
        name = entry.use.rpartition(":")[2]
        repeats = sum(earlier.use.endswith(f":{name}") for earlier in entries[:index])
        providers.append(Provider(f"{name}#{repeats + 1}" if repeats else name, _instance(entry), entry.timeout))
    return providers


def _instance(entry: ProviderSettings) -> object:
    source, _, name = entry.use.rpartition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        found = runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
        instance = found[name](**entry.arguments) if name in found else None
    except Exception as error:  # It is the operator's own code.
        raise SetupError(f"providers: cannot load {entry.use}. {type(error).__name__}: {error}") from None
    if instance is None:
        raise SetupError(f"providers: {source} has no class {name}.")
    steps = [getattr(instance, step) for step in _STEPS if hasattr(instance, step)]
    if not steps or not all(map(_is_step, steps)):
        wanted = "`async def before_run(self, turn, state)`, an after_run of that form, or both"
        raise SetupError(f"providers: {entry.use} must have {wanted}.")
    return instance


def _is_step(method: Any) -> bool:
    try:
        inspect.signature(method).bind("turn", "state")
    except TypeError:
        return False
    return inspect.iscoroutinefunction(method)


class Providers:
    """It is the pipeline's Context. They run side by side, and their texts keep their order."""

    def __init__(self, providers: list[Provider], on_failure: Callable[[str], None]) -> None:
        self._providers, self._on_failure = providers, on_failure

    async def before(self, turn: Turn) -> list[str]:
        turn.has_context = any(provider.serves(turn) for provider in self._providers)
        return await self._run_all("before_run", turn)

    async def after(self, turn: Turn, reply: Sequence[bytes]) -> None:
        await self._run_all("after_run", turn, reply)

    async def saved(self, turn: Turn) -> None:
        await self._run_all("_after_save", turn)

    async def _run_all(self, step: str, turn: Turn, reply: Sequence[bytes] = ()) -> list[str]:
        runs = [
            (provider, asyncio.create_task(self._run(provider, step, ProvidedTurn(turn, reply))))
            for provider in self._providers
            if hasattr(provider.instance, step) and provider.serves(turn)
        ]
        texts, loop = [], asyncio.get_running_loop()
        began = loop.time()
        try:
            for provider, task in runs:
                if not task.done():  # Unlike a timeout, this does not wait on one that ignores its cancellation.
                    await asyncio.wait([task], timeout=max(began + provider.timeout_s - loop.time(), 0))
                if done := task.done() and not task.cancelled() and task.result():
                    texts += done[0]
                    if done[1] != _state_of(provider, turn):
                        turn.provided[provider.name] = done[1]
                else:
                    self._on_failure(provider.name)
                    if not task.done():
                        log.warning("provider_timed_out", provider=provider.name, step=step, after_s=provider.timeout_s)
        finally:
            for _, task in runs:
                task.cancel()
        return texts

    async def _run(self, provider: Provider, step: str, seen: ProvidedTurn) -> tuple[list[str], bytes] | None:
        try:
            await getattr(provider.instance, step)(seen, state := loads(_state_of(provider, seen.inner)))
            loads(packed := dumps(state))
        except (Exception, SystemExit) as error:
            log.crash("provider_failed", error, provider=provider.name, step=step)
            return None
        if len(packed) > _MOST_STATE_BYTES:
            log.warning("provider_failed", provider=provider.name, step=step, reason="its state is over 64 KiB")
            return None
        return seen.texts, packed


def _state_of(provider: Provider, turn: Turn) -> bytes:
    return turn.provided.get(provider.name) or turn.frame.state.provided.get(provider.name, _NO_STATE)
