"""Builds the redis-py client that a store URL names: standalone, Sentinel or Cluster, each with or without TLS."""

import asyncio
import re
from typing import Any
from urllib.parse import urlsplit

import hiredis
from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster, Sentinel
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import ConstantBackoff
from redis.connection import PythonRespSerializer
from redis.exceptions import RedisError

from foldline.errors import SetupError

_SENTINEL_PORT = 26379
_FEW_VALUES, _PIECE_BYTES = 64, 16_384
_LANE_CONNECTIONS = 16


def without_secrets(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def connect(url: str) -> Any:
    """Nothing is sent until the first command."""
    scheme, _, rest = url.partition("://")
    transport, _, kind = scheme.partition("+")
    # Every write is safe to repeat, so one retry hides a dropped connection or a lost reply.
    # There is no socket timeout, which costs a task for each command: the store puts one deadline on each step.
    options: dict[str, Any] = {
        "retry": Retry(ConstantBackoff(0.02), 1),
        "socket_timeout": None,
        "socket_connect_timeout": 2,
    }
    try:
        if kind != "sentinel" and not re.fullmatch(r"/?\d*/?", urlsplit(url).path):
            raise SetupError("store: a Redis URL's path is the number of a database, as in redis://localhost:6379/0.")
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
    watchers["socket_timeout"] = 1
    watchers["password"] = master.pop("sentinel_password", None)
    addresses = [(at.hostname, at.port or _SENTINEL_PORT) for at in (urlsplit(f"//{h}") for h in hosts.split(","))]
    sentinel: Any = Sentinel
    return sentinel(addresses, sentinel_kwargs=watchers).master_for(service, **master)


class ScriptLane:
    """Runs scripts on a few connections that it keeps, which halves redis-py's processor time for a command.

    Whatever goes wrong, the script is run again through the client, which knows how to reconnect and to load it.
    """

    def __init__(self, client: Any) -> None:
        # Cluster and Sentinel choose a server for each command, so they have no lane.
        pool = getattr(client, "connection_pool", None)
        self._pool: Any = pool if isinstance(pool, BlockingConnectionPool) else None
        self._idle: list[Any] = []
        self._unmade = _LANE_CONNECTIONS if self._pool else 0

    async def run(self, script: Any, keys: tuple[str, ...], values: tuple[Any, ...]) -> Any:
        connection = self._idle.pop() if self._idle else self._another()
        if connection:
            try:
                command: Any = ("EVALSHA", script.sha, len(keys), *keys, *values)
                if len(values) <= _FEW_VALUES:
                    packed = hiredis.pack_command(command)
                else:  # hiredis would hold the event loop until it had copied them all.
                    packer: Any = PythonRespSerializer(_PIECE_BYTES, connection.encoder.encode)
                    packed = await asyncio.to_thread(packer.pack, *command)
                await connection.send_packed_command(packed, check_health=False)
                return await connection.read_response()
            except RedisError:
                await connection.disconnect(nowait=True)
            finally:
                self._idle.append(connection)  # redis-py has disconnected it if it was cancelled half-way.
        return await script(keys, values)

    async def close(self) -> None:
        for connection in self._idle:
            await connection.disconnect(nowait=True)

    def _another(self) -> Any:
        if not self._unmade:
            return None
        self._unmade -= 1
        return self._pool.make_connection()
