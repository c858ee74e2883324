"""Holds a tool-using conversation through one client, on its defaults. Usage: converse.py CLIENT TURNS [stream]

It runs in the clients' own environment, and finds Foldline by the SDKs' usual variables.
"""

import asyncio
import json
import sys

RULES = "Look each topic up."


def look(topic: str) -> str:
    """Look a topic up."""
    return f"All about {topic}. " + "The river runs past the old stone house. " * 30


async def with_openai(texts, stream):
    from openai import AsyncOpenAI

    responses, previous = AsyncOpenAI().responses, None
    tools = [{"type": "function", "name": "look", "parameters": {"type": "object"}, "strict": False}]
    for new in texts:
        while new:
            request = {
                "model": "m",
                "instructions": RULES,
                "tools": tools,
                "input": new,
                "previous_response_id": previous,
            }
            if stream:
                async with responses.stream(**request) as events:
                    response = await events.get_final_response()
            else:
                response = await responses.create(**request)
            calls, previous = [item for item in response.output if item.type == "function_call"], response.id
            new = [
                {"type": "function_call_output", "call_id": c.call_id, "output": look(**json.loads(c.arguments))}
                for c in calls
            ]
    return response.output_text


async def with_agents(texts, stream):
    from agents import Agent, Runner, SQLiteSession, function_tool, set_tracing_disabled

    set_tracing_disabled(True)
    agent, session = Agent(name="a", model="m", instructions=RULES, tools=[function_tool(look)]), SQLiteSession("s")
    for text in texts:
        if stream:
            run = Runner.run_streamed(agent, text, session=session)
            [event async for event in run.stream_events()]
        else:
            run = await Runner.run(agent, text, session=session)
    return run.final_output


async def with_agent_framework(texts, stream):
    from agent_framework import Agent
    from agent_framework.openai import OpenAIChatClient

    agent = Agent(OpenAIChatClient("m"), RULES, tools=[look])
    session = agent.create_session()
    for text in texts:
        run = agent.run(text, session=session, stream=stream)
        said = "".join([update.text async for update in run]) if stream else (await run).text
    return said


async def with_pydantic_ai(texts, stream):
    from pydantic_ai import Agent

    agent, history = Agent("openai:m", instructions=RULES, tools=[look]), []
    for text in texts:
        if stream:
            async with agent.run_stream(text, message_history=history) as run:
                said = await run.get_output()
        else:
            said = (run := await agent.run(text, message_history=history)).output
        history = run.all_messages()
    return said


async def with_anthropic(texts, stream):
    from anthropic import AsyncAnthropic

    messages, history = AsyncAnthropic().messages, []
    tools = [{"name": "look", "input_schema": {"type": "object"}}]
    for new in texts:
        while new:
            history.append({"role": "user", "content": new})
            request = {"model": "m", "max_tokens": 99, "system": RULES, "tools": tools, "messages": history}
            if stream:
                async with messages.stream(**request) as events:
                    reply = await events.get_final_message()
            else:
                reply = await messages.create(**request)
            history.append({"role": "assistant", "content": reply.content})
            calls = [block for block in reply.content if block.type == "tool_use"]
            new = [{"type": "tool_result", "tool_use_id": call.id, "content": look(**call.input)} for call in calls]
    return reply.content[-1].text


if __name__ == "__main__":
    turns = [
        f"Topic {number}. " + "Tell me of the red road and the small tree. " * 8 for number in range(int(sys.argv[2]))
    ]
    print(asyncio.run(globals()[f"with_{sys.argv[1]}"](turns, "stream" in sys.argv)))
