"""Model calls of our own, such as for a summary. Each is made on some request's behalf, and charged to its payer."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from foldline import log
from foldline.errors import CallerError, RequestError
from foldline.history.records import Instructions
from foldline.spend.orders import Order, Payer
from foldline.spend.till import Till
from foldline.upstream.calls import Response, Sender, never_arrived, read_all
from foldline.upstream.catalogue import Catalogue
from foldline.upstream.client import Upstreams
from foldline.upstream.routes import Route, Routes
from foldline.upstream.table import Window
from foldline.wire import embeddings
from foldline.wire.dialect import Dialect, Prompt, Usage
from foldline.wire.dialects import DIALECTS
from foldline.wire.meaning import without_inline_thinking
from foldline.wire.overflow import read_overflow

TOKENIZER_MARGIN = 0.8
LEAST_PROMPT_TOKENS = 1024
_REASONING_TOKENS = 8000


class Patron(Struct, frozen=True):
    """The request on whose behalf we call a model. It holds the caller's key, so it lives in memory only."""

    payer: Payer
    route: Route
    sender: Sender
    dialect: Dialect
    budget: int | None
    instructions: Instructions | None = None  # None: its prompts open with tools, which our calls leave out.
    unnamed: bool = False  # Its client gave no conversation id.


class Purpose(Struct, frozen=True):
    name: str
    model: str | None  # None: the patron's.
    params: Mapping[str, Any]
    timeout_s: float


@dataclass(slots=True)
class Spent:
    """The calls behind one piece of work."""

    usages: list[Usage] = field(default_factory=list)
    seconds: float = 0


class ErrandError(Exception):
    """Its text is a reason that is safe to log."""


class WindowError(ErrandError):
    pass


class ReplyError(ErrandError):
    """The model answered, but not as it was asked to."""


class Errands:
    def __init__(
        self, purpose: Purpose, routes: Routes, catalogue: Catalogue, upstreams: Upstreams, till: Till
    ) -> None:
        self._purpose, self._routes, self._catalogue = purpose, routes, catalogue
        self._upstreams, self._till = upstreams, till
        self._refuse_limits: set[str] = set()

    def route(self, patron: Patron, model: str | None = None) -> tuple[Route, Sender]:
        model = model or self._purpose.model
        route = self._routes.for_model(model) if model else patron.route
        return route, patron.sender if route.base == patron.route.base else Sender()

    def dialect(self, patron: Patron) -> Dialect:
        """One that the route speaks, so that nothing is translated."""
        api = self.route(patron)[0].api_for(patron.dialect.name)
        return patron.dialect if api == patron.dialect.name else DIALECTS[api]

    async def window(self, patron: Patron) -> Window | None:
        return await self._catalogue.window(*self.route(patron), patron.payer.owner)

    async def ask(
        self, patron: Patron, text: str, tokens: int, wanted: int, spent: Spent, earlier: Prompt | None = None
    ) -> str:
        """A reply of about `wanted` tokens to a prompt of `tokens`, which says `text` after `earlier`."""
        (route, sender), dialect, window = self.route(patron), self.dialect(patron), await self.window(patron)
        sender, purpose = sender if dialect is patron.dialect else sender.for_another_api(), self._purpose.name
        limit: int | None = 2 * wanted + _REASONING_TOKENS
        if limit and window and window.shared:
            limit = min(limit, max(window.tokens - int(tokens / TOKENIZER_MARGIN), wanted))
        if route.model in self._refuse_limits:
            limit = None
        body = dialect.plain_request(route.model, earlier or Prompt([], []), text, limit, self._purpose.params)
        media = any(dialect.view(each).attachments for each in earlier.messages) if earlier else False
        request, began = dialect.split_request(body), time.monotonic()
        status, answer, usage = await self._call(
            Order(
                patron.payer, purpose, route, dialect, request, body, tokens, window.tokens if window else None, media
            ),
            lambda admitted: self._upstreams.call(route, sender, dialect, admitted, purpose),
            lambda served: reply.usage if (reply := dialect.read_reply(served)) else None,
            wanted,
        )
        spent.seconds += time.monotonic() - began

        if overflow := read_overflow(status, answer):
            if overflow.window and (not window or overflow.window < window.tokens):
                self._catalogue.learn(route, patron.payer.owner, Window(overflow.window))
            elif tokens > LEAST_PROMPT_TOKENS // 2:
                self._catalogue.learn(route, patron.payer.owner, Window(tokens))
            raise WindowError("the model's window overflowed")
        if status in (400, 422) and limit and (dialect.refused_addition(answer) or b"max_tokens" in answer):
            self._refuse_limits.add(route.model)
            return await self.ask(patron, text, tokens, wanted, spent, earlier)
        if status != 200:
            raise ErrandError(f"the upstream answered {status}")
        spent.usages.append(usage)
        sizes = {"prompt_tokens": usage.prompt_tokens, "reply_tokens": usage.reply_tokens}
        log.info(f"{purpose}_call", owner=patron.payer.owner, model=route.model, **sizes)
        return _text_of(answer, dialect)

    async def embed(self, patron: Patron, model: str, texts: list[str], tokens: int) -> list[list[float]]:
        (route, sender), purpose = self.route(patron, model), self._purpose.name
        request = embeddings.request_for(route.model, texts)
        status, answer, _ = await self._call(
            Order(patron.payer, purpose, route, DIALECTS["chat"], request, request.body, tokens),
            lambda _: self._upstreams.embed(route, sender.for_another_api(), request.body, purpose),
            embeddings.usage_in,
            0,
        )
        if status != 200:
            raise ErrandError(f"the upstream answered {status}")
        if (vectors := embeddings.vectors_in(answer, len(texts))) is None:
            raise ErrandError("the embeddings could not be read")
        return vectors

    async def _call(
        self,
        order: Order,
        send: Callable[[bytes], Awaitable[Response]],
        usage_in: Callable[[bytes], Usage | None],
        wanted: int,
    ) -> tuple[int, bytes, Usage]:
        """One call, admitted and charged."""
        try:
            tab = await self._till.admit(order)
        except CallerError as error:
            raise ErrandError(error.code) from None
        paid: Usage | None = tab.unanswered
        try:
            async with asyncio.timeout(self._purpose.timeout_s):
                response = await send(tab.body)
                answer = await read_all(response)
            reported = usage_in(answer) if response.status == 200 else None
            usage = reported if reported and reported.prompt_tokens else Usage(order.prompt_tokens, wanted)
            paid = usage if response.status == 200 else None
            return response.status, answer, usage
        except TimeoutError:
            raise ErrandError("the model did not answer in time") from None
        except RequestError as error:
            paid = None if never_arrived(error) else paid
            raise ErrandError(error.code) from None
        finally:
            self._till.close(tab, paid, unproxied=0 if order.purpose == "summary" else None)


def _text_of(answer: bytes, dialect: Dialect) -> str:
    reply = dialect.read_reply(answer)
    if reply is None or reply.cut_off:
        raise ReplyError("the reply was cut off" if reply else "the reply could not be read")
    views = [dialect.view(message) for message in reply.messages]
    text = without_inline_thinking("\n".join(view.text for view in views)).strip()
    if not text or any(view.calls for view in views):
        raise ReplyError("the reply was empty or called a tool")
    return text
