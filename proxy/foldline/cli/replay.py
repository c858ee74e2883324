"""`foldline replay` and `foldline demo`."""

import asyncio
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from foldline.cli import options

Chart = Annotated[
    Path | None, Option("--chart", "--svg", metavar="FILE", help="Draw the longest conversation into this SVG file.")
]


def replay(
    file: Annotated[Path, Argument(metavar="FILE", help="JSON Lines, which may be gzipped; - is standard input.")],
    budgets: Annotated[
        list[int], Option("--budget", min=1, metavar="N", help="The most tokens in a prompt. Repeat it to compare.")
    ],
    config: options.Config = None,
    recall: Annotated[str | None, Option(metavar="MODE", help="auto, always or off.", show_default="auto")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the figures as JSON.")] = False,
    chart: Chart = None,
) -> None:
    """Show what a budget would cost and keep, on recorded conversations. It needs no model and no key."""
    from foldline.cli import replaying
    from foldline.config import load

    asyncio.run(replaying.replay(file, list(dict.fromkeys(budgets)), load(config, recall=recall), as_json, chart))


def demo(chart: Chart = None) -> None:
    """Play a long example conversation through Foldline. It needs no model and no key."""
    from foldline.cli import replaying

    asyncio.run(replaying.demo(chart))
