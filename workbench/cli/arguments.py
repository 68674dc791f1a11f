"""The commands and their flags. This imports none of the stages, so that `--help` is quick."""

from argparse import SUPPRESS, Action, ArgumentParser, ArgumentTypeError

from workbench.cli.flags import Flags
from workbench.core.errors import WorkbenchError

_MODEL = "a Hub id[@REVISION], a folder, an adapter or a .gguf file"
_FORMAT = "a format's name, vllm:TOOLS+REASONING (or sglang:), or a TOML file"


def build_parser() -> ArgumentParser:
    """The parser of the whole command line. Each command runs in `commands/` under its name."""
    description = "Follow a chat request through every stage."
    parser = ArgumentParser(prog="workbench", description=description)
    parser.add_argument(
        "--version", action=_ShowVersion, nargs=0, default=SUPPRESS, help="show the version"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> Flags:
        return Flags(commands.add_parser(name, help=summary, description=summary))

    _trace(command("trace", "run a request on a model or a server, and show every stage"))
    _render(command("render", "render a request with a source map"))
    _tokens(command("tokens", "show a request's tokens and its assistant mask"))
    _lint(command("lint", "find a template's faults on built-in conversations"))
    _fix(command("fix", "mend a template, with a proof that nothing else changes"))
    _diff(command("diff", "compare two templates, models, servers or traces, token by token"))
    _format(command("format", "find how a model writes calls, and the parsers that read them"))
    _parse(command("parse", "step through a model's output, or put a parser on trial"))
    _profile(command("profile", "time a request on a model or on a server"))
    _doctor(command("doctor", "probe a server, and say what is wrong with its set-up"))
    _check(command("check", "compare the prompts, ids and findings of cases with a snapshot"))
    _log(command("log", "follow an agent's run, and find what breaks its prefix cache"))
    _audit(command("audit", "check every row of a dataset or a request log"))
    _score(command("score", "show a model's loss on a conversation, or rank a dataset's rows"))
    _ui(command("ui", "open the app, with OpenAI's and Anthropic's APIs on its port"))
    return parser


class _ShowVersion(Action):
    """`--version`. argparse's own action needs the version at every start, which is slow."""

    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"chat-workbench {version('chat-workbench')}")
        parser.exit()


def _trace(flags: Flags) -> None:
    _request(flags)
    default = "by default the request's, else granite-4.0-350m; with --url, the reference"
    _model(flags, f"{_MODEL}; {default}")
    flags.setting("--url", metavar="BASE_URL", help="have this OpenAI-compatible server generate")
    _connection(flags)
    flags.setting(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a field of the request, such as temperature=0; null removes it",
    )
    flags.input("--format", help=f"{_FORMAT}; by default detected from the template")
    flags.switch("--no-generate", "stop after the tokens, and load no weights")
    _running(flags)
    _redaction(flags)
    flags.output("--save", "save the trace")
    _result(flags)


def _redaction(flags: Flags) -> None:
    flags.switch("--redact", "mask keys, tokens, passwords and e-mail addresses in the result")
    flags.setting(
        "--redact-pattern",
        action="append",
        default=[],
        metavar="REGEX",
        help="mask what this regular expression matches too; it implies --redact",
    )


def _render(flags: Flags) -> None:
    _request(flags)
    _model(flags)
    _template(flags)
    flags.switch("--spans", "list where every piece of the prompt came from")
    _no_adapt(flags)
    _trust(flags)
    _result(flags)


def _tokens(flags: Flags) -> None:
    _request(flags)
    _model(flags, is_required=True)
    _template(flags)
    flags.modes(
        {
            "--text": "the file is plain text",
            "--ids": "the file has token ids or labels, as a list or as Python prints them",
            "--prefix": "compare with the previous turn, as a prefix cache does",
        }
    )
    flags.input("--labels", metavar="FILE", help="your trainer's mask or labels, to compare")
    flags.switch("--sanitize-control-tokens", "encode typed control tokens as text")
    _no_adapt(flags)
    _trust(flags)
    _result(flags)


def _lint(flags: Flags) -> None:
    flags.input(
        "templates", role="model", nargs="*", metavar="TEMPLATE", help="files, folders or Hub ids"
    )
    flags.setting(
        "--url",
        metavar="BASE_URL",
        help="a llama.cpp server that runs the template, to compare with; alone, lint its own",
    )
    flags.switch("--strict", "exit with 1 for warnings too")
    _connection(flags)
    _base(flags)
    _result(flags)


def _fix(flags: Flags) -> None:
    flags.input("template", role="model", metavar="TEMPLATE", help="a template's file, or a model")
    flags.setting(
        "--only",
        action="append",
        default=[],
        metavar="CODE",
        help="mend only these findings; 'default' stands for all that need no asking",
    )
    flags.switch("--pretty", "put each tag on its own line; it mends only what --only names")
    flags.input("--requests", metavar="FILE", help="your own, as JSON or JSONL, for the proof")
    _model(flags, "the model of a template's file, for its special tokens")
    flags.output(
        "--output",
        "write a .jinja file, a copy of the config (.json), or a folder of the model's small files",
        may_be_folder=True,
    )
    flags.switch("--strict", "exit with 1 for warnings that are left too")
    _result(flags)


def _diff(flags: Flags) -> None:
    _request(flags)
    side = "a template's file, a model, a server's base URL or a saved trace"
    flags.input("left", role="model", metavar="LEFT", help=side)
    flags.input(
        "right",
        role="model",
        nargs="?",
        metavar="RIGHT",
        help="the same; leave it out if REQUEST and LEFT are two saved traces",
    )
    flags.switch("--exit-code", "exit with 1 if the sides differ")
    _connection(flags)
    _model(flags, "the tokenizer for a side that is only a template")
    flags.switch("--text", "the file is plain text, and the sides are tokenizers")
    _no_adapt(flags)
    _trust(flags)
    _result(flags)


def _format(flags: Flags) -> None:
    flags.input("template", role="model", metavar="TEMPLATE", help="a template's file, or a model")
    _base(flags)
    flags.output("--toml", "write the format as a file, for --format")
    flags.output("--response-template", "write transformers' response_template, as JSON")
    flags.input(
        "--python",
        role="program",
        metavar="PATH",
        help="an interpreter that has vLLM or SGLang, to confirm the flags with their own parsers",
    )
    _trust(flags)
    _result(flags)


def _parse(flags: Flags) -> None:
    flags.input(
        "output",
        metavar="OUTPUT",
        help="text, a JSON list of chunks or ids, a server's answer, or a saved parse",
    )
    flags.input("--served", metavar="FILE", help="the stream or response that a server made of it")
    flags.switch("--text", "read OUTPUT as plain text, whatever it looks like")
    flags.input("--format", help=f"{_FORMAT}; by default detected from the output")
    flags.input("--template", role="model", metavar="FILE", help="use the format that this writes")
    flags.yes_or_no("--thinking", "whether the output starts in a think block")
    flags.input("--tools", metavar="FILE", help="a list of tools, or a request that has them")
    flags.input(
        "--tokenizer",
        "--model",
        role="model",
        metavar="MODEL",
        help="for token ids; its template's format is tried first",
    )
    _base(flags)
    flags.switch("--check", "replay under many chunkings, and shrink any difference")
    flags.input(
        "--parser",
        role="parser",
        help="vllm[:TOOLS+REASONING], sglang[:...], transformers:MODEL or file.py:Class",
    )
    flags.input(
        "--python", role="program", metavar="PATH", help="the interpreter that has vLLM or SGLang"
    )
    _trust(flags)
    flags.setting("--seconds", type=float, metavar="N", help="the time limit of --check")
    flags.output("--export-test", "write what --check finds as a pytest file")
    _result(flags)


def _profile(flags: Flags) -> None:
    _request(flags, is_optional=True)
    _model(flags, f"{_MODEL}; with --url, the name that the server knows")
    flags.setting(
        "--url",
        metavar="BASE_URL",
        help="an OpenAI-compatible server, which gets all of the file's requests",
    )
    flags.number("--runs", "measured runs (default 3)", default=3)
    flags.number("--warmup", "runs before them (default 1)", default=1)
    flags.number("--concurrency", "for --url (default 1)", default=1)
    flags.switch("--unique-prefixes", "for --url: start each request so that no cache has it")
    _connection(flags)
    flags.switch("--operators", "add time by layer type and by operator")
    flags.switch("--tune", "find the fastest dtype, threads, attention and compile")
    flags.setting("--budget", type=float, metavar="SECONDS", help="for --tune (default 300)")
    flags.setting(
        "--sweep",
        action="append",
        default=[],
        metavar="AXIS=A,B",
        help="for example threads=1,2, or with --url concurrency=1,4,16",
    )
    flags.input(
        "--compare",
        nargs=2,
        metavar=("BEFORE", "AFTER"),
        help="compare two saved profiles, or two saved sweeps",
    )
    _running(flags)
    flags.output("--save", "save the profile or the sweep")
    flags.output("--csv", "write the table")
    flags.output("--chrome-trace", "write the last run, for Perfetto")
    _result(flags)


def _check(flags: Flags) -> None:
    flags.input("cases", metavar="CASES", help="requests as JSON or JSONL, or a folder of such")
    flags.output("--snapshot", "what to compare with, and to write with --update", is_required=True)
    flags.switch("--update", "accept what the cases give now")
    _protocol(flags)
    _model(flags)
    _template(flags)
    flags.setting("--url", metavar="BASE_URL", help="a server, whose own prompts are checked")
    _connection(flags)
    flags.switch("--strict", "exit with 1 for any warning or error, also one in the snapshot")
    _trust(flags)
    _result(flags)


def _doctor(flags: Flags) -> None:
    flags.setting("--url", required=True, metavar="BASE_URL", help="an OpenAI-compatible server")
    _model(flags, f"what it should be serving: {_MODEL}")
    flags.setting("--served-name", metavar="NAME", help="by default the first that it lists")
    flags.setting(
        "--only",
        action="append",
        default=[],
        metavar="NAME",
        help="run only these probes or groups, for example calls,prefix-cache",
    )
    flags.setting(
        "--budget",
        type=int,
        default=60_000,
        metavar="TOKENS",
        help="the most to spend, in prompts and outputs (default 60000)",
    )
    _connection(flags)
    _trust(flags)
    _result(flags)


def _log(flags: Flags) -> None:
    forms = "a log's file or folder: JSONL, HAR, LiteLLM's, SDK debug lines; - for standard input"
    flags.input("source", nargs="?", metavar="SOURCE", help=forms)
    flags.switch("--history", "read the requests that the app and the proxy have recorded")
    _protocol(flags)
    _model(flags, f"{_MODEL}; without one, the requests' text is compared")
    _template(flags)
    flags.setting(
        "--prices", metavar="LIST", help="for a million tokens: input=3,cached=0.3,output=15"
    )
    flags.number("--step", "whose prompt to break down, from 0; by default the longest")
    _redaction(flags)
    flags.switch("--strict", "exit with 1 for warnings too")
    _trust(flags)
    _result(flags)


def _audit(flags: Flags) -> None:
    flags.input(
        "dataset",
        nargs="+",
        metavar="DATASET",
        help="JSONL, JSON, CSV, TSV or Parquet files, a folder, a glob, or a Hub id",
    )
    _dataset(flags)
    _protocol(flags)
    _model(flags, is_required=True)
    _template(flags)
    _mode(flags)
    flags.number("--max-length", "report answers that truncation would cut")
    flags.setting(
        "--packing",
        nargs="?",
        const="bfd",
        choices=("bfd", "bfd_split", "wrapped"),
        help="the trainer packs rows to --max-length; by default with TRL's bfd",
    )
    flags.input("--format", help=f"for rows of raw output: {_FORMAT}")
    flags.yes_or_no("--thinking", "whether raw outputs start in a think block")
    flags.number("--workers", "processes; by default one for each core")
    flags.setting("--scheduler", metavar="ADDRESS", help="run on a Dask cluster")
    flags.switch("--strict", "exit with 1 for warnings too")
    _trust(flags)
    flags.output("--output", "write per-row results, as .csv or .parquet")
    flags.output("--keep", "write the clean rows, in their original form")
    flags.output("--drop", "write the other rows, with their reasons")
    flags.setting(
        "--repair",
        action="append",
        nargs="?",
        const="all",
        choices=("all", "null-padding", "double-encoded-arguments"),
        help="make these safe repairs before a row is checked and kept; by default all",
    )
    _result(flags)


def _score(flags: Flags) -> None:
    forms = "a conversation with its answers, a saved trace, or a dataset; - for standard input"
    flags.input("request", metavar="REQUEST", help=forms)
    flags.number("--row", "show this row of a dataset token by token")
    _dataset(flags)
    _protocol(flags)
    _model(flags, is_required=True)
    flags.input(
        "--against",
        role="model",
        metavar="MODEL",
        help="compare with this model; base is the same one with its adapter off",
    )
    _mode(flags)
    flags.number("--max-length", "cut each sequence here, as the trainer does")
    flags.switch("--strict", "exit with 1 for warnings too")
    _running(flags)
    flags.output("--csv", "write a line for each token, or for each row of a dataset")
    _result(flags)


def _ui(flags: Flags) -> None:
    flags.input("trace", nargs="?", metavar="TRACE", help="a saved trace to open")
    flags.setting(
        "--host", default="127.0.0.1", help="any other than loopback needs WORKBENCH_API_KEY"
    )
    flags.setting("--port", type=int, help="by default the first free one from 7860")
    _model(flags)
    flags.input("--format", help=f"for --model: {_FORMAT}")
    flags.setting(
        "--upstream",
        metavar="BASE_URL",
        help="pass API requests through to this server, and record them",
    )
    flags.switch("--passive", "don't ask the upstream for the prompts of the requests")
    _connection(flags)
    flags.input(
        "--allow-model",
        role="model",
        action="append",
        default=[],
        metavar="MODEL",
        help="one more that visitors may load",
    )
    flags.input(
        "--media-folder", metavar="FOLDER", help="the folder whose files API requests may read"
    )
    flags.setting(
        "--media-domain",
        action="append",
        default=[],
        metavar="HOST",
        help="one that they may fetch from",
    )
    flags.switch("--parser-only", "the parser debugger alone, which needs no torch")
    flags.switch("--no-browser", "don't open a browser")
    _running(flags)


# The flags that several commands share.


def _request(flags: Flags, *, is_optional: bool = False) -> None:
    forms = "JSON, JSONL, a curl command or a saved trace; - for standard input"
    if is_optional:
        flags.input("request", nargs="?", metavar="REQUEST", help=forms)
    else:
        flags.input("request", metavar="REQUEST", help=forms)
    flags.number("--row", "which of several requests in the file, from 1")
    _protocol(flags)


def _dataset(flags: Flags) -> None:
    flags.setting("--split", help="of a folder or a Hub id; for the latter, train by default")
    flags.setting("--subset", help="one of the configs that the dataset's card lists")
    flags.setting(
        "--column",
        action="append",
        metavar="OURS=YOURS",
        help="read a column under another name, as in prompt=query",
    )
    flags.setting("--id-column", metavar="NAME", help="your ids; by default id, uuid or the like")


def _mode(flags: Flags) -> None:
    flags.setting(
        "--mode",
        choices=("whole", "completion", "assistant"),
        help="what the trainer computes its loss on; by default a row's form decides",
    )


def _model(flags: Flags, help: str = _MODEL, *, is_required: bool = False) -> None:
    flags.input("--model", role="model", required=is_required, help=help)
    _base(flags)


def _base(flags: Flags) -> None:
    flags.input("--base", role="model", metavar="MODEL", help="another base for a LoRA adapter")


def _protocol(flags: Flags) -> None:
    flags.setting(
        "--protocol",
        type=_protocol_name,
        metavar="NAME",
        help="openai_chat, anthropic, responses, completions or llama_stack; by default detected",
    )


def _protocol_name(name: str) -> str:
    """The name, if a dialect has it. With `choices`, every start would import the dialects."""
    from workbench.protocol.dialects import named_dialect

    try:
        return named_dialect(name).name
    except WorkbenchError as error:
        raise ArgumentTypeError(str(error)) from error


def _connection(flags: Flags) -> None:
    """The flags of a command that calls a server, which `connection.options_of` reads."""
    flags.setting(
        "--header",
        action="append",
        default=[],
        metavar="'NAME: VALUE'",
        help="one more header for the server; its key is taken from OPENAI_API_KEY",
    )
    flags.input("--ca-file", metavar="FILE", help="the authority that signed its certificate")
    flags.setting(
        "--timeout", type=float, metavar="SECONDS", help="how long it may be silent (default 600)"
    )


def _template(flags: Flags) -> None:
    flags.input(
        "--template",
        role="model",
        metavar="FILE",
        help="a .jinja, .json or .gguf file, a folder or a Hub id, in place of the model's own",
    )


def _no_adapt(flags: Flags) -> None:
    flags.switch("--no-adapt", "hand the messages over as apply_chat_template does")


def _trust(flags: Flags) -> None:
    flags.switch("--trust-remote-code", "let the model run its own Python")


def _running(flags: Flags) -> None:
    """The flags of a command that may run a model."""
    _template(flags)
    flags.setting("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")
    flags.setting(
        "--device-map",
        choices=("auto", "balanced", "balanced_low_0", "sequential"),
        help="spread the weights over the GPUs, and offload what does not fit",
    )
    flags.setting("--dtype", default="auto", help="auto, float32, bfloat16 or float16")
    flags.setting("--attention", metavar="NAME", help="sdpa, eager or flash_attention_2")
    flags.number("--threads", "CPU threads; by default torch's number")
    flags.yes_or_no("--compile", "use a static cache and torch.compile")
    flags.switch("--enable-embeddings", "accept image_embeds and audio_embeds parts")
    flags.setting(
        "--media-limit",
        action="append",
        default=[],
        metavar="KIND=N",
        help="items in a request: image=1",
    )
    flags.setting(
        "--logits-processor-pattern",
        metavar="REGEX",
        help="the logits_processors a request may name",
    )
    _trust(flags)


def _result(flags: Flags) -> None:
    """The flags that `output.emit` reads."""
    flags.switch("--json", "write JSON alone to standard output")
    flags.output("--html", "also write a self-contained page")
