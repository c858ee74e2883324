"""Which upstream serves a model, and with whose key."""

import functools
import urllib.request
from dataclasses import dataclass, field

from yarl import URL

from foldline.settings import KEY_HEADERS, LitellmSettings, ModelSettings, PriceSettings, Settings
from foldline.values import LITELLM, is_loopback, wildcard

_AZURE_HOSTS = (".azure.com", ".azure.us", ".azure.cn", ".azure-api.net")


@dataclass(frozen=True, slots=True, eq=False)
class Route:
    model: str
    base: URL  # Empty when `litellm` is set.
    litellm: LitellmSettings | None
    headers: dict[str, str]  # With the provider's key, where the proxy holds it.
    query: dict[str, str]
    holds_key: bool
    timeout_s: float
    budget: int | None
    window: int | None
    proxy: str | None
    speaks: tuple[str, ...]  # Empty: whichever API the client used.
    key: str | None = field(repr=False)
    price: PriceSettings | None

    @property
    def listed_as(self) -> str:
        """Its name in litellm's table."""
        return self.litellm.model if self.litellm else self.model

    def is_direct_for(self, api: str) -> bool:
        return not self.litellm and (not self.speaks or api in self.speaks)

    def api_for(self, api: str) -> str:
        """The API that the upstream gets, for a client of this one. litellm's own is chat."""
        if self.is_direct_for(api):
            return api
        return "chat" if self.litellm or "chat" in self.speaks else self.speaks[0]

    @property
    def names_deployments(self) -> bool:
        """Azure OpenAI's older API has the model in the path."""
        return self.base.path == "/openai"


class Routes:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._patterns = [(wildcard(entry.name), entry) for entry in settings.models]
        self.for_model = functools.lru_cache(1024)(self._build)

    def named_models(self) -> list[str]:
        return [entry.name for entry in self._settings.models if "*" not in entry.name]

    def _build(self, model: str) -> Route:
        settings = self._settings
        entry = next((entry for pattern, entry in self._patterns if pattern.fullmatch(model)), ModelSettings(name="*"))
        upstream = LITELLM if entry.litellm else entry.upstream or settings.upstream
        key = entry.key or (None if entry.upstream or entry.litellm else settings.upstream_key)
        headers = {name.lower(): value.get_secret_value() for name, value in entry.headers.items()}
        base, litellm = URL(), None
        if entry.litellm:
            litellm = entry.litellm.model_copy(update={"model": entry.litellm.model.replace("*", model)})
        elif upstream == LITELLM:
            litellm = LitellmSettings.model_construct(model=model, api_key=key)
        else:
            base = URL(upstream)
            if key and (base.path == "/openai" or (base.host or "").endswith(_AZURE_HOSTS)):
                headers.setdefault("api-key", key.get_secret_value())
            elif key:
                headers.setdefault("authorization", f"Bearer {key.get_secret_value()}")
        holds_key = bool(litellm) or any(name in headers for name in KEY_HEADERS)
        timeout_s = entry.timeout or settings.timeout
        return Route(
            model,
            base,
            litellm,
            headers,
            entry.query,
            holds_key,
            timeout_s,
            entry.budget,
            entry.window,
            _proxy(base),
            tuple(entry.speaks),
            key.get_secret_value() if key else None,
            entry.price,
        )


def _proxy(base: URL) -> str | None:
    """HTTPS_PROXY and its kin, read once a route: aiohttp would read them on every request."""
    if not base.host or is_loopback(base.host) or urllib.request.proxy_bypass(base.host):
        return None
    return urllib.request.getproxies().get(base.scheme)
