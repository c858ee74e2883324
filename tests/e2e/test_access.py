"""Owners, keys, routes, and what passes through."""

import json

import pytest

from foldline.errors import SetupError
from tests.support.model import Model
from tests.support.talk import chat, user

TEAMS = [{"name": "support", "keys": ["s1", "s2"], "budget": 1000}, {"name": "sales", "keys": ["t1"]}]


async def test_owners_are_apart(proxy, model):
    await proxy.say(user("secret"), key="alice")
    for key in ("bob", None):
        assert await proxy.listed(key=key) == []
        for method, rest in [
            ("GET", ""),
            ("DELETE", ""),
            ("GET", "/messages"),
            ("GET", "/context"),
            ("POST", "/compact"),
        ]:
            assert (await proxy.api(rest=rest, method=method, key=key)).status == 404
        await proxy.say(user("mine"), key=key)
        assert model.last.messages == [user("mine")]
    assert len(await proxy.history(key="alice")) == 2


async def test_a_key_is_the_same_owner_in_any_of_its_headers_and_is_passed_on_as_sent(serve, model):
    proxy = await serve()
    await proxy.say(user("one"))
    ours = {"X-User-Id": "u", "X-Foldline-Budget": "5000", "X-Foldline-Purpose": "summary"}
    assert (await proxy.say(user("two"), key=None, headers={"api-key": "k", "X-Mine": "1", **ours}))["Turn"] == "2"
    sent = model.last.headers
    assert (sent["api-key"], sent["X-Mine"], "Authorization" in sent) == ("k", "1", False)
    assert not any(name in sent for name in [*ours, "X-Conversation-Id"])


async def test_a_conversation_belongs_to_its_first_user(proxy, model):
    ann, bob = {"X-User-Id": "ann"}, {"X-User-Id": "bob"}
    await proxy.say(user("one"))
    await proxy.say(user("two"), headers=ann)
    assert (await proxy.say(user("three"), headers=bob)).status == 404
    assert [(await proxy.api(method=method, headers=bob)).status for method in ("GET", "DELETE")] == [404, 404]
    assert (await proxy.listed(headers=ann), await proxy.listed(headers=bob), len(model.turns)) == (["c"], [], 2)


async def test_teams_share_conversations_across_keys_and_never_see_the_providers(serve, model):
    proxy = await serve(teams=TEAMS, upstream_key="provider", budget=5000)
    await proxy.say(*chat(20), user("one"), key="s1", headers={"OpenAI-Project": "other"})
    assert (await proxy.say(user("two"), key="s2"))["Turn"] == "2"
    assert model.last.tokens <= 1000
    assert (await proxy.say(user("one"), key="t1"))["Turn"] == "1"
    for key in ("wrong", None):
        assert (await proxy.say(user("one"), key=key)).status == (await proxy.api(key=key)).status == 401
    assert {call.headers["Authorization"] for call in model.turns + model.summaries + model.others} == {
        "Bearer provider"
    }
    assert "OpenAI-Project" not in model.turns[0].headers


async def test_team_and_admin_keys_never_go_upstream(serve, model):
    await (await serve(teams=TEAMS)).say(user("one"), key="s1")
    await (await serve()).say(user("one"), key="placeholder", headers={"x-api-key": "root"})
    assert not any(
        "Authorization" in call.headers or "x-api-key" in call.headers for call in model.turns + model.others
    )


async def test_the_admin_reaches_every_owner_and_names_one_where_ids_collide(serve, store_url):
    proxy = await serve(store=store_url, teams=TEAMS)
    await proxy.say(user("support's"), key="s1")
    assert (await proxy.history(key="root"))[0] == user("support's")
    await proxy.say(user("sales'"), key="t1")
    assert await proxy.listed(key="root") == ["c", "c"]
    assert (await proxy.api(key="root")).error["code"] == "ambiguous_id"
    assert (await proxy.api(rest="?owner=sales", key="root")).json["owner"] == "sales"
    assert (await proxy.api(rest="?owner=sales", key="s1")).status == 403


async def test_off_loopback_a_provider_key_needs_teams_and_a_stranger_gets_no_list(serve):
    with pytest.raises(SetupError, match="teams"):
        await serve(host="0.0.0.0", upstream_key="provider")
    proxy = await serve(host="0.0.0.0")
    await proxy.say(user("one"), headers={"Host": "foldline.internal"})
    assert (await proxy.send("GET", "/api/conversations")).status == 403
    assert (len(await proxy.history()), await proxy.listed(key="root")) == (2, ["c"])


async def test_browsers_get_in_only_from_allowed_origins(serve, model):
    proxy = await serve(allowed_origins=["https://app.example"])
    for headers in ({"Origin": "https://other.example"}, {"Origin": "null"}, {"Host": "other.example"}):
        assert (await proxy.say(user("one"), headers=headers)).status == 403
    assert model.turns == []
    allowed = {"Origin": "https://app.example", "Access-Control-Request-Headers": "x-conversation-id"}
    preflight = await proxy.send("OPTIONS", "/v1/chat/completions", key=None, headers=allowed)
    assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (204, "x-conversation-id")
    assert (await proxy.say(user("one"), headers=allowed, stream=True)).headers[
        "Access-Control-Allow-Origin"
    ] == "https://app.example"
    assert (await proxy.say(user("one"), headers={"Origin": proxy.origin})).status == 200


async def test_the_first_matching_route_wins_and_inherits_no_key(serve, model):
    async with Model() as local:
        routes = [
            {"name": "llama*", "upstream": local.url, "headers": {"X-Team": "a"}, "budget": 1000},
            {"name": "*3", "key": "own"},
        ]
        proxy = await serve(upstream_key="provider", models=routes)
        await proxy.say(*chat(20), user("one"), model="llama3", key=None)
        await proxy.say(user("one"), model="gpt3")
        assert (local.last.headers.get("Authorization"), local.last.headers["X-Team"]) == (None, "a")
        assert (local.last.tokens <= 1000, model.last.headers["Authorization"]) == (True, "Bearer own")


async def test_azure_gets_its_deployment_version_and_key_header(serve, model):
    route = {"name": "*", "upstream": f"{model.origin}/openai", "key": "azure", "query": {"api-version": "2024-10-21"}}
    await (await serve(models=[route])).say(user("one"), model="my-gpt")
    assert str(model.last.request.rel_url) == "/openai/deployments/my-gpt/chat/completions?api-version=2024-10-21"
    assert (model.last.headers["api-key"], "Authorization" in model.last.headers) == ("azure", False)


async def test_other_endpoints_pass_through_with_the_callers_key(serve, model):
    proxy, model.pages = await serve(), {"/v1/files": {"data": []}}
    assert (await proxy.send("GET", "/v1/files?limit=2")).json == {"data": []}
    assert (model.others[-1].request.query_string, model.others[-1].headers["Authorization"]) == ("limit=2", "Bearer k")


async def test_with_the_proxys_key_only_stateless_endpoints_pass(serve, model):
    async with Model() as local:
        proxy = await serve(teams=TEAMS, upstream_key="provider", models=[{"name": "embed", "upstream": local.url}])
        model.pages, local.pages = {"/v1/models": {"data": []}}, {"/v1/embeddings": {"data": [1]}}
        assert (await proxy.send("GET", "/v1/models", key="s1")).status == 200
        assert (await proxy.send("POST", "/v1/embeddings", json.dumps({"model": "embed"}), key="s1")).json == {
            "data": [1]
        }
        closed = [
            "GET /v1/files",
            "POST /v1/batches",
            "DELETE /v1/models/ft",
            "GET /v1/chat/completions",
            "POST /v1/chat/completions/",
        ]
        for request in [
            *closed,
            "GET /v1/models/../files",
            "GET /v1/models/%2e%2e%2ffiles",
            "GET /v1/models/%252e%252e/files",
        ]:
            assert (await proxy.send(*request.split(), key="s1")).status in (403, 404)
        assert len(model.others) == 1
