"""`foldline keys` and `foldline usage`. These work on the store itself, whether or not a server is running."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from foldline.cli import options

if TYPE_CHECKING:
    from foldline.spend.keys import Keyring
    from foldline.store.interface import Store

keys = typer.Typer(no_args_is_help=True, help="Create, list and revoke teams' keys.")

Team = Annotated[str | None, Option("--team", "--owner", metavar="TEAM", help="Only this team's, or this owner's.")]
Day = Annotated[
    str | None, Option(metavar="DAY", help="A UTC day, such as 2027-01-31.", show_default="the last 31 days")
]

_ALL_ROWS = 1_000_000


def _run(
    config: Path | None,
    store_url: str | None,
    work: Callable[["Store", "Keyring"], Awaitable[None]],
    creates: bool = False,
) -> None:
    from foldline.config import load
    from foldline.owners import Owners
    from foldline.spend.keys import Keyring
    from foldline.store import opened

    async def run() -> None:
        async with opened(settings := load(config, store=store_url), creates) as store:
            await work(store, Keyring(store, Owners(settings)))

    asyncio.run(run())


@keys.command()
def create(
    team: Annotated[str, Option("--team", metavar="TEAM", help="One of the teams in the settings.")],
    name: Annotated[str, Option(metavar="TEXT", help="What the key is for.")] = "",
    tools: Annotated[
        str | None,
        Option(metavar="NAMES", help="The MCP tools that it may use, with commas between.", show_default="all"),
    ] = None,
    read_only: Annotated[bool, Option("--read-only", help="It may change nothing, and take no turn.")] = False,
    approve: Annotated[bool, Option("--approve", help="It may decide approvals.")] = False,
    config: options.Config = None,
    store: options.Store = None,
) -> None:
    """Make a key and print it. Only its hash is kept, so it is shown this once."""

    async def work(_: "Store", keyring: "Keyring") -> None:
        from foldline.owners import Scope

        named = None if tools is None else tuple(tools.replace(",", " ").split())
        made = await keyring.create(team, name, Scope(named, not read_only, approve))
        print(f"Made key {made.id} for {made.team}. It is shown only this once:", file=sys.stderr)
        print(made.key)

    _run(config, store, work, creates=True)


@keys.command("list")
def list_(
    team: Team = None, config: options.Config = None, store: options.Store = None, as_json: options.AsJson = False
) -> None:
    """List the keys that `create` made, the latest first."""
    from foldline.cli import printing

    async def work(_: "Store", keyring: "Keyring") -> None:
        printing.keys(await keyring.listed(team, 0, _ALL_ROWS), as_json)

    _run(config, store, work)


@keys.command()
def revoke(
    key_id: Annotated[str, Argument(metavar="ID", help="The key's id, or the key.")],
    config: options.Config = None,
    store: options.Store = None,
) -> None:
    """Revoke a key, on every replica within about a second. Its team's conversations stay."""

    async def work(_: "Store", keyring: "Keyring") -> None:
        await keyring.revoke(key_id)
        print("Revoked.", file=sys.stderr)

    _run(config, store, work)


def usage(
    by: Annotated[str, Option(metavar="GROUPS", help="Some of team,user,conversation,model,purpose,day.")] = "team",
    since: Day = None,
    until: Day = None,
    team: Team = None,
    config: options.Config = None,
    store: options.Store = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV that is safe to open in a spreadsheet.")] = False,
) -> None:
    """Show what was spent, and what was saved against sending whole histories."""
    from foldline.cli import printing
    from foldline.spend import ledger

    async def work(opened: "Store", _: "Keyring") -> None:
        groups = [group.strip() for group in by.lower().split(",")]
        found = await ledger.report(opened.counters, team, groups, since, until)
        if team and team not in await opened.counters.accounts():
            print(f"The ledger has nothing of {team!r} on any day.", file=sys.stderr)
        if as_csv:
            sys.stdout.buffer.write(ledger.as_csv(found, groups))
        else:
            printing.usage(found, as_json)

    _run(config, store, work)
