"""vLLM's or SGLang's parser, run by `worker.py` in the interpreter that has it installed."""

import json
import os
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.values import Json
from workbench.core.worker import loading
from workbench.parsing.pieces import Chunk, text_of, token_chunks
from workbench.parsing.replay.peers.interface import (
    Outcome,
    ParserRunner,
    Pulse,
    as_delta,
    no_pulse,
    our_parser,
)
from workbench.parsing.replay.setting import Setting

_WORKER = Path(__file__).with_name("worker.py")
_PULSE_SECONDS = 0.25
_OFFLINE = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}


@contextmanager
def open_worker(project: str, names: str, setting: Setting, python: str) -> Iterator[ParserRunner]:
    """A context that gives the runner of a project's parser, and ends its process afterwards.

    `names` is "TOOLS+REASONING", as the project calls its parsers. If empty, the format says.
    """
    setup = _setup_message(project, names, setting)
    # With one thread, a run whose pulse has raised still ends before the next one begins.
    with tempfile.TemporaryFile() as log, ThreadPoolExecutor(1) as exchanges:
        process = _start(python, log)

        def ask(message: object, pulse: Pulse = no_pulse) -> Outcome:
            exchange = exchanges.submit(_exchange, process, message)
            while not wait([exchange], _PULSE_SECONDS).done:
                pulse()
            reply = exchange.result()
            if reply is None:
                reply = {"error": _last_words(log) or "it gave no answer in time"}
            if "error" in reply:
                raise WorkbenchError(
                    f"{project}'s parser failed in {python}: {reply['error'][:600]}. "
                    "Check that it is installed there, or name its interpreter with --python."
                )
            deltas = [list(map(as_delta, sent)) for sent in reply["deltas"]]
            return Outcome(deltas, reply["raised"], reply["seconds"])

        try:
            with loading():
                ask(setup)
            yield ask
        finally:
            process.kill()
            exchanges.shutdown(cancel_futures=True)
            with suppress(OSError):
                process.communicate()


def _start(python: str, log: IO[bytes]) -> subprocess.Popen[str]:
    try:
        return subprocess.Popen(
            [str(Path(python).expanduser()), str(_WORKER)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=os.environ | _OFFLINE,
        )
    except OSError as error:
        raise WorkbenchError(
            f"Cannot run {python}: {error.strerror}. Give the path of a Python."
        ) from error


def _exchange(process: subprocess.Popen[str], message: object) -> Json | None:
    """The worker's reply to a message, or None if it died or took too long."""
    assert process.stdin is not None and process.stdout is not None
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


def _last_words(log: IO[bytes]) -> str:
    """The end of what the worker wrote to standard error."""
    log.seek(0)
    return log.read()[-300:].decode(errors="replace").strip()


def _setup_message(project: str, names: str, setting: Setting) -> Json:
    """The first message to a worker, from which it builds the parser and a tokenizer."""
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
    token_texts = {
        token_id: setting.table.token_bytes(token_id).decode(errors="ignore")
        for token_id in setting.ids
    }
    return {
        "project": project,
        "tool_parser": tool_parser or None,
        "reasoning_parser": reasoning_parser or None,
        "thinking": thinking,
        "tools": setting.tools or _tools_called(setting, tokens),
        "texts": token_texts,
        "added": setting.table.added_ids,
    }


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
