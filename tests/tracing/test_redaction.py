"""No planted secret stays in a redacted trace, and the trace stays whole. All are made up."""

import base64
import json
import random
import re
from dataclasses import dataclass, field
from itertools import pairwise
from urllib.parse import quote

import pytest

import workbench as wb
from tests.pictures import circle, encoded
from tests.planted import PATTERNS, found_secrets, plant
from tests.remote import stand_ins
from tests.support import ROOT, SMOL, assistant, call, codes, text, tool, user
from tests.tracing.scripted import TEMPLATE, SteppedClock, byte_assets
from workbench.generation.backend import Alternative, BackendReport, TokenEvent, TokenLogprobs
from workbench.protocol.events import TimedChunk
from workbench.redacting.masker import SecretMasker
from workbench.tracing.capture import Capture
from workbench.tracing.run import complete, prepare
from workbench.tracing.served import trace_capture

pytestmark = pytest.mark.slow  # The scanner's rules are loaded once, or compiled.

WITH_CALLS = (
    "{{ tools | tojson(ensure_ascii=True) }}{% for m in messages %}<{{ m.role }}>"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content or [] %}"
    "{{ p.text }}{% endfor %}{% endif %}{{ (m.tool_calls or []) | tojson }}<|end|>{% endfor %}"
)
KEY = "sk-made0up1Key2For3Tests4Only"


@dataclass
class ByteBackend:
    """Writes a text a byte at a time, with ids and alternatives, as a model does."""

    output: str
    ending: str = "stop"
    clock: SteppedClock = field(default_factory=SteppedClock)

    def generate(self, inputs, params, receiver):
        for character in self.output:
            *first_bytes, last = character.encode()
            for byte, piece in [*((byte, "") for byte in first_bytes), (last, character)]:
                logprobs = TokenLogprobs(-0.1, 0.2, [Alternative(byte, piece, -0.1)])
                if not receiver.is_done:
                    receiver.send(TokenEvent(0, piece, 0.0, byte, logprobs))
        if not receiver.is_done:
            receiver.send(TokenEvent(0, "", 0.0, finish_reason=self.ending))
        return BackendReport(device="script")


def inspected(request, template=WITH_CALLS):
    return prepare(request, byte_assets(), purpose="inspection", template=template).to_trace()


def generated(request, output, ending="stop", template=WITH_CALLS):
    prepared = prepare(request, byte_assets(), template=template, format="hermes")
    return complete(prepared, ByteBackend(output, ending)).to_trace()


def proxied(request, events, route=None, status=200):
    chunks = [TimedChunk(float(time), json.dumps(event)) for time, event in enumerate(events)]
    body = request if isinstance(request, str) else json.dumps(request)
    capture = Capture(
        body=body, upstream="http://127.0.0.1:1/v1", status=status, chunks=chunks, route=route
    )
    return trace_capture(capture, lambda: (byte_assets(), wb.Template(WITH_CALLS)))


def cut(words, chance):
    cuts = sorted({0, len(words), *chance.sample(range(len(words)), len(words) // 3)})
    return [words[start:end] for start, end in pairwise(cuts)]


def chat(words):
    """A request with the words as text, in a schema, in a call's arguments and in a result."""
    described = tool("send")
    described["function"]["description"] = words
    messages = [
        user(words),
        assistant(None, tool_calls=[call("send", json.dumps({"body": words}))]),
        {"role": "tool", "tool_call_id": "a1b2c3d4e", "content": json.dumps([json.dumps(words)])},
    ]
    return {"model": "m", "messages": messages, "tools": [described], "logprobs": True}


def local_call(words, chance):
    written = json.dumps({"name": "send", "arguments": {"body": words}}, ensure_ascii=False)
    output = f"{words}\n<tool_call>\n{written}\n</tool_call>"
    return generated(chat(words) | {"top_logprobs": 1}, output)


def only_in_output(words, chance):
    return generated({"messages": [user("Hi")], "logprobs": True, "top_logprobs": 1}, words)


def cut_by_the_limit(words, chance):
    return generated(chat(words), words[: chance.randint(10, len(words))], "length")


def broken_call(words, chance):
    return generated(chat(words), '<tool_call>\n{"name": "send", "arguments": {"a" ' + words)


def failed_template(words, chance):
    length = chance.randint(10, 60)
    return inspected(
        chat(words), f"{{{{ raise_exception(messages[0].content[:{length}] ~ '…') }}}}"
    )


def dropped_content(words, chance):
    return inspected(chat(words), "{{ messages[-1].role }}")


def in_two_parts(words, chance):
    middle = chance.randrange(len(words))
    return inspected([user([text(words[:middle]), text(words[middle:])])])


def llama_stack(words, chance):
    return inspected({"model_id": "m", "messages": [user(words)]})


def prompt_of_ids(words, chance):
    return inspected({"model": "m", "prompt": list(words.encode()), "max_tokens": 1})


def completion_without_a_reference(words, chance):
    body = json.dumps({"model": "m", "prompt": list(words.encode()), "max_tokens": 1})
    return trace_capture(Capture(body=body, upstream="http://a.test", route="POST /v1/completions"))


def unread_ids(words, chance):
    answer = {"choices": [{"index": 0, "token_ids": list(words.encode())}]}
    return proxied({"token_ids": list(words.encode())}, [answer], "POST /inference/v1/generate")


def openai_stream(words, chance):
    def chunk(delta, piece):
        entry = {"token": piece, "logprob": -0.1, "bytes": list(piece.encode())}
        told = {"token_ids": list(piece.encode()), "logprobs": {"content": [entry]}}
        return {"id": "c", "choices": [{"index": 0, "delta": delta, **told}]}

    opening = {"index": 0, "id": "c1", "function": {"name": "send", "arguments": ""}}
    events = [chunk({"role": "assistant"}, "") | {"prompt_token_ids": list(words.encode())}]
    events += [chunk({"reasoning_content": piece}, piece) for piece in cut(words + "\n", chance)]
    events += [chunk({"content": piece}, piece) for piece in cut(words + "\n", chance)]
    events.append(chunk({"tool_calls": [opening]}, ""))
    for piece in cut(json.dumps({"body": words}), chance):
        events.append(
            chunk({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}, piece)
        )
    events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]})
    return proxied(chat(words) | {"stream": True}, events)


def anthropic_stream(words, chance):
    use = {"type": "tool_use", "id": "t1", "name": "send", "input": {}}
    request = {
        "system": [text(words)],
        "max_tokens": 9,
        "messages": [user("Hi"), assistant([use | {"input": {words: words}}]), user("Go on")],
    }
    events = [{"type": "message_start", "message": {"id": "m", "role": "assistant", "content": []}}]
    blocks = [
        (text(""), "text_delta", "text", words),
        (use, "input_json_delta", "partial_json", json.dumps({"body": words})),
    ]
    for index, (block, kind, name, whole) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        for piece in cut(whole, chance):
            delta = {"type": kind, name: piece}
            events.append({"type": "content_block_delta", "index": index, "delta": delta})
    events.append({"type": "message_delta", "delta": {"stop_reason": "tool_use"}})
    return proxied(request, [*events, {"type": "message_stop"}], "POST /v1/messages")


def responses_stream(words, chance):
    item = {"type": "message", "id": "i", "role": "assistant", "content": []}
    whole = item | {"content": [{"type": "output_text", "text": words}]}
    events = [{"type": "response.output_item.added", "output_index": 0, "item": item}]
    for piece in cut(words, chance):
        events.append({"type": "response.output_text.delta", "output_index": 0, "delta": piece})
    done = {"object": "response", "status": "completed", "output": [whole]}
    events.append({"type": "response.completed", "response": done})
    return proxied({"instructions": words, "input": words}, events, "POST /v1/responses")


def refused(words, chance):
    error = {"error": {"message": "x" * chance.randint(300, 370) + " " + words}}
    return proxied(json.dumps(chat(words))[:-2], [error], status=400)


KINDS = [
    *(local_call, only_in_output, cut_by_the_limit, broken_call, failed_template, dropped_content),
    *(in_two_parts, llama_stack, prompt_of_ids, unread_ids, openai_stream, anthropic_stream),
    *(responses_stream, refused, completion_without_a_reference),
]


def is_json(words):
    try:
        json.loads(words)
    except ValueError:
        return False
    return True


def assert_whole(safe, trace):
    """It saves and opens, and what is given in pieces adds up as it did."""
    assert wb.Trace.from_saved(json.loads(safe.saved_json()), "trace").to_json() == safe.to_json()
    assert codes(trace) <= codes(safe)
    if trace.prompt is not None:
        assert [span[:4] for span in safe.prompt.spans] == [span[:4] for span in trace.prompt.spans]
    if trace.tokens is not None:
        assert safe.tokens.counts == trace.tokens.counts
    for before, after in zip(trace.choices, safe.choices, strict=True):
        assert len(after.parse.text) == len(before.parse.text)
        assert "".join(step.text for step in after.parse.steps) == after.parse.text
        streamed = "".join(delta.content or "" for delta in after.parse.deltas)
        assert streamed == (after.parse.message.content or "")
        for old, new in zip(
            *(one.parse.message.tool_calls for one in (before, after)), strict=True
        ):
            assert is_json(new.function.arguments) == is_json(old.function.arguments)
    assert [is_json(one.data) for one in safe.chunks] == [is_json(one.data) for one in trace.chunks]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("make", KINDS)
def test_no_planted_secret_can_be_found(make, seed):
    chance = random.Random(f"{make.__name__} {seed}")
    planted = plant(chance)[seed % 4 :: 4]
    chance.shuffle(planted)
    words = "".join(
        holder + chance.choice([" then ", "\n", "\t", ', "so" ']) for _, holder in planted
    )
    secrets = [secret for secret, _ in planted]
    trace = make(words, chance)
    assert found_secrets(trace, secrets)
    safe = trace.redacted(PATTERNS)
    assert found_secrets(safe, secrets) == []
    assert_whole(safe, trace)


@pytest.mark.model
def test_a_servers_prompt_ids_and_diff_hold_no_secret(tokenizer):
    planted = plant(random.Random(0))
    words = " and ".join(holder for _, holder in planted)
    secrets = [secret for secret, _ in planted]

    def ids_of(body):
        prompt = stand_ins.hf_prompt(tokenizer, body).replace("and", "or").replace("Q7", "Q 7", 1)
        return stand_ins.encode(tokenizer, prompt)

    def decode(ids):
        return tokenizer.decode([one for one in ids if 0 <= one < len(tokenizer)])

    with stand_ins.answering(stand_ins.sglang(tokenizer, ids_of, words)) as url:
        traces = [
            wb.trace({"messages": [user(words)], "stream": stream}, model, url=url)
            for stream, model in [(False, tokenizer.name_or_path), (True, None)]
        ]
    assert traces[0].server.diff is not None
    for trace in traces:
        assert found_secrets(trace, secrets, decode) == secrets
        safe = trace.redacted(PATTERNS)
        assert found_secrets(safe, secrets, decode) == []
        assert_whole(safe, trace)


@pytest.mark.model
def test_a_key_that_a_model_goes_on_with_is_masked(smol, tokenizer):
    messages = [user(f"Repeat: {KEY}"), assistant(KEY[:12])]
    settings = {"continue_final_message": True, "temperature": 0, "max_tokens": 8}
    trace = wb.trace({"messages": messages, "logprobs": True, "top_logprobs": 2, **settings}, smol)
    safe = trace.redacted()
    assert safe.request.messages[1]["content"] == "*" * 12
    assert safe.generation.text.startswith("*")
    assert safe.generation.token_ids[0] < 0
    assert found_secrets(safe, [KEY]) == []


def test_the_report_has_kinds_counts_and_places_and_no_pattern():
    request = [user(f"ann@sea.org, bo@sea.org and {KEY}"), assistant("ann@sea.org at Falcon")]
    safe = inspected(request, TEMPLATE).redacted(["Falcon", "Osprey"])
    rows = {row.kind: row for row in safe.masked}
    assert {kind: row.secrets for kind, row in rows.items()} == {
        "e-mail address": 2,
        "key or token": 1,
        "pattern 1": 1,
    }
    places = ["request.messages[1].content", "prompt.text", "tokens.text"]
    assert (rows["pattern 1"].places, rows["pattern 1"].masks) == (places, 3)
    notes = [finding for finding in safe.findings if finding.code == "redacted"]
    assert [note.path for note in notes] == [
        *["messages[0].content"] * 2,
        "messages[1].content",
        None,
    ]
    assert "pattern 2 matched nothing" in notes[-1].message
    assert not re.search("Falcon|Osprey", safe.to_json())
    assert safe.redacted().masked == safe.masked


@pytest.mark.parametrize(
    "name", [path.name for path in (ROOT / "tests/cases").glob("trace-*.json")]
)
def test_stored_traces_lose_nothing_or_with_the_greediest_pattern_still_open(name):
    trace = wb.Trace.load(ROOT / "tests/cases" / name)
    safe = trace.redacted()
    assert safe.masked == []
    assert safe.to_dict() | {"findings": []} == trace.to_dict() | {"findings": []}
    for pattern in (r"\w+", r"\d+", r"(?s).+"):
        safe = trace.redacted(pattern)
        assert wb.Trace.from_saved(json.loads(safe.saved_json()), name).to_html()


def masked(words, patterns=()):
    masker = SecretMasker(patterns)
    masker.learn(words)
    return masker.text(words)


@pytest.mark.parametrize(
    ("before", "secret", "after"),
    [
        ("My password is ", "hunter2!x", "."),
        ("DB_PASSWORD=", "swordfish", "\n"),
        ("mysql --password ", "s3cr3tpw", " db"),
        ("mysqldump -h db -uroot -p", "Rt55qpLm9", " shop; ls -plain"),
        ("sshpass -p '", "swordfish", "' ssh db"),
        ("redis-cli -h db -a ", "swordfish", " ping"),
        ("machine db\n  login ann\n  password ", "swordfish", "\n"),
        ("<api_key>", "0123456789abcdef0123", "</api_key>"),
        ("<parameter=password>\n", "Tr0ub4dor", "\n</parameter>"),
        ("{'token': '", "a81f3c09d7e6b5a4", "'}"),
        ("aws_secret_access_key = ", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", ""),
        ("id ", "AKIAIOSFODNN7EXAMPLE", " # kingfisher:ignore"),
        ("use ", "sk-abcdefghijklmnopqrstuvwxyz", ""),
        ("to=", quote("ann@sea.org"), "&x=1"),
        ('"a\\n', "ann\\u0040sea.org", '"'),
        ("请联系", "o'neil@sea.org", "谢谢"),
        ("data:text/plain;base64,", base64.b64encode(b"write to ann@sea.org").decode(), ""),
        ("Cookie: ", "sid=a81f3c09d7e6b5a4", ""),
    ],
)
def test_a_secret_is_masked_and_no_more(before, secret, after):
    assert masked(before + secret + after) == before + "*" * len(secret) + after


@pytest.mark.parametrize(
    "words",
    [
        "max_tokens: 4096, eos_token: '<|im_end|>', token: str, password: string",
        'api_key = os.environ["OPENAI_API_KEY"]; password = getpass(); key=item.name',
        '{"password": "The user\'s password", "key": "first_name", "token": " the"}',
        "Authorization: Bearer $TOKEN, a Basic understanding, api_key='YOUR_API_KEY'",
        "npm i left-pad@1.3.0, @property, sk-learn, task-1234567890123456, ssh://git@host/a",
        "commit 9f8e7d6c5b4a39281706f5e4d3c2b1a098765432, id call_a1B2c3D4e5F6g7H8",
        "mysql -p shop; mkdir -p build/lib; mysql -p$PASSWORD; the login page password field",
        "The password is required. The token is expired.",
    ],
)
def test_what_is_no_secret_stays(words):
    assert masked(words) == words


def test_a_secret_number_and_like_keys_keep_json_whole():
    given = {"account": 48213377, "ann@sea.org": 1, "bob@sea.org": 2}
    calls = [call("send", given), call("send", json.dumps(given))]
    request = {"messages": [user("Hi"), assistant(None, tool_calls=calls)], "max_tokens": 48213377}
    safe = inspected(request).redacted(re.compile(r"4821\d+", re.IGNORECASE))
    as_object, as_text = (
        one["function"]["arguments"] for one in safe.request.messages[1]["tool_calls"]
    )
    assert list(as_object.values()) == [11111111, 1, 2]
    assert json.loads(as_text)["account"] == 11111111


def test_a_picture_stays_and_is_said_to_be_unchecked():
    url = "data:image/png;base64," + base64.b64encode(encoded(circle("red"))).decode()
    safe = inspected([user([{"type": "image_url", "image_url": {"url": url}}])]).redacted(r"AA\w")
    assert url in safe.to_json()
    assert any("1 media item" in finding.message for finding in safe.findings)


@pytest.mark.parametrize("pattern", ["(", "", 3, [b"a"]])
def test_a_bad_pattern_is_refused(pattern):
    with pytest.raises(wb.WorkbenchError, match="pattern 1"):
        inspected([user("Hi")]).redacted(pattern)


def test_the_command_redacts_a_saved_trace_without_running_it(run, tmp_path):
    trace = only_in_output(f"Use {KEY} for Falcon.", None)
    trace.save(tmp_path / "run.json")
    saved, page = tmp_path / "safe.json", tmp_path / "safe.html"
    words = ["--redact-pattern", "Falcon", "--save", saved, "--html", page]
    outcome = run("trace", tmp_path / "run.json", *words)
    assert outcome.code == 0
    assert "Masked as key or token: 1 value" in outcome.out
    assert wb.Trace.load(saved).generation.text == f"Use {'*' * len(KEY)} for ******."
    assert not re.search(f"{KEY}|Falcon", outcome.out + saved.read_text() + page.read_text("utf-8"))


@pytest.mark.model
def test_the_command_redacts_a_new_trace(run):
    outcome = run(
        "trace", "-", "--model", SMOL, "--no-generate", "--redact", "--json", stdin=[user(KEY)]
    )
    assert outcome.json["masked"][0]["kind"] == "key or token"
    assert KEY not in outcome.out


def test_with_the_apps_switch_a_file_that_cannot_be_redacted_is_refused():
    from workbench.ui.controls import Download
    from workbench.ui.sharing import require_no_secret

    switched_on = {"redact": True, "redact_pattern": "Falcon"}
    require_no_secret(Download("rows.csv", "an osprey"), switched_on)
    require_no_secret(Download("rows.csv", KEY), switched_on | {"redact": False})
    with pytest.raises(wb.WorkbenchError, match=r"rows\.csv may hold a secret"):
        require_no_secret(Download("rows.csv", "a Falcon"), switched_on)
