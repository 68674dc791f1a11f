"""Parts of a tool's definition that never reach the prompt, though the tool does."""

from collections.abc import Iterator
from typing import NamedTuple

from workbench.core.finding import Finding, Severity
from workbench.core.text import listing
from workbench.templates.checks.evidence import Evidence
from workbench.templates.engine.cache import program_cache
from workbench.templates.engine.inputs import Fields
from workbench.templates.engine.program import Program
from workbench.templates.prober import TOOL, Prober

_CONSTRAINTS = (
    *("default", "format", "pattern", "minimum", "maximum", "exclusiveMinimum"),
    *("exclusiveMaximum", "minLength", "maxLength", "minItems", "maxItems"),
)
_INNER_SCHEMAS = ("items", "additionalProperties", "anyOf", "oneOf", "allOf", "prefixItems")
_DEFINITIONS = ("$defs", "definitions")
_IN_DESCRIPTION = "Say it in a description that the template writes, or write the schema as JSON"


class _SchemaLoss(NamedTuple):
    """What it means when one kind of field is dropped."""

    severity: Severity
    effect: str
    fix: str


# By the kind of field, which is the finding's subject.
_LOSSES = {
    "parameter": _SchemaLoss(
        "warning",
        "the model does not know what it may give",
        "Have the template write every parameter; if it skips only some, rename those",
    ),
    "nested parameter": _SchemaLoss(
        "warning",
        "the model does not know what the object holds",
        "Flatten the parameters, or write the schema as JSON",
    ),
    "description": _SchemaLoss(
        "warning",
        "the model does not know what it is for",
        "Say it in the system message, or write the schema as JSON",
    ),
    "enum": _SchemaLoss("warning", "the model does not know the allowed values", _IN_DESCRIPTION),
    "required": _SchemaLoss(
        "warning", "the model does not know what a call must have", _IN_DESCRIPTION
    ),
    "constraint": _SchemaLoss("info", "the model does not know of it", _IN_DESCRIPTION),
}

_Lost = tuple[str, str]
"""A kind of field, and the path of one that is dropped."""


def dropped_schema_fields(evidence: Evidence) -> Iterator[Finding]:
    """Parameters, descriptions, allowed values and constraints that the model is never told."""
    notes = evidence.rendering.run.notes
    if not evidence.chat.tools or ("json", "tools") in notes:
        return
    lost: dict[str, list[str]] = {}
    for tool in evidence.chat.tools:
        function = tool.get("function", tool) if isinstance(tool, Fields) else None
        if not isinstance(function, Fields) or tool._path not in evidence.shown:
            continue
        if ("json", tool._path) in notes or ("json", function._path) in notes:
            continue
        for kind, path in _lost_of_function(evidence, function):
            lost.setdefault(kind, []).append(path)
    for kind, paths in lost.items():
        loss = _LOSSES[kind]
        verb = "reaches" if len(paths) == 1 else "reach"
        yield Finding(
            "dropped-schema-field",
            loss.severity,
            f"{listing(paths, 3)} never {verb} the prompt, so {loss.effect}. {loss.fix}.",
            line=_line_near(evidence, paths[0]),
            path=paths[0],
            subject=kind,
        )


def _lost_of_function(evidence: Evidence, function: Fields) -> Iterator[_Lost]:
    if _is_lost(evidence, function, "description"):
        yield "description", f"{function._path}.description"
    schema = function.get("parameters")
    if not isinstance(schema, Fields) or ("json", schema._path) in evidence.rendering.run.notes:
        return
    yield from _lost_properties(evidence, schema, "parameter")
    yield from _lost_inside(evidence, schema)
    writes_parameters = schema._path in evidence.shown
    is_unseen = _is_lost(evidence, schema, "required")
    if writes_parameters and is_unseen and not _marks_required(evidence.program):
        yield "required", f"{schema._path}.required"


def _lost_properties(evidence: Evidence, schema: Fields, kind: str) -> Iterator[_Lost]:
    properties = schema.get("properties")
    if not isinstance(properties, Fields):
        return
    for name, inner in dict.items(properties):
        if inner is None:  # Parquet pads a schema with the parameters of other rows.
            continue
        path = f"{properties._path}.{name}"
        if path in evidence.shown or _is_key_written(evidence, properties, name):
            yield from _lost_of_schema(evidence, inner)
        else:
            yield kind, path


def _lost_of_schema(evidence: Evidence, schema: object) -> Iterator[_Lost]:
    """What is dropped of a parameter's schema. Types are left out: templates translate them."""
    if not isinstance(schema, Fields):
        return
    for key in ("description", "enum", *_CONSTRAINTS):
        if _is_lost(evidence, schema, key):
            yield "constraint" if key in _CONSTRAINTS else key, f"{schema._path}.{key}"
    yield from _lost_properties(evidence, schema, "nested parameter")
    yield from _lost_inside(evidence, schema)


def _lost_inside(evidence: Evidence, schema: Fields) -> Iterator[_Lost]:
    """What is dropped of the schemas that a schema holds, its properties aside."""
    for key, value in dict.items(schema):
        inner_schemas: list[object] = []
        if key in _DEFINITIONS and isinstance(value, dict):
            inner_schemas = list(dict.values(value))
        elif key in _INNER_SCHEMAS:
            inner_schemas = value if isinstance(value, list) else [value]
        for inner in inner_schemas:
            yield from _lost_of_schema(evidence, inner)


def _is_lost(evidence: Evidence, owner: Fields, key: str) -> bool:
    return _can_be_followed(owner.get(key)) and f"{owner._path}.{key}" not in evidence.shown


def _can_be_followed(value: object) -> bool:
    """Whether a value would show in the source map. Booleans and nulls have no origin."""
    if isinstance(value, list):
        return any(map(_can_be_followed, value))
    if isinstance(value, str):
        return bool(value.strip())
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_key_written(evidence: Evidence, owner: Fields, key: str) -> bool:
    """Whether a key is in the prompt. There it has the path of its object."""
    texts = [evidence.text_of(span) for span in evidence.spans_by_path.get(owner._path, ())]
    return any(text == key or f'"{key}"' in text or f"'{key}'" in text for text in texts)


@program_cache
def _marks_required(program: Program) -> bool:
    """Whether `required` changes the prompt, as where optional parameters get a `?`."""
    prober = Prober(program)
    function = TOOL["function"]
    optional = {**function, "parameters": {**function["parameters"], "required": []}}
    texts = set()
    for tool in (TOOL, {**TOOL, "function": optional}):
        rendering = prober.render([prober.message("user")], [tool], generation_prompt=True)
        if rendering is None:
            return True
        texts.add(rendering.text)
    return len(texts) > 1


def _line_near(evidence: Evidence, path: str) -> int:
    """The line that writes what is nearest to a field."""
    while path not in evidence.shown:
        path = path[: max(path.rfind("."), path.rfind("["))]
    inside = (path + ".", path + "[")
    for span in evidence.rendering.spans:
        if span.path and (span.path == path or span.path.startswith(inside)):
            return span.line
    return evidence.line_with("tools")
