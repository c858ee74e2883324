"""Holds back the tool calls that need a person's approval. It stands between the upstream and the pipeline's relay.

Whatever cannot be read, stored or decided is not passed on. A held reply is stored under a digest of its request, and
deleted as it is released, so one approval lets one reply through, once.
"""

import hashlib
import time
from collections.abc import AsyncIterator
from operator import itemgetter
from typing import Any

import msgspec
from msgspec.structs import replace

from foldline.agents.approvals import HELD_SPACE, Approvals, hold, status_of
from foldline.agents.declining import Decliner
from foldline.agents.records import Approval, HeldReply
from foldline.errors import PendingError, RequestError, StoreError, TakenError, UpstreamError
from foldline.settings import ApprovalsSettings
from foldline.store.interface import Cursor, Key, Store, now_ms
from foldline.store.table import new_id
from foldline.turn.charging import Cashier
from foldline.turn.forwarding import Forwarder
from foldline.turn.turn import Turn
from foldline.upstream.calls import ReadResponse, Response, broken_off, read_all
from foldline.values import wildcard
from foldline.wire import sse
from foldline.wire.dialect import Dialect, Held, Reply
from foldline.wire.jsontext import JsonError, dumps, loads
from foldline.wire.message import Call

_PING_S = 10
_CALL_MARKS = (b"_call", b"tool_use", b"\\u00")  # Any JSON that holds a call has one of these.
_decode_held = msgspec.msgpack.Decoder(HeldReply).decode


class _Case:
    """One turn at the gate."""

    def __init__(self, turn: Turn) -> None:
        self.turn, self.key = turn, _key_of(turn)
        self.cursor = Cursor()
        self.approval_ids: tuple[str, ...] = ()
        self.refused: list[Approval] = []


class ApprovalGate:
    def __init__(
        self,
        settings: ApprovalsSettings,
        store: Store,
        approvals: Approvals,
        forwarder: Forwarder,
        cashier: Cashier,
        decliner: Decliner,
    ) -> None:
        self._patterns, self._wait_s = [wildcard(name.casefold()) for name in settings.tools], settings.wait
        self._store, self._approvals, self._decliner = store, approvals, decliner
        self._forwarder, self._cashier = forwarder, cashier

    async def forward(self, turn: Turn) -> Response:
        case = _Case(turn)
        response = await self._resumed(case) or await self._forwarder.forward(turn)
        if response.status >= 400:
            return response
        if response.status == 200 and response.is_stream:
            return _Stream(response, self._stream(case, response))
        return ReadResponse(response.status, response.headers, await self._body(case, await read_all(response)))

    async def _resumed(self, case: _Case) -> Response | None:
        try:
            page = await self._store.open(case.key, Cursor())
        except StoreError:  # The model's reply may need no approval.
            return None
        if not page.entries:
            return None
        held, ask = _decode_held(page.entries[0]), case.turn.ask
        case.cursor, case.approval_ids, case.turn.is_held = page.cursor, held.approvals, True
        kind = "text/event-stream" if ask.request.stream else "application/json"
        body = ask.dialect.replay(ask.request, held.envelope, held.messages)
        return ReadResponse(200, [("Content-Type", kind)], body, ask.request.stream)

    async def _body(self, case: _Case, body: bytes) -> bytes:
        dialect = case.turn.ask.dialect
        if not (calls := self._gated(_calls_in(dialect, body))):
            return body
        await self._hold(case, calls, reply := dialect.read_reply(body))
        async for _ in self._waiting(case):
            pass
        if reply and case.refused:
            return dumps(dialect.without_calls(loads(body), await self._decliner.text(case.turn, reply, case.refused)))
        return body

    async def _stream(self, case: _Case, response: Response) -> AsyncIterator[bytes]:
        """Events pass until the first call of any name. From there they wait for the end of the reply."""
        ask, splitter, sent, spoke_at = case.turn.ask, sse.Splitter(), 0, time.monotonic()
        dialect, reader = ask.dialect, ask.dialect.read_stream(ask.request, None, hide_usage=False)
        held, shown = list[tuple[bytes, bytes]](), list[Call]()
        data = b"?"
        while data:
            try:
                data = await response.read()
            except RequestError:
                if not reader.finished:
                    raise
                data = b""
            passing = list[tuple[bytes, bytes]]()
            for event in splitter.feed(data):
                shown += _calls_in(dialect, event[1])
                reader.feed(event[0])
                (held if shown or reader.finished else passing).append(event)  # Some servers send calls after that.
            if passing or (shown and time.monotonic() > spoke_at + _PING_S):
                sent, spoke_at = sent + len(passing), time.monotonic()
                yield b"".join([event for event, _ in passing]) or dialect.ping
        reader.feed(b"")
        if not shown:
            yield b"".join([event for event, _ in held])
            return
        reply = reader.reply()
        if reader.failed or not (reader.finished and reply):
            self._cashier.charge(case.turn, reader.usage, reply)
            raise broken_off()

        served = loads(dialect.replay(replace(ask.request, stream=False), reply.envelope, reply.messages))
        calls = self._gated(dialect.calls_in(served))
        if not all(any(piece.name in call.name for call in calls) for piece in self._gated(shown)):
            raise _unreadable()  # Its events show a call that its whole does not.
        if calls:
            await self._hold(case, calls, reply)
            async for _ in self._waiting(case):
                yield dialect.ping
        if case.refused:
            text, events = await self._decliner.text(case.turn, reply, case.refused), [_object(e[1]) for e in held]
            yield dialect.ending(ask.request, served, text, Held(sent, events))
        else:
            yield b"".join([event for event, _ in held])

    def _gated(self, calls: list[Call]) -> list[Call]:
        return [call for call in calls if any(each.fullmatch(call.name.strip().casefold()) for each in self._patterns)]

    async def _hold(self, case: _Case, calls: list[Call], reply: Reply | None) -> None:
        turn, ask = case.turn, case.turn.ask
        self._cashier.charge_whole(turn, reply)
        if reply is None:
            raise _unreadable()
        if case.approval_ids:
            return
        turn.is_held, user = True, turn.frame.patron.payer.user
        where = (None, None if ask.unnamed else ask.conversation_id, user, case.key.name)
        approvals = [Approval(new_id("approval"), "tool_call", now_ms(), c.name, c.arguments, *where) for c in calls]
        case.approval_ids = tuple(approval.id for approval in approvals)
        await self._approvals.open(ask.owner, approvals)
        held = msgspec.msgpack.encode(HeldReply(case.approval_ids, reply.envelope, tuple(reply.messages)))
        case.cursor = await hold(self._store, case.key, held)
        for approval in approvals:
            self._approvals.announce(ask.owner, approval)

    async def _waiting(self, case: _Case) -> AsyncIterator[None]:
        """It yields whenever a stream needs a ping, and ends once the reply is this request's to release or decline."""
        owner, deadline = case.key.owner, time.monotonic() + self._wait_s
        while not (
            found := await self._approvals.wait(owner, case.approval_ids, min(time.monotonic() + _PING_S, deadline))
        ):
            if time.monotonic() >= deadline:
                undecided = await self._approvals.listed(owner, "pending", None)
                raise PendingError(
                    [row.id for _, row in reversed(undecided) if row.id in case.approval_ids] or list(case.approval_ids)
                )
            yield
        if case.cursor.length and not await self._store.delete(case.key, case.cursor):
            raise TakenError
        case.turn.is_held = False
        case.refused = [approval for approval in found if status_of(approval) not in ("approved", "pending")]
        if case.refused:
            await self._approvals.cancel(owner, found)


class _Stream:
    status = 200
    is_stream = True

    def __init__(self, inner: Response, pieces: AsyncIterator[bytes]) -> None:
        self.headers, self._inner, self._pieces = inner.headers, inner, pieces

    async def read(self) -> bytes:
        return await anext(self._pieces, b"")

    def close(self) -> None:
        self._inner.close()


def _key_of(turn: Turn) -> Key:
    """The same for the same request at the same point, whether or not it streams."""
    ask = turn.ask
    named = None if ask.minted or ask.unnamed else ask.conversation_id
    digest = hashlib.sha256(dumps((ask.dialect.name, named, ask.user, turn.reading.path.tip.hex())))
    for name, text in sorted(ask.request.options.items(), key=itemgetter(0)):
        digest.update(b"%b%b" % (dumps(name), text))
    digest.update(b"".join(ask.request.instructions))
    return Key(HELD_SPACE, ask.owner, digest.hexdigest())


def _calls_in(dialect: Dialect, text: bytes) -> list[Call]:
    if not any(mark in text for mark in _CALL_MARKS):
        return []
    try:
        return dialect.calls_in(value) if isinstance(value := loads(text), dict) else []
    except JsonError:
        raise _unreadable() from None


def _object(payload: bytes) -> dict[str, Any]:
    try:
        return value if isinstance(value := loads(payload), dict) else {}
    except JsonError:
        return {}


def _unreadable() -> UpstreamError:
    message = "The upstream's reply could not be checked for calls that need approval, so it was withheld."
    return UpstreamError(message, code="upstream_invalid")
