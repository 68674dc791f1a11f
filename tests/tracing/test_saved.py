"""Saved traces and profiles: their size, and what opening a damaged one does."""

import base64
import json
import lzma
import random
import string
from dataclasses import replace

import pytest

import workbench as wb
from tests.released.samples import CASES
from tests.support import assistant, user
from tests.tracing.scripted import TEMPLATE, byte_assets
from workbench.core import limits, packing
from workbench.measuring.stats import Stat
from workbench.tracing.run import prepare
from workbench.views.terminal import as_text

TRACES = [
    "trace-v1.json",
    "trace-v1-llama-stack.json",
    "trace-v1-media.json",
    "trace-v1-proxied.json",
]
WORDS = "the tide at a harbour turns twice each day and ships wait for deep water".split()  # noqa: SIM905
ALPHABETS = {
    "words": [f"{word} " for word in WORDS],
    "digits": string.digits,
    "random": string.printable,
    "cjk": list(map(chr, range(0x4E00, 0x9FA5))),
}
ODD_VALUES = [None, [], {}, "", "x", "\ud83d", -1, 0, 10**9, 10**400, 1e308, float("inf"), [[]]]


def stored(name):
    return json.loads((CASES / name).read_bytes())


def traced(messages):
    return prepare(messages, byte_assets(), purpose="inspection", template=TEMPLATE).to_trace()


def assert_saved_small(messages, path):
    trace = traced(messages)
    trace.save(path)
    text_bytes = sum(len(message["content"].encode()) for message in messages)
    assert path.stat().st_size < 5 * text_bytes
    assert wb.Trace.load(path) == trace
    assert trace.to_dict()["schema_version"] == 1


@pytest.mark.parametrize("alphabet", ALPHABETS)
def test_a_long_message_is_saved_in_under_five_times_its_size(alphabet, tmp_path):
    text = "".join(random.Random(0).choices(ALPHABETS[alphabet], k=5000))
    assert_saved_small([user(text)], tmp_path / "trace.json")


def test_so_are_many_short_messages(tmp_path):
    words = random.Random(0).choices(WORDS, k=600)
    messages = []
    for question, answer in zip(words[::2], words[1::2], strict=True):
        messages += [user(f"{question}?"), assistant(f"{answer}.")]
    assert_saved_small(messages, tmp_path / "trace.json")


def test_an_ordinary_trace_is_saved_as_plain_json():
    trace = wb.Trace.load(CASES / "trace-v1.json")
    assert json.loads(trace.saved_json()) == trace.to_dict()


@pytest.mark.parametrize("name", TRACES)
def test_packing_loses_nothing(name):
    trace = wb.Trace.load(CASES / name)
    packed = json.loads(json.dumps(packing.pack(trace.to_dict())))
    assert wb.Trace.from_saved(packed, name) == trace
    assert wb.Trace.from_dict(packed) == trace


def test_the_sample_of_format_2_opens():
    assert stored("trace-v2.json")["schema_version"] == 2
    sample = wb.Trace.load(CASES / "trace-v2.json")
    assert sample == wb.Trace.load(CASES / "trace-v1-media.json")


def with_packed(content):
    packed = base64.b64encode(lzma.compress(content, preset=0)).decode()
    return stored("trace-v2.json") | {"packed": packed}


@pytest.mark.parametrize(
    ("limit", "message"), [("FILE_BYTES", "1 MB"), ("PACKED_VALUES", "1,048,576 values")]
)
def test_a_packed_bomb_is_refused(monkeypatch, limit, message):
    monkeypatch.setattr(limits, limit, limits.MB)
    with pytest.raises(wb.WorkbenchError, match=f"over the limit of {message}"):
        wb.Trace.from_saved(with_packed(b"[" + b"[]," * limits.MB + b"0]"), "bomb")


def test_a_run_cannot_be_longer_than_the_tokens():
    bulk = json.loads(lzma.decompress(base64.b64decode(stored("trace-v2.json")["packed"])))
    bulk["tokens"]["roles"] = [["user"], [10**12]]
    with pytest.raises(wb.WorkbenchError, match=r"damaged at tokens\.roles"):
        wb.Trace.from_saved(with_packed(json.dumps(bulk).encode()), "bomb")


def test_a_trace_that_would_be_refused_when_packed_is_saved_plain(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "PACKED_VALUES", 100)
    trace = traced([user("1" * 5000)])
    trace.save(tmp_path / "trace.json")
    assert wb.Trace.load(tmp_path / "trace.json") == trace


@pytest.mark.parametrize(
    ("stage", "field", "value"),
    [
        ("tokens", "paths", []),
        ("tokens", "spellings", {}),
        ("tokens", "straddling", [10**6]),
        ("tokens", "text", ""),
        ("prompt", "spans", []),
        ("prompt", "assistant_spans", [[5, 10**6]]),
    ],
)
def test_the_error_says_where_a_trace_is_damaged(stage, field, value):
    data = stored("trace-v1.json")
    data[stage][field] = value
    with pytest.raises(wb.WorkbenchError, match=rf"run\.json is damaged at {stage}\."):
        wb.Trace.from_saved(data, "run.json")


@pytest.mark.parametrize(
    "damage",
    [
        {"run_means": {"ttft_ms": [1.0, float("inf")]}},
        {"floor": {"bandwidth_bytes_per_s": 1.0, "bytes_per_token": 10**400, "floor_ms": 1.0}},
        {"waterfall_ms": {"prefill": vars(Stat.of([0]))}},
    ],
)
def test_a_profile_with_impossible_figures_is_refused(damage):
    with pytest.raises(wb.WorkbenchError, match="damaged at"):
        wb.Profile.from_saved(stored("profile-v1.json") | damage, "profile.json")


def test_half_of_a_character_is_saved_as_a_replacement(tmp_path):
    finding = wb.Finding("server-error", "error", "cut \ud83d", request={"a": {"\ud83d": "\udc00"}})
    trace = replace(wb.Trace.load(CASES / "trace-v1-media.json"), findings=[finding])
    trace.save(tmp_path / "trace.json")
    assert wb.Trace.load(tmp_path / "trace.json").findings[0].message == "cut \ufffd"
    assert json.loads(finding.to_json().encode())["message"] == "cut \ufffd"


def test_half_of_a_character_in_a_requests_key_is_too():
    trace = traced({"messages": [user("Hi")], "metadata": {"\ud83d": 1}})
    assert json.loads(trace.to_json().encode())["request"]["metadata"] == {"\ufffd": 1}


def mutate(data, generator):
    """Remove, repeat or replace one value, at a random depth."""
    owner = data
    while True:
        keys = list(owner) if isinstance(owner, dict) else range(len(owner))
        key = generator.choice(keys)
        value = owner[key]
        if not isinstance(value, dict | list) or not value or generator.random() < 0.15:
            break
        owner = value
    action = generator.random()
    if action < 0.2:
        del owner[key]
    elif action < 0.3 and isinstance(value, list):
        owner[key] = value * 2
    else:
        owner[key] = generator.choice(ODD_VALUES)


def damaged(name, seed):
    data = stored(name)
    generator = random.Random(seed)
    if "packed" in data:
        bulk = json.loads(lzma.decompress(base64.b64decode(data["packed"])))
        mutate(bulk, generator)
        return with_packed(json.dumps(bulk).encode())
    for repeated in ("generation", "parse"):  # They are not read.
        data.pop(repeated, None)
    mutate(data, generator)
    return data


def opens_whole(name, seed, path):
    """Whether a damaged sample opens. If it does, all that can be done with it must work."""
    path.write_text(json.dumps(damaged(name, seed)))
    kind = wb.Trace if name.startswith("trace") else wb.Profile
    try:
        record = kind.load(path)
    except wb.WorkbenchError:
        return False
    record.to_html().encode()
    record.saved_json().encode()
    record.to_json().encode()
    parts = [record]
    if kind is wb.Trace:
        parts = [record.tokens, record.parse, record.generation]
    for part in parts:
        if part is not None:
            part.to_dataframe()
            repr(part)
    if kind is wb.Trace and record.parse:
        as_text(record.parse)
        assert record.parse.reasoning_tokens >= 0
    if kind is wb.Profile:
        record.compare(record).to_html()
    return True


def test_a_damaged_file_is_refused_or_works(tmp_path):
    names = [*TRACES[2:], "trace-v2.json", "sweep-v1.json"] * 6 + [TRACES[1], "profile-v1.json"]
    outcomes = {opens_whole(name, seed, tmp_path / name) for seed, name in enumerate(names)}
    assert outcomes == {True, False}
