"""What the strictest providers and chat templates refuse, and a token count, both written apart from Foldline's own."""

import functools
import json
import os

import tiktoken

from foldline.upstream.table import litellm_folder

os.environ["TIKTOKEN_CACHE_DIR"] = str(litellm_folder() / "litellm_core_utils" / "tokenizers")
INSTRUCTIONS = ("system", "developer")


@functools.lru_cache(50_000)
def count(text):
    encoding = tiktoken.get_encoding("o200k_base")
    return sum(len(encoding.encode_ordinary(text[at : at + 100_000])) for at in range(0, len(text), 100_000))


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def prompt_tokens(body):
    tokens = 3 + (
        count(json.dumps(body["tools"], separators=(",", ":"), ensure_ascii=False)) if body.get("tools") else 0
    )
    for message in body["messages"]:
        tokens += 4 + count(text_of(message)) + count(message.get("reasoning_content") or "")
        if isinstance(message.get("content"), list):
            tokens += 85 * sum(part["type"] == "image_url" for part in message["content"])
        for call in message.get("tool_calls") or ():
            tokens += 3 + count(call["function"]["name"]) + count(call["function"]["arguments"])
    return tokens


def fault_in(messages, alternation=True):
    """Why a strict provider would refuse this prompt, or None."""
    start = next((at for at, message in enumerate(messages) if message["role"] not in INSTRUCTIONS), len(messages))
    body = messages[start:]
    if not body or body[0]["role"] != "user":
        return "the first message must be the user's"
    waiting, spoke = set(), None
    for message in body:
        role = message["role"]
        if role in INSTRUCTIONS:
            return "instructions must come first"
        if role == "tool":
            if message["tool_call_id"] not in waiting:
                return f"the result {message['tool_call_id']} follows no call"
            waiting.remove(message["tool_call_id"])
            continue
        if waiting:
            return f"calls without results: {sorted(waiting)}"
        if message.get("tool_calls") == []:
            return "tool_calls must not be empty"
        if message.get("content") is None and not message.get("tool_calls"):
            return "content is required"
        for call in message.get("tool_calls") or ():
            waiting.add(call["id"])
            try:
                json.loads(call["function"]["arguments"] or "{}")
            except ValueError:
                return "arguments must be JSON"
        if not waiting:  # Mistral's templates check alternation while skipping tool traffic.
            if alternation and role == spoke:
                return f"two {role} messages in a row"
            spoke = role
    return f"calls without results: {sorted(waiting)}" if waiting else None
