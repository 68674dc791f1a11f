"""The flags that turn a server's parsers on."""

from workbench.parsing.formats.load import load_format
from workbench.parsing.formats.names import format_names
from workbench.parsing.formats.spec import Format

_SERVERS = {"vllm": "vLLM", "sglang": "SGLang"}
_NO_TOOL_FLAGS = "vLLM and SGLang need the model's --tool-call-parser"
_NO_REASONING_FLAGS = "vLLM and SGLang need the model's --reasoning-parser"


def tool_parser_flags(spec: Format | None) -> str:
    """How each server is made to read this format's calls, as a clause."""
    clauses = []
    for server, name in _parser_names(spec, 0).items():
        switch = "--enable-auto-tool-choice " if server == "vllm" else ""
        clauses.append(f"{_SERVERS[server]} needs {switch}--tool-call-parser {name}")
    return ", ".join([*(clauses or [_NO_TOOL_FLAGS]), "and llama.cpp --jinja"])


def reasoning_parser_flags(spec: Format | None) -> str:
    """How each server is made to set this format's reasoning apart, as a clause."""
    clauses = [
        f"{_SERVERS[server]} needs --reasoning-parser {name}"
        for server, name in _parser_names(spec, 1).items()
    ]
    others = "and llama.cpp a --reasoning-format other than none"
    return ", ".join([*(clauses or [_NO_REASONING_FLAGS]), others])


def _parser_names(spec: Format | None, part: int) -> dict[str, str]:
    """Each server's name for the tool parser (part 0) or the reasoning parser (part 1)."""
    if spec is None:
        return {}
    peers = spec.peers
    if not peers and spec.name in format_names():  # A detected format has only its file's keys.
        peers = load_format(spec.name).peers
    names = {server: f"{peers.get(server, '')}+".split("+")[part] for server in _SERVERS}
    return {server: name for server, name in names.items() if name}
