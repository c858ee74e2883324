"""The `foldline` command. Each command imports what it needs when it runs, so that the others start quickly."""

import os
import sys
from typing import Annotated

import typer

from foldline import __version__
from foldline.cli import approvals, conversations, copying, doctor, facts, replay, serve, spending
from foldline.errors import RequestError, SetupError

# A traceback with local variables would show keys.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(serve.serve)
app.command()(doctor.doctor)
app.command()(replay.replay)
app.command()(replay.demo)
app.command()(spending.usage)
app.command()(copying.copy)
app.add_typer(spending.keys, name="keys")
app.add_typer(conversations.app, name="conversations")
app.add_typer(facts.app, name="facts")
app.add_typer(approvals.app, name="approvals")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"foldline {__version__}")
        raise typer.Exit


@app.callback()
def foldline(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """An OpenAI-compatible proxy that lets a conversation run forever inside a token budget."""


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's idle workers spin, and our products are small.
    try:
        app(prog_name="foldline")
    except (SetupError, RequestError) as error:
        sys.exit(f"foldline: {error}")
