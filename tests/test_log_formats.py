"""Reading logs as people have them, and one entry of any of them where a request is taken."""

import gzip
import io
import json
import logging
import pprint
import random
import subprocess
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests import log_formats as formats
from tests.servers import QuietHandler, http_server
from tests.support import ROOT, SMOL, assistant, call, tool, user
from tests.tracing.scripted import TEMPLATE
from workbench.core import limits, packing
from workbench.parsing.server_stream import Reassembly
from workbench.protocol.logs import cursor
from workbench.protocol.logs.entry import LogEntry
from workbench.protocol.python_repr import read_repr
from workbench.protocol.read import parse_requests, read_request
from workbench.protocol.shell_words import split_words
from workbench.tracing.capture import Capture
from workbench.tracing.log_sources import read_log
from workbench.tracing.served import trace_capture

CASES = ROOT / "tests/cases/logs"
TURNS = [
    user('It\'s "high" tide!\n\\n é 🌊 \u2028 curl {"a": 1} $HOME'),
    assistant(None, tool_calls=[call("get_tide", '{"port": "Brest"}')]),
    {"role": "tool", "tool_call_id": "a1b2c3d4e", "content": "12:04"},
    assistant("At noon."),
    user("Thanks"),
]
BODIES = [
    {"model": "tides", "messages": TURNS[:length], "tools": [tool("get_tide")], "stream": False}
    for length in (1, 3, 5)
]
ANSWER = {
    "id": "c1",
    "object": "chat.completion",
    "choices": [{"index": 0, "message": assistant("Soon."), "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 46, "completion_tokens": 4, "total_tokens": 50},
}
ANSWERED = formats.with_answers([(body, ANSWER) for body in BODIES])
LOGS = formats.without_answers(BODIES) | ANSWERED
ONE = formats.without_answers(BODIES[1:2]) | formats.with_answers([(BODIES[1], ANSWER)])
SINGLES = {name: log for name, log in ONE.items() if isinstance(log, str)}
LINE = json.dumps(BODIES[0]) + "\n"


def read(source):
    items = list(read_log(source))
    entries = [item for item in items if isinstance(item, LogEntry)]
    return entries, [item for item in items if not isinstance(item, LogEntry)]


def read_text(text):
    return read(io.BytesIO(text if isinstance(text, bytes) else text.encode()))


def bodies(entries):
    return [entry.body for entry in entries]


def answer_of(entry):
    reassembly = Reassembly()
    for event in entry.events:
        reassembly.add(event.data)
    return reassembly


def sent(name):
    return [json.loads(line)["body"] for line in (CASES / name).read_text("utf-8").splitlines()]


@pytest.mark.parametrize("is_in_small_blocks", [False, True])
@pytest.mark.parametrize("name", LOGS)
def test_every_format_gives_the_same_requests(name, is_in_small_blocks, monkeypatch):
    if is_in_small_blocks:
        monkeypatch.setattr(cursor, "_BLOCK_BYTES", 7)
        monkeypatch.setattr(cursor, "_LOOK_AHEAD_CHARS", 60)
    entries, unread = read_text(LOGS[name])
    assert unread == []
    assert json.dumps(bodies(entries)) == json.dumps(BODIES)  # Keys keep their order too.
    if name in ANSWERED:
        answers = [answer_of(entry) for entry in entries]
        assert [answer.usage["prompt_tokens"] for answer in answers] == [46] * 3


@pytest.mark.parametrize("name", SINGLES)
def test_one_entry_of_any_format_is_a_request(name):
    assert parse_requests(SINGLES[name], "file") == [BODIES[1]]


def test_a_har_tells_route_times_and_headers_and_keeps_keys_apart():
    headers = [("X-Api-Key", "key-of-mine-1"), ("Anthropic-Beta", "caching"), ("Accept", "*/*")]
    body = {"model": "m", "messages": [user("Hi")]}
    url = "http://a.test/v1/messages?beta=true&key=other-key-2"
    counting = formats.har_entry(body, "{}", url="http://a.test/v1/messages/count_tokens")
    text = formats.har(
        [formats.har_entry(body, formats.as_stream(ANSWER), 3, url, headers), counting]
    )
    (entry,), unread = read_text(text)
    assert (entry.protocol, entry.status, entry.is_stream, unread) == ("anthropic", 200, True, [])
    assert (entry.started_at, entry.first_token_ms) == (formats.STARTED + 3, 100)
    assert entry.headers == {"anthropic-beta": "caching"}
    assert entry.keys == {"key-of-mine-1", "other-key-2"}
    assert "key-" not in repr(entry)
    _, conversion = read_request(parse_requests(text, "file")[0])
    assert conversion.protocol == "anthropic"  # Only the route tells.


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (LINE[:50] + "\n", "cut short"),
        ('{"messages": [\n', "never closed"),
        ('{"messages" 1}\n', "line 2, column 13"),
        ("oops\n", "neither JSON"),
        ('{"weather": 1}\n', "It has weather"),
        ("{'messages': [...]}\n", "left out"),
        ("{'messages': __import__('os').abort()}\n", "Python value"),
        ('{"custom_id": "a", "response": {"body": {}}}\n', "batch's output"),
        ("DEBUG Request options: {'json_data': {'messages': [{'ro\n", "Python value"),
        ("curl http://a.test -d @body.json\n", "no inline body"),
        ('{"a":' * 5000 + "\n", "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_what_cannot_be_read_is_named_and_the_rest_is_read(bad, reason):
    entries, (unread,) = read_text(LINE + bad + LINE)
    assert [entry.place.line for entry in entries] == [1, 3]
    assert unread.place.line == 2
    assert reason in unread.to_finding().message


@pytest.mark.parametrize("indent", [None, 2])
def test_a_broken_item_of_an_array_spoils_no_other(indent):
    text = json.dumps([BODIES[0], {"messages": "BROKEN"}, BODIES[2]], indent=indent)
    entries, (unread,) = read_text(text.replace('"BROKEN"', "nope"))
    assert bodies(entries) == [BODIES[0], BODIES[2]]
    assert unread.place.item == "entry 2"


@pytest.mark.parametrize("name", ["jsonl", "indented array", "har", "reprs", "sdk", "curl"])
def test_a_log_that_is_cut_keeps_its_whole_entries(name):
    text = LOGS[name]
    entries, (unread,) = read_text(text[: text.rindex("Thanks")])
    assert bodies(entries) == BODIES[:2]
    assert unread.may_be_request


def test_a_cut_archive_and_a_file_that_is_no_text_are_named():
    noise = random.Random(0).randbytes(3000).hex()
    data = gzip.compress((LINE + json.dumps({"messages": [user(noise)]})).encode())
    entries, unread = read_text(data[:-500])
    assert bodies(entries) == BODIES[:1]
    assert "damaged or cut short" in unread[-1].reason
    assert "no text" in read_text(b"\x89PNG\r\n\x1a\n\0\0\0")[1][0].reason


def test_half_a_character_costs_only_itself():
    entries, (unread,) = read_text(b'{"messages": [{"role": "user", "content": "a\\ud83c\xff"}]}')
    assert entries[0].body["messages"][0]["content"] == "a\ufffd\ufffd"
    assert "U+FFFD" in unread.reason


def test_an_entry_over_the_limit_is_skipped(monkeypatch):
    monkeypatch.setattr(limits, "BODY_BYTES", 5000)
    monkeypatch.setattr(cursor, "_BLOCK_BYTES", 100)
    entries, (unread,) = read_text(
        LINE + json.dumps({"messages": [user("a" * 50_000)]}) + "\n" + LINE
    )
    assert [entry.place.line for entry in entries] == [1, 3]
    assert "over the limit" in unread.reason


def test_answers_of_overlapping_requests_are_not_guessed():
    values = [BODIES[0], BODIES[1], ANSWER, BODIES[2], ANSWER, ANSWER, BODIES[0], ANSWER]
    entries, (unread,) = read(values)
    assert [len(entry.events) for entry in entries] == [0, 0, 0, 1]
    assert "overlap" in unread.reason


@pytest.mark.slow
@pytest.mark.parametrize("form", ["jsonl", "array", "har"])
def test_a_large_log_is_not_held_in_memory(form, tmp_path):
    run = [{"messages": [user("tide " * 10_000)]}] * 400
    texts = {
        "jsonl": lambda: "\n".join(map(json.dumps, run)),
        "array": lambda: json.dumps(run),
        "har": lambda: formats.har([formats.har_entry(body, "{}") for body in run]),
    }
    path = formats.write(tmp_path / "log", texts[form]())
    tracemalloc.start()
    total = sum(isinstance(item, LogEntry) for item in read_log(path))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total == 400
    assert peak < path.stat().st_size / 4


def test_a_folder_is_read_in_the_order_of_its_numbers(tmp_path):
    (tmp_path / "later").mkdir()
    for name, body in zip(["step-9.json", "step-10.json", "z/1.json"], BODIES, strict=True):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(body))
    (tmp_path / ".hidden").write_text("x")
    entries, unread = read(tmp_path)
    assert (bodies(entries), unread) == (BODIES, [])
    assert str(entries[2].place) == "z/1.json, line 1"
    with pytest.raises(wb.WorkbenchError, match="Cannot read"):
        read_log(tmp_path / "missing")


def recorded(body):
    from workbench.protocol.events import TimedChunk

    chunks = [TimedChunk(40.0, json.dumps(ANSWER))]
    return Capture(body=json.dumps(body), upstream="http://a.test/v1", status=200, chunks=chunks)


def test_the_history_is_a_log(tmp_path):
    from workbench.server.entry import Entry

    captures = [recorded(body) for body in BODIES]
    traces = [trace_capture(capture) for capture in captures]
    files = {
        "trace-1.json": traces[0].to_json(),
        "capture-1.json": captures[0].to_json(),
        "capture-2.json": captures[1].to_json(),
        "trace-3.json": json.dumps(packing.pack(traces[2].to_dict())),
    }
    for name, saved in files.items():
        (tmp_path / name).write_bytes(Entry.of(saved, {"time": 5}, "").data)
    (tmp_path / "trace-1.pin").touch()
    (tmp_path / "index-v1.sqlite3").write_bytes(b"SQLite format 3\0")
    for source in (tmp_path, traces):
        entries, unread = read(source)
        assert (bodies(entries), unread) == (BODIES, [])
        assert [entry.duration_ms for entry in entries] == [40] * 3
    assert read(tmp_path)[0][0].started_at == 5


def test_a_trace_is_taken_wherever_a_request_is():
    body = {"system": "Be brief.", "max_tokens": 9, "messages": [user("Hi")]}
    trace = trace_capture(recorded(body))
    expected = wb.render(body, TEMPLATE)
    for form in (trace, trace.to_dict(), packing.pack(trace.to_dict())):
        assert wb.render(form, TEMPLATE).spans == expected.spans
    assert "system" in {span.path for span in expected.spans}


def test_real_debug_lines_of_openai_give_what_was_sent():
    entries, unread = read(CASES / "openai-1.109.log")
    assert (bodies(entries), unread) == (sent("openai-sent.jsonl"), [])
    assert [entry.status for entry in entries] == [500, 200, 200, 200]
    assert entries[-1].protocol == "responses"


def test_real_debug_lines_of_litellm_give_each_request_once():
    entries, unread = read(CASES / "litellm-1.115.log")
    assert (bodies(entries), unread) == (sent("litellm-sent.jsonl"), [])
    assert [answer_of(entry).usage["prompt_tokens"] for entry in entries] == [46] * 5


def test_real_payloads_of_litellm_keep_their_tools():
    path = CASES / "litellm-1.115-payloads.jsonl.gz"
    entries, unread = read(path)
    assert [entry.protocol for entry in entries] == [None, None, None, "responses", "anthropic"]
    assert (entries[-1].body, unread) == (sent("litellm-sent.jsonl")[-1], [])
    template = "{{ tools[0].function.name }} {{ messages[0].content }}"
    for line in gzip.decompress(path.read_bytes()).splitlines():
        assert wb.render(json.loads(line), template).text == "get_tide Be brief."


def test_litellm_without_messages_says_which_setting_hides_them():
    payload = formats.litellm_payload({"model": "m", "messages": [user("redacted-by-litellm")]}, {})
    with pytest.raises(wb.WorkbenchError, match="turn_off_message_logging"):
        wb.render(payload, TEMPLATE)


RECEIVED = []


class Answering(QuietHandler):
    def do_POST(self):
        RECEIVED.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.reply(200, b"{}", **{"Content-Type": "application/json"})


@pytest.mark.slow
def test_debug_lines_of_the_installed_sdks(caplog):
    import anthropic
    import openai

    caplog.set_level(logging.DEBUG)
    with http_server(Answering) as url:
        with anthropic.Anthropic(base_url=url, api_key="none") as client:
            asked = {"model": "m", "messages": TURNS[:1]}
            client.messages.count_tokens(**asked)
            client.messages.create(**asked, max_tokens=9, system="Hi", extra_body={"seed": 1})
        (entry,), unread = read_text(caplog.text)
        assert (entry.body, unread) == (RECEIVED[-1], [])
        assert (entry.protocol, entry.status) == ("anthropic", 200)

        caplog.clear()
        with openai.OpenAI(base_url=url, api_key="none") as client:
            client.chat.completions.create(**BODIES[0])
        entries, (unread,) = read_text(caplog.text)
        assert entries == []
        assert "without their bodies" in unread.reason


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@pytest.mark.slow
@given(st.lists(JSON_VALUES, max_size=3))
def test_a_repr_is_read_back(value):
    assert read_repr(repr(value)) == value
    assert read_repr(pprint.pformat(value, width=10)) == value


def test_objects_in_a_repr_are_read_and_never_run():
    text = (
        "{'a': <Role.USER: 'user'>, 'b': NOT_GIVEN, 'c': <function f.<locals>.g at 0x1>, "
        "'d': Headers({'x': 'y'}), 'e': exit(1), 'f': (1,)}"
    )
    opaque = "<function f.<locals>.g at 0x1>"
    assert read_repr(text) == {"a": "user", "c": opaque, "d": {"x": "y"}, "e": "exit(1)", "f": [1]}


@pytest.mark.slow
def test_dollar_quotes_are_read_as_bash_reads_them():
    parts = [
        "a",
        "é",
        " ",
        '"',
        "$",
        *[
            r"\'",
            r"\\",
            r"\n",
            r"\t",
            r"\e",
            r"\x41",
            r"\101",
            r"\xc3\xa9",
            r"\u00e9",
            r"\U0001F30A",
            r"\q",
        ],
    ]
    chance = random.Random(0)
    words = ["$'" + "".join(chance.choices(parts, k=6)) + "'x" for _ in range(200)]
    script = "printf '%s\\0' " + " ".join(words)
    printed = subprocess.check_output(["/bin/bash", "-c", script], env={"LC_ALL": "C.UTF-8"})
    assert split_words(" ".join(words)) == printed.decode().split("\0")[:-1]


@pytest.mark.parametrize("name", ["har", "litellm", "sdk", "curl", "pprint"])
def test_a_command_takes_a_row_of_any_log(name, run, tmp_path):
    template = formats.write(tmp_path / "t.jinja", "{{ tools[0].function.name }} {{ messages[2] }}")
    log = formats.write(tmp_path / "log", LOGS[name])
    outcome = run("render", log, "--row", 2, "--template", template, "--json")
    assert outcome.json["text"] == f"get_tide {TURNS[2]}"


@pytest.mark.model
@pytest.mark.parametrize("name", ["litellm", "http pairs", "batch"])
def test_an_audit_sees_the_tools_of_a_logged_request(name, run, tmp_path):
    log = formats.write(tmp_path / "log.jsonl", LOGS[name])
    assert "dropped-tools" in run("audit", log, "--model", SMOL).out


@pytest.mark.model
def test_every_function_that_takes_a_request_takes_a_trace():
    trace = wb.trace(BODIES[0], SMOL, generate=False)
    saved = json.loads(trace.to_json())
    assert wb.trace(saved, generate=False).tokens.ids == trace.tokens.ids
    assert wb.diff(saved, SMOL, TEMPLATE).left.ids == trace.tokens.ids
    assert wb.render(trace, SMOL).text == trace.prompt.text
    for row in (trace, saved):
        assert "dropped-tools" in wb.audit([row], SMOL).to_json()


@pytest.mark.slow
def test_the_parser_takes_its_tools_from_a_record_of_a_log(run, tmp_path):
    record = formats.write(tmp_path / "record.json", ONE["litellm"])
    written = '<tool_call>{"name": "get_tides", "arguments": {}}</tool_call>'
    output = formats.write(tmp_path / "output.txt", written)
    outcome = run("parse", output, "--format", "hermes", "--tools", record, "--json")
    assert "'get_tide'" in outcome.json["findings"][0]["message"]


@pytest.mark.parametrize("gap", ["", "\n  "])
def test_a_call_with_a_variable_is_refused_so_that_no_field_is_lost(gap):
    text = f"client.chat.completions.create({gap}messages={TURNS[:1]!r},{gap} tools=tools)"
    with pytest.raises(wb.WorkbenchError, match=r"line 1: a Python value"):
        parse_requests(text, "file")


def test_zero_bytes_cost_at_most_their_line():
    entries, (unread,) = read_text("\0" * 5000 + LINE + LINE.replace("tide", "\0", 1) + LINE)
    assert [entry.place.line for entry in entries] == [1, 3]
    assert unread.place.line == 2


@pytest.mark.slow
def test_a_workspace_does_not_store_the_key_of_a_pasted_har():
    from workbench.ui.workspace import inputs_without_keys

    entry = formats.har_entry(BODIES[0], "{}", headers=[("x-api-key", "7Hq2made9up")])
    assert "7Hq2" not in inputs_without_keys({"request": formats.har([entry])}, ())["request"]
