"""Prometheus metrics. Every label comes from a fixed set or from the settings, never from a request's text."""

import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

_SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # With workers it is set before prometheus_client is imported.

_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 5, 15, 60, 300)


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        # Counting in a run takes a fraction of the time. A worker cannot wait, as another may get the scrape.
        self._batch = 1 if _SHARED_FOLDER in os.environ else 128
        self._waiting: list[tuple[Callable[..., None], tuple[object, ...]]] = []

        def counter(name: str, about: str, *labels: str) -> Any:
            return functools.cache(Counter(f"foldline_{name}", about, labels, registry=self._registry).labels)

        self._requests = counter("requests", "Requests, by how they ended.", "endpoint", "status")
        self._events = counter(
            "turn_events", "Turns that compacted, waited, fell back, recalled or went unstored.", "event"
        )
        self.provider_failures = counter("provider_failures", "Providers that raised or hung.", "provider")
        self._tokens = counter("tokens", "Tokens that upstreams were paid for.", "team", "purpose", "kind")
        self._dollars = counter("spend_dollars", "What model calls cost.", "team", "purpose")
        seconds = Histogram(
            "foldline_request_seconds",
            "Time to a reply's end.",
            ["endpoint"],
            registry=self._registry,
            buckets=_SECONDS,
        )
        self._seconds = functools.cache(seconds.labels)

    def request(self, endpoint: str, status: int, seconds: float, notes: Mapping[str, Any]) -> None:
        self._enter(self._count_request, endpoint, status, seconds, notes)

    def charge(self, team: str, purpose: str, dollars: float, prompt_tokens: int, reply_tokens: int) -> None:
        self._enter(self._count_charge, team, purpose, dollars, prompt_tokens, reply_tokens)

    def _enter(self, count: Callable[..., None], *figures: object) -> None:
        self._waiting.append((count, figures))
        if len(self._waiting) >= self._batch:
            self._count_waiting()

    def _count_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        for count, figures in waiting:
            count(*figures)

    def _count_request(self, endpoint: str, status: int, seconds: float, notes: Mapping[str, Any]) -> None:
        self._requests(endpoint, status).inc()
        self._seconds(endpoint).observe(seconds)
        if notes.get("compaction", "none") != "none" or "stored" in notes:
            events = {name: notes.get(name) for name in ("compacted", "waited_for_summary")}
            events |= {"fallback": notes.get("compaction") == "fallback", "unstored": "stored" in notes}
            for event, happened in (events | {"recalled": notes.get("recalled_tokens")}).items():
                if happened:
                    self._events(event).inc()

    def _count_charge(self, team: str, purpose: str, dollars: float, prompt_tokens: int, reply_tokens: int) -> None:
        self._dollars(team, purpose).inc(dollars)
        self._tokens(team, purpose, "prompt").inc(prompt_tokens)
        self._tokens(team, purpose, "reply").inc(reply_tokens)

    def text(self) -> bytes:
        self._count_waiting()
        if _SHARED_FOLDER not in os.environ:
            return generate_latest(self._registry)
        every_worker = CollectorRegistry()
        MultiProcessCollector(every_worker)  # type: ignore[no-untyped-call]
        return generate_latest(every_worker)
