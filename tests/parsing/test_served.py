"""A raw output against the answer that a server made of it."""

import json
import random

import pytest

import workbench as wb
from tests.parsing import named_outputs
from tests.parsing.answers import BREST, TIDE, TOOLS, answer, body, logprobs, tagged, under_curl
from tests.parsing.samples import hermes_call
from tests.support import cases, codes, problems, user
from workbench.cli import main
from workbench.parsing.recorder import Parse

CALLED = [("tide", BREST)]
NICE = hermes_call("tide", {"port": "Nice"})
THOUGHT = "<think>It is 7.</think>\n\nIt is 7."
HARMONY = "<|channel|>analysis<|message|>Add.<|end|><|start|>assistant<|channel|>final<|message|>7"
CODE = tagged("tide", port="    return 1\n")
QUOTED = hermes_call("tide", {"port": "a", "days": "3"})
PREFILLED = [user("When?"), {"role": "assistant", "content": "Low tide is at"}]
BROKEN = '<tool_call>{"name": "tide", "arguments": {"port": Brest}}</tool_call>'


def compared(raw, format, served, **options):
    return wb.parse(raw, format, served=served, **{"tools": TOOLS, **options})


def faults(parse):
    return [(found.code, found.blame) for found in parse.findings if found.severity != "info"]


def changes(parse):
    """Each change's kind and field, with the characters of the raw output that it points at."""
    raw = parse.served.raw
    return [(each.kind, each.field, raw[each.start : each.end]) for each in parse.served.changes]


@pytest.mark.parametrize(
    ("raw", "format", "served"),
    [
        (TIDE + "<|im_end|>\n", "hermes", answer(calls=[("tide", '{"port":"\\u0042rest"}')])),
        (THOUGHT, "think", answer("It is 7.", reasoning="It is 7.\n")),
        ("Hm.\n</think>\n\nSix.", "think", answer("Six.", reasoning="Hm.")),
        (HARMONY + "<|return|>", "harmony", answer("7", reasoning="Add.")),
        ("Six. END", "think", under_curl(answer("Six. "), stop=["END"])),
        (THOUGHT, "think", under_curl(answer("It is 7."), include_reasoning=False)),
        (TIDE + NICE, "hermes", under_curl(answer(calls=CALLED), parallel_tool_calls=False)),
        ("Six.<|new_models_end|>", "think", answer("Six.")),
        (" six.", "think", under_curl(answer("Low tide is at six."), messages=PREFILLED)),
    ],
)
def test_what_servers_rightly_do_is_no_change(raw, format, served):
    parse = compared(raw, format, served)
    assert (parse.served.changes, parse.findings) == ([], [])


@pytest.mark.parametrize(
    ("raw", "format", "served", "code", "expected"),
    [
        (
            TIDE,
            "hermes",
            answer(calls=[("tide", '{"port": "Br')]),
            "invalid-arguments",
            [("lost", "tool_calls[0].arguments", 'est"}')],
        ),
        (
            TIDE,
            "hermes",
            answer(calls=[("ti", BREST)]),
            "unknown-tool",
            [("lost", "tool_calls[0].name", "de")],
        ),
        (
            TIDE + NICE,
            "hermes",
            answer(calls=[("tide", '{"port": "Nice"}')]),
            "lost-output",
            [("lost", "tool_calls[0]", TIDE[11:-12])],
        ),
        (
            "One moment." + TIDE,
            "hermes",
            answer(calls=CALLED),
            "lost-output",
            [("lost", "content", "One moment.")],
        ),
        ("If a < b.", "hermes", answer("If a  b."), "lost-output", [("lost", "content", "<")]),
        (
            TIDE,
            "hermes",
            answer("</tool_call>", calls=CALLED),
            "marker-leak",
            [("leaked", "content", "</tool_call>")],
        ),
        (TIDE, "hermes", answer(TIDE), "marker-leak", [("leaked", "content", TIDE)]),
        (
            CODE,
            "qwen3_coder",
            answer(calls=[("tide", '{"port": "return 1"}')]),
            "altered-output",
            [("trimmed", "tool_calls[0].arguments.port", "    return 1\n")],
        ),
        (
            tagged("tide", port="3", days="3"),
            "qwen3_coder",
            answer(calls=[("tide", '{"port": "3", "days": "3"}')]),
            "invalid-arguments",
            [("retyped", "tool_calls[0].arguments.days", "3")],
        ),
        (
            THOUGHT,
            "think",
            answer("It is 7.\n\nIt is 7."),
            "misplaced-text",
            [("moved", "content", "It is 7.")],
        ),
        (
            "Le café",
            "think",
            answer("Le caf\ufffd\ufffd"),
            "garbled-text",
            [("changed", "content", "é")],
        ),
        (
            TIDE,
            "hermes",
            answer(calls=CALLED * 2),
            "altered-output",
            [("added", "tool_calls[1]", "")],
        ),
    ],
)
def test_each_change_is_placed_and_blamed_on_the_server(raw, format, served, code, expected):
    parse = compared(raw, format, served)
    assert changes(parse) == expected
    assert faults(parse) == [(code, "server")]


@pytest.mark.parametrize(
    ("raw", "served", "words"),
    [
        (TIDE, answer(TIDE[11:-12]), "which the server dropped"),
        (TIDE, answer(tokens=31), "the call to tide never arrived"),
        (TIDE, answer(reason="tool_calls"), "the call to tide never arrived"),
        (TIDE + NICE, answer(calls=[("tide", BREST + '{"port": "Nice"}')]), "under one index"),
        ('{"name": "Alice", "age": 3}', answer(calls=[("Alice", "{}")]), "took plain JSON"),
        (f"<think>Hm.</think>{TIDE}", answer(reasoning=f"Hm.{TIDE}"), "missed the close"),
    ],
)
def test_the_raw_output_settles_what_a_stream_leaves_open(raw, served, words):
    (finding,) = compared(raw, "hermes", served).findings
    assert finding.blame == "server"
    assert words in finding.message


@pytest.mark.parametrize(
    ("raw", "served"),
    [
        (QUOTED, answer(calls=[("tide", '{"port": "a", "days": "3"}')])),
        (hermes_call("wave", {}), answer(calls=[("wave", "{}")])),
        (hermes_call("wave", {}), answer(tokens=12)),
        (BROKEN, answer(BROKEN)),
        (BROKEN, answer(tokens=20)),
        ("<tool_call>ping(</tool_call>", answer("<tool_call>ping(</tool_call>")),
        (TIDE[11:-12], answer(TIDE[11:-12])),
        (f"<think>Hm.{TIDE}", answer(reasoning=f"Hm.{TIDE}")),
        ("Le caf\ufffd.", answer("Le caf\ufffd.")),
    ],
)
def test_what_the_model_wrote_wrongly_is_its_own_fault(raw, served):
    (finding,) = compared(raw, "hermes", served).findings
    assert finding.blame == "model"
    assert "--tool-call-parser" not in finding.message


@pytest.mark.parametrize("format", ["hermes", "kimi_k2"])
def test_a_wrong_format_does_not_get_the_model_blamed(format):
    (finding,) = compared(CODE, format, answer(CODE)).findings
    assert finding.blame is None
    assert "--tool-call-parser qwen3_coder" in finding.message


def test_a_call_that_max_tokens_cut_blames_nobody():
    parse = compared(TIDE[:50], "hermes", answer(TIDE[:50], reason="length"))
    assert faults(parse) == [("truncated-call", None)]


def test_stripped_special_tokens_are_one_fault():
    parse = compared(HARMONY, "harmony", answer("analysisAdd.assistantfinal7"))
    assert faults(parse) == [("marker-missing", "server")]


def test_without_a_schema_a_tagged_value_may_have_either_type():
    served = answer(calls=[("tide", '{"days": "3"}')])
    assert compared(tagged("tide", days="3"), "qwen3_coder", served, tools=None).findings == []


@pytest.mark.slow
@pytest.mark.parametrize("name", named_outputs.WRITERS)
def test_a_right_answer_with_logprobs_raises_no_alarm_in_any_format(name):
    raw = named_outputs.WRITERS[name](named_outputs.CALLS)
    message = wb.parse(raw, name, tools=named_outputs.TOOLS).message
    calls = [(call.function.name, call.function.arguments) for call in message.tool_calls]
    for tools in (named_outputs.TOOLS, None):
        assert faults(wb.parse(answer(message.content, calls=calls, raw=raw), tools=tools)) == []


@pytest.mark.parametrize("text", ["Use the <tool_call> tag.", "It ends with </think> there."])
def test_a_marker_that_the_model_only_spoke_of_is_no_leak(text):
    parse = compared(text, "hermes", answer(text))
    assert (parse.served.changes, faults(parse)) == ([], [])


def test_a_parser_that_took_a_spoken_marker_for_markup_is_on():
    served = answer("In HTML, ", reasoning=" is no tag.")
    finding = compared("In HTML, <think> is no tag.", "think", served).findings[-1]
    assert (finding.code, finding.blame) == ("misplaced-text", "server")
    assert "parser is on" in finding.message


def test_an_end_that_may_be_a_stop_string_is_blamed_only_beside_its_request():
    raw = "Six.\nObservation:"
    assert faults(compared(raw, "think", answer("Six."))) == [("lost-output", None)]
    assert faults(compared(raw, "think", under_curl(answer("Six.")))) == [("lost-output", "server")]


def test_a_dropped_special_token_names_the_setting_that_keeps_it():
    (finding,) = compared("It is <|box|>7.", "think", answer("It is 7.")).findings
    assert finding.severity == "warning"
    assert "skip_special_tokens" in finding.message


def test_the_remains_of_a_call_do_not_name_another_format():
    (finding,) = compared(TIDE, "hermes", answer(TIDE.removeprefix("<tool_call>"))).findings
    assert "format hermes" in finding.message
    assert "is the wrong one" in finding.message
    assert "llama3_json" not in finding.message


def test_another_generation_is_not_blamed_on_the_server():
    parse = compared("It is low at six.", "think", answer("Paris has many museums."))
    assert (parse.served, faults(parse)) == (None, [("not-compared", None)])


def test_a_call_that_the_format_does_not_read_is_said_to_be_unchecked():
    assert faults(compared(TIDE, "kimi_k2", answer(calls=CALLED))) == [("not-compared", None)]


@pytest.mark.parametrize("raw", [CODE, "    return 1\n"])
def test_a_streams_own_logprobs_show_that_the_server_trimmed_a_value(raw):
    parse = wb.parse(answer(calls=[("tide", '{"port": "return 1"}')], raw=raw), tools=TOOLS)
    assert changes(parse) == [("trimmed", "tool_calls[0].arguments.port", "    return 1\n")]
    assert faults(parse) == [("altered-output", "server")]
    assert parse.served.source == "logprobs"
    assert Parse.from_dict(parse.to_dict()) == parse


@pytest.mark.parametrize(
    ("listed", "tokens"),
    [("It is 7.It is 7.", 20), ("It is 7.", None), ("ItĠisĠ7.", None), ("token_id:5", None)],
)
def test_logprobs_that_lack_tokens_accuse_nobody(listed, tokens):
    parse = wb.parse(answer("It is 7.", reasoning="It is 7.", raw=listed, tokens=tokens))
    assert (parse.served, codes(parse), problems(parse)) == (None, ["not-compared"], [])


def test_logprobs_of_a_plain_answer_add_no_finding():
    response = body({"content": "Le café."})
    response["choices"][0]["logprobs"] = logprobs("Le café.")
    parse = wb.parse(response)
    assert (parse.served.changes, parse.findings) == ([], [])


@pytest.mark.slow
def test_our_own_parse_is_never_a_change_and_any_lost_letter_is():
    chance = random.Random(0)
    tried = 0
    for case in cases("parser.jsonl"):
        raw = case.get("text") or "".join(case.get("chunks", ()))
        options = {"tools": case.get("tools"), "thinking": case.get("thinking")}
        message = wb.parse(raw, case["format"], **options).message.model_dump()
        same = compared(raw, case["format"], message, **options)
        assert same.served.changes == [], raw
        for field in ("content", "reasoning"):
            text = message[field] or ""
            letters = [at for at, char in enumerate(text) if char.isalpha()]
            if len(text.split()) > 1 and "<" not in text:
                at = chance.choice(letters)
                damaged = message | {field: text[:at] + text[at + 1 :], "reasoning_content": None}
                found = changes(compared(raw, case["format"], damaged, **options))
                assert found == [("lost", field, text[at])], raw
                tried += 1
    assert tried > 10


@pytest.mark.parametrize("served", ["At six.", "", 7, [{"a": object()}], {"a": 1}])
def test_what_is_no_answer_is_refused(served):
    with pytest.raises(wb.WorkbenchError, match=r"(?i)server's"):
        wb.parse("At six.", served=served)


def test_swapped_arguments_are_refused():
    with pytest.raises(wb.WorkbenchError, match="what the model wrote"):
        wb.parse(answer("Six."), served="Six.")


def test_the_command_shows_each_change(tmp_path, capsys):
    (tmp_path / "raw.txt").write_text(CODE)
    (tmp_path / "served.txt").write_text(answer(calls=[("tide", '{"port": "return 1"}')]))
    words = ["parse", str(tmp_path / "raw.txt"), "--served", str(tmp_path / "served.txt")]
    assert main(words) == 1
    row = next(line for line in capsys.readouterr().out.split("\n") if line.startswith("trimmed"))
    assert "'    return 1\\n'" in row
    assert main([*words, "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["served"]["changes"][0]["got"] == "return 1"
