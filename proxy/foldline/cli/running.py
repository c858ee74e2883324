"""Runs a command that works on the store itself, whether or not a server is running."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from foldline.cli.curating import Curator


def on_store(
    config: Path | None, store_url: str | None, work: Callable[["Curator"], Awaitable[None]], creates: bool = False
) -> None:
    """Unless it `creates`, a file that was named and is missing is a slip."""
    from foldline.cli.curating import Curator
    from foldline.config import load
    from foldline.store import opened

    async def run() -> None:
        async with opened(settings := load(config, store=store_url), creates) as store:
            await work(Curator(settings, store))

    asyncio.run(run())
