"""A template that gathers its prompt in a variable, changed to write each message as it comes.

Such a template has one output, at its end, where no tag can tell one turn from another.
"""

from collections.abc import Iterator

from workbench.templates.repair import layout
from workbench.templates.repair.edits import Splice
from workbench.templates.repair.outline import Block, SourceOutline, Tag, TextGap, tags_in


def flushings(outline: SourceOutline) -> Iterator[list[Splice]]:
    """For each such variable and each loop that adds to it, the changes that write it early."""
    body = outline.body
    for position, output in enumerate(body):
        if not isinstance(output, Tag) or output.kind != "output" or len(output.tokens) != 3:
            continue
        name = "".join(token.text for token in output.tokens)
        for index, loop in enumerate(body[:position]):
            if isinstance(loop, Block) and loop.keyword == "for" and _assigns(loop, name):
                before = body[index - 1]
                last = loop.bodies[0][-1]
                if isinstance(before, TextGap) and isinstance(last, TextGap):
                    yield _flushing(outline, name, (before, last), output)


def _assigns(loop: Block, name: str) -> bool:
    starts = ("".join(token.text for token in tag.tokens[:5]) for tag in tags_in(loop))
    return f"set{name}=" in starts


def _flushing(
    outline: SourceOutline, name: str, gaps: tuple[TextGap, TextGap], output: Tag
) -> list[Splice]:
    before_loop, end_of_turn = gaps
    first = [f"{{{{ {name} }}}}", f"{{% set written = namespace(chars={name} | length) %}}"]
    later = [f"{{{{ {name}[written.chars:] }}}}", f"{{% set written.chars = {name} | length %}}"]
    end = output.tokens[-1].end
    return [
        *layout.into_gap(outline, before_loop, {before_loop.text_end: first}),
        *layout.into_gap(outline, end_of_turn, {end_of_turn.text_end: later}),
        Splice(end, end, "[written.chars:]"),
    ]
