"""The commands' flags."""

from argparse import ArgumentParser, BooleanOptionalAction
from importlib.metadata import version
from typing import Any

_MODEL = "a Hub id or a folder"
_TEMPLATE = "a .jinja, .json or .gguf file, a folder or a Hub id, in place of the model's template"
_FORMAT = "a shipped format's name, or a TOML file"


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="workbench", description="Follow a chat request through every stage."
    )
    parser.add_argument(
        "--version", action="version", version=f"chat-workbench {version('chat-workbench')}"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for add in (_trace, _render, _tokens, _lint, _diff, _parse, _profile, _audit, _ui):
        add(commands)
    return parser


def _command(commands: Any, name: str, summary: str) -> ArgumentParser:
    command: ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    if name != "ui":
        command.add_argument(
            "--json", action="store_true", help="write JSON alone to standard output"
        )
        command.add_argument("--html", metavar="FILE", help="also write a self-contained page")
    if name != "lint":
        command.add_argument(
            "--trust-remote-code", action="store_true", help="let the model run its own Python"
        )
    return command


def _request(command: ArgumentParser, **more: Any) -> None:
    command.add_argument(
        "request",
        metavar="REQUEST",
        help="JSON, JSONL or a curl command; - for standard input",
        **more,
    )
    command.add_argument(
        "--row", type=int, metavar="N", help="which of several requests in the file, from 1"
    )


def _no_adapt(command: ArgumentParser) -> None:
    command.add_argument(
        "--no-adapt", action="store_true", help="hand the messages over as apply_chat_template does"
    )


def _running(command: ArgumentParser) -> None:
    command.add_argument("--template", metavar="FILE", help=_TEMPLATE)
    command.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")
    command.add_argument("--dtype", default="auto", help="auto, float32, bfloat16 or float16")
    command.add_argument(
        "--enable-embeddings",
        action="store_true",
        help="accept image_embeds and audio_embeds parts",
    )
    command.add_argument(
        "--media-limit",
        action="append",
        default=[],
        metavar="KIND=N",
        help="items in a request: image=1",
    )
    command.add_argument(
        "--logits-processor-pattern",
        metavar="REGEX",
        help="the logits_processors a request may name",
    )


def _trace(commands: Any) -> None:
    command = _command(commands, "trace", "run a request on a model, and show every stage")
    _request(command)
    command.add_argument(
        "--model", help=f"{_MODEL}; by default the request's, else granite-4.0-350m"
    )
    command.add_argument("--format", help=f"{_FORMAT}; by default detected from the template")
    command.add_argument("--save", metavar="FILE", help="save the trace")
    command.add_argument(
        "--no-generate", action="store_true", help="stop after the tokens, and load no weights"
    )
    _running(command)


def _render(commands: Any) -> None:
    command = _command(commands, "render", "render a request with a source map")
    _request(command)
    command.add_argument("--model", help=_MODEL)
    command.add_argument("--template", metavar="FILE", help=_TEMPLATE)
    command.add_argument(
        "--spans", action="store_true", help="list where every piece of the prompt came from"
    )
    _no_adapt(command)


def _tokens(commands: Any) -> None:
    command = _command(commands, "tokens", "show a request's tokens and its assistant mask")
    _request(command)
    command.add_argument("--model", required=True, help=_MODEL)
    command.add_argument("--template", metavar="FILE", help=_TEMPLATE)
    modes = command.add_mutually_exclusive_group()
    modes.add_argument("--text", action="store_true", help="the file is plain text")
    modes.add_argument("--ids", action="store_true", help="the file is a list of token ids")
    modes.add_argument(
        "--prefix",
        action="store_true",
        help="compare with the previous turn, as a prefix cache does",
    )
    command.add_argument(
        "--labels", metavar="FILE", help="your trainer's mask or labels, to compare"
    )
    command.add_argument(
        "--sanitize-control-tokens", action="store_true", help="encode typed control tokens as text"
    )
    _no_adapt(command)


def _lint(commands: Any) -> None:
    command = _command(commands, "lint", "find a template's faults on built-in conversations")
    command.add_argument(
        "templates", nargs="+", metavar="TEMPLATE", help="files, folders or Hub ids"
    )


def _diff(commands: Any) -> None:
    command = _command(
        commands, "diff", "compare two templates, models or tokenizers, token by token"
    )
    _request(command)
    for side in ("left", "right"):
        command.add_argument(side, metavar=side.upper(), help="a template's file, or a model")
    command.add_argument("--model", help="the tokenizer for a side that is only a template")
    command.add_argument(
        "--text", action="store_true", help="the file is plain text, and the sides are tokenizers"
    )
    _no_adapt(command)


def _parse(commands: Any) -> None:
    command = _command(commands, "parse", "step through a model's output, or put a parser on trial")
    command.add_argument(
        "output", metavar="OUTPUT", help="text, a JSON list of chunks or ids, or a captured stream"
    )
    command.add_argument(
        "--text", action="store_true", help="read OUTPUT as plain text, whatever it looks like"
    )
    command.add_argument("--format", help=f"{_FORMAT}; by default detected from the output")
    command.add_argument(
        "--thinking",
        action=BooleanOptionalAction,
        help="whether the output starts in a think block",
    )
    command.add_argument(
        "--tools", metavar="FILE", help="a list of tools, or a request that has them"
    )
    command.add_argument("--tokenizer", "--model", metavar="MODEL", help="for token ids")
    command.add_argument(
        "--check",
        action="store_true",
        help="replay under many chunkings, and shrink any difference",
    )
    command.add_argument(
        "--parser", help="vllm[:TOOLS+REASONING], sglang[:...], transformers:MODEL or file.py:Class"
    )
    command.add_argument("--python", metavar="PATH", help="the interpreter that has vLLM or SGLang")
    command.add_argument(
        "--export-test", metavar="FILE", help="write what --check finds as a pytest file"
    )


def _profile(commands: Any) -> None:
    command = _command(commands, "profile", "time a request on a model or on a server")
    _request(command, nargs="?")
    command.add_argument("--model", help=f"{_MODEL}; with --url, the name that the server knows")
    command.add_argument(
        "--url",
        metavar="BASE_URL",
        help="an OpenAI-compatible server; its key is in OPENAI_API_KEY",
    )
    for name, default, text in (
        ("runs", 3, "measured runs"),
        ("warmup", 1, "runs before them"),
        ("concurrency", 1, "for --url"),
    ):
        command.add_argument(
            f"--{name}", type=int, default=default, metavar="N", help=f"{text} (default {default})"
        )
    command.add_argument(
        "--operators", action="store_true", help="add time by layer type and by operator"
    )
    command.add_argument(
        "--compile", action="store_true", help="use a static cache and torch.compile"
    )
    command.add_argument(
        "--sweep", action="append", default=[], metavar="AXIS=A,B", help="for example threads=1,2"
    )
    command.add_argument(
        "--compare", nargs=2, metavar=("BEFORE", "AFTER"), help="compare two saved profiles"
    )
    for name, text in (
        ("save", "the profile"),
        ("csv", "the table"),
        ("chrome-trace", "the last run, for Perfetto"),
    ):
        command.add_argument(f"--{name}", metavar="FILE", help=f"write {text}")
    _running(command)


def _audit(commands: Any) -> None:
    command = _command(commands, "audit", "check every row of a dataset or a request log")
    command.add_argument(
        "dataset", metavar="DATASET", help="JSONL, gzipped JSONL, a JSON array or Parquet"
    )
    command.add_argument("--model", required=True, help=_MODEL)
    command.add_argument("--template", metavar="FILE", help=_TEMPLATE)
    command.add_argument(
        "--max-length", type=int, metavar="N", help="report answers that truncation would cut"
    )
    command.add_argument("--format", help=f"for rows of raw output: {_FORMAT}")
    command.add_argument(
        "--thinking",
        action=BooleanOptionalAction,
        help="whether raw outputs start in a think block",
    )
    command.add_argument(
        "--output", metavar="FILE", help="write per-row results, as .csv or .parquet"
    )
    command.add_argument(
        "--workers", type=int, metavar="N", help="processes; by default one for each core"
    )
    command.add_argument("--scheduler", metavar="ADDRESS", help="run on a Dask cluster")
    command.add_argument("--strict", action="store_true", help="exit with 1 for warnings too")


def _ui(commands: Any) -> None:
    command = _command(
        commands, "ui", "open the app, with an OpenAI-compatible endpoint on its port"
    )
    command.add_argument("trace", nargs="?", metavar="TRACE", help="a saved trace to open")
    command.add_argument(
        "--host", default="127.0.0.1", help="any other than loopback needs WORKBENCH_API_KEY"
    )
    command.add_argument("--port", type=int, help="by default the first free one from 7860")
    command.add_argument("--model", help=_MODEL)
    command.add_argument("--format", help=f"for --model: {_FORMAT}")
    command.add_argument(
        "--upstream",
        metavar="BASE_URL",
        help="pass API requests through to this server, and record them",
    )
    command.add_argument(
        "--allow-model",
        action="append",
        default=[],
        metavar="MODEL",
        help="one more that visitors may load",
    )
    command.add_argument(
        "--media-folder", metavar="FOLDER", help="the folder whose files API requests may read"
    )
    command.add_argument(
        "--media-domain",
        action="append",
        default=[],
        metavar="HOST",
        help="one that they may fetch from",
    )
    command.add_argument(
        "--parser-only", action="store_true", help="the parser debugger alone, which needs no torch"
    )
    command.add_argument("--no-browser", action="store_true", help="don't open a browser")
    _running(command)
