"""Markup in an output, told from prose and code by its shape alone."""

import re
from collections.abc import Collection, Iterator

# A special token, the start of a tag, a word of capitals in brackets, or a word between symbols.
_MARKUP = re.compile(
    r"(?P<token><[|｜][^<>\s]{1,60}>|<[^<>\s]{1,60}[|｜]>"
    r"|[◁✿⟦][^\s◁▷✿⟦⟧]{1,30}[▷✿⟧]|@@\w{1,30}@@)"
    r"|(?P<tag></?[^\W\d][\w:.|▁-]{0,60})(?=[\s=>])"
    r"|(?P<bracket>\[/?[A-Z][A-Z_]{2,30}\])"
    r"|(?P<barred></?[|｜][^<>\s=]{1,60})(?=\s)"
)
# A fenced block, which may be left open, or a span of inline code.
_CODE = re.compile(r"```(?:.*?```|.*)|`[^`\n]{1,200}`", re.DOTALL)
_CALL_FENCE = r"```(?:tool|function)[_-](?:calls?|code|use)\b"
_LETTERS = re.compile(r"[^\W\d_]+")
_CALL_WORDS = frozenset(
    {"action", "call", "calls", "fn", "func", "function", "functions", "invoke", "plugin"}
    | {"tool", "toolcall", "toolcalls", "tools", "tooluse", "functioncall", "functioncalls"}
)
_CALL_PHRASE = re.compile(r"(tool|function)[_▁](call|use|invo|request)", re.IGNORECASE)
_HTML_AROUND_CODE = frozenset(
    {"blockquote", "body", "br", "code", "div", "li", "p", "pre", "samp", "script", "span", "td"}
    | {"example", "json", "output", "template", "textarea"}
)
_HTML_AROUND_WORDS = frozenset(
    {"a", "b", "button", "dt", "em", "form", "h1", "h2", "h3", "i", "input", "kbd", "label"}
    | {"option", "strong", "th", "title"}
)
# A marker with one of these words holds an answer, which may well be JSON or code.
_ANSWER_WORDS = frozenset(
    {"answer", "box", "code", "fim", "final", "json", "output", "python", "result", "solution"}
)

# What may follow a call's marker. Each begins within `_NEAR_CHARS` of it.
_NEAR_CHARS = 300
_NAME = r"[^\W\d][\w.:/-]{0,80}+"
_NAME_PAIR = (
    r"""["'](?:tool_|function_)?(?:name|tool|function|fn|action)["']\s*:\s*["'][^"']+["']"""
)
_ARGUMENTS_KEY = r"""["'](?:arguments|parameters|args|params|input)["']\s*:"""
_CALL_OBJECT = (
    r"""(?:\{[^{}]{0,80}?["']function["']\s*:\s*)?\{[^{}]{0,80}?"""
    rf"(?:{_NAME_PAIR}[^{{}}]{{0,80}}?{_ARGUMENTS_KEY}"
    rf"|{_ARGUMENTS_KEY}\s*\{{[^{{}}]*\}}[^{{}}]{{0,80}}?{_NAME_PAIR})"
)
_HOLDS_CALL_OBJECT = re.compile(rf">{{0,2}}[\s\[]{{0,20}}{_CALL_OBJECT}")
_HOLDS_ARGUMENTS = re.compile(
    r"(?:[^<>\n]{0,120}>)?\s{0,20}"  # The rest of the tag.
    rf"(?:<[^<>]{{1,80}}>\s{{0,20}}){{0,3}}(?:{_NAME}\s{{0,20}}(?:<[^<>]{{1,80}}>\s{{0,20}}){{0,2}})?"
    rf"""(?:\[?\s{{0,20}}\{{\s{{0,20}}(?:["'][^"'\n]+["']\s*:|\}})|\[?{_NAME}\(\s*{_NAME}\s*=)"""
)
_HOLDS_TAGS = re.compile(
    r"<[^<>\s/]{0,30}(?:param|arg|invoke|tool_name|function_name)[^<>]*(?<!/)>", re.IGNORECASE
)
# A name in snake case is a function's, far more often than it is a word of the answer.
_SNAKE_NAME = r"(?=[a-z][\w.]{0,60}_[a-z])[\w.]{1,80}+"
_ANY_MARKER = r"(?:<{1,2}[^<>\n]{1,80}>{1,2}|\[/?[A-Z_]{2,30}\]|⟦[^⟦⟧]{1,30}⟧|@@\w{1,30}@@)"
_MORE_MARKERS = rf">{{0,2}}(?:\s{{0,20}}+{_ANY_MARKER}){{0,6}}?\s{{0,20}}+"
_FENCE = r"(?:```\w{0,12}\s{0,20})?"
_JSON_START = r"""\{\s{0,20}(?:"[^"\n]+"\s*:|\})"""
_HOLDS_LABELLED_CALL = re.compile(rf"{_MORE_MARKERS}(?:call|invoke):{_NAME}[{{(]")
_HOLDS_NAMED_CALL = re.compile(
    rf"{_MORE_MARKERS}{_FENCE}(?:\[?{_CALL_OBJECT}"
    rf"""|\[?\{{\s{{0,20}}"{_SNAKE_NAME}"\s*:\s*{_JSON_START}"""
    rf"|\[?{_SNAKE_NAME}\(\s*{_NAME}\s*="
    rf"|{_SNAKE_NAME}\s{{0,20}}(?:{_JSON_START}|{_ANY_MARKER}.+?{_ANY_MARKER}))",
    re.DOTALL,
)
# The rest of a tag that names a function: with what XML can't have, or with JSON inside.
_NAMES_A_FUNCTION = re.compile(
    rf"={_SNAKE_NAME}>"
    rf"""|[^<>\n]{{0,80}}?\s(?:(?:tool|to|function|recipient)="{_NAME}|name="{_SNAKE_NAME})"""
    rf""""[^<>\n]{{0,80}}(?<!/)>\s{{0,20}}{_FENCE}{_JSON_START}"""
    rf"""|[^<>\n]{{0,80}}?\stool="{_SNAKE_NAME}"[^<>\n]{{0,80}}(?<!/)>"""
)
# Where a call would have its name: in the marker's own tag, or first after a few more markers.
_NAME_PLACES = (
    re.compile(rf"""(?:=|[^<>\n]{{0,80}}?\s\w{{1,20}}=")({_NAME})[">]"""),
    re.compile(rf"""{_MORE_MARKERS}{_FENCE}[\[{{"\s]{{0,8}}({_NAME})(?! \w+ )"""),
)
_GOES_STRAIGHT_ON = re.compile(r"\n?[\w<\[{]")
# Markers that are no tags: a labelled fence, or a word in front of a list of calls.
_OTHER_OPENER = re.compile(
    rf"{_CALL_FENCE}|(?:\b(?:functools|tool_calls?|function[ _]call)"
    r"|(?P<sign>[@$%>#])(?P=sign){1,2}[A-Z_]{3,20}(?P=sign){0,3})"
    rf"(?=:?[\s\[]{{0,20}}{_CALL_OBJECT})"
    r"|^Action:(?= ?[\w.-]{1,80}\nAction Input:)",
    re.MULTILINE,
)


def without_code(text: str) -> str:
    """The text with blanks in place of Markdown's code, in which markers are only quoted."""
    if "`" not in text:
        return text
    return _CODE.sub(_blanks, text)


def _blanks(code: re.Match[str]) -> str:
    if re.match(_CALL_FENCE, code[0]):
        return code[0]
    return " " * len(code[0])


def markup_in(text: str) -> set[str]:
    """All that is shaped like a marker. A tag is given without its attributes and its end.

    >>> sorted(markup_in('<|call|><invoke name="tide">a < b[END]'))
    ['<invoke', '<|call|>', '[END]']
    """
    return {found[0] for found in _MARKUP.finditer(text)}


def call_like_markup(text: str, tool_names: Collection[str] = ()) -> tuple[int, str] | None:
    """The offset and text of the first markup that seems to open a call, outside code.

    Any markup does that has one of the `tool_names` where a call would have its name.

    >>> call_like_markup('One moment. <tool_use>{"tide": {"port": "Brest"}}</tool_use>')
    (12, '<tool_use>')
    >>> call_like_markup('<toolbar><button action="save">Save</button></toolbar>') is None
    True
    """
    prose = without_code(text)
    return min(_openers(text, prose, tool_names), default=None)


def _openers(text: str, prose: str, tool_names: Collection[str]) -> Iterator[tuple[int, str]]:
    if other := _OTHER_OPENER.search(prose):
        yield other.start(), other[0]
    for found in _MARKUP.finditer(prose):
        following = text[found.end() : found.end() + _NEAR_CHARS]
        marker = found[0]
        if marker[1] == "/" or marker[1:].lower() in _HTML_AROUND_CODE:
            continue
        if _opens_call(found, following) or _names_a_tool(marker, following, tool_names):
            yield found.start(), marker + (">" if found["tag"] or found["barred"] else "")
            return


def _names_a_tool(marker: str, following: str, tool_names: Collection[str]) -> bool:
    if not tool_names or marker[1:].lower() in _HTML_AROUND_WORDS:
        return False
    names = (place.match(following) for place in _NAME_PLACES)
    return any(name is not None and name[1] in tool_names for name in names)


def _opens_call(found: re.Match[str], following: str) -> bool:
    marker = found[0]
    words = set(_LETTERS.findall(marker.lower()))
    is_special = bool(found["token"] or found["barred"])
    if _HOLDS_CALL_OBJECT.match(following):
        return True
    if _HOLDS_LABELLED_CALL.match(following) or _NAMES_A_FUNCTION.match(following):
        return True
    if words.isdisjoint(_CALL_WORDS):
        if not words.isdisjoint(_ANSWER_WORDS):
            return False
        # XML has names in its elements, and a log has them after a level and a space.
        if (
            not found["tag"]
            and not following.startswith(" ")
            and _HOLDS_NAMED_CALL.match(following)
        ):
            return True
        return is_special and bool(_HOLDS_ARGUMENTS.match(following))
    if _HOLDS_ARGUMENTS.match(following):
        return True
    # XML has elements such as <function> and <action> of its own, with <param> in them.
    is_distinct = is_special or bool(_CALL_PHRASE.search(marker))
    names_a_tool = not words.isdisjoint(("tool", "invoke")) or following.startswith(" name=")
    if (is_distinct or names_a_tool) and _HOLDS_TAGS.search(following):
        return True
    is_closer = not words.isdisjoint(("end", "close", "stop"))
    inside = following.removeprefix(">") if found["tag"] else following
    return is_distinct and not is_closer and bool(_GOES_STRAIGHT_ON.match(inside))
