"""Folded messages come back, word for word, when a turn asks about them, and at no other time."""

import re
from datetime import UTC, datetime

import pytest

from tests.support.strictness import text_of
from tests.support.talk import assistant, calls, chat, result, user, words

CODE = "My locker code at the swimming pool is 4417."
ASK = "What is my locker code?"
FULL = {"X-Foldline-History": "full"}
TOOLS = [{"type": "function", "function": {"name": "look"}}]


def told(*texts, turns=40):
    """A history that opens with these, and is long enough to fold them."""
    return [*(message for text in texts for message in (user(text), assistant("Noted."))), *chat(turns)]


@pytest.fixture
async def proxy(serve):
    return await serve(budget=2000)


@pytest.mark.parametrize(
    ("said", "asked"),
    [
        (CODE, ASK),
        (CODE, "hey hope all is well whats my locker code"),
        (CODE, "morning! long week here. i forgot the code for the lockers"),
        (CODE, "locker code"),
        (CODE, "Put my locker code in a calendar entry."),
        ("The wifi password at the cabin is tangerine.", "wifi pasword for the cabbin"),
        ("Marisol is allergic to cashews.", "I'm baking a cake for Marisol, so pick a safe recipe."),
        ("The ticket is TK-90215.", "any news on tk90215"),
        ("我的自行车锁密码是8842。", "帮我把自行车锁的密码写进备忘录"),
        (CODE, f"{words(300)}. Anyway, remind me of my locker code."),
        ("We adopted a puppy called Biscuit.", "what is our dog's name"),
        ("The parcel for Oslo went out as ZX-99120.", "Please cancel ZX-99120."),
        ("The retry loop lives in src/net/backoff.py now.", "open backoff.py"),
        ("Mi hermana vive en Valparaíso con sus perros.", "oye dónde vive mi hermana"),
        ("Meine Fahrradnummer lautet 8812.", "wie war nochmal meine fahrradnummer"),
        ("Мою собаку зовут Шарик.", "напомни как зовут мою собаку"),
        ("我的储物柜密码是七三九二。", "我的储物柜密码是多少"),
        ("私の猫の名前はミケです。", "猫の名前は何だっけ"),
        ("제 사물함 비밀번호는 5521입니다.", "내 사물함 비밀번호가 뭐였지"),
        ("รหัสตู้เก็บของของฉันคือ 6610", "รหัสตู้เก็บของของฉันคืออะไร"),
        ("मेरी बहन जयपुर में रहती है।", "मेरी बहन कहाँ रहती है"),
    ],
)
async def test_an_early_detail_comes_back_however_it_is_asked_for(proxy, model, said, asked):
    served = await proxy.say(*told("Good morning.", said), user(asked))
    last = text_of(model.last.messages[-1])
    assert (said in last, last.endswith(asked), model.last.tokens <= 2000) == (True, True, True)
    assert 0 < int(served["Recalled-Tokens"]) < int(served["Prompt-Tokens"])
    assert (await proxy.history())[-2] == user(asked)


@pytest.mark.parametrize(
    "text",
    [
        "Thanks, that helps.",
        "How are you today?",
        "What is the capital of Peru?",
        "what was the cause of the old war",
        "can you say that more simply",
        "why?",
        f"Here is a tale. {words(80)}.",
    ],
)
async def test_an_ordinary_turn_gets_nothing(proxy, model, text):
    served = await proxy.say(*told(CODE), user(text))
    assert (served["Recalled-Tokens"], model.last.messages[-1]) == ("0", user(text))


async def test_passages_are_dated_numbered_and_in_order(proxy, model):
    await proxy.say(*told(CODE, "It rained.", *["Hm."] * 9, "They changed my locker code to 9020."), user(ASK))
    today = f"{datetime.now(UTC):%Y-%m-%d}"
    assert re.search(rf"{today}.*#1 user:.{CODE}.*9020", text_of(model.last.messages[-1]), re.DOTALL)


async def test_a_follow_up_is_read_with_the_turn_before(proxy, model):
    cats = told("My first cat is called Miso.", *["Hm."] * 20, "I got a second cat, Tofu.")
    await proxy.say(*cats, user("What is my first cat called?"))
    await proxy.say(user("and the other one?"))
    assert "Tofu" in text_of(model.last.messages[-1])


async def test_the_next_turn_returns_to_the_stable_prefix(proxy, model):
    await proxy.say(*told(CODE), user("Go on."))
    for turn in range(6):
        await proxy.say(user(words(150, turn)))
    before = model.last.messages
    await proxy.say(user("What did I say about the old stone road and my locker?"))
    assert model.last.messages[0] != before[0]  # It borrowed.
    assert model.last.messages[-3]["content"].endswith(before[-1]["content"])
    await proxy.say(user("Fine."))
    assert (model.last.messages[: len(before)], "4417" in model.last.text) == (before, False)


async def test_tool_steps_keep_their_turns_passages_on_any_replica(serve, store_url, model):
    first, second = [await serve(store=store_url, budget=2000) for _ in range(2)]
    model.script.extend([calls("a"), calls("b"), calls("c")])
    await first.say(*told(CODE), user(ASK), tools=TOOLS)
    asked = model.last.messages
    await second.say(result("a"), tools=TOOLS)
    assert (model.last.messages[: len(asked)], "4417" in model.last.text) == (asked, True)
    await first.say(result("b", words(1200)), tools=TOOLS)
    assert ("4417" in model.last.text, model.last.tokens <= 2000) == (True, True)
    await first.say(result("c"), tools=TOOLS)
    await first.say(user("Thanks."), tools=TOOLS)
    assert "4417" not in model.last.text


async def test_a_masked_result_is_searched_by_passage(proxy, model):
    lines = [words(12, line) for line in range(600)]
    lines[400] = "the greenhouse thermostat is set to nineteen degrees"
    history = [user("Read it."), calls("a"), result("a", "\n".join(lines)), assistant("Read."), *chat(2)]
    served = await proxy.say(*history, user("what was the thermostat set to"))
    assert (served["Compaction"], lines[400] in text_of(model.last.messages[-1])) == ("masked", True)


async def test_part_of_a_long_message_fits_a_small_budget(serve, model):
    await (await serve(budget=600)).say(*told(f"{words(400)}. {CODE} {words(400, 1)}."), user(ASK))
    assert (CODE in text_of(model.last.messages[-1]), model.last.tokens <= 600) == (True, True)


async def test_a_cold_replica_recalls_what_it_has_not_loaded(serve, store_url, model):
    await (await serve(store=store_url, budget=2000)).say(*told(CODE), user("Go on."))
    await (await serve(store=store_url, budget=2000)).say(user(ASK))
    assert CODE in model.last.text


async def test_an_edited_away_branch_is_never_recalled(proxy, model):
    for code in ("4417", "9020", "4417"):
        await proxy.say(*told("Hello.", f"My locker code is {code}."), user(ASK), headers=FULL)
        assert set(re.findall("4417|9020", model.last.text)) == {code}


async def test_a_deleted_conversation_or_anothers_is_never_recalled(serve, store_url, model):
    first, second = [await serve(store=store_url, budget=2000) for _ in range(2)]
    await first.say(*told(CODE), user(ASK))
    await first.say(*told("Hello."), user(ASK), key="other")
    assert "4417" not in model.last.text
    await second.api(method="DELETE")
    await first.say(*told("Hello."), user(ASK))
    assert "4417" not in model.last.text


async def test_the_setting_and_the_header_choose_the_mode(serve, model):
    async def recalled(proxy, text, mode=None):
        served = await proxy.say(*told(CODE), user(text), headers={**FULL, "X-Foldline-Recall": mode})
        return served.status == 200 and CODE in model.last.text

    off, always, remark = (
        await serve(budget=2000, recall=False),
        await serve(budget=2000, recall="always"),
        "A pool.",
    )
    assert [await recalled(off, ASK), await recalled(off, ASK, "auto"), await recalled(off, remark, "Auto")] == [
        0,
        1,
        0,
    ]
    assert [await recalled(always, remark), await recalled(always, ASK, "off")] == [1, 0]
    assert (await off.say(user("hi"), headers={"X-Foldline-Recall": "yes"})).error["param"] == "X-Foldline-Recall"


async def test_when_every_turn_looks_back_each_gets_less_but_still_its_answer(proxy, model):
    await proxy.say(*told(CODE), user("Go on."))
    asked = user("What did I say about my locker, the river and the old road?")
    spent = [int((await proxy.say(asked))["Recalled-Tokens"]) for _ in range(15)]
    assert (0 < spent[-1] < spent[0] / 3, CODE in model.last.text) == (True, True)


async def test_with_signed_thinking_passages_stay_in_place_and_nothing_is_borrowed(proxy, model):
    thinking = [{"type": "thinking", "thinking": "Hm.", "signature": "S"}]
    model.answer = lambda call: {**assistant(f"Reply {len(model.turns)}."), "thinking_blocks": thinking}
    await proxy.say(*told(CODE), user("Go on."))
    for text in (ASK, "Thanks.", "Bye."):
        before = model.last.messages
        await proxy.say(user(text))
        assert (model.last.messages[: len(before)], CODE in model.last.text) == (before, True)
        assert model.last.messages[-2]["thinking_blocks"] == thinking


async def test_search_lists_the_passages_of_the_heads_path(proxy):
    await proxy.say(*told("Hello.", CODE), user("Go on."))
    first, *_ = (await proxy.api(rest="/search?q=lockers")).json["data"]
    assert (first["number"], first["role"], first["text"]) == (3, "user", CODE)
    assert (await proxy.api(rest="/search?q=river&limit=2")).json["has_more"]
    assert (await proxy.api(rest="/search?q=zzqx")).json == {"data": [], "has_more": False}
    assert [(await proxy.api(rest="/search")).status, (await proxy.api(rest="/search?q=a", key="x")).status] == [
        400,
        404,
    ]


async def test_a_masked_result_is_found_by_its_call(proxy, model):
    read = calls("a", arguments='{"command": "cat config/payments.yaml"}')
    history = [
        user("Look."),
        read,
        result("a", f"{words(60)}\ngateway: adyen\n{words(3000)}"),
        assistant("Read."),
        *chat(2),
    ]
    await proxy.say(*history, user("what was in config/payments.yaml"))
    assert "gateway: adyen" in text_of(model.last.messages[-1])
