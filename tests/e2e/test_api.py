import asyncio

import pytest

from tests.support.talk import chat, system, user


async def test_lists_are_newest_first_and_paged(proxy):
    for name in ("a", "b", "c", "a"):
        await proxy.say(user("hi"), id=name)
        await asyncio.sleep(0.002)
    pages = [(await proxy.send("GET", f"/api/conversations?limit=2&offset={offset}")).json for offset in (0, 2)]
    assert [([row["id"] for row in page["data"]], page["has_more"]) for page in pages] == [
        (["a", "c"], True),
        (["b"], False),
    ]
    assert (pages[0]["data"][0]["messages"], pages[0]["data"][0]["turns"]) == (4, 2)
    assert (await proxy.send("GET", "/api/conversations?limit=-1")).error["param"] == "limit"


async def test_messages_are_paged_without_the_instructions(proxy):
    await proxy.say(system("Be brief."), *chat(3), user("next"))
    page = (await proxy.api(rest="/messages?offset=1&limit=2")).json
    assert ([row["message"] for row in page["data"]], page["has_more"]) == (chat(3)[1:3], True)
    assert all(row["tokens"] > 50 and row["created_at"].endswith("Z") for row in page["data"])


@pytest.mark.parametrize("id", ["a/b/messages", "}{x}", "100% café 東京 ?#", "%2F", "x" * 256])
async def test_any_text_is_an_id(proxy, id):
    assert (await proxy.say(user("hi"), id=id)).headers["X-Conversation-Id"] == id
    assert ((await proxy.api(id)).json["id"], await proxy.listed()) == (id, [id])
    assert (await proxy.api(id, key="root", method="DELETE")).json == {"id": id, "deleted": True}
    assert (await proxy.listed(), (await proxy.api(id)).status) == ([], 404)


async def test_the_context_is_what_the_next_prompt_starts_with(serve, model):
    proxy = await serve(budget=2000)
    await proxy.say(system("Be brief."), *chat(30), user("next"))
    context = (await proxy.api(rest="/context")).json
    await proxy.say(user("more"))
    assert (context["messages"], context["compaction"], context["budget"]) == (
        model.last.messages[:-1],
        "summary",
        2000,
    )


async def test_deleting_leaves_no_text_in_the_files(serve, tmp_path):
    proxy = await serve()
    await proxy.say(user("a very private remark"))
    await proxy.api(method="DELETE")
    files = list(tmp_path.glob("foldline.db*"))
    assert files
    assert not any(b"private remark" in file.read_bytes() or file.stat().st_mode & 0o077 for file in files)


async def test_the_api_describes_itself(serve):
    description = (await (await serve()).send("GET", "/api/openapi.json", key=None)).json
    assert set(description["paths"]["/api/conversations/{id}"]) == {"get", "delete"}
    assert "created_at" in description["components"]["schemas"]["MessageRow"]["properties"]
