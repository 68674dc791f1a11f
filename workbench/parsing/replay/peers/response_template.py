"""transformers' own parser, which a `response_template` drives."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING

from workbench.core.errors import WorkbenchError
from workbench.core.files import read_json
from workbench.core.hub import ModelFiles
from workbench.core.values import Json
from workbench.core.worker import loading
from workbench.parsing.replay.peers.interface import Parser

if TYPE_CHECKING:
    from transformers.utils.chat_parsing import ResponseParser

# A delta's field, by the name that a response template gives it.
_FIELDS = {
    "content": "content",
    "thinking": "reasoning",
    "reasoning": "reasoning",
    "reasoning_content": "reasoning",
}


def response_template_parser(source: str | Json, tools: list[Json] | None) -> Callable[[], Parser]:
    """A maker of parsers. `source` is the template itself, a JSON file, or a model that has one."""
    with loading():
        from transformers.utils.chat_parsing import ResponseParser

        template = _load_template(source)

    def make_parser() -> Parser:
        return _TransformersParser(ResponseParser(template, prefix="", tools=tools))

    try:
        make_parser()
    except (ValueError, TypeError) as error:
        raise WorkbenchError(f"The response_template is faulty: {error}") from error
    return make_parser


def _load_template(source: str | Json) -> Json:
    config: object
    if isinstance(source, dict):
        config = source
    elif source.endswith(".json"):
        config = read_json(source)
    else:
        config = ModelFiles(source).json("tokenizer_config.json")
    if isinstance(config, dict):
        template = config.get("response_template", config)
        if isinstance(template, dict) and "fields" in template:
            return template
    raise WorkbenchError(
        f"{source} has no response_template. Give a model that has one, or a JSON file."
    )


class _TransformersParser:
    """transformers' events as deltas. Text streams, and a call is sent whole when it closes."""

    def __init__(self, parser: "ResponseParser") -> None:
        self._parser = parser
        self._calls_sent = 0

    def feed(self, text: str, token_ids: list[int] | None) -> list[Json]:
        return self._deltas(self._parser.feed(text))

    def finish(self) -> list[Json]:
        _, events = self._parser.finalize()
        return self._deltas(events)

    def _deltas(self, events: list[Json]) -> list[Json]:
        deltas = []
        for event in events:
            if event["type"] == "region_chunk" and event["field"] in _FIELDS:
                deltas.append({_FIELDS[event["field"]]: event["text"]})
            elif event["type"] == "region_close" and event["field"] == "tool_calls":
                calls = event["value"]
                if not isinstance(calls, list):
                    calls = [calls]
                deltas += [self._call_delta(call) for call in calls]
        return deltas

    def _call_delta(self, call: Json) -> Json:
        function = call.get("function", call)
        arguments = json.dumps(function.get("arguments", {}), ensure_ascii=False)
        index = self._calls_sent
        self._calls_sent += 1
        whole = {"index": index, "function": {"name": function["name"], "arguments": arguments}}
        return {"tool_calls": [whole]}
