"""Every way to ask for constrained output, as one of xgrammar's structural-tag formats."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from workbench.core.errors import RequestError
from workbench.core.values import Json
from workbench.generation.call_grammar import CallGrammar, json_grammar, text_grammar
from workbench.parsing.formats.spec import Format
from workbench.protocol.request import ChatRequest, ResponseFormat, StructuredOutputs
from workbench.tokens.vocabulary import Vocabulary


@dataclass(frozen=True)
class OutputConstraint:
    """A grammar that the output must follow once its reasoning has ended."""

    field: str
    """The request field that asked for it."""
    grammar: Json
    is_call: bool
    output_format: Format
    thinking: bool | None
    """Whether the output starts in reasoning, or None if the prompt leaves that to the model."""
    may_think: bool


def constraint_of(
    request: ChatRequest,
    spec: Format,
    vocabulary: Vocabulary,
    thinking: bool | None,
    may_think: bool,
) -> OutputConstraint | None:
    """The constraint that a request puts on an output in this format."""
    requested = _requested_grammar(request, spec, vocabulary.added_ids)
    if requested is None:
        return None
    field, grammar = requested
    return OutputConstraint(
        field=field,
        grammar=grammar,
        is_call=forces_a_call(request),
        output_format=spec,
        thinking=thinking,
        may_think=may_think,
    )


def _requested_grammar(
    request: ChatRequest, spec: Format, added_ids: Mapping[str, int]
) -> tuple[str, Json] | None:
    """The field that constrains the output, and its grammar.

    A forced call comes before a response format, which is about content.
    """
    if forces_a_call(request):
        if spec.writing is None:
            raise RequestError(
                "tool_choice needs a format that can write calls, and none fits. "
                "Name the model's call format, or use 'auto'.",
                path="tool_choice",
            )
        return "tool_choice", CallGrammar(spec.writing, added_ids).for_request(request)
    asked = list(_content_grammars(request))
    if len(asked) > 1:
        (first, _), (second, _) = asked[:2]
        message = f"{first} and {second} both constrain the output. Give one."
        raise RequestError(message, path=second)
    return asked[0] if asked else None


def is_constrained(request: ChatRequest) -> bool:
    """Whether the request puts a grammar on its answer."""
    return forces_a_call(request) or any(_content_grammars(request))


def forces_a_call(request: ChatRequest) -> bool:
    """Whether `tool_choice` leaves the model no choice but to call a tool."""
    return request.tool_choice == "required" or bool(request.named_tool)


def banned_ids(request: ChatRequest, spec: Format, vocabulary: Vocabulary) -> frozenset[int]:
    """The tokens that would open a call, where `tool_choice` is "none"."""
    if request.tool_choice != "none" or not request.tools:
        return frozenset()
    return frozenset(
        vocabulary.added_ids[text]
        for name, text in spec.markers.items()
        if text in vocabulary.added_ids and spec.opens_call(name, spec.start)
    )


def _content_grammars(request: ChatRequest) -> Iterator[tuple[str, Json]]:
    if request.response_format and request.response_format.type != "text":
        yield "response_format", _response_format(request.response_format)
    if request.structured_outputs:
        for name, grammar in _structured_outputs(request.structured_outputs):
            yield f"structured_outputs.{name}", grammar
    if request.guided_json is not None:
        yield "guided_json", json_grammar(_decoded(request.guided_json, "guided_json"))
    if request.guided_grammar is not None:
        yield "guided_grammar", {"type": "grammar", "grammar": request.guided_grammar}


def _response_format(given: ResponseFormat) -> Json:
    if given.type == "structural_tag":
        return _structural_tag(given.model_dump(), "response_format")
    if given.type == "json_schema" and given.json_schema:
        return json_grammar(given.json_schema["schema"])
    return json_grammar({"type": "object"})


def _structured_outputs(given: StructuredOutputs) -> Iterator[tuple[str, Json]]:
    if given.json_ is not None:
        yield "json", json_grammar(_decoded(given.json_, "structured_outputs.json"))
    if given.grammar is not None:
        yield "grammar", {"type": "grammar", "grammar": given.grammar}
    if given.json_object:
        yield "json_object", json_grammar({"type": "object"})
    if given.regex is not None:
        yield "regex", {"type": "regex", "pattern": given.regex}
    if given.choice is not None:
        yield (
            "choice",
            {"type": "or", "elements": [text_grammar(option) for option in given.choice]},
        )
    if given.structural_tag is not None:
        field = "structured_outputs.structural_tag"
        yield "structural_tag", _structural_tag(_decoded(given.structural_tag, field), field)


def _decoded(value: Json | str, field: str) -> Json:
    if not isinstance(value, str):
        return value
    try:
        decoded: Json = json.loads(value)
    except ValueError as error:
        raise RequestError(f"{field} is not valid JSON: {error}.", path=field) from error
    return decoded


def _structural_tag(given: Json, field: str) -> Json:
    """Either form of a structural tag: a `format`, or the older triggers and structures."""
    try:
        if given.get("format"):
            return dict(given["format"])
        tags = [
            {
                "type": "tag",
                "begin": structure["begin"],
                "content": json_grammar(structure.get("schema") or {}),
                "end": structure["end"],
            }
            for structure in given["structures"]
        ]
        return {"type": "triggered_tags", "triggers": given["triggers"], "tags": tags}
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        wanted = "either format, or triggers and structures with begin, schema and end"
        raise RequestError(f"{field}: a structural tag needs {wanted}.", path=field) from error
