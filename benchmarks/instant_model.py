"""A model that answers at once, for timing a proxy. Usage: python -m benchmarks.instant_model PORT"""

import json
import sys

import uvloop
from aiohttp import web

from tests.support.model import DONE, completion, event
from tests.support.talk import words

CHUNKS = 200
REPLY = " ".join(["word"] * CHUNKS) + " "

_WHOLE = json.dumps(completion(REPLY)).encode()
_SUMMARY = json.dumps(completion(words(300))).encode()
_STREAM = event({"role": "assistant", "content": ""}) + event({"content": "word "}) * CHUNKS + event(finish="stop")
_USAGE = event(usage={"prompt_tokens": 10, "completion_tokens": CHUNKS, "total_tokens": CHUNKS + 10})


async def answer(request):
    body = await request.read()
    ends = (body[:300] + body[-300:]).replace(b" ", b"")
    if b'"stream":true' in ends:
        return web.Response(body=_STREAM + _USAGE * (b"include_usage" in ends) + DONE, content_type="text/event-stream")
    return web.Response(
        body=_SUMMARY if "X-Foldline-Purpose" in request.headers else _WHOLE, content_type="application/json"
    )


if __name__ == "__main__":
    app = web.Application(client_max_size=2**27)
    app.router.add_post("/{path:.*}chat/completions", answer)
    web.run_app(
        app,
        host="127.0.0.1",
        port=int(sys.argv[1]),
        access_log=None,
        print=None,
        backlog=2048,
        loop=uvloop.new_event_loop(),
    )
