"""Reaches every other provider through litellm, and any upstream that does not speak the client's API."""

import asyncio
import importlib
import logging
import os
from typing import Any

from pydantic import ValidationError

from foldline.errors import CallerError, UpstreamError
from foldline.tasks import Background
from foldline.upstream.calls import Headers, ReadResponse, Response, Sender, broken_off, silent
from foldline.upstream.litellm_calls import CALLS, LitellmCall
from foldline.upstream.routes import Route
from foldline.wire.dialect import Dialect
from foldline.wire.jsontext import loads

# What makes litellm speak each API to a base URL.
_PROVIDERS = {"chat": "hosted_vllm/", "responses": "openai/", "messages": "anthropic/"}
_STEERING: dict[tuple[str, str], dict[str, Any]] = {
    ("responses", "chat"): {"use_chat_completions_api": True},
    ("messages", "responses"): {"stop_sequences": None},  # With those, litellm would turn to chat.
    ("chat", "responses"): {"stop": None},
}
# Without these, importing litellm downloads tables and reads a .env file.
_OFFLINE = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
_NO_KEY = "no-key"
_JSON: Headers = [("Content-Type", "application/json")]


class LitellmClient:
    def __init__(self, background: Background) -> None:
        self._background = background
        self._importing: asyncio.Future[Any] | None = None

    def warm_up(self) -> asyncio.Future[Any]:
        """Begin the import, which takes seconds."""
        if self._importing is None:
            self._importing = asyncio.ensure_future(asyncio.to_thread(_import))
        return self._importing

    async def send(self, route: Route, sender: Sender, dialect: Dialect, body: bytes, ours: Headers) -> Response:
        litellm, call = await asyncio.shield(self.warm_up()), CALLS[dialect.name]()
        allowed, target = call.allowed.split(), _target(route, sender, dialect.name)
        fields = {name: value for name, value in loads(body).items() if name in allowed and value is not None}
        betas = [header for header in sender.headers if header[0] == "anthropic-beta"]
        headers = {name: value for name, value in route.headers.items() if name != "authorization" or not route.key}
        controls = {
            "extra_headers": {**dict(betas + ours), **headers} or None,
            "timeout": route.timeout_s,
            "max_retries": 0,
        }
        # Claude caches only up to a marker.
        marks_cache = "claude" in target["model"].lower() and b'"cache_control"' not in body
        try:
            reply = await call.start(litellm, fields | target | controls, marks_cache, bool(ours))
            if not fields.get("stream"):
                return ReadResponse(200, _JSON, call.body(reply))
            first = await anext(reply)  # Some refusals come with the first chunk.
            return _Stream(call, reply, first, route, self._background)
        except Exception as error:  # litellm raises many types, its providers' own among them.
            return _refusal(litellm, error, route, dialect, target["api_key"])

    async def embed(self, route: Route, dialect: Dialect, body: bytes, ours: Headers) -> Response:
        litellm, target = await asyncio.shield(self.warm_up()), _target(route, Sender(), dialect.name)
        controls = {"extra_headers": dict(ours) | route.headers, "timeout": route.timeout_s, "max_retries": 0}
        try:
            reply = await litellm.aembedding(input=loads(body)["input"], **target, **controls)
            return ReadResponse(200, _JSON, reply.model_dump_json(warnings=False).encode())
        except Exception as error:  # As in `send`.
            return _refusal(litellm, error, route, dialect, target["api_key"])

    async def close(self) -> None:
        if self._importing and self._importing.done() and not self._importing.exception():
            await self._importing.result().close_litellm_async_clients()


def _target(route: Route, sender: Sender, api: str) -> dict[str, Any]:
    if told := route.litellm:
        key = told.api_key.get_secret_value() if told.api_key else None
        return {"model": told.model, "api_key": key, "api_base": told.api_base, "api_version": told.api_version}
    spoken = route.api_for(api)
    return {
        "model": _PROVIDERS[spoken] + "responses/" * ((api, spoken) == ("chat", "responses")) + route.model,
        "api_base": str(route.base / "messages" if spoken == "messages" else route.base),
        # With no key, litellm would send the one in the environment.
        "api_key": route.key or ("" if route.holds_key else sender.key) or _NO_KEY,
        **_STEERING.get((api, spoken), {}),
    }


def _import() -> Any:
    os.environ.update({f"LITELLM_LOCAL_{table}": "True" for table in _OFFLINE}, LITELLM_MODE="PRODUCTION")
    litellm: Any = importlib.import_module("litellm")
    litellm.suppress_debug_info = litellm.disable_hf_tokenizer_download = True
    logging.getLogger("LiteLLM").disabled = True  # It logs message text.
    return litellm


def _refusal(litellm: Any, error: Exception, route: Route, dialect: Dialect, key: str | None) -> Response:
    if isinstance(error, litellm.Timeout):
        raise silent(route.timeout_s) from None
    causes = _causes(error)
    status, unreachable = getattr(error, "status_code", None), any(isinstance(cause, OSError) for cause in causes)
    if isinstance(causes[-1], TypeError | AttributeError | ValidationError) and not unreachable:
        message = f"litellm cannot translate this request for {route.model}. Check its fields' types against the API's."
        raise CallerError(message, code="invalid_value") from None
    if not isinstance(status, int) or status < 400 or unreachable:
        message = f"litellm could not get a reply for {route.model} ({type(error).__name__})."
        raise UpstreamError(f"{message} Run `foldline doctor`.", code="upstream_unreachable") from None
    message = str(getattr(error, "message", error)).partition("\nTraceback")[0]
    code = "context_length_exceeded" if isinstance(error, litellm.ContextWindowExceededError) else "upstream_refused"
    message = message.replace(key, "[key]") if key and len(key) > 6 else message
    refusal = (CallerError if status < 500 else UpstreamError)(message, code=code, status=status)
    return ReadResponse(status, _JSON, dialect.error_body(refusal))


def _causes(error: BaseException) -> list[BaseException]:
    """The error, and those behind it."""
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    return causes


class _Stream:
    status = 200
    is_stream = True

    def __init__(self, call: LitellmCall, chunks: Any, first: Any, route: Route, background: Background) -> None:
        self.headers: Headers = [("Content-Type", "text/event-stream")]
        self._call = call
        self._chunks = chunks
        self._first = first
        self._route = route
        self._background = background
        self._ended = False

    async def read(self) -> bytes:
        if self._ended:
            return b""
        try:
            async with asyncio.timeout(self._route.timeout_s):
                chunk, self._first = self._first or await anext(self._chunks, None), None
        except TimeoutError:
            raise silent(self._route.timeout_s) from None
        except Exception:  # As in `send`.
            raise broken_off() from None
        if chunk is None:
            self._ended = True
            return self._call.closing
        return self._call.event(chunk, self._chunks)

    def close(self) -> None:
        if close := getattr(self._chunks, "aclose", None):
            self._background.start(close())
