"""One output through a server's own parsers, with a made-up tokenizer in place of the model's."""

import re
from dataclasses import dataclass, field
from typing import Self

from workbench.core.values import Json
from workbench.parsing.formats.names import file_data
from workbench.parsing.formats.registry import REGISTRIES
from workbench.parsing.pieces import Chunk, StandInTokens, token_chunks
from workbench.parsing.replay.peers.interface import Outcome
from workbench.parsing.replay.peers.process import PeerProcess
from workbench.parsing.replay.peers.setup import PeerSetup, looked_up

# What a model's tokenizer is likely to hold as one token.
_MARKER = re.compile(r"\]<\]minimax\[>\[|<[^<>\s=]+>|\[/?[A-Z][A-Z_]+\]")


@dataclass(frozen=True)
class ParserPair:
    """A server's tool parser and its reasoning parser, of which either may be empty."""

    server: str
    tool_parser: str = ""
    reasoning_parser: str = ""

    @classmethod
    def of(cls, server: str, names: str) -> Self:
        """The parsers in "TOOLS+REASONING"."""
        tool_parser, _, reasoning_parser = names.partition("+")
        return cls(server, tool_parser, reasoning_parser)

    @property
    def name(self) -> str:
        """The name of our format that reads as these two do."""
        return f"{self.server}:{self.tool_parser}+{self.reasoning_parser}".removesuffix("+")


@dataclass(frozen=True)
class ServedOutput:
    """A model's output, and what a server knows of the request."""

    text: str
    tools: list[Json] = field(default_factory=list)
    thinking: bool | None = None
    """What the request says of thinking."""
    prompt_end: str = ""
    response_template: Json | None = None
    other_text: str = ""
    """More that the model may write. Parsers insist on their markers even in a plain answer."""


def read_with_theirs(
    process: PeerProcess, pair: ParserPair, output: ServedOutput, *, is_whole: bool
) -> Outcome:
    """What the parsers make of an output, whole or token by token. Raises `PeerRefusal`."""
    texts = [output.prompt_end, output.text, output.other_text, *_think_markers(pair)]
    texts += _section_markers(pair)
    table = StandInTokens(marker for text in texts for marker in _MARKER.findall(text))
    ids = table.encode(output.text)
    prompt_ids = table.encode(output.prompt_end)
    for token in looked_up(pair.server, pair.tool_parser, pair.reasoning_parser):
        table.id_of(token)
    setup = PeerSetup(
        project=pair.server,
        tool_parser=pair.tool_parser or None,
        reasoning_parser=pair.reasoning_parser or None,
        thinking=output.thinking,
        tools=output.tools,
        texts=dict(enumerate(table.texts)),
        added=table.added_ids,
        prompt_ids=prompt_ids,
        is_whole=is_whole,
        response_template=output.response_template,
    )
    process.set_up(setup)
    if is_whole:
        return process.run([Chunk(output.text, ids)])
    return process.run(token_chunks(ids, table))


def _think_markers(pair: ParserPair) -> list[str]:
    """The reasoning parser's markers, which it needs in the vocabulary even if they are unused."""
    entry = REGISTRIES[pair.server].reasoning.get(pair.reasoning_parser)
    if entry is None:
        return []
    reasoning = file_data(entry.format or "think").get("reasoning", {})
    return [reasoning.get("open", ""), reasoning.get("close", "")]


def _section_markers(pair: ParserPair) -> list[str]:
    """The markers around all calls. A model has both, even if a template omits one."""
    entry = REGISTRIES[pair.server].tools.get(pair.tool_parser)
    if entry is None or entry.takes_suffix:  # Plain markers would hide those with a suffix.
        return []
    calls = file_data(entry.format).get("calls", {})
    return [calls.get("before", ""), calls.get("after", "")]
