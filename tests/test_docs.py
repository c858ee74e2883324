"""The docs' examples run, and their links and references hold. tests/clients runs their Python."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from foldline.config import load
from scripts.reference import rewritten
from tests.support.processes import environment
from tests.support.talk import chat, user

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
KEYS = {"OPENAI_API_KEY": "k", "SUPPORT_KEY": "k", "OLD_KEY": "k", "NEW_KEY": "new"}


def blocks(language):
    found = ((page, re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)) for page in PAGES)
    return [block for _, listed in found for block in listed]


COMMANDS = [line for block in blocks("sh") for line in block.replace("\\\n", "").splitlines()]
SERVING = list(dict.fromkeys(line for line in COMMANDS if "foldline serve" in line))
OTHERS = [line for line in COMMANDS if line.startswith(("curl ", "foldline ")) and line not in SERVING]


def shell(tmp_path, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return {"shell": True, "cwd": tmp_path, "env": environment(tmp_path, PATH=path, **variables)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_references_are_current_and_its_links_lead_somewhere(page):
    assert page.read_text() == rewritten(page), "Run `make docs`."
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w-]", "", text.lower().replace(" ", "-")) for text in headings]


@pytest.mark.parametrize("text", blocks("yaml"), ids=lambda text: text[:20])
def test_an_example_of_settings_loads(tmp_path, monkeypatch, text):
    for name in re.findall(r"\$\{(\w+)", text):
        monkeypatch.setenv(name, name.lower())
    (file := tmp_path / "settings.yaml").write_text(text)
    assert load(file).model_fields_set


@pytest.mark.parametrize("line", SERVING)
async def test_an_example_of_serving_starts(tmp_path, model, line):
    line = line.replace("http://localhost:11434/v1", model.url).replace("…", "none") + " --port 0"
    with subprocess.Popen(line, stdout=subprocess.PIPE, start_new_session=True, **shell(tmp_path)) as process:
        try:
            assert b"is at http://127.0.0.1" in await asyncio.to_thread(process.stdout.readline)
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("line", OTHERS, ids=lambda line: line[:60])
async def test_an_example_of_a_command_succeeds(serve, redis_server, tmp_path, line):
    proxy = await serve(budget=2000, facts=True)
    for id in ("hello", "trip"):
        await proxy.say(*chat(30), user("Go on."), id=id)
    for name in ("foldline.yaml", "teams.yaml"):
        (tmp_path / name).write_text(json.dumps({"budget": 2000}))
    line = line.replace("http://127.0.0.1:8480", proxy.origin).replace("redis://localhost:6379/0", redis_server.url)
    line = f"set -o pipefail; {line.replace('curl ', 'curl --fail-with-body --noproxy 127.0.0.1 ')}"
    done = await asyncio.to_thread(
        subprocess.run, line, capture_output=True, executable="bash", **shell(tmp_path, **KEYS)
    )
    assert done.returncode == 0, (done.stdout, done.stderr)
