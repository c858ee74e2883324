"""Options that several commands share. Each overrides the setting of the same name."""

from pathlib import Path
from typing import Annotated

from typer import Option

Config = Annotated[
    Path | None, Option("--config", envvar="FOLDLINE_CONFIG", metavar="FILE", help="A YAML file of settings.")
]
Host = Annotated[
    str | None, Option("--host", metavar="HOST", help="The address to listen on.", show_default="127.0.0.1")
]
Port = Annotated[
    int | None, Option("--port", metavar="PORT", help="The port; 0 picks a free one.", show_default="8480")
]
Upstream = Annotated[
    str | None,
    Option(
        "--upstream", metavar="URL", help="A base URL, or the word litellm.", show_default="https://api.openai.com/v1"
    ),
]
Store = Annotated[
    str | None,
    Option(
        "--store",
        metavar="URL",
        help="A SQLite file, memory:// or a Redis URL.",
        show_default="SQLite in the data folder",
    ),
]
Budget = Annotated[
    int | None, Option("--budget", metavar="N", help="The most tokens in a prompt.", show_default="the model's window")
]
SummaryModel = Annotated[
    str | None,
    Option("--summary-model", metavar="M", help="The model that writes summaries.", show_default="the request's"),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON Lines, as is done when the output is not a terminal.")]
