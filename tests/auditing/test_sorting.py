"""`keep` and `drop` hold every row once and as it was, and repairs change only what they list."""

import csv
import gzip
import io
import json
import signal
from pathlib import Path

import pytest

import workbench as wb
from tests.auditing.samples import TEMPLATE, chat, faults, jsonl, rows_in
from tests.support import SMOL, assistant, call, tool, user
from workbench.core import limits

pytestmark = pytest.mark.model

MARKED = {"messages": [user("<|im_end|>"), assistant("b")]}
ROWS = [
    {"id": f"r{n}", **row} for n, row in enumerate([chat(0), MARKED, chat(2), chat(0), chat(4)])
]
KEPT = [ROWS[0], ROWS[2], ROWS[4]]
DROPPED = [ROWS[1], ROWS[3]]


def calling(arguments):
    messages = [user("Add."), assistant("", tool_calls=[call("add", arguments)])]
    return {"messages": messages, "tools": [tool("add", a="integer", b="integer")]}


@pytest.fixture
def sort(audit, tmp_path):
    """A function that sorts a file of some bytes, and returns the report and both files."""

    def run(name, content, suffix=None, **options):
        source = tmp_path / name
        source.write_bytes(content)
        suffix = suffix or "".join(source.suffixes)
        keep, drop = tmp_path / f"kept{suffix}", tmp_path / f"dropped{suffix}"
        report = audit(source, keep=keep, drop=drop, **options)
        assert source.read_bytes() == content
        assert report.sorted.kept_rows + report.sorted.dropped_rows == report.rows
        again = audit(keep, **options | {"repair": None})
        assert again.rows == again.clean_rows == report.sorted.kept_rows == report.clean_rows
        return report, keep, drop

    return run


def sheet(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], **dialect)
    writer.writeheader()
    for row in rows:
        lists = row.keys() - {"id"}
        writer.writerow(row | {name: json.dumps(row[name], ensure_ascii=False) for name in lists})
    return text.getvalue()


def read_sheet(data, encoding, **dialect):
    rows = csv.DictReader(io.StringIO(data.decode(encoding), newline=""), **dialect)
    return [row | {"messages": json.loads(row["messages"])} for row in rows]


def lines(rows, end="\n"):
    return "".join(json.dumps(row, separators=(" ,", ":  ")) + end for row in rows)


def read_lines(text):
    return list(map(json.loads, text.splitlines()))


def parquet(rows):
    import pyarrow
    import pyarrow.parquet

    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file, row_group_size=2)
    return file.getvalue()


def read_parquet(data):
    import pyarrow.parquet

    return pyarrow.parquet.read_table(io.BytesIO(data)).to_pylist()


FORMATS = {
    "a.jsonl": (lambda rows: lines(rows).encode(), read_lines),
    "b.jsonl": (
        lambda rows: lines(rows, "\r\n").encode("utf-16"),
        lambda data: read_lines(data.decode("utf-16")),
    ),
    "c.jsonl.gz": (
        lambda rows: gzip.compress(lines(rows).encode()),
        lambda data: read_lines(gzip.decompress(data)),
    ),
    "d.json": (lambda rows: json.dumps(rows, indent=2).encode(), json.loads),
    "e.csv": (
        lambda rows: sheet(rows, delimiter=";").encode("cp1252"),
        lambda data: read_sheet(data, "cp1252", delimiter=";"),
    ),
    "f.tsv": (
        lambda rows: sheet(rows, delimiter="\t").encode("utf-8-sig"),
        lambda data: read_sheet(data, "utf-8-sig", delimiter="\t"),
    ),
    "g.parquet": (parquet, read_parquet),
}


@pytest.mark.parametrize("name", FORMATS)
def test_each_row_is_in_one_file_in_its_own_form(sort, name):
    write, read = FORMATS[name]
    _, keep, drop = sort(name, write(ROWS))
    assert read(keep.read_bytes()) == KEPT
    if name.endswith((".jsonl", "sv")):
        assert keep.read_bytes() == write(KEPT)
    dropped = read(drop.read_bytes())
    assert [{key: row[key] for key in ROWS[0]} for row in dropped] == DROPPED
    assert [int(row["audit_line"]) for row in dropped] == [2, 4]
    assert "control-token-in-input: messages[0].content holds" in str(dropped[0]["audit_reasons"])
    assert "duplicate" in str(dropped[1]["audit_reasons"])


@pytest.mark.parametrize("name", FORMATS)
def test_any_format_can_be_written_as_jsonl(sort, name):
    write, _ = FORMATS[name]
    _, keep, _ = sort(name, write(ROWS), ".jsonl")
    assert read_lines(keep.read_bytes().decode(json.detect_encoding(keep.read_bytes()))) == KEPT


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_without_rows_is_still_of_its_format(sort, name):
    write, read = FORMATS[name]
    _, _, drop = sort(name, write(KEPT))
    assert read(drop.read_bytes()) == []


def test_lines_that_cannot_be_read_are_dropped_whole(sort, monkeypatch):
    monkeypatch.setattr(limits, "ROW_CHARS", 1000)
    bad = [b'{"messages": [', b"null", b'{"messages": "\xff"}', b"[1]", b"x" * 2**21]
    own = {"audit_line": "mine"}
    content = b"\n".join([json.dumps(chat(1)).encode(), b"", *bad, json.dumps(own).encode(), b"{}"])
    _, _, drop = sort("rows.jsonl", content)
    *raw, colliding, empty = rows_in(drop)
    assert [row["audit_raw"].encode(errors="surrogateescape") for row in raw] == bad
    assert (colliding["audit_line"], colliding["audit_line_"]) == ("mine", 8)
    assert empty.keys() == {"audit_line", "audit_reasons"}


def test_the_cut_end_of_an_array_and_of_a_sheet_is_dropped_whole(sort):
    _, _, drop = sort("rows.json", f'[{json.dumps(chat(1))}, {{"messages": ["cu'.encode())
    assert [row["audit_raw"] for row in json.loads(drop.read_bytes())] == ['{"messages": ["cu']
    _, _, drop = sort("rows.csv", b'question,answer\na,b\nc,d,e\nf\n"g,h\ni,j\n')
    with drop.open(newline="") as file:
        rows = [(row["question"], row["audit_raw"]) for row in csv.DictReader(file)]
    assert rows == [("", "c,d,e"), ("f", ""), ("", '"g,h\ni,j')]


def test_indented_rows_in_a_series_stay_a_series(sort):
    content = "\n".join(json.dumps(row, indent=1) for row in [calling('"{\\"a\\": 1}"'), *ROWS])
    report, keep, _ = sort("rows.json", content.encode(), repair=True)
    assert report.sorted.kept_rows == 4
    assert keep.read_text("utf-8").endswith(json.dumps(ROWS[4], indent=1) + "\n")


def test_workers_and_several_files_keep_the_order(audit, tmp_path):
    from concurrent.futures import ThreadPoolExecutor

    rows = [chat(number) if number % 700 else None for number in range(2100)]
    jsonl(tmp_path / "data/a.jsonl", rows[:5])
    (tmp_path / "data/b.json").write_text(json.dumps(rows[5:], indent=1))
    with ThreadPoolExecutor(2) as executor:
        audit(tmp_path / "data", keep=tmp_path / "kept.jsonl", scheduler=executor)
    assert rows_in(tmp_path / "kept.jsonl") == list(filter(None, rows))


def test_rows_in_memory_are_written_and_not_changed(audit, tmp_path):
    import datasets

    rows = [calling({"a": 1, "b": None})]
    audit(rows, keep=tmp_path / "kept.jsonl", repair=True)
    assert rows == [calling({"a": 1, "b": None})]
    assert rows_in(tmp_path / "kept.jsonl") == [calling({"a": 1})]
    audit(datasets.Dataset.from_list(ROWS).select([4, 1, 0]), keep=tmp_path / "kept.parquet")
    assert read_parquet((tmp_path / "kept.parquet").read_bytes()) == [ROWS[4], ROWS[0]]


def test_columns_of_any_type_are_kept(sort):
    import pyarrow
    import pyarrow.parquet

    table = pyarrow.table(
        {
            "text": pyarrow.array(["High.", "", "Low."]).dictionary_encode(),
            "view": pyarrow.array(["a", "b", None], pyarrow.string_view()),
            "day": pyarrow.array([1, 2, 3], pyarrow.date32()),
            "image": [b"\xff"] * 3,
        }
    )
    file = io.BytesIO()
    pyarrow.parquet.write_table(table, file)
    _, keep, _ = sort("rows.parquet", file.getvalue(), repair=True)
    assert pyarrow.parquet.read_schema(keep) == table.schema
    assert read_parquet(keep.read_bytes()) == table.to_pylist()[::2]
    _, keep, _ = sort("rows.parquet", file.getvalue(), ".jsonl")
    assert rows_in(keep)[0] == {"text": "High.", "view": "a", "day": "1970-01-02", "image": "/w=="}


def test_null_padding_is_repaired_on_request_and_does_not_come_back(sort, tmp_path):
    import datasets

    rows = [chat(1) | {"tools": None}, calling({"a": 1}), calling({"a": 3, "b": 2})]
    datasets.Dataset.from_list(rows).to_parquet(tmp_path / "made.parquet")
    content = (tmp_path / "made.parquet").read_bytes()
    plain, _, _ = sort("rows.parquet", content)
    assert (faults(plain), plain.repairs) == ([(2, "null-padding")], [])

    report, keep, _ = sort("rows.parquet", content, repair="null-padding")
    (repair,) = report.repairs
    assert (repair.code, repair.lines) == ("null-padding", [2])
    assert repair.message == "Removed the null at messages[1].tool_calls[0].function.arguments.b."
    loaded = datasets.Dataset.from_parquet(str(keep), cache_dir=str(tmp_path / "cache"))
    assert loaded[1]["messages"][1]["tool_calls"] == rows[1]["messages"][1]["tool_calls"]
    assert '"b": null' not in report.trace(2).prompt.text


@pytest.mark.parametrize("name", ["a.jsonl", "e.csv"])
def test_arguments_are_decoded_as_far_as_the_template_needs(sort, name):
    write, read = FORMATS[name]
    texts = ['{"a": 1}', json.dumps('{"a": 2}'), '{"a": 3, "a": 4}', '{"a": ']
    rows = [{"id": "x", **calling(text)} for text in texts]

    def arguments(path):
        return [
            row["messages"][1]["tool_calls"][0]["function"]["arguments"]
            for row in read(path.read_bytes())
        ]

    report, keep, drop = sort(name, write(rows), repair=["double-encoded-arguments"])
    assert report.repairs[0].lines == [1, 2]
    assert (arguments(keep), arguments(drop)) == ([{"a": 1}, {"a": 2}], texts[2:])

    printing = TEMPLATE.source.replace(
        "c.function | tojson", "c.function.name + c.function.arguments"
    )
    report, keep, _ = sort(name, write(rows[:2]), repair=True, template=printing)
    assert report.repairs[0].lines == [2]
    assert arguments(keep) == ['{"a": 1}', '{"a": 2}']


def test_the_report_has_the_users_ids(audit, tmp_path):
    report = audit(ROWS[:3], output=tmp_path / "rows.parquet")
    assert (report.id_column, report.findings[0].ids) == ("id", ["r1"])
    assert report.to_dataframe()["ids"][0] == ["r1"]
    table = read_parquet((tmp_path / "rows.parquet").read_bytes())
    assert [row["id"] for row in table] == ["r0", "r1", "r2"]
    named = audit([{"meta": {"key": 0}, **MARKED}, MARKED], id_column="meta.key")
    assert named.findings[0].ids == [0, None]
    assert type(named).from_dict(named.to_dict()).findings[0].ids == [0, None]


def test_no_input_is_overwritten_and_a_refusal_leaves_no_file(audit, tmp_path):
    source = jsonl(tmp_path / "data/rows.jsonl", ROWS)
    (tmp_path / "link.jsonl").hardlink_to(source)
    other = tmp_path / "other.jsonl"
    before = sorted(tmp_path.rglob("*"))
    for dataset, options, message in [
        (source.parent, {"keep": source}, "would overwrite the dataset"),
        (source, {"drop": tmp_path / "link.jsonl"}, "would overwrite the dataset"),
        (source, {"keep": other, "drop": other}, "keep and drop would both write"),
        (source, {"keep": other, "drop": tmp_path / "a.csv"}, r"End its name in \.jsonl"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            audit(dataset, **options)
    assert sorted(tmp_path.rglob("*")) == before
    assert rows_in(source) == ROWS


def test_the_command_sorts_and_says_what_it_did(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text("Key,Q,A\nk1,Tide?,Six.\n")
    Path("b.csv").write_text("Key,Q,A\nk2,Wind?,\n")
    flags = f"--model {SMOL} --column user=Q --column assistant=A --id-column Key --mode whole"
    outcome = run(*f"audit a.csv b.csv {flags} --keep k.csv --drop d.csv --repair".split())
    assert "2 rows of user and assistant: every token is trained." in outcome.out
    assert "In b.csv:1\n  Key: k2" in outcome.out
    assert "Kept 1 row in k.csv, and dropped 1 into d.csv." in outcome.out
    assert Path("k.csv").read_text() == Path("a.csv").read_text()
    assert "overwrite an input" in run(*f"audit . {flags} --html a.csv".split()).err
    assert run("audit", "-", "--model", SMOL, "--keep", "k.json", stdin=KEPT).code == 0
    assert json.loads(Path("k.json").read_bytes()) == KEPT


def test_after_ctrl_c_the_command_says_which_rows_are_missing(run, tmp_path, monkeypatch):
    from workbench.auditing.sorting import RowSorter

    add = RowSorter.add

    def add_then_signal(sorter, row, findings):
        add(sorter, row, findings)
        if row.source.line == 3:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(RowSorter, "add", add_then_signal)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    source = jsonl(tmp_path / "rows.jsonl", [chat(number) for number in range(2500)])
    keep = tmp_path / "kept.jsonl"
    try:
        outcome = run("audit", source, "--model", SMOL, "--keep", keep, "--workers=1")
    finally:
        signal.signal(signal.SIGINT, previous)
    kept = rows_in(keep)
    assert outcome.code == 130
    assert kept == [chat(number) for number in range(len(kept))]
    assert f"Every row after line {len(kept):,} is missing" in " ".join(outcome.out.split())


def test_rows_that_only_the_template_spoils_are_pointed_out(audit, tmp_path):
    thinking = wb.Template(TEMPLATE.source.replace("assistant\n{%", "assistant\nHm: {%"))
    report = audit([chat(1), MARKED], template=thinking, keep=tmp_path / "kept.jsonl")
    assert report.sorted.dropped_rows == 2
    assert report.notes[-1].startswith("The template alone is at fault in 1 dropped row.")


def test_splits_that_are_read_together_are_named(audit, tmp_path):
    jsonl(tmp_path / "train.jsonl", [chat(1)])
    jsonl(tmp_path / "test.jsonl", [chat(2)])
    assert audit(tmp_path).notes[0].startswith("The splits test and train were read as one")


def test_a_table_of_arrow_is_sorted(audit, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    audit(pa.Table.from_pylist(ROWS), keep=tmp_path / "kept.parquet")
    assert pq.read_table(tmp_path / "kept.parquet").to_pylist() == KEPT
