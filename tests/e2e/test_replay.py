import json
from xml.etree import ElementTree

import pytest

from foldline.context.tokens import Meter
from foldline.replay import example
from foldline.replay.bill import Bill
from foldline.wire.chat import Chat
from tests.support.processes import run
from tests.support.talk import assistant, calls, chat, result, user, words

CODE = "My locker code is 4417."
QUESTIONS = [{"question": "What is my locker code?", "evidence": [CODE]}, {"question": "Who?", "evidence": ["Nobody"]}]
CHAT = {"id": "<a & b>", "messages": [user(CODE), assistant("Noted."), *chat(150)], "questions": QUESTIONS}


def saved(folder, *lines):
    (file := folder / "recorded.jsonl").write_text("\n".join(s if isinstance(s, str) else json.dumps(s) for s in lines))
    return file


async def figures(folder, file, *arguments):
    done = await run(folder, "replay", file, "--json", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["budgets"]


async def test_budgets_are_compared_and_drawn(tmp_path):
    file, chart = saved(tmp_path, CHAT), tmp_path / "chart.svg"
    small, ample = await figures(tmp_path, file, "--budget", 3000, "--budget", 99_000, "--chart", chart)
    assert (small["turns"], small["evidence_percent"], small["loses_money"]) == (151, 50, False)
    assert small["largest_prompt"] <= 3000 < ample["largest_prompt"]
    assert small["cost_without_caching"] < small["cost"] < ample["cost"] == 1
    assert (small["compactions"] > 3, ample["compactions"]) == (True, 0)
    assert len(ElementTree.parse(chart).findall("{*}polyline")) == 3
    assert (await figures(tmp_path, file, "--budget", 3000, "--recall", "off"))[0]["evidence_percent"] == 0


async def test_it_says_that_summaries_are_stand_ins_and_when_a_budget_loses_money(tmp_path):
    done = await run(tmp_path, "replay", saved(tmp_path, {"messages": chat(29)}), "--budget", 3000)
    assert (b"stand-ins" in done.stdout, b"3,000 would lose money" in done.stdout) == (True, True)


async def test_an_agents_names_stay_in_view(tmp_path):
    messages = [user("Mend it.")]
    for step in range(60):
        arguments = json.dumps({"path": f"src/module_{step // 2}.py"})
        messages += [calls(f"c{step}", arguments=arguments), result(f"c{step}", f"{words(400)} src/module_{step}.py")]
    (found,) = await figures(tmp_path, saved(tmp_path, {"messages": messages}), "--budget", 4000)
    assert (found["names"] > 40, found["names_percent"], found["summary_calls"] > 0) == (True, 100, True)


async def test_it_reads_an_export(serve, tmp_path):
    await (await serve()).say(*chat(5), user("next"))
    exported = await run(tmp_path, "conversations", "export")
    done = await run(tmp_path, "replay", "-", "--budget", 4000, "--json", stdin=exported.stdout)
    assert json.loads(done.stdout)["budgets"][0]["turns"] == 6


@pytest.mark.parametrize(
    "broken", ["{broken", "[]", {"messages": [5]}, {"messages": [user("hi")]}, {**CHAT, "questions": [{"question": 5}]}]
)
async def test_a_broken_line_is_named(tmp_path, broken):
    done = await run(tmp_path, "replay", saved(tmp_path, {"messages": chat(1)}, "", broken), "--budget", 4000)
    assert (done.returncode, b"line 3:" in done.stderr, done.stdout) == (1, True, b"")


async def test_the_demo_brings_an_early_detail_back(tmp_path):
    assert example.DETAIL.encode() in (await run(tmp_path, "demo")).stdout


def test_only_a_long_prefix_that_was_sent_before_is_cheap():
    long, short, other = (Meter().measure(Chat(), json.dumps(user(words(size))).encode()) for size in (1996, 96, 46))
    bill = Bill()
    for prompt in ([short], [short, other], [long], [long, short]):
        bill.charge(0, prompt)
    bill.charge(0, [long, other], output_tokens=10)
    assert (bill.with_cache, bill.without_cache) == (100 + 150 + 2000 + 300 + 250 + 50, 6450)
