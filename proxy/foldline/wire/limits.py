"""A request's reply limit, in each API."""

from foldline.wire import jsontext
from foldline.wire.bodies import positive
from foldline.wire.dialect import Request

_FIELDS = {
    "chat": ("max_tokens", "max_completion_tokens"),
    "responses": ("max_output_tokens",),
    "messages": ("max_tokens",),
}


def with_reply_limit(api: str, body: bytes, tokens: int, is_openai: bool) -> bytes:
    """In the fields that the client used. Else OpenAI wants chat's newer one, and others know the older."""
    fields = jsontext.fields(body.removeprefix(b"\xef\xbb\xbf"))
    used = [name for name in _FIELDS[api] if bytes(fields.get(name, b"null")) != b"null"]
    return jsontext.join_fields(fields | dict.fromkeys(used or [_FIELDS[api][-is_openai]], b"%d" % tokens))


def least_reply_tokens(request: Request) -> int:
    """Anthropic refuses a limit that is not above the thinking budget."""
    thinking = jsontext.loads(request.fields["thinking"]) if "thinking" in request.fields else None
    return 1 + (positive(thinking.get("budget_tokens")) or 0) if isinstance(thinking, dict) else 1
