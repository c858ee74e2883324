"""Reads Foldline's own request headers."""

import hashlib
import re
from typing import TypeVar, get_args

from aiohttp import web

from foldline.errors import malformed
from foldline.history.conversations import minted_id
from foldline.history.records import History
from foldline.settings import RecallMode
from foldline.turn.turn import Ask
from foldline.web.callers import Caller
from foldline.wire.dialect import Dialect, Request

T = TypeVar("T", bound=str)

_LONGEST = 256
# The headers that apps send by themselves: a conversation's, and one that tells its subagents apart.
_APP_HEADERS = (
    ("x-claude-code-session-id", "x-claude-code-agent-id"),
    ("thread-id", ""),
    ("thread_id", ""),
    ("x-openwebui-chat-id", ""),
    ("x-session-id", ""),
    ("x-session-affinity", ""),
    ("x-opencode-session", ""),
)
# What a client sends when it has no value. Taken as an id, it would merge unrelated conversations.
UNFILLED = re.compile(r"|null|undefined|None|\{\{.*\}\}|\$\{.*\}")
_HISTORIES: tuple[History, ...] = get_args(History)
_RECALL_MODES: tuple[RecallMode, ...] = get_args(RecallMode)


def ask_from(http: web.Request, caller: Caller, dialect: Dialect, request: Request) -> Ask:
    headers = http.headers
    idempotency_key = text_header(http, "Idempotency-Key") or ""
    conversation_id, history = text_header(http, "X-Conversation-Id"), _choice(http, "X-Foldline-History", _HISTORIES)
    from_app, minted = False, conversation_id == "new"
    if minted:
        conversation_id = minted_id("conv", caller.owner, idempotency_key)
    elif conversation_id is None and (conversation_id := _from_app(http)):
        history, from_app = history or "full", history != "new"
    if history == "new" and conversation_id is None and not (request.stateful and request.stateful.goes_on):
        raise malformed("X-Conversation-Id", "is needed with X-Foldline-History: new")
    budget = _number(headers.get("X-Foldline-Budget"))
    if not budget and "X-Foldline-Budget" in headers:
        raise malformed("X-Foldline-Budget", "must be a whole number of tokens, above 0")
    return Ask(
        dialect,
        request,
        caller.owner,
        caller.sender,
        caller.team,
        conversation_id,
        text_header(http, "X-User-Id"),
        history,
        budget,
        _choice(http, "X-Foldline-Recall", _RECALL_MODES),
        idempotency_key if conversation_id or (request.stateful and request.stateful.stores) else "",
        _number(headers.get("x-stainless-retry-count")),
        from_app,
        text_header(http, "X-Foldline-Namespace"),
        minted,
    )


def text_header(http: web.Request, name: str) -> str | None:
    value = http.headers.get(name)
    if value is None:
        return None
    value = _as_text(value)
    if UNFILLED.fullmatch(value):
        raise malformed(name, "is empty or was not filled in by the client. Give it a value, or leave it out")
    if len(value) > _LONGEST:
        raise malformed(name, f"must be at most {_LONGEST} characters")
    return value


def _choice(http: web.Request, name: str, choices: tuple[T, ...]) -> T | None:
    told = http.headers.get(name)
    if told is None:
        return None
    for choice in choices:
        if choice == told.strip().lower():
            return choice
    raise malformed(name, f"must be {' or '.join(choices)}")


def _as_text(value: str) -> str:
    """Most clients send UTF-8; browsers and Python's requests send Latin-1."""
    if value.isascii():
        return value.strip()
    sent = value.encode(errors="surrogateescape").strip()
    try:
        return sent.decode()
    except UnicodeDecodeError:
        return sent.decode("latin-1")


def _from_app(http: web.Request) -> str | None:
    for name, subagent_name in _APP_HEADERS:
        if name in http.headers and not UNFILLED.fullmatch(value := _as_text(http.headers[name])):
            subagent = _as_text(http.headers.get(subagent_name, ""))
            value = f"{value}/{subagent}" if subagent else value
            return value if len(value) <= _LONGEST else hashlib.sha256(value.encode()).hexdigest()
    return None


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"\s*[0-9]{1,12}\s*", text) else None
