"""Calls Foldline's tools through the MCP SDK's own client."""

from contextlib import asynccontextmanager

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


class ToolError(Exception):
    pass


class Agent:
    def __init__(self, client):
        self.client = client

    async def tools(self):
        return [tool.name for tool in (await self.client.list_tools()).tools]

    def __getattr__(self, name):
        async def call(**arguments):
            answer = await self.client.call_tool(name, arguments)
            if answer.is_error:
                raise ToolError(answer.content[0].text)
            found = answer.structured_content
            return next(iter(found.values())) if len(found) == 1 else found.get("data", found)

        return call


@asynccontextmanager
async def agent_at(proxy, key="k", mode="auto", **headers):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}", **headers}, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(f"{proxy.origin}/mcp", http_client=http), mode=mode) as client,
    ):
        yield Agent(client)
