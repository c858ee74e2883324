"""Describes /api in OpenAPI 3.1, from its operations and their types."""

from typing import Any

import msgspec

from foldline import __version__
from foldline.web.operations import Operation

_PARAMETERS: dict[str, tuple[dict[str, Any], str]] = {
    "id": ({"type": "string"}, "The id, percent-encoded."),
    "user": ({"type": "string"}, "The user's id, percent-encoded."),
    "namespace": ({"type": "string"}, "In place of the X-Foldline-Namespace header."),
    "before": ({"type": "integer", "minimum": 1}, "Only messages with a lower number."),
    "chars": ({"type": "integer", "minimum": 0}, "The most characters of each text."),
    "offset": ({"type": "integer", "minimum": 0}, "Rows to skip."),
    "limit": ({"type": "integer", "minimum": 1}, "The most rows to give."),
    "number": ({"type": "integer", "minimum": 1}, "The message's number on the head's path."),
    "q": ({"type": "string"}, "The words to search for."),
    "by": ({"type": "string"}, "Some of team, user, conversation, model, purpose and day, with commas between."),
    "since": ({"type": "string", "format": "date"}, "The first UTC day. Default: 30 days before the last."),
    "until": ({"type": "string", "format": "date"}, "The last UTC day. Default: today."),
    "format": ({"enum": ["json", "csv"]}, "CSV holds every row."),
    "owner": ({"type": "string"}, "For the admin key: only this owner's."),
    "branch": ({"type": "string"}, "A branch's id, in place of the head."),
    "model": (
        {"type": "string"},
        "The model that writes the summary, unless summary.model is set. Default: the last turn's.",
    ),
}


class Problem(msgspec.Struct):
    message: str
    type: str
    param: str | None
    code: str


class Error(msgspec.Struct):
    error: Problem


def describe(operations: list[Operation]) -> dict[str, Any]:
    types = [Error, *(kind for operation in operations for kind in (operation.returns, operation.takes) if kind)]
    references, schemas = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    content = {kind: {"application/json": {"schema": schema}} for kind, schema in zip(types, references, strict=True)}
    paths: dict[str, dict[str, Any]] = {}
    for operation in operations:
        paths.setdefault(operation.path, {})[operation.method.lower()] = {
            "operationId": operation.run.__name__.strip("_"),
            "summary": operation.run.__doc__,
            "parameters": [_parameter(name, f"{{{name}}}" in operation.path) for name in operation.parameters],
            **({"requestBody": {"required": True, "content": content[operation.takes]}} if operation.takes else {}),
            "responses": {
                "200": {"description": "Done.", "content": content[operation.returns]},
                "default": {"description": "What to change.", "content": content[Error]},
            },
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Foldline", "version": __version__},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
        "security": [{"key": []}, {}],
    }


def _parameter(name: str, in_path: bool) -> dict[str, Any]:
    schema, description = _PARAMETERS.get(name, ({"type": "string"}, name.replace("_", " ").capitalize() + "."))
    return {
        "name": name,
        "in": "path" if in_path else "query",
        "required": in_path,
        "schema": schema,
        "description": description,
    }
