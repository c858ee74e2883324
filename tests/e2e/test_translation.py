"""A route that does not speak the client's API gets one that it does."""

import itertools

import pytest

from tests.support.apis import APIS
from tests.support.model import error, event, streamed
from tests.support.talk import assistant, calls, result, user, words

SCHEMA = {"type": "object", "properties": {}}
TOOLS = {
    "chat": {"type": "function", "function": {"name": "look", "parameters": SCHEMA}},
    "responses": {"type": "function", "name": "look", "parameters": SCHEMA},
    "messages": {"name": "look", "input_schema": SCHEMA},
}


@pytest.fixture
def speaking(serve, model):
    def start(api, **values):
        model.speaks = [api]
        return serve(models=[{"name": "m", "speaks": [api]}], **values)

    return start


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("client", "server"), list(itertools.permutations(APIS, 2)))
async def test_a_tool_using_conversation_is_translated_and_summarised(speaking, model, client, server, stream):
    proxy, api = await speaking(server, budget=1200), APIS[client]
    for turn in range(20):
        new = result(f"c{turn - 1}", words(100, turn)) if turn % 2 else user(words(100, turn))
        model.script.append(assistant(f"Reply {turn}: {words(80)}") if turn % 2 else calls(f"c{turn}"))
        body = {**api.request("Be brief.", api.written([new])), "tools": [TOOLS[client]], "stream": stream}
        served = await proxy.post(api, body, id="c", key="mine")
        assert served.status == 200, served.raw
    assert ("Reply 19:" in str(api.replied(served)), served["Compaction"], served["Turn"]) == (True, "summary", "20")
    assert [message["role"] for message in model.last.messages[-3:]] == ["user", "assistant", "tool"]
    assert all("mine" in str(call.headers) for call in model.turns + model.summaries)


async def test_responses_from_a_server_that_repeats_its_ids_stay_apart(speaking, model):
    proxy, api = await speaking("chat"), APIS["responses"]
    openings = [[{"role": "developer", "content": "B."}, user("one")], "other"]
    first, _ = [(await proxy.post(api, {"input": opening})).json for opening in openings]
    await proxy.post(api, {"input": "two", "instructions": "A.", "previous_response_id": first["id"]})
    assert [message["content"] for message in model.last.messages] == ["A.\n\nB.", "one", "Reply 1.", "two"]


@pytest.mark.parametrize("server", ["chat", "responses"])
async def test_a_text_document_arrives_and_stop_sequences_change_no_endpoint(speaking, model, server):
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "The will."}}
    body = {"max_tokens": 99, "stop_sequences": ["END"], "messages": [user([document])]}
    assert (await (await speaking(server)).post(APIS["messages"], body)).status == 200
    assert model.last.text == "The will."


@pytest.mark.parametrize("client", ["responses", "messages"])
async def test_what_cannot_be_translated_is_the_callers_fault(speaking, client):
    api = APIS[client]
    assert (await (await speaking("chat")).post(api, {**api.request("", [user("hi")]), "tools": [None]})).status == 400


@pytest.mark.parametrize("client", ["responses", "messages"])
async def test_failures_come_in_the_clients_shape_and_store_nothing(speaking, model, client, monkeypatch):
    monkeypatch.setenv("HOSTED_VLLM_API_KEY", "from-the-environment")
    proxy, api = await speaking("chat"), APIS[client]
    body = {
        **api.request("", api.written([user("one")])),
        "api_base": f"{model.origin}/elsewhere",
        "mock_response": "no",
    }
    model.script.extend([error(429, "Slow down."), streamed(event({"role": "assistant", "content": "Hel"}))])
    refused = await proxy.post(api, body, id="c", key=None)
    assert (refused.status, "Slow down." in refused.error["message"], len(model.turns)) == (429, True, 1)
    assert (await proxy.post(api, {**body, "stream": True}, id="c", key=None)).events[-1]["type"] == "error"
    assert (await proxy.history(key=None), "environment" in str(model.last.headers)) == (None, False)


@pytest.mark.parametrize("client", ["responses", "messages"])
async def test_a_litellm_route_serves_every_api_and_marks_the_cache_for_claude(serve, model, client):
    target = {"model": "anthropic/claude-sonnet-4-5", "api_key": "provider", "api_base": model.origin}
    proxy, api = await serve(models=[{"name": "m", "litellm": target}]), APIS[client]
    for stream in (False, True):
        served = await proxy.post(
            api, {**api.request("Be brief.", api.written([user("hi")])), "stream": stream}, id="c"
        )
        assert "Reply" in str(api.replied(served))
    assert (len(model.last.messages), model.last.raw.count(b"cache_control")) == (4, 3)
