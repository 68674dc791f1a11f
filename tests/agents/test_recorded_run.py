"""The sample log, which a real llama.cpp answered: in each format, and through each host."""

import json

import pytest

import workbench as wb
from tests import log_formats
from tests.agents.planted import BREAKS
from tests.agents.runs import agent, breaks
from tests.support import GRANITE, ROOT, assistant, codes, user
from workbench import examples
from workbench.agents.report import Log
from workbench.protocol.events import TimedChunk
from workbench.server.entry import trace_entry
from workbench.server.history import History
from workbench.tracing.capture import Capture
from workbench.tracing.served import trace_capture

SAMPLE = ROOT / "data/agent.jsonl"
RUN = [
    (line["request"], line["response"])
    for line in map(json.loads, SAMPLE.read_text("utf-8").splitlines())
]
BODIES = [request for request, _ in RUN]


def figures(log, *more):
    names = ("conversation", "prompt_tokens", "reusable_tokens", "break_path", "context", *more)
    return [[getattr(step, name) for name in names] for step in log.steps]


@pytest.fixture(scope="module")
def log():
    return wb.trace_log(SAMPLE, GRANITE)


@pytest.mark.model
def test_the_prediction_is_what_llama_cpp_did(log):
    assert breaks(log) == BREAKS
    for step in log.steps:
        assert step.prompt_tokens == step.server_prompt_tokens
        assert step.reusable_tokens == pytest.approx(step.cached_tokens, abs=2)
    assert {"base64-as-text", "repeated-result", "unused-tool"} < set(codes(log))
    assert SAMPLE.read_bytes() == examples.AGENT_LOG.read_bytes()


@pytest.mark.model
def test_every_format_gives_the_same_steps(log, tmp_path):
    of_answers = ("cached_tokens", "output_tokens", "calls")
    for name, content in log_formats.with_answers(RUN).items():
        read = wb.trace_log(log_formats.write(tmp_path / "log", content), GRANITE)
        assert figures(read, *of_answers) == figures(log, *of_answers), name
    for name, content in log_formats.without_answers(BODIES).items():
        read = wb.trace_log(log_formats.write(tmp_path / "log", content), GRANITE)
        assert figures(read) == figures(log), name


def record_run(folder):
    history = History(folder / "history")
    for request, response in RUN:
        capture = Capture(
            body=json.dumps(request),
            upstream="http://127.0.0.1:8080/v1",
            status=200,
            chunks=[TimedChunk(5.0, json.dumps(response))],
        )
        name, now = history.new_name()
        history.store(name, "analysed", trace_entry(trace_capture(capture), {"time": now}))


@pytest.mark.model
def test_the_command_reads_the_history(log, run, tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_DATA_DIR", str(tmp_path))
    assert "is empty" in run("log", "--history").err
    record_run(tmp_path)
    read = Log.from_dict(run("log", "--history", "--model", GRANITE, "--json").json)
    assert figures(read, "cached_tokens") == figures(log, "cached_tokens")
    entry = next((tmp_path / "history").glob("trace-*.json"))
    assert "overwrite" in run("log", "--history", "--html", entry).err


@pytest.mark.slow
def test_the_commands_outputs_and_exit_codes(run, tmp_path):
    shown = run("log", SAMPLE, "--step", 1, "--html", tmp_path / "log.html")
    assert (shown.code, "The prompt of step 1" in shown.out) == (0, True)
    assert "reordered-tools" in (tmp_path / "log.html").read_text()
    assert run("log", SAMPLE, "--strict").code == 1
    assert run("log", "-", "--strict", stdin=agent()).code == 0
    for words in ([], [SAMPLE, "--history"], [SAMPLE, "--step", 10], [tmp_path / "none"], ["-"]):
        assert run("log", *words).code == 2


@pytest.mark.slow
def test_the_record_as_json_and_as_a_table():
    read = wb.trace_log(SAMPLE, prices="input=1,cached=0.1,output=4")
    assert Log.from_dict(json.loads(read.to_json())) == read
    table = read.to_dataframe()
    assert table["break_path"].dropna().to_dict() == BREAKS
    assert table["cost"].sum() == pytest.approx(read.cost)


def test_what_is_no_request_is_named_and_the_rest_is_read():
    read = wb.trace_log([{"messages": [user("Hi")]}, {"messages": [{"content": "No role"}]}])
    assert len(read.steps) == 1
    assert "entry 2" in read.findings[0].message
    with pytest.raises(wb.WorkbenchError, match="no chat request"):
        wb.trace_log([])


@pytest.mark.model
def test_an_audit_of_a_log_says_what_it_did_not_check():
    def points_to_log(rows):
        return "workbench log" in " ".join(wb.audit(rows, GRANITE, workers=1).notes)

    assert points_to_log(BODIES)
    assert not points_to_log([{"messages": [user("Hi"), assistant("Ahoy.")]}] * 2)
