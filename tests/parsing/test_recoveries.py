"""Malformed output is never read in silence, and the advice fits the fault."""

import re

import pytest

import workbench as wb
from tests.parsing.samples import ARGS, CALL, END, SECTION
from tests.support import calls_of, cases, only, problems, tool
from workbench.parsing.formats.load import load_format
from workbench.parsing.pieces import StandInTokens
from workbench.parsing.recorder import RecordingParser

QUOTE = '<|"|>'
TOOLS = [tool("tide", port="string", day="string")]
QWEN = "<function=tide>\n<parameter=port>\nBrest\n</parameter>\n<parameter=day>\nMonday\n</parameter>\n</function>"
JSON = '{"port": "Brest", "day": "Monday"}'
WHOLE = {
    "deepseek_v3": f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>tide\n```json\n{JSON}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    "deepseek_v31": f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>tide<｜tool▁sep｜>{JSON}<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
    "gemma4": f"<|tool_call>call:tide{{port:{QUOTE}Le Havre{QUOTE},day:{QUOTE}Monday{QUOTE}}}<tool_call|>",
    "glm45": "<tool_call>tide\n<arg_key>port</arg_key><arg_value>Brest</arg_value><arg_key>day</arg_key><arg_value>Monday</arg_value></tool_call>",
    "hermes": f'<tool_call>\n{{"name": "tide", "arguments": {JSON}}}\n</tool_call>',
    "kimi_k2": f"{SECTION}{CALL}functions.tide:0{ARGS}{JSON}{END}<|tool_calls_section_end|>",
    "minimax_m2": '<minimax:tool_call>\n<invoke name="tide">\n<parameter name="port">Brest</parameter>\n<parameter name="day">Monday</parameter>\n</invoke>\n</minimax:tool_call>',
    "pythonic": '<|tool_call_start|>[tide(port="Brest", day="Monday")]<|tool_call_end|>',
    "qwen3_coder": f"<tool_call>\n{QWEN}\n</tool_call>",
    "seed_oss": f"<seed:tool_call>\n{QWEN}\n</seed:tool_call>",
}
# The general form, in which no transition is marked as a recovery.
UNMARKED = """
start = "content"
markers = { a = "<calls>", b = "</calls>", c = "<call>", d = "</call>" }
punctuation = { colon = ":" }
states.content = { text = "content", on = { a = "section", c = "name", d = "content" } }
states.section = { text = "discard", on = { c = "name", b = "content" } }
states.name = { text = "name", on = { colon = "arguments" } }
states.arguments = { text = "json", on = { d = "section", b = "content" } }
"""


def said(parse):
    return " ".join(finding.message for finding in parse.findings)


def markers_in(name):
    spellings = "|".join(map(re.escape, load_format(name).markers.values()))
    return list(re.finditer(spellings, WHOLE[name]))


def both_ways(output, name):
    """The parse of the text, and the parse with ids."""
    table = StandInTokens(load_format(name))
    yield wb.parse(output, name, tools=TOOLS)
    yield wb.parse(table.encode(output), name, tools=TOOLS, tokenizer=table)


@pytest.mark.parametrize("name", WHOLE)
def test_no_marker_goes_missing_in_silence_or_is_blamed_on_max_tokens(name):
    whole = WHOLE[name]
    assert [parse.findings for parse in both_ways(whole, name)] == [[], []]
    for marker in markers_in(name):
        output = whole[: marker.start()] + whole[marker.end() :]
        for parse in both_ways(output, name):
            assert problems(parse), output
            assert "max_tokens" not in said(parse), output


@pytest.mark.parametrize("name", WHOLE)
def test_no_extra_marker_vanishes_in_silence(name):
    whole = "It is six." + WHOLE[name]
    places = {6, len(whole), *(10 + marker.start() for marker in markers_in(name))}
    for extra in {marker[0] for marker in markers_in(name)}:
        for place in places:
            output = whole[:place] + extra + whole[place:]
            parse = wb.parse(output, name, tools=TOOLS)
            kept = "".join(call.function.arguments for call in parse.message.tool_calls)
            assert problems(parse) or extra.replace('"', '\\"') in kept, output


@pytest.mark.parametrize("name", WHOLE)
def test_an_output_that_is_cut_in_a_value_is_told_so(name):
    output = WHOLE[name].partition("nday")[0]
    for parse in both_ways(output, name):
        assert problems(parse) == ["truncated-call"]
        assert "Raise max_tokens" in said(parse)


@pytest.mark.parametrize(
    ("arguments", "which"),
    [
        ("port:Le Havre@", "opening"),
        ("port:@Le Havre", "closing"),
        ("port:Le Havre@,day:@Monday@", "opening"),
        ("port:@Le Havre,day:@Monday@", "closing"),
        ("port:@Le Havre@,day:Monday@", "opening"),
        ("port:Le Havre@,day:Monday@", "opening"),
    ],
)
def test_a_missing_quote_marker_is_named(arguments, which):
    output = f"<|tool_call>call:tide{{{arguments.replace('@', QUOTE)}}}<tool_call|>"
    for parse in both_ways(output, "gemma4"):
        assert problems(parse) == ["malformed-call"]
        assert f"{which} {QUOTE}" in said(parse)


@pytest.mark.parametrize(
    ("name", "old", "missing"),
    [
        ("glm45", "</arg_value></tool_call>", "</arg_value>"),
        ("glm45", "</arg_value><arg_key>", "</arg_value>"),
        ("glm45", "</arg_key><arg_value>Monday", "</arg_key>"),
        ("glm45", "</arg_key><arg_value>Brest", "</arg_key>"),
        ("glm45", "<arg_value>Brest", "<arg_value>"),
        ("qwen3_coder", "<parameter=day", "<parameter="),
        ("kimi_k2", ARGS, ARGS),
        ("minimax_m2", "</parameter>\n</invoke>", "</parameter>"),
    ],
)
def test_a_marker_that_lets_a_call_run_on_is_named(name, old, missing):
    parse = wb.parse(WHOLE[name].replace(old, old.removeprefix(missing)), name, tools=TOOLS)
    (finding,) = parse.findings
    assert missing in finding.message


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("pythonic", '[tide(port="Brest)]'),
        ("pythonic", '[tide(port="Brest"]'),
        ("llama3_json", '{"name": "tide", "parameters": {"port": "Brest}}'),
        ("mistral", '[TOOL_CALLS]tide[ARGS]{"port": "Brest}'),
        ("mistral", '[TOOL_CALLS][{"name": "tide", "arguments": {"port": "Brest}}]'),
        ("mistral", '[TOOL_CALLS][{"name": "tide", "arguments": {"port": "Brest"}]'),
        ("kimi_k2", f"{SECTION}{CALL}tide:0{ARGS}{JSON}</tool_call>"),
        ("hermes", '<tool_call>{"name": "tide", "arguments": {"port": [1<|im_end|>'),
        ("qwen3_coder", "Qwen writes <tool_call> here."),
    ],
)
def test_a_whole_output_is_not_told_to_raise_max_tokens(name, output):
    parse = wb.parse(output, name)
    assert len(problems(parse)) == 1
    assert "max_tokens" not in said(parse)


@pytest.mark.parametrize("output", ["<think>Hm", '<tool_call>{"name": "f", "arguments": {"a', "<tool_call>"])  # fmt: skip
@pytest.mark.parametrize("reason", ["stop", "length"])
def test_the_finish_reason_decides_the_advice(output, reason):
    parser = RecordingParser("hermes")
    parser.feed(output)
    (finding,) = parser.record(finish_reason=reason).findings
    assert ("max_tokens" in finding.message) == (reason == "length")


@pytest.mark.parametrize(
    ("name", "output", "words"),
    [
        ("qwen3_coder", f"I will check.\n\n{QWEN}\n</tool_call>", "<tool_call>"),
        ("qwen3_coder", f"<tool_call>\n{QWEN}", "</tool_call>"),
        ("qwen3_coder", WHOLE["qwen3_coder"].replace("</parameter>\n", ""), "</parameter>"),
        ("kimi_k2", WHOLE["kimi_k2"].replace(END, ""), END),
        ("deepseek_v3", WHOLE["deepseek_v3"].replace("```json", "```"), "json"),
        ("hermes", '<tool_call>{"name": "tide", "arguments": "{}"}</tool_call>', "a string"),
        ("hermes", '<tool_call>{"name": "tide", "arguments": null}</tool_call>', "null"),
        ("hermes", '<tool_call>{"name": "tide"}</tool_call>', '"arguments"'),
        ("hermes", '<tool_call>{"name": "tide", "parameters": {}}</tool_call>', '"arguments"'),
        ("hermes", '<tool_call>{"name": "tide", "arguments": {},}</tool_call>', "not valid JSON"),
        ("hermes", '<tool_call>[{"name": "tide", "arguments": {}}]</tool_call>', "in a list"),
        ("hermes", '<tool_call>{"name": "f", "arguments": {}} {"name": "tide", "arguments": {}}</tool_call>', "shares"),
        ("mistral", '[TOOL_CALLS][{"name": "f", "arguments": {}} {"name": "tide", "arguments": {}}]', "comma"),
        ("pythonic", "[tide(days=[1, 2))]", ") stands in place of ]"),
        ("gemma4", '<|tool_call>call:tide{port:"Brest"}<tool_call|>', QUOTE),
        ("gemma4", "<|tool_call>call:tide{days:[1,2}}<tool_call|>", "} stands in place of ]"),
        (UNMARKED, "<call>tide:{}</call></calls>", "</calls> has no <calls>"),
        (UNMARKED, "<calls><call>tide:{}</calls>", "</call> is missing"),
        (UNMARKED, "<calls><call>tide:{}</call>", "without </calls>"),
    ],
)  # fmt: skip
def test_a_recovery_is_one_finding_that_names_the_fault(name, output, words):
    parse = wb.parse(output, name)
    assert calls_of(parse.message)[-1][0] == "tide"
    assert problems(parse) == ["recovered-call"]
    assert words in only(parse, "recovered-call").message


@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("pythonic", "It is six.<|tool_call_end|> Bye."),
        ("pythonic", "<|python_start|>[f()]<|python_end|> Done.<|python_end|>"),
        ("llama3_json", '<|python_tag|>search.call(query="tide")'),
        ("qwen3_coder", "<tool_call></tool_call>Six."),
        ("think", "<think>Hm.</think>Six.</think>"),
        ("think", "<think>Hm.<think>So.</think>Six."),
        (UNMARKED, "It is six.</call> Bye."),
    ],
)
def test_a_marker_that_is_dropped_for_nothing_is_a_finding(name, output):
    assert problems(wb.parse(output, name)) == ["stray-marker"]


@pytest.mark.parametrize(
    ("name", "output", "thinking"),
    [
        ("hermes", "<think>Spring tides follow", None),
        ("hermes", "Spring tides follow", True),
        ("gemma4", "<|channel>thought\nSpring tides follow", None),
        ("harmony", "<|channel|>analysis<|message|>Spring tides follow", None),
    ],
)
def test_reasoning_that_never_closes_is_a_finding(name, output, thinking):
    assert problems(wb.parse(output, name, thinking=thinking)) == ["unclosed-reasoning"]


def test_only_the_malformed_cases_have_findings():
    found = {}
    for case in cases("parser.jsonl"):
        options = {"thinking": case["thinking"], "tools": case.get("tools")}
        if codes := problems(wb.parse(case["text"], case["format"], **options)):
            found[case["id"]] = codes
    assert found == {
        "hermes-cut-off-in-reasoning": ["unclosed-reasoning"],
        "kimi-cut-off-in-reasoning": ["unclosed-reasoning"],
        "kimi-missing-call-end": ["recovered-call"],
        "kimi-missing-section-end": ["recovered-call"],
        "kimi-missing-think-close": ["call-in-reasoning"],
        "kimi-noise-before-first-call": ["discarded-text"],
        "kimi-reasoning-ends-on-angle": ["unclosed-reasoning"],
        "kimi-text-after-section": ["discarded-text"],
    }
