"""Every URL that Foldline answers."""

from functools import partial

from aiohttp import web

from foldline.errors import SetupError, StoreError
from foldline.owners import Owners
from foldline.store.interface import Store
from foldline.web import openapi
from foldline.web.edge import Edge
from foldline.web.exchange import Exchange
from foldline.web.models import ModelEndpoints, not_found
from foldline.web.operations import Operation
from foldline.wire.dialect import Dialect
from foldline.wire.jsontext import dumps

# Azure's SDKs put /openai in front, and the older ones the model too.
_CHAT_PREFIXES = ("/v1", "/openai/v1", "/openai/deployments/{deployment}", "/v1/deployments/{deployment}")


def site(
    edge: Edge, owners: Owners, models: ModelEndpoints, operations: list[Operation], store: Store, chat: Dialect
) -> web.Application:
    async def healthy(exchange: Exchange) -> None:
        exchange.send_json(b'{"status":"ok"}')

    async def ready(exchange: Exchange) -> None:
        try:
            await store.check()
        except SetupError as error:
            raise StoreError(str(error)) from None
        await healthy(exchange)

    async def description(exchange: Exchange) -> None:
        exchange.send_json(dumps(openapi.describe(operations)))

    async def unknown(exchange: Exchange) -> None:
        raise not_found(exchange)

    app = web.Application()
    add = app.router.add_route
    for prefix in _CHAT_PREFIXES:
        add("POST", f"{prefix}/{chat.endpoint}", edge.around(models.turn, chat))
    add("*", "/v1/{path:.*}", edge.around(models.pass_through, chat))
    for operation in operations:
        # aiohttp's own pattern for a name leaves out braces.
        add(
            operation.method,
            operation.path.replace("{id}", "{id:[^/]+}"),
            edge.around(partial(operation.serve, owners), chat),
        )
    app.router.add_get("/api/openapi.json", edge.around(description, chat))
    app.router.add_get("/healthz", edge.around(healthy, chat, quiet=True))
    app.router.add_get("/readyz", edge.around(ready, chat, quiet=True))
    add("*", "/{path:.*}", edge.around(unknown, chat))
    return app
