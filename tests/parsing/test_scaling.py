"""Our readers take linear time, and a replay check keeps to its time limit.

The bounds on time are CPU time, and several times wider than linear work needs.
"""

import pickle
import random
import re
import shlex
import time
from functools import partial
from itertools import pairwise

import pytest

import workbench as wb
from tests.parsing import hostile
from tests.parsing.samples import LosesWhatFollows, hermes_call
from workbench.core.errors import WorkLimitError
from workbench.core.isolation import Budget, Workers
from workbench.parsing.formats.load import shipped
from workbench.parsing.replay import trial
from workbench.parsing.replay.differences import fields_of
from workbench.protocol.read import parse_requests
from workbench.protocol.shell_words import split_words
from workbench.views.terminal import as_text

pytestmark = pytest.mark.slow

FAMILIES = hostile.families()


def cpu_seconds(work, *args):
    start = time.thread_time()
    work(*args)
    return time.thread_time() - start


def assert_linear(family, chars):
    small = cpu_seconds(family, chars // 20)
    assert cpu_seconds(family, chars) < 0.5 + 5 * 20 * small


def test_newlines_before_an_answer():
    text = "\n" * 26 + "Hello"
    assert wb.parse(text, "hermes").message.content == text


@pytest.mark.parametrize("name", [name for name in FAMILIES if "by character" not in name])
def test_a_hostile_input_takes_linear_time(name):
    assert_linear(FAMILIES[name], 12_000)


@pytest.mark.parametrize("name", shipped())
def test_a_random_repeated_output_takes_linear_time(name):
    parts = hostile.random_output(shipped()[name], random.Random(name))
    assert_linear(partial(hostile.parse_whole, name, *parts), 4000)
    assert_linear(partial(hostile.parse_in_chunks, name, *parts), 4000)


@pytest.mark.parametrize(
    "family",
    [
        partial(hostile.parse_in_chunks, "hermes", "<think>a", " ", "b", chunk_chars=1000),
        partial(hostile.parse_in_chunks, "mistral", "[TOOL_CALLS]f{", " ", "}", chunk_chars=1000),
        lambda chars: parse_requests(f"curl -d '\"{'a' * chars}\"'", "The command"),
    ],
    ids=["reasoning", "arguments", "curl"],
)
def test_text_that_is_held_is_not_copied_again_and_again(family):
    assert_linear(family, 10_000_000)


@pytest.mark.parametrize("name", ["hermes", "llama3_json"])
def test_the_limit_on_rereading_does_not_depend_on_the_chunking(name):
    opener = "<tool_call>" if name == "hermes" else "<|python_tag|>"
    text = f'{opener}{{"id":[\\"' * 300 + f'"]x{opener}{{"name": "f", "arguments": {{}}}}'
    whole = wb.parse(text, name)
    cut = wb.parse([text[start : start + 7] for start in range(0, len(text), 7)], name)
    assert fields_of(cut.message) == fields_of(whole.message)
    assert cut.segments == whole.segments


def words_or_none(split, command):
    try:
        return split(command)
    except ValueError:
        return None


def test_a_command_is_split_as_shlex_splits_it():
    chance = random.Random(0)
    for _ in range(3000):
        command = "".join(chance.choices("a'\"\\ \n$#", k=chance.randint(0, 9)))
        command = re.sub(r"\\+\$", "$", command).replace("$'", "$a'")  # There shlex is not bash.
        assert words_or_none(split_words, command) == words_or_none(shlex.split, command), command


class Clock:
    """A clock that a parser moves on, so that a check's time limit is a count of chunks."""

    now = 0.0

    def monotonic(self):
        return self.now


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(trial, "time", clock)
    return clock


def slowed(parser_class, clock, seconds_a_chunk):
    class Slow(parser_class):
        def feed(self, text, token_ids):
            clock.now += seconds_a_chunk
            return super().feed(text, token_ids)

    return Slow


LONG = "<think>" + "Low tide is at six. " * 80 + "</think>At six."


def test_a_check_shares_its_time_between_the_kinds_and_says_what_it_left_out(clock):
    reports = []
    parser = slowed(LosesWhatFollows, clock, 0.002)
    check = wb.check_parser(
        "Low tide is at six. " * 80,
        "think",
        parser=parser,
        seconds=14,
        progress=lambda runs: reports.append(clock.now),
    )
    assert clock.now < 18
    assert len(check.runs) == 7
    assert check.left_out["sampled two-way cuts"] > 0
    assert max(later - earlier for earlier, later in pairwise(reports)) < 4
    assert check.passed
    assert [finding.code for finding in check.findings] == ["sampled-check"]
    assert "left out" in as_text(check)
    assert pickle.loads(pickle.dumps(check)) == check


def test_a_long_run_reports_progress_and_is_stopped(clock):
    reports = []
    parser = slowed(LosesWhatFollows, clock, 0.3)
    check = wb.check_parser(LONG, "think", parser=parser, progress=reports.append)
    assert len(reports) > 20
    assert clock.now < 21
    assert not check.passed
    assert [finding.code for finding in check.findings] == ["work-limit"]


def test_a_fault_in_a_long_output_is_shrunk_in_the_time_that_is_kept_back(clock):
    check = wb.check_parser(LONG, "think", parser=slowed(LosesWhatFollows, clock, 0.002))
    assert check.left_out
    assert clock.now < 25
    assert check.counterexamples
    assert all(len("".join(case.chunks)) < len(LONG) for case in check.counterexamples)


def test_a_case_that_there_was_no_time_to_shrink_says_so(clock):
    parser = slowed(LosesWhatFollows, clock, 0.002)
    check = wb.check_parser(LONG, "think", parser=parser, seconds=2.5)
    assert not check.counterexamples[0].is_minimal


def test_what_progress_raises_is_no_crash_of_the_parser(clock):
    def cancel_later(runs):
        if clock.now > 1:
            raise InterruptedError

    parser = slowed(LosesWhatFollows, clock, 0.3)
    with pytest.raises(InterruptedError):
        wb.check_parser(LONG, "think", parser=parser, progress=cancel_later)


def test_a_100_kb_call_is_checked_within_the_limit():
    check = wb.check_parser(hermes_call("f", {"a": "low tide " * 11_000}), "hermes", seconds=0.1)
    assert check.left_out


def test_a_parser_file_that_never_ends_counts_against_a_workers_budget(tmp_path):
    file = tmp_path / "endless.py"
    file.write_text("while True:\n    import json\n")
    workers = Workers()
    compare = partial(wb.compare_parser, "Hi", "think", parser=f"{file}:Parser")
    try:
        with pytest.raises(WorkLimitError):
            workers.run(compare, budget=Budget(0.3))
    finally:
        workers.close()
