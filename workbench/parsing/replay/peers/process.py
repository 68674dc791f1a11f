"""vLLM's or SGLang's parser, run by `worker.py` in the interpreter that has it installed."""

import json
import os
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO

from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.values import Json
from workbench.core.worker import loading
from workbench.parsing.pieces import Chunk
from workbench.parsing.replay.peers.interface import (
    Outcome,
    ParserRunner,
    Pulse,
    as_delta,
    no_pulse,
)
from workbench.parsing.replay.peers.setup import PeerSetup, setup_for
from workbench.parsing.replay.setting import Setting

_WORKER = Path(__file__).with_name("worker.py")
_PULSE_SECONDS = 0.25
_OFFLINE = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}


class PeerProcess:
    """A running worker. It holds one parser at a time, and imports each project only once."""

    def __init__(
        self, python: str, process: subprocess.Popen[str], log: IO[bytes], exchanges: Executor
    ) -> None:
        self._python = python
        self._process = process
        self._log = log
        self._exchanges = exchanges
        self._project = ""

    def names(self, project: str) -> Json:
        """The names in a project's registries, under `tools` and `reasoning`."""
        self._project = project
        with loading():
            return self._ask({"project": project})

    def set_up(self, setup: PeerSetup) -> None:
        """Make the parser that later runs use."""
        self._project = setup.project
        with loading():
            self._ask(asdict(setup))

    def run(self, chunks: Sequence[Chunk], pulse: Pulse = no_pulse, /) -> Outcome:
        """Feed the chunks to a new parser."""
        reply = self._ask(list(chunks), pulse)
        deltas = [list(map(as_delta, sent)) for sent in reply["deltas"]]
        return Outcome(deltas, reply["raised"], reply["seconds"])

    def _ask(self, message: object, pulse: Pulse = no_pulse) -> Json:
        exchange = self._exchanges.submit(_exchange, self._process, message)
        while not wait([exchange], _PULSE_SECONDS).done:
            pulse()
        reply = exchange.result()
        if reply is not None and "error" not in reply:
            return reply
        if reply is None:
            reason = _last_words(self._log) or "it gave no answer in time"
        else:
            reason = reply["error"][:600]
        failure = f"{self._project}'s parser failed in {self._python}: {reason}"
        if reply is None or reason.startswith(("ModuleNotFoundError", "ImportError")):
            raise WorkbenchError(
                f"{failure}. Check that it is installed there, "
                "or name its interpreter with --python."
            )
        raise PeerRefusal(failure.rstrip(".") + ".", reason)


class PeerRefusal(WorkbenchError):
    """The project is installed, but it can't make this parser for this tokenizer."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


@contextmanager
def open_process(python: str) -> Iterator[PeerProcess]:
    """A context that gives a worker in this interpreter, and ends it afterwards."""
    # With one thread, a run whose pulse has raised still ends before the next one begins.
    with tempfile.TemporaryFile() as log, ThreadPoolExecutor(1) as exchanges:
        process = _start(python, log)
        try:
            yield PeerProcess(python, process, log, exchanges)
        finally:
            process.kill()
            exchanges.shutdown(cancel_futures=True)
            with suppress(OSError):
                process.communicate()


@contextmanager
def open_worker(project: str, names: str, setting: Setting, python: str) -> Iterator[ParserRunner]:
    """A context that gives the runner of a project's parser, and ends its process afterwards.

    `names` is "TOOLS+REASONING", as the project calls its parsers. If empty, the format says.
    """
    setup = setup_for(project, names, setting)
    with open_process(python) as process:
        process.set_up(setup)
        yield process.run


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
