"""Runs the `workbench` command in the tests' own process."""

import io
import json
import sys
from typing import NamedTuple

from workbench.cli import main


class Outcome(NamedTuple):
    """What a command returned and wrote."""

    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def codes(self):
        return [finding["code"] for finding in self.json["findings"]]


def runner(capsys, monkeypatch):
    """A function that runs a command in this process. `stdin` is given to it as JSON."""

    def call(*words, stdin=None):
        data = io.BytesIO(json.dumps(stdin).encode())
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(data)))
        code = main([str(word) for word in words])
        return Outcome(code, *capsys.readouterr())

    return call
