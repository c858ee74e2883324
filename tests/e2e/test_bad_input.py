"""Bad input gets a clear error and changes nothing; odd input that providers accept goes through."""

import asyncio
import gzip
import json
import zlib

import pytest
from aiohttp import web

from tests.support.model import completion, error
from tests.support.processes import free_port
from tests.support.talk import assistant, chat, user

try:
    from compression import zstd
except ImportError:
    from backports import zstd

CHAT = "/v1/chat/completions"


def body(**fields):
    return json.dumps({"model": "m", "messages": [user("hi")], **fields}).encode()


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


MALFORMED = {
    "empty": (b"", None),
    "not JSON": (b"{nope", None),
    "an array": (b"[]", None),
    "no messages": (b'{"model": "m"}', "messages"),
    "empty messages": (body(messages=[]), "messages"),
    "text for messages": (body(messages="hi"), "messages"),
    "text for a message": (body(messages=["hi"]), "messages[0]"),
    "no role": (body(messages=[user("hi"), {"content": "x"}]), "messages[1]"),
    "bad calls": (body(messages=[user("hi"), {"role": "assistant", "tool_calls": "x"}, user("x")]), "messages[1]"),
    "no model": (body(model=None), "model"),
    "stream as text": (body(stream="yes"), "stream"),
    "bad UTF-8": (body().replace(b"hi", b"\xff"), "messages[0]"),
    "a deep message": (body(messages=[{**user("hi"), "x": nested(198)}]), "messages[0]"),
    "deep tools": (body(tools=nested(200)), "tools"),
    "a deep field": (body(metadata=nested(200)), "metadata"),
    "far too deep": (body(x=0).replace(b"0", b"[" * 100_000 + b"]" * 100_000), None),
}


@pytest.mark.parametrize("case", MALFORMED)
async def test_a_malformed_request_is_refused_by_name_and_changes_nothing(serve, model, case):
    proxy, (data, param) = await serve(), MALFORMED[case]
    await proxy.say(user("one"))
    served = await proxy.send("POST", CHAT, data, id="c")
    assert (served.status, served.error["type"], served.error["param"]) == (400, "invalid_request_error", param)
    assert (len(model.turns), len(await proxy.history())) == (1, 2)
    assert (await proxy.say(user("two")))["Turn"] == "2"


@pytest.mark.parametrize(
    "header",
    [
        ("X-Conversation-Id", "x" * 257),
        ("X-Conversation-Id", ""),
        ("X-Conversation-Id", "{{CHAT_ID}}"),
        ("X-User-Id", "undefined"),
        ("X-Foldline-History", "some"),
        ("X-Foldline-Budget", "0"),
        ("X-Foldline-Budget", "4k"),
    ],
)
async def test_a_bad_header_is_refused_by_name(serve, header):
    served = await (await serve()).say(user("one"), headers=[header])
    assert (served.status, served.error["param"]) == (400, header[0])


@pytest.mark.parametrize(
    ("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstd.compress)]
)
async def test_compressed_bodies_are_decoded_within_the_limit(serve, model, encoding, compress):
    proxy, headers = await serve(), {"Content-Encoding": encoding}
    assert (await proxy.send("POST", CHAT, compress(body()), headers=headers)).status == 200
    assert (model.last.raw, model.last.headers.get("Content-Encoding")) == (body(), None)
    bomb = await proxy.send("POST", CHAT, compress(b" " * (64 * 2**20 + 1)), headers=headers)
    assert (bomb.status, bomb.error["code"]) == (413, "request_too_large")
    assert (await proxy.send("POST", CHAT, b"not compressed", headers=headers)).status == 400


async def test_a_compressed_reply_is_relayed_with_true_headers(serve, model):
    plain = json.dumps(completion("Hi")).encode()
    model.script.append(
        web.Response(body=gzip.compress(plain), headers={"Content-Encoding": "gzip", "Set-Cookie": "a=b"})
    )
    proxy = await serve()
    served = await proxy.say(user("one"))
    assert (served.raw, served.headers.get("Content-Encoding"), served.headers.get("Set-Cookie")) == (plain, None, None)
    await proxy.say(user("two"), key="other")
    assert "Cookie" not in model.last.headers


@pytest.mark.parametrize(
    "text", ["<|endoftext|>", "half an emoji \ud83d", "\\ud83d \x00", " " * 1_200_000, "a" * 1_000_000], ids=range(5)
)
async def test_awkward_text_is_counted_stored_summarised_and_forwarded(serve, store_url, model, text):
    proxy, model.strict = await serve(store=store_url), False
    model.script.append(text[:50])
    await proxy.say(user(text))
    assert model.last.messages == [user(text)]
    await proxy.say(user("two"))
    assert model.last.messages[0] == (await proxy.history())[0] == user(text)
    assert (
        await proxy.say(user(text), assistant(text[:50]), *chat(20), user("x"), headers={"X-Foldline-Budget": "2000"})
    )["Compaction"] == "summary"
    assert len((await proxy.api()).json["branches"]) == 2


async def test_what_only_the_provider_can_judge_goes_through(serve, model):
    proxy, model.strict = await serve(), False
    odd = [user(""), assistant(""), {"role": "critic", "content": [{"type": "hologram", "x": nested(190)}]}, user(5)]
    assert (await proxy.say(*odd, temperature="warm", seed=2**70)).status == 200
    assert (model.last.messages, model.last.body["seed"]) == (odd, 2**70)


async def test_an_upstreams_error_passes_unchanged(serve, model):
    refusal = error(429, "Slow down.", code="rate_limit_exceeded")
    refusal.headers["Retry-After"] = "3"
    model.script.append(refusal)
    served = await (await serve()).say(user("one"), stream=True)
    assert (served.status, served.raw, served.headers["Retry-After"]) == (429, refusal.body, "3")


async def test_an_unreachable_upstream_is_502_and_a_silent_one_504(serve, model):
    gone = await serve(upstream=f"http://127.0.0.1:{free_port()}/v1")
    assert (await gone.say(user("one"))).status == 502
    model.script.append(lambda call: asyncio.Event().wait())
    assert (await (await serve(timeout="200ms")).say(user("one"))).status == 504
    assert await gone.history() is None
