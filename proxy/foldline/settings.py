"""What an operator can set. `config` reads these from flags, the environment and a file."""

import functools
import ipaddress
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import platformdirs
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    StringConstraints,
    field_validator,
    model_validator,
)

LITELLM = "litellm"
KEY_HEADERS = ("authorization", "x-api-key", "api-key")
ADMIN, ANONYMOUS, KEY_OWNER_PREFIX = "admin", "anonymous", "key-"

RecallMode = Literal["auto", "always", "off"]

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


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_is_unset(cls, values: object) -> object:
        if not isinstance(values, dict):
            return values
        return {
            name: value for name, value in values.items() if value not in (None, "") or name not in cls.model_fields
        }


class SummarySettings(_Section):
    model: Name | None = None
    instructions: str = ""
    deadline: Seconds = 20
    max_messages: Count | None = None
    keep_messages: Count | None = None
    params: dict[str, Any] = {}

    @model_validator(mode="after")
    def _keeps_fewer_than_it_allows(self) -> Self:
        if self.keep_messages and self.keep_messages >= (self.max_messages or 0):
            raise ValueError("keep_messages needs a larger max_messages")
        return self


class FactsSettings(_Section):
    enabled: bool = True
    model: Name | None = None
    embedding_model: Name | None = None
    limit: Annotated[Count, Field(le=1000)] = 8
    threshold: Annotated[float, Field(ge=-1, le=1), BeforeValidator(_not_a_switch)] = 0.22
    max_age: Annotated[Period, BeforeValidator(_with_unit)] | None = None
    delay: Seconds = 5
    params: dict[str, Any] = {}


def _as_section(value: object) -> object:
    return value if isinstance(value, dict | FactsSettings) else {"enabled": value}


class ProviderSettings(_Section):
    use: Annotated[str, AfterValidator(_class_name)]
    arguments: dict[str, Any] = Field({}, alias="with")
    timeout: Period = 2


class LitellmSettings(_Section):
    model: Name
    api_key: Secret | None = None
    api_base: Name | None = None
    api_version: Name | None = None


class PriceSettings(_Section):
    """Dollars a million tokens."""

    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None
    cache_write: Dollars | None = None


class CapSettings(_Section):
    usd: Dollars
    per: Annotated[Literal["day", "week", "month"], BeforeValidator(_mode)] | None = None


class ModelSettings(_Section):
    name: Name
    upstream: BaseUrl | None = None
    litellm: LitellmSettings | None = None
    speaks: list[Annotated[Literal["chat", "responses", "messages"], BeforeValidator(_mode)]] = []
    key: Secret | None = None
    headers: dict[str, SecretStr] = {}
    query: dict[str, str] = {}
    timeout: Period | None = None
    budget: Count | None = None
    window: Count | None = None
    price: PriceSettings | None = None

    @field_validator("query", mode="before")
    @classmethod
    def _dates_are_text(cls, query: object) -> object:
        """YAML reads `api-version: 2024-10-21` as a date."""
        return {name: str(value) for name, value in query.items()} if isinstance(query, dict) else query

    @model_validator(mode="after")
    def _goes_one_way(self) -> Self:
        if self.speaks and (self.litellm or self.upstream == LITELLM):
            raise ValueError("speaks goes without litellm, which translates every API")
        if self.litellm and (self.upstream or self.key or self.query):
            raise ValueError("litellm goes without upstream, key and query: use its api_base, api_key and api_version")
        return self


class KeySettings(_Section):
    key: Secret
    name: str = ""
    tools: list[Name] | None = None
    write: bool = True
    approve: bool = False


def _as_key(value: object) -> object:
    return value if isinstance(value, dict | KeySettings) else {"key": SecretStr("") if value in ("", None) else value}


class ApprovalsSettings(_Section):
    tools: list[Name] = []
    wait: Seconds = 300
    webhook: Annotated[SecretStr, AfterValidator(_webhook)] | None = None


class TeamSettings(_Section):
    name: Name
    keys: list[Annotated[KeySettings, BeforeValidator(_as_key)]] = []
    budget: Count | None = None
    models: list[Name] | None = None
    rpm: Count | None = None
    cap: CapSettings | None = None
    user_cap: CapSettings | None = None
    conversation_cap: CapSettings | None = None
    webhook: Annotated[SecretStr, AfterValidator(_webhook)] | None = None
    facts: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _caps_are_whole(cls, values: object) -> object:
        """An empty value is unset elsewhere. Here that would lift a cap because a variable is missing."""
        for name in ("cap", "user_cap", "conversation_cap"):
            if isinstance(values, dict) and not isinstance(values.get(name, {}), dict | CapSettings):
                raise ValueError(f"{name} must have the form {{usd: 50, per: month}}, or be left out")
        return values

    @property
    def is_capped(self) -> bool:
        return bool(self.cap or self.user_cap or self.conversation_cap)

    def allows(self, model: str) -> bool:
        return self.models is None or any(wildcard(pattern).fullmatch(model) for pattern in self.models)

    @field_validator("name")
    @classmethod
    def _is_no_other_owner(cls, name: str) -> str:
        if name in (ADMIN, ANONYMOUS) or name.startswith(KEY_OWNER_PREFIX):
            raise ValueError(f"cannot be {ADMIN} or {ANONYMOUS}, or begin with {KEY_OWNER_PREFIX}")
        return name


class Settings(_Section):
    host: Name = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65_535)] = 8480
    workers: Count = 1
    upstream: BaseUrl = "https://api.openai.com/v1"
    upstream_key: Secret | None = None
    timeout: Period = 600
    store: Name | None = None
    data_dir: Path = Field(default_factory=lambda: platformdirs.user_data_path("foldline"))
    budget: Count | None = None
    ttl: Annotated[Period, BeforeValidator(_with_unit)] | None = None  # 30 for 30d would delete everything.
    summary: SummarySettings = SummarySettings()
    recall: Annotated[RecallMode, BeforeValidator(_mode)] = "auto"
    facts: Annotated[FactsSettings, BeforeValidator(_as_section)] = FactsSettings(enabled=False)
    providers: list[ProviderSettings] = []
    approvals: ApprovalsSettings = ApprovalsSettings()
    allowed_origins: list[Annotated[str, AfterValidator(_origin)]] = []
    models: list[ModelSettings] = []
    admin_key: Secret | None = None
    teams: list[TeamSettings] = []
    cache_mb: Count = 256
    stop_grace: Seconds = 120
    log_level: Annotated[Literal["info", "warning", "error"], BeforeValidator(lambda level: str(level).lower())] = (
        "info"
    )

    @property
    def store_url(self) -> str:
        return self.store or str(self.data_dir.expanduser() / "foldline.db")

    @property
    def admin_key_file(self) -> Path:
        return self.data_dir.expanduser() / "admin-key"

    @property
    def holds_provider_key(self) -> bool:
        return bool(self.upstream_key or self.upstream == LITELLM) or any(
            model.key
            or model.litellm
            or model.upstream == LITELLM
            or any(h.lower() in KEY_HEADERS for h in model.headers)
            for model in self.models
        )

    def keeps_facts(self, owner: str) -> bool:
        """Off loopback, a caller on no team has none: a local model server accepts any key."""
        team = next((team for team in self.teams if team.name == owner), None)
        if team and team.facts is not None:
            return team.facts
        return self.facts.enabled and (bool(team) or owner == ADMIN or is_loopback(self.host))

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.upstream == LITELLM and self.upstream_key:
            raise ValueError("upstream_key goes without `upstream: litellm`, which reads each provider's own variable")
        if self.workers > 1 and self.store_url.lower().startswith("memory://"):
            raise ValueError("workers: each would have a memory:// store of its own. Give them a file, or Redis")
        if len({team.name for team in self.teams}) < len(self.teams):
            raise ValueError("teams: two teams have the same name")
        keys = [each.key for team in self.teams for each in team.keys] + [self.admin_key]
        if len(set(keys)) < len(keys):
            raise ValueError("teams: a key is listed twice, or is also the admin_key")
        return self
