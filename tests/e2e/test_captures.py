"""Real clients echo replies in their own ways. Each request must arrive whole, and be stored once."""

import json
from pathlib import Path

import pytest
from aiohttp import web

from tests.support.strictness import INSTRUCTIONS

CAPTURES = {
    file.stem: list(map(json.loads, file.read_text().splitlines()))
    for file in sorted((Path(__file__).parents[1] / "captures").glob("*.jsonl"))
}


def captured(path):
    return [name for name, exchanges in CAPTURES.items() if exchanges[0]["path"].endswith(path)]


async def play(exchange, proxy, model, id="c"):
    """What the upstream served, and what the client got."""
    model.alternation, reply = False, exchange["reply"]
    served = reply["sse"].encode() if "sse" in reply else json.dumps(reply["body"]).encode()
    kind = "text/event-stream" if "sse" in reply else "application/json"
    model.script.append(web.Response(body=served, status=reply["status"], content_type=kind))
    got = await proxy.send("POST", exchange["path"], json.dumps(exchange["body"]), id=id, headers=exchange["headers"])
    assert got.status == reply["status"]
    return served, got.raw


@pytest.mark.parametrize("name", captured("/chat/completions"))
async def test_chat_is_forwarded_unchanged_and_stored_once(name, proxy, model):
    for exchange in CAPTURES[name]:
        served, got = await play(exchange, proxy, model)
        asked = {"stream_options": {"include_usage": True}} if (body := exchange["body"]).get("stream") else {}
        assert (got, model.last.body) == (served, {**body, **asked})

    sent = [message for message in body["messages"] if message["role"] not in INSTRUCTIONS]
    history = await proxy.history()
    assert [message["role"] for message in history] == [message["role"] for message in sent] + ["assistant"]
    assert len((await proxy.api()).json["branches"]) == 1
    assert history[3]["tool_calls"][0]["extra_content"] == {"google": {"thought_signature": "U0lHLTE="}}
    assert history[3]["reasoning_content"] == "Two lookups needed."


@pytest.mark.parametrize("name", captured("/messages"))
async def test_messages_are_forwarded_unchanged_and_stored_once(name, proxy, model):
    for exchange in CAPTURES[name]:
        served, got = await play(exchange, proxy, model)
        assert (got, model.last.body) == (served, exchange["body"])
    details = (await proxy.api()).json
    assert (details["messages"], len(details["branches"])) == (len(exchange["body"]["messages"]) + 1, 1)


@pytest.mark.parametrize("id", ["c", None])
@pytest.mark.parametrize("name", captured("/responses"))
async def test_responses_arrive_whole_and_are_stored_once(name, proxy, model, id):
    known, behind = {}, {None: []}  # Items by id, and all that stands behind each response.
    for exchange in CAPTURES[name]:
        body, reply = dict(exchange["body"]), exchange["reply"]["body"]
        previous = body.pop("previous_response_id", None)
        served, got = await play(exchange, proxy, model, id)
        whole = behind[previous] + [known[i["id"]] if i.get("type") == "item_reference" else i for i in body["input"]]
        assert model.last.body == {**body, "input": whole}
        if exchange["reply"]["status"] == 200:
            assert json.loads(got) == {**reply, "previous_response_id": previous} if previous else got == served
            known |= {item["id"]: item for item in reply["output"]}
            behind[reply["id"]] = whole + reply["output"]

    stored = [(await proxy.api(each)).json for each in await proxy.listed()]
    expected = [] if body.get("store") is False and not id else [(8, 1)]
    assert [(details["turns"], len(details["branches"])) for details in stored] == expected
