"""Taking tags out of a source without changing the text around them."""

from collections.abc import Collection

from workbench.templates.engine.cache import program_cache
from workbench.templates.engine.positions import normalise_newlines
from workbench.templates.repair.edits import Splice, applied
from workbench.templates.repair.outline import SourceOutline, Tag


def removal(outline: SourceOutline, tags: Collection[Tag]) -> list[Splice]:
    """The changes that delete tags, with their lines where they have their own.

    If the tags' whitespace control matters, an empty tag stays in the place of each.
    """
    if not tags:
        return []
    for takes_lines in (True, False):
        changes = [_deletion(outline, tag, takes_line=takes_lines) for tag in tags]
        source = applied(outline.source, changes)
        if _texts(SourceOutline(source), ()) == _texts(outline, tags):
            return changes
    return list(map(_emptied, tags))


def generation_tags(outline: SourceOutline) -> list[Tag]:
    return [tag for tag in outline.tags if tag.keyword in ("generation", "endgeneration")]


@program_cache
def without_generation_tags(source: str) -> str:
    """The source for an engine that does not know transformers' tags. It must compile in ours."""
    if "generation" not in source:
        return source
    outline = SourceOutline(normalise_newlines(source))
    return applied(outline.source, removal(outline, generation_tags(outline)))


def _deletion(outline: SourceOutline, tag: Tag, *, takes_line: bool) -> Splice:
    indent = outline.indent_at(tag.start)
    if takes_line and indent is not None and outline.source.startswith("\n", tag.end):
        return Splice(tag.start - len(indent), tag.end + 1, "")
    return Splice(tag.start, tag.end, "")


def _emptied(tag: Tag) -> Splice:
    if tag.kind == "output":
        return Splice(tag.tokens[0].start, tag.tokens[-1].end, "''")
    return Splice(tag.start, tag.end, f"{{#{tag.left_sign} {tag.right_sign}#}}")


def _texts(outline: SourceOutline, removed: Collection[Tag]) -> list[str]:
    """What is written between each two tags that stay."""
    texts: list[str] = []
    for gap in outline.gaps:
        if gap.left in removed:
            texts[-1] += outline.text_of(gap)
        else:
            texts.append(outline.text_of(gap))
    return texts
