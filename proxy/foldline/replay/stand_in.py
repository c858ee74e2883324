"""Takes the place of every upstream: it answers with the recorded reply, and writes filler for a summary."""

from cachetools import LRUCache
from msgspec import Raw

from foldline.context.tokens import Meter
from foldline.replay.bill import Bill
from foldline.tasks import Background
from foldline.upstream.calls import ReadResponse, Response, Sender
from foldline.upstream.client import Upstreams
from foldline.upstream.routes import Route
from foldline.wire.dialect import Dialect
from foldline.wire.jsontext import dumps
from foldline.wire.message import Message

_SHORTEST_SUMMARY, _LONGEST_SUMMARY = 50, 1000
_SENTENCE, _SENTENCE_TOKENS = "These words stand in for the notes of a model", 11


class StandIn(Upstreams):
    def __init__(self, meter: Meter) -> None:
        super().__init__(Background())
        self.bill = Bill()
        self.reply = b""
        self.prompt: list[Message] = []  # The last turn's.
        self.summary_prompts: list[list[Message]] = []
        self._meter = meter
        self._measured: LRUCache[bytes, Message] = LRUCache(20_000)

    async def call(self, route: Route, sender: Sender, dialect: Dialect, body: bytes, purpose: str = "") -> Response:
        request = dialect.split_request(body)
        prompt = [self._measure(dialect, bytes(message)) for message in (*request.instructions, *request.messages)]
        schema_tokens, written, reply = sum(map(self._meter.count_schema, request.schemas.values())), 0, self.reply
        if purpose:
            tenth = sum(message.tokens for message in prompt) // 10
            written = min(max(tenth, _SHORTEST_SUMMARY), _LONGEST_SUMMARY, request.reply_limit or _LONGEST_SUMMARY)
            self.summary_prompts.append(prompt)
            lines = [f"{len(self.summary_prompts)}", *[_SENTENCE] * (written // _SENTENCE_TOKENS)]
            reply = dumps({"role": "assistant", "content": ".\n".join(lines)})
        else:
            self.prompt = prompt
        self.bill.charge(schema_tokens, prompt, written)
        return ReadResponse(200, [], dumps({"choices": [{"message": Raw(reply), "finish_reason": "stop"}]}))

    def _measure(self, dialect: Dialect, raw: bytes) -> Message:
        if raw not in self._measured:
            self._measured[raw] = self._meter.measure(dialect, raw)
        return self._measured[raw]
