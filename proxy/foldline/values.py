"""The kinds of value that settings take, each with its check and its message."""

import functools
import ipaddress
import re
from typing import Annotated, ClassVar
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    StringConstraints,
    model_validator,
)

LITELLM = "litellm"
_UNIT_SECONDS = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def _seconds(value: object) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(ms|[smhdw]?)", str(value).strip().lower())
    if not found:
        raise ValueError("must be a duration such as 500ms, 20s, 5m, 12h or 7d")
    return float(found[1]) * _UNIT_SECONDS[found[2]]


def _with_unit(value: object) -> object:
    if str(value).strip()[-1:].isdigit():
        raise ValueError("needs a unit, as in 30d or 3600s")
    return value


def _base_url(value: str) -> str:
    if value.lower() == LITELLM:
        return LITELLM
    url = urlsplit(value)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
        raise ValueError("must be a base URL such as http://localhost:11434/v1, or the word litellm")
    if url.query or url.username:
        raise ValueError("must hold no query or password: use `query`, `key` or `headers` on an entry of `models`")
    if url.path.rstrip("/").endswith("/chat/completions"):
        raise ValueError("must be the base URL: leave off /chat/completions")
    return value.rstrip("/")


def _key(value: SecretStr) -> SecretStr:
    key = value.get_secret_value().strip()
    if not re.fullmatch(r"[!-~]+", key):
        raise ValueError("must be printable ASCII with no spaces, and not empty")
    if re.fullmatch(r"\$[A-Z_][A-Z0-9_]*", key):
        raise ValueError("names a variable: write it as ${NAME}")
    return SecretStr(key)


def _webhook(value: SecretStr) -> SecretStr:
    url = urlsplit(value.get_secret_value())
    if url.scheme not in ("http", "https") or not url.hostname:
        raise ValueError("must be an http or https URL")
    return value


@functools.cache
def wildcard(pattern: str) -> re.Pattern[str]:
    """`*` stands for any text."""
    return re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL)


def _origin(value: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/\s*]+/?", value, re.IGNORECASE):
        raise ValueError("must be an origin such as https://app.example.com")
    return value.rstrip("/").lower()


def _class_name(value: str) -> str:
    if not re.fullmatch(r".+:\w+", value):
        raise ValueError("must have the form my_module:MyProvider, or path/to/file.py:MyProvider")
    return value


def _not_a_switch(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _mode(value: object) -> str:
    """YAML reads a bare `off` as false."""
    return "off" if value is False else str(value).strip().lower()


@functools.lru_cache(64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


Seconds = Annotated[float, BeforeValidator(_seconds)]
Period = Annotated[Seconds, Field(gt=0)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_not_a_switch)]
Dollars = Annotated[float, Field(ge=0, le=9_000_000, allow_inf_nan=False), BeforeValidator(_not_a_switch)]
BaseUrl = Annotated[str, AfterValidator(_base_url)]
Secret = Annotated[SecretStr, AfterValidator(_key)]
Name = Annotated[str, StringConstraints(min_length=1)]
Age = Annotated[Period, BeforeValidator(_with_unit)]  # 30 for 30d would outdate everything.
Cosine = Annotated[float, Field(ge=-1, le=1), BeforeValidator(_not_a_switch)]
Webhook = Annotated[SecretStr, AfterValidator(_webhook)]
Origin = Annotated[str, AfterValidator(_origin)]
ClassName = Annotated[str, AfterValidator(_class_name)]
AnyCase = BeforeValidator(_mode)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)
    # An empty value is unset. For these that would lift a guard because a variable is missing.
    guards: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="before")
    @classmethod
    def _empty_is_unset(cls, values: object) -> object:
        if not isinstance(values, dict):
            return values
        if empty := [name for name in cls.guards if values.get(name, True) in (None, "")]:
            raise ValueError(f"{empty[0]} is empty. Give it a value, or leave it out")
        return {
            name: value for name, value in values.items() if value not in (None, "") or name not in cls.model_fields
        }
