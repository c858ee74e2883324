"""Keeps credentials out of facts. A sentence that holds one is left out before any model or store sees it."""

import re

_SENTENCE = re.compile(r"(?<=[.!?。！？])\s+|\n")
_KEY_BLOCK = re.compile(r"-----BEGIN [A-Z ]+-----.*?(?:-----END [A-Z ]+-----|\Z)", re.DOTALL)
_NAMED = re.compile(
    r"pass(?:word|phrase|code|wd|wort)|\bpwd?\b|contrase[ñn]a|mot de passe|kennwort|\bsenha\b"
    r"|пароль|密码|密碼|パスワード|비밀번호"
    r"|\b(?:api|secret|access|private|ssh|licen[cs]e|recovery)[ _-]?(?:key|token|code|phrase)|seed phrase|\bbearer\b"
    r"|(?:\b|_)(?:token|secret|key|login|credentials?)\s*[=:]"
    r"|\b(?:token|secret|credentials|pass|login|logon) (?:is|are|was)\b"
    r"|\b(?:pin|cvv|cvc|ssn|otp|2fa|social security|iban|(?:door|alarm|security|verification) code)\b\D{0,30}\d",
    re.IGNORECASE,
)
_SHAPED = re.compile(
    r"\b(?:sk|pk|rk|ghp|gho|xox[a-z]|glpat|hf|fl)[-_][\w-]{12}|\bAKIA[A-Z0-9]{12}|://[^\s/:@]{1,200}:[^\s/@]{1,200}@"
    r"|\b(?:\d{4}[ -]?){3}\d{3,4}\b|\b\d{3}-\d\d-\d{4}\b"
)
_GOES_ON = re.compile(r"\W*(?:it|now|that|here|mine|(?:the|my) new|\S+\W*$)\b", re.IGNORECASE)
_LONG_RUN = re.compile(r"[A-Za-z0-9+_=]{24,}")
_MAY_HOLD = (
    *("pass", "pw", "key", "token", "secret", "code", "phrase", "bearer", "log", "credential", "contras"),
    *("kennwort", "senha", "://", "_", "-", *"0123456789"),
)


def holds_secret(text: str) -> bool:
    lower = text.lower()
    if text.isascii() and not any(mark in lower for mark in _MAY_HOLD):  # Ten times as quick as the patterns.
        return False
    if _NAMED.search(text) or _SHAPED.search(text):
        return True
    return any(any(map(str.isdigit, run)) and not run.isdigit() for run in _LONG_RUN.findall(text))


def without_secrets(text: str) -> str:
    if not (holds_secret(text) or "-----" in text):
        return text
    kept, secret = [], ""
    for sentence in filter(None, _SENTENCE.split(_KEY_BLOCK.sub("", text))):
        follows = secret.endswith((":", "=", "?")) or (secret and _GOES_ON.match(sentence))
        secret = sentence.rstrip() if holds_secret(sentence) else ""
        if not (secret or follows):
            kept.append(sentence)
    return " ".join(kept)
