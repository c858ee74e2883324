"""Each page of the console, in a real browser, against the real server. Any error in its console fails the test."""

import asyncio
import json
import os
import pty
import re
import subprocess
import sys

import pytest
from playwright.async_api import expect

from tests.support.browser import chromium
from tests.support.model import DONE, error, event, streamed
from tests.support.processes import environment, run
from tests.support.talk import assistant, calls, chat, result, system, until, user, words

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
TEAMS = [{"name": "a", "keys": ["k"], "cap": {"usd": 1, "per": "day"}}, {"name": "b", "keys": ["other"]}]
PRICED = [{"name": "m", "price": {"input": 1000, "output": 1000}}]
expect.set_options(timeout=15_000)


@pytest.fixture
async def page():
    async with chromium() as browser:
        page = await browser.new_page()
        page.errors, page.fetched = [], []
        page.on("console", lambda said: said.type == "error" and page.errors.append(said.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("request", lambda request: page.fetched.append(request.url))
        yield page
        assert page.errors == []
        assert await page.locator("main img[src=x], main b:text-is('bold')").count() == 0


async def open_at(page, proxy, tab=None, key="root"):
    await page.goto(f"{proxy.origin}/ui#key={key}")
    await expect(page.get_by_role("heading", level=1)).to_have_text("Conversations")
    if tab:
        await page.get_by_role("navigation").get_by_role("link", name=tab).click()
        await expect(page.get_by_role("heading", level=1)).to_have_text(tab)


async def shows(holder, text):
    await expect(holder.get_by_text(text).first).to_be_visible()


async def press(page, name):
    await page.get_by_role("button", name=name, exact=True).last.click()


async def test_signing_in_shows_only_that_owners_part_and_empty_pages_say_what_to_do(serve, page):
    proxy = await serve(teams=TEAMS, models=PRICED)
    await proxy.say(user("Hello"), id="theirs")
    served = await page.goto(f"{proxy.origin}/ui/")
    assert "default-src 'none'" in served.headers["content-security-policy"]
    for key, text in (("wrong", "That key is not known here."), ("other", "No conversations yet")):
        await page.get_by_label("Key").fill(key)
        await page.keyboard.press("Enter")
        await shows(page, text)
    assert "401" in page.errors.pop() and await page.get_by_role("link", name="Keys").count() == 0
    advice = {
        "Spend": "Nothing spent",
        "Approvals": "name it in the settings",
        "Tasks": "create_task",
        "Facts": "facts: true",
    }
    for tab, text in advice.items():
        await page.get_by_role("link", name=tab).click()
        await shows(page, text)
    await press(page, "Sign out")
    await open_at(page, proxy)
    await shows(page, "theirs")
    assert "root" not in page.url


async def test_a_conversation_shows_its_folds_masks_and_recall_and_can_be_amended(serve, page):
    proxy = await serve(budget=3000)
    history = [system("Be brief."), user("My locker code is ZX-48213."), assistant("Noted."), *chat(60)]
    await proxy.say(*history, user("Go on."))
    await proxy.say(*(history := [*history, user("Go on."), assistant("Reply 1.")]), user("What was my locker code?"))
    await proxy.say(
        user("Look."), calls("a"), result("a", words(2900)), calls("b"), result("b", words(200)), id="tools"
    )
    await open_at(page, proxy)
    await page.keyboard.press("/")
    await page.keyboard.type("locker")
    await expect(page.get_by_role("link", name="tools")).to_have_count(0)
    await page.get_by_role("link", name="c", exact=True).click()
    past, prompt = page.locator(".pane").nth(0), page.locator(".pane").nth(1)
    await shows(prompt, "Summary of messages 1 to")
    await expect(page.locator(".plot path")).to_have_count(3)
    await press(page, "Fold line")
    await shows(past, "what is above has left the prompt")
    await press(page, "#1")
    await expect(past.locator("mark").first).to_have_text("My locker code is ZX-48213.")
    await press(page, "Show later messages")
    await shows(past, "#45 ")
    await press(page, "Pin message 1")
    await expect(prompt.locator(".badge", has_text="pinned")).to_have_count(1)
    await press(page, "Correct")
    await page.get_by_role("dialog").get_by_role("textbox").fill(MARKUP)
    await press(page, "Save")
    await shows(prompt, MARKUP)
    await press(page, "Compact now")
    await shows(prompt, "Summary of messages 1 to 124")
    async with page.expect_download() as downloading:
        await press(page, "Export")
    assert json.loads((await (await downloading.value).path()).read_text())["id"] == "c"
    await press(page, "Delete")
    await page.go_back()
    await expect(page.get_by_role("dialog")).to_have_count(0)
    await page.go_forward()
    await press(page, "Delete")
    await press(page, "Delete")
    await page.get_by_role("link", name="tools").click()
    await expect(page.locator(".badge", has_text="masked")).to_have_count(2)
    assert await proxy.listed() == ["tools"]


async def test_a_long_import_shows_its_history_and_then_its_prompt(serve, page, tmp_path):
    line = json.dumps({"id": "long", "messages": chat(2000)}).encode()
    await run(tmp_path, "conversations", "import", stdin=line)
    await open_at(page, await serve(budget=4000))
    await page.get_by_role("link", name="long").click()
    await shows(page, "Answer 1999:")
    await shows(page, "Excerpts, standing in for a summary")


async def test_a_branch_can_be_read_and_made_the_head(serve, page, model):
    proxy = await serve()
    for text in ("Tea", "Coffee"):
        await proxy.say(*chat(1), user(text), id="..")
    await open_at(page, proxy, key="k")
    await page.get_by_role("link", name="..", exact=True).click()
    await page.get_by_label("Branch").select_option(label="Branch 1, 4 messages, apart from #3")
    await shows(page, "Tea")
    await press(page, "Switch to this branch")
    await shows(page.locator(".pane").nth(1), "Tea")
    await proxy.say(user("More."), id="..")
    assert "Tea" in model.last.text and "Coffee" not in model.last.text


async def test_chat_streams_markdown_stops_survives_a_reload_and_resets(serve, page, model):
    model.pages["/v1/models"] = {"data": [{"id": "listed"}]}
    proxy, gate = await serve(), asyncio.Event()
    reply = "# Plan\n1. **one** `a<b`\n   - *deep*\n\n| x | y |\n|---|---|\n| 1 | 2 |\n\n```\n<i>\n```\n> said"
    model.script += [
        streamed(event({"content": "So far"}), gate, event({"content": f"\n{reply}"}), event(finish="stop"), DONE),
        streamed(event({"content": "Never ending"}), asyncio.Event()),
        error(400, "No such model."),
    ]
    await open_at(page, proxy, "Chat")
    await press(page, "Provider key")
    await page.get_by_role("dialog").get_by_label("Key").fill("sk-mine")
    await press(page, "Save")
    await expect(page.get_by_role("dialog")).to_have_count(0)
    await expect(page.get_by_label("Model")).to_have_value("listed")

    async def say(text):
        await expect(page.get_by_role("button", name="Send")).to_be_visible()
        await page.get_by_label("Message", exact=True).fill(text)
        await page.keyboard.press("Enter")

    await say("First")
    await shows(page, "So far")
    gate.set()
    await expect(page.get_by_role("button", name="Reset")).to_be_visible()
    parts = {"h3": "Plan", "ol strong": "one", "ol code": "a<b", "ol ul em": "deep", "td >> nth=1": "2", "pre": "<i>"}
    for selector, text in (parts | {"blockquote": "said"}).items():
        await expect(page.locator(f".markdown {selector}")).to_have_text(text)
    assert (model.last.headers["Authorization"], model.last.body["model"]) == ("Bearer sk-mine", "listed")
    await say("Second")
    await shows(page, "Never ending")
    await press(page, "Stop")
    await shows(page, "stopped")
    await until(lambda: model.last.cancelled)
    await page.reload()
    await shows(page, "Never ending")
    await say("Third")
    await shows(page, "No such model.")
    await expect(page.get_by_label("Message", exact=True)).to_have_value("Third")
    assert "400" in page.errors.pop() and len(model.last.messages) == 5
    await press(page, "Reset")
    await press(page, "Reset")
    await shows(page, "Say something")
    assert await proxy.listed(key="root") == []


async def test_markup_stays_text_and_no_remote_image_is_fetched(serve, page, model):
    proxy, id = await serve(facts={"delay": "1h"}, approvals={"tools": ["look"], "wait": 0}), f"é/{MARKUP}"
    remote = f"![pixel]({model.origin}/pixel.png) [link](javascript:alert(1)) {MARKUP}"
    image = {"type": "image_url", "image_url": {"url": f"{model.origin}/pixel.png"}}
    model.script += [remote, calls("a", arguments=json.dumps({"text": MARKUP}))]
    await proxy.say(user([{"type": "text", "text": MARKUP}, image]), id=id, headers={"X-User-Id": MARKUP})
    await proxy.say(user("Look."))
    await proxy.post_json("/api/tasks", {"description": MARKUP})
    await proxy.post_json("/api/users/%3Cb%3Ebold/facts", {"text": MARKUP})
    await open_at(page, proxy)
    await page.get_by_role("link", name=id).click()
    await shows(page, "[image: pixel]")
    assert await page.locator("main img, a[href^=javascript]").count() == 0
    await page.get_by_role("link", name="Open in chat").click()
    await page.get_by_label("Message", exact=True).fill("Again")
    await page.keyboard.press("Enter")
    await shows(page, "Reply 3.")
    assert len(await proxy.history(id)) == 4
    for tab, text in (("Approvals", "<b>bold</b>"), ("Tasks", MARKUP), ("Facts", "<b>bold")):
        await page.get_by_role("navigation").get_by_role("link", name=tab).click()
        await expect(page.get_by_role("heading", level=1)).to_have_text(tab)
        await shows(page, text)
    await page.get_by_role("link", name="<b>bold").click()
    await shows(page, MARKUP)
    assert all(url.startswith(proxy.origin) for url in page.fetched)


async def test_spend_is_shown_against_caps_and_keys_are_made_and_revoked(serve, page, model):
    proxy = await serve(teams=TEAMS, models=PRICED)
    await proxy.say(user(words(100)), max_tokens=10)
    await open_at(page, proxy, "Spend")
    await shows(page, f"${(model.last.tokens + 5) / 1000:.2f} of $1.00 today")
    await expect(page.locator("table")).to_contain_text(["Team", "Model", "Day"])
    await page.get_by_role("link", name="Keys").click()
    await press(page, "Create a key")
    await page.get_by_label("Name").fill(MARKUP)
    await press(page, "Create")
    key = await page.locator(".secret").inner_text()
    await press(page, "Done")
    assert await proxy.listed(key=key) == ["c"]
    await shows(page, MARKUP)
    await press(page, "Revoke")
    await press(page, "Revoke")
    await shows(page, "No keys yet")
    assert (await proxy.say(user("Hello"), key=key)).status == 401


async def test_approvals_tasks_and_facts_can_be_acted_on(serve, page, model):
    proxy = await serve(facts=True, approvals={"tools": ["look"]})
    await open_at(page, proxy, "Approvals")
    model.script += [calls("a"), calls("b"), "Something else, then."]
    asking = asyncio.create_task(proxy.say(user("Look.")))
    await press(page, "Approve")
    assert (await asking).message == calls("a")
    await shows(page, "Nothing awaits approval")
    asking = asyncio.create_task(proxy.say(result("a")))
    await press(page, "Reject")
    await page.get_by_label("Reason").fill("Too nosy")
    await press(page, "Reject")
    assert (await asking).message["content"] == "Something else, then." and "Too nosy" in model.last.text

    await open_at(page, proxy, "Tasks", key="k")
    await press(page, "Add a task")
    await page.get_by_label("Description").fill("Dig")
    await press(page, "Add")
    await shows(page.get_by_label("Pending"), "Dig")
    await proxy.post_json("/api/tasks/claim", {"agent_id": "mole"})
    await press(page, "Refresh")
    await shows(page.get_by_label("In progress"), "mole")

    for text in ("Keeps bees", "Lives in Oslo"):
        await proxy.post_json("/api/users/ann/facts", {"text": text})
    await page.get_by_role("link", name="Facts").click()
    await page.get_by_role("link", name="ann").click()
    await page.get_by_label("Search facts").fill("bees")
    await expect(page.locator("tbody tr")).to_have_count(1)
    await press(page, "Correct")
    await page.get_by_role("dialog").get_by_role("textbox").fill("Keeps goats")
    await press(page, "Save")
    await expect(page.locator("tbody tr")).to_contain_text(["Keeps goats", "Lives in Oslo"])
    await press(page, "Delete")
    await press(page, "Delete")
    await expect(page.locator("tbody tr")).to_contain_text(["Keeps goats"])
    await expect(page.locator("tbody tr")).to_have_count(1)


async def test_no_page_is_wider_than_a_phone(serve, page):
    proxy = await serve(teams=TEAMS, models=PRICED, facts={"delay": "1h"})
    await proxy.say(user("x" * 200), id="y" * 200, max_tokens=10)
    await page.set_viewport_size({"width": 340, "height": 700})
    await open_at(page, proxy)
    for name in ("y" * 200, "Open in chat", "Spend", "Approvals", "Tasks", "Facts", "Keys"):
        await page.get_by_role("link", name=name).first.click()
        await expect(page.locator("main[aria-busy]")).to_have_count(0)
        assert (await page.locator("body").bounding_box())["width"] == await page.locator("html").evaluate(
            "e => e.scrollWidth"
        )


async def test_the_link_that_signs_in_is_printed_on_a_terminal_and_nowhere_else(spawn, tmp_path):
    assert re.search(r"/ui\n", (await spawn()).banner)
    ours, theirs = pty.openpty()
    command, said = [sys.executable, "-m", "foldline", "serve", "--port", "0"], b""
    with subprocess.Popen(command, stdout=theirs, env=environment(tmp_path)) as process:
        os.close(theirs)
        while b"curl" not in said:
            said += await asyncio.to_thread(os.read, ours, 1000)
        process.kill()
    os.close(ours)
    assert f"/ui#key={(tmp_path / 'admin-key').read_text().strip()}" in said.decode()
