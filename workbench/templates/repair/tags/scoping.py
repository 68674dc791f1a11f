"""What a new block would break: it has a scope of its own, and no loop can be left from it."""

from collections.abc import Iterable, Iterator
from itertools import pairwise, takewhile

from workbench.templates.repair.outline import Block, Node, Tag, tags_in


def names_read(nodes: Iterable[Node]) -> set[str]:
    """The names in some nodes, attributes aside. It has too many, rather than too few."""
    names = set()
    for node in nodes:
        for tag in tags_in(node):
            if tag.tokens:
                names.add(tag.tokens[0].text)
            names.update(token.text for dot, token in pairwise(tag.tokens) if dot.text != ".")
    return names


def names_set(nodes: Iterable[Node]) -> set[str]:
    """The variables that some nodes leave set for what follows them."""
    names = set()
    for node in nodes:
        for tag in _in_own_scope(node):
            if tag.keyword == "macro":
                names.add(tag.tokens[1].text)
            elif tag.keyword == "set":
                target = list(takewhile(lambda token: token.text not in "=|", tag.tokens[1:]))
                if all(token.text != "." for token in target):  # A namespace outlives a scope.
                    names.update(token.text for token in target if token.kind == "name")
    return names


def leaves_loop(node: Node) -> bool:
    """Whether a node has a `break` or a `continue` of a loop around it."""
    return any(tag.keyword in ("break", "continue") for tag in _in_own_scope(node))


def _in_own_scope(node: Node) -> Iterator[Tag]:
    if isinstance(node, Tag):
        yield node
    elif isinstance(node, Block):
        yield node.tags[0]
        if node.keyword == "if":
            for body in node.bodies:
                for child in body:
                    yield from _in_own_scope(child)
