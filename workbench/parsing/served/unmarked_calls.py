"""Calls in a text, found by the tools' names and whatever the syntax around them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from workbench.core.json_scanner import Scanner
from workbench.parsing.readers.base import Schemas

_NAME_KEY = r"(?:name|tool|tool_name|function|function_name|action|recipient_name)"
_ARGUMENTS_KEY = r"(?:arguments|parameters|args|params|input|tool_input|action_input)"
_ANY_NAME = r"[A-Za-z_][\w.\-]{0,80}"
# With no tools to go by, only this shape is taken for a call.
_JSON_CALL = re.compile(
    rf"""\{{\s*(?:"type"\s*:\s*"function",\s*)?["']name["']\s*:\s*["'](?P<name>{_ANY_NAME})["'],
    \s*["'](?:arguments|parameters)["']\s*:\s*(?:"?\{{|$)""",
    re.VERBOSE,
)
# What stands just before a name in JSON, YAML, an attribute, a tag or a header.
_NAMING = re.compile(
    rf"""(?:[{{,]\s*["']?{_NAME_KEY}["']?\s*:\s*["']|<[\w:|｜]+[ ]name\s*=\s*["']?|<\w+=|<\w*name>
    |\bto=|\bcall:|^\W*Action:\W*)(?:functions\.)?\Z""",
    re.VERBOSE | re.MULTILINE,
)
# What may stand in a line before `name(...)`, `name{...}` or `<name ...>`.
_LINE_LEAD = re.compile(
    r"""(?:^|[>\]]|[.:!?](?=\[|\w+\.\w))[ \t]*
    (?:(?:print\(|functions?\.?|default_api\.|(?i:tool_?(?:call|code)?|call|name):?|[\[{<"'@]|json)
    [ ]?)*\Z""",
    re.VERBOSE,
)
# What may stand between a name and its first parameter: signs, markers, and words of syntax.
_SYNTAX = (
    rf"""(?:[\s"':=,({{\[\]>`\\]|\d|</?[^<>\s]{{1,40}}>|<(?:\w+[ ]name|\w+)=|<|\[[A-Z_]+\]"""
    rf"""|(?i:{_ARGUMENTS_KEY}|action[ ]input|json|code|commentary)){{0,80}}?"""
)
_TYPE_NAME = r"\s*\(?(?:string|str|integer|int|number|float|boolean|bool|array|object|list|dict)\b"
_IS_DEFINITION = re.compile(r"""["'](?:description|properties)["']\s*:\s*["'{]""")
_NO_ARGUMENTS = re.compile(rf"{_SYNTAX}(?:\(\s*\)|\{{\s*\}})|\s*/>|>\s*</")
_FIRST_VALUE = re.compile(r"""\(\s*(?:\w+\s*=\s*)?["'\d{\[]""")
# A syntax that we don't know has only signs and these words around a name.
_SYNTAX_WORD = r"(?i:call(?:ing)?|tool|functions?|name|with|args|arguments|parameters|input|json)"
_ONLY_SYNTAX = rf"(?:[\W_]|{_SYNTAX_WORD}){{0,40}}?"
_SENTENCE_END = re.compile(r"[.!?:]\s+|[。！？：]")
_INTRODUCES_EXAMPLE = re.compile(r"(?i)example|e\.g|usage|syntax|such as|\b(?:like|you|called)\b")
_PROSE = re.compile(r"[^\W\d]+,? [^\W\d]+,? [^\W\d]+")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"' r"|'[^']*+'")
# DeepSeek's `function` runs into the name once the special token between them is stripped.
_NAME_START = r"(?:(?<![^\W\d])|(?<=function))"
_NEARBY_CHARS = 200
_MOST_NAMES_TRIED = 500


@dataclass(frozen=True)
class CallInText:
    """A stretch of text that reads as a call. It ends with the text if it is never closed."""

    name: str
    start: int
    end: int
    is_closed: bool


def calls_in_text(text: str, schemas: Schemas | None) -> Iterator[CallInText]:
    """Each call to one of the tools. A tool that is listed, defined or spoken of is no call.

    >>> tools = {"tide": {"properties": {"port": {}}}}
    >>> [call.start for call in calls_in_text('Wait.\\ntide(port="Brest")', tools)]
    [6]
    >>> list(calls_in_text('You may use tide(port="Brest") for that.', tools))
    []
    """
    if schemas is None:
        for found in _JSON_CALL.finditer(text):
            if not _IS_DEFINITION.search(text, found.end(), found.end() + 40):
                yield _call(text, found["name"], found.start(), found.end("name"))
        return
    names = [name for name in schemas if name and name in text and not _is_defined(name, text)]
    names.sort(key=len, reverse=True)
    if not names:
        return
    any_name = re.compile(rf"{_NAME_START}(?:{'|'.join(map(re.escape, names))})(?![\w-])")
    for _, found in zip(range(_MOST_NAMES_TRIED), any_name.finditer(text), strict=False):
        start = _call_start(text, found, schemas)
        if start is None:
            start = _start_of_last_sentence(text, found, _keys(schemas, found[0]))
        if start is not None:
            yield _call(text, found[0], start, found.end())


def _is_defined(name: str, text: str) -> bool:
    """Whether the text has code with a function of its own by that name."""
    keyword = r"(?:\b(?:def|function|func|fn|import) )"
    return re.search(rf"{keyword}{re.escape(name)}(?:\(|$)", text, re.MULTILINE) is not None


def _keys(schemas: Schemas, name: str) -> list[str]:
    properties = schemas[name].get("properties")
    return list(properties) if isinstance(properties, dict) else []


def _lists_signatures(text: str, schemas: Schemas) -> bool:
    """Whether a tool stands with its parameters and no values, as in `tide(port, days)`."""
    return any(
        re.search(rf"{re.escape(name)}\({re.escape(key)}(?:[,)]|:{_TYPE_NAME})", text)
        for name in schemas
        if f"{name}(" in text
        for key in _keys(schemas, name)[:1]
    )


def _start_of_last_sentence(text: str, name: re.Match[str], keys: list[str]) -> int | None:
    """Where a call in any other syntax begins. It must be all of the text's last sentence."""
    rest = text[name.end() : name.end() + 10 * _NEARBY_CHARS]
    any_key = "|".join(map(re.escape, keys))
    argument = rf"""(?:(?:{any_key})(?:["']\s*:|\s*=)|(?:--| :)(?:{any_key}) )(?!{_TYPE_NAME})"""
    if not keys or not re.match(_ONLY_SYNTAX + argument, rest):
        return None
    unquoted = _STRING.sub("", rest)
    if _PROSE.search(unquoted) or unquoted.rstrip().endswith((".", "?", "!")):
        return None
    before = text[max(name.start() - _NEARBY_CHARS, 0) : name.start()]
    lead = _SENTENCE_END.split(before.rpartition("\n")[2])[-1]
    if before.endswith("```"):  # The name is a code block's language.
        return None
    if _INTRODUCES_EXAMPLE.search(before) or not re.fullmatch(_ONLY_SYNTAX, lead):
        return None
    return name.start() - len(lead)


def _call_start(text: str, name: re.Match[str], schemas: Schemas) -> int | None:
    """Where the call begins whose name this is, or None if it is in no call."""
    window_start = max(name.start() - _NEARBY_CHARS, 0)
    before = text[window_start : name.start()]
    after = text[name.end() : name.end() + _NEARBY_CHARS]
    keys = _keys(schemas, name[0])
    has_arguments = _has_arguments(after, keys)

    naming = _NAMING.search(before)
    if naming is not None:
        if not has_arguments and not _is_bare_call(before, after, naming[0], keys):
            return None
        brace = before.find("{", before.rfind("\n\n") + 1) if naming[0][0] in "{," else -1
        return window_start + (brace if 0 <= brace < naming.start() else naming.start())

    line = before.rpartition("\n")[2]
    lead = _LINE_LEAD.search(line)
    if lead is None or not (has_arguments or _FIRST_VALUE.match(after)):
        return None
    start = name.start() - len(lead[0].lstrip(">].:!? \t"))
    if after.startswith("(") and _has_prose_after(text, name.end()):
        return None
    if after.startswith("()") and _lists_signatures(text, schemas):
        return None
    return start


def _has_arguments(after: str, keys: list[str]) -> bool:
    """Whether what follows a name goes on to one of its parameters, or says that it has none."""
    if _NO_ARGUMENTS.match(after):
        return True
    if not keys:
        return False
    any_key = "|".join(map(re.escape, keys))
    found = re.match(rf"({_SYNTAX})(?:{any_key})\\?[\"']?\s*[:=><](?!{_TYPE_NAME})", after)
    if found is None:
        return False
    # "tide: port: ..." is rather a list of parameters.
    return re.search(rf"[({{<=]|(?i:{_ARGUMENTS_KEY})", found[1] + found[0][-1]) is not None


def _is_bare_call(before: str, after: str, naming: str, keys: list[str]) -> bool:
    """Whether a name in a naming place is a call, although no known parameter follows it."""
    if _IS_DEFINITION.search(after[:60]):
        return False
    if naming[0] not in "{,":
        return True
    has_arguments_key = re.search(rf"[\"']{_ARGUMENTS_KEY}[\"']\s*:", before[-150:] + after[:60])
    is_cut = re.fullmatch(r"""["']?,?\s*(["']\w*)?""", after)
    is_whole_without_arguments = not keys and re.match(r"""["']\s*\}""", after)
    return bool(has_arguments_key or is_cut or is_whole_without_arguments)


def _has_prose_after(text: str, position: int) -> bool:
    """Whether words follow `(...)` in its line, as in "ping() checks the line"."""
    line = text[position : position + 10 * _NEARBY_CHARS].partition("\n")[0]
    _, closing, rest = line.rpartition(")")
    return bool(closing) and re.match(r"""\s*[-–—:]|\s+[^\W\d]+\b[^"']*$""", rest) is not None


def _call(text: str, name: str, start: int, name_end: int) -> CallInText:
    """The call, with its end as far as brackets tell it."""
    bracket = re.compile(r"[{\[(<]").search(text, start, name_end + _NEARBY_CHARS)
    if bracket is None:
        return CallInText(name, start, len(text), is_closed=True)
    if bracket[0] in "{[":
        end = Scanner().scan(text, bracket.start())
        if 0 < end <= name_end + 12:  # That was a marker, such as [ARGS].
            end = max(end, text.rfind("}") + 1)
    else:
        end = text.rfind(")" if bracket[0] == "(" else ">", name_end) + 1
        if bracket[0] == "<" and "/" not in text[name_end:end]:
            end = 0
    if end <= 0:
        return CallInText(name, start, len(text), is_closed=False)
    return CallInText(name, start, end, is_closed=True)
