"""The model endpoints: turns go to the pipeline, and the rest of /v1 passes through where that is safe."""

import re
from urllib.parse import quote

from msgspec.structs import replace

from foldline.errors import CallerError
from foldline.spend.keys import Keyring
from foldline.spend.till import Till
from foldline.tasks import off_loop
from foldline.turn.locating import Locator
from foldline.turn.pipeline import Pipeline
from foldline.turn.turn import Ask
from foldline.upstream.direct import DirectClient
from foldline.upstream.routes import Route, Routes
from foldline.web.asking import ask_from
from foldline.web.callers import Caller, acting, identify
from foldline.web.exchange import Exchange
from foldline.wire import jsontext
from foldline.wire.jsontext import JsonError

COUNT_ENDPOINTS = {"responses": "responses/input_tokens", "messages": "messages/count_tokens"}

_SPLITS_FASTER = 100  # Than a text is counted.
_OURS = re.compile(r"chat/completions|messages(/count_tokens)?|(responses|conversations)(/.*)?", re.IGNORECASE)
# With the proxy's key, anything that the provider stores (files, batches, voices) would be shared between teams.
_STATELESS = re.compile(
    r"(GET|HEAD) models(/.+)?"
    r"|POST (embeddings|moderations|audio/(speech|transcriptions|translations)|images/(generations|edits|variations))"
)
_FORM_MODEL = re.compile(rb'; name="model"\r\n(?:[^\r\n]+\r\n)*\r\n([ -~]{1,512})\r\n')


class ModelEndpoints:
    def __init__(
        self, keyring: Keyring, till: Till, locator: Locator, pipeline: Pipeline, routes: Routes, client: DirectClient
    ) -> None:
        self._keyring, self._till, self._locator, self._pipeline = keyring, till, locator, pipeline
        self._routes, self._client = routes, client

    async def turn(self, exchange: Exchange) -> None:
        await self._pipeline.run(await self._ask(exchange), exchange)

    async def count(self, exchange: Exchange) -> None:
        ask = replace(await self._ask(exchange), is_trial=True)
        await self._pipeline.count(ask, exchange, COUNT_ENDPOINTS[ask.dialect.name])

    async def _caller(self, exchange: Exchange) -> Caller:
        caller = acting(await identify(exchange.request, self._keyring), exchange.request, self._keyring.owners)
        exchange.note(owner=caller.owner)
        if exchange.request.method != "GET":
            caller.check_may_write()
        if caller.team:
            await self._till.check_rate(caller.team)
        return caller

    async def _ask(self, exchange: Exchange) -> Ask:
        http = exchange.request
        caller = await self._caller(exchange)
        body, deployment = await exchange.body(), http.match_info.get("deployment")
        request = await off_loop(len(body) // _SPLITS_FASTER, lambda: exchange.dialect.split_request(body, deployment))
        _check_allowed(caller, request.model)
        ask = await self._locator.locate(ask_from(http, caller, exchange.dialect, request))
        exchange.note(model=request.model, conversation=ask.conversation_id, stream=request.stream)
        return ask

    async def pass_through(self, exchange: Exchange) -> None:
        http, path = exchange.request, exchange.request.match_info["path"]
        caller = await self._caller(exchange)
        # An upstream may read such a path as another one, and so as a turn that no budget has checked.
        if re.search(r"(^|/)\.{0,2}(/|$)|[\\%;]", path) or _OURS.fullmatch(path) or "Upgrade" in http.headers:
            raise not_found(exchange)
        body = await exchange.body()
        route = self._routes.for_model(_model_in(path, body))
        listing = f"{http.method} {path}" == "GET models"
        if listing and route.litellm:
            models = [
                {"id": name, "object": "model", "created": 0, "owned_by": "foldline"}
                for name in self._routes.named_models()
            ]
            exchange.send_json(jsontext.dumps({"object": "list", "data": models}))
            return
        _check_passable(route, http.method, path)
        if caller.team and not (http.method in ("GET", "HEAD") and path.partition("/")[0] == "models"):
            _check_allowed(caller, route.model)
            if caller.team.is_capped:
                message = "Under a spend cap, only turns are served: the cost of this endpoint cannot be bounded."
                raise CallerError(message, code="cost_unbounded", status=403)
        response = await self._client.send(route, caller.sender, quote(path, safe="/:@"), body or None, http.method)
        try:
            await exchange.begin(response.status, response.headers)
            while data := await response.read():
                await exchange.write(data)
        finally:
            response.close()


def not_found(exchange: Exchange) -> CallerError:
    request = exchange.request
    asked = f"{request.method} {request.rel_url.raw_path[:200]!a}"
    message = f"Foldline does not serve {asked}. Turns go to POST /v1/chat/completions, /v1/responses or /v1/messages."
    return CallerError(message, code="unknown_endpoint", status=404)


def _check_allowed(caller: Caller, model: str) -> None:
    if caller.team and not caller.team.allows(model):
        message = f"This team may use only these models: {', '.join(caller.team.models or ['none'])}."
        raise CallerError(message, code="model_not_allowed", status=403, param="model")


def _check_passable(route: Route, method: str, path: str) -> None:
    if route.litellm:
        message = "This model goes through litellm, which serves turns alone. Give it an `upstream` to pass this on."
        raise CallerError(message, code="not_passed_through", status=404)
    if route.holds_key and not _STATELESS.fullmatch(f"{method} {path}"):
        message = "With the proxy's own key, only models, embeddings, moderations, audio and images are passed through."
        raise CallerError(message, code="not_passed_through", status=403)


def _model_in(path: str, body: bytes) -> str:
    if path.startswith("models/"):
        return path.removeprefix("models/")[:512]
    if body.startswith(b"--"):
        found = _FORM_MODEL.search(body)
        return found[1].decode() if found else ""
    try:
        model = jsontext.loads(jsontext.fields(body).get("model", b"null"))
    except JsonError:
        return ""
    return model[:512] if isinstance(model, str) else ""
