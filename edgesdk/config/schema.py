"""The config's JSON Schema, for editors."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from edgesdk.config.section import ONE_OR_MANY
from edgesdk.config.settings import Config


class _Generator(GenerateJsonSchema):
    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        described = super().function_before_schema(schema)
        is_one_or_many = schema["function"]["function"] is ONE_OR_MANY.func
        return {"anyOf": [described["items"], described]} if is_one_or_many else described

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def config_schema() -> dict[str, Any]:
    schema = Config.model_json_schema(schema_generator=_Generator)
    for key, described in schema["properties"].items():
        # A section whose lines are all commented out reads as null.
        notes = {name: described.pop(name) for name in ("description", "default", "examples") if name in described}
        choices = described.get("anyOf", [described])
        schema["properties"][key] = {"anyOf": choices + [{"type": "null"}] * ({"type": "null"} not in choices), **notes}
    return {"$schema": _Generator.schema_dialect, **schema, "title": "edgesdk.yaml"}
