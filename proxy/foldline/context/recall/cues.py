"""What a turn's wording says of its need for the past. It runs on every turn, so it reads a bounded part of the text.

A question is known by its mark or by its words, as people often type none.
"""

import math
import re

from msgspec import Struct

from foldline.wire.inserts import own_words

_HEAD_CHARS, _TAIL_CHARS = 200, 400
_UNMARKED_CHARS = 100  # In a long turn with no question mark, only the end is read for one.
_MARKS = ("?", "？", "؟")
_AUXILIARY = r"(?:is|are|was|were|am|do|does|did|has|have|had|will|would|can|could|should|might)(?:n'?t)?"
_WH = r"(?:what|when|where|which|who|whom|whose|why|how)"
_LEAD_IN = r"(?:^|(?<=[,;:–—-] )|(?<=\bso )|(?<=\bbut )|(?<=\banyway )|(?<=\bbtw )|(?<=\bthe way )|(?<=\bquestion ))"
_ENGLISH = (
    rf"{_LEAD_IN}(?:(?:and|also|in|on|at|for|to|from|with|during|around|please) )?"
    rf"(?:{_WH}s?\b|{_AUXILIARY} \w+ \w|(?:list|name|summari[sz]e|recap|repeat|quote|find|give me|show me)\b)"
    rf"|\b(?:{_WH}(?:'?s\b|(?: [\w'-]+){{0,4}}? {_AUXILIARY}\b)|(?:remind|tell) me\b|(?:can|could|would) you\b"
    r"|(?:did|does) (?!not|it\b|that|a |the |so|some)\w+ \w|(?:have|had|do|am|was) (?:i|we)\b|do you re"
    r"|i (?:forg[eo]t|can'?t re(?:member|call)|don'?t re(?:member|call)))"
)
_OTHER_LANGUAGES = (
    r"\b(?:qué|cuál(?:es)?|cuándo|dónde|quién|cuánt\w+|cómo|cual|como se|quel(?:le)?s?|quand|où|combien|pourquoi"
    r"|est-ce|comment s|wie|wann|wo|wer|welche\w*|warum|qual|quando|onde|quem|quant[oaie]s?|quale|dove|wat|waar"
    r"|wanneer|hoe|welke|jaki\w*|gdzie|kiedy|как\w*|когда|где|кто|сколько|почему|напомни\w*|hangi|nerede|nedir|neydi"
    r"|apa|siapa|kapan|berapa|ماذا|متى|أين|كيف)\b|क्या|कब|कहाँ|कौन|什么|啥|来着|教えて|ลืม|什麼|哪|吗|嗎|多少|谁|誰|怎么|怎麼|几[号点个岁]"
    r"|何|どこ|いつ|どれ|ですか|ますか|っけ|뭐|무엇|어디|언제|누구|얼마|몇|อะไร|ที่ไหน|เมื่อไ|ใคร|เท่าไ"
)
_ASKS, _ASKS_ABROAD = re.compile(rf"\b(?=\w)(?:{_ENGLISH})"), re.compile(_OTHER_LANGUAGES)
_LOOKS_BACK = re.compile(
    r"\b(?:did|was|were|had|has|have (?:i|we)|said|told|ago|before|so far|summar\w+|conversations?)\b"
)
_NAMES_THE_PAST = re.compile(
    r"\b(?:remind me|do you (?:remember|recall)|(?<!can )(?<!could )(?:i|we|you) "
    r"(?:promised|say|said|tell|told|gave|give|mention\w*|discuss\w*"
    r"|talked|decided?|agreed?)|forg[eo]t|earlier|recap|recuerda\w*|dije|rappelle\w*|erinner\w*|gesagt|напомни\w*"
    r"|помнишь)\b|记得|記得|之前|说过|說過|覚えて|っけ|기억"
)
_OWN = re.compile(r"\b(?:my|our|mis?|mon|ma|mein\w*|meu|minha|mi[oa]|мо[йяеёию]\w*)\b|我|私|僕|내 |제 |ฉัน|ผม")
_ADDRESSEE = re.compile(
    r"(?<!can )(?<!could )(?<!would )\b(?:you|your|yours|u|ya)\b"
    r"(?! (?:said|say|told|tell|mention|suggest|recommend|remember|recall|gave|give|know|wrote|write|f[io]u?nd))"
)
_POINTS_NEAR = re.compile(r"\b(?:it|this|these|those|they|them|that)\b")
_FOLLOWS_UP = re.compile(
    r"\W*(?:(?:ok|okay|thanks)\W+)?(?:(?:and|what about|how about|y|et|und|e|а|и)\b|那|では|じゃあ|그럼)"
)
# A full stop inside a name, or after an initial or a title, ends nothing.
_SENTENCE = re.compile(r"(?:(?<!['\w])(?i:[a-z]|dr|mrs?|ms|st)\. |[^.!?？؟。！\n]|\.(?=\w))+[.!?？؟。！]*")
_UNMARKED = re.compile(  # In a sentence with no mark at all, these ask unless the word before takes them as its object.
    r"\b(?!(?:know|see|that'?s|it'?s|is|was|of|about|on|at|for|to|with|love|like|do|and|just|exactly|out|me|you) )"
    r"[\w']+ (?=(?:what|which \w+ \w+s|how (?:many|much|long|often|old)) (?!a |an |i |you |we |they )\w)"
)
_TWO_WORDS = re.compile(r"[^\W\d]{4}\b.*\b(?:[^\W\d]{4}|\d{5})|\d{5}|[^\x00-\u0dff]{4}")
_SHORT_WORDS = 22
_BYTES_A_WORD = 5.5  # In any script, near enough.


class Cues(Struct, frozen=True):
    text: str  # The part that was read.
    question: str  # The part of that which asks, if any.
    follows_up: bool  # It makes sense only beside the turn before.
    names_the_past: bool
    own: bool  # It speaks of something of the user's.
    is_short: bool
    leaning: float  # The log-odds that it needs the past, before any search.

    @property
    def about(self) -> str:
        """The part in which an id or a name is the subject, not a passing mention."""
        return self.text if self.is_short else self.question

    @property
    def says_something(self) -> bool:
        return self.is_short and bool(_TWO_WORDS.search(self.text))


def cues_in(said: str) -> Cues:
    whole = own_words(said)
    long = len(whole) > _HEAD_CHARS + _TAIL_CHARS
    text = (f"{whole[:_HEAD_CHARS]}\n{whole[-_TAIL_CHARS:]}" if long else whole).replace("’", "'").strip()
    read = text if not long or any(mark in text for mark in _MARKS) else text[-_UNMARKED_CHARS:].partition(" ")[2]
    question = " ".join(filter(None, map(_asking_part, _SENTENCE.findall(read))))
    words = _words(whole[:4000])
    names_the_past = bool(_NAMES_THE_PAST.search(question))
    follows_up = words <= 8 and bool(_FOLLOWS_UP.match(text.lower()))
    leaning = -2.5 * min(math.log(max(words, 22) / 22), 1.5) - 0.3 * math.log(1 + max(words - _words(question) - 8, 0))
    if question:
        leaning += 0.5 + 1.2 * bool(_LOOKS_BACK.search(question)) + 0.9 * bool(_OWN.search(question))
        leaning -= 1.2 * bool(_POINTS_NEAR.search(question))
        leaning += 2 if names_the_past else -4.5 * bool(_ADDRESSEE.search(question))
    elif not follows_up:
        leaning -= 5
    elif _ADDRESSEE.search(text.lower()):
        leaning -= 4.5
    is_short = words <= _SHORT_WORDS
    own = bool(_OWN.search(question or (text.lower() if is_short else "")))
    return Cues(text, question, follows_up, names_the_past, own, is_short, leaning)


def _asking_part(sentence: str) -> str:
    sentence = sentence.strip().lower()
    if sentence.endswith(_MARKS):
        return sentence
    if sentence.endswith("!"):
        return ""
    if found := _ASKS.search(sentence):
        return sentence[found.start() :]
    if not sentence.endswith(".") and (found := _UNMARKED.search(sentence)):
        return sentence[found.end() :]
    return sentence if _ASKS_ABROAD.search(sentence) else ""


def _words(text: str) -> float:
    return len(text.encode()) / _BYTES_A_WORD
