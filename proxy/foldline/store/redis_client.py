"""Builds the redis-py client that a store URL names: standalone, Sentinel or Cluster, each with or without TLS."""

from typing import Any
from urllib.parse import urlsplit

from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster, Sentinel
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import ConstantBackoff

from foldline.errors import SetupError

_SENTINEL_PORT = 26379


def without_secrets(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def connect(url: str) -> Any:
    """Nothing is sent until the first command."""
    scheme, _, rest = url.partition("://")
    transport, _, kind = scheme.partition("+")
    # Every write is safe to repeat, so one retry hides a dropped connection or a lost reply.
    options: dict[str, Any] = {
        "retry": Retry(ConstantBackoff(0.02), 1),
        "socket_timeout": 3,
        "socket_connect_timeout": 2,
    }
    try:
        if kind == "sentinel":
            return _through_sentinel(transport, rest, options)
        if kind == "cluster":
            return RedisCluster.from_url(f"{transport}://{rest}", **options)
        return Redis.from_pool(BlockingConnectionPool.from_url(url, max_connections=64, timeout=5, **options))
    except (TypeError, ValueError) as error:
        raise SetupError(f"store: this is not a Redis URL ({type(error).__name__}). See docs/settings.md.") from None


def _through_sentinel(transport: str, rest: str, options: dict[str, Any]) -> Any:
    """`rest` is [user:password@]host[:port][,host[:port]]/service[/database][?options]."""
    parts = urlsplit(f"//{rest}")
    login, at, hosts = parts.netloc.rpartition("@")
    service, _, database = parts.path.strip("/").partition("/")
    if not service:
        raise SetupError("store: name the service, as in redis+sentinel://host:26379/mymaster/0.")
    master: dict[str, Any] = {**options, **parse_url(f"{transport}://{login}{at}master/{database}?{parts.query}")}
    del master["host"]
    if master.pop("connection_class", None):
        master["ssl"] = True
    watchers = {name: value for name, value in master.items() if name.startswith(("ssl", "socket_", "retry"))}
    watchers["max_connections"] = master["max_connections"] = 10_000  # These pools fail, not wait, when full.
    watchers["password"] = master.pop("sentinel_password", None)
    addresses = [(at.hostname, at.port or _SENTINEL_PORT) for at in (urlsplit(f"//{h}") for h in hosts.split(","))]
    sentinel: Any = Sentinel
    return sentinel(addresses, sentinel_kwargs=watchers).master_for(service, **master)
