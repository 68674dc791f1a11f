"""Spreadsheets, tables, folders and the Hub give the rows that they hold."""

import csv
import gzip
import hashlib
import io
import json
from urllib.parse import unquote, urlsplit

import pytest

import workbench as wb
from tests.auditing.samples import chat, faults, jsonl
from tests.servers import QuietHandler, http_server
from tests.support import assistant, call, user
from tests.tokens.support import printed_json, start_python
from workbench.auditing.sources import numbered_rows

CELLS = [["Tide, or; not?", 'He said "six",\nin Ærø.'], ["=1+1", "NA"], ["007", " 2 "]]
ROWS = [{"prompt": prompt, "completion": completion} for prompt, completion in CELLS]
CALLS = [
    {"messages": [user("a"), assistant("", tool_calls=[call("f", arguments)])]}
    for arguments in ({"a": 1}, {"b": "2"})
]


def table(rows, header=("prompt", "completion"), **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([header, *rows])
    return text.getvalue()


def values(source):
    return [row for _, row in numbered_rows(source)]


SHEETS = {
    "plain.csv": table(CELLS).encode(),
    "bom.csv": table(CELLS).encode("utf-8-sig"),
    "windows.csv": table(CELLS, delimiter=";").encode("cp1252"),
    "declared.csv": ("sep=|\r\n" + table(CELLS, delimiter="|")).encode(),
    "unicode.txt": table(CELLS, delimiter="\t").encode("utf-16"),
    "quoted.tsv": table(CELLS, delimiter="\t", quoting=csv.QUOTE_ALL).encode(),
    "typed.csv": table(CELLS, header=(" Prompt", "COMPLETION ")).encode(),
    "titled.csv": ("Tides,\r\nSaved,today\r\n,\r\n" + table(CELLS) + ",\r\n,\r\n").encode(),
    "zipped.csv.gz": gzip.compress(table(CELLS).encode()),
}


@pytest.mark.parametrize("name", SHEETS)
def test_a_sheet_as_a_spreadsheet_saves_it(tmp_path, name):
    (tmp_path / name).write_bytes(SHEETS[name])
    assert list(numbered_rows(tmp_path / name)) == list(enumerate(ROWS, 1))


def test_a_cell_may_hold_a_chat_as_json_or_as_python_prints_it(tmp_path):
    messages = chat(1)["messages"]
    path = tmp_path / "rows.csv"
    path.write_text(table([[json.dumps(messages)], [repr(messages)]], ["messages"]), "utf-8")
    assert values(path) == [chat(1)] * 2


def test_one_column_whose_commas_have_no_quotes(tmp_path):
    (tmp_path / "rows.csv").write_text('text\nHigh, then low.\n"Low; then high."\n')
    assert values(tmp_path / "rows.csv") == [
        {"text": "High, then low."},
        {"text": "Low; then high."},
    ]


def test_a_typed_table_with_spaces_after_its_commas(tmp_path):
    (tmp_path / "rows.csv").write_text('prompt, completion\nTide?, "Six, or ten."\n')
    assert values(tmp_path / "rows.csv") == [{"prompt": "Tide?", "completion": "Six, or ten."}]


def test_a_tsv_without_quoting(tmp_path):
    (tmp_path / "rows.tsv").write_text('prompt\tcompletion\n"Six" or ten?\tSix.\n')
    assert values(tmp_path / "rows.tsv") == [{"prompt": '"Six" or ten?', "completion": "Six."}]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"PK\x03\x04", "Save the sheet as CSV"), (b"text,Text\na,b\n", "two columns named 'text'")],
)
def test_a_sheet_that_cannot_be_read(tmp_path, content, message):
    (tmp_path / "rows.csv").write_bytes(content)
    with pytest.raises(wb.WorkbenchError, match=message):
        values(tmp_path / "rows.csv")


def test_a_cut_gzip_file_gives_every_row_before_the_cut(tmp_path):
    text = "".join(json.dumps(chat(number)) + "\n" for number in range(50))
    (tmp_path / "rows.jsonl.gz").write_bytes(gzip.compress(text.encode())[:-8])
    *rows, damage = values(tmp_path / "rows.jsonl.gz")
    assert "".join(row.text + "\n" for row in rows) == text
    assert "cut or damaged" in damage.reason


@pytest.mark.slow
def test_json_columns_as_the_datasets_library_stores_them(tmp_path):
    import datasets

    dataset = datasets.Dataset.from_list(CALLS, on_mixed_types="use_json")
    assert "arrow.json" in str(dataset.data.schema)
    dataset.to_parquet(tmp_path / "rows.parquet")
    dataset.save_to_disk(tmp_path / "saved")
    assert values(tmp_path / "rows.parquet") == CALLS
    assert values(tmp_path / "saved") == CALLS


@pytest.mark.slow
def test_a_dataframe_gains_no_keys():
    import pandas as pd

    rows = [*CALLS, *ROWS]
    assert values(pd.DataFrame(rows)) == rows
    frame = pd.read_parquet(io.BytesIO(pd.DataFrame([{"id": "a", **chat(1)}]).to_parquet()))
    assert values(frame.set_index("id")) == [{"id": "a", **chat(1)}]


@pytest.fixture
def folder(tmp_path):
    jsonl(tmp_path / "data/test.jsonl", [chat(1)])
    jsonl(tmp_path / "data/train/a.jsonl", [chat(2), chat(3)])
    jsonl(tmp_path / "data/train/b.jsonl", [chat(4), None])
    jsonl(tmp_path / "data/.cache/c.jsonl", [None])
    (tmp_path / "data/dataset_info.json").write_text("{}")
    return tmp_path / "data"


@pytest.mark.model
def test_the_rows_of_several_files_are_numbered_on_and_say_where_they_are(audit, folder):
    report = audit(folder, output=folder.parent / "rows.csv")
    assert report.files == ["test.jsonl", "train/a.jsonl", "train/b.jsonl"]
    assert faults(report) == [(5, "unreadable-row")]
    assert report.findings[0].places == ["train/b.jsonl:2"]
    assert report.trace(4).request.messages == chat(4)["messages"]
    assert (folder.parent / "rows.csv").read_text("utf-8").endswith("train/b.jsonl,2\n")
    assert audit(folder, split="train").rows == audit(f"{folder}/*/*.jsonl").rows == 4
    assert audit([folder / "test.jsonl", folder / "train/a.jsonl"]).rows == 3
    with pytest.raises(wb.WorkbenchError, match="among test and train"):
        audit(folder, split="dev")
    with pytest.raises(wb.WorkbenchError, match="No file matches"):
        audit(f"{folder}/*.csv")


@pytest.mark.model
def test_a_dask_client_is_a_scheduler_and_stays_open(audit):
    from distributed import Client

    rows = [{"id": number, **chat(number % 9)} for number in range(12)]
    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": False}
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=1, protocol="tcp://", scheduler_kwargs=quiet, **options) as client:
        assert audit(rows, scheduler=client).to_dict() == audit(rows).to_dict()
        assert client.submit(abs, -1).result() == 1


CARD = """---
configs:
- config_name: default
  data_files:
  - {split: train, path: data/train-*}
  - {split: test, path: data/test-*}
- config_name: pairs
  data_files: pairs/*.csv
---
"""
HUB = {
    "harbor/tides": {
        "README.md": CARD,
        "data/train-0.jsonl": "1\n2\n",
        "data/train-1.jsonl": "1\n2\n",
        "data/test-0.jsonl": "3\n",
        "pairs/all.csv": "text\na\nb\nc\n",
    },
    "harbor/bare": {"train.jsonl": "1\n", "valid.jsonl": "2\n3\n", "load.py": "raise"},
}
READ_HUB = """import json, sys
from workbench import WorkbenchError
from workbench.auditing.sources import RowSource

def read(name, options):
    try:
        return [row.file or row.line for row in RowSource(name, **options).rows()]
    except WorkbenchError as error:
        return str(error)

print(json.dumps([read(*case) for case in json.loads(sys.argv[1])]))
"""


class DatasetHub(QuietHandler):
    """The two routes that reading a dataset needs: its summary, and a file."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        owner, name, *rest = path.partition("/datasets/")[2].split("/", 4)
        files = HUB.get(f"{owner}/{name}")
        commit = hashlib.sha1(name.encode()).hexdigest()
        if files is None:
            self.reply(404, **{"X-Error-Code": "RepoNotFound"})
        elif rest[:1] == ["revision"] and rest[1] != "v1":
            self.reply(404, **{"X-Error-Code": "RevisionNotFound"})
        elif path.startswith("/api/"):
            siblings = [{"rfilename": file} for file in files]
            self.reply(200, json.dumps({"id": name, "sha": commit, "siblings": siblings}).encode())
        else:
            content = files[rest[2]].encode()
            headers = {
                "Content-Length": len(content),
                "ETag": hashlib.sha1(content).hexdigest(),
                "X-Repo-Commit": commit,
            }
            self.reply(200, content if self.command == "GET" else b"", **headers)

    do_HEAD = do_GET


@pytest.mark.slow
def test_a_dataset_on_the_hub(tmp_path):
    cases = [
        ("harbor/tides", {}),
        ("harbor/tides@v1", {"split": "test"}),
        ("harbor/tides", {"subset": "pairs"}),
        ("harbor/bare", {"split": "validation"}),
        ("harbor/tides", {"subset": "other"}),
        ("harbor/tides@v9", {}),
        ("harbor/absent", {}),
    ]
    with http_server(DatasetHub) as url:
        settings = {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path), "HF_HUB_DISABLE_TELEMETRY": "1"}
        process = start_python(READ_HUB, json.dumps(cases), HF_HUB_OFFLINE="0", **settings)
        train, test, pairs, bare, *errors = printed_json(process)
    assert train == ["data/train-0.jsonl"] * 2 + ["data/train-1.jsonl"] * 2
    assert (test, pairs, bare) == ([1], [1, 2, 3], [1, 2])
    assert "lists default and pairs" in errors[0]
    assert "has no revision 'v9'" in errors[1]
    assert "does not offer such a dataset" in errors[2]
