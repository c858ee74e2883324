"""Reads settings: flags override FOLDLINE_* variables, which override the YAML file."""

import difflib
import os
import re
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any, cast, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from foldline.errors import SetupError
from foldline.settings import Settings

_REFERENCE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_INNER = [
    (name, inner)
    for name, field in Settings.model_fields.items()
    if isinstance(field.default, BaseModel)
    for inner in type(field.default).model_fields
]
_VARIABLES: dict[str, tuple[str, ...]] = {
    **{f"FOLDLINE_{name.upper()}": (name,) for name in Settings.model_fields if name != "summary"},
    **{f"FOLDLINE_{'_'.join(place).upper()}": place for place in _INNER},
}
_STRUCTURED = ("allowed_origins", "models", "teams", "params", "facts", "providers", "approvals", "tools")
# FOLDLINE_CONFIG names the file. Kubernetes makes the others for a service called foldline.
_NOT_A_SETTING = re.compile(r"FOLDLINE_(CONFIG=|(\w+_)?(SERVICE_|PORT_\d|PORT=tcp:))")


def load(file: Path | None = None, **flags: object) -> Settings:
    """Settings from all three sources. A flag that is None was not given; `summary_model` is `summary.model`."""
    referenced: set[str] = set()
    values = _expand(_read(file), referenced) if file else {}
    for variable, text in sorted(os.environ.items()):  # A section comes before its parts.
        if not variable.startswith("FOLDLINE_") or not text or _NOT_A_SETTING.match(f"{variable}={text}"):
            continue
        if place := _VARIABLES.get(variable.replace("__", "_")):
            _put(values, place, _parse(text, variable) if place[-1] in _STRUCTURED else text)
        elif variable not in referenced:
            raise SetupError(f"{variable} is not a setting. Did you mean {_nearest(variable, _VARIABLES)}?")
    for flag, value in flags.items():
        if value is not None:
            _put(values, _VARIABLES[f"FOLDLINE_{flag.upper()}"], value)
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise SetupError("\n".join(map(_explain, error.errors()))) from None


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """YAML lets a repeated name silently replace the first, which would drop a whole list of teams."""
        seen = set()
        for name, _ in node.value:
            if str(name.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{name.value} is set twice", problem_mark=name.start_mark)
            seen.add(str(name.value))
        return super().construct_mapping(node, deep)


def _parse(text: str | bytes, source: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a key.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SetupError(f"{source}{line}: {error.problem}.") from None
    except yaml.YAMLError:
        raise SetupError(f"{source} is not readable text. Save it as UTF-8.") from None


def _read(file: Path) -> dict[str, Any]:
    try:
        values = _parse(file.read_bytes(), file) or {}
    except OSError as error:
        raise SetupError(f"Cannot read {file}: {error.strerror}.") from None
    if not isinstance(values, dict):
        raise SetupError(f"{file} must hold settings as `name: value` lines.")
    return values


def _expand(value: Any, referenced: set[str], name: object = None) -> Any:
    """Fill in ${NAME} after parsing, so that a variable's text is never read as YAML."""

    def look_up(reference: re.Match[str]) -> str:
        variable, default = reference.groups()
        referenced.add(variable)
        found = os.environ.get(variable) or default
        if found is None:
            raise SetupError(f"{name}: the environment variable {variable} is not set.")
        return found

    if isinstance(value, dict):
        return {key: _expand(item, referenced, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, referenced, name) for item in value]
    return _REFERENCE.sub(look_up, value) if isinstance(value, str) else value


def _put(values: dict[str, Any], place: tuple[str, ...], value: object) -> None:
    name, *inner = place
    section = {"enabled": values[name]} if isinstance(values.get(name), bool) else values.get(name) or {}
    if not inner:
        values[name] = value
    elif isinstance(section, dict):
        values[name] = {**section, inner[0]: value}


def _explain(error: ErrorDetails) -> str:
    place = error["loc"]
    name = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place).lstrip(".")
    if error["type"] == "extra_forbidden":
        section, dot, inner = _nearest(str(place[-1]).lower(), _names_beside(place)).partition(".")
        return f"{name} is not a setting. Did you mean {f'{inner}, indented under {section}' if dot else section}?"
    problem = error["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return f"{name}: {problem}." if name else f"{problem}."


def _names_beside(place: tuple[int | str, ...]) -> list[str]:
    section: type[BaseModel] = Settings
    for step in place[:-1]:
        if isinstance(step, str):
            section = cast(Any, section.model_fields[step].annotation)
            while get_args(section):
                section = get_args(section)[0]
    inner = list(map(".".join, _INNER)) if section is Settings else []
    return [*(field.alias or name for name, field in section.model_fields.items()), *inner]


def _nearest(name: str, names: Iterable[str]) -> str:
    return difflib.get_close_matches(name, list(names), n=1, cutoff=0)[0]
