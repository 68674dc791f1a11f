"""The audit's speed against a plain `apply_chat_template` loop, and its memory as rows grow."""

import json
import random
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from distributed import Client, LocalCluster
from transformers import AutoTokenizer

import workbench as wb
from benchmarks.measure import interleaved, report, seconds
from benchmarks.templates import MASKED, chat
from tests.support import ROOT, SMOL, assistant, user

TIMED_ROWS = 40_000
LONG_ROWS = 20_000
WORDS_PER_MESSAGE = 75
MEMORY_ROWS = 100_000


def write_dataset(path: Path, rows: int, later_messages: list[dict[str, str]]) -> Path:
    """Write JSONL whose rows differ in their first message."""
    with path.open("w") as file:
        for index in range(rows):
            messages = [user(f"Question {index}?"), *later_messages]
            print(json.dumps({"messages": messages}), file=file)
    return path


def compare_speed(folder: Path) -> None:
    """Report the audit's rows a second against a loop that only makes ids and masks."""
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    dataset = write_dataset(folder / "rows.jsonl", TIMED_ROWS, chat(4)[1:])

    def plain_loop() -> None:
        with dataset.open() as file:
            for line in file:
                tokenizer.apply_chat_template(
                    json.loads(line)["messages"],
                    chat_template=MASKED,
                    return_assistant_tokens_mask=True,
                )

    def audit() -> None:
        result = wb.audit(
            dataset, tokenizer, template=MASKED, max_length=2048, progress=lambda *_: None
        )
        assert result.clean_rows == TIMED_ROWS

    loop_rate = TIMED_ROWS / seconds(plain_loop)
    audit_rate = TIMED_ROWS / seconds(audit)
    detail = f"{audit_rate:,.0f} against {loop_rate:,.0f}"
    report("audit's rows a second / a plain loop's", audit_rate / loop_rate, detail, at_least=1)


def write_prose(path: Path) -> Path:
    """Write rows of four messages and 300 words, which are drawn from the manual."""
    manual = " ".join(page.read_text("utf-8") for page in sorted(ROOT.glob("docs/*.md")))
    words = re.findall(r"[A-Za-z]+[.,]?", manual)
    chance = random.Random(0)
    with path.open("w") as file:
        for _ in range(LONG_ROWS):
            texts = [" ".join(chance.choices(words, k=WORDS_PER_MESSAGE)) for _ in range(4)]
            messages = [user(texts[0]), assistant(texts[1]), user(texts[2]), assistant(texts[3])]
            print(json.dumps({"messages": messages}), file=file)
    return path


def compare_with_batches(folder: Path) -> None:
    """Report the audit's rate against one batched call, which tokenizes on all cores."""
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    dataset = write_prose(folder / "prose.jsonl")
    chats = [json.loads(line)["messages"] for line in dataset.read_text().splitlines()]
    reports = []

    def audit(scheduler: object = None) -> None:
        reports.append(wb.audit(dataset, SMOL, scheduler=scheduler, progress=lambda *_: None))

    batched, audited = interleaved(lambda: tokenizer.apply_chat_template(chats), audit, rounds=3)
    detail = f"{LONG_ROWS / audited:,.0f} against {LONG_ROWS / batched:,.0f}"
    name = "audit's rows a second / batched apply_chat_template's"
    report(name, batched / audited, detail, at_least=0.75)

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        audit(client)
    assert reports[0].clean_rows == LONG_ROWS
    report("reports that differ on Dask", reports[-1] != reports[0], "", at_most=0)


def peak_megabytes(folder: Path, rows: int) -> float:
    """The most memory that the command and its workers hold together, on so many short rows."""
    dataset = write_dataset(folder / "short.jsonl", rows, [assistant("Yes.")])
    command = [sys.executable, "-m", "workbench", "audit", str(dataset), "--model", SMOL]
    parent = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak_bytes = 0
    while parent.poll() is None:
        with suppress(psutil.Error):  # A worker may end while it is measured.
            processes = [parent, *parent.children(recursive=True)]
            total_bytes = sum(process.memory_info().rss for process in processes)
            peak_bytes = max(peak_bytes, total_bytes)
        time.sleep(0.2)
    assert parent.returncode == 0
    return peak_bytes / 2**20


def compare_memory(folder: Path) -> None:
    """Report how the peak memory grows with ten times the rows."""
    small_mb = peak_megabytes(folder, MEMORY_ROWS)
    large_mb = peak_megabytes(folder, 10 * MEMORY_ROWS)
    name = "audit's peak memory, 1,000,000 rows / 100,000"
    report(name, large_mb / small_mb, f"{large_mb:.0f} MB", at_most=1.2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare_speed(Path(scratch))
        compare_with_batches(Path(scratch))
        compare_memory(Path(scratch))
