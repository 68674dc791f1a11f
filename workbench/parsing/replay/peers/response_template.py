"""transformers' own parser, which a `response_template` drives."""

import json
from collections.abc import Callable
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.files import read_json
from workbench.core.hub import ModelFiles
from workbench.core.values import Json

_FIELDS = {
    "content": "content",
    "thinking": "reasoning",
    "reasoning": "reasoning",
    "reasoning_content": "reasoning",
}


class _Adapter:
    """Text regions stream, and a call is sent whole when its region closes."""

    def __init__(self, parser: Any) -> None:
        self._parser, self._calls = parser, 0

    def feed(self, text: str, token_ids: Any) -> list[Json]:
        return self._deltas(self._parser.feed(text))

    def finish(self) -> list[Json]:
        return self._deltas(self._parser.finalize()[1])

    def _deltas(self, events: list[Json]) -> list[Json]:
        deltas = []
        for event in events:
            if event["type"] == "region_chunk" and event["field"] in _FIELDS:
                deltas.append({_FIELDS[event["field"]]: event["text"]})
            elif event["type"] == "region_close" and event["field"] == "tool_calls":
                values = event["value"] if isinstance(event["value"], list) else [event["value"]]
                deltas += [self._call(value.get("function", value)) for value in values]
        return deltas

    def _call(self, function: Json) -> Json:
        self._calls += 1
        arguments = json.dumps(function.get("arguments", {}), ensure_ascii=False)
        return {
            "tool_calls": [
                {
                    "index": self._calls - 1,
                    "function": {"name": function["name"], "arguments": arguments},
                }
            ]
        }


def response_template_parser(
    source: str | Json, tools: list[Json] | None
) -> Callable[[], _Adapter]:
    """`source` is the template itself, a JSON file, or a model that has one."""
    from transformers.utils.chat_parsing import ResponseParser

    if isinstance(source, str):
        config = (
            read_json(source)
            if source.endswith(".json")
            else ModelFiles(source).json("tokenizer_config.json")
        )
    else:
        config = source
    template = config.get("response_template", config) if isinstance(config, dict) else {}
    if "fields" not in template:
        raise WorkbenchError(
            f"{source} has no response_template. Give a model that has one, or a JSON file."
        )
    try:
        ResponseParser(template, prefix="", tools=tools)
    except (ValueError, TypeError) as error:
        raise WorkbenchError(f"The response_template is faulty: {error}") from error
    return lambda: _Adapter(ResponseParser(template, prefix="", tools=tools))
