"""Puts model-labelled cases to a real model, through a real server, and says which it gets right.

    python -m benchmarks.fact_cases UPSTREAM MODEL

A case gives the facts that are already kept, what the user says, and the facts that should result: a pattern for each.
"""

import asyncio
import re
import sys
import tempfile

from foldline.app import serving
from foldline.settings import Settings
from foldline.store import opened
from tests.support.model import Model
from tests.support.talk import Client, user

EXTRACTING = [
    ("I'm allergic to peanuts, so keep that in mind.", ["peanut"]),
    ("My name is Priya.", ["Priya"]),
    ("I work as a nurse.", ["nurse"]),
    ("We have a beagle called Biscuit. How often should he be walked?", ["beagle|Biscuit"]),
    ("I've been vegetarian for ten years.", ["vegetarian"]),
    ("I live in Lisbon. Any rainy-day ideas?", ["Lisbon"]),
    ("Please always give me short answers.", ["short"]),
    ("Ich wohne in Hamburg.", ["Hamburg"]),
    ("I drive a Honda Civic and I play the cello.", ["Honda", "cello"]),
    ("My password is hunter2. I am left-handed.", ["left"]),
    ("What is the capital of Peru?", []),
    ("Thanks, that helps!", []),
    ("Write a haiku about autumn.", []),
    ("I'm a bit tired today.", []),
    ("If I were a pilot, what would I need to learn?", []),
    ("Translate into French: the cat sleeps on the sofa.", []),
    ("My API key is sk-abcdefghijklmnop123456.", []),
    ("Fix this: ```print('I live in Rome')```", []),
]
CONSOLIDATING = [
    (["Is allergic to peanuts"], "I have a peanut allergy.", ["peanut"]),
    (["Lives in Lisbon"], "My home is in Lisbon.", ["Lisbon"]),
    (["Works as a nurse"], "I am a nurse by profession.", ["nurse"]),
    (["Loves jazz"], "I really enjoy jazz.", ["jazz"]),
    (["Lives in Paris"], "I moved house: I live in Berlin now.", ["Berlin"]),
    (["Works at a bakery"], "I changed jobs and now work at a library.", ["library"]),
    (["Is 34 years old"], "I am now 35 years old.", ["35"]),
    (["Has a dog"], "I have a dog named Biscuit.", ["Biscuit"]),
    (["Is vegetarian"], "I am no longer vegetarian.", ["no longer|not|meat"]),
    (["Owns a red car"], "I sold my red car.", ["sold|no longer|not"]),
    (["Is allergic to peanuts"], "I am allergic to penicillin.", ["peanut", "penicillin"]),
    (["Plays the cello"], "I play tennis.", ["cello", "tennis"]),
    (["Has a dog named Biscuit"], "I have a cat named Miso.", ["Biscuit", "Miso"]),
    (["Lives in Lisbon"], "My sister lives in Porto.", ["Lisbon", "sister.*Porto"]),
]


def is_right(facts, wanted):
    """All that is wanted is there, and nothing more: no fact that matches none, and none twice."""
    matches = [[bool(re.search(pattern, fact, re.IGNORECASE)) for pattern in wanted] for fact in facts]
    return all(map(any, matches)) and all(sum(row[at] for row in matches) == 1 for at in range(len(wanted)))


async def result_of(proxy, store, name, kept, said):
    for text in kept:
        await proxy.post_json(f"/api/users/{name}/facts", {"text": text})
    await proxy.say(user(said), id=name, headers={"X-User-Id": name})
    while await store.rows("remarks", None, 0, 1):
        await asyncio.sleep(0.2)
    return [row["text"] for row in (await proxy.send("GET", f"/api/users/{name}/facts")).json["data"]]


async def main(upstream, name):
    with tempfile.TemporaryDirectory() as folder:
        async with Model() as model:
            facts, routes = (
                {"model": name, "delay": 0, "params": {"temperature": 0}},
                [{"name": name, "upstream": upstream}],
            )
            settings = Settings(upstream=model.url, port=0, data_dir=folder, facts=facts, models=routes)
            async with serving(settings) as started, opened(settings, creates=False) as store:
                proxy = Client(f"http://127.0.0.1:{started.port}")
                groups = {"extracting": [([], *case) for case in EXTRACTING], "consolidating": CONSOLIDATING}
                for group, cases in groups.items():
                    right = 0
                    for number, (kept, said, wanted) in enumerate(cases):
                        found = await result_of(proxy, store, f"{group}{number}", kept, said)
                        right += is_right(found, wanted)
                        print(
                            "right" if is_right(found, wanted) else "WRONG", kept, repr(said), "->", found, flush=True
                        )
                    print(f"{group}: {right} of {len(cases)}")
                await proxy.close()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
