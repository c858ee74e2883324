"""What a series of prompts costs, in fresh input tokens, at a provider with a prompt cache."""

from collections.abc import Iterable

from foldline.wire.message import Message

_CACHED_PRICE, _OUTPUT_PRICE = 0.1, 5
_LEAST_CACHED_TOKENS = 1024


class Bill:
    def __init__(self) -> None:
        self.tokens = 0
        self.with_cache = self.without_cache = 0.0
        self._sent: set[int] = set()

    def charge(self, schema_tokens: int, prompt: Iterable[Message], output_tokens: int = 0) -> None:
        """A prefix of whole messages is cached if it has been sent before, and is long enough."""
        prefix = tokens = schema_tokens
        cached = 0
        for message in prompt:
            prefix, tokens = hash((prefix, message.digest)), tokens + message.tokens
            if prefix in self._sent:
                cached = tokens
            self._sent.add(prefix)
        cached *= cached >= _LEAST_CACHED_TOKENS
        self.tokens += tokens
        self.without_cache += tokens + _OUTPUT_PRICE * output_tokens
        self.with_cache += tokens - (1 - _CACHED_PRICE) * cached + _OUTPUT_PRICE * output_tokens
