"""Splits text into the terms that a search compares, in any script."""

import functools
import string
import unicodedata
from collections.abc import Iterator

import regex
import Stemmer

from foldline.context.names import names_in

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_RUN = regex.compile(rf"(?V1)[{_UNSPACED}]+|[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+")
_IS_UNSPACED, _HAN = regex.compile(rf"[{_UNSPACED}]"), regex.compile(r"\p{Han}")
_ACCENT = regex.compile(r"(?<=\p{Latin})\p{M}+")
_ASCII_BREAKS = {code: " " for code in range(128) if not chr(code).isalnum()}
_STEMMERS = {"CYRILLIC": "russian", "GREEK": "greek", "ARABIC": "arabic", "DEVANAGARI": "hindi"}
_LONGEST_CHARS, _SHORTEST_SLIP = 40, 6
_NUMBER = regex.compile(r"\d{4,}")
# In other languages, a common word's low weight does the same job.
_FILLERS = frozenset(
    """a an the and or but if of to in on at by for with from as is are was were be been being am do does did have has
    had i me my we our us you your he she it its they them their his her this that these those there here what whats
    when where which who whom why how can could would should will shall may might not no so than then too very just
    about into s t m d ll re ve""".split()  # noqa: SIM905
)


def words_in(text: str) -> list[str]:
    """In lower case, without accents or fillers. Where a script has no spaces, each pair of characters is a word."""
    if text.isascii():
        return [word for word in text.lower().translate(_ASCII_BREAKS).split() if word not in _FILLERS]
    plain = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text.casefold())))
    words = []
    for run in _RUN.findall(plain):
        if _IS_UNSPACED.match(run):
            words += [run[at : at + 2] for at in range(len(run) - 1)] + _HAN.findall(run)
        elif run not in _FILLERS:
            words.append(run)
    return words


def exact_terms_in(text: str) -> list[str]:
    """Ids and paths, whole, and the file names that paths end in. The mark keeps them apart from words."""
    names = [name.casefold() for name in names_in(text)]
    return [f"={name}" for name in (*names, *(name.rpartition("/")[2] for name in names if "/" in name))]


def slips_for(term: str) -> Iterator[str]:
    """What one slip of the fingers would have made into `term`; or, for an id typed with no dash, its number."""
    if number := _NUMBER.search(term):
        yield number[0]
    elif _SHORTEST_SLIP <= len(term) <= 20 and term.isascii():
        for at in range(1, len(term)):
            yield term[:at] + term[at + 1 : at + 2] + term[at] + term[at + 2 :]
            yield from (term[:at] + letter + term[at:] for letter in string.ascii_lowercase)
            yield term[:at] + term[at + 1 :]


@functools.lru_cache(100_000)
def term_of(word: str) -> str:
    script = "" if word.isascii() else unicodedata.name(word[0], "").partition(" ")[0]
    return str(_stemmer(_STEMMERS.get(script, "english")).stemWord(word[:_LONGEST_CHARS]))


@functools.cache
def _stemmer(language: str) -> Stemmer.Stemmer:
    return Stemmer.Stemmer(language, 0)  # With no cache of its own, a call is atomic.
