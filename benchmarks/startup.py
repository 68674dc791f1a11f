"""The time that commands take from the second use of a model, against a transformers one-liner."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable

from benchmarks.measure import interleaved, report
from tests.support import GRANITE, ROOT

REQUEST = str(ROOT / "data/chat.json")
ONE_LINER = (
    "import json, sys; from transformers import AutoTokenizer; "
    "messages = json.load(open(sys.argv[2]))['messages']; "
    "print(AutoTokenizer.from_pretrained(sys.argv[1]).apply_chat_template(messages))"
)
COMMANDS = {
    "tokens": ["tokens", REQUEST, "--model", GRANITE],
    "diff": ["diff", REQUEST, GRANITE, GRANITE],
    "trace --no-generate": ["trace", REQUEST, "--model", GRANITE, "--no-generate"],
}


def python_run(*arguments: str) -> Callable[[], None]:
    """Work that runs a new interpreter to its end."""

    def run() -> None:
        subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)

    return run


def main() -> None:
    one_liner = python_run("-c", ONE_LINER, GRANITE, REQUEST)
    commands = [python_run("-m", "workbench", *arguments) for arguments in COMMANDS.values()]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["WORKBENCH_CACHE_DIR"] = folder  # The warm-up round is the first use.
        theirs_s, *ours_s = interleaved(one_liner, *commands, rounds=5)
    for name, command_s in zip(COMMANDS, ours_s, strict=True):
        report(
            f"`workbench {name}` over a transformers one-liner",
            command_s / theirs_s,
            f"{command_s:.2f} against {theirs_s:.2f} s",
            at_most=0.35,
        )


if __name__ == "__main__":
    main()
