"""Real clients echo replies in their own ways. Each must be forwarded as sent and stored once."""

import json
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.strictness import INSTRUCTIONS

CAPTURES = sorted((Path(__file__).parents[1] / "captures").glob("*.jsonl"))


@pytest.mark.parametrize("capture", CAPTURES, ids=lambda path: path.stem)
async def test_a_captured_conversation_is_forwarded_unchanged_and_stored_once(capture, proxy, model):
    model.alternation = False
    for exchange in map(json.loads, capture.read_text().splitlines()):
        body, reply = exchange["body"], exchange["reply"]
        served = reply["sse"].encode() if "sse" in reply else json.dumps(reply["body"]).encode()
        kind = "text/event-stream" if "sse" in reply else "application/json"
        model.script.append(web.Response(body=served, status=reply["status"], content_type=kind))

        got = await proxy.send("POST", exchange["path"], json.dumps(body), id="c", headers=exchange["headers"])

        assert (got.status, got.raw) == (reply["status"], served)
        asked = {"stream_options": {"include_usage": True}} if body.get("stream") else {}
        assert model.last.body == {**body, **asked}

    sent = [message for message in body["messages"] if message["role"] not in INSTRUCTIONS]
    history = await proxy.history()
    assert [message["role"] for message in history] == [message["role"] for message in sent] + ["assistant"]
    assert len((await proxy.api()).json["branches"]) == 1
    assert history[3]["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": "U0lHLTE="}}
    assert history[3]["reasoning_content"] == "Two lookups needed."
