"""A syntax as the `fields` of transformers' `response_template`.

A field is a region between two patterns, with a parser for its text. There are two ways to write
calls so: one region that is all JSON or all Python, or a region for each call's arguments, whose
patterns capture the name.
"""

import re
from collections.abc import Iterator, Sequence

from workbench.core.values import Json
from workbench.parsing.formats.compiler.literals import is_markup
from workbench.parsing.formats.compiler.whole_calls import WholeCalls, whole_calls
from workbench.parsing.formats.syntax import CallSyntax, Parts, ReasoningSyntax, Syntax

_SLOTS = {
    "name": r"[\w.\-]+",
    "id": r"[\w.:\-]+",
    "index": r"\d+",
    "any": r"[^\n]*?",
    "key": r"[^\n<>]+?",
    "type": r"\w+",
    "is_string": r"\w+",
    "value": ".*?",
    "json": ".*?",
}
_CAPTURED = ("name", "id", "key", "type", "is_string", "value")
_NAME_IN_ID = rf"(?P<id>(?:functions\.)?(?P<name>{_SLOTS['name']}):\d+)"

_TEXT = {"name": "text", "args": {"strip": False}}
_JSON = {"name": "json", "args": {"allow_non_json": True}}
_QUOTED = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_NESTED = rf"(?P<nested>[\[{{](?:{_QUOTED}|(?&nested)|[^\[\]{{}}\"'])*+[\]}}])"
_KEYWORD_ARGUMENTS = {
    "tag_pattern": (
        r"(?P<key>\w+)\s*=\s*(?=(?:[\[{]+(?='))?(?P<kind>True|False|'|))"
        rf"(?P<value>{_QUOTED}|{_NESTED}|[^,\s]+)"
    ),
    "value_parser": {"name": "json"},
    "value_parser_by": {
        "group": "kind",
        "parsers": {
            "True": {"name": "bool"},
            "False": {"name": "bool"},
            "'": {"name": "json", "args": {"string_delims": [["'", "'"]]}},
        },
    },
}


def fields_of(syntax: Syntax, stops: Sequence[str]) -> Iterator[Json]:
    """Each way to describe a syntax, the plainest first. `stops` may end an output."""
    stops = [*stops, *syntax.content.stops]
    fields: Json = {}
    if syntax.reasoning is not None:
        fields["reasoning_content"] = _reasoning(syntax.reasoning)
    content = _content(syntax, stops)
    calls = syntax.calls
    if calls is None:
        yield {**fields, "content": content}
        return
    whole = whole_calls(calls)
    region = whole and _whole_region(whole, stops)
    if region:
        yield {**fields, "tool_calls": region, "content": content}
    yield {**fields, "tool_calls": _arguments_region(calls, stops), "content": content}


def _reasoning(reasoning: ReasoningSyntax) -> Json:
    opening = reasoning.open.strip()
    opens = {"open": [opening + reasoning.label, opening] if reasoning.label else opening}
    return {**opens, "close": reasoning.close.strip(), "content": "text"}


def _content(syntax: Syntax, stops: list[str]) -> Json:
    """The field for all other text. A marker closes it, and what follows is joined to it."""
    content = syntax.content
    markers = [text.strip() for text in (content.open, content.close, *content.ignore, *stops)]
    if syntax.reasoning is not None:
        markers.append(syntax.reasoning.close.strip())  # A prompt turns thinking off with it alone.
    markers = list(dict.fromkeys(filter(None, markers)))
    field: Json = {"content": "text", "repeats": True, "join": ""}
    calls = syntax.calls
    if calls is not None and calls.addressee:
        header = rf"(?:^|{_fixed(calls.between or '')}){re.escape(calls.addressee)}\n"
        field["close_pattern"] = "|".join([header, *map(re.escape, markers)])
    elif markers:
        field["close"] = markers
    return field


def _whole_region(whole: WholeCalls, stops: list[str]) -> Json | None:
    """Calls that a JSON parser or a Python parser takes whole, if markers stand around them."""
    frame = whole.frame
    keys = whole.state.get("keys", {})
    is_list = whole.first_char == "["
    is_python = whole.state["text"] == "python_calls"
    opening = frame.head.strip()
    closing = frame.tail.strip()
    if keys.get("name_is_key") or any(text.strip() for text in (frame.before, frame.after)):
        return None
    if frame.between.strip() or not (is_list or (is_markup(opening) and is_markup(closing))):
        return None

    if is_markup(opening):
        region: Json = {"open": opening}
    elif is_python:
        region = {"open_pattern": rf"{_fixed(opening)}\s*(?=\[{_SLOTS['name']}\()"}
    else:
        region = {"open_pattern": rf"{_fixed(opening)}\s*(?=\[\s*\{{)"}
    if is_markup(closing):
        region["close"] = closing
    elif closing:
        region["close_pattern"] = _fixed(closing) + _before_end(stops)
    elif stops:
        region["close"] = stops

    path = "" if is_list else "content."
    if "wrapper" in keys:
        path += keys["wrapper"] + "."
    name = f"{{{path}{keys.get('name', 'name')}}}"
    arguments = f"{{{path}{keys.get('arguments', 'arguments')}}}"
    region["content"] = "python-call-list" if is_python else "json"
    region["transform_each" if is_list else "repeats"] = True
    region["transform"] = _call(name, arguments)
    if "id" in keys and "wrapper" not in keys and not is_list:
        region["transform"]["id"] = f"{{{path}{keys['id']}}}"
    return region


def _arguments_region(calls: CallSyntax, stops: list[str]) -> Json:
    """One call's arguments, between patterns that take all of its other text."""
    head, _, tail = calls.call.partition(f"{{{calls.style}}}")
    captured: set[str] = set()
    has_name = "{name}" in calls.call
    opening = _pattern(head.strip(), captured, has_name=has_name)
    closing = _pattern(tail.strip(), captured, has_name=has_name)
    if calls.style in ("json", "object"):
        opening += r"\s*(?=\{)"
    before = _fixed(calls.before.strip())
    between = _fixed((calls.between or "").strip())
    after = _fixed(calls.after.strip())
    next_call = re.sub(r"\(\?P<\w+>", "(?:", opening)

    leads = [rf"{lead}\s*" for lead in (before, between) if lead]
    if calls.addressee is not None:
        leads.append("^")
    if head.lstrip().startswith("{name}") and leads:
        # A name alone could be prose. The last call's pattern has looked ahead to this one.
        if not between and calls.between is not None:
            leads.append(rf"(?<={closing}\s*)")
        opening = f"(?:{'|'.join(leads)}){opening}"
    elif leads:
        opening = f"(?:{'|'.join(leads)})?{opening}"

    # In a stream, a pattern that can end early does. So each way on is spelled out.
    ways_on = [rf"\s*(?={between}\s*{next_call})"]
    if after:
        ways_on.append(rf"\s*{after}" + ("" if is_markup(calls.after) else _before_end(stops)))
    if closing:
        ways_on.append(_before_end(stops))
    else:
        ways_on += (f"(?={re.escape(stop)})" for stop in stops)
    if after or not is_markup(tail):
        closing += f"(?:{'|'.join(ways_on)})"

    transform = _call("{name}", "{content}")
    if "id" in captured:
        transform["id"] = "{id}"
    return {
        "open_pattern": opening,
        "close_pattern": closing,
        "repeats": True,
        **_arguments_parser(calls),
        "transform": transform,
    }


def _arguments_parser(calls: CallSyntax) -> Json:
    if calls.style == "json":
        return {"content": "json"}
    if calls.style == "python":
        return {"content": "xml-inline", "content_args": _KEYWORD_ARGUMENTS}
    if calls.style == "object":
        quotes = [calls.quote or "'"] * 2
        return {
            "content": "json",
            "content_args": {"unquoted_keys": True, "string_delims": [quotes]},
        }

    slots = Parts.of(calls.parameter).slots
    options: Json = {"tag_pattern": _parameter_pattern(calls)}
    options["value_parser"] = _JSON if "json" in slots else _TEXT
    for slot, string in (("is_string", "true"), ("type", "string")):
        if slot in slots and "json" not in slots:
            options["value_parser"] = _JSON
            options["value_parser_by"] = {"group": slot, "parsers": {string: _TEXT}}
    return {"content": "xml-inline", "content_args": options}


def _parameter_pattern(calls: CallSyntax) -> str:
    """One parameter. Whitespace beside its value must be exact, or it would be the value's."""
    lead, _, rest = calls.parameter.replace("{json}", "{value}").partition("{value}")
    captured: set[str] = set()
    opening = _pattern(lead.strip(), captured) + _padding(lead[len(lead.rstrip()) :])
    closing = _padding(rest[: len(rest) - len(rest.lstrip())]) + _pattern(rest.strip(), captured)
    if not rest.strip():
        separator = re.escape(rest + calls.between_parameters)
        following = re.sub(r"\(\?P<\w+>", "(?:", opening)
        closing = rf"(?:{separator}(?={following})|\s*\Z)"
    value = "(?P<value>.*?)"
    if calls.verbatim:
        begin, end = map(re.escape, calls.verbatim)
        value = f"(?:{begin}{value}{end}|{value})"
    if lead.lstrip().startswith("{key}"):
        opening = r"(?=\w)" + opening
    return opening + value + closing


def _pattern(text: str, captured: set[str], *, has_name: bool = True) -> str:
    """A regular expression for text with slots. Each slot is captured once, and noted."""
    texts, slots = Parts.of(text)
    pattern = _fixed(texts[0])
    for slot, following in zip(slots, texts[1:], strict=True):
        if slot == "id" and not has_name:
            pattern += _NAME_IN_ID
        elif slot in _CAPTURED and slot not in captured:
            pattern += f"(?P<{slot}>{_SLOTS[slot]})"
        elif slot == "key":
            pattern += "(?P=key)"
        else:
            pattern += _SLOTS[slot]
        captured.add(slot)
        pattern += _fixed(following) if following.strip() or not following else r"\s+"
    return pattern


def _fixed(text: str) -> str:
    """A regular expression for fixed text, in which a model may write other whitespace."""
    return r"\s*".join(map(re.escape, re.split(r"\s+", text)))


def _padding(space: str) -> str:
    return f"(?:{space.encode('unicode_escape').decode()})?" if space else ""


def _before_end(stops: list[str]) -> str:
    """A regular expression for the end of an output."""
    endings = [*(f"(?={re.escape(stop)})" for stop in stops), r"\Z"]
    return rf"\s*(?:{'|'.join(endings)})"


def _call(name: str, arguments: str) -> Json:
    return {"type": "function", "function": {"name": name, "arguments": arguments}}
