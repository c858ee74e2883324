"""A researcher and a writer share a task list. The researcher hands its work over, and you approve it in between.

foldline serve
python examples/two_agents.py --model gpt-5-mini --admin-key "$(cat ~/.local/share/foldline/admin-key)"
"""

import argparse
import asyncio
import os

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client


async def main(url, model, admin_key):
    key = {"Authorization": f"Bearer {os.environ.get('OPENAI_API_KEY', 'none')}"}
    async with (
        httpx2.AsyncClient(base_url=url, headers=key, timeout=600) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http)) as mcp,
    ):

        async def tool(name, **arguments):
            answer = await mcp.call_tool(name, arguments)
            if answer.is_error:
                raise SystemExit(answer.content[0].text)
            return answer.structured_content

        async def work(agent, task, conversation):
            """Claim a task, have the model do it, and complete it. Leave out task_id to take whichever is ready."""
            await tool("claim_task", agent_id=agent, task_id=task["id"])
            body = {"model": model, "messages": [{"role": "user", "content": task["description"]}]}
            reply = await http.post("/v1/chat/completions", json=body, headers={"X-Conversation-Id": conversation})
            if reply.is_error:
                raise SystemExit(reply.text)
            text = reply.json()["choices"][0]["message"]["content"]
            print(f"{agent}: {text}")
            done = await tool("complete_task", task_id=task["id"], agent_id=agent, result=text)
            return done["task"], reply.headers["X-Conversation-Id"]

        research = (await tool("create_task", description="List three facts about bees.", pause_point=True))["task"]
        writing = (await tool("create_task", description="Write the post.", depends_on=[research["id"]]))["task"]

        research, notes = await work("researcher", research, "new")
        brief = "Turn my facts into a post of fifty words."
        await tool("hand_off", from_agent="researcher", to_agent="writer", brief=brief, conversation_id=notes)

        # This part is the person's: an agent's key cannot approve.
        approved = input("Approve the research? [y/n] ").strip().lower() == "y"
        admin = {"Authorization": f"Bearer {admin_key}"}
        decided = await http.post(
            f"/api/approvals/{research['approval_id']}", json={"approved": approved}, headers=admin
        )
        if decided.is_error or not approved:
            raise SystemExit(decided.text if decided.is_error else "Rejected, so the writer's task is blocked.")

        handoff = (await tool("read_messages", agent_id="writer"))["data"][-1]
        await work("writer", writing, handoff["conversation_id"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--url", default="http://127.0.0.1:8480")
    parser.add_argument("--model", required=True)
    parser.add_argument("--admin-key", required=True)
    asyncio.run(main(**vars(parser.parse_args())))
