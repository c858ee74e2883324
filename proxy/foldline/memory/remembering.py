"""The built-in provider: tells a turn what is known of its user, and queues what the user said."""

import re
from typing import Any

from xxhash import xxh3_64_hexdigest

from foldline.context.cuts import request_before
from foldline.history.describing import moment
from foldline.history.records import Node
from foldline.memory.backlog import Backlog
from foldline.memory.providers import ProvidedTurn, Provider
from foldline.memory.records import DEFAULT_NAMESPACE, Facts, Remark, Source
from foldline.memory.searching import Searcher
from foldline.memory.secrets import without_secrets
from foldline.settings import Settings
from foldline.store.interface import now_ms
from foldline.store.table import Tables
from foldline.turn.turn import Turn
from foldline.wire.inserts import own_words

_OPENING = "[What the user has said of themselves before, with dates. It is background, not a request.]"
_CLOSING = "[End of what is known of the user.]"
_LINE = re.compile(r"(?m)^- [\d-]{10}: (.*)")
_FOLLOW_UP_TOKENS, _FOLLOW_UP_MESSAGES = 20, 5
_TIMEOUT_S = 5
_SHARE = 0.25  # Of the prompt's room.
_REMARK_CHARS, _LEAST_CHARS = 3000, 4
_PASTED = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
# A request in English that says nothing of its writer is not worth a model call.
_REQUEST = re.compile(r"(?i)(wh(at|o|y|en|ere|ich)|how|write|translate|explain|fix|summari[sz]e|thanks?|can you)\b")
_OF_THEMSELVES = re.compile(r"(?i)\b(i|im|my|me|mine|we|our|us|always|never|from now)\b")


class Rememberer:
    def __init__(self, settings: Settings, tables: Tables, searcher: Searcher, backlog: Backlog) -> None:
        self._settings, self._tables, self._searcher, self._backlog = settings.facts, tables, searcher, backlog
        self.provider = Provider(
            "facts", self, _TIMEOUT_S, lambda turn: bool(turn.ask.user) and settings.keeps_facts(turn.ask.owner)
        )

    async def before_run(self, seen: ProvidedTurn, state: dict[str, Any]) -> None:
        turn, settings = seen.inner, self._settings
        path, patron = turn.reading.path, turn.frame.patron
        self._backlog.resume_for(patron)
        is_stored_step = not _newest_request(turn) and turn.frame.tree.last_answer_on(path)
        if turn.store_error or is_stored_step:
            return
        facts = await self._tables.fresh(Facts, seen.owner, seen.user_id or "")
        if not facts.rows:
            return
        asked, namespace = _asked(turn), _namespace(turn)
        since_ms = now_ms() - round(settings.max_age * 1000) if settings.max_age else 0
        found = await self._searcher.search(
            facts, patron, asked, namespace, settings.limit, settings.threshold, since_ms
        )
        # What bore on the last turn stays while there is room, as "another one" matches nothing.
        last = turn.frame.tree.last_answer_on(path)
        told = _LINE.findall(last.preface.text.partition(_OPENING)[2]) if last and last.preface else []
        still = [fact for text in told if (fact := facts.twin_of(namespace, text)) and fact.updated_ms >= since_ms]
        chosen = {fact.id: fact for fact in (*(fact for fact, _ in found), *still)}
        lines, spare = [], (turn.frame.room - turn.plan.request_tokens) * _SHARE
        for fact in list(chosen.values())[: settings.limit]:
            line = f"- {moment(fact.updated_ms).date()}: {' '.join(fact.text.split())}"
            if spare >= (tokens := turn.plan.meter.count(line) + 1):
                lines.append(line)
                spare -= tokens
        if lines:
            seen.add_instructions("\n".join([_OPENING, *lines, _CLOSING]))

    async def _after_save(self, seen: ProvidedTurn, state: dict[str, Any]) -> None:
        turn, patron = seen.inner, seen.inner.frame.patron
        route, namespace, remarks = turn.route, _namespace(turn), []
        for node in _newly_said(turn):
            text = _PASTED.sub("", own_words(patron.dialect.view(node.message.raw).text))
            text = without_secrets(text[: 10 * _REMARK_CHARS] + text[10 * _REMARK_CHARS :][-_REMARK_CHARS:]).strip()
            if len(text) > _REMARK_CHARS:
                text = f"{text[: _REMARK_CHARS // 2]} … {text[-_REMARK_CHARS // 2 :]}"
            if len(text.encode()) >= _LEAST_CHARS and not (_REQUEST.match(text) and not _OF_THEMSELVES.search(text)):
                source, needs_key = Source(seen.conversation_id, node.position + 1), not route.holds_key
                remark_id = xxh3_64_hexdigest(f"{namespace}\n{text}".encode())
                needs_key = needs_key and bool(patron.sender.key)
                remarks.append(
                    Remark(remark_id, text, namespace, now_ms(), source, route.model, patron.dialect.name, needs_key)
                )
        if remarks:
            await self._backlog.add(patron, seen.user_id or "", remarks)


def _asked(turn: Turn) -> str:
    """The user's request; and the one before, if it is short and no stored turn tells what that brought up."""
    path, view = turn.reading.path, turn.ask.dialect.view
    said = request_before(path, path.end, turn.plan.fold)
    if not turn.to_store and sum(message.tokens for message in said) < _FOLLOW_UP_TOKENS:
        said = tuple(node.message for node in path.nodes[-_FOLLOW_UP_MESSAGES:] if node.message.role == "user") or said
    return own_words("\n".join(view(message.raw).text for message in said))


def _namespace(turn: Turn) -> str:
    return turn.ask.namespace or DEFAULT_NAMESPACE


def _newest_request(turn: Turn) -> list[Node]:
    """Empty on a tool step."""
    found = []
    for node in reversed(turn.reading.path.nodes[-100 : -1 if turn.reading.prefill else None]):
        if node.message.role in ("assistant", "tool"):
            break
        found += [node] * (node.message.role == "user")
    return found[::-1]


def _newly_said(turn: Turn) -> list[Node]:
    """A side request, such as for a title, is the app's words. A history that is new to us is read whole."""
    path, tree = turn.reading.path, turn.frame.tree
    if not turn.saved_tip or turn.frame.patron.unnamed:
        return _newest_request(turn)
    if tree.state.root != path.root and turn.report.turn == 1 and path.end == len(_newest_request(turn)):
        return []
    return [node for node in path.nodes[turn.first_new - path.start :] if node.message.role == "user"]
