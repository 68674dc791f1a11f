"""The audit's speed against a plain `apply_chat_template` loop with masks, and its memory as the rows grow."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from transformers import AutoTokenizer

import workbench as wb
from benchmarks.measure import report, seconds
from benchmarks.templates import MASKED, chat
from tests.support import SMOL

ROWS, TIMED_ROWS = 100_000, 40_000


def write(path: Path, rows: int, messages: list[dict[str, str]]) -> Path:
    with path.open("w") as file:
        for index in range(rows):
            print(
                json.dumps(
                    {"messages": [{"role": "user", "content": f"Question {index}?"}, *messages]}
                ),
                file=file,
            )
    return path


def speed(folder: Path) -> None:
    tokenizer, data = (
        AutoTokenizer.from_pretrained(SMOL),
        write(folder / "rows.jsonl", TIMED_ROWS, chat(4)[1:]),
    )

    def loop() -> None:
        for line in data.open():
            tokenizer.apply_chat_template(
                json.loads(line)["messages"],
                chat_template=MASKED,
                return_assistant_tokens_mask=True,
            )

    def audit() -> None:
        result = wb.audit(
            data, tokenizer, template=MASKED, max_length=2048, progress=lambda *_: None
        )
        assert result.clean_rows == TIMED_ROWS

    theirs, ours = TIMED_ROWS / seconds(loop), TIMED_ROWS / seconds(audit)
    report(
        "audit's rows a second / a plain loop's",
        ours / theirs,
        f"{ours:,.0f} against {theirs:,.0f}",
        at_least=1,
    )


def peak_megabytes(data: Path) -> float:
    """Of the command and its workers together."""
    command = [sys.executable, "-m", "workbench", "audit", str(data), "--model", SMOL]
    process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(
                peak,
                sum(
                    each.memory_info().rss for each in (process, *process.children(recursive=True))
                ),
            )
        time.sleep(0.2)
    assert process.returncode == 0
    return peak / 2**20


def memory(folder: Path) -> None:
    reply = [{"role": "assistant", "content": "Yes."}]
    small, large = (
        peak_megabytes(write(folder / "short.jsonl", rows, reply)) for rows in (ROWS, 10 * ROWS)
    )
    report(
        "audit's peak memory, 1,000,000 rows / 100,000",
        large / small,
        f"{large:.0f} MB",
        at_most=1.2,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        speed(Path(scratch))
        memory(Path(scratch))
