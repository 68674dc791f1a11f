"""The reuse that a log predicts, against what llama.cpp's cache does."""

import httpx
import pytest

import workbench as wb
from tests.agents.planted import BREAKS, run_agent
from tests.agents.runs import breaks
from tests.peers.servers import llama_server
from tests.support import GRANITE

pytestmark = pytest.mark.peers


def test_ten_steps_with_three_breaks():
    with llama_server("--parallel", "1", "--ctx-size", "4096") as url:

        def ask(request):
            # The logprobs tell which tokens the model wrote, so the test holds for any answer.
            body = request | {"logprobs": True}
            return httpx.post(f"{url}/chat/completions", json=body, timeout=600).json()

        log = wb.trace_log(run_agent(ask), GRANITE)
    assert BREAKS.items() <= breaks(log).items()
    predicted = [step.reusable_tokens for step in log.steps]
    assert predicted == pytest.approx([step.cached_tokens for step in log.steps], abs=2)
