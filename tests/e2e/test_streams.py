import asyncio
import json

import pytest

from tests.support.model import BREAK, DONE, error, event, held, streamed
from tests.support.talk import assistant, calls, until, user

HELLO, STOP = event({"role": "assistant", "content": "Hello"}), event(finish="stop")
USAGE = event(usage={"prompt_tokens": 8, "completion_tokens": 1})


def call_delta(arguments, **fields):
    return event({"tool_calls": [{"function": {"arguments": arguments}, **fields}]})


async def test_events_arrive_as_they_are_served_and_the_turn_is_stored_before_the_last(proxy, model):
    more, end = asyncio.Event(), asyncio.Event()
    model.script.append(streamed(b": ping\n\n", HELLO, more, STOP, end, DONE))
    async with proxy.open(user("one"), stream=True) as response:
        assert await response.content.readuntil(HELLO) == b": ping\n\n" + HELLO
        assert await proxy.history() is None
        more.set()
        await response.content.readuntil(STOP)
        assert await proxy.history() == [user("one"), assistant("Hello")]
        end.set()
        assert await response.read() == DONE


@pytest.mark.parametrize("asked", [False, True])
async def test_usage_is_requested_and_shown_only_to_a_client_that_asked(proxy, model, asked):
    model.script.append(streamed(HELLO, STOP, USAGE, DONE))
    served = await proxy.say(user("one"), stream=True, **({"stream_options": {"include_usage": True}} if asked else {}))
    assert model.last.body["stream_options"] == {"include_usage": True}
    assert served.raw == HELLO + STOP + (USAGE if asked else b"") + DONE


async def test_a_server_that_refuses_stream_options_is_asked_without(proxy, model):
    model.answer = lambda call: error(422, "stream_options: not permitted") if "stream_options" in call.body else "Hi"
    assert [(await proxy.say(user(text), stream=True)).status for text in ("one", "two")] == [200, 200]
    assert len(model.turns) == 3


async def test_unicode_separators_and_crlf_survive_any_split(proxy, model):
    whole = (event({"content": "a\u2028b\x85é"}) + STOP + DONE).replace(b"\n", b"\r\n")
    model.script.append(streamed(*(whole[at : at + 1] for at in range(len(whole)))))
    assert (await proxy.say(user("one"), stream=True)).raw == whole
    assert (await proxy.history())[1] == assistant("a\u2028b\x85é")


@pytest.mark.parametrize("index", [{}, {"index": 0}])
async def test_a_new_id_starts_a_new_call_whatever_its_index(proxy, model, index):
    def opening(id):
        return event(
            {"tool_calls": [{"id": id, "type": "function", "function": {"name": "look", "arguments": "{"}, **index}]}
        )

    steps = [opening("a"), call_delta("}", **index), opening("b"), call_delta("}", **index), event(finish="tool_calls")]
    model.script.append(streamed(*steps, DONE))
    await proxy.say(user("one"), stream=True)
    assert (await proxy.history())[1] == calls("a", "b")


async def test_an_error_inside_a_stream_is_relayed_and_nothing_is_kept(proxy, model):
    failure = b'data: {"error": {"message": "overloaded"}}\n\n'
    model.script.append(streamed(HELLO, failure))
    assert (await proxy.say(user("one"), stream=True)).raw == HELLO + failure
    assert await proxy.history() is None


@pytest.mark.parametrize("ending", [[BREAK], [], [b'data: {"choi', BREAK], [b'data: {"choi']])
async def test_an_upstream_that_breaks_off_gives_an_error_event_and_nothing_is_kept(proxy, model, ending):
    model.script.append(streamed(HELLO, *ending))
    served = await proxy.say(user("one"), stream=True)
    assert served.events[-1]["error"]["code"] == "upstream_broke_off"
    assert await proxy.history() is None


@pytest.mark.parametrize("ending", [[STOP], [DONE], [STOP, BREAK]])
async def test_either_mark_of_the_end_completes_a_reply(proxy, model, ending):
    model.script.append(streamed(HELLO, *ending))
    assert b"error" not in (await proxy.say(user("one"), stream=True)).raw
    assert await proxy.history() == [user("one"), assistant("Hello")]


async def test_text_that_follows_a_finish_reason_is_kept_too(proxy, model):
    model.script.append(streamed(HELLO, STOP, more := asyncio.Event(), event({"content": " again"}, "stop"), DONE))
    async with proxy.open(user("one"), stream=True) as response:
        await response.content.readuntil(STOP)
        more.set()
        await response.read()
    assert await proxy.history() == [user("one"), assistant("Hello again")]
    assert len((await proxy.api()).json["branches"]) == 1


async def test_with_several_choices_the_first_is_kept(proxy, model):
    second = event({"content": "Other"}, index=1), event(finish="stop", index=1)
    model.script.append(streamed(*second, HELLO, STOP, DONE))
    await proxy.say(user("one"), stream=True, n=2)
    assert await proxy.history() == [user("one"), assistant("Hello")]


@pytest.mark.parametrize("stream", [False, True])
async def test_leaving_before_the_first_token_cancels_the_call_and_frees_the_conversation(proxy, model, stream):
    model.script.append(held(asyncio.Event()))
    leaving = asyncio.create_task(proxy.say(user("one"), stream=stream))
    await until(lambda: model.turns)
    leaving.cancel()
    await until(lambda: model.turns[0].cancelled)
    async with asyncio.timeout(5):  # Shorter than a lease takes to lapse.
        await proxy.say(user("two"))
    assert model.last.messages == [user("two")]


async def leave_midway(proxy, model, **options):
    half_call = event({"tool_calls": [{"index": 0, "id": "a", "function": {"name": "look", "arguments": '{"ci'}}]})
    model.script.append(streamed(HELLO, half_call, asyncio.Event()))
    async with proxy.open(user("one"), stream=True, **options) as response:
        await response.content.readuntil(half_call)
    await until(lambda: model.turns[0].cancelled)


async def test_leaving_midway_keeps_the_delivered_text_but_no_half_call(proxy, model):
    await leave_midway(proxy, model)
    await proxy.say(user("two"))
    assert model.last.messages == [user("one"), assistant("Hello"), user("two")]
    rows = (await proxy.api(rest="/messages")).json["data"]
    assert [row["interrupted"] for row in rows] == [False, True, False, False]


@pytest.mark.parametrize("retry", [{"x-stainless-retry-count": "1"}, {"Idempotency-Key": "i"}])
async def test_a_retry_replaces_an_interrupted_reply(proxy, model, retry):
    await leave_midway(proxy, model, headers={"Idempotency-Key": retry.get("Idempotency-Key")})
    await proxy.say(user("one"), stream=True, headers=retry)
    assert await proxy.history() == [user("one"), assistant("Reply 2.")]
    assert len((await proxy.api()).json["branches"]) == 1


async def test_an_event_of_megabytes_is_relayed(proxy, model):
    text = "word " * 400_000
    model.script.append(streamed(event({"content": text}), STOP, DONE))
    assert (await proxy.say(user("one"), stream=True)).events[0]["choices"][0]["delta"]["content"] == text


async def test_a_stream_that_goes_silent_ends_with_an_error_event(serve, model):
    proxy = await serve(timeout="200ms")
    model.script.append(streamed(HELLO, asyncio.Event()))
    served = await proxy.say(user("one"), stream=True)
    assert json.dumps(served.events[-1]).count("upstream_timeout") == 1


async def test_hundreds_of_streams_are_open_at_once(proxy, model):
    model.answer = lambda call: streamed(HELLO, gate, STOP, DONE)
    gate = asyncio.Event()
    streams = asyncio.gather(*(proxy.say(user("one"), id=f"c{n}", stream=True) for n in range(150)))
    await until(lambda: len(model.turns) == 150)
    gate.set()
    assert {served.raw for served in await streams} == {HELLO + STOP + DONE}
    assert len(await proxy.listed("?limit=1000")) == 150
