"""A loopback model server that refuses what real ones refuse, records its calls, and can be scripted."""

import asyncio
import inspect
import json
from collections import deque
from dataclasses import dataclass
from functools import cached_property

from aiohttp import web

from tests.support.apis import APIS
from tests.support.strictness import fault_in, prompt_tokens, text_of


@dataclass
class Call:
    request: web.Request
    raw: bytes
    body: dict
    api: object = APIS["chat"]
    cancelled: bool = False

    @property
    def headers(self):
        return self.request.headers

    @cached_property
    def messages(self):
        """In chat's form, whatever the API."""
        return self.api.as_chat(self.body)

    @property
    def text(self):
        return "\n".join(map(text_of, self.messages))

    @property
    def tokens(self):
        return prompt_tokens({**self.body, "messages": self.messages})


def completion(message, finish="stop", prompt=10):
    message = {"role": "assistant", "content": message} if isinstance(message, str) else message
    usage = {"prompt_tokens": prompt, "completion_tokens": 5, "total_tokens": prompt + 5}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if message.get("tool_calls") else finish}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": [choice],
        "usage": usage,
    }


def event(delta=None, finish=None, index=0, **fields):
    choices = (
        [] if delta is None and finish is None else [{"index": index, "delta": delta or {}, "finish_reason": finish}]
    )
    chunk = {
        "id": "chatcmpl-1",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "m",
        "choices": choices,
        **fields,
    }
    return f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n".encode()


DONE = b"data: [DONE]\n\n"
BREAK = object()


def error(status, message="It failed.", **fields):
    return web.json_response({"error": {"message": message, **fields}}, status=status)


def streamed(*steps):
    """A scripted stream. A step is bytes to write, an Event to wait for, or BREAK to drop the connection."""

    async def serve(call):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(call.request)
        for step in steps:
            if step is BREAK:
                call.request.transport.close()
            elif isinstance(step, asyncio.Event):
                await step.wait()
            else:
                await response.write(step)
        return response

    return serve


def held(gate, then="Held."):
    async def serve(call):
        await gate.wait()
        return then

    return serve


class Model:
    """A step of `script` or `summary_script` is a text, a message, a response, or a function from the call to one."""

    def __init__(self):
        self.turns, self.summaries, self.others, self.refused = [], [], [], []
        self.script, self.summary_script = deque(), deque()
        self.answer = lambda call: f"Reply {len(self.turns)}."
        self.summarise = lambda call: f"Notes {len(self.summaries)}."
        self.about_facts, self.on_facts = [], lambda call: '{"facts": []}'
        self.pages = {}
        self.speaks = list(APIS)
        self.window = None
        self.overflow = lambda tokens: error(
            400,
            f"This model's maximum context length is {self.window} tokens. "
            f"However, your messages resulted in {tokens} tokens.",
            code="context_length_exceeded",
        )
        self.ratio = 1
        self.strict = self.alternation = True

    async def __aenter__(self):
        app = web.Application(client_max_size=2**27)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.origin = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"{self.origin}/v1"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    @property
    def last(self):
        return self.turns[-1]

    async def _handle(self, request):
        raw = await request.read()
        api = next((APIS[name] for name in self.speaks if request.path.endswith(APIS[name].path)), None)
        if api is None or request.path in self.pages:
            self.others.append(call := Call(request, raw, {}))
            page = self.pages.get(request.path)
            page = await _resolved(page, call)
            return page if isinstance(page, web.StreamResponse) else web.json_response(page) if page else error(404)
        call = Call(request, raw, json.loads(raw), api)
        is_summary = request.headers.get("X-Foldline-Purpose") == "summary"
        is_facts = request.headers.get("X-Foldline-Purpose") == "facts"
        (self.summaries if is_summary else self.about_facts if is_facts else self.turns).append(call)
        if self.strict and (fault := api.fault_in(call.body) or fault_in(call.messages, self.alternation)):
            self.refused.append(fault)
            return error(400, fault)
        tokens = int(call.tokens * self.ratio) if self.strict else 10
        if self.window and tokens > self.window:
            return self.overflow(tokens)
        script, usual = (self.summary_script, self.summarise) if is_summary else (self.script, self.answer)
        script, usual = ((), self.on_facts) if is_facts else (script, usual)
        try:
            step = await _resolved(script.popleft() if script else usual, call)
            if isinstance(step, web.StreamResponse):
                return step
            whole = completion(step, prompt=tokens)
            if api.name != "chat":
                reply = api.reply(whole["choices"][0]["message"], call.body, tokens)
                return await streamed(*api.events(reply))(call) if call.body.get("stream") else web.json_response(reply)
            return await _as_stream(whole, call) if call.body.get("stream") else web.json_response(whole)
        except asyncio.CancelledError:
            call.cancelled = True
            raise


async def _resolved(step, call):
    while callable(step):
        step = step(call)
        step = await step if inspect.isawaitable(step) else step
    return step


async def _as_stream(whole, call):
    choice = whole["choices"][0]
    message, content = choice["message"], choice["message"].get("content") or ""
    rest = {name: value for name, value in message.items() if name not in ("content", "tool_calls")}
    steps = [event(rest), *(event({"content": content[at : at + 200]}) for at in range(0, len(content), 200))]
    steps += [
        event({"tool_calls": [{**made, "index": index}]}) for index, made in enumerate(message.get("tool_calls") or ())
    ]
    steps.append(event(finish=choice["finish_reason"]))
    if (call.body.get("stream_options") or {}).get("include_usage"):
        steps.append(event(usage=whole["usage"]))
    return await streamed(*steps, DONE)(call)
