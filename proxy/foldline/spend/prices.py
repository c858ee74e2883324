"""What a call costs, and the most that it can, from a row of litellm's table or the `price` setting."""

import functools
import math
import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from foldline.settings import PriceSettings
from foldline.wire.dialect import Usage

NANOS_A_DOLLAR = 10**9

_INPUT, _OUTPUT = "input_cost_per_token", "output_cost_per_token"
_READ, _WRITE = "cache_read_input_token_cost", "cache_creation_input_token_cost"
_THRESHOLD = re.compile(rf"{_INPUT}_above_(\d+)k_tokens")


class Manner(Struct, frozen=True):
    """What in a request, beside its size, changes its price."""

    service_tier: str = ""
    cache_life: str = ""  # As the table names it, such as 1hr.
    audio: bool = False


class Rates(Struct, frozen=True):
    """For a token."""

    input: float
    output: float
    cached_input: float
    cache_write: float
    audio_input: float
    audio_output: float

    def of(self, usage: Usage) -> int:
        fresh = max(usage.prompt_tokens - usage.cached_tokens - usage.written_tokens - usage.audio_tokens, 0)
        prompt = fresh * self.input + usage.cached_tokens * self.cached_input + usage.written_tokens * self.cache_write
        audio = usage.audio_tokens * self.audio_input + usage.reply_audio_tokens * (self.audio_output - self.output)
        return round(prompt + audio + usage.reply_tokens * self.output)


class Price:
    def __init__(self, row: Mapping[str, Any]) -> None:
        tiers = sorted(row.get("tiered_pricing") or (), key=lambda tier: tier.get("range", [0])[0])
        above = sorted(int(found[1]) for name in row if (found := _THRESHOLD.fullmatch(name)))
        # Past each size of prompt: the fields to read, and their names' ending.
        self._steps = [(0, {**row, **(tiers[0] if tiers else {})}, "")]
        self._steps += [(tier.get("range", [0])[0], {**row, **tier}, "") for tier in tiers[1:]]
        self._steps += [(size * 1000, dict(row), f"_above_{size}k_tokens") for size in above if not tiers]
        self.has_cache_lives = any(name.endswith("hr") for name in row)
        self._rates = functools.lru_cache(64)(self._work_out)

    @classmethod
    def listed(cls, row: Mapping[str, Any] | None) -> "Price | None":
        """None where the table has no price by the token, which is not to say that it is free."""
        price = cls(row) if row else None
        return price if price and {_INPUT, _OUTPUT} <= price._steps[0][1].keys() else None

    @classmethod
    def stated(cls, price: PriceSettings) -> "Price":
        given = {_INPUT: price.input, _OUTPUT: price.output, _READ: price.cached_input, _WRITE: price.cache_write}
        return cls({name: dollars / 10**6 for name, dollars in given.items() if dollars is not None})

    def rates(self, prompt_tokens: int, manner: Manner) -> Rates:
        step = len(self._steps) - 1
        while step and prompt_tokens <= self._steps[step][0]:
            step -= 1
        return self._rates(step, manner)

    def most(self, prompt_tokens: int, manner: Manner) -> tuple[int, float]:
        """The most for a prompt of up to this size, and for each token of its reply."""
        steps = [self._rates(at, manner) for at, (size, *_) in enumerate(self._steps) if not at or prompt_tokens > size]
        reading = max([max(each.input, each.cache_write, each.audio_input * manner.audio) for each in steps])
        writing = max([max(each.output, each.audio_output * manner.audio) for each in steps])
        return math.ceil(prompt_tokens * reading), writing

    def _work_out(self, step: int, manner: Manner) -> Rates:
        _, row, size = self._steps[step]
        service = f"_{manner.service_tier}" if manner.service_tier else ""

        def rate(otherwise: float, *names: str) -> float:
            found = (row.get(name + ending) for name in names for ending in (size + service, size, service, ""))
            return next((cost * NANOS_A_DOLLAR for cost in found if isinstance(cost, int | float)), otherwise)

        reading, writing = rate(0, _INPUT), rate(0, _OUTPUT)
        return Rates(
            reading,
            max(writing, rate(0, "output_cost_per_reasoning_token")),
            rate(reading, _READ, "input_cost_per_token_cache_hit"),
            rate(reading, f"{_WRITE}_above_{manner.cache_life}", _WRITE) or reading,
            rate(reading, "input_cost_per_audio_token"),
            rate(writing, "output_cost_per_audio_token"),
        )
