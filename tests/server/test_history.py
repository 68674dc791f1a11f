"""The history's files and its index."""

import json
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

import workbench as wb
from tests.server.recording import completion
from tests.support import ROOT, assistant, codes, only, user
from workbench import examples
from workbench.core.errors import WorkLimitError
from workbench.core.isolation import IN_PROCESS
from workbench.protocol.events import TimedChunk
from workbench.server.analysis import Analyst
from workbench.server.entry import Entry, request_summary
from workbench.server.history import History
from workbench.tracing.capture import Capture

RELEASED_FILE = ROOT / "tests/cases/history-v1.json"
TRACE = wb.Trace.load(examples.RECORDED_TRACE)
SMALL = wb.Trace.from_dict({"model": "small", "request": {"messages": [user("Tide?")]}})


def saying(text, **changes):
    request = SMALL.request.model_copy(update={"messages": [user(text)]})
    return replace(SMALL, request=request, **changes)


def texts(history, search="", **options):
    return [entry["text"] for entry in history.page(search, **options).entries]


def capture_in(history, messages, **changes):
    """Store an exchange that waits to be analysed, and return its name."""
    sent = {"messages": messages}
    chunks = [TimedChunk(1, completion().decode())]
    capture = Capture(body=json.dumps(sent), upstream="u", status=200, chunks=chunks, **changes)
    name, now = history.new_name()
    history.store(name, "waiting", Entry.of(capture.to_json(), *request_summary(sent, "", now)))
    return name


class CountingRunner:
    def __init__(self, failures=0, error=None):
        self.calls = []
        self._failures = failures
        self._error = error or WorkLimitError("The analysis was stopped at the time limit.")

    def run(self, function, *args, budget):
        self.calls.append(args)
        if len(self.calls) <= self._failures:
            raise self._error
        return IN_PROCESS.run(function, *args, budget=budget)


def test_history_is_capped_and_survives_a_restart_and_a_cut_write(tmp_path):
    history = History(tmp_path, int(2.5 * len(TRACE.saved_json())))
    for _ in range(4):
        history.add(TRACE)
    (tmp_path / ".killed.partial").write_text('{"summ')
    restarted = History(tmp_path)
    assert [restarted.open(entry["name"]) for entry in restarted.entries()] == [TRACE, TRACE]


def test_two_apps_share_one_list_and_one_cap_that_spares_what_users_keep(tmp_path, caplog):
    first = History(tmp_path)
    first.add(saying("pinned"))
    first.pin(first.latest)
    first.add(saying("text 0"))
    recorded = tmp_path / first.latest
    cap_bytes = int(3.5 * recorded.stat().st_size)
    shutil.copy(recorded, tmp_path / "trace-copy.json")
    SMALL.save(tmp_path / "trace-1.json")
    first.add(saying("saved over"))
    saved_over = tmp_path / first.latest
    SMALL.save(saved_over)
    apps = [History(tmp_path, cap_bytes), History(tmp_path, cap_bytes)]
    for number in range(1, 6):
        apps[number % 2].add(saying(f"text {number}"))
    assert texts(apps[0]) == texts(apps[1]) == ["text 5", "text 4", "text 3", "text 0", "pinned"]
    assert not recorded.exists()
    assert wb.Trace.load(tmp_path / "trace-1.json") == wb.Trace.load(saved_over) == SMALL
    assert first.page().evicted == 3
    assert "evicted" in caplog.text
    first.pin(first.entries()[-1]["name"], False)
    apps[0].add(saying("text 6"))
    assert texts(first) == ["text 6", "text 5", "text 4", "text 0"]


def test_search_and_pages(tmp_path):
    history = History(tmp_path)
    finding = wb.Finding("marker-leak", "warning", "Leaked.")
    history.add(saying("High WATER at Ærø", model="granite"))
    history.add(saying("x" * 200 + " 100%_sure", findings=[finding]))
    history.add(saying("low water"))
    assert texts(history, "water") == ["low water", "High WATER at Ærø"]
    assert texts(history, "ærø GRANITE") == ["High WATER at Ærø"]
    for search in ("marker-leak", "warning", "%_"):
        assert texts(history, search) == ["x" * 100]
    assert texts(history, "' OR 1 -- \ud83d") == []
    assert texts(history, "water", offset=1, count=1) == ["High WATER at Ærø"]
    assert history.page("water", count=1).total == 2


def test_an_older_release_s_files_appear_and_are_never_rewritten(tmp_path):
    history = History(tmp_path)
    history.add(SMALL)
    old = tmp_path / "trace-1798213925680382300.json"
    data = RELEASED_FILE.read_bytes().replace(b'"role": "user"', b'"role": "unreadable"')
    old.write_bytes(data)
    assert history.open(old.name).request.messages[0]["role"] == "unreadable"
    assert [entry["name"] for entry in history.page("moment").entries] == [old.name]
    history.pin(old.name)
    assert old.read_bytes() == data
    old.unlink()
    assert len(history.entries()) == 1


def another_schema(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.unlink(),
        lambda path: path.write_bytes(b"no database" * 1000),
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
        lambda path: path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"x")),
        another_schema,
    ],
    ids=["deleted", "overwritten", "cut", "garbled", "another schema"],
)
def test_the_index_is_rebuilt_from_the_files(tmp_path, damage):
    history = History(tmp_path)
    history.add(saying("x" * 200 + " neap"))
    history.pin(history.latest)
    name = capture_in(history, [user("waiting")])
    before = history.entries()
    (index,) = tmp_path.glob("*.sqlite3")
    damage(index)
    assert history.entries() == before
    assert history.page("neap").total == 1
    assert history.open(name).finish_reason == "stop"


def test_each_exchange_is_analysed_once_by_two_apps(tmp_path):
    runner = CountingRunner()
    apps = [History(tmp_path, analyse=Analyst(runner, [])) for _ in range(2)]
    names = [capture_in(apps[0], [user(str(number))]) for number in range(10)]
    assert [entry["is_analysed"] for entry in apps[1].entries()] == [False] * 10
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda app: list(map(app.open, names)), apps * 2))
    assert len(runner.calls) == 10
    assert sorted(path.name for path in tmp_path.glob("*.json")) == names


@pytest.mark.parametrize("is_first_analysed", [True, False])
def test_a_conversation_is_followed_across_a_restart(tmp_path, is_first_analysed):
    history = History(tmp_path)
    first = capture_in(history, [{"role": "system", "content": "Six"}, user("a")])
    capture_in(history, [user("another conversation")])
    if is_first_analysed:
        history.open(first)
    restarted = History(tmp_path)
    later = [{"role": "system", "content": "Seven"}, user("a"), assistant("b"), user("c")]
    assert only(restarted.open(capture_in(restarted, later)), "prefix-break").path == "messages[0]"


@pytest.mark.parametrize("failures", [1, 100])
def test_an_analysis_that_is_killed_leaves_the_exchange(tmp_path, failures):
    runner = CountingRunner(failures)
    history = History(tmp_path, analyse=Analyst(runner, []))
    trace = history.open(capture_in(history, [user("Tide?")], model="/some/model"))
    assert codes(trace) == ["not-analysed"]
    assert "time limit" in trace.findings[0].message
    assert "Tide?" in (trace.raw_body or trace.request.messages[0]["content"])
    assert trace.chunks[0].data == completion().decode()
    assert texts(history) == ["Tide?"]
    assert not history.analyse_next()
    assert len(runner.calls) == 2


def test_an_exchange_whose_analysis_ends_the_app_is_given_up(tmp_path):
    history = History(tmp_path, analyse=Analyst(CountingRunner(100, SystemExit()), []))
    name = capture_in(history, [user("Tide?")])
    for _ in range(3):
        with pytest.raises(SystemExit):
            history.analyse_next()
    assert codes(history.open(name)) == ["not-analysed"]


def test_a_damaged_capture_is_kept_as_text(tmp_path):
    history = History(tmp_path)
    name = capture_in(history, [user("Tide?")])
    (path,) = tmp_path.glob("capture-*")
    path.write_bytes(path.read_bytes()[:-20])
    assert "Tide?" in history.open(name).raw_body


def test_a_request_in_flight_is_listed_once_its_app_has_died(tmp_path):
    history = History(tmp_path)
    for owner in (history.owner, f"{history.owner}1"):
        summary, searched = request_summary(None, owner, time.time())
        entry = Entry.of(Capture(body=owner).to_json(), {**summary, "owner": owner}, searched)
        history.store(history.new_name()[0], "open", entry)
    assert texts(history) == [f"{history.owner}1"]


def test_a_name_is_never_taken_for_a_path(tmp_path):
    SMALL.save(tmp_path / "trace-1.json")
    history = History(tmp_path / "history")
    for action in (history.open, history.pin):
        with pytest.raises(wb.WorkbenchError, match="no longer in the history"):
            action("../trace-1.json")
