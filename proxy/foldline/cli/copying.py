"""`foldline copy`."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Option

from foldline.cli import options
from foldline.cli.running import on_store
from foldline.errors import SetupError

if TYPE_CHECKING:
    from foldline.cli.curating import Curator


def copy(
    to: Annotated[str, Option("--to", metavar="URL", help="The new store: a SQLite file or a Redis URL.")],
    config: options.Config = None,
    store: options.Store = None,
) -> None:
    """Copy all that the store holds to a new one, as from SQLite to Redis. Stop the server first."""
    from foldline.cli import carrying, printing
    from foldline.cli.curating import Curator
    from foldline.store import opened

    async def work(source: "Curator") -> None:
        settings = source.settings.model_copy(update={"store": to.strip()})
        if not settings.store or settings.store.lower().startswith("memory://"):
            raise SetupError("--to must name a SQLite file or a Redis URL.")
        async with opened(settings, creates=True) as new_store:
            if new_store.label == source.tables.store.label:
                raise SetupError("--to names the store that is being copied. Name the old one with --store.")
            for hazard in await new_store.hazards():
                print(f"Warning: {hazard}", file=sys.stderr)
            target = Curator(settings, new_store)
            copied = {"conversations": await source.copy_to(target)}
            copied |= await carrying.copy_rest(source.tables, target.tables)
            print(f"Copied to {new_store.label}: {printing.counts(copied) or 'nothing'}.", file=sys.stderr)
            if missing := await source.missing_from(target):
                raise SetupError(
                    f"The new store lacks {len(missing):,} of the conversations, such as {missing[0].name!r}: it has "
                    "others with those ids, or has evicted them. Keep the old store."
                )

    on_store(config, store, work)
