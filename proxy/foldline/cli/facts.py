"""`foldline facts`. These work on the store itself, whether or not a server is running."""

import sys
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from foldline.cli import options
from foldline.cli.conversations import File, Key, Owner
from foldline.cli.running import on_store
from foldline.errors import SetupError

if TYPE_CHECKING:
    from foldline.cli.curating import Curator

app = typer.Typer(no_args_is_help=True, help="Export and import users' facts.")


@app.command()
def export(
    config: options.Config = None,
    store: options.Store = None,
    owner: Owner = None,
    key: Key = None,
    user: Annotated[str | None, Option("--user", metavar="USER", help="Only this user's.")] = None,
) -> None:
    """Write facts to standard output as JSON Lines."""
    from foldline.wire.jsontext import as_line

    async def work(curator: "Curator") -> None:
        for place in await curator.users.with_facts(curator.owner(owner, key)):
            if user in (None, place.name):
                sys.stdout.buffer.writelines(map(as_line, await curator.users.lines(place.owner, place.name)))

    on_store(config, store, work)


@app.command("import")
def import_(
    file: File = Path("-"),
    config: options.Config = None,
    store: options.Store = None,
    owner: Owner = None,
    key: Key = None,
) -> None:
    """Add facts from JSON Lines. Nothing is added unless every line can be read."""
    from foldline.cli.lines import numbered_lines
    from foldline.memory.users import FactLine, read_line

    async def work(curator: "Curator") -> None:
        to, by_user = curator.owner(owner, key), defaultdict[tuple[str, str], list[FactLine]](list)
        if to is not None:
            curator.check_reachable(to)
        for number, text in numbered_lines(file):
            line = read_line(number, text)
            if not line.user or not (whose := to or (line.owner or "").strip()):
                raise SetupError(f"Line {number} needs a user, and an owner unless you give --owner or --key.")
            by_user[whose, line.user.strip()].append(line)
        added = [len(await curator.users.add(*place, lines)) for place, lines in by_user.items()]
        print(f"Imported {sum(added)}.", file=sys.stderr)

    on_store(config, store, work, creates=True)
