"""Every way to ask for constrained output, as one of xgrammar's structural-tag formats."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from workbench.core.errors import RequestError
from workbench.core.values import Json
from workbench.parsing.formats.spec import Format, Writing
from workbench.protocol.request import ChatRequest, StructuredOutputs

# Unbounded, a small model can go on with whitespace for ever.
_MOST_WHITESPACE = 12


class Grammar(NamedTuple):
    field: str
    format: Json
    is_call: bool = False


def grammar_of(request: ChatRequest, spec: Format, added_ids: Mapping[str, int]) -> Grammar | None:
    """A forced call comes before a response format, which is about content."""
    if request.tool_choice == "required" or request.named_tool:
        if spec.writing is None:
            fix = "Name the model's call format, or use 'auto'."
            raise RequestError(
                f"tool_choice needs a format that can write calls, and none fits. {fix}",
                path="tool_choice",
            )
        return Grammar(
            "tool_choice", _Calls(spec, spec.writing, added_ids).of(request), is_call=True
        )
    asked = [Grammar(*each) for each in _asked(request)]
    if len(asked) > 1:
        raise RequestError(
            f"{asked[0].field} and {asked[1].field} both constrain the output. Give one.",
            path=asked[1].field,
        )
    return asked[0] if asked else None


def _asked(request: ChatRequest) -> Iterator[tuple[str, Json]]:
    given, outputs = (
        request.response_format,
        request.structured_outputs or StructuredOutputs.model_construct(),
    )
    if given and given.type in ("json_object", "json_schema"):
        schema = (
            given.json_schema["schema"]
            if given.type == "json_schema" and given.json_schema
            else {"type": "object"}
        )
        yield "response_format", _json(schema)
    elif given and given.type == "structural_tag":
        yield "response_format", _tag(given.model_dump(), "response_format")
    for field, schema in (
        ("structured_outputs.json", outputs.json_),
        ("guided_json", request.guided_json),
    ):
        if schema is not None:
            yield field, _json(_decoded(schema, field))
    for field, text in (
        ("structured_outputs.grammar", outputs.grammar),
        ("guided_grammar", request.guided_grammar),
    ):
        if text is not None:
            yield field, {"type": "grammar", "grammar": text}
    if outputs.json_object:
        yield "structured_outputs.json_object", _json({"type": "object"})
    if outputs.regex is not None:
        yield "structured_outputs.regex", {"type": "regex", "pattern": outputs.regex}
    if outputs.choice is not None:
        yield (
            "structured_outputs.choice",
            {"type": "or", "elements": [_text(each) for each in outputs.choice]},
        )
    if outputs.structural_tag is not None:
        field = "structured_outputs.structural_tag"
        yield field, _tag(_decoded(outputs.structural_tag, field), field)


def _decoded(value: Json | str, field: str) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise RequestError(f"{field} is not valid JSON: {error}.", path=field) from error


def _json(schema: Any, style: str = "json") -> Json:
    return {
        "type": "json_schema",
        "json_schema": schema,
        "style": style,
        "max_whitespace_cnt": _MOST_WHITESPACE,
    }


def _text(value: str) -> Json:
    return {"type": "const_string", "value": value}


def _sequence(*elements: Json) -> Json:
    return {"type": "sequence", "elements": list(elements)}


def _tag(given: Any, field: str) -> Json:
    try:
        if given.get("format"):
            return dict(given["format"])
        tags = [
            {
                "type": "tag",
                "begin": each["begin"],
                "content": _json(each.get("schema") or {}),
                "end": each["end"],
            }
            for each in given["structures"]
        ]
        return {"type": "triggered_tags", "triggers": given["triggers"], "tags": tags}
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        wanted = "either format, or triggers and structures with begin, schema and end"
        raise RequestError(f"{field}: a structural tag needs {wanted}.", path=field) from error


class _Calls:
    def __init__(self, spec: Format, writing: Writing, added_ids: Mapping[str, int]) -> None:
        self._writing = writing
        self._ids = {text: added_ids[text] for text in spec.markers.values() if text in added_ids}

    def of(self, request: ChatRequest) -> Json:
        writing, schemas = self._writing, request.tool_schemas
        names = [request.named_tool] if request.named_tool else list(schemas)
        call = {"type": "or", "elements": [self._call(name, schemas[name]) for name in names]}
        more = []
        if (
            writing.between is not None
            and not request.named_tool
            and request.parallel_tool_calls is not False
        ):
            more = [{"type": "star", "content": _sequence(*self._literal(writing.between), call)}]
        return _sequence(*self._literal(writing.before), call, *more, *self._literal(writing.after))

    def _call(self, name: str, schema: Json) -> Json:
        schema = {"type": "object", "properties": {}, **schema}
        style = self._writing.arguments
        arguments = self._keywords(schema) if style == "python" else [_json(schema, style)]
        begin = self._literal(self._writing.begin.replace("{name}", name))
        return _sequence(*begin, *arguments, *self._literal(self._writing.end))

    @staticmethod
    def _keywords(schema: Json) -> list[Json]:
        shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
        pairs = {
            key: _sequence(_text(f"{key}="), _json({**shared, **each}), _text(","))
            for key, each in schema["properties"].items()
        }
        required = schema.get("required", ())
        return [
            pair if key in required else {"type": "optional", "content": pair}
            for key, pair in pairs.items()
        ]

    def _literal(self, text: str) -> list[Json]:
        """A marker must come as its own token: spelled out, the parser would rightly take it for text."""
        parts = re.split(f"({'|'.join(map(re.escape, ['{index}', *self._ids]))})", text)
        special = {
            marker: {"type": "token", "token": token_id} for marker, token_id in self._ids.items()
        }
        special["{index}"] = {"type": "regex", "pattern": r"[0-9]{1,3}"}
        return [special.get(part) or _text(part) for part in parts if part]
