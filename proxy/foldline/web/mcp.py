"""/mcp, whose server starts with the first request."""

import asyncio
import importlib
from typing import TYPE_CHECKING, Any

from foldline.agents.calling import Tool
from foldline.errors import CallerError
from foldline.spend.keys import Keyring
from foldline.web.agents import actor_of
from foldline.web.callers import identify
from foldline.web.exchange import Exchange
from foldline.web.operations import Call

if TYPE_CHECKING:
    from foldline.web.mcp_server import McpServer


class McpEndpoint:
    def __init__(self, tools: list[Tool], keyring: Keyring, on_loopback: bool) -> None:
        self._tools, self._keyring, self._on_loopback = tools, keyring, on_loopback
        self._ready: asyncio.Future[McpServer] = asyncio.Future()
        self._running: asyncio.Task[None] | None = None

    async def serve(self, exchange: Exchange) -> None:
        caller = await identify(exchange.request, self._keyring)
        exchange.note(owner=caller.owner)
        actor = actor_of(Call(exchange.request, caller), self._on_loopback)
        if exchange.request.method != "POST":
            exchange.headers.append(("Allow", "POST"))
            raise CallerError("/mcp is stateless, and takes only POST.", code="unknown_endpoint", status=405)
        self._running = self._running or asyncio.create_task(self._run())
        if not self._ready.done():
            either: list[asyncio.Future[Any]] = [self._ready, self._running]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self._running.done():
            self._running.result()
        await self._ready.result().serve(exchange, actor)

    async def close(self) -> None:
        if self._running:
            self._running.cancel()
            await asyncio.wait([self._running])

    async def _run(self) -> None:
        server = (await asyncio.to_thread(importlib.import_module, "foldline.web.mcp_server")).McpServer(self._tools)
        async with server.manager.run():
            self._ready.set_result(server)
            await asyncio.Future()
