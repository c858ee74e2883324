import gzip
import json
import sqlite3

import pytest

from tests.support.processes import run
from tests.support.talk import assistant, chat, system, user


def lines(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


async def test_serve_says_where_it_is_and_keeps_the_admin_key_off_a_pipe(spawn, tmp_path):
    proxy = await spawn("--budget", 4000)
    key = (tmp_path / "admin-key").read_text().strip()
    assert all(part in proxy.banner for part in (proxy.url, "foldline.db", "4,000", "curl"))
    assert (key in proxy.banner, (tmp_path / "admin-key").stat().st_mode & 0o077) == (False, 0)
    await proxy.say(user("one"))
    assert await proxy.listed(key=key) == ["c"]


async def test_serve_stops_on_a_wrong_setting_or_a_newer_store(tmp_path):
    (config := tmp_path / "f.yaml").write_text("budgit: 100\n")
    done = await run(tmp_path, "serve", "--config", config)
    assert (done.returncode, done.stderr) == (1, b"foldline: budgit is not a setting. Did you mean budget?\n")
    await run(tmp_path, "conversations", "list")
    sqlite3.connect(tmp_path / "foldline.db").executescript("PRAGMA user_version = 99").connection.close()
    assert b"Upgrade Foldline" in (await run(tmp_path, "serve", "--port", 0)).stderr


async def test_doctor_passes_a_sound_setup_and_says_how_to_mend_a_broken_one(tmp_path, model, store_url):
    model.pages = {"/v1/models": {"data": [{"id": "m", "max_model_len": 2048}]}}
    sound = await run(tmp_path, "doctor", "--upstream", model.url, "--store", store_url, "--model", "m")
    assert (sound.returncode, b"window 2,048" in sound.stdout) == (0, True)
    broken = await run(tmp_path, "doctor", "--upstream", model.origin, "--store", "redis://:hunter2@127.0.0.1:9")
    assert (broken.returncode, broken.stdout.count(b"FAULT"), b"hunter2" in broken.stdout) == (1, 2, False)
    assert b"end in /v1" in broken.stdout


async def test_export_and_import_carry_everything_to_another_store(serve, redis_server, model, tmp_path):
    source, history = await serve(budget=2000), [*chat(30), user("cut \ud83d")]
    pretty = json.dumps({"model": "m", "messages": [system("Be brief."), *history]}, indent=1)
    model.strict = False
    await source.send("POST", "/v1/chat/completions", pretty, id="c", headers={"X-User-Id": "ann"})
    await source.say(*history[:-1], user("edited"))
    exported = await run(tmp_path, "conversations", "export")
    assert len(lines(exported)) == 1

    for expected in (b"Imported 1.\n", b"Imported 0. Already there: 1.\n"):
        done = await run(tmp_path, "conversations", "import", "-", "--store", redis_server.url, stdin=exported.stdout)
        assert (done.returncode, done.stderr) == (0, expected)
    assert lines(await run(tmp_path, "conversations", "export", "--store", redis_server.url)) == lines(exported)
    target, summaries = await serve(store=redis_server.url, budget=2000), len(model.summaries)
    assert (await target.api(rest="/messages")).json == (await source.api(rest="/messages")).json
    assert ((await target.say(user("more")))["Compaction"], len(model.summaries)) == ("summary", summaries)
    assert model.last.messages[0] == system("Be brief.")


@pytest.mark.parametrize("name", ["in.jsonl", "in.jsonl.gz"])
async def test_import_reads_a_file_as_people_save_it_and_names_each_bad_line(serve, tmp_path, name):
    good = json.dumps({"id": "a", "messages": [user("hi"), assistant("ho")]})
    text = (
        f'\ufeff{good}\r\n\r\n{{"id": "b", "messages": [5]}}\r\n{{broken\r\n{good.replace("ho", "other")}\r\n'.encode()
    )
    (file := tmp_path / name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    done = await run(tmp_path, "conversations", "import", file, "--key", "k")
    assert (done.returncode, [line[:6] for line in done.stderr.splitlines()[:3]]) == (
        1,
        [b"line 3", b"line 4", b"line 5"],
    )
    assert await (await serve()).history("a") == [user("hi"), assistant("ho")]


async def test_move_follows_a_key_rotation_under_a_running_server(serve, store_url, tmp_path):
    proxy = await serve(store=store_url)
    for id, key in (("a", "old"), ("b", "old"), ("b", "new")):
        await proxy.say(user(key), id=id, key=key)
    done = await run(tmp_path, "conversations", "move", "--from-key", "old", "--to-key", "new", "--store", store_url)
    assert (done.returncode, b"Moved 1" in done.stderr, b"'b'" in done.stderr) == (1, True, True)
    assert (await proxy.say(user("more"), id="a", key="new"))["Turn"] == "2"
    assert (await proxy.listed(key="old"), (await proxy.history("b", key="new"))[0]) == (["b"], user("new"))


async def test_list_show_and_delete(serve, tmp_path):
    proxy = await serve()
    for id in ("a", "b"):
        await proxy.say(user("hi"), id=id)
    assert [row["id"] for row in lines(await run(tmp_path, "conversations", "list"))] == ["b", "a"]
    details, first, _ = lines(await run(tmp_path, "conversations", "show", "a"))
    assert (details["messages"], first["message"]) == (2, user("hi"))
    assert (await run(tmp_path, "conversations", "delete", "a", "nope")).returncode == 1
    assert b"key is empty" in (await run(tmp_path, "conversations", "delete", "--all", "--key", "")).stderr
    assert (await run(tmp_path, "conversations", "delete", "b")).returncode == 0
    assert await proxy.listed() == ["a"]
