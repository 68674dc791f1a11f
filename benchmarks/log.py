"""A long agent's log: its time against `apply_chat_template`, its memory, and its export."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import workbench as wb
from benchmarks.measure import report
from tests.support import GRANITE, ROOT, assistant, call, tool, user

STEPS = 200
RESULT_CHARS = 1960
TOOLS = [tool(f"tool_{number}", path="string", lines="integer") for number in range(20)]


def write_log(path: Path, *, is_ticking: bool) -> Path:
    """A run whose results are our own source. If it `is_ticking`, every step breaks the prefix."""
    source = "".join(file.read_text() for file in sorted((ROOT / "workbench/server").glob("*.py")))
    source += "".join(file.read_text() for file in sorted((ROOT / "workbench/ui").glob("*.py")))
    history = [user("Read the code.")]
    with path.open("w") as file:
        for step in range(STEPS):
            clock = f"10:{step // 60:02}:{step % 60:02}" if is_ticking else "10:00:00"
            system = {"role": "system", "content": f"It is {clock}. You review code."}
            arguments = json.dumps({"path": f"file_{step}.py", "lines": step})
            answer = assistant("Reading on.", tool_calls=[call("tool_0", arguments, f"c{step}")])
            choice = {"index": 0, "message": answer, "finish_reason": "tool_calls"}
            request = {"messages": [system, *history], "tools": TOOLS}
            print(json.dumps({"request": request, "response": {"choices": [choice]}}), file=file)
            start = step * RESULT_CHARS % (len(source) - RESULT_CHARS)
            result = source[start : start + RESULT_CHARS]
            history += [answer, {"role": "tool", "tool_call_id": f"c{step}", "content": result}]
    return path


def measure_command(path: Path) -> None:
    """Report the peak memory of `workbench log --html`, and the size of its page."""
    page = path.with_suffix(".html")
    command = [sys.executable, "-m", "workbench", "log", path, "--model", GRANITE, "--html", page]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=False)
    peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    report("the command's peak memory, MB", peak_mb, path.stem, at_most=1000)
    report("its export, MB", page.stat().st_size / 1e6, path.stem, at_most=20)


def compare_speed(path: Path) -> None:
    """Report the whole analysis's CPU time against only rendering and tokenizing each request."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(GRANITE)
    requests = [json.loads(line)["request"] for line in path.read_text().splitlines()]
    lengths = []

    def plain_loop() -> None:
        for request in requests:
            encoded = tokenizer.apply_chat_template(
                request["messages"], tools=request["tools"], add_generation_prompt=True
            )
            lengths.append(len(encoded["input_ids"]))

    wb.trace_log(requests[:2], GRANITE)  # Neither side is timed for loading the tokenizer.
    start = time.process_time()
    log = wb.trace_log(path, GRANITE, progress=lambda *_: None)
    ours = time.process_time() - start
    plain_loop()
    theirs = time.process_time() - start - ours
    assert [step.prompt_tokens for step in log.steps] == lengths
    detail = f"{path.stem}, to {lengths[-1]:,} tokens: {ours:.1f} s against {theirs:.1f} s"
    report("trace_log / apply_chat_template", ours / theirs, detail, at_most=1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        paths = [
            write_log(Path(folder, "steady.jsonl"), is_ticking=False),
            write_log(Path(folder, "ticking.jsonl"), is_ticking=True),
        ]
        # First, since a child's peak counts what its parent held when it was forked.
        for log_path in paths:
            measure_command(log_path)
        for log_path in paths:
            compare_speed(log_path)
