"""The lines that mends put at the top of a template.

First comes a loop that respells the messages, and then the refusals. A later fix finds them again
by their comments, and adds to them.
"""

from workbench.templates.repair.edits import Splice
from workbench.templates.repair.layout import Lines, indented, literal, on_own_lines
from workbench.templates.repair.outline import Block, SourceOutline

REFUSALS_COMMENT = "{# Refuse what this template would leave out in silence. #}"

_COMMENT = "{#- Respell the messages. llama.cpp does that itself, and has no dict(). #}"
_OPENING = f"{_COMMENT}\n{{%- if dict is defined %}}"
_LOOP = "\n    {%- set respelled = namespace(messages=[]) %}\n    {%- for message in messages %}"
_CLOSING = """
        {%- set respelled.messages = respelled.messages + [message] %}
    {%- endfor %}
    {%- set messages = respelled.messages | list %}
{%- endif -%}
"""


def respelling(outline: SourceOutline, lines: Lines, macro: Lines = ()) -> list[Splice]:
    """The changes that run `lines` on each `message`, before all that the template does so far."""
    source = outline.source
    definition = on_own_lines(indented(macro), "")
    rule = on_own_lines(indented(indented(lines)), "")
    opening = source.find(_OPENING)
    loop = source.find(_LOOP, opening)
    if opening < 0 or loop < 0:
        return [_at_top(outline, _OPENING + definition + _LOOP + rule + _CLOSING)]
    loop_end = loop + len(_LOOP)
    return [Splice(loop, loop, definition), Splice(loop_end, loop_end, rule)]


def checking(outline: SourceOutline, lines: Lines) -> list[Splice]:
    """The changes that run `lines` after the respelling, and before anything is written."""
    text = on_own_lines(lines, "").lstrip()
    text = f"{text[:-2]}-{text[-2:]}\n"
    condition = outline.source.find(_OPENING) + len(_COMMENT) + 1
    for node in outline.body:
        if _OPENING in outline.source and isinstance(node, Block):
            closing = node.tags[-1]
            if node.tags[0].start == condition and closing.right_sign == "-":
                return [Splice(closing.end, closing.end, "\n" + text.rstrip())]
    return [_at_top(outline, text)]


def _at_top(outline: SourceOutline, text: str) -> Splice:
    """Insert text, which strips the whitespace after it, below the template's opening comments."""
    gap = outline.gaps[0]
    for tag, following in zip(outline.tags, outline.gaps[1:], strict=True):
        is_heading = tag.kind == "comment" and not gap.writes and not following.writes
        if not is_heading or REFUSALS_COMMENT[2:] in outline.source[tag.start : tag.end]:
            break
        gap = following
    written = outline.text_of(gap)
    whitespace = written.removesuffix(written.lstrip())
    if whitespace:
        text += f"{{{{ {literal(whitespace)} -}}}}"
    offset = gap.text_start if gap.writes else gap.end
    return Splice(offset, offset, text)
