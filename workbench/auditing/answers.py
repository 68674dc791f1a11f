"""Faults in the text of a trained answer: its think block, its calls, and how it parses back."""

import json
import re
from collections.abc import Container, Iterator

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
        self._call_markers = [
            text for name, text in self.spec.markers.items() if name not in self.spec.think_markers
        ]
        self._reads_calls = self.spec.name != "think"
        self._own_markers = own
        self.markers = (*own, *self.think_markers, *self._call_markers, *_USUAL_CALL_MARKERS)

    def reasoning_and_answer(self, message: Json) -> tuple[str, str]:
        """What a message thinks, in a field or in its content, and what it then says."""
        opening, closing = self.think_markers
        content = text_of(message)
        thought, closed, answer = content.partition(closing)
        if closed and closing in _CODE.sub("", content):
            return thought.replace(opening, "", 1), answer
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
                yield from self.think_faults(text, path, has_field=has_field)
                yield from self.inline_call_faults(text, path, None)

    # Think blocks

    def think_faults(self, text: str, path: str, *, has_field: bool) -> Iterator[Finding]:
        """The first marker that is out of place in a turn's text, as it is trained.

        `has_field` says that the template writes a message's `reasoning_content`.
        """
        opening, closing = self.think_markers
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
                fix = _fix(f"Begin its content with {opening}.", has_field, follows_empty_block)
                yield _finding("unopened-reasoning", f"{cause}. {fix}", path)
                return
            if marker == opening and closing not in text[text.rfind(opening) :]:
                break
            if marker == opening and (is_open or follows_empty_block):
                cause = f"{path} opens reasoning twice"
                if follows_empty_block:
                    cause = f"An empty think block is put before the one in {path}"
                fix = _fix("Leave one think block in it.", has_field, follows_empty_block)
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
        spec = self._format_of_calls_in(_CODE.sub("", text))
        if spec is None:
            return []
        _, _, answer = text.rpartition(self.think_markers[1])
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
        if self.think_markers[1] in output and self.think_markers[1] not in self._own_markers:
            del parts["reasoning"]  # The row teaches markers that are new to the model.
        for name, (said, read) in parts.items():
            if squeezed(said) in written and squeezed(said) not in squeezed(read or ""):
                got = quote(read, 40) if read else "nothing"
                return f"its {name}, {quote(said.strip(), 40)}, comes back as {got}"
        return None


def _fix(in_content: str, has_field: bool, follows_empty_block: bool) -> str:
    """How to mend a think block. `in_content` does if the template neither reads nor adds one."""
    if has_field:
        return "Move the reasoning into reasoning_content, and leave only the answer in content."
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
