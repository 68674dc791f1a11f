"""What the shape of a served call's arguments says about who broke them."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from workbench.core.codes import Blame
from workbench.core.json_scanner import Scanner
from workbench.core.text import escape_half_characters, quote
from workbench.core.values import Json
from workbench.parsing.arguments import CallChecker, json_problem
from workbench.parsing.readers.schema_types import parameter_types, typed_json
from workbench.parsing.served.early_stop import suspected_stop
from workbench.parsing.served.markers import SeenMarker, closing_tag, find_markers, marker_stub
from workbench.parsing.served.received import Received
from workbench.parsing.served.symptom import ASK_FOR_RAW, REPORT, Symptom, call_field
from workbench.parsing.served.text_checks import spellings
from workbench.protocol.response import Function

_ENVELOPE_KEYS = ("arguments", "parameters")
_TRY_UNSTREAMED = "If the same request is right without streaming, it surely is. "
_PARSER_IS_LIKELY = (
    f"The server's parser is the likely cause. {_TRY_UNSTREAMED}"
    "The logprobs or the raw output show what the model wrote."
)
_EITHER = f"Either the model wrote them so, or the server's parser changed them. {ASK_FOR_RAW}"


class _Fault(NamedTuple):
    """Words that follow "The arguments of f", and the likely causes."""

    problem: str
    causes: str = _PARSER_IS_LIKELY
    blame: Blame | None = None


def check_arguments(
    function: Function, position: int, answer: Received, checker: CallChecker
) -> Symptom | None:
    """The one symptom that best explains what is wrong with a call's arguments."""
    name = function.name[:80]
    field = call_field(position)
    is_object = json_problem(function.arguments) is None
    is_last = position == len(answer.message.tool_calls) - 1
    if not is_object and is_last and answer.is_cut:
        return _cut_call(name, field, answer)

    if not is_object and is_last and answer.is_broken_off and _may_go_on(function.arguments):
        return None  # The finding for the stream's end says so.

    leaked = list(_leaked_markers(function.arguments, answer, is_object=is_object))
    if leaked:
        return _leak(leaked, name, field)

    schema = (answer.context.schemas or {}).get(function.name)
    if not is_object:
        fault = _syntax_fault(function.arguments, schema)
        is_unfinished = is_last and _may_go_on(function.arguments)
        if is_unfinished and (stop := suspected_stop(answer)):
            fault = _Fault(fault.problem, stop.causes, stop.blame)
    elif (finding := checker.check(function)) is None:
        return _check_values(function, field, answer, is_last=is_last)
    elif is_last and answer.is_cut and "required" in finding.message:
        return _cut_call(name, field, answer)
    elif finding.code == "unchecked-arguments":
        return Symptom(finding.code, "warning", finding.message, "", field, name, is_settled=True)
    else:
        problem = str(finding.subject).removeprefix(f"{name}: ")
        typical = _schema_fault(json.loads(function.arguments), schema or {})
        fault = typical or _Fault(problem, _EITHER)
    if fault.causes.startswith(_PARSER_IS_LIKELY) and answer.stream.is_unstreamed:
        fault = fault._replace(causes=fault.causes.replace(_TRY_UNSTREAMED, ""))
    problem = escape_half_characters(fault.problem)
    seen = f"The arguments of {name} {problem}."
    subject = f"{name}: {problem}"
    return Symptom("invalid-arguments", "error", seen, fault.causes, field, subject, fault.blame, 0)


def check_free_text(function: Function, position: int, answer: Received) -> Symptom | None:
    """The symptom of a `custom` call, whose input may be any text."""
    leaked = _stray_markers(function.arguments, answer)
    return _leak(leaked, function.name[:80], call_field(position)) if leaked else None


def _leak(markers: list[SeenMarker], name: str, field: str) -> Symptom:
    seen = f"{spellings(markers)} leaked into the arguments of {name}."
    causes = (
        "The server's parser is on, but read past the marker, or the model left out one "
        f"before it. {ASK_FOR_RAW}"
    )
    subject = f"{spellings(markers)} in the call to {name}"
    return Symptom("marker-leak", "error", seen, causes, field, subject, "server", 0)


def _cut_call(name: str, field: str, answer: Received) -> Symptom:
    limit = answer.limit
    seen = f"The output reached {limit.name} inside the call to {name}."
    subject = f"the arguments of {name}"
    return Symptom(
        "truncated-call", "error", seen, limit.advice, field, subject, limit.blame, 0, True
    )


def _syntax_fault(arguments: str, schema: Json | None) -> _Fault:
    """Why text is no JSON object."""
    text = arguments.strip()
    if text == "null":
        return _Fault("are null. Even a call without any should have {}")
    if not text:
        if schema is None:
            return _Fault("are empty. Even a call without any should have {}")
        if schema.get("properties"):
            return _Fault("are empty: its name arrived, and none of their text did")
        causes = "The server's parser is the likely cause. Until it is mended, read '' as {}."
        return _Fault("are empty, which is no JSON. With no parameters, they should be {}", causes)
    if text.startswith('"') and _decoded(text) is not None:
        return _Fault("are JSON text that was encoded a second time", _EITHER)
    if not text.startswith("{"):
        if text.endswith("}") and "{" not in text.partition('"')[0]:
            return _Fault(f"have lost their start: they begin {quote(text, 30)}")
        return _Fault(str(json_problem(text)), _EITHER)

    opening = re.match(r'\{\s*"[^"]+"\s*:', text)
    end = Scanner().scan(text, 0)
    if end > 0 and json_problem(text[:end]) is None:
        return _surplus_fault(text[:end], text[end:].lstrip(" \n,"))
    if opening and json_problem(text[text.rfind(opening[0]) :]) is None:
        return _Fault("begin again before they end, so a part of them was sent twice")
    if end < 0 and _is_start_of_json(text):
        return _Fault(
            f"have lost their tail: they end at {quote(text[-30:])}, with no sign of max_tokens",
            f"{_PARSER_IS_LIKELY} A stop string of the server's own can do it too.",
        )
    return _Fault(str(json_problem(text)), _EITHER)


def _surplus_fault(first: str, rest: str) -> _Fault:
    """What is wrong when more follows a whole object."""
    if not rest.startswith("{"):
        return _Fault(f"go on after their closing brace, with {quote(rest or ',', 30)}")
    if _decoded(first) == {} or _decoded(rest) == {}:
        return _Fault("are two objects, of which one is an empty {} that stood in for them")
    if _decoded(first) == _decoded(rest):
        return _Fault("are the same object twice: it was sent again, or two calls share one index")
    return _Fault("are several JSON objects in a row: two calls came under one index")


def _may_go_on(arguments: str) -> bool:
    return not arguments.strip() or _is_start_of_json(arguments)


def _is_start_of_json(text: str) -> bool:
    """Whether nothing is wrong with JSON text before its end."""
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        is_in_last_word = re.fullmatch(r"[\w.\\+-]*,?\s*", text[error.pos :]) is not None
        return error.msg.startswith("Unterminated") or is_in_last_word
    except (ValueError, RecursionError):
        pass
    return False


def _schema_fault(values: Json, schema: Json) -> _Fault | None:
    """The way of failing a schema that is typical of a parser, if the arguments have one."""
    if not values:
        causes = f"The server's parser often loses them all, but the model may have. {ASK_FOR_RAW}"
        return _Fault("are {}, although the tool requires some", causes)
    for key in _ENVELOPE_KEYS:
        if key in values and not parameter_types(schema, key):
            return _Fault(f"are wrapped in another object, under {key!r}", _EITHER)
    for key, value in values.items():
        types = parameter_types(schema, key)
        wanted = " or ".join(sorted(types))
        if isinstance(value, str) and types and "string" not in types:
            if not typed_json(value, types).startswith('"'):
                return _Fault(
                    f"have the string {quote(value)} for {quote(key)}, which was not converted "
                    f"to its type, {wanted}",
                    "In formats that write values as text, the server's parser gives them their "
                    "types, so it is the likely cause. In JSON formats the model quoted the value. "
                    f"{ASK_FOR_RAW}",
                )
        elif types == {"string"} and not isinstance(value, str):
            return _Fault(
                f"have {json.dumps(value)[:60]} for {quote(key)}, which should have stayed a string"
            )
    return None


def _check_values(
    function: Function, field: str, answer: Received, *, is_last: bool
) -> Symptom | None:
    """The symptom of arguments that fit their tool, but may not be what the model meant."""
    name = function.name[:80]
    for key, value in json.loads(function.arguments).items():
        if not isinstance(value, str):
            continue
        if re.fullmatch(r"\n[^\n]+\n", value):
            seen = f"{quote(key)} of {name} has a newline at each end: {quote(value)}."
            causes = "Those are probably the markup's, which the server's parser should remove."
            return Symptom("altered-output", "warning", seen, causes, field, name, None, 0)
        stub = marker_stub(value, answer.context)
        if len(stub) > 1 and stub[1] in "|｜/":
            seen = f"{quote(key)} of {name} ends in {quote(stub)}, the start of a marker."
            causes = f"The server's parser probably sent it before the marker was whole. {REPORT}"
            return Symptom("marker-leak", "warning", seen, causes, field, name, None, 0)
    if is_last and answer.choice.finish_reason == "length" and not _ends_in_text(answer):
        seen = f"{answer.limit.title} was reached in or after the call to {name}."
        causes = "Some servers close the JSON of a cut call, so it may not be whole. "
        causes += answer.limit.advice
        return Symptom("truncated-call", "warning", seen, causes, field, name, None, 0, True)
    return None


def _ends_in_text(answer: Received) -> bool:
    """Whether content came after the last part of a call, which was therefore whole."""
    deltas = [delta for delta in answer.choice.deltas if delta.content or delta.tool_calls]
    return not deltas[-1].tool_calls


def _leaked_markers(arguments: str, answer: Received, *, is_object: bool) -> Iterator[SeenMarker]:
    """The markers in arguments that are no data. A tool may well be given markup to write."""
    if not any(sign in arguments for sign in ("<", "[", "\\u")) and answer.context.format is None:
        return
    if not is_object:
        outside_strings = re.sub(r'"(?:[^"\\]|\\.)*+"', '""', arguments)
        yield from find_markers(outside_strings, answer.context)
        return
    for key, value in json.loads(arguments).items():
        yield from find_markers(key, answer.context)
        for text in _strings_in(value):
            yield from _stray_markers(text, answer)


def _strings_in(value: object) -> Iterator[str]:
    """Each string in a JSON value, at any depth."""
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict | list):
            waiting += item.values() if isinstance(item, dict) else item


def _stray_markers(value: str, answer: Received) -> list[SeenMarker]:
    """The markers in a string, if it runs on into the markup that should have ended it."""
    markers = find_markers(value, answer.context)
    opened = {closing_tag(tag) for tag in re.findall(r"<[\w:]+", value)} if markers else set()
    for marker in markers:
        if marker.text.startswith("</"):
            is_stray = marker.text.rstrip(">") not in opened
            is_attached = not value[: marker.start].endswith((" ", "`", "'", '"'))
            if is_stray and is_attached and (marker.is_own or _is_of_a_call(marker)):
                return markers[markers.index(marker) :]
        elif marker.is_unmistakable and closing_tag(marker.text) not in opened:
            before, after = value[: marker.start], value[marker.end :]
            is_at_end = not after.strip() and before.strip() and not before.endswith(" ")
            is_transcript = marker.role == "turn" and len(markers) > 1
            if is_at_end and value.count("<") <= 2 and not is_transcript:
                return [marker]
    return []


def _is_of_a_call(marker: SeenMarker) -> bool:
    return marker.is_unmistakable or bool(re.search("param|arg|function|invoke", marker.text))


def _decoded(text: str) -> Json | None:
    """The object that JSON text holds, also inside a string; or None."""
    try:
        value = json.loads(text)
        if isinstance(value, str):
            value = json.loads(value)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
