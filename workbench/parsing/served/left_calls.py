"""A call that reached the client as text: which format reads it, and why the server may not."""

import json
import re
from dataclasses import dataclass, replace

from workbench.core.codes import Blame
from workbench.core.finding import Finding, Severity
from workbench.core.text import listing, quote
from workbench.parsing.arguments import json_problem
from workbench.parsing.formats.from_output import detect_from_output, parse_text
from workbench.parsing.formats.load import load_format
from workbench.parsing.formats.spec import Format
from workbench.parsing.recorder import Parse
from workbench.parsing.served.advice import tool_parser_flags
from workbench.parsing.served.context import AnswerContext
from workbench.parsing.served.early_stop import suspected_stop
from workbench.parsing.served.markers import FieldMarkers, SeenMarker, find_markers, marker_stub
from workbench.parsing.served.prose import is_in_code
from workbench.parsing.served.received import Received
from workbench.parsing.served.symptom import ASK_FOR_RAW, Symptom
from workbench.parsing.served.unmarked_calls import CallInText, calls_in_text
from workbench.protocol.response import ToolCall

# Findings of a parse that say nothing about the syntax of its calls.
_NOT_ABOUT_CALLS = ("marker-leak", "unopened-reasoning", "unchecked-arguments", "unknown-tool")
_JSON_SETTINGS = ("response_format", "guided_json", "structured_outputs", "format")
_PYTHON_CALLS = re.compile(r"\s*\[[\w.]+\(\w+=.*\)\]\s*", re.DOTALL)
_BARE_LIST = re.compile(r'\s*\[\s*\{\s*"name"')
_BEGINS_AS_CALL = re.compile(r'\s*+\[?\s*+\{\s*"name"\s*:\s*"[a-z]')
_CUT_NAME = re.compile(r'\s*+\[?\s*+\{\s*"name"\s*:\s*"([\w.-]+)')
_BEGINS_CALL_MARKER = re.compile(r"(?i)tool|func")
_WORDS = re.compile(r"[^\W\d_]{2,}\W+[^\W\d_]{2,}|[\u3040-\u9fff]{4}")


@dataclass(frozen=True)
class LeftCall:
    """The calls in one field, from the start of the first to the end of the last."""

    name: str | None
    start: int
    end: int
    markers: list[SeenMarker]
    format: Format | None
    """The format that reads it, if one does."""
    is_closed: bool
    fault: Finding | None
    """What that format finds wrong with its syntax."""
    missing_opener: str | None = None
    """The marker that the format needs before it."""

    @property
    def title(self) -> str:
        return "call" if self.name is None else f"call to {self.name[:80]}"

    @property
    def code(self) -> str:
        return "marker-leak" if self.markers else "call-in-content"

    def describe(self, field: str, adjective: str = "") -> str:
        """The sentences that say what came, and which format reads it."""
        spellings = listing(list(dict.fromkeys(marker.text for marker in self.markers)))
        markup = f"with {spellings}" if spellings else "with no markers"
        seen = f"A {adjective}{self.title} was left in {field}, {markup}."
        if self.format is None:
            return f"{seen} No known format reads it."
        if self.missing_opener is not None:
            return f"{seen} It is in the format {self.format.name}, without {self.missing_opener}."
        return f"{seen} The format {self.format.name} reads it."


def find_left_call(text: str, markers: FieldMarkers, context: AnswerContext) -> LeftCall | None:
    """The calls in content or reasoning, by a format's markers or else by a tool's name."""
    markup = sorted([*markers.leaked, *markers.foreign], key=lambda marker: marker.start)
    markup = [marker for marker in markup if marker.role in ("call_open", "other")]
    by_name = list(calls_in_text(text, context.schemas))
    if not by_name and context.schemas and _BEGINS_AS_CALL.match(text) and not _wants_json(context):
        by_name = list(calls_in_text(text, None))  # The model may have made the name up.
    if by_name:  # Beside a tool's name, markers that could be there by chance are not.
        inside = _markers_between(by_name[0].start, by_name[-1].end, text, context)
        markup = sorted({*markup, *inside}, key=lambda marker: marker.start)
    may_be_python = context.schemas is None and _PYTHON_CALLS.fullmatch(text) is not None
    if not markup and not by_name and not may_be_python:
        return _arguments_alone(text, context)
    if by_name and (unopened := _unopened_call(by_name[0], markup, text, context)):
        return unopened
    spec, parse = _reading(text, context)
    calls = parse.message.tool_calls
    openers = [marker for marker in markup if marker.role == "call_open"]
    faults = [
        finding
        for finding in parse.findings
        if finding.severity != "info" and finding.code not in _NOT_ABOUT_CALLS
    ]
    is_unclosed = any(finding.code == "truncated-call" for finding in faults)
    is_same_call = bool(markup or not by_name) or by_name[0].name in _names(calls)
    # A format that was only guessed, and that drops a part of the call, is not this call's.
    is_misread = spec is not context.format and any(
        finding.code == "discarded-text" for finding in faults
    )
    if calls and not is_misread and is_same_call:
        start, end = _span_of_calls(parse)
        start = min([start, *(marker.start for marker in openers)])
        name = calls[0].function.name
        own = [marker for marker in markup if marker.start >= start]
        own = own or _markers_between(start, end, text, context)  # They may be in a code block.
        return LeftCall(name, start, end, own, spec, not is_unclosed, next(iter(faults), None))
    if by_name:
        first, last = by_name[0], by_name[-1]
        start = min([first.start, *(marker.start for marker in openers)])
        end = max([last.end, *(marker.end for marker in markup)])
        reader = None if markup else _reader_of_call_alone(first, text, context)
        return LeftCall(first.name, start, end, markup, reader, last.is_closed, None)
    if openers and markup[-1].role == "call_open":
        return LeftCall(None, openers[0].start, len(text), markup, None, False, None)
    return None


def call_in_content(call: LeftCall, answer: Received) -> Symptom | None:
    """The symptom of a call in content. None leaves its markers to be reported as a leak."""
    if answer.is_cut and not call.is_closed:
        return _cut_in_content(call.title, call.start, answer)
    if call.name is None:
        return None
    severity = _severity(call, answer)
    adjective = "whole " if call.is_closed and call.fault is None else ""
    seen = call.describe("content", adjective)
    causes, blame = _causes(call, answer)
    if severity == "info":
        causes = "It stands amid prose, so it is probably an example."
        blame = None
    subject = f"a {call.title} in content"
    return Symptom(call.code, severity, seen, causes, "content", subject, blame, call.start)


def call_in_reasoning(call: LeftCall, answer: Received) -> Symptom | None:
    """The symptom of a call that ends the reasoning. A draft that more thought follows is none."""
    if answer.is_cut or call.name is None:
        return None
    has_answer = bool(answer.content.strip() or answer.message.tool_calls)
    if has_answer and not call.markers:
        return None
    if answer.message.tool_calls and (not call.is_closed or is_draft(call, answer)):
        return None
    if not call.markers and _has_words(answer.reasoning[call.end :], answer.context):
        return None
    causes = (
        "Either the model began the call without closing its reasoning, or the reasoning parser "
        f"missed the close and so the tool parser never saw the call. {ASK_FOR_RAW}"
    )
    severity: Severity = "warning" if has_answer else "error"
    subject = f"a {call.title} in reasoning"
    seen = call.describe("reasoning")
    return Symptom(
        "call-in-reasoning", severity, seen, causes, "reasoning", subject, None, call.start
    )


def is_draft(call: LeftCall, answer: Received) -> bool:
    """Whether the model only thought about a call: it then made it, or its reasoning goes on."""
    if not call.is_closed:
        return False
    has_more_thought = _has_words(answer.reasoning[call.end :], answer.context)
    return has_more_thought or not _differs_from_parsed(call, answer.reasoning, answer)


def part_of_call_in_content(answer: Received) -> Symptom | None:
    """The symptom of content that has no call with a name, but its start or its arguments."""
    if not answer.is_cut or not answer.context.schemas:
        return _arguments_in_content(answer)
    text = answer.content.rstrip()
    stub = marker_stub(text, answer.context)
    if _BEGINS_CALL_MARKER.search(stub):
        return _cut_in_content("call", len(text) - len(stub), answer)
    cut_name = _CUT_NAME.fullmatch(text)
    if cut_name and any(name.startswith(cut_name[1]) for name in answer.context.schemas):
        return _cut_in_content("call", 0, answer)
    return None


def _cut_in_content(title: str, start: int, answer: Received) -> Symptom:
    limit = answer.limit
    seen = f"{limit.title} cut a {title} short, and its start came as content."
    causes = (
        f"Servers send a call that is not whole as text. {limit.advice} Suspect the "
        "parser only if the whole call comes as text too."
    )
    subject = f"a cut {title}"
    return Symptom(
        "truncated-call", "error", seen, causes, "content", subject, limit.blame, start, True
    )


def _causes(call: LeftCall, answer: Received) -> tuple[str, Blame | None]:
    """Why the server may have left a call as text, and who is then at fault."""
    context = answer.context
    parsed_names = {parsed.function.name for parsed in answer.message.tool_calls}
    if context.schemas == {}:
        return "The request declares no tools, and servers then parse no calls. Add them.", "client"
    if context.setting("tool_choice") == "none":
        return (
            "tool_choice is 'none', so the server parses no calls, yet the model wrote one. "
            "Leave the tools out of such a request."
        ), None
    if parsed_names:
        if call.name in parsed_names and not _differs_from_parsed(call, answer.content, answer):
            return (
                "It also arrived as a call, so the server's parser is on, and leaked the text "
                "that it read. Report it to the server's makers, or upgrade."
            ), "server"
        if call.fault is None and call.is_closed:
            return (
                "Another call arrived, so the server's parser is on, and failed on this one. "
                "Try the request without streaming, and report it to the server's makers."
            ), "server"
    if call.missing_opener is not None:
        return (
            "Either the server's tool parser is the wrong one, and took the marker but not the "
            f"call ({tool_parser_flags(call.format)}), or the model left it out. {ASK_FOR_RAW}"
        ), None
    if not call.is_closed and answer.is_broken_off:
        return _causes_of_a_sound_call(call, answer)
    if not call.is_closed and (stop := suspected_stop(answer)):
        return f"It is never closed. {stop.causes}", stop.blame
    if not call.is_closed:
        return (
            "It is never closed, though max_tokens was not reached. Either the model or a stop "
            f"string ended it early, or the server's parser lost its end. {ASK_FOR_RAW}"
        ), None
    if call.fault is not None:
        return (
            f"But it is malformed: {_first_sentence(call.fault.message)} Either the model wrote "
            "it so, and the server's parser gave up on it, or the server dropped a part of it. "
            f"{ASK_FOR_RAW}"
        ), None
    if context.schemas is not None and call.name not in context.schemas:
        return (
            f"{quote(call.name or '')} is not among the tools, and some parsers leave such a call "
            "as text. If calls to the tools come as text too, the parser is off or is the wrong "
            f"one: {tool_parser_flags(call.format)}."
        ), None
    return _causes_of_a_sound_call(call, answer)


def _causes_of_a_sound_call(call: LeftCall, answer: Received) -> tuple[str, Blame | None]:
    own = answer.context.format
    if own is not None and own is not call.format and _writes_calls(own):
        return (
            f"It is not in {own.name}, the format that was named, so no parser for that format "
            "takes it. Either the model strayed from its syntax, as under another model's "
            "template, or the server dropped the markers as special tokens, or the format is "
            f"not this model's. {ASK_FOR_RAW}"
        ), None
    flags = tool_parser_flags(call.format)
    if not call.markers and (own is None or own is not call.format):
        causes = (
            "If this is the model's own syntax, the server's tool parser is off or is the wrong "
            f"one: {flags}. If its template has markers around a call, then either the model left "
            f"them out or the server dropped them as special tokens. {ASK_FOR_RAW}"
        )
        if _has_words(answer.content[: call.start], answer.context):
            causes = f"Text stands before it, which some parsers do not allow. {causes}"
        return causes, None
    if call.format is None and call.is_closed:
        return (
            "Either the model strayed from its syntax, and the server's parser gave up on it, or "
            f"that parser is off or is the wrong one: {flags}. If other calls arrive, it is on. "
            "`workbench format` shows the syntax of the model's template."
        ), None
    causes = (
        "The server's tool parser is off, is the wrong one, or failed on this call. If no call "
        f"ever arrives, it is off or wrong: {flags}. If others do, or this one does without "
        "streaming, it failed: report that to the server's makers."
    )
    if answer.reasoning.strip():
        causes = f"Reasoning was parsed, but another parser does that. {causes}"
    return causes, "server"


def _severity(call: LeftCall, answer: Received) -> Severity:
    """An error for what is surely a call, and a note for what an explanation encloses."""
    text = answer.content
    before = text[: call.start]
    after = text[call.end :]
    has_words_before = _has_words(before, answer.context)
    is_fenced = before.endswith("`") or is_in_code(text, call.start)
    if has_words_before and _has_words(after, answer.context):
        is_in_sentence = not before.endswith("\n") and re.match(r"\S* [a-z]", after)
        if is_fenced or (is_in_sentence and not call.markers):
            return "info"
    if is_fenced and (has_words_before or _has_words(after, answer.context)):
        return "warning"
    is_a_tool = call.name in (answer.context.schemas or {})
    return "error" if call.markers or is_a_tool else "warning"


def _reading(text: str, context: AnswerContext) -> tuple[Format, Parse]:
    """The text's parse in the user's format if that finds a call, and else in the likeliest."""
    if context.format is not None:
        parse = parse_text(text, context.format, None)
        if parse.message.tool_calls:
            return context.format, parse
    spec = context.detected or detect_from_output(text)
    if _BARE_LIST.match(text):  # Detection takes it for text, but a tool's name is in it here.
        spec = load_format("xlam")
    return spec, parse_text(text, spec, None)


def _unopened_call(
    call: CallInText, markup: list[SeenMarker], text: str, context: AnswerContext
) -> LeftCall | None:
    """A call that has only its closing tag. The rest alone may look like another format's."""
    if len(markup) != 1 or not markup[0].text.startswith("</") or markup[0].start < call.end:
        return None
    closer = markup[0]
    opener = closer.text.replace("/", "", 1)
    whole = opener + text[call.start : closer.end]
    spec, parse = _reading(whole, replace(context, detected=None))
    if opener not in spec.markers.values() or call.name not in _names(parse.message.tool_calls):
        return None
    return LeftCall(call.name, call.start, closer.end, markup, spec, True, None, opener)


def _reader_of_call_alone(call: CallInText, text: str, context: AnswerContext) -> Format | None:
    """The format that would read a call, were it not for the text before it."""
    if context.format is not None or not call.start:
        return None
    spec, parse = _reading(text[call.start :], context)
    is_sound = all(finding.severity == "info" for finding in parse.findings)
    return spec if is_sound and call.name in _names(parse.message.tool_calls) else None


def _markers_between(start: int, end: int, text: str, context: AnswerContext) -> list[SeenMarker]:
    markers = find_markers(text, context)
    return [marker for marker in markers if start <= marker.start < end and marker.role != "turn"]


def _names(calls: list[ToolCall]) -> list[str]:
    return [call.function.name for call in calls]


def _span_of_calls(parse: Parse) -> tuple[int, int]:
    """From the end of the text before the first call, to the start of the text after the last."""
    parts = [segment for segment in parse.segments if segment.kind in ("name", "arguments")]
    if not parts:
        return 0, len(parse.text)
    texts = [segment for segment in parse.segments if segment.kind in ("content", "reasoning")]
    start = max((text.end for text in texts if text.end <= parts[0].start), default=0)
    following = (text.start for text in texts if text.start >= parts[-1].end)
    return start, min(following, default=len(parse.text))


def _arguments_alone(text: str, context: AnswerContext) -> LeftCall | None:
    """A forced call. Servers constrain the output to its arguments, and add the name themselves."""
    name = context.request.named_tool if context.request else None
    if name is None or not text.lstrip().startswith("{"):
        return None
    return LeftCall(name, 0, len(text), [], None, text.rstrip().endswith("}"), None)


def _arguments_in_content(answer: Received) -> Symptom | None:
    """The symptom of content that is only a JSON object, and has just one tool's parameters."""
    context = answer.context
    if (
        _wants_json(context)
        or answer.message.tool_calls
        or json_problem(answer.content) is not None
    ):
        return None
    keys = json.loads(answer.content).keys()
    for name, schema in (context.schemas or {}).items():
        properties = schema.get("properties")
        if keys and isinstance(properties, dict) and keys <= properties.keys():
            seen = f"content is only what may be the arguments of a call to {name[:80]}."
            causes = (
                "Unless you asked for such JSON, either the server dropped the call's header, "
                f"with its name, or the model left it out. {ASK_FOR_RAW}"
            )
            subject = f"the arguments of {name[:80]} in content"
            return Symptom("call-in-content", "warning", seen, causes, "content", subject, None, 0)
    return None


def _wants_json(context: AnswerContext) -> bool:
    return any(map(context.setting, _JSON_SETTINGS))


def _differs_from_parsed(call: LeftCall, text: str, answer: Received) -> bool:
    """Whether the text's calls are others than those parsed, as the words in them show."""
    words = set(re.findall(r"\w+", text[call.start : call.end]))
    return not any(
        set(re.findall(r"\w+", re.sub(r"\\.\w*", " ", parsed.function.arguments))) <= words
        for parsed in answer.message.tool_calls
        if parsed.function.name == call.name
    )


def _has_words(text: str, context: AnswerContext) -> bool:
    """Whether there is prose among a text's markers."""
    sample = text[:400]
    for marker in find_markers(sample, context):
        sample = sample.replace(marker.text, "")
    return _WORDS.search(sample) is not None


def _writes_calls(spec: Format) -> bool:
    outside_calls = ("reasoning", "content", "ended", "discard")
    return any(state.text not in outside_calls for state in spec.states.values())


def _first_sentence(message: str) -> str:
    sentence = re.split(r"(?<=\.) (?=[A-Z])", message)[0].rpartition("malformed: ")[2]
    return sentence[0].lower() + sentence[1:]
