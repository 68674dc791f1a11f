"""Other parsers on trial."""

import os
import subprocess
import sys

import pytest

import workbench as wb
from tests.parsing.samples import HERMES, LosesWhatFollows
from tests.support import ROOT, calls_of, only

PEER_PYTHON = os.environ.get("WORKBENCH_PEER_PYTHON", str(ROOT / ".venv-peers/bin/python"))


def test_a_fault_is_found_shrunk_and_exported(tmp_path):
    output = "<think>The tide turns.</think>At six o'clock."
    check = wb.check_parser(output, "think", parser=LosesWhatFollows)
    first = check.counterexamples[0]
    assert not check.passed
    assert first.chunks[first.culprits[0]].startswith("</think>")
    assert len(first.chunks) <= 2

    (tmp_path / "test_found.py").write_text(check.to_pytest())
    command = [sys.executable, "-m", "pytest", "-q", tmp_path]
    run = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert f"{len(check.counterexamples)} failed" in run.stdout
    assert "AssertionError" in run.stdout


def test_the_first_divergence():
    result = wb.compare_parser(["<think>a", "</think>b", "c"], "think", parser=LosesWhatFollows)
    assert result.first_divergence == 2
    assert result.theirs.content == "c"
    assert result.ours.content == "bc"


def test_spelled_markers_are_text():
    check = wb.check_parser(HERMES, "hermes")
    assert check.passed
    assert check.spelled_out.content == HERMES


def test_a_parser_that_sends_nothing_does_not_pass_quietly():
    class Mute:
        def feed(self, text, token_ids):
            pass

        def finish(self):
            pass

    check = wb.check_parser("Hello", "hermes", parser=Mute)
    assert "sent nothing" in only(check, "parser-mismatch").message


def test_a_transformers_response_template():
    calls = {"open": "<tool_call>", "close": "</tool_call>", "content": "json", "repeats": True}
    fields = {
        "thinking": {"open": "<think>", "close": "</think>"},
        "content": {},
        "tool_calls": calls,
    }
    template = {"start_anchor": "<assistant>", "fields": fields}
    result = wb.compare_parser(HERMES, "hermes", parser=template)
    assert calls_of(result.theirs) == [("f", {"a": 1})]
    assert result.first_divergence is None


def test_an_interpreter_without_the_peer():
    with pytest.raises(wb.WorkbenchError, match="Cannot run"):
        wb.compare_parser(HERMES, "hermes", parser="vllm", python="/no/such/python")


def test_the_worker_runs_with_the_standard_library_alone():
    worker = ROOT / "workbench/parsing/replay/peers/worker.py"
    command = [sys.executable, "-I", "-S", worker]
    run = subprocess.run(command, input='{"project": "vllm"}\n', capture_output=True, text=True)
    assert "No module named 'vllm'" in run.stdout


@pytest.mark.peers
def test_vllms_deepseek_parser_loses_the_closing_brace():
    output = '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>tide\n```json\n{"port": "Brest"}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>'
    check = wb.check_parser(output, "deepseek_v3", parser="vllm", python=PEER_PYTHON)
    case = next(case for case in check.counterexamples if "arguments loses '}'" in case.description)
    (culprit,) = (case.chunks[index] for index in case.culprits)
    assert culprit.startswith("}")
    assert culprit.endswith("<｜tool▁call▁end｜>")
    assert len("".join(case.chunks)) < len(output)


@pytest.mark.peers
@pytest.mark.parametrize("peer", ["vllm", "sglang"])
def test_peers_agree_on_a_plain_call(peer):
    result = wb.compare_parser(HERMES, "hermes", parser=peer, python=PEER_PYTHON)
    assert calls_of(result.theirs) == [("f", {"a": 1})]
    assert result.first_divergence is None
