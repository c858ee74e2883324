"""Logs of opaque bytes with leases, listing and expiry; and counters. The store knows nothing of chats."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from foldline.errors import SetupError
from foldline.settings import Settings
from foldline.store.interface import Store

_MEANT_FOR_REDIS = re.compile(r"(?i)rediss?(\+\w+)?:.*|[\w.-]+:\d+(/\d*)?")


def store_at(url: str, must_exist: bool = False) -> Store:
    """The store that `url` names, not yet connected. Only the back end in use is imported."""
    scheme, separator, rest = url.partition("://")
    if not separator and _MEANT_FOR_REDIS.fullmatch(url):
        raise SetupError(
            "store: this looks like a Redis address. Write it as redis://HOST:PORT/0, or a file as ./NAME."
        )
    scheme = scheme.lower() if separator else "sqlite"
    if re.fullmatch(r"rediss?(\+sentinel|\+cluster)?", scheme):
        from foldline.store.redis import RedisStore

        return RedisStore(f"{scheme}://{rest}")
    if scheme in ("sqlite", "memory"):
        from foldline.store.sqlite import SqliteStore

        path = None if scheme == "memory" else Path(rest or url).expanduser()
        if must_exist and path and not path.exists():
            raise SetupError(f"There is no store at {path}.")
        return SqliteStore(path)
    raise SetupError(
        f"store: {scheme}:// is not known. Give a file's path, memory://, redis://, rediss://, "
        "redis+sentinel:// or redis+cluster://."
    )


@asynccontextmanager
async def opened(settings: Settings, creates: bool) -> AsyncIterator[Store]:
    """For a command. Unless it `creates`, a file that was named and is missing is a slip."""
    store = store_at(settings.store_url, must_exist=bool(settings.store) and not creates)
    try:
        await store.check()
        yield store
    finally:
        await store.close()
