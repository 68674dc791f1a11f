"""An audit that gets a signal keeps its report and its table, and leaves no process behind."""

import csv
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil
import pytest

import workbench as wb
from tests.support import SMOL
from workbench.auditing import tables
from workbench.auditing.report import Tally

pytestmark = [pytest.mark.model, pytest.mark.skipif(os.name != "posix", reason="needs signals")]

ROW = {"prompt": "When is high tide?", "completion": "At six."}
PATIENCE_SECONDS = 120


@pytest.fixture(autouse=True)
def default_handlers():
    """The handlers of a program in the foreground, however the tests were started."""
    interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
    terminate = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, terminate)


@pytest.fixture
def start(tmp_path):
    """A function that starts an audit in a group of its own. Its input never ends."""
    started = []

    def start_audit(*flags):
        command = [sys.executable, "-m", "workbench", "audit", "-", "--model", SMOL, *flags]
        with (tmp_path / "stdout").open("wb") as stdout:
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=stdout, start_new_session=True
            )
        started.append(process)
        # Four batches of 2,000 are read ahead, so once these are taken, the first is counted.
        padded = {"id": "x" * 500}  # Of no known shape, which is quick to check.
        process.stdin.write(f"{json.dumps(padded)}\n".encode() * 12_500)
        process.stdin.flush()
        return process, psutil.Process(process.pid).children(recursive=True)

    yield start_audit
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.stdin.close()
        process.wait()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def survivors(processes):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.1)
    return list(filter(is_alive, processes))


def rows_in(table):
    if table.suffix == ".parquet":
        import pyarrow.parquet

        return pyarrow.parquet.read_table(table).num_rows
    with table.open(encoding="utf-8-sig", newline="") as file:
        return len(list(csv.DictReader(file)))


@pytest.mark.parametrize(
    ("send", "number", "name"),
    [
        ("kill", signal.SIGTERM, "rows.csv"),
        ("killpg", signal.SIGTERM, "rows.parquet"),
        ("killpg", signal.SIGINT, "rows.csv"),
    ],
)
def test_a_signal_keeps_every_output_and_ends_the_workers(start, tmp_path, send, number, name):
    table = tmp_path / name
    page = tmp_path / "report.html"
    process, children = start("--workers=2", "--json", f"--output={table}", f"--html={page}")
    assert len(children) >= 2
    getattr(os, send)(process.pid, number)
    assert process.wait(PATIENCE_SECONDS) == 128 + number
    report = json.loads((tmp_path / "stdout").read_text())
    assert not report["complete"]
    assert report["rows"] >= 2000
    assert rows_in(table) == report["rows"]
    assert page.stat().st_size
    assert survivors(children) == []


def test_workers_end_when_their_parent_is_killed(start):
    process, children = start("--workers=2")
    assert len(children) >= 2
    process.kill()
    assert survivors(children) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_after_counting_a_row_and_during_the_last_write(monkeypatch, tmp_path, number):
    add = Tally.add
    csv_bytes = tables.csv_bytes

    def add_then_signal(tally, row):
        add(tally, row)
        if tally.rows == 7:
            signal.raise_signal(number)
            monkeypatch.setattr(tables, "csv_bytes", signal_then_write)

    def signal_then_write(rows):
        signal.raise_signal(number)
        return csv_bytes(rows)

    monkeypatch.setattr(Tally, "add", add_then_signal)
    report = wb.audit([ROW] * 50, SMOL, output=tmp_path / "rows.csv")
    assert not report.complete
    assert report.rows == 7
    assert rows_in(tmp_path / "rows.csv") == 7
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    assert signal.getsignal(signal.SIGINT) == signal.default_int_handler


def test_a_signal_before_the_first_row_gives_an_empty_report(tmp_path):
    def rows():
        signal.raise_signal(signal.SIGTERM)
        yield ROW

    report = wb.audit(rows(), SMOL, output=tmp_path / "rows.csv")
    assert not report.complete
    assert report.rows == 0
    assert rows_in(tmp_path / "rows.csv") == 0
    assert report.to_html()


def test_a_handler_of_the_callers_stays_in_place():
    heard = []
    signal.signal(signal.SIGTERM, lambda number, _: heard.append(number))
    report = wb.audit([ROW] * 150, SMOL, progress=lambda *_: signal.raise_signal(signal.SIGTERM))
    assert report.complete
    assert heard == [signal.SIGTERM]


def test_an_audit_off_the_main_thread_sets_no_handler():
    handlers = []

    def note_handler(*_):
        handlers.append(signal.getsignal(signal.SIGTERM))

    thread = threading.Thread(target=lambda: wb.audit([ROW] * 100, SMOL, progress=note_handler))
    thread.start()
    thread.join()
    assert handlers == [signal.SIG_DFL]
