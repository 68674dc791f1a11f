"""Formats by the names that vLLM and SGLang give their parsers. Each is loaded when asked for."""

import tomllib
from functools import cache, lru_cache
from importlib import resources

from workbench.core.errors import FormatError
from workbench.core.text import quote, suggestion
from workbench.core.values import Json
from workbench.parsing.formats.load import build_format, shipped, write_format
from workbench.parsing.formats.registry import REGISTRIES, ReasoningParserEntry
from workbench.parsing.formats.spec import Format

_MORE = resources.files(__package__) / "more"


def format_names() -> list[str]:
    """Every name of a format: first the shipped ones, then the servers' and those in `more/`."""
    names: set[str] = set()
    for registry in REGISTRIES.values():
        names.update(registry.tools, registry.reasoning)
        names.update(entry.format for entry in registry.tools.values())
    return [*shipped(), *sorted(names - set(shipped()))]


def is_pair(name: str) -> bool:
    """Whether a name has the form "SERVER:TOOLS+REASONING"."""
    server, colon, _ = name.partition(":")
    return bool(colon) and server in REGISTRIES


@lru_cache(maxsize=1024)
def named_format(name: str) -> Format | None:
    """The format for a parser's name, or for "SERVER:TOOLS+REASONING". None if it is neither.

    A tool parser's name stands for its models' whole syntax, reasoning included. After a server's
    name, each part stands for that parser alone.

    >>> named_format("zaya_xml").syntax.reasoning.open
    '<think>'
    >>> named_format("vllm:zaya_xml").syntax.reasoning is None
    True
    """
    if is_pair(name):
        server, _, pair = name.partition(":")
        tool_parser, _, reasoning_parser = pair.partition("+")
        return _written(name, pair_data(server, tool_parser, reasoning_parser))
    data = _data_for(name)
    if data is None:
        return None
    return _written(name, data)


def is_named(spec: Format) -> bool:
    """Whether the format's name alone gives this very format."""
    try:
        named = named_format(spec.name)
    except FormatError:
        return False
    return spec.name not in shipped() and named is not None and named.source == spec.source


def _written(name: str, data: Json) -> Format:
    return write_format({**data, "name": name})


def _data_for(name: str) -> Json | None:
    """The file's data for a name without a server. A tool parser's name counts first."""
    for registry in REGISTRIES.values():
        if name == registry.generic:
            raise _needs_template(name)
    for registry in REGISTRIES.values():
        entry = registry.tools.get(name)
        if entry is not None:
            return {**file_data(entry.format), "peers": _peers_for(name, entry.format)}
    for server, registry in REGISTRIES.items():
        if name in registry.reasoning:
            return pair_data(server, "", name)
    if name in format_names():
        return {**file_data(name), "peers": _peers_for(name, name)}
    return None


@cache
def file_data(format_name: str) -> Json:
    """What the TOML file of a shipped format holds, or of one in `more/`. Don't change it."""
    if format_name in shipped():
        return tomllib.loads(shipped()[format_name].source)
    return tomllib.loads((_MORE / f"{format_name}.toml").read_text("utf-8"))


def _peers_for(name: str, format_name: str) -> dict[str, str]:
    """Each server's parsers for a format: those of this name, or else the usual ones."""
    peers = {}
    for server, registry in REGISTRIES.items():
        usual = [tool for tool, entry in registry.tools.items() if entry.format == format_name]
        if name in registry.tools:
            usual = [name]
        if usual:
            fitting = [
                other
                for other in reasoning_parsers_for(server, usual[0])
                if _thinks_alike(registry.reasoning[other].format, format_name)
            ]
            peers[server] = "+".join([usual[0], *fitting[:1]])
    return peers


def _thinks_alike(first: str | None, second: str) -> bool:
    """Whether two formats mark reasoning in the same way."""
    if first is None:
        return False
    markers = file_data(first).get("reasoning")
    if markers is None:
        return first == second
    return bool(markers == file_data(second).get("reasoning"))


def reasoning_parsers_for(server: str, tool_parser: str) -> list[str]:
    """All of a server's reasoning parsers, with those first that go with a tool parser."""
    registry = REGISTRIES[server]
    entry = registry.tools.get(tool_parser)
    if entry is None:
        return list(registry.reasoning)
    data = file_data(entry.format)
    stated = data.get("peers", {}).get(server, "").partition("+")[2]
    kin = [_letters(name) for name in (tool_parser, stated, entry.format)]

    def distance(name: str) -> int:
        if _letters(name) in kin:
            return kin.index(_letters(name))
        is_for_other_calls = not _opening(data).startswith(registry.reasoning[name].ends_at)
        return len(kin) + is_for_other_calls

    if stated and tool_parser == entry.format:
        kin.insert(0, _letters(stated))  # vLLM's two parsers named deepseek_v3 are no pair.
    return sorted(registry.reasoning, key=distance)


def _opening(data: Json) -> str:
    """The text with which a file's calls begin."""
    calls = data.get("calls", {})
    return f"{calls.get('before', '')}{calls.get('call', '')}"


def _letters(name: str) -> str:
    """A name without the signs in which one family's names differ."""
    return name.replace("-", "").replace("_", "")


@lru_cache(maxsize=256)
def pair_format(server: str, tool_parser: str, reasoning_parser: str) -> Format:
    """The format of one server's two parsers, to try on a text. It has no TOML, which is slow."""
    return build_format(pair_data(server, tool_parser, reasoning_parser), server)


def pair_data(server: str, tool_parser: str, reasoning_parser: str) -> Json:
    """The data of a format file for one server's two parsers, of which one may be empty."""
    registry = REGISTRIES[server]
    if registry.generic in (tool_parser, reasoning_parser):
        raise _needs_template(registry.generic)
    if not tool_parser and not reasoning_parser:
        raise FormatError(f"{server}: needs a parser's name, as in {server}:hermes+qwen3.")
    _require_known(server, tool_parser, "tool", list(registry.tools))
    _require_known(server, reasoning_parser, "reasoning", list(registry.reasoning))

    calls_data: Json = {}
    if tool_parser:
        calls_data = file_data(registry.tools[tool_parser].format)
    entry = registry.reasoning.get(reasoning_parser, ReasoningParserEntry(None))
    reasoning_data: Json = {}
    if entry.format is not None:
        reasoning_data = file_data(entry.format)

    routed = [data for data in (calls_data, reasoning_data) if data.get("version") == 1]
    if not routed:
        data = _combined(calls_data, reasoning_data, entry)
    elif calls_data and reasoning_data and calls_data is not reasoning_data:
        raise FormatError(
            f"{tool_parser} and {reasoning_parser} can't be combined: {routed[0]['name']} has "
            "headers that route both reasoning and calls. Use its two parsers together."
        )
    else:
        data = routed[0]
    roles = [(tool_parser, "tool"), (reasoning_parser, "reasoning")]
    parsers = " and ".join(f"{role} parser {name}" for name, role in roles if name)
    return {
        **data,
        "description": f"What {registry.title} reads with the {parsers}.",
        "peers": {server: f"{tool_parser}+{reasoning_parser}".removesuffix("+")},
    }


def _combined(calls_data: Json, reasoning_data: Json, entry: ReasoningParserEntry) -> Json:
    """One file's calls, with another's reasoning and with its markup around the answer."""
    data = {"version": 2, "name": "", **calls_data}
    data.pop("reasoning", None)
    ends_reasoning = False
    if reasoning_data:
        data["reasoning"] = {**reasoning_data["reasoning"], "starts_open": entry.start == "inside"}
    data["content"] = _both(reasoning_data.get("content", {}), calls_data.get("content", {}))
    if calls_data:
        ends_reasoning = bool(entry.ends_at) and _opening(calls_data).startswith(entry.ends_at)
        data["calls"] = {**calls_data["calls"], "in_reasoning": ends_reasoning}
    if "states" in data and not ends_reasoning:
        # A file amends this state only to add more ways into its calls.
        data["states"] = {key: state for key, state in data["states"].items() if key != "reasoning"}
    return data


def _both(first: Json, second: Json) -> Json:
    """A `[content]` table with the markers of two."""
    if not first or first == second:
        return second
    ignored = [second[key] for key in ("open", "close") if key in second]
    ignored += first.get("ignore", []) + second.get("ignore", [])
    return first | {"ignore": ignored, "stops": first.get("stops", []) + second.get("stops", [])}


def _require_known(server: str, name: str, role: str, known: list[str]) -> None:
    if not name or name in known:
        return
    registry = REGISTRIES[server]
    hint = suggestion(name[:100], known)
    if role == "tool" and name in registry.reasoning:
        hint = f"It is a reasoning parser, which follows a plus: {server}:+{name}."
    raise FormatError(f"{registry.title} has no {role} parser {quote(name)}. {hint}")


def _needs_template(name: str) -> FormatError:
    return FormatError(
        f"{name} is a generic parser, which needs the model's template to know a syntax. "
        "Give the template in place of the format: --template FILE, or wb.find_format(template)."
    )
