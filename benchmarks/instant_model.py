"""A model that answers at once, for timing a proxy. Usage: python -m benchmarks.instant_model PORT"""

import itertools
import json
import re
import sys

import uvloop
from aiohttp import web

from tests.support.apis import APIS
from tests.support.model import DONE, completion, event
from tests.support.talk import assistant, words

CHUNKS = 200
REPLY = " ".join(["word"] * CHUNKS) + " "

_USAGE = event(usage={"prompt_tokens": 10, "completion_tokens": CHUNKS, "total_tokens": CHUNKS + 10})
_SERIAL = b"000000000000"
_serials = itertools.count()


def _served(api, text):
    """A reply, whole and as a stream."""
    if api.name == "chat":
        chunks = (
            event({"role": "assistant", "content": ""}) + event({"content": "word "}) * CHUNKS + event(finish="stop")
        )
        return json.dumps(completion(text)).encode(), chunks
    reply = api.reply(assistant(text), {"messages": []}, 10)
    field = "output" if api.name == "responses" else "content"
    reply[field] = reply[field][1:]  # Without its thinking, as in chat.
    reply = json.loads(re.sub("(?<=_r)[0-9a-f]{12}", _SERIAL.decode(), json.dumps(reply)))
    return json.dumps(reply).encode(), b"".join(api.events(reply, piece_chars=5))


def answerer(api):
    (whole, stream), (summary, _) = _served(api, REPLY), _served(api, words(300))

    ours = {"summary": summary, "facts": _served(api, '{"facts": []}')[0]}

    async def answer(request):
        body = await request.read()
        ends = (body[:300] + body[-300:]).replace(b" ", b"")
        served, kind = ours.get(request.headers.get("X-Foldline-Purpose"), whole), "application/json"
        if b'"stream":true' in ends:
            served, kind = (
                stream + (_USAGE * (b"include_usage" in ends) + DONE) * (api.name == "chat"),
                "text/event-stream",
            )
        return web.Response(body=served.replace(_SERIAL, b"%012d" % next(_serials)), content_type=kind)

    return answer


async def models(_):
    return web.json_response({"data": [{"id": "m"}]})


if __name__ == "__main__":
    app = web.Application(client_max_size=2**27)
    for api in APIS.values():
        app.router.add_post(f"/{{path:.*}}{api.path[1:]}", answerer(api))
    app.router.add_get("/v1/models", models)
    web.run_app(
        app,
        host="127.0.0.1",
        port=int(sys.argv[1]),
        access_log=None,
        print=None,
        backlog=2048,
        loop=uvloop.new_event_loop(),
    )
