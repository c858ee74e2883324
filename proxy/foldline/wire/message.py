"""A message stays the JSON that it arrived as. These are the two thin views of it that the rest of Foldline uses."""

import enum
from typing import Literal

from msgspec import Struct

Role = Literal["system", "user", "assistant", "tool"]


class Lasting(enum.IntEnum):
    """Whether a message must stay in every prompt as it is, since no summary can stand for it."""

    NO = 0
    IF_ROOM = 1  # Of a type that we do not know.
    ALWAYS = 2  # A provider's own compaction, until a later one replaces it.


class Call(Struct, frozen=True):
    id: str
    name: str
    arguments: str


class Attachment(Struct, frozen=True):
    kind: str
    tokens: int


class View(Struct, frozen=True):
    """What a message says. It is made by parsing, so it is used once and not kept."""

    role: Role
    text: str
    meaning: bytes  # Equal for a message and any client's echo of it. Stored ids derive from it.
    calls: tuple[Call, ...] = ()
    answers: tuple[str, ...] = ()  # The ids of the calls whose result it holds.
    attachments: tuple[Attachment, ...] = ()
    unsaid: str = ""  # Text that takes room in a prompt without being part of the meaning, such as reasoning.
    signed: bool = False  # It holds thinking that is valid only after the very prompt that produced it.
    aside: str = ""  # The part of a tool message's text that the user wrote.
    hidden_tokens: int = 0  # An estimate for what is encrypted.
    lasting: Lasting = Lasting.NO

    @property
    def said(self) -> str:
        """Its text and its calls, as words."""
        calls = [f"{call.name}({call.arguments})" for call in self.calls]
        return "\n".join(filter(None, [self.text, *calls])) if calls else self.text

    @property
    def shown(self) -> str:
        """The same, with a label for each attachment."""
        return "\n".join(filter(None, [self.said, *(f"[{attachment.kind}]" for attachment in self.attachments)]))


class Message(Struct, frozen=True, array_like=True, gc=False):
    """A message with all that a later turn needs to know without parsing it. Part of the stored format."""

    raw: bytes
    digest: int  # Of `raw`.
    role: Role
    meaning: bytes
    tokens: int
    attachment_tokens: int = 0
    calls: tuple[str, ...] = ()
    answers: tuple[str, ...] = ()
    signed: bool = False
    argument_tokens: int = 0
    lasting: Lasting = Lasting.NO
