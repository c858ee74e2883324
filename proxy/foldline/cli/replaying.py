"""Runs replays for the command line, and prints what they found."""

import sys
from collections.abc import Callable
from pathlib import Path

from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from foldline import log
from foldline.cli.lines import numbered_lines
from foldline.context.tokens import Meter
from foldline.errors import SetupError
from foldline.replay import example, measures
from foldline.replay.chart import chart
from foldline.replay.figures import Figures, figures_of
from foldline.replay.playing import Played, player_for
from foldline.replay.recordings import Recording, recording_from
from foldline.settings import Settings
from foldline.wire.chat import Chat
from foldline.wire.jsontext import as_line

_STAND_INS = (
    "No model was called. The summaries are stand-ins: filler of about a real one's length, which holds no evidence."
)
_DEMO_BUDGET = 3000
_ROWS: dict[str, Callable[[Figures], str | None]] = {
    "turns": lambda f: f"{f.turns:,}",
    "turns refused": lambda f: f"{f.refused_turns:,}" if f.refused_turns else None,
    "tokens sent with no proxy": lambda f: f"{f.history_tokens:,}",
    "tokens sent in prompts": lambda f: f"{f.prompt_tokens:,}",
    "largest prompt": lambda f: f"{f.largest_prompt:,}",
    "compactions": lambda f: f"{f.compactions:,}",
    "summary calls": lambda f: f"{f.summary_calls:,}",
    "turns with recall": lambda f: f"{f.recalling_turns:,}",
    "cost with caching (no proxy: 1)": lambda f: None if f.cost is None else f"{f.cost:.2f}",
    "cost without caching": lambda f: None if f.cost_without_caching is None else f"{f.cost_without_caching:.2f}",
    "evidence in the prompt": lambda f: f"{f.evidence_percent:.1f}% of {f.questions:,}" if f.questions else None,
    "names in the prompt": lambda f: f"{f.names_percent:.1f}% of {f.names:,}" if f.names else None,
}


async def replay(file: Path, budgets: list[int], settings: Settings, as_json: bool, chart_file: Path | None) -> None:
    log.set_up("error")
    meter = Meter()
    recordings = _read(file, meter)
    runs: dict[int, list[Played]] = {budget: [] for budget in budgets}
    requests = len(budgets) * sum(len(each.replies) + len(each.questions) for each in recordings)
    with Progress(console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task("Replaying", total=requests)
        async with player_for(settings, meter) as player:
            for done, recording in enumerate(recordings, 1):
                for budget in budgets:
                    runs[budget].append(await player.play(recording, budget, lambda: progress.advance(bar)))
                if not progress.console.is_terminal and done % -(-len(recordings) // 10) == 0:
                    print(f"Replayed {done} of {len(recordings)} conversations.", file=sys.stderr)
    figures = [figures_of(budget, played) for budget, played in runs.items()]
    if as_json:
        sys.stdout.buffer.write(as_line({"note": _STAND_INS, "budgets": figures}))
    else:
        _print(figures)
    longest = max(range(len(recordings)), key=lambda at: sum(message.tokens for message in recordings[at].messages))
    _draw(chart_file, {budget: played[longest] for budget, played in runs.items()})


async def demo(chart_file: Path | None) -> None:
    log.set_up("error")
    meter = Meter()
    recording = recording_from(example.example_line(), "", meter)
    print(f"Playing {recording.id} of {len(recording.replies)} turns, within {_DEMO_BUDGET:,} tokens.\n{_STAND_INS}\n")
    async with player_for(Settings(), meter) as player:
        played = await player.play(recording, _DEMO_BUDGET, lambda: None)
        last = Chat.view(player.stand_in.prompt[-1].raw).text
    print(f"{'turn':>5}{'history':>9}{'prompt':>8}")
    for turn, (history, prompt, _) in enumerate(played.points, 1):
        if turn % 15 == 0 or turn == len(played.points):
            print(f"{turn:>5}{history:>9,}{prompt:>8,}  {'#' * (prompt // 400)}{'.' * ((history - prompt) // 400)}")
    print(f'\nThe last turn asks: "{example.QUESTION}"')
    found = [line for line in last.splitlines() if example.DETAIL in line]
    print(f"Its prompt holds this again, from turn 2:\n  {found[0]}" if found else "Turn 2 did not come back.")
    print(f"\nCost: {figures_of(_DEMO_BUDGET, [played]).cost:.2f} of the bill with no proxy, with caching on both.")
    _draw(chart_file, {_DEMO_BUDGET: played})


def _read(file: Path, meter: Meter) -> list[Recording]:
    recordings = []
    for number, line in numbered_lines(file):
        try:
            recordings.append(recording_from(line, f"line {number}", meter))
        except SetupError as error:
            hint = 'Each conversation goes on one line: {"messages": [...]}.'
            raise SetupError(f"{file}, line {number}: {error}. {hint}") from None
        said = measures.text_of(recordings[-1].messages) if recordings[-1].questions else ""
        if absent := sum(
            not measures.holds(said, piece) for each in recordings[-1].questions for piece in each.evidence
        ):
            print(
                f"{file}, line {number}: evidence that is in none of its messages, and so is missed: {absent}.",
                file=sys.stderr,
            )
    if not recordings:
        raise SetupError(f"{file} holds no conversation.")
    return recordings


def _print(figures: list[Figures]) -> None:
    table = Table("budget", box=None, pad_edge=False)
    for each in figures:
        table.add_column(f"{each.budget:,}", justify="right")
    for label, show in _ROWS.items():
        if any(cells := [show(each) for each in figures]):
            table.add_row(label, *(cell or "-" for cell in cells))
    Console(width=1000).print(table)
    print(f"\n{_STAND_INS}")
    for each in figures:
        if each.loses_money:
            print(f"A budget of {each.budget:,} would lose money: these end before their compactions pay off.")
        elif losing := each.conversations_losing_money:
            print(f"A budget of {each.budget:,} would lose money on {losing} of {each.conversations} conversations.")
        if each.refused_turns:
            print(
                f"A budget of {each.budget:,} is too small for {each.refused_turns:,} of the turns, which are left out."
            )


def _draw(file: Path | None, runs: dict[int, Played]) -> None:
    if file:
        try:
            file.write_text(chart(runs), encoding="utf-8")
        except OSError as error:
            raise SetupError(f"Cannot write {file}: {error.strerror}.") from None
