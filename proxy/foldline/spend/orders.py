"""A model call that is about to be paid for, and what can be said of its cost beforehand."""

import functools
import re

from msgspec import Struct

from foldline.errors import CallerError, malformed
from foldline.spend.prices import Manner
from foldline.upstream.routes import Route
from foldline.wire.dialect import Dialect, Request
from foldline.wire.jsontext import loads

# Tools that the client runs itself. Any other is the provider's, and may bill for its own work and for what it reads.
_CLIENT_TOOL = re.compile(
    r"None|function|custom|namespace|local_shell|apply_patch|(computer|bash|text_editor|memory).*"
)
_HOSTED_FIELDS = frozenset(
    ("web_search_options", "mcp_servers", "container", "prompt", "prediction", "best_of", "context_management")
)
_MANNER_FIELDS = frozenset(("service_tier", "modalities"))
_CACHE_LIFE = re.compile(rb'"ttl"\s*:\s*"(\d+)h"')
USUAL_MANNER = Manner()


class Payer(Struct, frozen=True):
    owner: str
    user: str | None = None
    conversation: str | None = None
    named: bool = True  # The client chose the conversation's id, or carries it on.


class Order(Struct, frozen=True):
    payer: Payer
    purpose: str
    route: Route
    dialect: Dialect
    request: Request  # For its fields; its messages may be more than `body` holds.
    body: bytes
    prompt_tokens: int  # By our count.
    window: int | None = None
    has_media: bool = False


def manner_of(order: Order, has_lives: bool) -> Manner:
    """`has_lives` says whether the model's cache costs more for a longer life, and so is worth a search."""
    fields = order.request.fields
    hours = max(map(int, _CACHE_LIFE.findall(order.body)), default=0) if has_lives else 0
    if not (hours or order.has_media or not _MANNER_FIELDS.isdisjoint(fields)):
        return USUAL_MANNER
    tier = loads(fields.get("service_tier", b"null"))
    audio = b"audio" in bytes(fields.get("modalities", b"")) or (order.has_media and b'_audio"' in order.body)
    return Manner(tier[:20] if isinstance(tier, str) else "", f"{hours}hr" if hours else "", audio)


def check_bounded(order: Order) -> None:
    fields = order.request.fields
    if "n" in fields and loads(fields["n"]) not in (None, order.request.choices):  # A lenient server reads "4" as 4.
        raise malformed("n", "must be a whole number, 1 or more")
    hosted = [name for name in _HOSTED_FIELDS.intersection(fields) if _bills(name, bytes(fields[name]))]
    hosted += _hosted_tools(bytes(fields["tools"])) if "tools" in fields else ()
    if hosted or "search" in order.route.model:
        what = hosted[0] if hosted else order.route.model
        message = f"Under a spend cap, {what[:80]!r} is refused: the provider bills for work that cannot be bounded."
        raise CallerError(message, code="cost_unbounded", status=403)


def _bills(name: str, text: bytes) -> bool:
    """Clearing old context is free; having the provider compact it is a model call of its own."""
    return "compact" in str(loads(text)) if name == "context_management" else loads(text) not in (None, [])


@functools.lru_cache(64)
def _hosted_tools(text: bytes) -> tuple[str, ...]:
    tools = loads(text)
    kinds = [str(tool.get("type")) for tool in tools if isinstance(tool, dict)] if isinstance(tools, list) else []
    return tuple(kind for kind in kinds if not _CLIENT_TOOL.fullmatch(kind))
