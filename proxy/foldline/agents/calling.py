"""What every tool shares: who calls it, and how it is declared. REST and MCP both serve these declarations."""

import difflib
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, get_type_hints

import msgspec
from msgspec import Meta, Struct

from foldline.errors import CallerError, malformed
from foldline.memory.users import Name as Name
from foldline.owners import Scope
from foldline.upstream.calls import Sender
from foldline.values import wildcard
from foldline.wire.jsontext import in_words

AgentId = Annotated[Name, Meta(description="A name for the agent, the same in all its calls.")]
Words = Annotated[str, Meta(pattern=r"\S", max_length=100_000)]
Offset = Annotated[int, Meta(ge=0, le=10**12)]
Limit = Annotated[int, Meta(ge=1, le=1000)]


class Actor(Struct, frozen=True):
    owner: str
    user: str | None
    namespace: str | None
    sender: Sender
    scope: Scope
    sees_all: bool = False  # The admin, who has named no owner.

    @property
    def whose(self) -> str | None:
        return None if self.sees_all else self.owner


def check_tool_names(patterns: Iterable[str] | None, tools: list["Tool"]) -> None:
    """A slip in a key's `tools` would otherwise show only as a refusal, later."""
    for pattern in patterns or ():
        if not any(wildcard(pattern).fullmatch(tool.name) for tool in tools):
            nearest = difflib.get_close_matches(pattern, [tool.name for tool in tools], n=1, cutoff=0)[0]
            raise malformed("tools", f"names {pattern!r}, which is no tool. The nearest is {nearest}")


class Arguments(Struct, forbid_unknown_fields=True):
    pass


@dataclass(frozen=True)
class Tool:
    run: Callable[[Actor, Any], Awaitable[Struct]]  # It gives the tool its name, description and types.
    writes: bool
    route: str = ""  # Its method and path under /api, unless another part of /api does the same.

    @property
    def name(self) -> str:
        return self.run.__name__

    @property
    def about(self) -> str:
        return " ".join((self.run.__doc__ or "").split())

    @cached_property
    def types(self) -> tuple[Any, Any]:
        """Of its arguments, and of its answer."""
        hints = get_type_hints(self.run)
        return hints["given"], hints["return"]

    def is_for(self, scope: Scope) -> bool:
        return scope.allows(self.name) and (scope.write or not self.writes)

    async def call(self, actor: Actor, arguments: object, strict: bool = True) -> Struct:
        if not self.is_for(actor.scope):
            raise CallerError(f"This key may not use {self.name}.", code="permission_denied", status=403)
        try:
            given = msgspec.convert(arguments, self.types[0], strict=strict)
        except msgspec.ValidationError as error:
            problem = in_words(error)
            field = re.findall(r"`(\w+)[^`]*`", problem)[-1:] or [None]
            raise CallerError(f"The arguments are wrong: {problem}.", code="invalid_value", param=field[0]) from None
        return await self.run(actor, given)
