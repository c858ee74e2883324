"""The cost and memory measures of `foldline replay`, with the checks that make them count.

    python -m benchmarks.memory FILE --budget N

Settings are chosen on the first half of a file's conversations, so the second half is reported on its own too. Each
question is also asked as people type: in lower case, after small talk, with no question mark. Every prompt must be
within budget and valid, and every user and assistant message that a summary covers must have been shown to the
summariser.
"""

import argparse
import asyncio
import itertools
import json
import sys
from collections import Counter
from pathlib import Path

from foldline import log
from foldline.cli.lines import numbered_lines
from foldline.context.tokens import Meter
from foldline.replay import measures
from foldline.replay.figures import figures_of
from foldline.replay.playing import KEY, player_for
from foldline.replay.recordings import recording_from
from foldline.settings import Settings
from foldline.wire.chat import Chat
from tests.support.strictness import fault_in, prompt_tokens

SMALL_TALK = [
    "hey, hope your day is going well. ",
    "ok so anyway, random one for you, ",
    "good morning! just got back from the shops. ",
    "haha thanks. by the way ",
    "hi there hope all is well ",
]


async def main(arguments):
    log.set_up("error")
    meter, budget, faults, runs, casual = Meter(), arguments.budget, Counter(), [], []
    recordings = [recording_from(line, str(number), meter) for number, line in numbered_lines(arguments.file)]
    half = (len(recordings) + 1) // 2
    async with player_for(Settings(), meter) as player:

        def check():
            messages = [json.loads(message.raw) for message in player.stand_in.prompt]
            faults["over budget"] += prompt_tokens({"messages": messages}) > budget
            faults["invalid"] += bool(fault_in(messages, alternation=False))

        for recording in recordings[: half if arguments.first_half else None]:
            runs.append(await player.play(recording, budget, check))
            casual.append([])
            for talk, question in zip(itertools.cycle(SMALL_TALK), recording.questions):
                prompt = await player.ask(recording, talk + question.question.lower().replace("?", ""), budget)
                casual[-1].append(all(measures.holds(prompt, piece) for piece in question.evidence))
                check()
            faults["never summarised"] += await unshown(player)
    parts = {"first half": slice(half)} | (
        {} if arguments.first_half else {"second half": slice(half, None), "all": slice(None)}
    )
    for name, part in parts.items():
        figures, held = figures_of(budget, runs[part]), [found for each in casual[part] for found in each]
        shown = (
            "cost",
            "evidence_percent",
            "names_percent",
            "turns",
            "recalling_turns",
            "compactions",
            "summary_calls",
        )
        row = {field: getattr(figures, field) for field in shown}
        print(name, json.dumps({**row, "casual_percent": round(100 * sum(held) / len(held), 1) if held else None}))
    print(json.dumps(faults))
    return any(faults.values())


async def unshown(player):
    tree = (await player.parts.conversations.whole(KEY)).tree
    path = tree.path_to(tree.state.head)
    covered = max((summary.covers for summary in tree.summaries_on(path)), default=0)
    shown = measures.text_of(message for prompt in player.stand_in.summary_prompts for message in prompt)
    said = [Chat.view(path[at].raw).text for at in range(covered) if path[at].role != "tool"]
    # A message longer than the summariser's window comes in pieces.
    return sum(not (measures.holds(shown, text[:200]) and measures.holds(shown, text[-200:])) for text in said)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--budget", type=int, required=True)
    parser.add_argument("--first-half", action="store_true", help="leave the second half unseen, while tuning")
    sys.exit(asyncio.run(main(parser.parse_args())))
