"""Real agent frameworks, and the docs' recipes, from the environment that `make test-clients` sets up."""

import asyncio
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.talk import calls, words

ROOT = Path(__file__).parents[2]
BUDGET, TURNS = 2000, 22
RECIPES = {
    f"{page.name}-{number}": code
    for page in (ROOT / "README.md", ROOT / "docs" / "recipes.md")
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL), 1)
}


async def python(proxy, *arguments):
    keys = {"OPENAI_API_KEY": "k", "ANTHROPIC_API_KEY": "k"}
    env = {**os.environ, **keys, "OPENAI_BASE_URL": proxy.url, "ANTHROPIC_BASE_URL": proxy.origin}
    command = [ROOT / ".venv-clients" / "bin" / "python", *map(str, arguments)]
    done = await asyncio.to_thread(subprocess.run, command, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


async def converse(proxy, model, client, manner):
    def answer(call):
        if call.messages[-1]["role"] == "tool":
            return f"Reply {len(model.turns)}: {words(60, len(model.turns))}"
        return calls(*(f"call_{len(model.turns)}_{at}" for at in range(2)), arguments='{"topic": "rivers"}')

    model.answer = answer
    assert f"Reply {2 * TURNS}:" in await python(proxy, Path(__file__).with_name("converse.py"), client, TURNS, manner)
    assert (len(model.turns), "Background" in model.last.text) == (2 * TURNS, True)
    assert max(call.tokens for call in model.turns) <= BUDGET
    return (await proxy.send("GET", "/api/conversations")).json["data"]


@pytest.mark.parametrize("manner", ["whole", "stream"])
@pytest.mark.parametrize("client", ["openai", "agents", "agent_framework", "pydantic_ai", "anthropic"])
async def test_a_client_on_its_defaults_holds_a_conversation_of_five_budgets(serve, model, client, manner):
    stored = await converse(await serve(budget=BUDGET), model, client, manner)
    expected = [] if client == "anthropic" else [(2 * TURNS, True)]  # Messages with no id are not listed.
    assert [(row["turns"], row["tokens"] > 5 * BUDGET) for row in stored] == expected


@pytest.mark.parametrize("manner", ["whole", "stream"])
@pytest.mark.parametrize("client", ["agents", "agent_framework", "anthropic"])
async def test_a_client_works_against_a_server_that_speaks_only_chat(serve, model, client, manner):
    model.speaks = ["chat"]
    await converse(await serve(budget=BUDGET, models=[{"name": "*", "speaks": ["chat"]}]), model, client, manner)


@pytest.mark.parametrize("recipe", RECIPES)
async def test_a_recipe_remembers_the_first_turn(serve, model, recipe):
    proxy = await serve()
    assert "Reply 2." in await python(proxy, "-c", RECIPES[recipe].replace("http://127.0.0.1:8480", proxy.origin))
    assert ("My name is Ada." in model.last.text, "Reply 1." in model.last.text) == (True, True)
