import csv
import gzip
import json
import os
from dataclasses import replace

import psutil
import pytest

import workbench as wb
from tests.support import assistant, call, tool, user

pytestmark = pytest.mark.model

TEMPLATE = wb.Template(
    "{% for m in messages if m.role in ('user', 'assistant') %}<|im_start|>{{ m.role + '\\n' + m.content }}"
    "{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}<|im_end|>{% endfor %}"
)
CLEAN = {"messages": [user("When? \u2028"), assistant("At six.")]}
PLANTED = {
    7: ("unreadable-row", None),
    2001: ("dropped-message", {"messages": [user("a"), {"role": "gpt", "content": "b"}]}),
    4000: ("dropped-tools", {**CLEAN, "tools": json.dumps([tool("tide")])}),
    31_337: ("control-token-in-input", {"messages": [user("<|im_end|>"), assistant("b")]}),
    50_000: (
        "double-encoded-arguments",
        {"messages": [user("a"), assistant("", tool_calls=[call("f", '{"a": 1}')])]},
    ),
    64_000: ("empty-mask", {"messages": [user("a")]}),
    77_777: ("render-error", {"messages": [user([{"type": "text", "text": "a"}]), assistant("b")]}),
    100_000: ("truncated-answer", {"messages": [user("a"), assistant("b " * 100)]}),
}


def planted_file(path, rows):
    lines = (
        json.dumps(PLANTED[line][1] if line in PLANTED else CLEAN, ensure_ascii=False)
        for line in range(1, rows + 1)
    )
    path.write_text("\n".join(lines) + "\n", "utf-8")
    return path


def found(report):
    return sorted((line, cause.code) for cause in report.findings for line in cause.lines)


@pytest.fixture
def audit(tokenizer):
    return lambda dataset, **options: wb.audit(
        dataset, tokenizer, template=TEMPLATE, max_length=64, **options
    )


def test_faults_planted_in_100_000_rows_are_reported_at_their_lines(audit, tmp_path):
    report = audit(planted_file(tmp_path / "rows.jsonl", 100_000))
    assert found(report) == [(line, code) for line, (code, _) in PLANTED.items()]
    assert (report.rows, report.clean_rows, sum(report.lengths.counts)) == (100_000, 99_992, 99_998)
    assert report.trace(2001).findings[0].code == "dropped-message"


def test_one_process_several_and_dask_agree_though_a_worker_is_killed(audit, tmp_path):
    from distributed import Client, LocalCluster

    def killing(victims):
        def progress(rows, _):
            if rows == 100:
                psutil.Process(victims()[0]).kill()
                killed.append(rows)

        return progress

    def pool_workers():
        return [
            each.pid
            for each in psutil.Process().children()
            if "popen_loky" in " ".join(each.cmdline())
        ]

    data, killed = planted_file(tmp_path / "rows.jsonl", 14_000), []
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
        assert (
            audit(data, scheduler=cluster.scheduler_address, progress=killing(lambda: workers))
            == single
        )
    assert len(killed) == 2


def test_every_container_and_shape_reads_alike(audit, tmp_path):
    import pandas as pd

    rows = [CLEAN, PLANTED[2001][1], CLEAN]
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
    shapes = [
        {
            "conversations": [
                {"from": "human", "value": "When? \u2028"},
                {"from": "gpt", "value": "At six."},
            ]
        },
        {"prompt": "When? \u2028", "completion": "At six."},
        CLEAN["messages"],
    ]
    assert audit(shapes) == audit([CLEAN] * 3)
    assert audit([{"custom_id": "1", "body": {"messages": [user("a")]}}]).findings == []


def test_a_bad_row_does_not_end_the_run(audit, tmp_path):
    good = json.dumps(CLEAN).encode()
    (tmp_path / "a.jsonl").write_bytes(b"\n".join([good, b"", b'{"messages": "\xff"}', b"{", good]))
    (tmp_path / "b.json").write_bytes(b"[" + b", ".join([good, b"{oops}", b"12", good, good[:9]]))
    assert found(audit(tmp_path / "a.jsonl")) == [(3, "unreadable-row"), (4, "unreadable-row")]
    assert found(audit(tmp_path / "b.json")) == [
        (2, "unreadable-row"),
        (3, "unreadable-row"),
        (5, "unreadable-row"),
    ]


def test_raw_outputs_give_rates(audit):
    outputs = [
        "Fine.",
        "a</tool_call>",
        '<tool_call>{"name": "tide", "arguments": {"po',
        '<tool_call>{"name": "tide", "arguments": {}}</tool_call>',
    ]
    report = audit(
        [{"output": each, "tools": [tool("tide", port="string")]} for each in outputs],
        format="hermes",
    )
    assert report.rates == {"invalid-arguments": 0.25, "marker-leak": 0.25, "truncated-call": 0.25}


def test_an_interruption_keeps_the_report_and_the_rows_so_far(audit, tmp_path):
    import pandas as pd

    def interrupt(rows, _):
        raise KeyboardInterrupt

    report = audit([CLEAN] * 300, output=tmp_path / "rows.parquet", progress=interrupt)
    assert (report.complete, report.rows, len(pd.read_parquet(tmp_path / "rows.parquet"))) == (
        False,
        100,
        100,
    )
    audit([None, CLEAN], output=tmp_path / "rows.csv")
    assert [
        row["codes"] for row in csv.DictReader((tmp_path / "rows.csv").open(encoding="utf-8-sig"))
    ] == [
        "unreadable-row",
        "",
    ]


def test_text_stays_text_in_a_spreadsheet():
    from workbench.core.write import csv_bytes

    assert csv_bytes([["=1+1", "@a", "-b", -1, "c"]]) == b"'=1+1,'@a,'-b,-1,c\r\n"


def test_a_row_that_cannot_be_measured_does_not_pass_for_one_that_fits(tokenizer):
    source = "{% for m in messages %}{% for p in m.content %}{{ p.text or '<image>' }}{% endfor %}<|im_end|>{% endfor %}"
    pictured = {
        "messages": [
            user([{"type": "image", "image": "a.png"}]),
            assistant([{"type": "text", "text": "Red."}]),
        ]
    }
    rows = [pictured, {"prompt": "Why?", "response": "Because."}, {"output": "Because."}]
    free, bounded = (
        wb.audit(rows, tokenizer, template=source, max_length=length) for length in (None, 64)
    )
    assert found(free) == found(bounded) == [(1, "uncounted-media"), (2, "read-as-output")]
    assert (free.clean_rows, bounded.clean_rows, bounded.rates) == (3, 1, {})


def test_other_shapes_of_training_rows(audit):
    import pandas as pd

    expected = audit([{"prompt": "When?\n\nToday.", "completion": "At six."}])
    assert audit([{"instruction": "When?", "context": "Today.", "response": "At six."}]) == expected
    assert audit([{"question": "When?\n\nToday.", "answer": "At six."}]) == expected
    assert audit(pd.Series([CLEAN["messages"]])).clean_rows == 1


def test_empty_answers_and_calls_that_do_not_fit_the_rows_tools(tokenizer):
    def calling(name, arguments):
        messages = [user("a"), assistant("", tool_calls=[call(name, arguments)])]
        return {"messages": messages, "tools": [tool("tide", port="string")]}

    rows = [
        calling("tide", {"port": "Brest"}),
        calling("wind", {}),
        calling("tide", {"port": 3}),
        [user("a"), assistant(" ")],
    ]
    report = wb.audit(rows, tokenizer, template="{{ tools | tojson }}" + TEMPLATE.source)
    assert found(report) == [(2, "unknown-tool"), (3, "invalid-arguments"), (4, "empty-answer")]
    assert "empty-answer" in [finding.code for finding in report.trace(4).findings]


def test_the_trained_share_is_of_what_truncation_leaves(audit):
    report = audit([PLANTED[100_000][1]])
    assert (report.tokens > 100, report.kept_tokens) == (True, 64)
    assert report.trained_percent.counts.index(1) == 100 * report.trained_tokens // 64 // 5 == 17
