"""The HTTP API's description, and checking answers against it."""

import json
from pathlib import Path

import jsonschema

API = json.loads((Path(__file__).parents[2] / "docs/openapi.json").read_text())


def conforms(value, schema):
    """Strictly: with no member that the description leaves out."""
    schemas = {
        name: {"additionalProperties": False} | s if name in ("Job", "Batch", "Status", "Model") else s
        for name, s in API["components"]["schemas"].items()
    }
    jsonschema.validate(value, schema | {"components": {"schemas": schemas}})
    return value
