"""The demo's conversation: an allotment diary, made up and put together from stock phrases."""

import itertools
import random

from foldline.wire.jsontext import dumps

DETAIL = "The padlock on the shed opens with 7291, and the spare key hangs behind the water butt."
QUESTION = "oh and before i go, what was the number for the shed padlock"

_DAYS = 150
_CROPS = ("tomatoes", "leeks", "runner beans", "courgettes", "beetroot", "chard", "onions", "peas", "carrots", "squash")
_WEATHER = (
    "Dry and windy",
    "Rain until noon",
    "Warm and close",
    "A cold start",
    "Bright all day",
    "Showers on and off",
)
_CHORES = (
    "I weeded around the {crop} in bed {bed} and gave them {number} cans of water.",
    "I thinned the {crop} in bed {bed}, leaving {number} plants to a row.",
    "I spread {number} barrows of compost on bed {bed}, between the {crop}.",
    "Slugs have been at the {crop} in bed {bed}, and I picked off {number} of them.",
    "I netted the {crop} in bed {bed} after losing {number} plants to pigeons.",
    "I sowed {number} more rows of {crop} at the sunny end of bed {bed}.",
)
_ADVICE = (
    "Water in the evening and at the roots, so that less is lost and the leaves stay dry.",
    "A layer of straw will hold the moisture in and keep the next flush of weeds down.",
    "Look under the leaves twice a week, as trouble is easiest to stop while it is small.",
    "Go easy on the feed for now, since soft growth only draws pests.",
    "Firm the soil around any plant that the wind has rocked, and stake the tall ones.",
    "A short row every fortnight gives a steadier harvest than one long one.",
    "Keep the paths clear, because long grass is where slugs spend the day.",
)


def example_line() -> bytes:
    """As a line of a file to replay. Its last turn asks for DETAIL, which its second gave."""
    chance = random.Random(1)
    turns = [
        (
            "I have taken on an allotment. Keep a diary with me, and give short advice.",
            "Gladly. Tell me each day's work.",
        ),
        (f"The committee showed me round. {DETAIL}", "Noted. That will save you a wasted walk one day."),
    ]
    for day, crop in zip(range(1, _DAYS + 1), itertools.cycle(_CROPS)):
        chores = [
            chore.format(crop=grown, bed=chance.randint(1, 8), number=chance.randint(2, 9))
            for chore, grown in zip(chance.sample(_CHORES, 2), (crop, chance.choice(_CROPS)), strict=True)
        ]
        advice = " ".join(chance.sample(_ADVICE, 4))
        turns.append((f"Day {day}. {chance.choice(_WEATHER)}. {' '.join(chores)}", f"Good for the {crop}. {advice}"))
    turns.append((QUESTION, "It is 7291."))
    roles = ("user", "assistant")
    messages = [{"role": role, "content": text} for turn in turns for role, text in zip(roles, turn, strict=True)]
    return dumps({"id": "an allotment diary", "messages": messages})
