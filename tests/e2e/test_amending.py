"""An owner's pins and corrections hold in every later prompt."""

import asyncio
import json

from tests.support.model import held
from tests.support.talk import assistant, calls, chat, result, until, user, words

RULE = "Always answer in French."


async def grow(proxy, turns=30):
    for turn in range(turns):
        await proxy.say(user(words(120, turn)))


def correct(proxy, text, **fields):
    return proxy.api(rest="/summary", method="PUT", data=json.dumps({"text": text, **fields}))


async def test_pins_outlast_every_compaction_on_every_replica_until_they_are_removed(serve, store_url, model):
    proxy, report = await serve(store=store_url, budget=2000), words(300, "report")
    await proxy.say(user(RULE), calls("a"), result("a", report), assistant("Bien."), *chat(30), user("next"))
    assert RULE not in model.last.text
    for number in (1, 3, 3):
        assert (await proxy.api(rest=f"/pins/{number}", method="PUT")).json == {"number": number, "pinned": True}
    seen = len(model.turns)
    await grow(proxy)
    await grow(other := await serve(store=store_url, budget=2000))
    assert all(
        (call.text.count(RULE), report in call.text, call.tokens <= 2000) == (1, 1, 1) for call in model.turns[seen:]
    )
    assert (await proxy.api()).json["pins"] == [1, 3]
    await proxy.api(rest="/pins/1", method="DELETE")
    await other.say(user("more"))
    assert (RULE in model.last.text, report in model.last.text) == (False, True)


async def test_a_pin_keeps_a_result_from_being_masked_and_holds_on_its_own_branch(serve, model):
    proxy, report = await serve(budget=2000), words(500, "report")
    history = [user("Look."), calls("a"), result("a", report), calls("b"), result("b", words(900))]
    await proxy.say(*history)
    await proxy.api(rest="/pins/3", method="PUT")
    served = await proxy.say(*history, calls("c"), result("c", words(900)))
    assert (served["Compaction"], model.last.messages[2]) == ("masked", result("a", report))
    await proxy.say(user("Look."), calls("a"), result("a", "other"), assistant("Done."), *chat(30), user("next"))
    assert "Pinned" not in model.last.text


async def test_a_pin_that_cannot_hold_is_refused(serve):
    proxy = await serve(budget=2000)
    await proxy.say(user(words(1200)), assistant("Read."), user(words(700)), assistant("Read."), user("next"))
    statuses = [(await proxy.api(rest=f"/pins/{number}", method="PUT")).status for number in (1, 0, "x", 99, 3)]
    assert statuses == [400, 400, 400, 404, 200]
    assert (await proxy.api(rest="/pins/2", method="PUT", key="other")).status == 404
    small = await proxy.say(user("hi"), headers={"X-Foldline-Budget": "500"})
    assert (small.error["code"], "pinned" in small.error["message"]) == ("context_length_exceeded", True)


async def test_a_corrected_summary_replaces_the_old_and_later_ones_build_on_it(serve, store_url, model):
    proxy = await serve(store=store_url, budget=2000)
    model.summarise = "The user lives in Lima."
    await proxy.say(*chat(30), user("next"))
    assert (await correct(proxy, "The user lives in Oslo.")).json["summary"] == "The user lives in Oslo."
    model.summarise, seen, summaries = words(200), len(model.turns), len(model.summaries)
    await grow(await serve(store=store_url, budget=2000))
    later = model.turns[seen:] + model.summaries[summaries:]
    assert len(model.summaries) > summaries
    assert all("Oslo" in call.text and "Lima" not in call.text for call in later)


async def test_a_summary_under_way_does_not_undo_a_correction(serve, model):
    proxy = await serve(budget=2000)
    await proxy.say(*chat(30), user("next"))
    seen, model.summarise = len(model.summaries), held(gate := asyncio.Event(), "Stale notes.")
    while len(model.summaries) == seen:
        await proxy.say(user(words(40)))
    await correct(proxy, "Right notes.")
    model.summarise = "Fresh notes."
    gate.set()
    await grow(proxy, 15)
    await until(lambda: "Fresh notes." in model.last.text)
    assert ("Right notes." in model.last.text, "Stale" in model.last.text) == (True, False)


async def test_a_bad_correction_changes_nothing(serve):
    proxy = await serve(budget=2000)
    await proxy.say(user("hi"))
    assert (await correct(proxy, "Notes.")).error["code"] == "no_summary"
    await grow(proxy, 20)
    before = (await proxy.api(rest="/context")).json
    refused = [await correct(proxy, text) for text in (" ", words(5000), 5)] + [
        await correct(proxy, "Notes.", covers=1)
    ]
    assert {served.status for served in [*refused, await proxy.api(rest="/summary", method="PUT", data="{")]} == {400}
    assert (await proxy.api(rest="/context")).json == before
