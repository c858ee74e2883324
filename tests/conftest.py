from contextlib import AsyncExitStack

import pytest
from hypothesis import HealthCheck, settings

from foldline.app import serving
from foldline.settings import Settings
from tests.support.model import Model
from tests.support.processes import Process, RedisServer
from tests.support.talk import Client

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis"), "--save", "") as server:
        yield server


@pytest.fixture
def redis_server(shared_redis):
    shared_redis.client.flushall()
    return shared_redis


@pytest.fixture(params=["sqlite", "redis"])
def store_url(request, tmp_path):
    return str(tmp_path / "store.db") if request.param == "sqlite" else request.getfixturevalue("redis_server").url


@pytest.fixture
async def model():
    async with Model() as model:
        yield model
    assert not model.refused


@pytest.fixture
async def serve(model, tmp_path):
    """Starts a real server in this process, in front of `model`. Two of them on one store are replicas."""
    async with AsyncExitStack() as stack:

        async def start(**values):
            usual = {"upstream": model.url, "port": 0, "data_dir": tmp_path, "admin_key": "root", "stop_grace": 0.1}
            started = await stack.enter_async_context(serving(Settings.model_validate({**usual, **values})))
            client = Client(f"http://127.0.0.1:{started.port}")
            stack.push_async_callback(client.close)
            return client

        yield start


@pytest.fixture
async def proxy(serve, store_url):
    return await serve(store=store_url)


@pytest.fixture
async def spawn(model, tmp_path):
    """Starts `foldline serve` as a process of its own."""
    async with AsyncExitStack() as stack:

        async def start(*arguments, **variables):
            process = await Process.start(tmp_path, "--upstream", model.url, *arguments, **variables)
            stack.push_async_callback(process.kill)
            return process

        yield start
