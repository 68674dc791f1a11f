"""Whether a stretch of an answer is quoted, or is a word of a sentence."""

import re

NEARBY_CHARS = 80

_CODE = re.compile(
    r"""^[ \t>]*(?P<fence>```|~~~).*?(?:^[ \t>]*(?P=fence)|\Z)
    | `[^`\n]+`
    | (?<=:\n\n)(?:[ ]{4}[^\n]*\n?)+""",
    re.MULTILINE | re.DOTALL | re.VERBOSE,
)
_QUOTES = ("''", '""', "“”", "‘’", "«»", "「」", "()", "**")
_ENDS_SENTENCE = '.!?…。！？}>]`"”'
_CONTINUES_SENTENCE = re.compile(r" [a-z]+\b(?![.:_({]\S)|[,;:.?)]( |$)|\.\.\.| [-–—] ")
_LIST_SIGN = re.compile(r"\s*(?:[-*•]|\d{1,2}\.) ")
# Chinese and Japanese put no spaces around a word.
_UNSPACED_LETTERS = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]{2}")
_OPENS_VALUE = re.compile(r" ?[{\[]")
_PLACEHOLDER = re.compile(r"""[{\[:,] ?(?:\.\.\.|…) ?[}\],]""")
_ABOUT_MARKUP = re.compile(
    r"(?i)\b(?:tokens?|tags?|markers?|delimiters?|eos|chatml|templates?|html)\b"
    r"|\b(?:ends?|ended|closes?|closed|stops?|terminated) (?:\w+ ){0,3}(?:with|at|by)\b"
)


def code_spans(text: str) -> list[tuple[int, int]]:
    """The start and the end of each piece of Markdown's code. A fence may be left open."""
    return [code.span() for code in _CODE.finditer(text)]


def is_in_code(text: str, offset: int) -> bool:
    return any(start <= offset < end for start, end in code_spans(text))


def is_a_word(text: str, start: int, end: int) -> bool:
    """Whether a stretch of markers is quoted, or stands in a sentence as a word would.

    >>> is_a_word("A <b> is bold.", 2, 5), is_a_word("Bold.<b>", 5, 8)
    (True, False)
    """
    before, after = _line_around(text, start, end)
    edges = before[-1:] + after[:1]
    if edges in _QUOTES:
        return True
    if _UNSPACED_LETTERS.fullmatch(edges):
        return not text.startswith("</", start)
    continues_sentence = _CONTINUES_SENTENCE.match(after) is not None
    if _LIST_SIGN.fullmatch(before):
        return continues_sentence or (not after.strip() and speaks_of_markup(text, start))
    words_before = before.rstrip()
    if not words_before.strip("-*•0123456789. "):
        return continues_sentence
    if before.endswith(("(", "/")):
        return True
    if not before.endswith(" "):
        return False
    if words_before[-1] in _ENDS_SENTENCE:
        return continues_sentence
    if _OPENS_VALUE.match(after):
        return _PLACEHOLDER.search(after) is not None
    return True


def ends_a_passage(text: str, start: int, end: int) -> bool:
    """Whether a word breaks its sentence off, as a marker does that a model wrote after a space.

    >>> ends_a_passage("It is 7 </think> Seven.", 8, 16)
    True
    >>> ends_a_passage("The last tag is </think>", 16, 24)
    False
    """
    before, after = _line_around(text, start, end)
    is_broken_off = not after.strip() or re.match(r" ?[A-Z0-9]", after) is not None
    return before.endswith(" ") and is_broken_off and not speaks_of_markup(text, start)


def speaks_of_markup(text: str, offset: int) -> bool:
    """Whether the words before a place are about tokens or tags."""
    return _ABOUT_MARKUP.search(text, max(offset - 4 * NEARBY_CHARS, 0), offset) is not None


def _line_around(text: str, start: int, end: int) -> tuple[str, str]:
    before = text[max(start - NEARBY_CHARS, 0) : start].rpartition("\n")[2]
    after = text[end : end + NEARBY_CHARS].partition("\n")[0]
    return before, after
