"""What a worker needs to build vLLM's or SGLang's parser, and a tokenizer for it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from workbench.core.errors import WorkbenchError
from workbench.core.values import Json
from workbench.parsing.formats.registry import REGISTRIES
from workbench.parsing.pieces import Chunk, StandInTokens, text_of, token_chunks
from workbench.parsing.replay.peers.interface import our_parser
from workbench.parsing.replay.setting import Setting
from workbench.tokens.vocabulary import TokenTable


@dataclass(frozen=True)
class PeerSetup:
    """A parser, by its project's names, and the request that it reads the answer to."""

    project: str
    tool_parser: str | None
    reasoning_parser: str | None
    thinking: bool | None
    """What the request says of thinking. With None it says nothing."""
    tools: list[Json]
    texts: dict[int, str]
    """The text of each token that the parser will meet."""
    added: dict[str, int]
    prompt_ids: list[int] = field(default_factory=list)
    is_whole: bool = False
    """Whether to parse as for a request that does not stream. A run then has one chunk."""
    response_template: Json | None = None


def token_texts(ids: Iterable[int], table: TokenTable) -> dict[int, str]:
    """Each token's text, by its id."""
    return {token_id: table.token_bytes(token_id).decode(errors="ignore") for token_id in ids}


def looked_up(project: str, tool_parser: str, reasoning_parser: str) -> list[str]:
    """The tokens that these parsers insist on, though an output may have none of them."""
    registry = REGISTRIES[project]
    entries = (registry.tools.get(tool_parser), registry.reasoning.get(reasoning_parser))
    return [token for entry in entries if entry is not None for token in entry.tokens]


def setup_for(project: str, names: str, setting: Setting) -> PeerSetup:
    """The setup for a trial. `names` is "TOOLS+REASONING", or empty for those of the format."""
    spec = setting.format
    chosen = names or spec.peers.get(project)
    if not chosen:
        raise WorkbenchError(
            f"{spec.name} names no {project} parser. Give one: {project}:TOOLS+REASONING."
        )
    tool_parser, _, reasoning_parser = chosen.partition("+")
    tokens = token_chunks(setting.ids, setting.table)
    thinking = _starts_with_reasoning(setting, text_of(tokens))
    if tool_parser and not thinking:
        reasoning_parser = ""
    ids = list(setting.ids)
    if isinstance(setting.table, StandInTokens):
        ids += map(setting.table.id_of, looked_up(project, tool_parser, reasoning_parser))
    texts = token_texts(ids, setting.table)
    return PeerSetup(
        project=project,
        tool_parser=tool_parser or None,
        reasoning_parser=reasoning_parser or None,
        thinking=thinking,
        tools=setting.tools or _tools_called(setting, tokens),
        texts=texts,
        added=dict(setting.table.added_ids),
    )


def _starts_with_reasoning(setting: Setting, text: str) -> bool:
    """What to tell a reasoning parser that, unlike ours, does not look for a leading marker."""
    spec = setting.format
    if setting.thinking is not None:
        return setting.thinking
    if spec.thinking is None:
        return True
    return text.lstrip().startswith(spec.spellings[spec.thinking.open])


def _tools_called(setting: Setting, tokens: list[Chunk]) -> list[Json]:
    """Tools for the output's calls. Servers parse calls only for a request that has tools."""
    calls = our_parser(setting)(tokens).message.tool_calls
    names = {call.function.name for call in calls if call.function.name} or {"tool"}
    return [{"type": "function", "function": {"name": name}} for name in sorted(names)]
