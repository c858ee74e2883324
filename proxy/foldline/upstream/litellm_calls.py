"""How each API is spoken to litellm: which of its functions, with which fields, and how its answers become bytes."""

from collections.abc import Awaitable
from itertools import takewhile
from typing import Any, Protocol

from foldline.upstream.calls import broken_off
from foldline.wire import content, sse
from foldline.wire.bodies import INSTRUCTION_ROLES
from foldline.wire.jsontext import dumps
from foldline.wire.responses.items import own_id


class LitellmCall(Protocol):
    """One call. litellm takes its own controls (base_url, api_key, mock_response, ...) in the same keywords as a
    request's fields, so only those in `allowed` may reach it."""

    allowed: str
    closing: bytes  # What follows a stream's last event.

    def start(self, litellm: Any, fields: dict[str, Any], marks_cache: bool, ours: bool) -> Awaitable[Any]: ...

    def body(self, reply: Any) -> bytes: ...

    def event(self, chunk: Any, stream: Any) -> bytes: ...


class _Chat:
    allowed = (
        "messages tools tool_choice parallel_tool_calls functions function_call response_format stream stream_options "
        "n stop max_tokens max_completion_tokens seed user prediction temperature top_p top_k frequency_penalty "
        "presence_penalty logit_bias logprobs top_logprobs reasoning_effort thinking verbosity modalities audio "
        "service_tier web_search_options prompt_cache_key safety_identifier"
    )
    closing = sse.event(b"[DONE]")

    def start(self, litellm: Any, fields: dict[str, Any], marks_cache: bool, ours: bool) -> Any:
        if marks_cache:
            _mark_for_cache(fields["messages"], one_off=ours)
        return litellm.acompletion(**fields)

    def body(self, reply: Any) -> bytes:
        return dumps(reply.model_dump(mode="json", warnings=False))

    def event(self, chunk: Any, stream: Any) -> bytes:
        # When a provider's stream just stops, litellm makes up a last chunk that calls it complete.
        told = stream.received_finish_reason or stream.intermittent_finish_reason
        if not told and any(choice.finish_reason for choice in chunk.choices):
            raise broken_off()
        return sse.event(dumps(_plain(chunk)))


class _Responses:
    allowed = (
        "input instructions tools tool_choice parallel_tool_calls text stream max_output_tokens max_tool_calls "
        "temperature top_p top_logprobs reasoning include store truncation user service_tier prompt_cache_key "
        "safety_identifier"
    )
    closing = b""

    def __init__(self) -> None:
        self._id = own_id("resp")  # litellm's derives from the upstream's, which some servers never vary.

    def start(self, litellm: Any, fields: dict[str, Any], marks_cache: bool, ours: bool) -> Any:
        if isinstance(items := fields.get("input"), list):  # Each would become a system message of its own.
            leading = list(takewhile(lambda item: item.get("role") in INSTRUCTION_ROLES, items))
            texts = [fields.get("instructions"), *(content.as_words(item.get("content")) for item in leading)]
            fields |= {
                "instructions": "\n\n".join(map(str, filter(None, texts))) or None,
                "input": items[len(leading) :],
            }
        return litellm.aresponses(**fields, **_cache_points(marks_cache), drop_params=True)

    def body(self, reply: Any) -> bytes:
        return dumps(self._tidied(_plain(reply)))

    def event(self, chunk: Any, stream: Any) -> bytes:
        value = _plain(chunk)
        if "response" in value:
            value["response"] = self._tidied(value["response"])
        if "item" in value:
            value["item"] = _tidied_item(value["item"])
        return sse.typed_event(value)

    def _tidied(self, response: dict[str, Any]) -> dict[str, Any]:
        if usage := response.get("usage"):
            usage.setdefault("input_tokens_details", {}).setdefault("cached_tokens", 0)
            usage.setdefault("output_tokens_details", {}).setdefault("reasoning_tokens", 0)
        return {**response, "id": self._id, "output": list(map(_tidied_item, response.get("output") or ()))}


class _Messages:
    allowed = (
        "messages system tools tool_choice stream max_tokens stop_sequences temperature top_p top_k thinking "
        "output_config output_format service_tier cache_control"
    )
    closing = b""

    def start(self, litellm: Any, fields: dict[str, Any], marks_cache: bool, ours: bool) -> Any:
        if "claude" not in fields["model"].lower():
            for message in fields["messages"]:
                _spell_out_documents(message)
        return litellm.anthropic.messages.acreate(**fields, **_cache_points(marks_cache), drop_params=True)

    def body(self, reply: Any) -> bytes:
        return dumps(_plain(reply))

    def event(self, chunk: Any, stream: Any) -> bytes:
        return chunk if isinstance(chunk, bytes) else sse.typed_event(_plain(chunk))


CALLS: dict[str, type[LitellmCall]] = {"chat": _Chat, "responses": _Responses, "messages": _Messages}


def _plain(value: Any) -> dict[str, Any]:
    return dict(value if isinstance(value, dict) else value.model_dump(mode="json", exclude_none=True, warnings=False))


def _tidied_item(item: dict[str, Any]) -> dict[str, Any]:
    """litellm writes a chat model's reasoning as if it were a message."""
    if item.get("type") != "reasoning" or "summary" in item:
        return item
    summary = [{"type": "summary_text", "text": text} for text in content.read(item.get("content")).texts]
    return {**{name: value for name, value in item.items() if name not in ("role", "content")}, "summary": summary}


def _spell_out_documents(holder: dict[str, Any]) -> None:
    """litellm would drop a document that is given as text."""
    for block in holder["content"] if isinstance(holder.get("content"), list) else ():
        source = block.get("source") if block.get("type") == "document" else None
        if isinstance(source, dict) and source.get("type") in ("text", "content"):
            text = "\n".join(
                filter(None, [block.get("title"), content.as_words(source.get("data") or source.get("content"))])
            )
            block.clear()
            block.update(type="text", text=text)
        _spell_out_documents(block)


def _cache_points(wanted: bool) -> dict[str, Any]:
    points = [{"location": "message", "role": "system"}, *({"location": "message", "index": at} for at in (-2, -1))]
    return {"cache_control_injection_points": points} if wanted else {}


def _mark_for_cache(messages: list[dict[str, Any]], one_off: bool) -> None:
    """The last message but one gets a marker too, as the last may hold recalled text."""
    instructions = len(list(takewhile(lambda message: message["role"] in INSTRUCTION_ROLES, messages)))
    for at in {instructions - 1, len(messages) - 2, len(messages) - 1 - one_off}:
        if at >= 0 and (said := messages[at].get("content")):
            last = said[-1] if isinstance(said, list) and messages[at]["role"] != "tool" else messages[at]
            if isinstance(last, dict) and last.get("type") not in content.THINKING_PARTS:
                last["cache_control"] = {"type": "ephemeral"}
