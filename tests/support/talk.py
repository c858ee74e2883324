"""Messages, and a small client of a running Foldline."""

import asyncio
import json
import random
from dataclasses import dataclass
from urllib.parse import quote

import aiohttp
from yarl import URL

_WORDS = "the a red old small river house road tree stone cloud walks sees finds keeps over near under and then".split()  # noqa: SIM905


def words(tokens, seed=0):
    return " ".join(random.Random(seed).choices(_WORDS, k=tokens))


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def calls(*ids, arguments="{}", **fields):
    made = [{"id": id, "type": "function", "function": {"name": "look", "arguments": arguments}} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": made, **fields}


def result(id, text="done"):
    return {"role": "tool", "tool_call_id": id, "content": text}


def chat(turns, tokens=50):
    """A history of this many exchanges."""
    return [
        message
        for turn in range(turns)
        for message in (
            user(f"Question {turn}: {words(tokens, turn)}"),
            assistant(f"Answer {turn}: {words(tokens, -turn)}"),
        )
    ]


async def until(condition, seconds=15):
    async with asyncio.timeout(seconds):
        while not (found := await outcome if asyncio.iscoroutine(outcome := condition()) else outcome):
            await asyncio.sleep(0.01)
    return found


@dataclass
class Served:
    status: int
    headers: dict
    raw: bytes

    @property
    def json(self):
        return json.loads(self.raw)

    @property
    def message(self):
        assert self.status == 200, self.raw
        return self.json["choices"][0]["message"]

    @property
    def error(self):
        return self.json["error"]

    @property
    def events(self):
        return [json.loads(line[6:]) for line in self.raw.splitlines() if line.startswith(b"data: {")]

    def __getitem__(self, name):
        return self.headers.get(f"X-Foldline-{name}")


class Client:
    def __init__(self, origin):
        self.origin, self.url = origin, f"{origin}/v1"
        self.http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        self._sdks = []

    def sdk(self, kind, **options):
        """One that is left to the garbage collector closes its sockets' numbers in a later test's event loop."""
        self._sdks.append(kind(**{"base_url": self.url, "api_key": "k", **options}))
        return self._sdks[-1]

    async def close(self):
        for each in [self.http, *self._sdks]:
            await each.close()

    def open(self, *messages, id="c", key="k", headers=(), model="m", **fields):
        """The response as it arrives."""
        body = json.dumps({"model": model, "messages": messages, **fields})
        return self.http.post(f"{self.url}/chat/completions", data=body, headers=_headers(id, key, headers))

    async def say(self, *messages, **options):
        async with self.open(*messages, **options) as response:
            return Served(response.status, response.headers, await response.read())

    def post(self, api, body, **options):
        """A request to an API of `apis`, or to a path."""
        path = api if isinstance(api, str) else f"/v1{api.path}"
        return self.post_json(path, {"model": "m", **body}, **options)

    def post_json(self, path, body, **options):
        return self.send("POST", path, json.dumps(body), **options)

    async def send(self, method, path, data=None, id=None, key="k", headers=()):
        url = URL(self.origin + path, encoded=True)
        async with self.http.request(method, url, data=data, headers=_headers(id, key, headers)) as response:
            return Served(response.status, response.headers, await response.read())

    async def api(self, id="c", rest="", method="GET", **options):
        return await self.send(method, f"/api/conversations/{quote(id, safe='')}{rest}", **options)

    async def history(self, id="c", **options):
        served = await self.api(id, "/messages?limit=100000", **options)
        return [row["message"] for row in served.json["data"]] if served.status == 200 else None

    async def listed(self, query="", **options):
        return [row["id"] for row in (await self.send("GET", f"/api/conversations{query}", **options)).json["data"]]


def _headers(id, key, more):
    usual = {"Content-Type": "application/json", "X-Conversation-Id": id, "Authorization": key and f"Bearer {key}"}
    return {name: value for name, value in {**usual, **dict(more)}.items() if value is not None}
