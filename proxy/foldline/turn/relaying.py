"""Hands an upstream's reply to the client as it was served. Only the end of it waits for the turn to be stored."""

import asyncio

from foldline.errors import RequestError
from foldline.tasks import off_loop
from foldline.turn.charging import Cashier
from foldline.turn.saving import Saver
from foldline.turn.turn import Sink, Turn, report_headers
from foldline.upstream.calls import Headers, Response, broken_off, read_all
from foldline.wire.dialect import StreamReader, Usage
from foldline.wire.jsontext import dumps


async def relay(turn: Turn, response: Response, saver: Saver, cashier: Cashier, sink: Sink) -> None:
    try:
        if response.status == 200 and response.is_stream:
            await _relay_stream(turn, response, saver, cashier, sink)
        else:
            await _relay_body(turn, response, saver, cashier, sink)
    finally:
        response.close()


async def relay_count(turn: Turn, response: Response | None, sink: Sink) -> None:
    """The upstream's count or, where it gives none, our own."""
    headers = report_headers(turn.report)
    if response:
        sink.send(response.status, response.headers + headers, await read_all(response))
    else:
        kind = {"object": "response.input_tokens"} if turn.ask.request.stateful else {}
        body = dumps({**kind, "input_tokens": turn.report.prompt_tokens})
        sink.send(200, [("Content-Type", "application/json"), *headers], body)


def replay(turn: Turn, sink: Sink) -> None:
    """Answer a retry from the history."""
    assert turn.replay
    answer, request = turn.replay, turn.ask.request
    messages = turn.frame.tree.reply_of(answer)
    kind = ("Content-Type", "text/event-stream" if request.stream else "application/json")
    headers = [kind, ("X-Foldline-Replayed", "true"), *report_headers(answer.report)]
    sink.note(replayed=True, turn=answer.report.turn)
    sink.send(200, headers, turn.ask.dialect.replay(request, answer.envelope, messages))


async def _relay_body(turn: Turn, response: Response, saver: Saver, cashier: Cashier, sink: Sink) -> None:
    body, stored = await read_all(response), not turn.store_error
    if response.status == 200:
        body = turn.ask.dialect.restored(turn.ask.request, body)
        reply = await off_loop(len(body) // 8, lambda: turn.ask.dialect.read_reply(body, turn.prefill))
        charging = cashier.charge_whole(turn, reply)
        stored = await saver.save(turn, reply)
        if charging and not charging.done():
            await asyncio.shield(charging)
        _note(sink, reply.usage if reply else None, stored)
    sink.send(response.status, response.headers + _headers(turn, stored), body)


async def _relay_stream(turn: Turn, response: Response, saver: Saver, cashier: Cashier, sink: Sink) -> None:
    request, dialect = turn.ask.request, turn.ask.dialect
    reader = dialect.read_stream(request, turn.prefill, hide_usage=turn.asked_usage)
    await sink.begin(200, response.headers + _headers(turn, not turn.store_error))
    try:
        await _pump(turn, response, reader, saver, sink)
    except (asyncio.CancelledError, ConnectionError):
        saver.save_interrupted(turn, None if reader.failed else reader.delivered_text())
        raise
    except RequestError as error:
        sink.note(error=error.code)
        await sink.write(dialect.error_event(error))
    finally:
        charging = cashier.charge(turn, reader.usage, None if reader.finished and reader.usage else reader.reply())
    if charging:
        await asyncio.shield(charging)


def _headers(turn: Turn, stored: bool) -> Headers:
    lowered = [("X-Foldline-Reply-Limit", str(turn.lowered_limit))] if turn.lowered_limit else []
    return report_headers(turn.report, stored) + lowered


async def _pump(turn: Turn, response: Response, reader: StreamReader, saver: Saver, sink: Sink) -> None:
    stored, stored_usage = False, None
    while True:
        try:
            data = await response.read()
        except RequestError:
            if not (reader.finished or reader.failed):
                raise
            data = b""  # The client already has its reply, or its error.
        events = reader.feed(data)
        if events.early:
            await sink.write(events.early)
        if events.finishing:
            stored, stored_usage = await saver.save(turn, reader.reply()), reader.usage
            await sink.write(events.finishing)
        if not data:
            break
    if reader.failed:
        sink.note(error="upstream_error_event")
    elif not reader.finished:
        raise broken_off()
    elif reader.amended and turn.saved_tip:
        turn.replaces = turn.saved_tip
        stored = await saver.save(turn, reader.reply())
    elif reader.usage != stored_usage:
        saver.correct(turn, reader.usage)
    _note(sink, reader.usage, stored)


def _note(sink: Sink, usage: Usage | None, stored: bool) -> None:
    if usage:
        sink.note(
            reported_tokens=usage.prompt_tokens, cached_tokens=usage.cached_tokens, reply_tokens=usage.reply_tokens
        )
    if not stored:
        sink.note(stored=False)
