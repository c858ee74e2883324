"""The points at which features attach to the pipeline. `app` hands in only those that are in use."""

from collections.abc import Sequence
from typing import Protocol

from foldline.turn.turn import Turn
from foldline.upstream.calls import Response


class Context(Protocol):
    """None of these may raise."""

    async def before(self, turn: Turn) -> list[str]:
        """The turn has been loaded. Gives texts to put in front of the user's request."""

    async def after(self, turn: Turn, reply: Sequence[bytes]) -> None:
        """The reply is whole, and is about to be committed with `turn.provided`."""

    async def saved(self, turn: Turn) -> None:
        """The turn has been stored, or is of a kind that is not."""


class Gate(Protocol):
    async def forward(self, turn: Turn) -> Response:
        """In place of the forwarder's. What it gives is relayed and stored as if the upstream had served it."""
