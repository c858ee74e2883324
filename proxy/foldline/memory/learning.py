"""Has a model draw facts from a batch of a user's remarks, and work each into those that are kept."""

import itertools
import re

from msgspec.structs import replace

from foldline.context.errands import ErrandError, Errands, Patron, Spent
from foldline.context.tokens import Meter
from foldline.history.describing import moment
from foldline.memory import briefs
from foldline.memory.briefs import Verdict
from foldline.memory.records import MOST_FACTS, Fact, Facts, Remark
from foldline.memory.searching import Searcher
from foldline.memory.secrets import holds_secret
from foldline.store.table import Edit, new_id
from foldline.wire.dialect import Prompt
from foldline.wire.jsontext import dumps

_SIMILAR, _LEAST_SIMILARITY = 6, 0.1
_LONGEST_CHARS, _MESSAGE_TOKENS = 300, 5
_ALLERGY = re.compile(r"\w*(?:allerg|intoleran)\w*", re.IGNORECASE)
_EXTRACTED_TOKENS, _VERDICT_TOKENS = 300, 100


class Learner:
    def __init__(self, errands: Errands, searcher: Searcher, meter: Meter) -> None:
        self._errands, self._searcher, self._meter = errands, searcher, meter

    async def extract(self, patron: Patron, batch: list[Remark]) -> list[Fact]:
        """One that shares no word with what was said is the model's invention. Raises ErrandError."""
        brief = briefs.to_extract([remark.text for remark in batch], moment(batch[-1].at_ms).date().isoformat())
        said, found = [_terms(remark.text) for remark in batch], []
        for text in briefs.extracted(await self._ask(patron, brief, _EXTRACTED_TOKENS)):
            terms = _terms(text)
            shared, at = max((len(terms & words), at) for at, words in enumerate(said))
            if shared and len(text) <= _LONGEST_CHARS and not holds_secret(text):
                found.append(Fact(new_id("fact"), text, batch[at].namespace, batch[at].at_ms, batch[at].source))
        return sorted(found, key=lambda fact: fact.updated_ms)

    async def consolidate(self, patron: Patron, facts: Facts, epoch: bytes, new: Fact) -> None:
        """It changes nothing once the table of this `epoch` has been erased. Raises ErrandError."""
        await facts.refresh()
        if facts.epoch != epoch:
            return
        if twin := facts.twin_of(new.namespace, new.text):
            listed, verdict = [twin], Verdict("nothing", [1])
        else:
            found = await self._searcher.search(facts, patron, new.text, new.namespace, _SIMILAR, _LEAST_SIMILARITY)
            listed, verdict = [fact for fact, _ in found], Verdict("add")
            if listed:
                brief = briefs.to_consolidate([fact.text for fact in listed], new.text)
                verdict = briefs.verdict(await self._ask(patron, brief, _VERDICT_TOKENS), len(listed))
        named = [listed[number - 1] for number in verdict.numbers]
        if verdict.action != "add" and any(_is_another_allergy(fact.text, new.text) for fact in named):
            verdict, named = Verdict("add"), []

        def decide() -> Edit[Fact] | None:
            if facts.epoch != epoch or (len(facts.rows) >= MOST_FACTS and not named):
                return None
            now = [facts.rows.get(fact.id) for fact in named]
            if [fact and fact.text for fact in now] != [fact.text for fact in named]:
                raise ErrandError("a fact was changed meanwhile")
            return _edit_for(verdict, list(filter(None, now)), new)

        await facts.change(decide)

    async def _ask(self, patron: Patron, brief: list[str], wanted: int) -> str:
        roles = itertools.cycle(("user", "assistant"))  # Every API takes a message of plain text in this form.
        earlier = Prompt([], [dumps({"role": next(roles), "content": text}) for text in brief[:-1]])
        tokens = sum(self._meter.count(text) + _MESSAGE_TOKENS for text in brief)
        return await self._errands.ask(patron, brief[-1], tokens, wanted, Spent(), earlier)


def _edit_for(verdict: Verdict, named: list[Fact], new: Fact) -> Edit[Fact] | None:
    if verdict.action == "nothing":  # Said again, it is fresh again.
        again = [replace(fact, updated_ms=new.updated_ms) for fact in named if fact.updated_ms < new.updated_ms]
        return Edit(again) if again else None
    if any(fact.updated_ms > new.updated_ms for fact in named):  # What was said or corrected later stands.
        return None
    if verdict.action == "update":
        text = " ".join((verdict.text or "").split())
        new = replace(new, id=named[0].id, text=text if _keeps(text, new.text, named) else new.text)
    return Edit([new], [fact.id for fact in named if fact.id != new.id])


def _keeps(merged: str, new: str, old: list[Fact]) -> bool:
    """Whether the model's wording is fit to store, and holds something of what is new."""
    news = _terms(new).difference(*(_terms(fact.text) for fact in old))
    says_it = not news or not news.isdisjoint(_terms(merged))
    return says_it and 0 < len(merged) <= _LONGEST_CHARS and not holds_secret(merged)


def _is_another_allergy(old: str, new: str) -> bool:
    """Weak models take one allergy for a newer form of another. That loss is too dear to leave to them."""
    causes = _terms(_ALLERGY.sub("", old))
    return bool(_ALLERGY.search(old)) and causes.isdisjoint(_terms(new))


def _terms(text: str) -> set[str]:
    from foldline.context.recall.terms import term_of, words_in

    return set(map(term_of, words_in(text))) - {"user"}
