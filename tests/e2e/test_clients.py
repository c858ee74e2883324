"""Unmodified client libraries."""

import openai
import pytest
from langchain_core.messages import HumanMessage, SystemMessage, ToolMessage
from langchain_openai import ChatOpenAI

from tests.support.model import BREAK, error, event, streamed
from tests.support.talk import calls, result, system, user, words

TOOLS = [
    {
        "type": "function",
        "function": {"name": "look", "description": "Look.", "parameters": {"type": "object", "properties": {}}},
    }
]
HEADERS = {"X-Conversation-Id": "c"}


def tool_user(model):
    def answer(call):
        wants_tool = call.messages[-1]["role"] == "user" and len(model.turns) % 3 == 0
        return calls(f"call_{len(model.turns)}") if wants_tool else words(80, len(model.turns))

    return answer


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("resend", [True, False], ids=["resent", "new-turns"])
async def test_the_openai_sdk_holds_a_conversation_many_times_its_budget(serve, store_url, model, resend, stream):
    proxy, model.answer = await serve(store=store_url, budget=1200), tool_user(model)
    history, new = [], [system("Be brief."), user("Hello")]
    async with openai.AsyncOpenAI(base_url=proxy.url, api_key="k", default_headers=HEADERS) as client:
        for turn in range(50):
            history += new
            request = {"model": "m", "messages": history if resend else new}
            if stream:
                async with client.chat.completions.stream(**request) as events:
                    reply = (await events.get_final_completion()).choices[0].message
            else:
                reply = (await client.chat.completions.create(**request, tools=TOOLS)).choices[0].message
            history.append(reply)
            new = [result(call.id, words(200, turn)) for call in reply.tool_calls or ()] or [user(words(80, turn))]
    details = (await proxy.api()).json
    assert max(call.tokens for call in model.turns) <= 1200 < details["tokens"] / 6
    assert (details["messages"], len(details["branches"])) == (len(history) - 1, 1)


async def test_the_sdks_own_retries_store_one_turn_and_it_reports_a_broken_stream(serve, model):
    proxy = await serve()
    model.script.extend([error(500), "Fine.", streamed(event({"content": "Hel"}), BREAK)])
    async with openai.AsyncOpenAI(base_url=proxy.url, api_key="k", default_headers=HEADERS) as client:
        await client.chat.completions.create(model="m", messages=[user("one")])
        with pytest.raises(openai.APIError, match="broke off"):
            async for _ in await client.chat.completions.create(model="m", messages=[user("two")], stream=True):
                pass
    assert [message["content"] for message in await proxy.history()] == ["one", "Fine."]


async def test_the_azure_sdk_reaches_an_azure_upstream(serve, model):
    proxy = await serve(upstream=f"{model.origin}/openai")
    async with openai.AsyncAzureOpenAI(
        azure_endpoint=proxy.origin, api_key="k", api_version="2024-10-21", default_headers=HEADERS
    ) as client:
        for text in ("one", "two"):
            await client.chat.completions.create(model="my-gpt", messages=[user(text)])
    assert str(model.last.request.rel_url) == "/openai/deployments/my-gpt/chat/completions?api-version=2024-10-21"
    assert (model.last.headers["api-key"], len(model.last.messages)) == ("k", 3)


@pytest.mark.parametrize("streaming", [False, True], ids=["whole", "streamed"])
async def test_langchain_holds_a_conversation_many_times_its_budget(serve, store_url, model, streaming):
    proxy, model.answer = await serve(store=store_url, budget=1200), tool_user(model)
    llm = ChatOpenAI(
        model="m", base_url=proxy.url, api_key="k", default_headers=HEADERS, streaming=streaming
    ).bind_tools(TOOLS)
    history, new = [SystemMessage("Be brief.")], [HumanMessage("Hello")]
    for turn in range(40):
        history += new
        history.append(reply := await llm.ainvoke(history))
        new = [ToolMessage(words(200, turn), tool_call_id=call["id"]) for call in reply.tool_calls] or [
            HumanMessage(words(80, turn))
        ]
    details = (await proxy.api()).json
    assert max(call.tokens for call in model.turns) <= 1200 < details["tokens"] / 5
    assert (details["messages"], len(details["branches"])) == (len(history) - 1, 1)
