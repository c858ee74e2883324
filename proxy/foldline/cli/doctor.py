"""`foldline doctor`."""

import asyncio
from typing import Annotated

import typer

from foldline.cli import options
from foldline.errors import SetupError


def doctor(
    config: options.Config = None,
    host: options.Host = None,
    port: options.Port = None,
    upstream: options.Upstream = None,
    store: options.Store = None,
    budget: options.Budget = None,
    summary_model: options.SummaryModel = None,
    model: Annotated[str | None, typer.Option(metavar="M", help="Also check this model's route and window.")] = None,
) -> None:
    """Check the settings, the store and the upstreams, and say how to mend each fault. No model is called."""
    from foldline.cli.checks import Finding, findings
    from foldline.config import load

    try:
        settings = load(
            config, host=host, port=port, upstream=upstream, store=store, budget=budget, summary_model=summary_model
        )
        found = asyncio.run(findings(settings, model))
    except SetupError as error:
        found = [Finding("FAULT", "settings", str(error))]
    for finding in found:
        print(f"{finding.level:<6}{finding.subject}: {finding.text}")
    raise typer.Exit(any(finding.level == "FAULT" for finding in found))
