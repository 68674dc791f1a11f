"""Faults in the text of a trained answer: its think block, its calls, and how it parses back."""

import json
import re
from collections.abc import Callable, Container, Iterator

from workbench.auditing.reasoning import INTO_FIELD
from workbench.core.finding import Finding
from workbench.core.text import quote
from workbench.core.values import Json
from workbench.parsing.formats.load import shipped
from workbench.parsing.formats.spec import Format
from workbench.parsing.parse import parse
from workbench.protocol.response import Message
from workbench.templates.adapt import decode_arguments
from workbench.templates.capabilities import probe
from workbench.templates.chat import REASONING_FIELDS
from workbench.templates.recovery import RecoveredChat
from workbench.templates.template import Template

_USUAL_THINK_MARKERS = ("<think>", "</think>")
_USUAL_CALL_MARKERS = ("<tool_call>", "</tool_call>")
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_UNMARKED_CALL = re.compile(r"""\s*(?:\[?\{\s*["']name["']\s*:\s*["']|\[)(?P<name>[\w.-]+)["'(]""")
_BROKEN_CALL_CODES = (
    "truncated-call",
    "malformed-call",
    "recovered-call",
    "marker-leak",
    "unknown-tool",
    "invalid-arguments",
)


def text_of(message: Json) -> str:
    """A message's content, with its text parts joined."""
    content = message.get("content")
    if not isinstance(content, list):
        return content or ""
    texts = (part.get("text") if isinstance(part, dict) else part for part in content)
    return "".join(text for text in texts if isinstance(text, str))


def squeezed(text: str) -> str:
    """A text without its whitespace, which templates and parsers trim as they like."""
    return "".join(text.split())


class AnswerReader:
    """Reads answers as a server's parser would. `spec` is the template's format, if it has one."""

    def __init__(self, spec: Format | None) -> None:
        self.spec = spec or shipped()["think"]
        self.think_markers = _USUAL_THINK_MARKERS
        own = [self.spec.spellings[name] for name in self.spec.think_markers]
        if own and "think" in own[0].lower():
            self.think_markers = (own[0], own[1])
        self._think_pairs = list(dict.fromkeys((self.think_markers, _USUAL_THINK_MARKERS)))
        others = {*self.spec.think_markers, *_stops(self.spec)}
        self._call_markers = [
            text for name, text in self.spec.markers.items() if name not in others
        ]
        self._reads_calls = self.spec.name != "think"
        self._own_markers = own
        self.markers = (
            *own,
            *self.spec.markers.values(),
            *_USUAL_THINK_MARKERS,
            *_USUAL_CALL_MARKERS,
        )

    def think_markers_in(self, text: str) -> tuple[str, str] | None:
        """The model's markers of reasoning or else the usual ones, if a text uses either."""
        used = (pair for pair in self._think_pairs if pair[0] in text or pair[1] in text)
        return next(used, None)

    def reasoning_and_answer(self, message: Json) -> tuple[str, str]:
        """What a message thinks, in a field or in its content, and what it then says."""
        content = text_of(message)
        if (markers := self.think_markers_in(content)) and markers[1] in _CODE.sub("", content):
            thought, _, answer = content.partition(markers[1])
            return thought.replace(markers[0], "", 1), answer
        given = (message.get(name) for name in REASONING_FIELDS)
        return next((text for text in given if text and isinstance(text, str)), ""), content

    def faults_of_turns(
        self, chat: RecoveredChat, template: Template, trained: Container[int | None]
    ) -> Iterator[Finding]:
        """The faults in the `trained` answers of a chat that is only text. The last may be cut."""
        has_field = probe(template.program(tools=True)).reasoning
        for index, turn in enumerate(chat.turns):
            is_cut = turn is chat.turns[-1] and turn.stop_end == turn.words_end
            if turn.opener.role == "assistant" and index in trained and not is_cut:
                text = chat.messages[index]["content"]
                path = f"messages[{index}]"
                yield from self.think_faults(text, path, lambda: INTO_FIELD if has_field else None)
                yield from self.inline_call_faults(text, path, None)

    # Think blocks

    def think_faults(
        self, text: str, path: str, advice: Callable[[], str | None] = lambda: None
    ) -> Iterator[Finding]:
        """The first marker that is out of place in a turn's text, as it is trained.

        `advice` says where the reasoning belongs, unless that is in the content.
        """
        opening, closing = self.think_markers_in(text) or self.think_markers
        pattern = f"({re.escape(opening)}|{re.escape(closing)})"
        before, *rest = re.split(pattern, _CODE.sub("``", text))
        is_open = follows_empty_block = False
        for marker, after in zip(rest[::2], rest[1::2], strict=True):
            if marker == closing and not is_open and before.strip():
                cause = f"{path} closes reasoning with {closing}, but never opens it"
                if follows_empty_block:
                    cause = (
                        f"An empty think block is put before {quote(before.strip(), 30)} in "
                        f"{path}, so the {closing} after that closes nothing"
                    )
                fix = advice() or _fix(f"Begin its content with {opening}.", follows_empty_block)
                yield _finding("unopened-reasoning", f"{cause}. {fix}", path)
                return
            if marker == opening and closing not in text[text.rfind(opening) :]:
                break
            if marker == opening and (is_open or follows_empty_block):
                cause = f"{path} opens reasoning twice"
                if follows_empty_block:
                    cause = f"An empty think block is put before the one in {path}"
                fix = advice() or _fix("Leave one think block in it.", follows_empty_block)
                yield _finding("stray-marker", f"{cause}. {fix}", path)
                return
            follows_empty_block = marker == closing and not before.strip()
            is_open = marker == opening
            before = after
        if rest[-2:-1] == [opening]:
            message = (
                f"{path} opens {opening} and never closes it, so all of it is read as reasoning. "
                f"Put {closing} before its answer, or drop the row."
            )
            yield _finding("unclosed-reasoning", message, path)

    # Calls that are written in the content

    def inline_call_faults(self, text: str, path: str, tools: list[Json] | None) -> list[Finding]:
        """What a parser finds wrong with calls that a message spells out as text."""
        _, _, answer = text.rpartition(self.think_markers[1])
        spec = self._format_of_calls_in(_CODE.sub("", text))
        if spec is None and tools and self._begins_unmarked_call(answer, tools):
            spec = self.spec
        if spec is None:
            return []
        for found in parse([answer], spec, thinking=False, tools=tools).findings:
            code = found.code
            said = found.message.partition(". ")[0].rstrip(".")
            if code == "discarded-text":
                code = "malformed-call"
                said = f"a parser can't read {quote(answer[found.offset or 0 :], 40)}"
            if code in _BROKEN_CALL_CODES and not self._is_about_thought(found):
                message = f"{path} holds a call that is broken: {said}. Repair it, or drop the row."
                return [_finding(code, message, path)]
        return []

    def _format_of_calls_in(self, text: str) -> Format | None:
        if self._reads_calls and any(marker in text for marker in self._call_markers):
            return self.spec
        if any(marker in text for marker in _USUAL_CALL_MARKERS):
            return shipped()["qwen3_coder" if "<function=" in text else "hermes"]
        return None

    def _begins_unmarked_call(self, answer: str, tools: list[Json]) -> bool:
        """Whether the format writes calls as bare JSON or Python, and one of a tool begins so."""
        begun = _UNMARKED_CALL.match(answer)
        if begun is None or len(self.spec.states[self.spec.start].peek) <= 1:
            return False
        return any(tool.get("function", tool).get("name") == begun["name"] for tool in tools)

    def _is_about_thought(self, found: Finding) -> bool:
        return any(marker in found.message for marker in self.think_markers)

    # Parsing back

    def misreadings(
        self, output: str, message: Json, path: str, thinking: bool | None, tools: list[Json] | None
    ) -> Iterator[Finding]:
        """A finding if a server would make another message of what the model learns to write."""
        parsed = parse([output], self.spec, thinking=thinking, tools=tools).message
        difference = self._other_words(output, message, parsed)
        if difference is None and self._reads_calls and tools and message.get("tool_calls"):
            difference = _other_calls(message["tool_calls"], parsed)
        if difference is None:
            return
        advice = "Reword it without the format's markers, or drop the row."
        if message.get("tool_calls") and not any(mark in str(message) for mark in self.markers):
            advice = "Give values of the types in the tool's schema, or drop the row."
            if (words := squeezed(text_of(message))) and words in squeezed(parsed.reasoning or ""):
                advice = (
                    "The template writes text beside a call as reasoning. If it is that, move it "
                    "into reasoning_content, and else remove it."
                )
        if thinking and self.think_markers[1] not in output:
            advice = (
                f"The prompt opens reasoning. Begin the answer with some and "
                f"{self.think_markers[1]}, or turn thinking off in chat_template_kwargs."
            )
        text = (
            f"{path} does not parse back into its message, so a client would not get what the "
            f"row teaches: {difference}. {advice}"
        )
        yield Finding("misread-answer", "warning", text, "parser", path=path, subject="answer")

    def _other_words(self, output: str, message: Json, parsed: Message) -> str | None:
        """How the reasoning or the content comes back. What never was written is not asked for."""
        reasoning, answer = self.reasoning_and_answer(message)
        written = squeezed(output)
        has_inline_call = bool(parsed.tool_calls) and not message.get("tool_calls")
        parts = {"content": (answer, parsed.content), "reasoning": (reasoning, parsed.reasoning)}
        if has_inline_call or self._format_of_calls_in(answer):
            del parts["content"]
        if (markers := self.think_markers_in(output)) and markers[1] not in self._own_markers:
            del parts["reasoning"]  # The row teaches markers that are new to the model.
        for name, (said, read) in parts.items():
            if squeezed(said) in written and squeezed(said) not in squeezed(read or ""):
                got = quote(read, 40) if read else "nothing"
                return f"its {name}, {quote(said.strip(), 40)}, comes back as {got}"
        return None


def _stops(spec: Format) -> set[str]:
    """The names of the markers that only end the output."""
    moves = [move for state in spec.states.values() for move in state.on.items()]
    going_on = {name for name, move in moves if spec.states[move.to].text != "ended"}
    return {name for name, _ in moves} - going_on


def _fix(in_content: str, follows_empty_block: bool) -> str:
    """How to mend a think block. `in_content` does if the template adds none."""
    if follows_empty_block:
        return "Train with a template that writes this reasoning in place of the empty block."
    return in_content


def _other_calls(calls: list[Json], parsed: Message) -> str | None:
    read_calls = parsed.tool_calls or []
    if len(read_calls) != len(calls):
        return f"of its {len(calls)} call(s), {len(read_calls)} come back"
    for call, read in zip(calls, read_calls, strict=True):
        function = call.get("function", call)
        arguments = function.get("arguments") or {}
        if isinstance(arguments, str):
            arguments = decode_arguments(arguments)
        if read.function.name != function["name"]:
            return (
                f"its call of {quote(function['name'])} comes back as {quote(read.function.name)}"
            )
        if arguments is not None and decode_arguments(read.function.arguments) != arguments:
            given = json.dumps(arguments, ensure_ascii=False, default=str)
            return f"the arguments {quote(given)} come back as {quote(read.function.arguments)}"
    return None


def _finding(code: str, message: str, path: str) -> Finding:
    return Finding(code, "warning", message, "parser", path=path, blame="data", subject="answer")
