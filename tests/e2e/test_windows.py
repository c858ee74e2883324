"""With no budget set, the model's window is the budget."""

import pytest

from tests.support.model import error
from tests.support.talk import chat, user, words

LONG = [*chat(30), user("next")]  # About 3,500 tokens.

TELLING = {
    "vllm": {"/v1/models": {"data": [{"id": "other", "max_model_len": 9}, {"id": "m", "max_model_len": 2048}]}},
    "llama.cpp": {"/props": {"default_generation_settings": {"n_ctx": 2048}}},
    "ollama": {"/api/ps": {"models": [{"name": "m:latest", "context_length": 2048}]}},
}


@pytest.mark.parametrize("server", TELLING)
async def test_the_server_tells_its_window(serve, model, server):
    model.pages = TELLING[server]
    await (await serve()).say(*LONG)
    assert max(call.tokens for call in model.turns + model.summaries) <= 1536


async def test_ollama_is_made_to_load_the_model_so_that_it_can_tell(serve, model):
    model.pages = {
        "/api/ps": {"models": []},
        "/api/generate": lambda call: model.pages.update(TELLING["ollama"]) or {"done": True},
    }
    await (await serve()).say(*LONG)
    assert model.last.tokens <= 1536


async def test_the_table_knows_hosted_models_and_an_unknown_one_is_left_alone(serve, model):
    proxy, history = await serve(), [*chat(80), user("next")]
    assert (await proxy.say(*history, model="gpt-4", id="a"))["Compaction"] == "summary"
    assert (await proxy.say(*history, model="unheard-of", id="b"))["Compaction"] == "none"


async def test_the_reply_limit_keeps_its_room(serve, model):
    proxy = await serve(models=[{"name": "m", "window": 4000}])
    assert (await proxy.say(*LONG, max_tokens=100))["Compaction"] == "none"
    await proxy.say(*LONG, max_completion_tokens=3000)
    assert model.last.tokens <= 1000


@pytest.mark.parametrize("stream", [False, True])
async def test_an_overflow_teaches_the_window_and_the_turn_succeeds(serve, model, stream):
    proxy, model.window = await serve(), 2000
    assert (await proxy.say(*LONG, stream=stream)).status == 200
    assert (await proxy.say(*LONG, id="other")).status == 200
    assert [call.tokens > 2000 for call in model.turns] == [True, False, False]


async def test_an_overflow_with_no_numbers_falls_back_on_what_worked(serve, model):
    proxy, model.window = await serve(), 2000
    model.overflow = lambda tokens: error(400, "Your input exceeds the context window of this model.")
    assert {(await proxy.say(user(words(100, turn)))).status for turn in range(50)} == {200}
    assert sum(call.tokens > 2000 for call in model.turns) == 1


async def test_an_overflow_is_retried_once(serve, model):
    model.answer = lambda call: error(400, "maximum context length is 3000 tokens", code="context_length_exceeded")
    served = await (await serve()).say(*LONG)
    assert (served.status, served.error["message"], len(model.turns)) == (
        400,
        "maximum context length is 3000 tokens",
        2,
    )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("id", ["c", None])
async def test_counts_follow_an_upstream_that_counts_more(serve, model, stream, id):
    proxy, model.ratio, history = await serve(budget=2000), 1.6, []
    model.answer = "Noted."
    for turn in range(50):
        history.append(user(f"第{turn}条：" + "今天天气很好，我们去公园散步。" * 5))
        await proxy.say(*history, stream=stream, id=id)
        history.append({"role": "assistant", "content": "Noted."})
    assert 1700 < max(call.tokens * 1.6 for call in model.turns) <= 2000
