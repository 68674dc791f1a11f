"""Tags for a template that builds its prompt out of their reach: in a macro, a block or a variable.

The whole prompt is kept, and then written piece by piece, so it can't change. Each message's text
is passed over first, so that a header or a stop token which is typed in it misleads nothing.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from workbench.core.text import common_prefix
from workbench.templates.repair.edits import Splice
from workbench.templates.repair.layout import into_gap, on_own_lines
from workbench.templates.repair.outline import SourceOutline
from workbench.templates.repair.tags.regions import Ranges, spelled

_REACH_CHARS = 200
_SEARCH = Path(__file__).with_name("search.jinja")


def search(
    outline: SourceOutline, examples: Sequence[tuple[str, Ranges]], tokens: Mapping[str, str]
) -> list[Splice]:
    """The changes that search for what stands around every answer in these masked prompts.

    There are none if the answers share no header.
    """
    answers = [(text, start, end) for text, mask in examples for start, end in mask]
    header = _shared_end([text[:start] for text, start, _ in answers], tokens)
    ending = _shared_end([text[start:end] for text, start, end in answers], tokens)
    if not header.strip():
        return []
    lines = [
        f"{{% set answer_header = {spelled(header, tokens)} %}}",
        f"{{% set answer_end = {spelled(ending, tokens)} %}}",
        *_SEARCH.read_text(encoding="utf-8").splitlines(),
    ]
    first = outline.gaps[0]
    last = outline.gaps[-1]
    end = last.text_end if last.writes else last.start
    # `lstrip_blocks` must not reach the author's last text.
    closing = "{{ '' }}{% endset %}" if last.writes else "{% endset %}"
    return [
        *into_gap(outline, first, {first.text_start: ["{% set whole_prompt %}"]}),
        Splice(end, last.end, closing + on_own_lines(lines, "")),
    ]


def _shared_end(texts: list[str], tokens: Mapping[str, str]) -> str:
    """What all the texts end with. It never begins inside a special token."""
    piece = re.compile("|".join([*map(re.escape, filter(None, tokens.values())), "."]), re.DOTALL)
    backwards = [piece.findall(text[-_REACH_CHARS:])[::-1] for text in texts]
    if not backwards:
        return ""
    length = common_prefix(min(backwards), max(backwards))
    return "".join(reversed(backwards[0][:length]))
