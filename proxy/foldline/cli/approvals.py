"""`foldline approvals`. These work on the store itself, and a waiting request sees a decision within a second."""

import asyncio
import getpass
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from foldline.cli import options
from foldline.cli.spending import Team

if TYPE_CHECKING:
    from foldline.agents.approvals import Approvals

app = typer.Typer(no_args_is_help=True, help="List, approve and reject what waits for a person.")

Id = Annotated[str, Argument(metavar="ID")]
Reason = Annotated[str, Option(metavar="TEXT", help="Why. The model is told the reason for a rejection.")]


def _run(config: Path | None, store_url: str | None, work: Callable[["Approvals"], Awaitable[None]]) -> None:
    from foldline.agents.approvals import Approvals
    from foldline.config import load
    from foldline.store import opened
    from foldline.store.table import Tables
    from foldline.tasks import Background

    async def run() -> None:
        async with opened(settings := load(config, store=store_url), creates=False) as store:
            await work(Approvals(Tables(store, settings.cache_mb * 2**20), Background(), None))

    asyncio.run(run())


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

    async def work(approvals: "Approvals") -> None:
        found = await approvals.listed(team, None if everything else "pending", None)
        printing.approvals([row_of(*pair) for pair in found], as_json)

    _run(config, store, work)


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

    async def work(approvals: "Approvals") -> None:
        by = f"{getpass.getuser()} (command line)"
        row = await approvals.decide(
            None, approval_id, Decision("approved" if approved else "rejected", reason, by, now_ms())
        )
        print(f"{row.status.capitalize()}.", file=sys.stderr)

    _run(config, store, work)
