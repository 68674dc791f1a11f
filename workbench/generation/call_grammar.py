"""The grammar of a forced tool call, as one of xgrammar's structural-tag formats."""

import json
import re
from collections.abc import Iterator, Mapping

from workbench.core.values import Json
from workbench.parsing.formats.compiler.literals import TAG
from workbench.parsing.formats.spec import Writing
from workbench.parsing.formats.syntax import fill
from workbench.parsing.readers.schema_types import types_of
from workbench.protocol.request import ChatRequest

# Unbounded, a small model can go on with whitespace for ever.
_MOST_WHITESPACE = 12
_FREE_SLOTS = {
    "{index}": r"[0-9]{1,3}",
    "{id}": r"[a-zA-Z0-9]{9}",  # Some templates refuse any other id, once it is in the history.
    "{any}": r"[a-zA-Z0-9_]{0,16}",
}


def json_grammar(schema: Json, style: str = "json") -> Json:
    """The grammar of the values that fit a JSON schema."""
    return {
        "type": "json_schema",
        "json_schema": schema,
        "style": style,
        "max_whitespace_cnt": _MOST_WHITESPACE,
    }


def text_grammar(value: str) -> Json:
    """The grammar of exactly this text."""
    return {"type": "const_string", "value": value}


def _sequence(*elements: Json) -> Json:
    return {"type": "sequence", "elements": list(elements) or [text_grammar("")]}


def _one_of(elements: list[Json]) -> Json:
    return {"type": "or", "elements": elements}


class CallGrammar:
    """The grammar of tool calls, as one output format writes them."""

    def __init__(self, writing: Writing, added_ids: Mapping[str, int]) -> None:
        self._writing = writing
        self._special: dict[str, Json] = {
            slot: {"type": "regex", "pattern": pattern} for slot, pattern in _FREE_SLOTS.items()
        }
        # A marker must come as its own token: spelled out, the parser would take it for text.
        texts = "\0".join(str(text) for text in writing.model_dump().values())
        for token in sorted(
            (token for token in added_ids if token in texts), key=len, reverse=True
        ):
            if token.strip():
                self._special[token] = {"type": "token", "token": added_ids[token]}

    def for_request(self, request: ChatRequest) -> Json:
        writing = self._writing
        schemas = request.tool_schemas
        names = [request.named_tool] if request.named_tool else list(schemas)
        call = _one_of([self._call(name, schemas[name]) for name in names])
        elements = [*self._literal(writing.before), call]
        allows_several = not request.named_tool and request.parallel_tool_calls is not False
        if allows_several and writing.between is not None:
            another = _sequence(*self._literal(writing.between), call)
            elements.append({"type": "star", "content": another})
        return _sequence(*elements, *self._literal(writing.after))

    def _call(self, name: str, schema: Json) -> Json:
        writing = self._writing
        schema = {"type": "object", "properties": {}, **schema}
        if writing.arguments == "python":
            arguments = list(self._each(schema, "{key}={json},"))
        elif writing.arguments == "parameters":
            arguments = list(self._each(schema, writing.parameter + writing.between_parameters))
        elif writing.arguments == "object":
            value = f"{writing.quote}{{value}}{writing.quote}" if writing.quote else "{json}"
            pairs = self._each(schema, f"{{key}}:{value},", for_others="{key}:{json},")
            arguments = [text_grammar("{"), *pairs, text_grammar("}")]
        else:
            arguments = [json_grammar(schema, writing.arguments)]
        begin, end = (self._literal(fill(text, name=name)) for text in (writing.begin, writing.end))
        return _sequence(*begin, *arguments, *end)

    def _each(self, schema: Json, pattern: str, for_others: str = "") -> Iterator[Json]:
        """A schema's properties, each in a pattern. `for_others` is for all but strings."""
        definitions: Json = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
        for key, own_schema in schema["properties"].items():
            own = {**definitions, **own_schema} if isinstance(own_schema, dict) else {}
            types = types_of([own_schema], schema)
            is_string = not types or "string" in types
            text = fill(
                pattern if is_string else for_others or pattern,
                key=key,
                is_string=json.dumps(is_string),
                type="string" if is_string else min(types - {"null"}, default="null"),
            )
            before, slot, after = re.split(r"(\{value\}|\{json\})", text, maxsplit=1)
            value = json_grammar(own)
            if slot == "{value}" and is_string:
                value = _raw_string(own, after)
            pair = _sequence(*self._literal(before), value, *self._literal(after))
            if key in schema.get("required", ()):
                yield pair
            else:
                yield {"type": "optional", "content": pair}

    def _literal(self, text: str) -> list[Json]:
        special = "|".join(map(re.escape, self._special))
        parts = re.split(f"({special})", text)
        return [self._special.get(part) or text_grammar(part) for part in parts if part]


def _raw_string(schema: Json, following: str) -> Json:
    """The grammar of a string without quotes, which the start of the following text ends."""
    options = [schema["const"]] if "const" in schema else schema.get("enum")
    if options:
        return _one_of([text_grammar(str(option)) for option in options])
    ending = re.match(rf"\s*({TAG}|\S+)", following)
    return {"type": "any_text", "excludes": [ending[1] if ending else following or "\n"]}
