"""`foldline approvals`. These work on the store itself, and a waiting request sees a decision within a second."""

import getpass
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from foldline.cli import options
from foldline.cli.running import on_store
from foldline.cli.spending import Team

if TYPE_CHECKING:
    from foldline.cli.curating import Curator

app = typer.Typer(no_args_is_help=True, help="List, approve and reject what waits for a person.")

Id = Annotated[str, Argument(metavar="ID")]
Reason = Annotated[str, Option(metavar="TEXT", help="Why. The model is told the reason for a rejection.")]


@app.command("list")
def list_(
    everything: Annotated[bool, Option("--all", help="Those that are decided too.")] = False,
    team: Team = None,
    config: options.Config = None,
    store: options.Store = None,
    as_json: options.AsJson = False,
) -> None:
    """List the pending approvals, the latest first."""
    from foldline.agents.approvals import row_of
    from foldline.cli import printing

    async def work(curator: "Curator") -> None:
        found = await curator.approvals.listed(team, None if everything else "pending", None)
        printing.approvals([row_of(*pair) for pair in found], as_json)

    on_store(config, store, work)


@app.command()
def approve(approval_id: Id, reason: Reason = "", config: options.Config = None, store: options.Store = None) -> None:
    """Let a call, a request or a pause point go ahead."""
    _decide(approval_id, True, reason, config, store)


@app.command()
def reject(approval_id: Id, reason: Reason = "", config: options.Config = None, store: options.Store = None) -> None:
    """Refuse a call, a request or a pause point."""
    _decide(approval_id, False, reason, config, store)


def _decide(approval_id: str, approved: bool, reason: str, config: Path | None, store: str | None) -> None:
    from foldline.agents.records import Decision
    from foldline.store.interface import now_ms

    async def work(curator: "Curator") -> None:
        by = f"{getpass.getuser()} (command line)"
        row = await curator.approvals.decide(
            None, approval_id, Decision("approved" if approved else "rejected", reason, by, now_ms())
        )
        print(f"{row.status.capitalize()}.", file=sys.stderr)

    on_store(config, store, work)
