"""What real servers answered in the tests, kept so that `make test` can answer the same.

`WORKBENCH_RECORD_CAPTURES=1 make test-peers ARGS=tests/remote` writes the files anew.
"""

import json
import os
from contextlib import contextmanager

import workbench as wb
from tests.remote.stand_ins import answering
from tests.support import GRANITE, ROOT

FOLDER = ROOT / "tests/cases/servers"

_TEMPLATE = "GRANITE'S TEMPLATE"  # It is taken from the model, and is not kept here.
_LOCAL_KEYS = ("model_path", "root")


def _key(path, body):
    """What tells one request from another. A seed may have been drawn at random."""
    fields = body and {name: value for name, value in body.items() if name != "seed"}
    return f"{path} {json.dumps(fields, ensure_ascii=False)}"


def _kept(text):
    """An answer as it is stored: decoded if it is JSON, and without this machine's paths."""

    def without_local(fields):
        if fields.get("chat_template"):
            assert fields["chat_template"].strip() == wb.Template.load(GRANITE).source.strip()
            fields["chat_template"] = _TEMPLATE
        return {name: value for name, value in fields.items() if name not in _LOCAL_KEYS}

    try:
        return json.loads(text, object_hook=without_local)
    except ValueError:
        return text


@contextmanager
def recording(name, answer):
    """A server that gives these answers, and stores them if that is asked for."""
    exchanges = {}

    def record(path, body):
        status, text = answer(path, body)
        exchanges[_key(path, body)] = [status, _kept(text)]
        return status, text

    with answering(record) as url:
        yield url
    if os.environ.get("WORKBENCH_RECORD_CAPTURES"):
        lines = [json.dumps([key, *one], ensure_ascii=False) for key, one in exchanges.items()]
        (FOLDER / f"{name}.jsonl").write_text("\n".join(lines) + "\n", "utf-8")


@contextmanager
def replaying(name):
    """A server that answers as the real one did. A request that it never got fails the test."""
    lines = (FOLDER / f"{name}.jsonl").read_text("utf-8").split("\n")
    exchanges = {key: answer for key, *answer in map(json.loads, filter(None, lines))}
    unknown = []

    def replay(path, body):
        if _key(path, body) not in exchanges:
            unknown.append(_key(path, body))
            return 418, "This was not recorded."
        status, content = exchanges[_key(path, body)]
        if isinstance(content, dict) and content.get("chat_template") == _TEMPLATE:
            content = content | {"chat_template": wb.Template.load(GRANITE).source}
        return status, content

    with answering(replay) as url:
        yield url
    assert unknown == []
