"""Every URL that Foldline answers."""

import re
from functools import partial

from aiohttp import web

from foldline.errors import CallerError, SetupError, StoreError
from foldline.spend.keys import Keyring
from foldline.store.interface import Store
from foldline.web import openapi
from foldline.web.callers import identify
from foldline.web.console import serve_file
from foldline.web.edge import Edge
from foldline.web.exchange import Exchange
from foldline.web.mcp import McpEndpoint
from foldline.web.models import COUNT_ENDPOINTS, ModelEndpoints, not_found
from foldline.web.operations import Operation
from foldline.wire.dialects import DIALECTS
from foldline.wire.jsontext import dumps

# Azure's SDKs put /openai in front, and the older ones the model too.
_PREFIXES = {
    "chat": ("/v1", "/openai/v1", "/openai/deployments/{deployment}", "/v1/deployments/{deployment}"),
    "responses": ("/v1", "/openai/v1", "/openai"),
    "messages": ("/v1",),
}


def site(
    edge: Edge,
    keyring: Keyring,
    models: ModelEndpoints,
    own: list[Operation],
    held: list[Operation],
    store: Store,
    mcp: McpEndpoint,
) -> web.Application:
    """`own` are the operations of /api, and `held` those of the Responses API."""

    async def healthy(exchange: Exchange) -> None:
        exchange.send_json(b'{"status":"ok"}')

    async def ready(exchange: Exchange) -> None:
        try:
            await store.check()
        except SetupError as error:
            raise StoreError(str(error)) from None
        await healthy(exchange)

    async def description(exchange: Exchange) -> None:
        exchange.send_json(dumps(openapi.describe(own)))

    async def metrics(exchange: Exchange) -> None:
        if not edge.on_loopback and not (await identify(exchange.request, keyring)).is_admin:
            raise CallerError("Off loopback, /metrics needs the admin key.", code="permission_denied", status=403)
        exchange.send(200, [("Content-Type", "text/plain; version=0.0.4; charset=utf-8")], edge.metrics.text())

    async def unknown(exchange: Exchange) -> None:
        raise not_found(exchange)

    app, chat = web.Application(), DIALECTS["chat"]
    add = app.router.add_route
    for name, dialect in DIALECTS.items():
        for prefix in _PREFIXES[name]:
            add("POST", f"{prefix}/{dialect.endpoint}", edge.around(models.turn, dialect, name))
            if name in COUNT_ENDPOINTS:
                add("POST", f"{prefix}/{COUNT_ENDPOINTS[name]}", edge.around(models.count, dialect, "count"))
    for prefix, operations in [("", own), *((prefix, held) for prefix in _PREFIXES["responses"])]:
        for operation in operations:
            path = re.sub(r"\{(\w+)\}", r"{\1:[^/]+}", operation.path)  # aiohttp's own pattern leaves out braces.
            add(operation.method, prefix + path, edge.around(partial(operation.serve, keyring), chat, "state"))
    add("*", "/v1/{path:.*}", edge.around(models.pass_through, chat, "passed"))
    add("*", "/mcp{slash:/?}", edge.around(mcp.serve, chat, "mcp"))
    for path in ("/ui", "/ui/{file:[^/]*}"):
        app.router.add_get(path, edge.around(serve_file, chat, quiet=True))
    app.router.add_get("/api/openapi.json", edge.around(description, chat))
    app.router.add_get("/metrics", edge.around(metrics, chat, quiet=True))
    app.router.add_get("/healthz", edge.around(healthy, chat, quiet=True))
    app.router.add_get("/readyz", edge.around(ready, chat, quiet=True))
    add("*", "/{path:.*}", edge.around(unknown, chat))
    return app
