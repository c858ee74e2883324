"""Writes the references in docs/ from the code: `make docs`. A page marks each place with a pair of comments."""

import ast
import inspect
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

import typer

from foldline import settings
from foldline.cli import app

DOCS = Path(__file__).parents[1] / "docs"
_PLACE = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_DURATIONS = ("timeout", "deadline", "delay", "wait", "stop_grace")


def _docstrings(section):
    body = ast.parse(inspect.getsource(section)).body[0].body
    fields = [(field, after) for field, after in pairwise(body) if isinstance(field, ast.AnnAssign)]
    return {field.target.id: after.value.value for field, after in fields if isinstance(after, ast.Expr)}


def _default(name, field):
    value = field.default
    if field.is_required():
        return "required"
    if isinstance(value, settings.FactsSettings):
        value = value.enabled
    if not isinstance(value, str | int | float) or value == "":
        return ""
    return f"`{value}s`" if name in _DURATIONS else f"`{str(value).lower()}`"


def _rows(section, prefix=""):
    docstrings = _docstrings(section)
    for name, field in section.model_fields.items():
        is_section = isinstance(field.default, settings.Section)
        if name in docstrings or not is_section:  # A field with no docstring stops the run.
            yield f"| `{prefix}{field.alias or name}` | {_default(name, field)} | {docstrings[name]} |\n"
        if is_section:
            yield from _rows(type(field.default), f"{name}.")


def _commands(command, words):
    for name, inner in command.commands.items():
        yield from _commands(inner, [*words, name]) if hasattr(inner, "commands") else [(inner, [*words, name])]


def _argument(argument):
    return argument.metavar if argument.required or "[" in argument.metavar else f"[{argument.metavar}]"


def _flag(option):
    return " ".join(filter(None, [option.opts[0], None if option.is_flag else option.metavar]))


def _command_reference():
    rows, meanings = ["| Command | Does |\n|---|---|\n"], {}
    for command, words in _commands(typer.main.get_command(app), ["foldline"]):
        options = [each for each in command.params if each.param_type_name == "option"]
        arguments = [_argument(each) for each in command.params if each not in options]
        flags = [_flag(each) if each.required else f"[{_flag(each)}]" for each in options]
        rows.append(f"| `{' '.join([*words, *arguments, *flags])}` | {' '.join(command.help.split())} |\n")
        for option in options:
            default = f" Default: {option.show_default}." if isinstance(option.show_default, str) else ""
            names = ", ".join(f"`{name}`" for name in (_flag(option), *option.opts[1:]))
            meanings.setdefault((names, f"{option.help}{default}"), []).append(" ".join(words[1:]))
    rows.append("\n| Flag | Meaning |\n|---|---|\n")
    uses = Counter(flag.split("`")[1].split()[0] for flag, _ in meanings)
    for (flag, text), commands in sorted(meanings.items()):
        where = f"In `{'`, `'.join(commands)}`: " if uses[flag.split("`")[1].split()[0]] > 1 else ""
        rows.append(f"| {flag} | {where}{text} |\n")
    return rows


def _generated(place):
    if place[2] == "commands":
        lines = _command_reference()
    else:
        lines = ["| Setting | Default | Meaning |\n|---|---|---|\n", *_rows(getattr(settings, place[2]))]
    return "".join([place[1], "\n", *lines, "\n", place[3]])


def rewritten(page):
    return _PLACE.sub(_generated, page.read_text())


if __name__ == "__main__":
    for page in DOCS.glob("*.md"):
        page.write_text(rewritten(page))
