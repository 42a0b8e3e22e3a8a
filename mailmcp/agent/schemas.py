"""JSON schemas in the subset that every host accepts: no references, no nullable unions, no titles."""

from typing import Any, Literal

from pydantic import BaseModel


def plain_schema(model: type[BaseModel], mode: Literal["validation", "serialization"]) -> dict[str, Any]:
    schema = model.model_json_schema(mode=mode)
    plain = _flatten(schema, schema.get("$defs", {}))
    plain.pop("description", None)
    if mode == "validation" and "required" in schema:
        plain["required"] = schema["required"]
    return {"properties": {}, **plain}


def _flatten(node: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    node = {key: value for key, value in node.items() if key not in ("title", "$defs")}
    if "$ref" in node:
        target = _flatten(definitions[node.pop("$ref").rpartition("/")[2]], definitions)
        target.pop("description", None)
        return target | _flatten(node, definitions)
    if "anyOf" in node:
        # None stands for "left out", in arguments and in results.
        (only,) = [choice for choice in node.pop("anyOf") if choice.get("type") != "null"]
        return _flatten(only, definitions) | _flatten(node, definitions)
    if not isinstance(node.get("default"), int) or node["default"] is False:
        node.pop("default", None)
    if "items" in node:
        node["items"] = _flatten(node["items"], definitions)
    if "properties" in node:
        fields = node["properties"]
        node["properties"] = {name: _flatten(field, definitions) for name, field in fields.items()}
        if "required" in node:
            node["required"] = [name for name in node["required"] if "anyOf" not in fields[name]]
    return node
