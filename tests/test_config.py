import os
from pathlib import Path

import pytest

from foldline.config import load
from foldline.errors import SetupError


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith("FOLDLINE_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **flags):
        (file := tmp_path / "foldline.yaml").write_bytes(text.encode(encoding))
        return load(file, **flags)

    return read


def test_flags_override_variables_which_override_the_file(read, monkeypatch):
    monkeypatch.setenv("FOLDLINE_BUDGET", "2")
    monkeypatch.setenv("FOLDLINE_PORT", "2")
    monkeypatch.setenv("FOLDLINE_SUMMARY_MODEL", "small")
    settings = read("budget: 1\nport: 1\nttl: 7d\nsummary: {deadline: 5s}", port=3)
    assert (settings.budget, settings.port, settings.ttl) == (2, 3, 604_800)
    assert (settings.summary.model, settings.summary.deadline) == ("small", 5)


def test_a_variables_text_stays_text(read, monkeypatch):
    monkeypatch.setenv("FOLDLINE_MY_NOTE", "x\nbudget: 5 # ${HOME}")
    settings = read("summary:\n  instructions: ${FOLDLINE_MY_NOTE}\nstore: ${UNSET_NAME:-memory://}")
    assert (settings.summary.instructions, settings.budget, settings.store) == (
        "x\nbudget: 5 # ${HOME}",
        None,
        "memory://",
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_as_a_clean_one(read, encoding):
    assert read("budget: 5\r\n\r\nttl: 7D\r\nsummary:\r\n", encoding) == read("budget: 5\nttl: 7d")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Budget: 5", "Did you mean budget?"),
        ("budgit:", "Did you mean budget?"),
        ("summary_model: m", "Did you mean model, indented under summary?"),
        ("teams: [{name: a, cap: '${UNSET_NAME:-}'}]", "cap is empty"),
        ("approvals: {tools: }", "tools is empty"),
        ("ttl: 30", "ttl: needs a unit"),
        ("upstream_key: $OPENAI_API_KEY", "names a variable"),
        ("models: [{name: a, windw: 5}]", r"models\[0\].windw is not a setting. Did you mean window?"),
        ("budget: lots", "budget: must be a valid integer"),
        ("budget: true", "budget: must be a number"),
        ("ttl: soon", "ttl: must be a duration"),
        ("upstream: localhost:11434", "upstream: must be a base URL"),
        ("upstream_key: ${UNSET_NAME}", "UNSET_NAME is not set"),
        ("budget: 1\nbudget: 2", "line 2: budget is set twice"),
        ("a:\n\tb: 1", "line 2"),
        ("teams: [{name: a, keys: [k]}, {name: b, keys: [k]}]", "listed twice"),
        ("teams: [{name: a, keys: ['']}]", "not empty"),
        ("summary: {max_messages: 5, keep_messages: 5}", "larger max_messages"),
    ],
)
def test_a_wrong_setting_is_named(read, text, message):
    with pytest.raises(SetupError, match=message):
        read(text)


def test_a_misspelt_variable_is_named_but_kubernetes_own_are_not(monkeypatch):
    monkeypatch.setenv("FOLDLINE_PORT", "tcp://10.0.0.1:8480")
    monkeypatch.setenv("FOLDLINE_SERVICE_HOST", "10.0.0.1")
    assert load().port == 8480
    monkeypatch.setenv("FOLDLINE_BUGDET", "5")
    with pytest.raises(SetupError, match="Did you mean FOLDLINE_BUDGET"):
        load()


@pytest.mark.parametrize(
    "example", sorted((Path(__file__).parents[1] / "config").glob("*.yaml")), ids=lambda path: path.name
)
def test_the_examples_load(example, monkeypatch):
    for name in (
        "OPENAI_API_KEY",
        "ANTHROPIC_API_KEY",
        "AZURE_OPENAI_KEY",
        "FOLDLINE_ADMIN_KEY",
        "SUPPORT_KEY",
        "RESEARCH_KEY",
        "REVIEWER_KEY",
    ):
        monkeypatch.setenv(name, name.lower())
    assert load(example).model_fields_set - {"admin_key"}


def test_a_variable_sets_part_of_a_section_and_leaves_its_switch_alone(monkeypatch):
    variables = {"FACTS_LIMIT": "3", "FACTS": "false", "APPROVALS_TOOLS": "[refund]"}
    for name, value in variables.items():
        monkeypatch.setenv(f"FOLDLINE_{name}", value)
    settings = load()
    assert (settings.facts.enabled, settings.facts.limit, settings.approvals.tools) == (False, 3, ["refund"])
