"""The checks that only a training example gets. Nothing trained may be lost or added in silence."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from workbench.auditing import conversation
from workbench.auditing.answers import AnswerReader, squeezed, text_of
from workbench.auditing.labels import LabelledSide
from workbench.auditing.padding import padded_paths, without_padding
from workbench.auditing.reasoning import advice_for_reasoning
from workbench.auditing.serving import ServingCheck, plain_prefix
from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.core.text import common_prefix, listing, quote
from workbench.core.values import Json
from workbench.parsing.arguments import NotChecked, schema_problem, unchecked
from workbench.parsing.formats.detect import thinking_of
from workbench.protocol.request import ChatRequest
from workbench.templates import masks
from workbench.templates.adapt import decode_arguments
from workbench.templates.capabilities import probe
from workbench.templates.chat import REASONING_FIELDS
from workbench.templates.recovery import recover
from workbench.templates.render import Prompt
from workbench.templates.template import Template
from workbench.tracing.run import Prepared
from workbench.tracing.template_work import unchecked_prompt

# With one of these, an answer that seems to be missing may be there under another name.
_MISNAMED_CODES = frozenset(("dropped-message", "dropped-field", "unknown-role"))
LOST_REASONING = ("dropped-field", "reasoning")
"""The identity of a stage's finding that a training row has with advice of its own."""
_MOST_SERVED_TURNS = 100  # Each renders the chat again, so the cost is quadratic.


class _TrainedTurn(NamedTuple):
    """A trained turn. The model writes from `start` to `end`, and its header begins earlier."""

    message: int
    header_start: int
    start: int
    end: int

    @property
    def path(self) -> str:
        return f"messages[{self.message}]"


@dataclass(frozen=True)
class SideCheck:
    """What would spoil training on one side of a row. `earlier` has its stages' findings.

    `served` is the template that a server would use, and `cut` the most tokens that are kept.
    """

    side: LabelledSide
    earlier: list[Finding]
    reader: AnswerReader
    served: Template
    cut: int | None

    def findings(self) -> list[Finding]:
        """The findings, which point into the row as it is written."""
        prepared = self.side.prepared
        found = list(_null_padding(prepared))
        if prepared.tokens is not None and self.side.part != "nothing":
            found += self._of_mask()
            found += self._of_plain_text() if self.side.side.is_plain else self._of_chat(found)
        if prepared.conversion is None:
            return found
        return list(map(prepared.conversion.as_sent, found))

    @property
    def _request(self) -> ChatRequest:
        return self.side.prepared.request

    @property
    def _prompt(self) -> Prompt:
        assert self.side.prepared.prompt is not None
        return self.side.prepared.prompt

    def _of_mask(self) -> Iterator[Finding]:
        if 1 not in self.side.mask:
            yield self._nothing_trained()
        elif self.cut is not None:
            yield from truncation(self.side.mask, self.cut)

    def _nothing_trained(self) -> Finding:
        causes = ("empty-mask", "unknown-role", "dropped-message")
        known = next((found for found in self.earlier if found.code in causes), None)
        if known is not None:
            return replace(known, severity="error")
        answers = [message for message in self._request.messages if message["role"] == "assistant"]
        text = "The row has no assistant turn, so it trains nothing. Add one."
        if answers and all(message.get("weight") == 0 for message in answers):
            text = "Every answer has weight 0, so the row trains nothing. Drop it."
        elif answers:
            text = "No token follows the row's prompt, so it trains nothing. Add a completion."
        return Finding("empty-mask", "error", text, "tokens", blame="data")

    def _of_plain_text(self) -> Iterator[Finding]:
        yield from _empty_answers(self._request)
        yield from plain_prefix(self.side)
        text = self._prompt.text
        if not any(marker in text for marker in self.reader.markers):
            return
        chat = recover(text, self.served)  # It may be one that is rendered already.
        first = 0 if self.side.part == "whole" else max(len(chat.turns) - 1, 0)
        faults = list(self.reader.faults_of_turns(chat, self.served, range(first, len(chat.turns))))
        if not chat.turns and self.side.part == "completion":
            prompt, completion = map(text_of, self._request.messages)
            opening, _ = self.reader.think_markers
            answer = opening + completion if prompt.rstrip().endswith(opening) else completion
            faults += self.reader.think_faults(answer, "completion")
            faults += self.reader.inline_call_faults(completion, "completion", None)
        for fault in faults:  # The row has no messages that a path could name.
            message = fault.message.replace(str(fault.path), "the answer", 1)
            yield replace(fault, path=None, message=message[0].upper() + message[1:])

    def _of_chat(self, found: list[Finding]) -> list[Finding]:
        messages = self._request.messages
        faults = [fault for fault in (*self.earlier, *found) if fault.severity != "info"]
        findings = list(conversation.repeated_roles(messages))
        if _MISNAMED_CODES.isdisjoint(fault.code for fault in faults):
            findings += _empty_answers(self._request)
            if 1 in self.side.mask:
                findings += conversation.unanswered_ending(messages)
        elif any(fault.code == "dropped-message" for fault in faults):
            findings = []  # The model sees another order than the row's.
        if self._request.tools:
            findings += _unfitting_calls(self._request)
        else:
            findings += conversation.undeclared_calls(messages)

        for answer in self._answers:
            findings += self._of_answer(answer)
        if any(fault.code == "dropped-message" for fault in faults):  # A server may keep it.
            return findings
        faulty_paths = [fault.path for fault in (*faults, *findings) if fault.path]
        return [*findings, *self._of_serving(faulty_paths)]

    @cached_property
    def _answers(self) -> list[_TrainedTurn]:
        """The assistant's turns of which any token is trained."""
        prompt = self._prompt
        assert self.side.prepared.tokens is not None
        offsets = self.side.prepared.tokens.offsets
        assistants = {index for index, role in enumerate(prompt.roles) if role == "assistant"}
        answers: dict[int, _TrainedTurn] = {}
        for turn in masks.turns(prompt.spans, assistants):
            start = min(turn.words_start, turn.words_end)
            end = turn.end
            for span_start, span_end in prompt.assistant_spans:
                if span_start < turn.end and span_end > turn.start:
                    start = min(start, max(span_start, turn.start))
                    end = min(span_end, max(turn.end, turn.next_start))
            first = bisect_right(offsets, start, key=itemgetter(1))
            after = bisect_left(offsets, end, key=itemgetter(0))
            if 1 in self.side.mask[first:after]:
                begun = answers.get(
                    turn.message, _TrainedTurn(turn.message, turn.start, start, end)
                )
                answers[turn.message] = begun._replace(end=end)
        return list(answers.values())

    def _of_answer(self, answer: _TrainedTurn) -> list[Finding]:
        """Faults of an answer's own text: reasoning that is lost, and markers that are wrong."""
        message = self._request.messages[answer.message]
        content = text_of(message)
        found = list(self._misplaced_markers(answer, content))
        reasoning, words = self.reader.reasoning_and_answer(message)
        if reasoning.strip():
            found += self._lost_reasoning(answer, reasoning)
            found += () if found else self._foreign_reasoning(answer, content, words)
            found += () if words.strip() else self._only_reasoning(answer)
        return found + self.reader.inline_call_faults(content, answer.path, self._request.tools)

    def _reasoning_advice(self, answer: _TrainedTurn) -> str:
        content = text_of(self._request.messages[answer.message])
        markers = self.reader.think_markers_in(content) or self.reader.think_markers
        template = self.side.prepared.template
        return advice_for_reasoning(self._request, template, answer.message, markers)

    @property
    def _reads_reasoning_field(self) -> bool:
        program = self.side.prepared.template.program(tools=bool(self._request.tools))
        return probe(program).reasoning

    def _misplaced_markers(self, answer: _TrainedTurn, content: str) -> Iterator[Finding]:
        markers = self.reader.think_markers_in(content)
        if markers is None:
            return
        text = self._prompt.text
        start = text.find(markers[0], answer.header_start, answer.start)  # The prompt's, perhaps.
        turn = text[answer.start if start < 0 else start : answer.end]

        def advice() -> str | None:
            return self._reasoning_advice(answer) if self._reads_reasoning_field else None

        yield from self.reader.think_faults(turn, answer.path, advice)

    def _lost_reasoning(self, answer: _TrainedTurn, reasoning: str) -> Iterator[Finding]:
        """What the template's checks only mention, or advise on untried, for a trained turn."""
        turn = self._prompt.text[answer.header_start : answer.end]
        fields = tuple(f"{answer.path}.{name}" for name in REASONING_FIELDS)
        if squeezed(reasoning) in squeezed(turn):
            return
        if any(span.path in fields for span in self._prompt.spans):
            return
        is_last = answer.message == len(self._request.messages) - 1
        if is_last and all(found.identity != LOST_REASONING for found in self.earlier):
            return
        yield Finding(
            "dropped-field",
            "warning",
            f"The template drops the reasoning of {answer.path}, {quote(reasoning.strip(), 40)}, "
            f"so that answer is trained without it. {self._reasoning_advice(answer)}",
            line=self._prompt.span_at(min(answer.start, len(self._prompt.text) - 1)).line,
            path=answer.path,
            blame="template",
            subject="reasoning" if is_last else "earlier reasoning",
        )

    def _foreign_reasoning(
        self, answer: _TrainedTurn, content: str, words: str
    ) -> Iterator[Finding]:
        """A finding if the content has a think block, but the model thinks in other markers."""
        markers = self.reader.think_markers_in(content)
        if markers is None or words == content or not self._reads_reasoning_field:
            return
        if markers[1] in self.served.program(tools=bool(self._request.tools)).source:
            return
        text = (
            f"{answer.path} thinks in {markers[0]}, which is not how this model marks reasoning, "
            f"so a client would get it as content. {self._reasoning_advice(answer)}"
        )
        yield Finding("misread-answer", "warning", text, "parser", path=answer.path, blame="data")

    def _only_reasoning(self, answer: _TrainedTurn) -> Iterator[Finding]:
        own, *later = self._request.messages[answer.message : answer.message + 2]
        if own.get("tool_calls") or any(message["role"] == "assistant" for message in later):
            return
        text = (
            f"{answer.path} is only reasoning, so it teaches the model to stop without an answer. "
            "Add the answer, or drop the row."
        )
        yield Finding("empty-answer", "warning", text, "request", path=answer.path)

    def _of_serving(self, faulty_paths: list[str]) -> Iterator[Finding]:
        """The first answer that a server would ask for otherwise, and any that it would misread."""
        serving = ServingCheck(self.side.prepared, self.served)
        answers = self._answers
        if len(answers) > _MOST_SERVED_TURNS:
            answers = answers[: _MOST_SERVED_TURNS // 2] + answers[-_MOST_SERVED_TURNS // 2 :]
        for answer in answers:
            asking = serving.prompt_for(answer.message)
            if asking is None:
                continue
            difference = serving.difference(answer.message, asking)
            if difference is not None:
                yield difference
                if difference.severity == "info":  # The row may have a fault of its own besides.
                    trained = self.side.prepared.template
                    yield from replace(self, served=trained)._of_serving(faulty_paths)
                return
            if not any(path.startswith(answer.path) for path in faulty_paths):
                yield from self._misreadings(answer, asking)

    def _misreadings(self, answer: _TrainedTurn, asking: Prompt) -> Iterator[Finding]:
        output = self._prompt.text[len(asking.text) : answer.end].rstrip()
        program = self.served.program(tools=bool(self._request.tools))
        for ending in (*self.served.stop_tokens, masks.frame_of(program).terminator):
            output = output.removesuffix(ending)
        thinking = thinking_of(asking, self._request, self.reader.spec)
        message = self._request.messages[answer.message]
        return self.reader.misreadings(output, message, answer.path, thinking, self._request.tools)


def truncation(mask: list[int], max_length: int) -> Iterator[Finding]:
    """A finding if trained tokens are cut. It has no blame: the row or the limit may be wrong."""
    lost = sum(mask[max_length:])
    if not lost:
        return
    cut = f"Cutting {len(mask):,} tokens to {max_length:,}"
    advice = "Raise the length, or drop the row."
    if lost == sum(mask):
        text = f"{cut} loses all {lost:,} trained ones, so the row trains nothing. {advice}"
        yield Finding("truncated-answer", "error", text, "tokens", token=max_length)
    else:
        text = f"{cut} loses {lost:,} of the {sum(mask):,} trained ones. {advice}"
        yield Finding("truncated-answer", "warning", text, "tokens", token=max_length)


def _null_padding(prepared: Prepared) -> Iterator[Finding]:
    """A finding if nulls that a table may have added change the text, as a second render shows."""
    request = prepared.request
    paths = padded_paths(request.messages, request.tools)
    if not paths:
        return
    messages, tools = without_padding(request.messages, request.tools)
    mended = request.model_copy(update={"messages": messages, "tools": tools})
    try:
        text = unchecked_prompt(mended, prepared.template, adapt=bool(prepared.conversion)).text
    except WorkbenchError:
        return
    effect = "the template fails on the row"
    offset = None
    if prepared.prompt is not None:
        if prepared.prompt.text == text:
            return
        offset = min(common_prefix(prepared.prompt.text, text), len(prepared.prompt.text) - 1)
        effect = f"the row's text gains {quote(prepared.prompt.text[offset:], 30)}"
    message = (
        f"With a null at {listing(paths, 2)}, {effect}. Parquet and datasets pad each object "
        "with the keys of other rows. Remove the nulls, as the repair null-padding does, and keep "
        "the data as JSON. If a null is meant, allow it in the tool's schema."
    )
    yield Finding("null-padding", "warning", message, "request", path=paths[0], offset=offset)


def _empty_answers(request: ChatRequest) -> Iterator[Finding]:
    for index, message in enumerate(request.messages):
        if message["role"] == "assistant" and not _says_something(message):
            path = f"messages[{index}]"
            text = (
                f"{path} is empty, so it teaches the model to say nothing. "
                "Fill it, or drop the row."
            )
            yield Finding("empty-answer", "warning", text, "request", path=path)


def _says_something(message: Json) -> bool:
    """Whether any field but the role is neither empty nor blank."""
    for key, value in message.items():
        is_blank = isinstance(value, str) and value.isspace()
        if key not in ("role", "weight") and value and not is_blank:
            return True
    return False


def _unfitting_calls(request: ChatRequest) -> Iterator[Finding]:
    """Calls that don't fit the row's own tools."""
    schemas = request.tool_schemas
    if not schemas:
        return
    messages = request.messages
    if padded_paths(messages, request.tools):  # That is a fault of its own.
        messages, tools = without_padding(messages, request.tools)
        schemas = request.model_copy(update={"tools": tools}).tool_schemas or {}
    for index, message in enumerate(messages):
        for position, call in enumerate(message.get("tool_calls") or ()):
            path = f"messages[{index}].tool_calls[{position}]"
            yield from _check_call(call.get("function", call), schemas, path)


def _check_call(function: Json, schemas: dict[str, Json], path: str) -> Iterator[Finding]:
    name = function["name"]
    if name not in schemas:
        text = f"{path} calls {quote(name)}, which is not among the row's tools. Add it."
        yield Finding("unknown-tool", "warning", text, "request", path=path, blame="data")
        return
    arguments = _arguments_of(function)
    if arguments is None:  # The template's checks report arguments that are no object.
        return
    try:
        problem = schema_problem(arguments, schemas[name])
    except NotChecked as reason:
        yield unchecked(name[:80], reason, "request", path=path)
        return
    if problem:
        text = f"The arguments of {path} {problem}. Repair the call."
        yield Finding("invalid-arguments", "warning", text, "request", path=path, blame="data")


def _arguments_of(function: Json) -> Json | None:
    arguments = function.get("arguments")
    if isinstance(arguments, dict):
        return arguments
    return decode_arguments(str(arguments or ""))
