"""The one place that wires parts together, and starts and stops them in order."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from foldline import log
from foldline.agents.approvals import Approvals
from foldline.agents.asking import AskingTools
from foldline.agents.calling import Tool, check_tool_names
from foldline.agents.declining import Decliner
from foldline.agents.gate import ApprovalGate
from foldline.agents.handing import Hander
from foldline.agents.looking import LookingTools
from foldline.agents.mail import MailTools
from foldline.agents.tasks import TaskTools
from foldline.context.errands import Errands, Purpose
from foldline.context.fitting import Fitter
from foldline.context.recall.recaller import Recaller
from foldline.context.summaries import Summaries
from foldline.context.summariser import Summariser, purpose_of
from foldline.context.tokens import Meter
from foldline.errors import SetupError, StoreError
from foldline.history.conversations import Conversations
from foldline.listening import BACKLOG, listening
from foldline.memory.backlog import Backlog
from foldline.memory.finding import Finder
from foldline.memory.learning import Learner
from foldline.memory.providers import Providers, loaded
from foldline.memory.remembering import Rememberer
from foldline.memory.searching import Searcher
from foldline.memory.users import Users
from foldline.metrics import Metrics
from foldline.owners import Owners, admin_key_of
from foldline.settings import Settings
from foldline.spend.keys import Keyring
from foldline.spend.prices import NANOS_A_DOLLAR
from foldline.spend.till import Till
from foldline.store import store_at
from foldline.store.interface import Store
from foldline.store.table import Tables
from foldline.tasks import Background
from foldline.turn.amending import Amender
from foldline.turn.budgets import Budgets
from foldline.turn.charging import Cashier
from foldline.turn.forwarding import Forwarder
from foldline.turn.holdings import Holdings
from foldline.turn.inspecting import Inspector
from foldline.turn.loading import Loader
from foldline.turn.locating import Locator
from foldline.turn.pipeline import Pipeline
from foldline.turn.prefacing import Prefacer
from foldline.turn.saving import Saver
from foldline.upstream.catalogue import Catalogue
from foldline.upstream.client import Upstreams
from foldline.upstream.routes import Routes
from foldline.upstream.table import ModelTable
from foldline.values import LITELLM, is_loopback
from foldline.web.agents import AgentsApi
from foldline.web.api import ConversationsApi
from foldline.web.console import ConsoleApi
from foldline.web.edge import Edge
from foldline.web.mcp import McpEndpoint
from foldline.web.models import ModelEndpoints
from foldline.web.responses_state import ResponsesState
from foldline.web.site import site
from foldline.web.spending import SpendingApi
from foldline.web.users import UsersApi
from foldline.wire.dialect import Usage

_SWEEP_S = 60
_FACTS_TIMEOUT_S = 300
_WRITES_GRACE_S = 10
_READ_BUFFER_BYTES = 2**20


@dataclass(frozen=True, slots=True)
class Memory:
    context: Providers | None
    finder: Finder
    backlog: Backlog | None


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
    till: Till
    metrics: Metrics
    users: Users
    memory: Memory
    approvals: Approvals
    tools: list[Tool]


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
        metrics, owners, table = Metrics(), Owners(settings), ModelTable()

        def on_charge(team: str, purpose: str, cost: int, usage: Usage) -> None:
            metrics.charge(team, purpose, cost / NANOS_A_DOLLAR, usage.prompt_tokens, usage.reply_tokens)

        till = Till(owners.teams, store.counters, table, background, on_charge)
        stack.push_async_callback(till.postings.close)
        stack.push_async_callback(background.finish, _WRITES_GRACE_S)
        catalogue, cashier = Catalogue(upstreams.direct, table, background), Cashier(till, meter)
        errands = partial(Errands, routes=routes, catalogue=catalogue, upstreams=upstreams, till=till)
        summariser = Summariser(settings.summary, errands(purpose_of(settings.summary)), meter)
        summaries = Summaries(summariser, conversations, background)
        stack.callback(summaries.stop)
        fitter, budgets = Fitter(settings.summary, summaries, meter), Budgets(settings.budget, catalogue)
        recaller = Recaller(settings.recall, conversations)

        tables = Tables(store, settings.cache_mb * 2**19)
        memory = _memory(settings, tables, errands, routes, meter, metrics, background)
        if memory.backlog:
            stack.callback(memory.backlog.stop)
        context = memory.context

        forwarder, gate = Forwarder(upstreams, catalogue, fitter, recaller, cashier), None
        approvals = Approvals(tables, background, settings.approvals.webhook)
        if settings.approvals.tools:
            decliner = Decliner(forwarder, fitter, cashier, meter)
            gate = ApprovalGate(settings.approvals, store, approvals, forwarder, cashier, decliner)

        pipeline = Pipeline(
            routes,
            budgets,
            Loader(conversations, fitter, meter, settings.summary.max_messages),
            Prefacer(fitter, meter),
            fitter,
            recaller,
            forwarder,
            Saver(conversations, fitter, summaries, meter, background, context),
            cashier,
            context,
            gate,
        )
        inspector = Inspector(owners, routes, budgets, fitter, recaller)
        amender = Amender(conversations, inspector, fitter)
        users = Users(tables, conversations)
        mail = MailTools(tables, Hander(conversations, inspector, fitter, meter))
        users.erasers += [approvals.erase_user, mail.erase_user]
        looking = LookingTools(settings, conversations, inspector, users, memory.finder)
        tools = [*TaskTools(tables, approvals).tools, *mail.tools, *AskingTools(approvals).tools, *looking.tools]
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
            till,
            metrics,
            users,
            memory,
            approvals,
            tools,
        )


def _memory(
    settings: Settings,
    tables: Tables,
    errands: Callable[[Purpose], Errands],
    routes: Routes,
    meter: Meter,
    metrics: Metrics,
    background: Background,
) -> Memory:
    facts, providers, backlog = settings.facts, loaded(settings.providers), None
    for_facts = errands(Purpose("facts", facts.model, facts.params, _FACTS_TIMEOUT_S))
    searcher = Searcher(facts.embedding_model, for_facts, meter, background)
    if facts.enabled or any(team.facts for team in settings.teams):
        backlog = Backlog(tables, Learner(for_facts, searcher, meter), routes, background, facts.delay)
        providers.append(Rememberer(settings, tables, searcher, backlog).provider)
    context = Providers(providers, lambda name: metrics.provider_failures(name).inc()) if providers else None
    return Memory(context, Finder(settings, tables, searcher, routes), backlog)


@asynccontextmanager
async def serving(settings: Settings, listener: socket.socket | None = None) -> AsyncIterator[Serving]:
    """Listens until the block ends, then lets the requests under way finish. Workers share a `listener`."""
    check_exposure(settings)
    admin_key = admin_key_of(settings)
    owners = Owners(settings, admin_key)
    async with assembled(settings) as parts, AsyncExitStack() as stack:
        store = parts.conversations.store
        check_tool_names(
            [name for team in settings.teams for key in team.keys for name in key.tools or ()], parts.tools
        )
        try:
            await store.check()
            for hazard in await store.hazards():
                log.warning("store_may_lose_data", reason=hazard)
        except StoreError as error:
            log.warning("store_unavailable", store=store.label, reason=error.message)
        keyring, on_loopback = Keyring(store, owners), is_loopback(settings.host)
        locator = Locator(parts.conversations)
        models = ModelEndpoints(keyring, parts.till, locator, parts.pipeline, parts.routes, parts.upstreams.direct)
        own = ConversationsApi(parts.conversations, parts.inspector, parts.amender, on_loopback).operations
        own += SpendingApi(store.counters, parts.till.postings, keyring, parts.tools, on_loopback).operations
        own += UsersApi(settings, parts.users, parts.memory.finder).operations
        own += AgentsApi(parts.tools, parts.approvals, on_loopback).operations
        own += ConsoleApi(settings, owners, parts.routes, parts.upstreams.direct).operations
        mcp = McpEndpoint(parts.tools, keyring, on_loopback)
        stack.push_async_callback(mcp.close)
        held = ResponsesState(parts.conversations, parts.holdings).operations
        runner = web.AppRunner(
            site(Edge(settings, parts.metrics), keyring, models, own, held, store, mcp),
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=settings.stop_grace / 2 or 0.001,  # aiohttp waits this long twice.
            read_bufsize=_READ_BUFFER_BYTES,
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener or listening(settings), backlog=BACKLOG).start()
        stack.callback(asyncio.create_task(_sweep(store, parts.memory.backlog)).cancel)
        if settings.upstream == LITELLM or any(model.litellm or model.speaks for model in settings.models):
            parts.upstreams.litellm.warm_up()
        yield Serving(runner.addresses[0][1], store.label, admin_key)


def check_exposure(settings: Settings) -> None:
    if settings.holds_provider_key and not settings.teams and not is_loopback(settings.host):
        raise SetupError(
            f"On {settings.host}, anyone who can reach Foldline could spend the provider key that it holds. "
            "Add `teams` with keys of their own, or listen on 127.0.0.1."
        )


async def _sweep(store: Store, backlog: Backlog | None) -> None:
    while True:
        with suppress(StoreError):
            await store.sweep()
            if backlog:
                await backlog.resume()
        await asyncio.sleep(_SWEEP_S)
