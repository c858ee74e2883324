"""The three APIs as a strict, stateless provider and its clients see them, written apart from Foldline's adapters.

Each turns its requests into chat's form, so that one count and one set of checks serve all.
"""

import hashlib
import itertools
import json
import uuid

from tests.support.talk import assistant, result, system


def sse(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def _text(content):
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content or () if "text" in part)


def _call(id, name, arguments):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


class Chat:
    name, path = "chat", "/chat/completions"

    def written(self, messages):
        """Messages in chat's form, in this API's."""
        return messages

    def request(self, instructions, history):
        return {"messages": [system(instructions), *history]}

    def as_chat(self, body):
        return body["messages"]

    def fault_in(self, body):
        return None

    def replied(self, served):
        """What a client adds to its history."""
        if not served.events:
            return [served.message]
        deltas = [event["choices"][0]["delta"] for event in served.events if event["choices"]]
        made = [call for delta in deltas for call in delta.get("tool_calls", ())]
        message = assistant("".join(delta.get("content") or "" for delta in deltas) or None)
        return [message | ({"tool_calls": [_call(c["id"], **c["function"]) for c in made]} if made else {})]


class Responses:
    """Every reply opens with reasoning, which must come back with the item after it, or not at all."""

    name, path = "responses", "/responses"

    def written(self, messages):
        items = []
        for message in messages:
            if message["role"] == "tool":
                items.append(
                    {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
                )
            elif message["content"]:
                items.append({"role": message["role"], "content": message["content"]})
            items += [
                {"type": "function_call", "call_id": c["id"], **c["function"]} for c in message.get("tool_calls", ())
            ]
        return items

    def request(self, instructions, history):
        return {"instructions": instructions, "input": history}

    def as_chat(self, body):
        items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
        messages = [system(body["instructions"])] if body.get("instructions") else []
        for item in items:
            if item.get("type") == "function_call_output":
                messages.append(result(item["call_id"], _text(item["output"])))
            elif item.get("type") == "function_call" or item.get("role") == "assistant":
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append(assistant(""))
                if "call_id" in item:
                    messages[-1].setdefault("tool_calls", []).append(
                        _call(item["call_id"], item["name"], item["arguments"])
                    )
                else:
                    messages[-1]["content"] += _text(item["content"])
            elif "role" in item:
                messages.append({"role": item["role"], "content": _text(item["content"])})
        return messages

    def fault_in(self, body):
        if body.get("previous_response_id") or body.get("conversation"):
            return "this server keeps no state"
        items = [] if isinstance(body["input"], str) else body["input"]
        for before, item in itertools.pairwise([{}, *items, {}]):
            id = item.get("id", "")
            if item.get("type") == "item_reference" or "foldline" in id or item.get("role") == "instructions":
                return f"the item {id} is not known"
            if before.get("type") == "reasoning" and item.get("type") not in ("message", "function_call"):
                return "reasoning without the item that follows it"
            if id.endswith("_0") and id.startswith("msg_r") and before.get("type") != "reasoning":
                return "a message without its reasoning"
        return None

    def reply(self, message, body, tokens):
        serial = f"r{uuid.uuid4().hex[:12]}"
        output = [{"type": "reasoning", "id": f"rs_{serial}", "summary": [], "encrypted_content": "c2VjcmV0"}]
        if message.get("content"):
            content = [{"type": "output_text", "text": message["content"], "annotations": []}]
            output.append(
                {
                    "type": "message",
                    "id": f"msg_{serial}_0",
                    "role": "assistant",
                    "status": "completed",
                    "content": content,
                }
            )
        for at, item in enumerate(self.written([{**message, "content": None}])):
            output.append({**item, "id": f"fc_{serial}_{at}", "status": "completed"})
        details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
        return {
            "id": f"resp_{serial}",
            "object": "response",
            "created_at": 1,
            "model": "m",
            "status": "completed",
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "previous_response_id": None,
            "usage": {"input_tokens": tokens, "output_tokens": 5, "total_tokens": tokens + 5, **details},
        }

    def events(self, reply, piece_chars=200):
        events = [("response.created", {"response": {**reply, "status": "in_progress", "output": [], "usage": None}})]
        for at, item in enumerate(reply["output"]):
            empty = {name: type(item[name])() for name in ("content", "arguments") if name in item}
            events.append(("response.output_item.added", {"output_index": at, "item": item | empty}))
            where = {"output_index": at, "item_id": item["id"]}
            if "arguments" in item:
                events.append(("response.function_call_arguments.delta", {**where, "delta": item["arguments"]}))
            for part in item.get("content", ()):
                text, where = part["text"], {**where, "content_index": 0}
                events.append(("response.content_part.added", {**where, "part": {**part, "text": ""}}))
                pieces = [text[start : start + piece_chars] for start in range(0, len(text), piece_chars)]
                events += [
                    ("response.output_text.delta", {**where, "delta": piece, "logprobs": []}) for piece in pieces
                ]
            events.append(("response.output_item.done", {"output_index": at, "item": item}))
        events.append(("response.completed", {"response": reply}))
        return [sse(kind, **fields, sequence_number=at) for at, (kind, fields) in enumerate(events)]

    def replied(self, served):
        return (served.events[-1]["response"] if served.events else served.json)["output"]


class Messages:
    """Every reply opens with thinking, signed over the whole prompt before it and the thinking before that."""

    name, path = "messages", "/messages"

    def written(self, messages):
        written = []
        for role, run in itertools.groupby(messages, lambda message: message["role"]):
            if role == "tool":
                results = [
                    {"type": "tool_result", "tool_use_id": m["tool_call_id"], "content": m["content"]} for m in run
                ]
                written.append({"role": "user", "content": results})
                continue
            for message in run:
                blocks = [{"type": "text", "text": message["content"]}] if message["content"] else []
                for call in message.get("tool_calls", ()):
                    given = json.loads(call["function"]["arguments"])
                    blocks.append(
                        {"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": given}
                    )
                written.append({"role": role, "content": blocks})
        return written

    def request(self, instructions, history):
        return {"system": instructions, "messages": history, "max_tokens": 100}

    def as_chat(self, body):
        messages = [system(_text(body["system"]))] if body.get("system") else []
        for message in body["messages"]:
            blocks = _blocks(message)
            messages += [
                result(b["tool_use_id"], _text(b.get("content"))) for b in blocks if b["type"] == "tool_result"
            ]
            made = [_call(b["id"], b["name"], json.dumps(b["input"])) for b in blocks if b["type"] == "tool_use"]
            if made or any(block["type"] != "tool_result" for block in blocks):
                messages.append(
                    {"role": message["role"], "content": _text(blocks), **({"tool_calls": made} if made else {})}
                )
        return messages

    def fault_in(self, body):
        if json.dumps(body).count('"cache_control"') > 4 or "max_tokens" not in body:
            return "at most 4 blocks may have cache_control, and max_tokens is required"
        last, waiting = "", set()
        for message, signature in zip(body["messages"], _signatures(body), strict=False):
            blocks = _blocks(message)
            if not blocks or any(block.get("text") == "" for block in blocks):
                return "content must not be empty"
            if {block.get("tool_use_id") for block in blocks[: len(waiting)]} != waiting:
                return "every tool_result must open the very next message"
            waiting = {block["id"] for block in blocks if block["type"] == "tool_use"}
            for block in blocks:
                if block.get("signature", "").startswith("signed:"):
                    _, over, after = block["signature"].split(":")
                    if over != signature or last not in ("", after):
                        return "Invalid `signature` in `thinking` block. It is bound to a different conversation."
                    last = over
        return None

    def reply(self, message, body, tokens):
        earlier = [
            b["signature"] for m in body["messages"] for b in _blocks(m) if b.get("signature", "").startswith("signed:")
        ]
        signature = f"signed:{_signatures(body)[-1]}:{earlier[-1].split(':')[1] if earlier else ''}"
        blocks = [
            {"type": "thinking", "thinking": "Hm.", "signature": signature},
            *self.written([message])[0]["content"],
        ]
        return {
            "id": f"msg_{uuid.uuid4().hex[:12]}",
            "type": "message",
            "role": "assistant",
            "model": "m",
            "content": blocks,
            "stop_reason": "tool_use" if message.get("tool_calls") else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 1, "cache_read_input_tokens": tokens - 1, "output_tokens": 5},
        }

    def events(self, reply, piece_chars=200):
        events = [sse("message_start", message={**reply, "content": [], "stop_reason": None}), sse("ping")]
        for at, block in enumerate(reply["content"]):
            fields = [name for name in ("text", "thinking", "signature", "input") if name in block]
            events.append(
                sse("content_block_start", index=at, content_block=block | {n: type(block[n])() for n in fields})
            )
            for name in fields:
                text = json.dumps(block[name]) if name == "input" else block[name]
                kind, field = ("input_json_delta", "partial_json") if name == "input" else (f"{name}_delta", name)
                pieces = [text[start : start + piece_chars] for start in range(0, len(text), piece_chars)]
                events += [sse("content_block_delta", index=at, delta={"type": kind, field: piece}) for piece in pieces]
            events.append(sse("content_block_stop", index=at))
        ending = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
        return [*events, sse("message_delta", delta=ending, usage={"output_tokens": 5}), sse("message_stop")]

    def replied(self, served):
        blocks = [] if served.events else served.json["content"]
        for event in served.events:
            if "content_block" in event:
                blocks.append(event["content_block"])
            elif event["type"] == "content_block_delta":
                (name, piece), *_ = [item for item in event["delta"].items() if item[0] != "type"]
                blocks[-1][name] = blocks[-1].get(name, "") + piece
            elif event["type"] == "content_block_stop" and "partial_json" in blocks[-1]:
                blocks[-1]["input"] = json.loads(blocks[-1].pop("partial_json"))
        return [{"role": "assistant", "content": blocks}]


def _blocks(message):
    return [{"type": "text", "text": message["content"]}] if isinstance(message["content"], str) else message["content"]


def _signatures(body):
    """What thinking is signed over at each position, and after the last message."""

    def plain(blocks):
        kept = [block for block in blocks if block["type"] != "thinking"]
        return [
            {name: value for name, value in b.items() if name != "cache_control" and value is not None} for b in kept
        ]

    digest, signatures = hashlib.sha256(), []
    for part in [[_text(body.get("system")), body.get("tools")], *(plain(_blocks(m)) for m in body["messages"])]:
        digest.update(json.dumps(part, sort_keys=True).encode())
        signatures.append(digest.hexdigest()[:16])
    return signatures


APIS = {api.name: api for api in (Chat(), Responses(), Messages())}
