"""What an operator can set. `config` reads these from flags, the environment and a file.

`make docs` writes the reference from the docstring below each field.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import platformdirs
from pydantic import (
    BeforeValidator,
    Field,
    SecretStr,
    field_validator,
    model_validator,
)

from foldline.values import (
    LITELLM,
    Age,
    AnyCase,
    BaseUrl,
    ClassName,
    Cosine,
    Count,
    Dollars,
    Name,
    Origin,
    Period,
    Seconds,
    Secret,
    Section,
    Webhook,
    is_loopback,
    wildcard,
)

KEY_HEADERS = ("authorization", "x-api-key", "api-key")
ADMIN, ANONYMOUS, KEY_OWNER_PREFIX = "admin", "anonymous", "key-"

RecallMode = Literal["auto", "always", "off"]


class SummarySettings(Section):
    model: Name | None = None
    """The model that writes summaries. Unset: the request's."""
    instructions: str = ""
    """Added to the built-in prompt, as in `Keep order numbers.`"""
    deadline: Seconds = 20
    """The longest that a turn waits for summaries."""
    max_messages: Count | None = None
    """Also compact past this many messages."""
    keep_messages: Count | None = None
    """How many messages that keeps. Unset: half."""
    params: dict[str, Any] = {}
    """Fields for each summary request, as in `{reasoning_effort: low}`."""

    @model_validator(mode="after")
    def _keeps_fewer_than_it_allows(self) -> Self:
        if self.keep_messages and self.keep_messages >= (self.max_messages or 0):
            raise ValueError("keep_messages needs a larger max_messages")
        return self


class FactsSettings(Section):
    enabled: bool = True
    """False leaves it to each team, with the settings given here."""
    model: Name | None = None
    """The model that extracts and consolidates. Unset: the request's."""
    embedding_model: Name | None = None
    """A model that embeds facts and turns. Unset: local vectors."""
    limit: Annotated[Count, Field(le=1000)] = 8
    """The most facts in a turn."""
    threshold: Cosine = 0.22
    """The least score of a fact that is added."""
    max_age: Age | None = None
    """Leave out facts that were last said longer ago. It needs a unit."""
    delay: Seconds = 5
    """How long a user is quiet before their messages are read."""
    params: dict[str, Any] = {}
    """Fields for each of the model's requests."""


def _as_section(value: object) -> object:
    return value if isinstance(value, dict | FactsSettings) else {"enabled": value}


class ProviderSettings(Section):
    use: ClassName
    """`my_module:MyProvider`, or `path/to/file.py:MyProvider`."""
    arguments: dict[str, Any] = Field({}, alias="with")
    """Arguments for the class."""
    timeout: Period = 2
    """For each of its calls."""


class LitellmSettings(Section):
    model: Name
    api_key: Secret | None = None
    api_base: Name | None = None
    api_version: Name | None = None


class PriceSettings(Section):
    """Dollars a million tokens."""

    input: Dollars
    output: Dollars
    cached_input: Dollars | None = None
    cache_write: Dollars | None = None


class CapSettings(Section):
    usd: Dollars
    per: Annotated[Literal["day", "week", "month"], AnyCase] | None = None


class ModelSettings(Section):
    name: Name
    """`*` is a wildcard."""
    upstream: BaseUrl | None = None
    """A base URL, or `litellm`. An entry with its own upstream does not inherit `upstream_key`."""
    litellm: LitellmSettings | None = None
    """`model`, `api_key`, `api_base` and `api_version`, for a provider with an API of its own."""
    speaks: list[Annotated[Literal["chat", "responses", "messages"], AnyCase]] = []
    """The APIs that the upstream serves, of `chat`, `responses` and `messages`. Unset: whichever the client used."""
    key: Secret | None = None
    """The provider's key. Unset: the caller's is passed on. Azure gets it as `api-key`."""
    headers: dict[str, SecretStr] = {}
    """Added to each call."""
    query: dict[str, str] = {}
    """Added to each call."""
    timeout: Period | None = None
    """In place of the general one."""
    budget: Count | None = None
    """In place of the general one."""
    window: Count | None = None
    """The model's context window, for prompt and reply together."""
    price: PriceSettings | None = None
    """Dollars a million tokens, in place of litellm's table: `input`, `output`, `cached_input`, `cache_write`."""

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


class KeySettings(Section):
    guards = ("tools", "write")

    key: Secret
    name: str = ""
    tools: list[Name] | None = None
    write: bool = True
    approve: bool = False


def _as_key(value: object) -> object:
    return value if isinstance(value, dict | KeySettings) else {"key": SecretStr("") if value in ("", None) else value}


class ApprovalsSettings(Section):
    guards = ("tools",)

    tools: list[Name] = []
    """Calls to these wait for [a person's approval](agents.md#approvals). `*` is a wildcard."""
    wait: Seconds = 300
    """How long a request is kept open for the decision."""
    webhook: Webhook | None = None
    """It is told of each new approval."""


class TeamSettings(Section):
    guards = ("models", "cap", "user_cap", "conversation_cap")

    name: Name
    """It owns the team's conversations, facts and tasks."""
    keys: list[Annotated[KeySettings, BeforeValidator(_as_key)]] = []
    """Each is a key, or a map of `key`, `name` and [a scope](agents.md#scopes)."""
    budget: Count | None = None
    """In place of the general one. With a model's too, the smaller holds."""
    models: list[Name] | None = None
    """The models that it may use. `*` is a wildcard. Unset: any."""
    rpm: Count | None = None
    """Requests a minute, across replicas."""
    cap: CapSettings | None = None
    """[A spend cap](teams.md#caps), as in `{usd: 50, per: month}`."""
    user_cap: CapSettings | None = None
    """The same, for each `X-User-Id`."""
    conversation_cap: CapSettings | None = None
    """The same, for each conversation id."""
    webhook: Webhook | None = None
    """It is told when a cap is 80% used, and used up."""
    facts: bool | None = None
    """In place of the general switch."""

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


class Settings(Section):
    host: Name = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[int, Field(ge=0, le=65_535)] = 8480
    """0 picks a free one."""
    workers: Count = 1
    """How many processes serve. See [Deployment](deployment.md)."""
    upstream: BaseUrl = "https://api.openai.com/v1"
    """A base URL, or `litellm`: route by model name, with each provider's key from its usual variable."""
    upstream_key: Secret | None = None
    """The provider's key. Unset: the caller's is passed on."""
    timeout: Period = 600
    """The longest that an upstream may stay silent. A client may stall for as long, up to 60 s."""
    store: Name | None = None
    """See [Stores](#stores). Unset: `foldline.db` in `data_dir`."""
    data_dir: Path = Field(default_factory=lambda: platformdirs.user_data_path("foldline"))
    """For the default store and the admin key. Unset: the user's data folder, such as `~/.local/share/foldline`."""
    budget: Count | None = None
    """The most tokens in a prompt. Unset: the model's window, less room for the reply."""
    ttl: Age | None = None
    """Each turn sets its conversation to expire this much later. It needs a unit. Unset: kept until deleted."""
    summary: SummarySettings = SummarySettings()
    recall: Annotated[RecallMode, AnyCase] = "auto"
    """`auto`, `always` or `off`. See [Recall](recall.md)."""
    facts: Annotated[FactsSettings, BeforeValidator(_as_section)] = FactsSettings(enabled=False)
    """`true`, or a map of the settings below, keeps [facts about users](memory.md)."""
    providers: list[ProviderSettings] = []
    """A list of [context providers](memory.md#context-providers)."""
    approvals: ApprovalsSettings = ApprovalsSettings()
    allowed_origins: list[Origin] = []
    """Web apps that may call from a browser, as in `[https://app.example.com]`."""
    models: list[ModelSettings] = []
    """A list: see [Models](#models)."""
    admin_key: Secret | None = None
    """It reaches every owner's part. Give all replicas the same. Unset: made once, in `data_dir/admin-key`."""
    teams: list[TeamSettings] = []
    """A list: see [Owners and keys](#owners-and-keys)."""
    cache_mb: Count = 256
    """Memory for recent conversations and their recall indexes. Facts and tasks may take half as much again."""
    stop_grace: Seconds = 120
    """On SIGTERM or Ctrl-C, how long requests under way may run on. A second signal stops at once."""
    log_level: Annotated[Literal["info", "warning", "error"], AnyCase] = "info"
    """`info`, `warning` or `error`."""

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
