"""Makes a model call over whichever client its route needs."""

from foldline.tasks import Background
from foldline.upstream.calls import Response, Sender
from foldline.upstream.direct import DirectClient
from foldline.upstream.routes import Route
from foldline.upstream.through_litellm import LitellmClient
from foldline.wire.dialect import Dialect
from foldline.wire.dialects import DIALECTS

_ANTHROPIC_VERSION = "2023-06-01"  # For a call whose client named none.


class Upstreams:
    def __init__(self, background: Background) -> None:
        self.direct = DirectClient()
        self.litellm = LitellmClient(background)

    async def call(self, route: Route, sender: Sender, dialect: Dialect, body: bytes, purpose: str = "") -> Response:
        """`purpose` marks a call as our own."""
        ours = [("x-foldline-purpose", purpose)] if purpose else []
        if not route.is_direct_for(dialect.name):
            return await self.litellm.send(route, sender, dialect, body, ours)
        return await self.direct.send(route, _for_json(route, sender, dialect, ours), dialect.endpoint, body)

    async def embed(self, route: Route, sender: Sender, body: bytes, purpose: str) -> Response:
        ours, chat = [("x-foldline-purpose", purpose)], DIALECTS["chat"]
        if route.litellm:
            return await self.litellm.embed(route, chat, body, ours)
        return await self.direct.send(route, _for_json(route, sender, chat, ours), "embeddings", body)

    async def count(
        self, route: Route, sender: Sender, dialect: Dialect, endpoint: str, body: bytes
    ) -> Response | None:
        """None if the route cannot count a request of this API."""
        if not route.is_direct_for(dialect.name):
            return None
        response = await self.direct.send(route, _for_json(route, sender, dialect, []), endpoint, body)
        if response.status in (404, 405, 501):
            response.close()
            return None
        return response

    async def close(self) -> None:
        await self.direct.close()
        await self.litellm.close()


def _for_json(route: Route, sender: Sender, dialect: Dialect, more: list[tuple[str, str]]) -> Sender:
    headers = [header for header in sender.headers if header[0] != "content-type"]
    if dialect.name == "messages":
        if route.key:
            headers.append(("x-api-key", route.key))
        if "anthropic-version" not in dict(headers):
            headers.append(("anthropic-version", _ANTHROPIC_VERSION))
    return Sender(sender.key_headers, [*headers, *more, ("content-type", "application/json")], sender.query)
