"""What `foldline doctor` looks at. Each fault comes with its remedy."""

import asyncio
import os
from typing import Literal, NamedTuple

from foldline.app import Parts, assembled, check_exposure
from foldline.context.budget import window_budget
from foldline.errors import SetupError, StoreError, UpstreamError
from foldline.listening import listening
from foldline.owners import admin_key_of
from foldline.settings import Settings
from foldline.store.interface import Cursor, Key, Outcome, Store, Write
from foldline.upstream.calls import Sender, read_all
from foldline.upstream.routes import Route

_ANSWER_S = 10


class Finding(NamedTuple):
    level: Literal["ok", "note", "FAULT"]
    subject: str
    text: str


async def findings(settings: Settings, model: str | None) -> list[Finding]:
    found = [_settings(settings), _port(settings)]
    async with assembled(settings) as parts:
        found.append(await _store(parts.conversations.store))
        if found[-1].level == "ok":
            found += [Finding("note", "store", hazard) for hazard in await parts.conversations.store.hazards()]
        names = ["", *(entry.name for entry in settings.models), *filter(None, (settings.summary.model, model))]
        found += await asyncio.gather(
            *(_route(parts, parts.routes.for_model(name), settings) for name in dict.fromkeys(names))
        )
    return found


def _settings(settings: Settings) -> Finding:
    try:
        check_exposure(settings)
        admin_key_of(settings)
    except SetupError as error:
        return Finding("FAULT", "settings", str(error))
    return Finding("ok", "settings", "valid")


def _port(settings: Settings) -> Finding:
    try:
        listening(settings).close()
    except SetupError as error:
        return Finding("note", "port", f"{error} If Foldline is running, all is well.")
    return Finding("ok", "port", f"{settings.host}:{settings.port} is free")


async def _store(store: Store) -> Finding:
    key = Key("doctor", "", os.urandom(8).hex())
    try:
        await store.check()
        outcome = await store.commit(key, Cursor(), Write([b"?"], b"", ttl_ms=60_000, listed=False))
        works = (
            outcome is Outcome.DONE and (await store.open(key, Cursor())).entries == [b"?"] and await store.delete(key)
        )
    except SetupError as error:
        return Finding("FAULT", "store", str(error))
    except StoreError as error:
        cause = type(error.__cause__).__name__
        return Finding(
            "FAULT", "store", f"{store.label} failed ({cause}). Start it, or mend the address and password in `store`."
        )
    if not works:
        return Finding("FAULT", "store", f"{store.label} lost a test record. Check its memory limit and disk.")
    return Finding("ok", "store", f"{store.label} can be written and read")


async def _route(parts: Parts, route: Route, settings: Settings) -> Finding:
    subject = f"model {route.model}" if route.model else "upstream"
    finding = await (_litellm(parts, route, subject) if route.litellm else _direct(parts, route, subject))
    if finding.level == "FAULT" or not (route.window or (route.model and "*" not in route.model)):
        return finding
    window = await parts.catalogue.window(route, Sender(), "")
    if window is None:
        if route.budget or settings.budget:
            return finding
        return Finding(
            "note", subject, f"{finding.text}; its window is unknown until it overflows. Set `window` or `budget`."
        )
    return finding._replace(
        text=f"{finding.text}; window {window.tokens:,}, prompts up to {window_budget(window, None):,} tokens"
    )


async def _direct(parts: Parts, route: Route, subject: str) -> Finding:
    try:
        async with asyncio.timeout(_ANSWER_S):
            response = await parts.upstreams.direct.send(route, Sender(), "models", None, "GET")
            await read_all(response)
    except (UpstreamError, TimeoutError):
        return Finding("FAULT", subject, f"{route.base} does not answer. Start that server, or mend `upstream`.")
    status = response.status
    if status in (401, 403) and route.holds_key:
        return Finding(
            "FAULT", subject, f"{route.base} refuses the key ({status}). Mend `upstream_key`, or the model's `key`."
        )
    if status == 404 and not route.base.path.strip("/"):
        return Finding(
            "FAULT", subject, f"{route.base}/models is not found. Most base URLs end in /v1: add it to `upstream`."
        )
    if status >= 500 or 300 <= status < 400:
        return Finding(
            "FAULT",
            subject,
            f"{route.base} answers {status}. Check that server, and the scheme and path in `upstream`.",
        )
    if status not in (200, 401, 403):
        return Finding(
            "note", subject, f"{route.base} answers, but lists no models ({status}), so its path is unchecked"
        )
    return Finding(
        "ok", subject, f"{route.base} answers" + ("" if route.holds_key else "; callers' keys are passed on")
    )


async def _litellm(parts: Parts, route: Route, subject: str) -> Finding:
    assert route.litellm
    model, litellm = route.litellm.model, await parts.upstreams.litellm.warm_up()
    if not model or model == "*":
        return Finding("ok", subject, "litellm picks the provider by each request's model; add --model to check one")
    try:
        provider = litellm.get_llm_provider(model)[1]
    except litellm.BadRequestError:
        return Finding("FAULT", subject, f"litellm knows no provider for {model}. Name one, as in anthropic/{model}.")
    missing = (
        []
        if route.litellm.api_key
        else litellm.validate_environment(model, api_base=route.litellm.api_base)["missing_keys"]
    )
    if missing:
        return Finding(
            "FAULT", subject, f"litellm has no key for {provider}. Set `api_key`, or {' or '.join(missing)}."
        )
    return Finding("ok", subject, f"litellm has what it needs for {provider}, which was not contacted")
