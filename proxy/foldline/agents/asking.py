"""The tools with which an agent asks a person, and learns the answer."""

import time
from typing import Annotated

from msgspec import Meta, Struct

from foldline.agents.approvals import ApprovalRow, Approvals, row_of
from foldline.agents.calling import Actor, AgentId, Arguments, Name, Tool, Words
from foldline.agents.records import Approval
from foldline.errors import no_such
from foldline.store.interface import now_ms
from foldline.store.table import new_id

Wait = Annotated[float, Meta(ge=0, le=300, description="How long to wait for the decision.")]


class OneApproval(Struct):
    approval: ApprovalRow


class Question(Arguments):
    description: Annotated[Words, Meta(description="What you want to do, with all that a person needs to decide.")]
    agent_id: AgentId | None = None
    wait_seconds: Wait = 0


class Asked(Arguments):
    approval_id: Name
    wait_seconds: Wait = 0


class AskingTools:
    def __init__(self, approvals: Approvals) -> None:
        self._approvals = approvals
        self.tools = [
            Tool(self.request_approval, True, "POST /approvals"),
            Tool(self.get_approval, False, "GET /approvals/{approval_id}"),
        ]

    async def request_approval(self, actor: Actor, given: Question) -> OneApproval:
        """Ask a person to approve something. Go ahead only once its status is approved; get_approval tells."""
        approval = Approval(
            new_id("approval"), "request", now_ms(), given.description, "", given.agent_id, None, actor.user
        )
        await self._approvals.open(actor.owner, [approval])
        self._approvals.announce(actor.owner, approval)
        return await self.get_approval(actor, Asked(approval.id, given.wait_seconds))

    async def get_approval(self, actor: Actor, given: Asked) -> OneApproval:
        """Get an approval's status, and the person's reason once it is decided."""
        owner, approval = await self._approvals.find(actor.whose, given.approval_id)
        if actor.user and approval.user not in (None, actor.user):
            raise no_such("approval", "approval_id")
        decided = await self._approvals.wait(owner, [approval.id], time.monotonic() + given.wait_seconds)
        return OneApproval(row_of(owner, decided[0] if decided else approval))
