"""`playbook-schema`: generates the JSON Schema of a playbook from the models that read one."""

import ast
import inspect
import json
import textwrap
from collections.abc import Iterator
from importlib.metadata import entry_points
from itertools import pairwise
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core.core_schema import ModelSchema

from migrate.config.playbook import Playbook
from migrate.plan.loading import FROM_FILE, GROUP

_VARIABLE = {"type": "string", "pattern": r"\$\{", "description": "A value from the environment, as in ${NAME}."}
_FROM_FILE = {
    "description": "A transform of your own. Any other key is one of its options.",
    "type": "object",
    "properties": {
        "file": {"type": "string", "description": "A Python file, from the playbook's folder."},
        "class": {"type": "string", "description": "Which of its transforms, if it defines several."},
    },
    "required": ["file"],
}


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        """Describes each field by its docstring. pydantic can do that too, but would slow every start."""
        generated, model = super().model_schema(schema), schema["cls"]
        for name, text in _field_docstrings(model).items():
            if (field := model.model_fields.get(name)) and (field.alias or name) in generated["properties"]:
                generated["properties"][field.alias or name].setdefault("description", text)
        return generated


def _field_docstrings(model: type[BaseModel]) -> dict[str, str]:
    """Returns the string that follows each field in the source of the model and of its bases."""
    found = {}
    for each in reversed(model.__mro__):
        if issubclass(each, BaseModel) and each is not BaseModel:
            (definition,) = ast.parse(textwrap.dedent(inspect.getsource(each))).body
            assert isinstance(definition, ast.ClassDef)
            for pair in pairwise(definition.body):
                match pair:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found[name] = inspect.cleandoc(text)
    return found


def schema_text() -> str:
    return json.dumps(playbook_schema(), indent=2) + "\n"


def playbook_schema() -> dict[str, Any]:
    installed = sorted(entry_points(group=GROUP), key=lambda each: each.name)
    transforms = {each.name: each.load() for each in installed}
    references, schema = models_json_schema(
        [(model, "validation") for model in (Playbook, *transforms.values())], schema_generator=_Generator
    )
    definitions = schema["$defs"]
    for definition in definitions.values():
        _match_yaml_loader(definition)
    options = {name: references[model, "validation"] for name, model in transforms.items()}
    definitions["TableSettings"]["properties"]["transforms"]["items"] = {
        "type": "object",
        "properties": options | {FROM_FILE: _FROM_FILE},
        "additionalProperties": False,
        "minProperties": 1,
        "maxProperties": 1,
    }
    playbook = definitions.pop("Playbook")
    return {
        "$schema": _Generator.schema_dialect,
        **playbook,
        "title": "keyspaces-migrate playbook",
        "$defs": definitions | {"Variable": _VARIABLE},
    }


def _match_yaml_loader(schema: dict[str, Any]) -> None:
    """Adjusts a schema to what the loader accepts.

    Any scalar may be a variable, text may be written as a number, and a key may be left empty. Unknown keys are
    refused.
    """
    for inner in list(_subschemas(schema)):
        _match_yaml_loader(inner)
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    if schema.get("type") in ("object", "array"):
        if not schema.get("required"):
            schema["type"] = [schema["type"], "null"]
    elif schema.get("type") == "string" and not schema.keys() & {"enum", "const", "pattern"}:
        schema["type"] = ["string", "number"]
    elif "type" in schema and schema["type"] != "null":
        strict = {key: schema.pop(key) for key in list(schema) if key not in ("description", "default", "title")}
        schema["anyOf"] = [strict, {"$ref": "#/$defs/Variable"}]


def _subschemas(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield from schema.get("properties", {}).values()
    yield from schema.get("anyOf", ())
    yield from (schema[key] for key in ("items", "additionalProperties") if isinstance(schema.get(key), dict))
