"""The stored format of tasks, mail, approvals and the replies that wait for one."""

from typing import Literal

from msgspec import Struct

HELD_MS = 7 * 86_400_000


class _Record(Struct, frozen=True, array_like=True, gc=False):
    pass


class Decision(_Record, frozen=True):
    status: Literal["approved", "rejected", "cancelled"]
    reason: str
    by: str
    at_ms: int


class Task(_Record, frozen=True):
    id: str
    description: str
    depends_on: tuple[str, ...]
    pause_point: bool
    created_ms: int
    updated_ms: int
    status: Literal["pending", "in_progress", "complete", "failed"] = "pending"
    holder: str | None = None  # It stays once the task has ended.
    claimed_ms: int = 0
    until_ms: int = 0
    result: str | None = None
    decision: Decision | None = None  # On a pause point that is complete.


class Letter(_Record, frozen=True):
    id: str
    sender: str
    text: str
    at_ms: int
    conversation: str | None = None
    user: str | None = None
    read: bool = False


class Approval(_Record, frozen=True):
    id: str
    kind: Literal["tool_call", "request", "task"]
    at_ms: int
    subject: str  # A tool's name, or a description.
    detail: str = ""  # A call's arguments, or a task's result.
    agent: str | None = None
    conversation: str | None = None
    user: str | None = None
    held: str = ""  # The name of its HeldReply.
    decision: Decision | None = None


class HeldReply(_Record, frozen=True):
    approvals: tuple[str, ...]
    envelope: bytes
    messages: tuple[bytes, ...]
