"""`foldline serve`."""

import asyncio
import gc
import signal
import sys
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING

from foldline import __version__
from foldline.cli import options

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
) -> None:
    """Run the proxy."""
    gc.disable()  # Start-up makes many objects and no garbage.
    from foldline import log
    from foldline.config import load

    settings = load(
        config, host=host, port=port, upstream=upstream, store=store, budget=budget, summary_model=summary_model
    )
    log.set_up(settings.log_level)
    if sys.platform == "win32":
        asyncio.run(_serve(settings))
    else:
        import resource

        import uvloop

        with suppress(ValueError, OSError):  # Each stream takes two sockets, and the usual limit is 1,024.
            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 65_536 if hard < 0 else min(hard, 65_536)), hard))
        uvloop.run(_serve(settings))


async def _serve(settings: "Settings") -> None:
    from foldline import log
    from foldline.app import serving

    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def on_signal(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # A second one ends the process at once.
        loop.call_soon_threadsafe(stop.set)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, on_signal)
    async with serving(settings) as started:
        gc.freeze()
        gc.set_threshold(20_000)  # A turn leaves little cyclic garbage, and large requests set off the default.
        gc.enable()
        sys.setswitchinterval(0.001)  # A busy thread hands the event loop its turn sooner.
        print(_banner(settings, started), flush=True)
        await stop.wait()
        log.info("stopping", grace_s=settings.stop_grace)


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
    authorization = f'-H "Authorization: Bearer {key}" ' if key and (hosted or settings.teams) else ""
    body = f'{{"model": "{model}", "messages": [{{"role": "user", "content": "Hello"}}]}}'
    lines.append(f"Try it:\n  curl {url}/chat/completions {authorization}-H 'X-Conversation-Id: hello' -d '{body}'")
    return "\n".join(lines)
