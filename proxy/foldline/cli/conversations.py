"""`foldline conversations`. These work on the store itself, whether or not a server is running."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from foldline.cli import options
from foldline.cli.running import on_store
from foldline.errors import SetupError

if TYPE_CHECKING:
    from foldline.cli.curating import Curator

app = typer.Typer(no_args_is_help=True, help="List, show, export, import, move and delete conversations.")

Ids = Annotated[list[str] | None, Argument(metavar="[ID]...", help="Conversation ids.", show_default=False)]
Owner = Annotated[
    str | None, Option("--owner", "--team", metavar="OWNER", help="A team, or an owner as `list` shows it.")
]
Key = Annotated[str | None, Option("--key", metavar="KEY", help="The owner's API key, in place of --owner.")]
File = Annotated[Path, Argument(metavar="FILE", help="JSON Lines, which may be gzipped; - is standard input.")]


def _say(text: str) -> None:
    print(text, file=sys.stderr)


@app.command("list")
def list_(
    config: options.Config = None,
    store: options.Store = None,
    owner: Owner = None,
    key: Key = None,
    limit: Annotated[int | None, Option(min=1, metavar="N", help="List at most this many.")] = None,
    as_json: options.AsJson = False,
) -> None:
    """List conversations, the latest first."""
    from foldline.cli import printing

    async def work(curator: "Curator") -> None:
        printing.overviews(await curator.overviews(curator.owner(owner, key), limit), as_json)

    on_store(config, store, work)


@app.command()
def show(
    conversation_id: Annotated[str, Argument(metavar="ID")],
    config: options.Config = None,
    store: options.Store = None,
    owner: Owner = None,
    key: Key = None,
    as_json: options.AsJson = False,
) -> None:
    """Show a conversation: its sizes, branches and summaries, then the head's messages."""
    from foldline.cli import printing

    async def work(curator: "Curator") -> None:
        printing.conversation(*await curator.contents(conversation_id, curator.owner(owner, key)), as_json)

    on_store(config, store, work)


@app.command()
def export(
    ids: Ids = None,
    config: options.Config = None,
    store: options.Store = None,
    owner: Owner = None,
    key: Key = None,
) -> None:
    """Write conversations to standard output as JSON Lines, oldest first: all of them, or those named."""

    async def work(curator: "Curator") -> None:
        for found in await curator.keys(ids, curator.owner(owner, key)):
            sys.stdout.buffer.write(await curator.export(found))

    on_store(config, store, work)


@app.command("import")
def import_(
    file: File = Path("-"),
    config: options.Config = None,
    store: options.Store = None,
    owner: Owner = None,
    key: Key = None,
) -> None:
    """Add conversations from JSON Lines. One that already exists is left as it is."""
    from foldline.cli.lines import numbered_lines

    async def work(curator: "Curator") -> None:
        to, imported, failed = curator.owner(owner, key), list[bool](), 0
        if to is not None:
            curator.check_reachable(to)
        for number, line in numbered_lines(file):
            try:
                imported.append(await curator.import_line(line, to))
            except SetupError as error:
                _say(f"line {number}: {error}.")
                failed += 1
        _say(f"Imported {sum(imported)}." + ("" if all(imported) else f" Already there: {imported.count(False)}."))
        if failed:
            raise SetupError(f"{failed} could not be imported.")

    on_store(config, store, work, creates=True)


@app.command()
def move(
    ids: Ids = None,
    config: options.Config = None,
    store: options.Store = None,
    owner: Annotated[
        str | None, Option("--from", "--from-team", "--owner", metavar="OWNER", help="The present owner.")
    ] = None,
    key: Annotated[
        str | None, Option("--from-key", "--key", metavar="KEY", help="The present owner's API key.")
    ] = None,
    to_owner: Annotated[str | None, Option("--to", "--to-team", metavar="OWNER", help="The new owner.")] = None,
    to_key: Annotated[str | None, Option("--to-key", metavar="KEY", help="The new owner's API key.")] = None,
) -> None:
    """Give conversations to another key or team, as after a key rotation: all of one owner's, or those named."""
    from foldline.cli import carrying, printing

    async def work(curator: "Curator") -> None:
        source, target = curator.owner(owner, key), curator.owner(to_owner, to_key)
        if target is None or not (ids or source):
            raise SetupError("Say what to move (ids, --from or --from-key) and where to (--to or --to-key).")
        curator.check_reachable(target)
        keys = [found for found in await curator.keys(ids, source) if found.owner != target]
        stayed = [found.name for found in keys if not await curator.move(found, target)]
        _say(f"Moved {len(keys) - len(stayed)} to {target}.")
        if not ids and source and source != target:
            rest = {"users with facts": await curator.users.move(source, target)}
            if listed := printing.counts(rest | await carrying.move_tables(curator.tables, source, target, {*stayed})):
                _say(f"Moved too: {listed}.")
            elif not keys:
                raise SetupError(f"{source} has nothing to move. `list` shows each conversation's owner.")
        if stayed:
            raise SetupError(f"{target} already has these ids, so they were not moved: {', '.join(map(repr, stayed))}.")

    on_store(config, store, work)


@app.command()
def delete(
    ids: Ids = None,
    config: options.Config = None,
    store: options.Store = None,
    owner: Owner = None,
    key: Key = None,
    everything: Annotated[bool, Option("--all", help="Delete all of one owner's, those with no id too.")] = False,
) -> None:
    """Delete conversations for good."""

    async def work(curator: "Curator") -> None:
        whose = curator.owner(owner, key)
        if bool(ids) == everything or (everything and whose is None):
            raise SetupError("Give ids, or --all with --owner or --key.")
        _say(f"Deleted {await curator.delete(ids, whose)}.")

    on_store(config, store, work)
