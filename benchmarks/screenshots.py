"""Fills a server with made-up work, and photographs each page of the console: wide and narrow, light and dark.

python -m benchmarks.screenshots FOLDER
"""

import asyncio
import json
import sys
import tempfile

from foldline.app import serving
from foldline.settings import Settings
from tests.support.browser import chromium
from tests.support.model import Model
from tests.support.talk import Client, calls, result, system, user

TOWNS = ["Porto", "Braga", "Aveiro", "Coimbra", "Tomar", "Sintra", "Évora", "Tavira"]
SUMMARY = """Planning a two-week rail trip through Portugal in May, for two adults.
Budget: 2,400 euros in all. No hire car.
Decided: Porto first, Tavira last. Open: where to stay in Sintra."""
ADVICE = (
    "For **{town}**, two nights is right. Take a morning train, leave your bags, and see the old centre before the day "
    "trips arrive.\n\n- Stay near the station, as the streets are steep.\n- Book dinner for the first evening only."
)
TEAMS = [
    {"name": "travel", "keys": ["k"], "cap": {"usd": 2, "per": "month"}},
    {"name": "support", "keys": ["s"], "cap": {"usd": 0.5, "per": "day"}},
]


async def talk(proxy, model):
    async def say(*messages, reply, id="portugal-trip", **options):
        model.script.append(reply)
        headers = {"X-User-Id": "user-214"}
        return await proxy.say(*messages, id=id, model="gpt-5-mini", headers=headers, **options)

    refund = {
        "id": "a",
        "type": "function",
        "function": {"name": "refund", "arguments": '{"order": "A-1042", "eur": 86}'},
    }
    await say(user("My order arrived broken."), reply=calls() | {"tool_calls": [refund]}, id="ticket-1042", key="s")
    await say(
        user("How do I change my delivery address?"), reply="Open **Orders**, then Edit.", id="ticket-1039", key="s"
    )
    await say(user("Why does the nightly build fail?"), reply=calls("a"), id="nightly-build")
    await say(result("a", "error: timeout\n" * 80), reply="A test times out.", id="nightly-build")
    opening = "We are planning two weeks in Portugal by train. Our guesthouse booking code is GH-48213."
    await say(system("You are a careful travel planner."), user(opening), reply="Noted. Where would you like to start?")
    for turn in range(96):
        town = TOWNS[turn % len(TOWNS)]
        await say(user(f"Next is {town}, on day {turn % 14 + 1}. We like to walk."), reply=ADVICE.format(town=town))
    await proxy.api("portugal-trip", "/compact", "POST")
    await proxy.api("portugal-trip", "/summary", "PUT", data=json.dumps({"text": SUMMARY}))
    await say(user("What was our guesthouse booking code?"), reply="It is **GH-48213**.")


async def fill(proxy):
    async def task(path="", **body):
        return (await proxy.post_json(f"/api/tasks{path}", body)).json["task"]["id"]

    for text in ("Is allergic to peanuts", "Lives in Leeds", "Travels by train where possible"):
        await proxy.post_json("/api/users/user-214/facts", {"text": text})
    await proxy.post_json("/api/keys", {"team": "support", "name": "Help desk"}, key="root")
    await proxy.post_json(
        "/api/keys", {"team": "travel", "name": "Review", "approve": True, "write": False}, key="root"
    )
    names = ("Compare rail passes", "Check the ferry times", "Find rooms in Sintra", "Write the packing list")
    ids = [await task(description=name, pause_point=name == names[0]) for name in names]
    await task(description="Book the ferry", depends_on=[ids[1]])
    for _ in range(3):
        await task("/claim", agent_id="researcher")
    await task(f"/{ids[0]}/complete", agent_id="researcher", result="Single tickets are 40 euros cheaper.")
    await task(f"/{ids[1]}/fail", agent_id="researcher", reason="The timetable is not out yet.")
    asked = (await proxy.post_json("/api/approvals", {"description": "Email the itinerary"})).json["approval"]["id"]
    await proxy.send("POST", f"/api/approvals/{asked}", json.dumps({"approved": True}), key="root")


async def main(folder):
    trip = "id=portugal-trip&owner=travel"
    pages = {name: name for name in ("conversations", "spend", "approvals", "tasks", "users", "keys")}
    pages |= {
        "conversation": f"conversations?{trip}",
        "chat": f"chat?{trip}",
        "facts": "users?user=user-214&owner=travel",
    }
    with tempfile.TemporaryDirectory() as data:
        async with Model() as model, chromium() as browser:
            model.summarise = SUMMARY
            features = {"teams": TEAMS, "facts": True, "approvals": {"tools": ["refund"], "wait": 0}, "budget": 2000}
            settings = Settings(upstream=model.url, port=0, data_dir=data, admin_key="root", **features)
            async with serving(settings) as started:
                await talk(proxy := Client(f"http://127.0.0.1:{started.port}"), model)
                await fill(proxy)
                for size, (width, height) in {"wide": (1360, 1040), "narrow": (390, 800)}.items():
                    for scheme in ("light", "dark"):
                        page = await browser.new_page(viewport={"width": width, "height": height}, color_scheme=scheme)
                        page.on("console", lambda said: print(said.text))
                        page.on("pageerror", print)
                        for name, place in {
                            "signin": "",
                            "": "#key=root",
                            **{n: f"#/{p}" for n, p in pages.items()},
                        }.items():
                            await page.goto(f"{proxy.origin}/ui{place}")
                            await page.wait_for_timeout(500)
                            if name:
                                await page.screenshot(path=f"{folder}/{name}-{size}-{scheme}.png", full_page=True)
                await proxy.close()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
