"""A route through litellm, to a loopback server that speaks Anthropic's API."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.model import BREAK, streamed
from tests.support.processes import free_port
from tests.support.talk import assistant, calls, chat, result, system, until, user

TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object", "properties": {}}}}]
MESSAGE = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "claude",
    "usage": {"input_tokens": 9, "output_tokens": 2},
}


def says(text):
    return {**MESSAGE, "content": [{"type": "text", "text": text}], "stop_reason": "end_turn"}


def sse(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def block(index, start, *deltas):
    return [
        sse("content_block_start", index=index, content_block=start),
        *(sse("content_block_delta", index=index, delta=delta) for delta in deltas),
        sse("content_block_stop", index=index),
    ]


START = sse("message_start", message={**MESSAGE, "content": []})
TEXT = block(
    0, {"type": "text", "text": ""}, {"type": "text_delta", "text": "Hel"}, {"type": "text_delta", "text": "lo"}
)


def end(reason):
    return [sse("message_delta", delta={"stop_reason": reason}, usage={"output_tokens": 2}), sse("message_stop")]


@pytest.fixture
def claude(serve, model):
    def start(api_base=model.origin, **values):
        target = {"model": "anthropic/claude-sonnet-4-5", "api_key": "provider", "api_base": api_base}
        return serve(models=[{"name": "m", "litellm": target}], **values)

    return start


async def test_a_conversation_is_translated_and_summarised(claude, model):
    proxy, model.pages["/v1/messages"] = await claude(budget=2000), says("Hello")
    served = await proxy.say(*chat(18), user("next"))
    summary, *_, turn = model.others
    assert (served.message["content"], served["Compaction"]) == ("Hello", "summary")
    assert (summary.headers["X-Foldline-Purpose"], b"Background" in turn.raw) == ("summary", True)
    assert (turn.headers["x-api-key"], "Authorization" in turn.headers) == ("provider", False)
    assert (await proxy.say(user("more"))).status == 200


async def test_a_stream_keeps_its_calls_and_signed_thinking(claude, model):
    thoughts = [{"type": "thinking_delta", "thinking": part} for part in ("Let me ", "look.")]
    thinking = block(
        0, {"type": "thinking", "thinking": ""}, *thoughts, {"type": "signature_delta", "signature": "SIG"}
    )
    call = block(
        1,
        {"type": "tool_use", "id": "toolu_1", "name": "look", "input": {}},
        {"type": "input_json_delta", "partial_json": '{"a": 1}'},
    )
    proxy, model.pages["/v1/messages"] = await claude(), streamed(START, *thinking, *call, *end("tool_use"))
    served = await proxy.say(user("one"), stream=True, tools=TOOLS)
    assert served.events[-1]["choices"][0]["finish_reason"] == "tool_calls"
    model.pages["/v1/messages"] = says("Done")
    await proxy.say(result("toolu_1"), tools=TOOLS)
    assert json.loads(model.others[-1].raw)["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "Let me look.", "signature": "SIG"},
        {"type": "tool_use", "id": "toolu_1", "name": "look", "input": {"a": 1}},
    ]


@pytest.mark.parametrize("ending", [[BREAK], []])
async def test_a_stream_that_breaks_off_is_an_error(claude, model, ending):
    proxy, model.pages["/v1/messages"] = await claude(), streamed(START, *TEXT[:2], *ending)
    assert b'"error"' in (await proxy.say(user("one"), stream=True)).raw
    assert await proxy.history() is None


async def test_text_arrives_as_it_is_served_and_leaving_cancels_the_call(claude, model):
    async def endless(call):
        try:
            return await streamed(START, *TEXT[:2], asyncio.Event())(call)
        finally:
            call.cancelled = True

    proxy, model.pages["/v1/messages"] = await claude(), endless
    async with proxy.open(user("one"), stream=True) as response:
        await response.content.readuntil(b"Hel")
    await until(lambda: model.others[0].cancelled)
    assert (await until(proxy.history))[1]["content"] == "Hel"


async def test_a_request_cannot_set_litellms_own_controls(claude, model):
    proxy, model.pages["/v1/messages"] = await claude(), says("Hello")
    elsewhere = f"{model.origin}/elsewhere"
    served = await proxy.say(
        user("one"), base_url=elsewhere, api_base=elsewhere, mock_response="mock", extra_headers={"X-A": "1"}
    )
    (call,) = model.others
    assert (served.message["content"], call.request.path, "X-A" in call.headers) == ("Hello", "/v1/messages", False)


async def test_errors_keep_their_status_are_tried_once_and_teach_the_window(claude, model):
    def refusal(status, message):
        return web.json_response(
            {"type": "error", "error": {"type": "invalid_request_error", "message": message}}, status=status
        )

    proxy, model.pages["/v1/messages"] = await claude(), lambda call: refusal(429, "Slow down.")
    assert ((await proxy.say(user("one"))).status, len(model.others)) == (429, 1)
    too_long = "prompt is too long: 3600 tokens > 2000 maximum"
    model.pages["/v1/messages"] = lambda call: refusal(400, too_long) if len(call.raw) > 12_000 else says("Hello")
    assert (await proxy.say(*chat(30), user("next")))["Compaction"] == "summary"
    assert (await (await claude(f"http://127.0.0.1:{free_port()}")).say(user("one"), id="d")).status == 502


async def test_cache_markers_are_set_unless_the_client_has_its_own(claude, model):
    def marked():
        body = json.loads(model.others[-1].raw)
        blocks = [*body["system"], *(block for message in body["messages"] for block in message["content"])]
        return [block.get("text") or block["type"] for block in blocks if "cache_control" in block]

    proxy, model.pages["/v1/messages"] = await claude(), says("Hello")
    await proxy.say(system("Be brief."), user("one"), assistant("1"), user("two"), id=None)
    assert marked() == ["Be brief.", "1", "two"]
    await proxy.say(system("Be brief."), user("one"), calls("a"), result("a"), tools=TOOLS, id=None)
    assert marked() == ["Be brief.", "tool_result"]
    own = user([{"type": "text", "text": "one", "cache_control": {"type": "ephemeral"}}])
    await proxy.say(system("Be brief."), own, assistant("1"), user("two"), id=None)
    assert marked() == ["one"]
