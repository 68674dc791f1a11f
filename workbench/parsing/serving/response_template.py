"""transformers' `response_template` for a model, checked by transformers' own parser."""

import json
import re
from collections.abc import Iterator, Sequence
from copy import deepcopy
from importlib import resources
from typing import NamedTuple

from workbench.core.values import Json
from workbench.core.worker import loading
from workbench.parsing.formats.compiler.literals import is_markup
from workbench.parsing.formats.inference.examine import examine
from workbench.parsing.formats.spec import Format
from workbench.parsing.serving.answers import ServedAnswer, ServedAnswers
from workbench.parsing.serving.fields import fields_of
from workbench.protocol.response import Function, Message, ToolCall
from workbench.templates.prober import stand_in_tokens
from workbench.templates.template import Template


class WrittenResponseTemplate(NamedTuple):
    """A `response_template`, with what transformers misreads by it. Or none, and the reason."""

    template: Json | None
    note: str = ""


def response_template_for(
    chat_template: Template, spec: Format, answers: ServedAnswers
) -> WrittenResponseTemplate:
    """The best `response_template` with which transformers reads a chat template's sample."""
    program = chat_template.program(tools=True)
    stand_ins = stand_in_tokens(program)
    stops = _real_stops(answers.stops, stand_ins, chat_template)
    # Only what follows a special token is sure to be in a real prompt.
    any_stand_in = "|".join(map(re.escape, stand_ins.values()))
    anchors = [re.split(any_stand_in, anchor)[-1] for anchor in answers.start_anchors()]
    anchors = list(dict.fromkeys(anchor for anchor in anchors if anchor.strip()))
    if not answers.all:
        return WrittenResponseTemplate(None, "The template writes no answer to check one on.")
    if not anchors:
        note = "The prompt ends with no text of its own, which transformers needs as an anchor."
        return WrittenResponseTemplate(None, note)

    specs = [spec]
    if spec.syntax is not None:
        # A shipped format may read several syntaxes. Inference gives the one of this template.
        specs += filter(None, [examine(program, uses_shipped=False).format])
    trials = []
    note = "The format is a state machine of its own, with no syntax to write one from."
    anchor = anchors[0] if len(anchors) == 1 else anchors
    for fields in _candidates(specs, stops):
        template = {"defaults": {"role": "assistant"}, "start_anchor": anchor, "fields": fields}
        faults = {answer.name: _fault(template, answer, stops) for answer in answers.all}
        first_fault = faults[answers.all[0].name]
        if first_fault is None:
            trials.append(([name for name, fault in faults.items() if fault], template))
        else:
            note = f"With the nearest that one can express, transformers' parser {first_fault}."
    if not trials:
        return WrittenResponseTemplate(None, note)
    misread, template = min(trials, key=lambda trial: len(trial[0]))
    notes = []
    if misread:
        notes.append(f"With it, transformers misreads: {', '.join(misread)}.")
    if "eos_token" in program.variables and "eos_token" not in chat_template.special_tokens:
        notes.append("A template's file does not name eos_token, so cut that from an output first.")
    return WrittenResponseTemplate(deepcopy(template), " ".join(notes))


def _real_stops(stops: list[str], stand_ins: dict[str, str], chat_template: Template) -> list[str]:
    """The markers that end the model's turn, with its own tokens in place of the stand-ins."""
    real = {text: chat_template.special_tokens.get(name, "") for name, text in stand_ins.items()}
    stops = [real.get(stop, stop) for stop in (*stops, *chat_template.stop_tokens)]
    return list(dict.fromkeys(filter(is_markup, stops)))


def _candidates(specs: Sequence[Format], stops: Sequence[str]) -> Iterator[Json]:
    for spec in specs:
        if spec.syntax is not None:
            yield from fields_of(spec.syntax, stops)
            continue
        # A shipped state machine has its fields written out.
        for file in (resources.files(__package__) / "fields_by_format").iterdir():
            if file.name == f"{spec.name}.json":
                yield json.loads(file.read_text("utf-8"))


def _fault(template: Json, answer: ServedAnswer, stops: Sequence[str]) -> str | None:
    """What transformers does wrong with an answer: whole, with a stop token, or streamed."""
    with loading():
        from transformers.utils.chat_parsing import ResponseParser

    prompt = f"The anchor must cut this off.{answer.prompt_end}"
    for chunks in ([answer.text], [answer.text, *stops[:1]], list(answer.text)):
        try:
            parser = ResponseParser(template, prefix=prompt, tools=answer.tools)
            for chunk in chunks:
                parser.feed(chunk)
            message = message_of(parser.finalize()[0])
        except (ValueError, KeyError, TypeError) as error:
            return f"fails: {str(error).splitlines()[0].rstrip('.')}"
        if not answer.is_read_as(message):
            return "makes another message of the sample"
    return None


def message_of(parsed: Json) -> Message:
    """What transformers' parser returns, as one of our messages."""
    calls = []
    for call in parsed.get("tool_calls", []):
        arguments = json.dumps(call["function"]["arguments"])
        function = Function(name=call["function"]["name"], arguments=arguments)
        calls.append(ToolCall(id="", function=function))
    return Message(
        content=parsed.get("content"), reasoning=parsed.get("reasoning_content"), tool_calls=calls
    )
