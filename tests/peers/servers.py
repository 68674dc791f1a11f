"""Starts llama.cpp, vLLM's front end and `transformers serve` on loopback.

Each context manager gives a base URL that ends in /v1. The session's fixtures, in conftest.py,
hold a healthy server of each kind. Start one here only for other flags.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.servers import free_port, is_up, process, wait_until
from tests.support import GRANITE, ROOT

PEERS = ROOT / ".venv-peers"
PEER_PYTHON = Path(os.environ.get("WORKBENCH_PEER_PYTHON", PEERS / "bin/python"))
LLAMA_SERVER = Path(os.environ.get("WORKBENCH_LLAMA_SERVER", PEERS / "llama/bin/llama-server"))
GRANITE_GGUF = PEERS / "models/granite.gguf"
SMOL_GGUF = PEERS / "models/smol.gguf"

_START_SECONDS = 300
_NO_REPORTS = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def llama_server(*flags, gguf=GRANITE_GGUF):
    """llama.cpp's server, with two slots of 8,192 tokens. Later flags override earlier ones."""
    _require(LLAMA_SERVER, gguf)
    command = [LLAMA_SERVER, "--model", gguf, "--jinja", "--offline", "--no-ui"]
    command += ["--ctx-size", "16384", "--parallel", "2"]
    if "OMP_NUM_THREADS" in os.environ:
        command += ["--threads", os.environ["OMP_NUM_THREADS"]]
    return _serving([*command, *flags])


def vllm_front_end(*flags, model=GRANITE):
    """vLLM's request handling, template, tokenizer and parsers. It can't generate."""
    _require(PEER_PYTHON)
    command = [PEER_PYTHON, Path(__file__).with_name("start_vllm.py"), "launch", "render", model]
    return _serving([*command, *flags], VLLM_HOST_IP="127.0.0.1", VLLM_TARGET_DEVICE="cpu")


def transformers_server(model=GRANITE):
    """`transformers serve`, which needs nothing of `make servers`."""
    program = Path(sys.executable).with_name("transformers")
    return _serving([program, "serve", model, "--dtype", "float32"])


def _require(*paths):
    for path in paths:
        assert path.exists(), f"{path} is missing: run `make servers`"


@contextmanager
def _serving(command, **variables):
    """Run a server until the block ends. One that dies on starting fails with its log."""
    port = free_port()
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    environment = {**os.environ, **_NO_REPORTS, **variables}
    with (
        tempfile.NamedTemporaryFile() as log,
        process(command, stdout=log, stderr=subprocess.STDOUT, env=environment) as running,
    ):

        def is_ready():
            assert running.poll() is None, Path(log.name).read_text(errors="replace")[-3000:]
            return is_up(f"http://127.0.0.1:{port}/health")

        wait_until(is_ready, _START_SECONDS, pause=0.25)
        yield f"http://127.0.0.1:{port}/v1"
