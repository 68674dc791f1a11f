"""Worker processes: results come back, and whatever passes a limit is killed."""

import os
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import workbench as wb
from workbench.core import limits, worker
from workbench.core.errors import WorkLimitError
from workbench.core.isolation import Budget, Cancelled, Workers

pytestmark = pytest.mark.slow

BRIEF = Budget(0.2, "The trial")


@pytest.fixture(scope="module")
def workers():
    pool = Workers()
    yield pool
    pool.close()


def python(source):
    """The arguments with which a worker runs this source."""
    return exec, source, {}


def test_results_and_errors_come_back_from_one_process(workers):
    process_id = workers.run(os.getpid, budget=Budget())
    assert process_id != os.getpid()
    assert workers.run(print, "not a message", budget=Budget()) is None
    with pytest.raises(wb.WorkbenchError, match="missing") as caught:
        workers.run(wb.render, [{"content": "a"}], "{{ messages }}", budget=Budget())
    assert caught.value.path == "messages[0].role"
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        workers.run(divmod, 1, 0, budget=Budget())
    assert workers.run(os.getpid, budget=Budget()) == process_id


def test_a_call_that_python_cannot_interrupt_is_killed(workers):
    process_id = workers.run(os.getpid, budget=Budget())
    with pytest.raises(WorkLimitError, match="The trial was stopped at the time limit"):
        workers.run(re.match, r"(a+)+$", "a" * 60 + "!", budget=BRIEF)
    assert not psutil.pid_exists(process_id)
    assert workers.run(abs, -1, budget=Budget()) == 1


def test_a_call_that_sleeps_is_killed(workers):
    with pytest.raises(WorkLimitError, match="time limit"):
        workers.run(time.sleep, 600, budget=BRIEF)


def test_memory_is_limited_for_all_calls_together(workers, monkeypatch):
    monkeypatch.setattr(limits, "WORK_MEMORY_BYTES", 100 * limits.MB)
    holding = "import time; data = b'a' * {} * 2**20; time.sleep({})"
    with ThreadPoolExecutor() as threads:
        larger = threads.submit(workers.run, *python(holding.format(80, 600)), budget=Budget(60))
        while not larger.done():
            workers.run(*python(holding.format(40, 0.3)), budget=Budget(60))
    with pytest.raises(WorkLimitError, match="memory limit of 100 MB"):
        larger.result()


def test_a_crash_is_an_error(workers):
    with pytest.raises(WorkLimitError, match="ended the process"):
        workers.run(os._exit, 3, budget=Budget())


def test_progress_and_loading_do_not_use_up_the_budget(workers):
    source = """
import time
from workbench.core import worker

def spin(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass

with worker.loading():
    spin(0.4)
for step in range(8):
    spin(0.05)
    assert worker.report(step) == -step
"""
    steps = []
    workers.run(*python(source), budget=BRIEF, on_progress=lambda step: steps.append(step) or -step)
    assert steps == list(range(8))
    assert worker.report(1) is None


def test_cancelling_ends_the_worker_and_what_it_started(workers):
    source = """
import subprocess, sys, time
from workbench.core import worker

worker.report(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid)
time.sleep(600)
"""
    cancel = threading.Event()
    children = []

    def note(process_id):
        children.append(psutil.Process(process_id))
        cancel.set()

    with pytest.raises(Cancelled):
        workers.run(*python(source), budget=Budget(60), on_progress=note, cancel=cancel)
    assert has_ended(children[0])


def test_a_busy_worker_does_not_outlive_a_killed_parent():
    script = """
import os
from workbench.core.isolation import Budget, Workers

def die(process_id):
    print(process_id, flush=True)
    threading.Timer(0.05, os._exit, [0]).start()

import threading
source = "import os; from workbench.core import worker; worker.report(os.getpid()); sum(range(10**15))"
Workers().run(exec, source, {}, budget=Budget(0.5), on_progress=die)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        orphan = psutil.Process(int(parent.stdout.readline()))
    assert has_ended(orphan)


def has_ended(process):
    """Whether it ends within a minute. An orphan may stay a zombie."""
    for _ in range(600):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.1)
    return False
