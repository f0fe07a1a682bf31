"""The JSON schema of the file, for editors.

The part about jobs and queues follows from base/options.py. After changing an option, rewrite
schemas/config.schema.json with

    python -m pg_recurring.config.schema
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from pg_recurring.base.options import OPTIONS, QUEUE_OPTIONS, Kind, Option

PATH = Path(__file__).parents[1] / "schemas" / "config.schema.json"

_KINDS: dict[Kind, dict[str, Any]] = {
    "text": {"type": ["string", "null"]},
    "schedule": {
        "anyOf": [{"type": ["string", "null"]}, {"$ref": "#/definitions/window"}],
        "examples": ["0 3 * * *", "5 minutes", "@manual"],
    },
    "json": {},
    "integer": {"type": ["integer", "null"]},
    "boolean": {"type": ["boolean", "null"]},
    # The only duration that needs no unit is 0.
    "interval": {"type": ["string", "number", "null"], "maximum": 0, "examples": ["30 seconds", "2 hours"]},
    "instant": {"type": ["string", "null"], "examples": ["2027-03-01 09:00"]},
    "names": {"type": ["array", "string", "null"], "items": {"type": "string"}, "minItems": 1},
}


def _property(name: str, option: Option) -> dict[str, Any]:
    values = (
        {"enum": [*option.choices, None]} if option.choices else _KINDS["names" if name == "after" else option.kind]
    )
    stated = {"minimum": option.minimum, "default": option.default}
    return {"description": option.help, **values, **{key: value for key, value in stated.items() if value is not None}}


def current_text() -> str:
    """The stored schema, with the keys of jobs and queues as they are declared now."""
    schema = json.loads(PATH.read_text())
    for part, options in (("settings", OPTIONS), ("queue", QUEUE_OPTIONS)):
        schema["definitions"][part]["properties"] = {name: _property(name, option) for name, option in options.items()}
    return json.dumps(schema, indent=2) + "\n"


if __name__ == "__main__":
    PATH.write_text(current_text())
