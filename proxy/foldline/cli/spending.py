"""`foldline keys` and `foldline usage`. These work on the store itself, whether or not a server is running."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from foldline.cli import options
from foldline.cli.running import on_store

if TYPE_CHECKING:
    from foldline.cli.curating import Curator

keys = typer.Typer(no_args_is_help=True, help="Create, list and revoke teams' keys.")

Team = Annotated[str | None, Option("--team", "--owner", metavar="TEAM", help="Only this team's, or this owner's.")]
Day = Annotated[
    str | None, Option(metavar="DAY", help="A UTC day, such as 2027-01-31.", show_default="the last 31 days")
]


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

    async def work(curator: "Curator") -> None:
        from foldline.owners import Scope

        named = None if tools is None else tuple(tools.replace(",", " ").split())
        if named:
            await _check_tools(named, curator)
        made = await curator.keyring.create(team, name, Scope(named, not read_only, approve))
        print(f"Made key {made.id} for {made.team}. It is shown only this once:", file=sys.stderr)
        print(made.key)

    on_store(config, store, work, creates=True)


async def _check_tools(named: tuple[str, ...], curator: "Curator") -> None:
    from foldline.agents.calling import check_tool_names
    from foldline.app import assembled

    async with assembled(curator.settings.model_copy(update={"store": "memory://", "providers": []})) as parts:
        check_tool_names(named, parts.tools)


@keys.command("list")
def list_(
    team: Team = None, config: options.Config = None, store: options.Store = None, as_json: options.AsJson = False
) -> None:
    """List the keys that `create` made, the latest first."""
    from foldline.cli import printing
    from foldline.spend.keys import MOST_LISTED

    async def work(curator: "Curator") -> None:
        printing.keys(await curator.keyring.listed(team, 0, MOST_LISTED), as_json)

    on_store(config, store, work)


@keys.command()
def revoke(
    key_id: Annotated[str, Argument(metavar="ID", help="The key's id, or the key.")],
    config: options.Config = None,
    store: options.Store = None,
) -> None:
    """Revoke a key, on every replica within about a second. Its team's conversations stay."""

    async def work(curator: "Curator") -> None:
        await curator.keyring.revoke(key_id)
        print("Revoked.", file=sys.stderr)

    on_store(config, store, work)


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

    async def work(curator: "Curator") -> None:
        groups = [group.strip() for group in by.lower().split(",")]
        found = await ledger.report(curator.counters, team, groups, since, until)
        if team and team not in await curator.counters.accounts():
            print(f"The ledger has nothing of {team!r} on any day.", file=sys.stderr)
        if as_csv:
            sys.stdout.buffer.write(ledger.as_csv(found, groups))
        else:
            printing.usage(found, as_json)

    on_store(config, store, work)
