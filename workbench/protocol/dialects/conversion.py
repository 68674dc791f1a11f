"""A request that was converted to OpenAI's form, and the way back to the request as it was sent."""

import re
from dataclasses import dataclass, field, replace

from workbench.core.finding import Finding
from workbench.core.record import Record
from workbench.core.values import Json
from workbench.protocol.paths import common_parent, follow, prefixes

Pieces = list[tuple[int, str]]
"""A text's parts in order: the length of each, and its path in the request as it was sent."""

_NESTED_PATH = r"(?:messages|tools)\[\d+\](?:\.[\w-]+|\[\d+\])*"
_REASONING_ALIAS = re.compile(r"\.(?:reasoning_content|thinking)$")


@dataclass(frozen=True)
class Conversion(Record):
    """A request in another protocol (`original`), and its OpenAI form (`converted`).

    `findings` say why it was converted, and where the protocol's own converter would differ.
    Conversions stored by the first release have no `paths`: their spans point into `converted`.
    """

    view = "Conversion"

    original: Json
    converted: Json
    findings: list[Finding]
    protocol: str = "llama_stack"
    """The dialect's name. The default is only for stored conversions that name none."""
    paths: dict[str, str] = field(default_factory=dict)
    """Paths in `converted`, and where each came from. What lies under a path moves with it."""
    joins: dict[str, Pieces] = field(default_factory=dict)
    """The strings in `converted` that were joined from several fields."""
    left_out: list[str] = field(default_factory=list)
    """The paths in `original` that OpenAI's form has no place for."""

    @property
    def given_prompt(self) -> str | list[int] | None:
        """The whole prompt, as text or ids, if the request gave one in place of messages."""
        if self.protocol != "completions":
            return None
        prompt = follow(self.original, self.paths["messages[0]"])[1]
        return prompt if isinstance(prompt, str | list) else None

    @property
    def lacks_turns(self) -> bool:
        """Whether the request refers to earlier turns that only its server has."""
        return any(finding.subject == "stored" for finding in self.findings)

    def sent_path(self, path: str) -> str:
        """Where a path of the converted request came from. The result exists in `original`.

        What the conversion added belongs to the nearest field that was sent. For a default at the
        top level, that is the whole request, whose path is ''.
        """
        for prefix in prefixes(path):
            if prefix in self.paths:
                path = self.paths[prefix] + path.removeprefix(prefix)
                break
        existing, _ = follow(self.original, path)
        return existing

    def sent_item(self, item: str | None) -> str | None:
        """Where a span's item came from. A message that was one block belongs to its holder."""
        if item is None:
            return None
        sent = self.sent_path(item)
        if item.startswith("messages[") and "." not in item:
            sent = sent.partition(".")[0]
        return sent or None

    def sent_pieces(self, path: str, text: str) -> Pieces:
        """The sent fields that make up `text`, which is a span of the converted field at `path`.

        If a template changed joined text, or it may come from more than one of the fields, it
        belongs to their common parent.
        """
        if path in self.joins:
            whole = str(follow(self.converted, _REASONING_ALIAS.sub(".reasoning", path))[1])
            if text and text in whole:
                first = _slice(self.joins[path], whole.find(text), len(text))
                last = _slice(self.joins[path], whole.rfind(text), len(text))
                if first == last:
                    return first
        return [(len(text), self.sent_path(path))]

    def as_sent(self, finding: Finding) -> Finding:
        """The finding with its path, and the paths in its message, pointing into `original`."""
        pattern = _NESTED_PATH
        path = finding.path
        if path is not None:
            pattern = f"{_mention_of(path)}|{pattern}"
            path = self._sent_place(path)
        message = re.sub(rf"(?<![\w.])(?:{pattern})", self._sent_mention, finding.message)
        return replace(finding, path=path, message=message)

    def _sent_place(self, path: str) -> str | None:
        sent = self.sent_path(path)
        if sent:
            return sent
        converted_part, _ = follow(self.converted, path)
        if converted_part:
            return None  # The conversion added it, as a default.
        return path  # It is in neither form: the finding is about a field that is missing.

    def _sent_mention(self, mention: re.Match[str]) -> str:
        return self.sent_path(mention[0]) or mention[0]


def joined_path(pieces: Pieces) -> str:
    """The sent path of a whole joined string: the common parent of its pieces."""
    return common_parent([path for _, path in pieces])


def _mention_of(path: str) -> str:
    """A pattern for a path in a message. A plain word such as 'stop' counts only at the start."""
    anchor = "^" if path.isalpha() else ""
    return rf"{anchor}{re.escape(path)}(?![\w\[]|\.\w)"


def _slice(pieces: Pieces, start: int, length: int) -> Pieces:
    """The pieces of the `length` characters from `start` on."""
    result = []
    piece_start = 0
    for piece_length, path in pieces:
        piece_end = piece_start + piece_length
        overlap = min(piece_end, start + length) - max(piece_start, start)
        if overlap > 0:
            result.append((overlap, path))
        piece_start = piece_end
    return result
