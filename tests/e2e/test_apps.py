"""Coding apps, which put blocks of their own into the user's messages."""

import pytest

from tests.support.apis import APIS
from tests.support.talk import calls, chat, result, user, words

RULE = "Always run quokka-lint before a commit."
RULES = [
    f"<system-reminder>\nContents of /repo/CLAUDE.md (project rules):\n\n{RULE} {words(300)}\n</system-reminder>",
    f"# AGENTS.md instructions for /repo\n\n<INSTRUCTIONS>\n{RULE} {words(300)}\n</INSTRUCTIONS>",
]
PLACE = "<environment_context>\n<cwd>/repo/wombat</cwd>\n</environment_context>"
SKILLS = f"<system-reminder>\nThe skills: {words(280, 1)}\n</system-reminder>"


@pytest.mark.parametrize("api", APIS.values(), ids=APIS)
@pytest.mark.parametrize("rules", RULES, ids=["CLAUDE.md", "AGENTS.md"])
@pytest.mark.parametrize("resend", [True, False], ids=["resent", "new-turns"])
async def test_a_projects_rules_are_in_every_prompt_once(serve, model, api, rules, resend):
    proxy, history = await serve(budget=2000, recall="off"), []
    new = [user(f"{SKILLS}\n{PLACE}\n{rules}\nFix the build.")]
    for step in range(45):
        asks = step % 15 == 14
        model.script.append("Done." if asks else {**calls(f"c{step}"), "content": words(80, step)})
        history += (written := api.written(new))
        served = await proxy.post(api, api.request("Be brief.", history if resend else written), id="c")
        history += api.replied(served)
        new = [user("Go on.") if asks else result(f"c{step}", words(60, step))]

    assert all(call.tokens <= 2000 for call in model.turns)
    assert {(call.text.count(RULE), call.text.count("/repo/wombat")) for call in model.turns} == {(1, 1)}
    assert "Fix the build" not in model.last.text
    assert "The skills" not in model.last.text  # Their share holds only so much.
    assert RULE in (await proxy.api("c", "/outline")).json["standing"]


async def test_the_rules_make_way_for_a_turn_that_fills_the_budget_and_then_return(serve, model):
    proxy = await serve(budget=2000, recall="off")
    await proxy.say(user(f"{RULES[0]}\nHello."), *chat(20)[1:], user("Go on."))
    for text in (words(1900), words(200), "Go on."):
        assert (await proxy.say(user(text))).status == 200
    assert [RULE in call.text for call in model.turns] == [True, False, True, True]


async def test_a_question_beside_an_apps_block_recalls(serve, model):
    proxy, (first, *rest) = await serve(budget=2000), chat(60)
    history = [first, *rest[:3], user("The locker code is in the teal binder."), *rest[4:]]
    await proxy.say(*history, user(f"where did I say the locker code was\n{SKILLS}"))
    assert "teal binder" in model.last.text


async def test_a_conversation_is_titled_by_the_users_own_words(serve, model):
    proxy, headers = await serve(), {"X-Session-Id": "s"}
    model.alternation = False
    await proxy.say(user("Generate a title."), id=None, headers=headers)
    history = [user(PLACE), user(f"{SKILLS} Fix the build.")]
    for _ in range(2):
        history += [(await proxy.say(*history, id=None, headers=headers)).message, user("Go on.")]
    assert (await proxy.api("s")).json["title"] == "Fix the build."


async def test_a_small_budget_that_drops_the_rules_drops_them_for_no_other(serve, model):
    proxy = await serve(budget=4000, recall="off")
    await proxy.say(user(f"{RULES[0]}\nHello."), *chat(6)[1:], user("Go on."))
    await proxy.say(user("Briefly."), headers={"X-Foldline-Budget": "600"})
    for turn in range(60):
        await proxy.say(user(words(100, turn)))
    assert [turn for turn, call in enumerate(model.turns) if RULE not in call.text] == [1]


@pytest.mark.parametrize("summary", ["Notes.", ""], ids=["summary", "excerpts"])
async def test_recall_and_excerpts_do_not_repeat_the_rules(serve, model, summary):
    proxy, model.summarise = await serve(budget=3000), summary
    opening = user(f"{RULES[0]}\nThe padlock code is in the teal binder.")
    served = await proxy.say(opening, *chat(60)[1:], user("What did I say about the padlock code and quokka-lint?"))
    assert (int(served["Recalled-Tokens"]) > 0, model.last.text.count(RULE)) == (True, 1)
    assert "teal binder" in model.last.messages[-1]["content"]
