"""Makes a model call over whichever client its route needs."""

from foldline.tasks import Background
from foldline.upstream.calls import Response, Sender
from foldline.upstream.direct import DirectClient
from foldline.upstream.routes import Route
from foldline.upstream.through_litellm import LitellmClient
from foldline.wire.dialect import Dialect


class Upstreams:
    def __init__(self, background: Background) -> None:
        self.direct = DirectClient()
        self.litellm = LitellmClient(background)

    async def call(self, route: Route, sender: Sender, dialect: Dialect, body: bytes, purpose: str = "") -> Response:
        """`purpose` marks a call as our own."""
        ours = [("x-foldline-purpose", purpose)] if purpose else []
        if route.litellm:
            return await self.litellm.send(route, body, ours)
        headers = [header for header in sender.headers if header[0] != "content-type"]
        sender = Sender(sender.key_headers, [*headers, *ours, ("content-type", "application/json")], sender.query)
        return await self.direct.send(route, sender, dialect.endpoint, body)

    async def close(self) -> None:
        await self.direct.close()
        await self.litellm.close()
