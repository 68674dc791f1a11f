"""No planted secret stays in a redacted log, and its counts stay. All secrets are made up."""

import json
import pickle
import random

import pytest

import workbench as wb
from tests import log_formats as formats
from tests.planted import PATTERNS, found_secrets, plant
from tests.support import SMOL, assistant, call, tool, user
from workbench.agents.report import Log

pytestmark = pytest.mark.slow  # The scanner's rules are loaded once, or compiled.


def answer(content):
    choice = {"index": 0, "message": assistant(content), "finish_reason": "stop"}
    return {"id": "c", "choices": [choice], "usage": {"prompt_tokens": 90, "completion_tokens": 4}}


def planted_run(chance):
    """A HAR in which each secret is at some distance from where an excerpt begins or ends."""
    planted = plant(chance)
    entries = []
    for number, (secret, holder) in enumerate(planted):

        def padded(words):
            return "so " * chance.randint(0, 24) + words + " on" * chance.randint(0, 12)

        said = padded(holder)
        arguments = {"body": said, "n": 1}
        turns = [
            user(padded(holder)),
            assistant(None, tool_calls=[call("send", json.dumps(arguments))]),
            {"role": "tool", "tool_call_id": "a1b2c3d4e", "content": padded(holder)},
        ]
        changed = json.dumps(arguments | {"n": 2}, ensure_ascii=False)
        later = [turns[0], assistant(None, tool_calls=[call("send", changed)]), turns[2]]
        orphan = {"role": "tool", "tool_call_id": padded(holder), "content": "ok"}
        steps = [(f"{said} at 9:15", turns), (f"{said} at 9:16", turns + turns[1:])]
        steps.append((f"{said} at 9:16", [*later, *turns[1:], orphan]))
        for system, messages in steps:
            messages = [{"role": "system", "content": system}, *messages]
            body = {"model": "m", "messages": messages, "tools": [tool("send")]}
            stream = formats.as_stream(answer(padded(holder)))
            entries.append(formats.har_entry(body, stream, number))
        entries[-1]["response"] = {"status": 401, "content": {"text": padded(holder)}}
        assert secret in holder
    return formats.har(entries), [secret for secret, _ in planted]


@pytest.mark.parametrize(
    ("seed", "model"),
    [(0, None), (1, None), (2, None), pytest.param(3, SMOL, marks=pytest.mark.model)],
)
def test_no_planted_secret_can_be_found(seed, model):
    text, secrets = planted_run(random.Random(seed))
    log = pickle.loads(pickle.dumps(wb.trace_log(text, model)))
    assert len(found_secrets(log, secrets)) > len(secrets) / 2
    safe = log.redacted(PATTERNS)
    assert found_secrets(safe, secrets) == []
    assert not any(secret.encode() in pickle.dumps(safe) for secret in secrets)
    counts = ["prompt_tokens", "reusable_tokens", "reusable_chars", "break_path"]
    assert safe.to_dataframe()[counts].equals(log.to_dataframe()[counts])
    assert Log.from_dict(safe.to_dict()).to_json() == safe.to_json()
    assert any("so so" in conversation.title for conversation in safe.conversations)


def test_a_log_without_its_requests_loses_its_excerpts():
    text, secrets = planted_run(random.Random(4))
    safe = Log.from_dict(wb.trace_log(text).to_dict()).redacted(PATTERNS)
    assert found_secrets(safe, secrets) == []
    assert "read the log again" in safe.findings[-1].message


def test_the_command_masks_a_key_that_only_a_header_shows_to_be_one(run, tmp_path):
    key = "7Hq2made9up"
    body = {"model": "m", "messages": [user(f"Use {key} for Falcon")]}
    entry = formats.har_entry(body, "{}", headers=[("Authorization", f"Bearer {key}")])
    path = formats.write(tmp_path / "run.har", formats.har([entry]))
    assert key in run("log", path, "--json").out
    outcome = run("log", path, "--redact-pattern", "Falcon", "--json")
    assert outcome.json["conversations"][0]["title"] == "Use *********** for ******"
    assert [row["kind"] for row in outcome.json["masked"]] == ["key or token", "pattern 1"]
