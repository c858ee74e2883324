"""Serves the agents' tools through the MCP SDK, statelessly. It is slow to import, so `mcp` loads it on first use."""

import asyncio
from typing import Any

import msgspec
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from foldline import __version__, log
from foldline.agents.calling import Actor, Tool
from foldline.errors import RequestError
from foldline.web.exchange import Exchange
from foldline.wire.jsontext import dumps, loads

_ABOUT = "Tasks, mailboxes, approvals, conversation history and user facts that the agents behind this proxy share."


class McpServer:
    def __init__(self, tools: list[Tool]) -> None:
        self._tools = {tool.name: tool for tool in tools}
        self._described = {tool.name: _described(tool) for tool in tools}
        server: Server[Any] = Server(
            "foldline",
            version=__version__,
            instructions=_ABOUT,
            on_list_tools=self._list,
            on_call_tool=self._call,
            get_tool_input_schema=lambda name: self._described[name].input_schema if name in self._described else None,
        )
        self.manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)

    async def serve(self, exchange: Exchange, actor: Actor) -> None:
        """One request, passed through the SDK's ASGI interface. `edge` has checked its Host and Origin."""
        http, body = exchange.request, await exchange.body()
        unread, sent = [{"type": "http.request", "body": body}], list[Any]()
        headers = [(name.lower(), value) for name, value in http.raw_headers if name.lower() != b"content-encoding"]
        scope = {"type": "http", "method": "POST", "path": http.path, "query_string": b"", "headers": headers}

        async def receive() -> dict[str, Any]:
            return unread.pop() if unread else await asyncio.Future()

        async def send(message: Any) -> None:
            sent.append(message)

        await self.manager.handle_request(scope | {"actor": actor, "exchange": exchange}, receive, send)
        start, *pieces = sent
        kept = [(name.decode(), value.decode()) for name, value in start["headers"] if name != b"content-length"]
        exchange.send(start["status"], kept, b"".join([piece.get("body", b"") for piece in pieces]))

    async def _list(self, context: Any, _: object) -> types.ListToolsResult:
        scope = context.request.scope["actor"].scope
        return types.ListToolsResult(
            tools=[self._described[n] for n, tool in self._tools.items() if tool.is_for(scope)]
        )

    async def _call(self, context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        actor, exchange = context.request.scope["actor"], context.request.scope["exchange"]
        if params.name not in self._tools:
            return _failed(f"There is no tool named {params.name[:80]!r}.")
        exchange.note(tool=params.name)
        try:
            answer = dumps(await self._tools[params.name].call(actor, params.arguments or {}))
        except RequestError as error:
            exchange.note(error=error.code)
            return _failed(error.message)
        except Exception as error:  # The SDK would send its text, which may quote anything.
            log.crash("request_crashed", error)
            return _failed("Foldline failed on this call. Its log says where.")
        return types.CallToolResult(content=[types.TextContent(text=answer.decode())], structured_content=loads(answer))


def _failed(message: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=message)], is_error=True)


def _described(tool: Tool) -> types.Tool:
    takes, returns = map(_schema, tool.types)
    hints = types.ToolAnnotations(read_only_hint=not tool.writes, open_world_hint=False)
    return types.Tool(
        name=tool.name, description=tool.about, input_schema=takes, output_schema=returns, annotations=hints
    )


def _schema(kind: Any) -> dict[str, Any]:
    """MCP wants an object at the top, not a reference to one."""
    others = msgspec.json.schema(kind)["$defs"]
    top: dict[str, Any] = others.pop(kind.__name__)
    return top | {"$defs": others} if others else top
