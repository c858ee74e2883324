"""Reaches every other provider through litellm, and turns its objects back into a chat completion's bytes."""

import asyncio
import importlib
import logging
import os
from itertools import takewhile
from typing import Any

from foldline.errors import UpstreamError
from foldline.tasks import Background
from foldline.upstream.calls import Headers, ReadResponse, Response, broken_off, silent
from foldline.upstream.routes import Route
from foldline.wire import sse
from foldline.wire.chat.messages import THINKING_PARTS
from foldline.wire.jsontext import dumps, loads

# litellm takes its own controls (base_url, api_key, mock_response, ...) in the same keywords as a request's fields.
_ALLOWED_FIELDS = frozenset(
    {"messages", "tools", "tool_choice", "parallel_tool_calls", "functions", "function_call", "response_format"}
    | {"stream", "stream_options", "n", "stop", "max_tokens", "max_completion_tokens", "seed", "user", "prediction"}
    | {
        "temperature",
        "top_p",
        "top_k",
        "frequency_penalty",
        "presence_penalty",
        "logit_bias",
        "logprobs",
        "top_logprobs",
    }
    | {"reasoning_effort", "thinking", "verbosity", "modalities", "audio", "service_tier", "web_search_options"}
    | {"prompt_cache_key", "safety_identifier"}
)
# Without these, importing litellm downloads tables and reads a .env file.
_OFFLINE = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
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

    async def send(self, route: Route, body: bytes, headers: Headers) -> Response:
        assert route.litellm
        litellm = await asyncio.shield(self.warm_up())
        fields = {name: value for name, value in loads(body).items() if name in _ALLOWED_FIELDS and value is not None}
        target = route.litellm
        if "claude" in target.model.lower() and b'"cache_control"' not in body:
            _mark_for_cache(fields["messages"], one_off=bool(headers))
        try:
            reply = await litellm.acompletion(
                **fields,
                model=target.model,
                api_key=target.api_key.get_secret_value() if target.api_key else None,
                api_base=target.api_base,
                api_version=target.api_version,
                extra_headers={**dict(headers), **route.headers} or None,
                timeout=route.timeout_s,
                max_retries=0,
            )
            if not fields.get("stream"):
                return ReadResponse(200, _JSON, dumps(reply.model_dump(mode="json", warnings=False)))
            return _Stream(
                reply, await anext(reply), route, self._background
            )  # Some refusals come with the first chunk.
        except Exception as error:  # litellm raises many types, its providers' own among them.
            return _refusal(litellm, error, route)

    async def close(self) -> None:
        if self._importing and self._importing.done() and not self._importing.exception():
            await self._importing.result().close_litellm_async_clients()


def _mark_for_cache(messages: list[dict[str, Any]], one_off: bool) -> None:
    """Claude caches only up to a marker. The last message but one gets one too, as the last may hold recalled text."""
    instructions = len(list(takewhile(lambda message: message["role"] in ("system", "developer"), messages)))
    for at in {instructions - 1, len(messages) - 2, len(messages) - 1 - one_off}:
        if at >= 0 and (content := messages[at].get("content")):
            last = content[-1] if isinstance(content, list) and messages[at]["role"] != "tool" else messages[at]
            if isinstance(last, dict) and last.get("type") not in THINKING_PARTS:
                last["cache_control"] = {"type": "ephemeral"}


def _import() -> Any:
    os.environ.update({f"LITELLM_LOCAL_{table}": "True" for table in _OFFLINE}, LITELLM_MODE="PRODUCTION")
    litellm: Any = importlib.import_module("litellm")
    litellm.suppress_debug_info = litellm.disable_hf_tokenizer_download = True
    logging.getLogger("LiteLLM").disabled = True  # It logs message text.
    return litellm


def _refusal(litellm: Any, error: Exception, route: Route) -> Response:
    if isinstance(error, litellm.Timeout):
        raise silent(route.timeout_s) from None
    status = getattr(error, "status_code", None)
    if not isinstance(status, int) or status < 400 or _could_not_connect(error):
        message = f"litellm could not get a reply for {route.model} ({type(error).__name__})."
        raise UpstreamError(f"{message} Run `foldline doctor`.", code="upstream_unreachable") from None
    message = str(getattr(error, "message", error)).partition("\nTraceback")[0]
    if route.litellm and route.litellm.api_key:
        message = message.replace(route.litellm.api_key.get_secret_value(), "[key]")
    code = "context_length_exceeded" if isinstance(error, litellm.ContextWindowExceededError) else None
    kind = "invalid_request_error" if status < 500 else "upstream_error"
    return ReadResponse(
        status, _JSON, dumps({"error": {"message": message, "type": kind, "param": None, "code": code}})
    )


def _could_not_connect(error: BaseException | None) -> bool:
    while error and not isinstance(error, OSError):
        error = error.__cause__ or error.__context__
    return error is not None


class _Stream:
    status = 200
    is_stream = True

    def __init__(self, chunks: Any, first: Any, route: Route, background: Background) -> None:
        self.headers: Headers = [("Content-Type", "text/event-stream")]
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
            return sse.event(b"[DONE]")
        # When a provider's stream just stops, litellm makes up a last chunk that calls it complete.
        told = self._chunks.received_finish_reason or self._chunks.intermittent_finish_reason
        if not told and any(choice.finish_reason for choice in chunk.choices):
            raise broken_off()
        return sse.event(dumps(chunk.model_dump(mode="json", exclude_none=True, warnings=False)))

    def close(self) -> None:
        self._background.start(self._chunks.aclose())
