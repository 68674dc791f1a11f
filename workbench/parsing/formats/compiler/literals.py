"""The fixed text of a syntax, cut into the pieces that a parser waits for."""

import re
from collections.abc import Collection, Iterable

TAG = "|".join(
    [
        r"<<[^<>\s]+>>",
        r"<[^<>\s]+>",
        r"\[/?[A-Z][A-Z_]+\]",
        r"[◁⟦⟨【«][^\s▷⟧⟩】»]+[▷⟧⟩】»]",
        r"[@%$#]{2}[\w/]+[@%$#]{2}",
    ]
)
"""The pattern of text that looks like one special token."""

_MARKER_START = re.compile(rf"<[^\s<]\S|{TAG}|[^\w\s\x00-\x7f]\S\S")


def is_markup(piece: str) -> bool:
    """Whether a piece looks like no prose and no code, so that it can't be there by chance."""
    return _MARKER_START.search(piece) is not None


class Cutter:
    """Cuts fixed text wherever a model might write other whitespace, or a token of its own.

    >>> cutter = Cutter(["<call>\\n<|go|>name=", "<|go|>end"], named=[])
    >>> cutter.cut("<call>\\n<|go|>name=")
    ['<call>', '<|go|>name=']

    A tag that the syntax uses twice says nothing alone, so it stays with its neighbours. The texts
    in `named` are always pieces.
    """

    def __init__(self, texts: Iterable[str], named: Collection[str]) -> None:
        self._all_text = "\0".join(texts)
        self._named = sorted((text for text in named if text.strip()), key=len, reverse=True)
        self._atom = re.compile("(" + "|".join([*map(re.escape, self._named), TAG, "\n"]) + ")")

    def cut(self, text: str) -> list[str]:
        """The pieces of a text, without the whitespace around each."""
        pieces: list[str] = []
        previous = "\n"
        for atom in filter(None, self._atom.split(text)):
            if not pieces or self._are_apart(previous, atom):
                pieces.append(atom)
            else:
                pieces[-1] += atom
            if atom.strip(" \t"):
                previous = atom
        return [piece.strip() for piece in pieces if piece.strip()]

    def _are_apart(self, first: str, second: str) -> bool:
        if "\n" in (first, second) or first in self._named or second in self._named:
            return True
        return all(self._all_text.count(atom.strip()) == 1 for atom in (first, second))


class WholeTexts(Cutter):
    """Cuts nothing, for a syntax whose pieces would be mistaken for each other."""

    def cut(self, text: str) -> list[str]:
        return [text.strip()] if text.strip() else []
