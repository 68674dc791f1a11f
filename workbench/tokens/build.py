"""Having transformers build a model's tokenizer, in this process or in a child.

Run as a module, this file is the child: it writes the tokenizer's cache entry to its output.
"""

import os
import signal
import subprocess
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from workbench.core.errors import ModelError
from workbench.core.load_errors import explain_failure
from workbench.templates.chat_code import FIRST_IMPORT
from workbench.tokens import cache
from workbench.tokens.tokenizer_copy import copy_of
from workbench.tokens.tokenizer_types import TransformersTokenizer

NOT_COPIED = b"This tokenizer needs transformers."
"""The cache entry of a tokenizer that has no exact copy. It saves starting a child again."""


@dataclass(frozen=True)
class TokenizerSource:
    """A model as the user named it, and the absolute path of its folder or Hub snapshot."""

    location: str
    folder: Path
    commit: str | None
    """None for a model that is not from the Hub."""

    def build(self) -> TransformersTokenizer:
        """transformers' own tokenizer."""
        with FIRST_IMPORT:
            from transformers import AutoTokenizer

        location = self.location
        if self.commit is None and Path(location).resolve() != self.folder:
            location = str(self.folder)  # The working directory has changed.
        try:
            tokenizer: TransformersTokenizer = AutoTokenizer.from_pretrained(
                location, revision=self.commit, trust_remote_code=False
            )
        except Exception as error:
            raise explain_failure(self.location, error) from error
        return tokenizer


def entry_for(tokenizer: TransformersTokenizer) -> bytes:
    """What the cache keeps of a tokenizer."""
    if not type(tokenizer).__module__.startswith("transformers."):
        return NOT_COPIED  # The cache's key does not cover other people's code.
    copy = copy_of(tokenizer)
    if copy is None:
        return NOT_COPIED
    return copy.to_bytes()


def entry_from_child(source: TokenizerSource) -> bytes | None:
    """A tokenizer's cache entry, made without importing transformers here. None on any failure."""
    # With -P and our own path, the child imports what we would, and nothing from its directory.
    command = [sys.executable, "-P", "-m", __name__]
    arguments = [source.location, str(source.folder), source.commit or ""]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    try:
        child = subprocess.run(
            command + arguments, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        )
    except OSError:
        return None
    return cache.unsealed(child.stdout)


def _run_as_child(location: str, folder: str, commit: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C is the parent's to report.
    source = TokenizerSource(location, Path(folder), commit or None)
    try:
        with redirect_stdout(sys.stderr):
            entry = entry_for(source.build())
    except ModelError:
        raise SystemExit(1) from None  # The parent tries for itself, and reports the cause.
    sys.stdout.buffer.write(cache.sealed(entry))


if __name__ == "__main__":
    _run_as_child(*sys.argv[1:])
