"""Counts what a request holds beside its messages. Instructions and schemas seldom change, so each is counted once."""

from cachetools import LRUCache
from xxhash import xxh3_128_intdigest

from foldline.context.tokens import Meter
from foldline.errors import malformed
from foldline.history.records import Instructions
from foldline.tasks import off_loop
from foldline.turn.turn import Ask
from foldline.wire.jsontext import Json, JsonError


class Overheads:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._counts: LRUCache[tuple[str, int], int] = LRUCache(10_000)

    async def of(self, ask: Ask) -> tuple[Instructions, int]:
        """The request's instructions, and the tokens of its schemas."""
        request, instruction_tokens, schema_tokens = ask.request, 0, 0
        for index, message in enumerate(request.instructions):
            instruction_tokens += await self._count(
                ask, message, f"messages[{index}]" if request.first_index else "The instructions", is_message=True
            )
        for name, schema in request.schemas.items():
            schema_tokens += await self._count(ask, schema, name, is_message=False)
        return Instructions(tuple(map(bytes, request.instructions)), instruction_tokens), schema_tokens

    async def _count(self, ask: Ask, text: Json, name: str, is_message: bool) -> int:
        key = (ask.owner, xxh3_128_intdigest(text))
        tokens = self._counts.get(key)
        if tokens is None:
            meter = self._meter
            try:
                tokens = self._counts[key] = await off_loop(
                    len(text),
                    lambda: meter.measure(ask.dialect, text).tokens if is_message else meter.count_schema(text),
                )
            except JsonError as error:
                raise malformed(name, str(error)) from None
        return tokens
