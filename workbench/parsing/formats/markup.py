"""Markup in an output, told from prose and code by its shape alone."""

import re
from collections.abc import Iterator

# A special token, the start of a tag, a word of capitals in brackets, or a word between symbols.
_MARKUP = re.compile(
    r"(?P<token><[|｜][^<>\s]{1,60}>|<[^<>\s]{1,60}[|｜]>|[◁✿][^\s◁▷✿]{1,30}[▷✿])"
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

# What may follow a call's marker. Each begins within `_NEAR_CHARS` of it.
_NEAR_CHARS = 300
_NAME = r"[^\W\d][\w.:/-]{0,80}+"
_CALL_OBJECT = (
    r"""\{[^{}]{0,80}?["'](?:tool_|function_)?(?:name|tool|function|fn)["']\s*:\s*["'][^"']+["']"""
    r"""[^{}]{0,80}?["'](?:arguments|parameters|args|params|input)["']\s*:"""
)
_HOLDS_CALL_OBJECT = re.compile(rf">?[\s\[]{{0,20}}{_CALL_OBJECT}")
_HOLDS_ARGUMENTS = re.compile(
    r"(?:[^<>\n]{0,120}>)?\s{0,20}"  # The rest of the tag.
    rf"(?:<[^<>]{{1,80}}>\s{{0,20}}){{0,3}}(?:{_NAME}\s{{0,20}}(?:<[^<>]{{1,80}}>\s{{0,20}}){{0,2}})?"
    rf"""(?:\[?\s{{0,20}}\{{\s{{0,20}}(?:["'][^"'\n]+["']\s*:|\}})|\[?{_NAME}\(\s*{_NAME}\s*=)"""
)
_HOLDS_TAGS = re.compile(
    r"<[^<>\s/]{0,30}(?:param|arg|invoke|tool_name|function_name)[^<>]*(?<!/)>", re.IGNORECASE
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


def call_like_markup(text: str) -> tuple[int, str] | None:
    """The offset and text of the first markup that seems to open a call, outside code.

    >>> call_like_markup('One moment. <tool_use>{"tide": {"port": "Brest"}}</tool_use>')
    (12, '<tool_use>')
    >>> call_like_markup('<toolbar><button action="save">Save</button></toolbar>') is None
    True
    """
    prose = without_code(text)
    return min(_openers(text, prose), default=None)


def _openers(text: str, prose: str) -> Iterator[tuple[int, str]]:
    if other := _OTHER_OPENER.search(prose):
        yield other.start(), other[0]
    for found in _MARKUP.finditer(prose):
        following = text[found.end() : found.end() + _NEAR_CHARS]
        if _opens_call(found, following):
            yield found.start(), found[0] + (">" if found["tag"] or found["barred"] else "")
            return


def _opens_call(found: re.Match[str], following: str) -> bool:
    marker = found[0]
    if marker[1] == "/" or marker[1:].lower() in _HTML_AROUND_CODE:
        return False
    words = set(_LETTERS.findall(marker.lower()))
    is_special = bool(found["token"] or found["barred"])
    if _HOLDS_CALL_OBJECT.match(following):
        return True
    if words.isdisjoint(_CALL_WORDS):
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
