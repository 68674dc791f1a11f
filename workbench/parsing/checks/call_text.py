"""Faults in the text of a call that a reader overlooks, and that a server's parser may not.

They are looked for afterwards, so that streaming pays nothing for them.
"""

import json
import re
from collections.abc import Iterator

from workbench.core.text import quote
from workbench.parsing.checks.evidence import OutputEvidence
from workbench.parsing.checks.structure import Recovery
from workbench.parsing.checks.unfinished import swallowed_markers
from workbench.parsing.formats.roles import marker_needed
from workbench.parsing.sink import Call

_WRITTEN_ARGUMENTS_KEY = re.compile(r'"(?P<key>[^"]+)":\s*$')
_STRING_OR_BRACKET = re.compile(
    r"""'''.*?'''|\"\"\".*?\"\"\"|'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[()\[\]{}]""", re.DOTALL
)
_CLOSING_BRACKET = {"(": ")", "[": "]", "{": "}"}
_KEY = re.compile(r"""\s*["']?(?P<key>[\w.-]+)""")


def reader_recoveries(
    evidence: OutputEvidence, call: Call, previous: Call | None
) -> Iterator[Recovery]:
    """What is wrong with a call that has a name and was read to its end."""
    moves = evidence.moves_between(call.start, call.end - 1)
    meanings = {evidence.meaning(move.target) for move in moves}
    meanings.add(evidence.meaning(evidence.state_at(call.start)))
    fault = None
    if "json_calls" in meanings:
        fault = _object_fault(evidence, call) or _list_fault(evidence, call, previous)
    elif "python_calls" in meanings:
        fault = _bracket_fault(evidence.text[call.start : call.end].lstrip(" \t\r\n[,"))
    elif "object" in meanings:
        fault = _literal_fault(evidence, call)
    elif "value" in meanings:
        fault = _value_fault(evidence, call)
    if fault is not None:
        yield Recovery(call.start, f"in the call to {call.name}, {fault}")


def _object_fault(evidence: OutputEvidence, call: Call) -> str | None:
    """How a call's JSON object differs from what the format writes."""
    start = evidence.text.find("{", call.start, call.end)
    try:
        pairs = json.loads(evidence.text[start : call.end], object_pairs_hook=tuple)
    except (ValueError, RecursionError) as error:
        return f"the object is not valid JSON ({getattr(error, 'msg', error)})"
    fields = dict(pairs)
    if len(fields) < len(pairs):
        return "a key stands twice, and we take the first value"
    spec = evidence.format
    state = spec.states[evidence.state_at(call.start)]
    written = _WRITTEN_ARGUMENTS_KEY.search(spec.writing.begin) if spec.writing else None
    if state.keys.name_is_key or (spec.writing and not written):
        return None
    if isinstance(fields.get(state.keys.wrapper), tuple):
        fields = dict(fields[state.keys.wrapper])

    keys = [written["key"] if written else state.keys.arguments]
    if state.may_end or not written:  # Servers read a call that has no end marker under either.
        keys += ["arguments", "parameters"]
    key = next((key for key in keys if key in fields), None)
    if key is None:
        calls = spec.syntax.calls if spec.syntax else None
        if calls is not None and calls.arguments_are_optional:
            return None
        return f'there is no key "{keys[0]}"'
    if isinstance(fields[key], str):
        return f'"{key}" is a string, not an object'
    if fields[key] is None:
        return f'"{key}" is null, not an object'
    return None


def _list_fault(evidence: OutputEvidence, call: Call, previous: Call | None) -> str | None:
    """How the call stands among others, where the format would write it otherwise."""
    writing = evidence.format.writing
    if writing is None or writing.between is None:
        return None
    start = evidence.text.find("{", call.start, call.end)
    lead = evidence.text[call.start : start]
    written_lead = writing.begin.partition("{")[0].strip()
    if previous is not None and previous.end == call.start:
        if writing.between.strip() == "," and "," not in lead:
            return "no comma parts it from the call before"
        if written_lead:
            return "the object shares its markers with the call before"
    elif "[" in lead and "[" not in writing.before + written_lead:
        return "the object is in a list"
    elif previous is None and writing.before.rstrip().endswith("["):
        is_listed = evidence.text[:start].rstrip().endswith("[")
        return None if is_listed else "the object is not in a list"
    return None


def _bracket_fault(source: str) -> str | None:
    """The first bracket that closes one of another kind. The reader takes any for any."""
    expected = []
    for token in _STRING_OR_BRACKET.findall(source):
        if token in _CLOSING_BRACKET:
            expected.append(_CLOSING_BRACKET[token])
        elif len(token) == 1 and expected and token != (wanted := expected.pop()):
            return f"{token} stands in place of {wanted}"
    return None


def _literal_fault(evidence: OutputEvidence, call: Call) -> str | None:
    """What is wrong outside the marker-quoted strings of an object."""
    moves = evidence.moves_between(call.start, call.end)
    ends = [move.offset for move in moves[1:]] + [call.end]
    spec = evidence.format
    parts = []
    quote_marker = None
    for move, end in zip(moves, ends, strict=True):
        state = spec.states[str(move.target)]
        if state.text == "object":
            spelling = spec.markers.get(str(move.marker), "")
            parts.append(evidence.text[move.offset : end].removeprefix(spelling))
            quotes = [name for name, on in state.on.items() if evidence.meaning(on.to) == "string"]
            quote_marker = spec.spellings[quotes[0]] if quotes else None
    source = "".join(parts)
    if quote_marker and (found := re.search(r"""[:\[,]\s*(["'])[^"']*\1\s*[,\]}]""", source)):
        return f"a string is quoted with {found[1]} in place of {quote_marker}"
    return _bracket_fault(source)


def _value_fault(evidence: OutputEvidence, call: Call) -> str | None:
    """A value that holds the start of another of the tool's parameters, so it was never closed."""
    spec = evidence.format
    for offset, marker in swallowed_markers(evidence, call):
        state = evidence.state_at(offset)
        if evidence.meaning(state) != "value" or not _opens_key(evidence, marker):
            continue
        key = _KEY.match(evidence.text, offset + len(spec.markers[marker]), call.end)
        needed = marker_needed(spec, state, marker)
        if key is not None and needed and _may_be_parameter(evidence, call, key["key"]):
            return (
                f"a value holds the parameter {quote(key['key'])}. Unless that is meant as text, "
                f"{needed.strip()} is missing before it"
            )
    return None


def _opens_key(evidence: OutputEvidence, marker: str) -> bool:
    moves = [state.on[marker] for state in evidence.format.states.values() if marker in state.on]
    return any(evidence.meaning(move.to) == "key" for move in moves)


def _may_be_parameter(evidence: OutputEvidence, call: Call, key: str) -> bool:
    """Whether the call lacks a parameter of this name, and its tool may have one."""
    if key in json.loads(evidence.arguments_of(call)):
        return False
    if evidence.schemas is None:
        return True
    properties = evidence.schemas.get(call.name, {}).get("properties")
    return isinstance(properties, dict) and key in properties
