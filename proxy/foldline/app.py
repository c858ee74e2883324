"""The one place that wires parts together, and starts and stops them in order."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from aiohttp import web

from foldline import log
from foldline.context.fitting import Fitter
from foldline.context.recall.recaller import Recaller
from foldline.context.summaries import Summaries
from foldline.context.summariser import Summariser
from foldline.context.tokens import Meter
from foldline.errors import SetupError, StoreError
from foldline.history.conversations import Conversations
from foldline.owners import Owners, admin_key_of
from foldline.settings import LITELLM, Settings, is_loopback
from foldline.store import store_at
from foldline.store.interface import Store
from foldline.tasks import Background
from foldline.turn.amending import Amender
from foldline.turn.budgets import Budgets
from foldline.turn.forwarding import Forwarder
from foldline.turn.holdings import Holdings
from foldline.turn.inspecting import Inspector
from foldline.turn.loading import Loader
from foldline.turn.locating import Locator
from foldline.turn.pipeline import Pipeline
from foldline.turn.saving import Saver
from foldline.upstream.catalogue import Catalogue
from foldline.upstream.client import Upstreams
from foldline.upstream.routes import Routes
from foldline.web.api import ConversationsApi
from foldline.web.edge import Edge
from foldline.web.models import ModelEndpoints
from foldline.web.responses_state import ResponsesState
from foldline.web.site import site

_SWEEP_S = 60
_WRITES_GRACE_S = 10
_READ_BUFFER_BYTES = 2**20


@dataclass(frozen=True, slots=True)
class Parts:
    conversations: Conversations
    routes: Routes
    upstreams: Upstreams
    catalogue: Catalogue
    pipeline: Pipeline
    inspector: Inspector
    amender: Amender
    holdings: Holdings
    background: Background


@dataclass(frozen=True, slots=True)
class Serving:
    port: int
    store_label: str
    admin_key: str


@asynccontextmanager
async def assembled(settings: Settings, upstreams: Upstreams | None = None) -> AsyncIterator[Parts]:
    """Everything but HTTP. `upstreams` stands in for the real ones."""
    background, meter, routes = Background(), Meter(), Routes(settings)
    async with AsyncExitStack() as stack:
        store = store_at(settings.store_url)
        stack.push_async_callback(store.close)
        conversations = Conversations(store, background, settings.ttl, settings.cache_mb * 2**20)
        upstreams = upstreams or Upstreams(background)
        stack.push_async_callback(upstreams.close)
        stack.push_async_callback(background.finish, _WRITES_GRACE_S)
        catalogue = Catalogue(upstreams.direct, background)
        summaries = Summaries(
            Summariser(settings.summary, routes, catalogue, upstreams, meter), conversations, background
        )
        stack.callback(summaries.stop)
        fitter, budgets = Fitter(settings.summary, summaries, meter), Budgets(settings.budget, catalogue)
        recaller = Recaller(settings.recall, conversations)
        pipeline = Pipeline(
            routes,
            budgets,
            Loader(conversations, fitter, meter, settings.summary.max_messages),
            fitter,
            recaller,
            Forwarder(upstreams, catalogue, fitter, recaller),
            Saver(conversations, fitter, summaries, meter, background),
        )
        inspector = Inspector(Owners(settings), routes, budgets, fitter, recaller)
        amender = Amender(conversations, inspector, fitter)
        yield Parts(
            conversations,
            routes,
            upstreams,
            catalogue,
            pipeline,
            inspector,
            amender,
            Holdings(conversations, meter),
            background,
        )


@asynccontextmanager
async def serving(settings: Settings) -> AsyncIterator[Serving]:
    """Listens until the block ends, then lets the requests under way finish."""
    check_exposure(settings)
    admin_key = admin_key_of(settings)
    owners = Owners(settings, admin_key)
    async with assembled(settings) as parts, AsyncExitStack() as stack:
        store = parts.conversations.store
        try:
            await store.check()
        except StoreError as error:
            log.warning("store_unavailable", store=store.label, reason=error.message)
        models = ModelEndpoints(
            owners, Locator(parts.conversations), parts.pipeline, parts.routes, parts.upstreams.direct
        )
        api = ConversationsApi(parts.conversations, parts.inspector, parts.amender, is_loopback(settings.host))
        held = ResponsesState(parts.conversations, parts.holdings)
        runner = web.AppRunner(
            site(Edge(settings), owners, models, api.operations, held.operations, store),
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=settings.stop_grace / 2 or 0.001,  # aiohttp waits this long twice.
            read_bufsize=_READ_BUFFER_BYTES,
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, settings.host, settings.port, backlog=2048).start()
        except OSError as error:
            raise SetupError(
                f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}. Try another --port."
            ) from None
        stack.callback(asyncio.create_task(_sweep(store)).cancel)
        if settings.upstream == LITELLM or any(model.litellm or model.speaks for model in settings.models):
            parts.upstreams.litellm.warm_up()
        yield Serving(runner.addresses[0][1], store.label, admin_key)


def check_exposure(settings: Settings) -> None:
    if settings.holds_provider_key and not settings.teams and not is_loopback(settings.host):
        raise SetupError(
            f"On {settings.host}, anyone who can reach Foldline could spend the provider key that it holds. "
            "Add `teams` with keys of their own, or listen on 127.0.0.1."
        )


async def _sweep(store: Store) -> None:
    while True:
        with suppress(StoreError):
            await store.sweep()
        await asyncio.sleep(_SWEEP_S)
