import json

import pytest

from foldline.errors import SetupError
from tests.support.apis import APIS
from tests.support.model import error
from tests.support.processes import run
from tests.support.talk import assistant, calls, result, system, user, words


def use(name, timeout=None, **arguments):
    return {"use": f"tests.support.providers:{name}", "with": arguments, "timeout": timeout}


async def test_the_example_learns_a_name_and_keeps_it_across_replicas(serve, store_url, model):
    example = [{"use": "examples/name_provider.py:NameProvider", "with": {"greeting": "Hej"}}]
    one, two = [await serve(store=store_url, providers=example) for _ in range(2)]
    await one.say(system("S."), user("My name is Ada."))
    await two.say(user("Go on."))
    told = 'The user\'s name is Ada. Begin your reply with "Hej, Ada".'
    history = [user("My name is Ada."), assistant("Reply 1."), user("Go on.")]
    assert model.last.messages == [system("S."), *history[:2], user(f"{told}\n\nGo on.")]
    assert (await one.history())[:3] == history
    await one.say(user("Hello."), id="other")
    assert "Ada" not in model.last.text


async def test_each_has_its_own_state_which_a_failed_turn_leaves_alone(serve, model, tmp_path):
    proxy, ann = await serve(providers=[use("Counting"), use("Counting", label="Also")]), {"X-User-Id": "ann"}
    await proxy.say(user("one"), headers=ann)
    model.script.append(error(500))
    await proxy.say(user("two"), headers=ann)
    await proxy.say(user("two"), headers=ann, stream=True)
    added = "<Turn 2 of ann: user; last Reply 1.>\n\n<Also 2 of ann: user; last Reply 1.>"
    assert model.last.messages[-1] == user(f"{added}\n\ntwo")

    exported = (await run(tmp_path, "conversations", "export")).stdout
    await run(tmp_path, "conversations", "import", "--store", tmp_path / "b.db", stdin=exported)
    await (await serve(store=str(tmp_path / "b.db"), providers=[use("Counting")])).say(user("three"), headers=ann)
    assert "<Turn 3 of ann: user; last Reply 3.>" in model.last.text


@pytest.mark.parametrize("how", ["raise", "exit", "hang", "state"])
async def test_one_that_fails_is_counted_and_skipped(serve, model, tmp_path, capfd, how):
    proxy = await serve(providers=[use("Faulty", timeout="50ms", how=how), use("Counting")])
    assert (await proxy.say(user("one"))).status == 200
    assert model.last.text == "<Turn 1 of None: user; last None>\n\none"
    assert b'provider_failures_total{provider="Faulty"} 2.0' in (await proxy.send("GET", "/metrics")).raw
    assert '"provider":"Faulty"' in capfd.readouterr().err
    assert list(json.loads((await run(tmp_path, "conversations", "export")).stdout)["providers"]) == ["Counting"]


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ({"use": "nowhere:A"}, "No module named 'nowhere'"),
        (use("Missing"), "has no class Missing"),
        (use("Wordy", wrds=1), "wrds"),
        (use("Blocking"), "async def before_run"),
    ],
)
async def test_one_that_cannot_be_loaded_stops_the_start(serve, entry, problem):
    with pytest.raises(SetupError, match=problem):
        await serve(providers=[entry])


@pytest.mark.parametrize("resend", [True, False])
@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
async def test_additions_fit_the_budget_and_keep_tool_loops_and_thinking_valid(serve, model, api, resend):
    replicas = [await serve(budget=1500, providers=[use("Counting"), use("Wordy", words=120)]) for _ in range(2)]
    history, said = [], []
    for turn in range(40):
        is_step, new = turn % 4 == 2, [user(f"Turn {turn} {words(60, turn)}")]
        model.script.append(calls(f"c{turn}") if turn % 4 == 1 else words(40, -turn))
        new = api.written([result(f"c{turn - 1}")] if is_step else new)
        served = await replicas[turn % 7 // 6].post(api, api.request("S.", history * resend + new), id="c")
        history += new + api.replied(served)
        assert model.last.tokens <= int(served["Prompt-Tokens"]) <= 1500
        assert f"<Turn {turn + 1 - is_step} of None: user;" in model.last.text
        assert api.name == "messages" or model.last.text.count("<stone") == 1
        said.append(model.last.messages)
    assert "<Turn" not in json.dumps(await replicas[0].history()) + "".join(call.text for call in model.summaries)
    assert said[2][: len(said[1])] == said[1]


async def test_the_prefix_before_the_new_message_holds_still(serve, model):
    proxy = await serve(budget=3000, providers=[use("Counting")], recall="off")
    for turn in range(60):
        await proxy.say(user(words(100, turn)))
    pairs = zip(model.turns, model.turns[1:], strict=False)
    changes = sum(later.messages[: len(call.messages) - 1] != call.messages[:-1] for call, later in pairs)
    assert 1 <= changes <= 4


async def test_text_that_cannot_fit_is_left_out_and_the_turn_is_served(serve, model):
    proxy = await serve(budget=500, providers=[use("Wordy", words=600), use("Counting")])
    assert (await proxy.say(user("one"), id=None)).status == 200
    assert model.last.text == "<Turn 1 of None: user; last None>\n\none"


async def test_claudes_cache_can_be_read_up_to_the_addition(serve, model):
    proxy, marker = await serve(providers=[use("Counting")]), {"cache_control": {"type": "ephemeral"}}
    messages = [user("one"), assistant("two"), user([{"type": "text", "text": "three", **marker}])]
    await proxy.post(APIS["messages"], {"messages": messages, "max_tokens": 9})
    assert ["cache_control" in json.dumps(message) for message in model.last.body["messages"]] == [False, True, True]
