import csv
import gzip
import json
import os
from dataclasses import replace
from functools import partial

import psutil
import pytest

import workbench as wb
from tests.support import SMOL, assistant, call, codes, only, problems, text, tool, user
from workbench.core.write import csv_bytes

pytestmark = pytest.mark.model

TEMPLATE = wb.Template(
    "{% for m in messages if m.role in ('user', 'assistant') %}"
    "<|im_start|>{{ m.role + '\\n' + m.content }}"
    "{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}<|im_end|>{% endfor %}"
)
WITH_TOOLS = "{{ tools | tojson }}" + TEMPLATE.source
CLEAN = {"messages": [user("When? \u2028"), assistant("At six.")]}
UNANSWERED = {"messages": [user("a")]}
TYPED_MARKER = {"messages": [user("<|im_end|>"), assistant("b")]}
UNKNOWN_ROLE = {"messages": [user("a"), {"role": "gpt", "content": "b"}]}
TOO_LONG = {"messages": [user("a"), assistant("b " * 100)]}
PLANTED = {
    7: ("unreadable-row", None),
    2001: ("dropped-message", UNKNOWN_ROLE),
    4000: ("dropped-tools", {**CLEAN, "tools": json.dumps([tool("tide")])}),
    31_337: ("control-token-in-input", TYPED_MARKER),
    50_000: (
        "double-encoded-arguments",
        {"messages": [user('Call "f".'), assistant("", tool_calls=[call("f", '{"a": 1}')])]},
    ),
    64_000: ("empty-mask", UNANSWERED),
    70_000: ("duplicate-row", {"messages": [user("When? \u2028"), assistant("At 0.")]}),
    77_777: ("render-error", {"messages": [user([text("a")]), assistant("b")]}),
    100_000: ("truncated-answer", TOO_LONG),
}


def planted_file(path, rows):
    clean = json.dumps(CLEAN, ensure_ascii=False)
    lines = [clean.replace("six", str(number)) for number in range(rows)]
    for line, (_, row) in PLANTED.items():
        if line <= rows:
            lines[line - 1] = json.dumps(row, ensure_ascii=False)
    path.write_text("\n".join(lines) + "\n", "utf-8")
    return path


def found(report):
    """Each row's line, with each of its codes."""
    return sorted((line, cause.code) for cause in report.findings for line in cause.lines)


def table_codes(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [row["codes"] for row in csv.DictReader(file)]


def calling(*calls):
    messages = [user("a"), assistant("", tool_calls=list(calls))]
    return {"messages": messages, "tools": [tool("tide", port="string")]}


@pytest.fixture
def audit(tokenizer):
    return partial(wb.audit, model=tokenizer, template=TEMPLATE, max_length=64)


def test_faults_planted_in_100_000_rows_are_reported_at_their_lines(audit, tmp_path):
    report = audit(planted_file(tmp_path / "rows.jsonl", 100_000))
    assert found(report) == [(line, code) for line, (code, _) in PLANTED.items()]
    assert report.rows == 100_000
    assert report.clean_rows == 99_991
    assert sum(report.lengths.counts) == 99_998
    assert report.trace(2001).findings[0].code == "dropped-message"


def test_one_process_several_and_dask_agree_though_a_worker_is_killed(audit, tmp_path):
    from distributed import Client, LocalCluster

    killed = []

    def killing(victims):
        def progress(rows, _):
            if rows == 100:
                psutil.Process(victims()[0]).kill()
                killed.append(rows)

        return progress

    def pool_workers():
        children = psutil.Process().children()
        return [child.pid for child in children if "popen_loky" in " ".join(child.cmdline())]

    data = planted_file(tmp_path / "rows.jsonl", 14_000)
    single = audit(data, workers=1)
    assert audit(data, workers=2, progress=killing(pool_workers)) == single
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        workers = list(client.run(os.getpid).values())
        progress = killing(lambda: workers)
        assert audit(data, scheduler=cluster.scheduler_address, progress=progress) == single
    assert len(killed) == 2


def test_every_container_and_shape_reads_alike(audit, tmp_path):
    import pandas as pd

    rows = [CLEAN, UNKNOWN_ROLE, CLEAN]
    lines = "\r\n".join(map(json.dumps, rows))
    files = {
        "a.jsonl.gz": gzip.compress(lines.encode()),
        "b.jsonl": lines.encode("utf-16"),
        "c.json": json.dumps(rows, indent=2).encode("utf-8-sig"),
        "d.parquet": pd.DataFrame(rows).to_parquet(),
    }
    expected = audit(iter(rows))
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
        assert replace(audit(tmp_path / name), source=expected.source) == expected
    turns = [{"from": "human", "value": "When? \u2028"}, {"from": "gpt", "value": "At six."}]
    shapes = [
        {"conversations": turns},
        {"question": "When? \u2028", "answer": "At six."},
        CLEAN["messages"],
    ]
    assert audit(shapes) == audit([CLEAN] * 3)
    assert audit([{"custom_id": "1", "body": UNANSWERED}]).findings == []


def test_a_bad_row_does_not_end_the_run(audit, tmp_path):
    good = json.dumps(CLEAN).encode()
    other = good.replace(b"six", b"ten")
    (tmp_path / "a.jsonl").write_bytes(
        b"\n".join([good, b"", b'{"messages": "\xff"}', b"{", other])
    )
    (tmp_path / "b.json").write_bytes(b"[" + b", ".join([good, b"{oops}", b"12", other, good[:9]]))
    assert found(audit(tmp_path / "a.jsonl")) == [(line, "unreadable-row") for line in (3, 4)]
    assert found(audit(tmp_path / "b.json")) == [(line, "unreadable-row") for line in (2, 3, 5)]


def test_raw_outputs_give_rates(audit):
    outputs = [
        "Fine.",
        "a</tool_call>",
        '<tool_call>{"name": "tide", "arguments": {"po',
        '<tool_call>{"name": "tide", "arguments": {}}</tool_call>',
    ]
    rows = [{"output": output, "tools": [tool("tide", port="string")]} for output in outputs]
    report = audit(rows, format="hermes")
    assert report.rates == {"invalid-arguments": 0.25, "marker-leak": 0.25, "truncated-call": 0.25}


def test_an_interruption_keeps_the_report_and_the_rows_so_far(audit, tmp_path):
    import pandas as pd

    def interrupt(rows, _):
        raise KeyboardInterrupt

    report = audit([CLEAN] * 300, output=tmp_path / "rows.parquet", progress=interrupt)
    assert not report.complete
    assert report.rows == 100
    assert len(pd.read_parquet(tmp_path / "rows.parquet")) == 100
    audit([None, CLEAN], output=tmp_path / "rows.csv")
    assert table_codes(tmp_path / "rows.csv") == ["unreadable-row", ""]


def test_text_stays_text_in_a_spreadsheet():
    assert csv_bytes([["=1+1", "@a", "-b", -1, "c"]]) == b"'=1+1,'@a,'-b,-1,c\r\n"


def test_a_row_that_cannot_be_measured_does_not_pass_for_one_that_fits(audit):
    source = (
        "{% for m in messages %}{% for p in m.content %}{{ p.text or '<image>' }}{% endfor %}"
        "<|im_end|>{% endfor %}"
    )
    image = {"type": "image", "image": "a.png"}
    rows = [
        {"messages": [user([image]), assistant([text("Red.")])]},
        {"prompt": "Why?", "response": "Because."},
        {"output": "Because."},
    ]
    free = audit(rows, template=source, max_length=None)
    bounded = audit(rows, template=source)
    assert found(free) == found(bounded) == [(1, "uncounted-media"), (2, "read-as-output")]
    assert free.clean_rows == 3
    assert bounded.clean_rows == 1
    assert bounded.rates == {}


def test_other_shapes_of_training_rows(audit):
    import pandas as pd

    expected = audit([[user("When?\n\nToday."), assistant("At six.")]])
    assert audit([{"instruction": "When?", "context": "Today.", "response": "At six."}]) == expected
    assert audit([{"question": "When?\n\nToday.", "answer": "At six."}]) == expected
    assert audit(pd.Series([CLEAN["messages"]])).clean_rows == 1


def test_empty_answers_and_calls_that_do_not_fit_the_rows_tools(audit):
    rows = [
        calling(call("tide", {"port": "Brest"})),
        calling(call("wind", {})),
        calling(call("tide", {"port": 3})),
        [user("a"), assistant(" ")],
    ]
    report = audit(rows, template=WITH_TOOLS, max_length=None)
    assert found(report) == [(2, "unknown-tool"), (3, "invalid-arguments"), (4, "empty-answer")]
    assert "empty-answer" in codes(report.trace(4))
    assert {cause.blame for cause in report.findings} == {"data"}


def test_the_trained_share_is_of_what_truncation_leaves(audit):
    report = audit([TOO_LONG])
    assert report.tokens > 100
    assert report.kept_tokens == 64
    assert report.trained_percent.counts.index(1) == 100 * report.trained_tokens // 64 // 5 == 17


def test_a_logged_request_gets_the_special_tokens_that_it_asks_for(audit):
    from transformers import AutoTokenizer

    adds_bos = AutoTokenizer.from_pretrained(SMOL, add_bos_token=True)
    rows = [{**UNANSWERED, "add_special_tokens": wanted} for wanted in (True, False)]
    report = audit(rows, model=adds_bos)
    assert found(report) == [(1, "double-bos")]
    assert problems(report.trace(1)) == ["double-bos"]
    assert report.tokens == len(report.trace(1).tokens) + len(report.trace(2).tokens)


def test_a_row_and_its_trace_have_the_same_problems(audit):
    source = (
        "{% if messages[0].content == 'no' %}{{ raise_exception('Never.') }}{% endif %}"
        "{% if enable_thinking %}Think.{% endif %}"
        "{% for m in messages %}{{ m.content }}{% endfor %}"
    )
    rows = [
        CLEAN,
        TOO_LONG,
        UNANSWERED,
        {"body": CLEAN},
        {**UNANSWERED, "model": "m", "enable_thinking": True},
        [user("no"), assistant("b")],
    ]
    report = audit(rows, template=source)
    assert (1, "stop-token-untrained") in found(report)
    assert (5, "ignored-field") in found(report)
    assert (6, "template-limit") in found(report)
    for line in range(1, len(rows) + 1):
        in_report = [code for number, code in found(report) if number == line]
        assert sorted(problems(report.trace(line))) == in_report


@pytest.mark.parametrize(
    "row",
    [
        {**UNANSWERED, "model": "m", "temprature": 0.5},
        {**UNANSWERED, "temprature": 0.5},
        {"body": {**UNANSWERED, "temprature": 0.5}},
        {**CLEAN, "temprature": 0.5},
    ],
)
def test_a_misspelt_field_is_listed(audit, row, tmp_path):
    report = audit([row], output=tmp_path / "rows.csv")
    assert found(report) == [(1, "ignored-field")]
    assert "'temperature'" in report.findings[0].message
    assert table_codes(tmp_path / "rows.csv") == ["ignored-field"]
    assert only(report.trace(1), "ignored-field").path == "temprature"


def test_any_request_field_marks_an_unanswered_chat_as_logged(audit):
    fields = [{"top_p": 0.5}, {"stop": "a"}, {"tool_choice": "auto"}, {"model": "m"}]
    assert audit([UNANSWERED | field for field in fields]).findings == []


def test_a_datasets_own_columns_change_nothing(audit):
    names = "id source prompt message_id tool seed mode team num_tokens document_id"
    columns = dict.fromkeys(names.split(), "a")
    assert audit([UNANSWERED | columns]) == audit([UNANSWERED])
    provenance = {"model": "m", "temperature": 0.7, "max_new_tokens": 9}
    assert audit([CLEAN | columns | provenance]) == audit([CLEAN])


def test_a_converted_row_says_so_and_is_still_trained_on(audit):
    llama_call = {"call_id": "a", "tool_name": "wind", "arguments": {}}
    report = audit([calling(llama_call)], template=WITH_TOOLS, max_length=None)
    assert {"converted-request", "unknown-tool"} <= set(codes(report))
    assert report.trained_tokens > 0
    assert only(report.trace(1), "unknown-tool").path == "messages[1].tool_calls[0]"


def test_a_row_is_converted_only_on_evidence_or_on_request(audit):
    messages = [user("a") | {"context": "b"}, assistant("c", stop_reason="end_of_turn")]
    assert "converted-request" not in codes(audit([messages]))
    named = audit([messages], protocol="llama_stack")
    assert "converted-request" in codes(named)
    assert named.clean_rows == 1
    assert named.trace(1).conversion.protocol == "llama_stack"
    with pytest.raises(wb.WorkbenchError, match="protocol 'llama' is unknown"):
        audit([messages], protocol="llama")


def test_two_findings_of_one_code_are_both_kept_and_count_once(audit, tmp_path):
    row = calling(call("wind", {}), call("rain", {}))
    report = audit([row], template=WITH_TOOLS, max_length=None, output=tmp_path / "rows.csv")
    assert found(report) == [(1, "unknown-tool")]
    assert report.findings[0].count == 1
    assert table_codes(tmp_path / "rows.csv") == ["unknown-tool"]
    assert "'rain'" in (tmp_path / "rows.csv").read_text("utf-8-sig")
    assert problems(report.trace(1)) == ["unknown-tool"] * 2


def test_a_cause_has_the_blame_that_its_rows_agree_on(audit):
    logged = {"body": TYPED_MARKER}
    assert audit([TYPED_MARKER]).findings[0].blame == "data"
    assert audit([logged]).findings[0].blame == "client"
    mixed = audit([TYPED_MARKER, logged, TYPED_MARKER])
    assert mixed.findings[0].blame is None
    assert only(mixed.trace(1), "control-token-in-input").blame == "data"


def test_a_report_from_before_blames_loads(audit):
    report = audit([TYPED_MARKER])
    data = report.to_dict()
    del data["findings"][0]["blame"]
    assert type(report).from_dict(data).findings == [replace(report.findings[0], blame=None)]
