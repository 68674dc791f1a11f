"""One way to run any parser over a list of chunks."""

import importlib
import inspect
import json
import os
import runpy
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.values import Json
from workbench.parsing.formats.spec import Format
from workbench.parsing.pieces import Chunk, token_chunks
from workbench.parsing.replay.peers.response_template import response_template_parser
from workbench.parsing.stream_parser import StreamParser
from workbench.protocol.response import Delta
from workbench.tokens.vocabulary import TokenTable


class Outcome(NamedTuple):
    """The deltas for each chunk. The last chunk's include those of the end of the output."""

    deltas: list[list[Delta]]
    raised: str | None = None
    seconds: float = 0.0


Runner = Callable[[Sequence[Chunk]], Outcome]


@dataclass(frozen=True)
class Setting:
    """What every parser in a comparison is told."""

    format: Format
    thinking: bool | None
    tools: list[Json] | None
    table: TokenTable
    ids: list[int]


def as_delta(value: Any) -> Delta:
    if isinstance(value, Delta):
        return value
    data = value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else dict(value)
    data["reasoning"] = data.get("reasoning") or data.get("reasoning_content")
    return Delta.model_validate({key: each for key, each in data.items() if each is not None})


def in_process(make: Callable[[], Any]) -> Runner:
    def deltas(result: Any) -> list[Delta]:
        return [
            as_delta(each)
            for each in (result if isinstance(result, list | tuple) else [result])
            if each
        ]

    def run(chunks: Sequence[Chunk]) -> Outcome:
        sent: list[list[Delta]] = []
        try:
            parser = make()
            for text, ids in chunks or [Chunk("", None)]:
                sent.append(deltas(parser.feed(text, ids)))
            sent[-1] += deltas(parser.finish())
        except Exception as error:
            return Outcome(sent, f"{type(error).__name__}: {error}")
        return Outcome(sent)

    return run


def ours(setting: Setting) -> Runner:
    return in_process(
        partial(
            StreamParser,
            setting.format,
            thinking=setting.thinking,
            tools=setting.tools,
            tokenizer=setting.table,
        )
    )


@contextmanager
def open_parser(parser: Any, setting: Setting, python: str | None = None) -> Iterator[Runner]:
    """`parser` is None for ours, a class or factory, or one of the names in docs/parser.md."""
    project, _, detail = parser.partition(":") if isinstance(parser, str) else ("", "", "")
    if parser is None:
        yield ours(setting)
    elif project in ("vllm", "sglang"):
        with _worker(project, detail, setting, python or sys.executable) as run:
            yield run
    elif project == "transformers" or isinstance(parser, dict):
        yield in_process(
            response_template_parser(parser if isinstance(parser, dict) else detail, setting.tools)
        )
    else:
        yield in_process(
            _users_class(_import(parser) if isinstance(parser, str) else parser, setting)
        )


def _import(name: str) -> Any:
    module, _, attribute = name.rpartition(":")
    if not module:
        raise WorkbenchError(
            f"{name!r} names no parser. Use vllm, sglang, transformers:MODEL or file.py:Class."
        )
    try:
        return (
            runpy.run_path(module)[attribute]
            if module.endswith(".py")
            else _member(module, attribute)
        )
    except Exception as error:
        raise WorkbenchError(
            f"Cannot load {attribute} from {module}: {type(error).__name__}: {error}"
        ) from error


def _member(module: str, attribute: str) -> Any:
    return getattr(importlib.import_module(module), attribute)


def _users_class(kind: Any, setting: Setting) -> Callable[[], Any]:
    offered = {"thinking": setting.thinking, "tools": setting.tools}
    try:
        options = {
            name: value
            for name, value in offered.items()
            if name in inspect.signature(kind).parameters
        }
        sample = kind(**options)
        inspect.signature(sample.feed).bind("", None)
        inspect.signature(sample.finish).bind()
    except Exception as error:
        wanted = (
            "A parser is a class with feed(text, token_ids) and finish(), which both return deltas"
        )
        raise WorkbenchError(
            f"{wanted}. This one failed: {type(error).__name__}: {error}"
        ) from error
    return lambda: kind(**options)


def _setup(project: str, names: str, setting: Setting) -> Json:
    chosen = names or setting.format.peers.get(project)
    if not chosen:
        raise WorkbenchError(
            f"{setting.format.name} names no {project} parser. Give one: {project}:TOOLS+REASONING."
        )
    tool_parser, _, reasoning_parser = chosen.partition("+")
    tokens = token_chunks(setting.ids, setting.table)
    text, spec = "".join(token.text for token in tokens), setting.format
    # Their reasoning parsers must be told; ours looks for a leading marker.
    opens = spec.thinking is None or text.lstrip().startswith(spec.spellings[spec.thinking.open])
    thinking = opens if setting.thinking is None else setting.thinking
    return {
        "project": project,
        "tool_parser": tool_parser or None,
        "reasoning_parser": (reasoning_parser or None) if thinking or not tool_parser else None,
        "thinking": thinking,
        "tools": setting.tools or _tools_called(setting, tokens),
        "texts": {
            token_id: setting.table.token_bytes(token_id).decode(errors="ignore")
            for token_id in setting.ids
        },
        "added": setting.table.added_ids,
    }


def _tools_called(setting: Setting, tokens: Iterable[Chunk]) -> list[Json]:
    """Servers parse calls only for a request with tools, so we declare those that the output calls."""
    deltas = [delta for sent in ours(setting)(list(tokens)).deltas for delta in sent]
    names = {
        call.function.name for delta in deltas for call in delta.tool_calls if call.function.name
    }
    return [{"type": "function", "function": {"name": name}} for name in sorted(names or ["tool"])]


@contextmanager
def _worker(project: str, names: str, setting: Setting, python: str) -> Iterator[Runner]:
    setup = _setup(project, names, setting)
    quiet = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
    with tempfile.TemporaryFile() as log:
        try:
            command = [str(Path(python).expanduser()), str(Path(__file__).with_name("worker.py"))]
            pipe = subprocess.PIPE
            process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=log, text=True, env=os.environ | quiet
            )
        except OSError as error:
            raise WorkbenchError(
                f"Cannot run {python}: {error.strerror}. Give the path of a Python."
            ) from error

        def ask(message: Any) -> Outcome:
            reply = _exchange(process, message)
            if reply is None:
                log.seek(0)
                reply = {
                    "error": log.read()[-300:].decode(errors="replace").strip()
                    or "it gave no answer in time"
                }
            if "error" in reply:
                hint = "Check that it is installed there, or name its interpreter with --python."
                raise WorkbenchError(
                    f"{project}'s parser failed in {python}: {reply['error'][:600]}. {hint}"
                )
            deltas = [[as_delta(each) for each in sent] for sent in reply["deltas"]]
            return Outcome(deltas, reply["raised"], reply["seconds"])

        try:
            ask(setup)
            yield ask
        finally:
            process.kill()
            with suppress(OSError):
                process.communicate()


def _exchange(process: subprocess.Popen[str], message: Any) -> Json | None:
    assert process.stdin and process.stdout
    watchdog = threading.Timer(limits.PEER_SECONDS, process.kill)
    watchdog.start()
    try:
        print(json.dumps(message), file=process.stdin, flush=True)
        reply: Json = json.loads(process.stdout.readline())
    except (OSError, ValueError):
        return None
    finally:
        watchdog.cancel()
    return reply
