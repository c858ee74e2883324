"""`foldline serve`."""

import asyncio
import gc
import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

from typer import Option

from foldline import __version__
from foldline.cli import options
from foldline.errors import SetupError

if TYPE_CHECKING:
    from foldline.app import Serving
    from foldline.settings import Settings


def serve(
    config: options.Config = None,
    host: options.Host = None,
    port: options.Port = None,
    upstream: options.Upstream = None,
    store: options.Store = None,
    budget: options.Budget = None,
    summary_model: options.SummaryModel = None,
    workers: Annotated[int | None, Option(metavar="N", help="How many processes serve.", show_default="1")] = None,
) -> None:
    """Run the proxy."""
    gc.disable()  # Start-up makes many objects and no garbage.
    from foldline import log
    from foldline.config import load

    settings = load(
        config,
        host=host,
        port=port,
        upstream=upstream,
        store=store,
        budget=budget,
        summary_model=summary_model,
        workers=workers,
    )
    log.set_up(settings.log_level)
    if settings.workers == 1:
        _work(settings, None, first=True)
    elif sys.platform == "win32":
        raise SetupError("workers: Windows can run only one. Start several on ports of their own.")
    else:
        from foldline.cli.workers import supervise
        from foldline.listening import listening

        supervise(settings.workers, listening(settings), partial(_work, settings))


def _work(settings: "Settings", listener: socket.socket | None, first: bool) -> None:
    if sys.platform == "win32":
        asyncio.run(_serve(settings, listener, first))
    else:
        import resource

        import uvloop

        with suppress(ValueError, OSError):  # Each stream takes two sockets, and the usual limit is 1,024.
            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 65_536 if hard < 0 else min(hard, 65_536)), hard))
        uvloop.run(_serve(settings, listener, first))


async def _serve(settings: "Settings", listener: socket.socket | None, first: bool) -> None:
    from foldline import log
    from foldline.app import serving

    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def on_signal(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second one ends the process at once.
        loop.call_soon_threadsafe(stop.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    if supervisor := multiprocessing.parent_process():
        threading.Thread(target=_follow, args=(supervisor.pid, loop, stop), daemon=True).start()
    async with serving(settings, listener) as started:
        gc.freeze()
        gc.set_threshold(20_000)  # A turn leaves little cyclic garbage, and large requests set off the default.
        gc.enable()
        sys.setswitchinterval(0.001)  # A busy thread hands the event loop its turn sooner.
        if first:
            print(_banner(settings, started), flush=True)
        await stop.wait()
        log.info("stopping", grace_s=settings.stop_grace)


def _follow(supervisor_pid: int, loop: asyncio.AbstractEventLoop, stop: asyncio.Event) -> None:
    """A worker stops when its supervisor has been killed."""
    while os.getppid() == supervisor_pid:
        time.sleep(0.5)
    loop.call_soon_threadsafe(stop.set)


def _banner(settings: "Settings", started: "Serving") -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    url = f"http://{f'[{host}]' if ':' in host else host}:{started.port}/v1"
    budget = f"{settings.budget:,} tokens" if settings.budget else "each model's window, less room for the reply"
    key = "$TEAM_KEY" if settings.teams else "" if settings.holds_provider_key else "$OPENAI_API_KEY"
    hosted = "api.openai.com" in settings.upstream
    named = [model.name for model in settings.models if "*" not in model.name]
    model = named[0] if named else "gpt-5-mini" if hosted else "MODEL"
    lines = [
        f"Foldline {__version__} is at {url}",
        f"  upstream   {settings.upstream}"
        + (f", and {len(settings.models)} under `models`" if settings.models else ""),
        f"  store      {started.store_label}" + (f"; ttl {timedelta(seconds=settings.ttl)}" if settings.ttl else ""),
        f"  budget     {budget}",
    ]
    if not settings.admin_key:
        lines.append(f"  admin key  {started.admin_key if sys.stdout.isatty() else f'in {settings.admin_key_file}'}")
    signed_in = f"#key={quote(started.admin_key, safe='')}" if sys.stdout.isatty() else ""  # Logs must not hold it.
    lines.append(f"  console    {url.removesuffix('/v1')}/ui{signed_in}")
    authorization = f'-H "Authorization: Bearer {key}" ' if key and (hosted or settings.teams) else ""
    body = f'{{"model": "{model}", "messages": [{{"role": "user", "content": "Hello"}}]}}'
    lines.append(f"Try it:\n  curl {url}/chat/completions {authorization}-H 'X-Conversation-Id: hello' -d '{body}'")
    return "\n".join(lines)
