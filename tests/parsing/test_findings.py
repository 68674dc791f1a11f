"""Whom the parser's findings blame, and which of them count as duplicates."""

import pytest

import workbench as wb
from tests.parsing.samples import (
    ARGS,
    CALL,
    END,
    SECTION,
    LosesWhatFollows,
    events,
    hermes_call,
    piece,
    stream,
)
from tests.support import codes, only, tool
from workbench.core.finding import merge_findings

TOOLS = [tool("f", a="string"), tool("g", a="string")]
KIMI_HEAD = f"{SECTION}{CALL}f:0{ARGS}"
DEEPSEEK_V3 = "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n{}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>"


@pytest.mark.parametrize(
    ("name", "output", "code", "blame"),
    [
        ("hermes", hermes_call("h", {}), "unknown-tool", "model"),
        ("hermes", hermes_call("f", {"a": 1}), "invalid-arguments", "model"),
        ("pythonic", "[f(a=x)]", "malformed-call", "model"),
        ("kimi_k2", f"{KIMI_HEAD}{{}}{CALL}f:1{ARGS}{{}}{END}", "marker-leak", "model"),
        ("kimi_k2", f'{KIMI_HEAD}{{"a": "x}}{END}', "truncated-call", "model"),
        ("kimi_k2", f'<think>a{KIMI_HEAD}{{"a": ""}}{END}', "call-in-reasoning", "model"),
        ("hermes", "<think>" + hermes_call("f", {}), "call-in-reasoning", "model"),
        # A wrong format, a wrong `thinking` or a token limit would explain each of these.
        ("deepseek_v31", DEEPSEEK_V3, "unknown-tool", None),
        ("hermes", "<think>I could use <tool_call>.</think>No.", "call-in-reasoning", None),
        ("hermes", "Six.</tool_call>", "marker-leak", None),
        ("hermes", "Hm.</think>Six.", "unopened-reasoning", None),
        ("hermes", "<tool_call><function=f></tool_call>", "discarded-text", None),
        ("kimi_k2", f'{KIMI_HEAD}{{"a": "x', "truncated-call", None),
        ("kimi_k2", hermes_call("f", {}), "other-format", None),
    ],
)
def test_blame_in_raw_output(name, output, code, blame):
    assert only(wb.parse(output, name, tools=TOOLS), code).blame == blame


def test_the_model_is_not_blamed_for_a_think_block_that_was_only_assumed():
    parse = wb.parse(hermes_call("f", {}), "hermes", thinking=True)
    assert only(parse, "call-in-reasoning").blame is None


@pytest.mark.parametrize(
    ("captured", "code", "blame"),
    [
        (stream({"content": "<tool_call>"}, reason="stop"), "marker-leak", "server"),
        (stream(piece(index=1, name="f")), "invalid-delta", "server"),
        (stream({"content": 1}, reason="stop"), "invalid-delta", "server"),
        (stream({"content": "a"}), "wrong-finish-reason", "server"),
        # A stream shows neither the request, nor what the model wrote, nor who cut it off.
        (stream(piece(name="f", arguments="{}"), reason="stop"), "wrong-finish-reason", None),
        (stream(piece(name="h", arguments="{}")), "unknown-tool", None),
        (stream(piece(name="f", arguments="{")), "invalid-arguments", None),
        (stream(piece(name="f", arguments="{"), reason="length"), "truncated-call", None),
        (stream({"content": "a"}, reason=None), "broken-stream", None),
        (events({"error": {"message": "Too long."}}), "server-error", None),
    ],
)
def test_blame_in_a_servers_stream(captured, code, blame):
    assert only(wb.parse(captured, tools=TOOLS), code).blame == blame


def test_blame_for_a_parser_on_trial():
    chunks = ["<think>a", "</think>b"]
    check = wb.check_parser(chunks, "think", parser=LosesWhatFollows)
    assert {finding.blame for finding in check.findings} == {"server"}
    comparison = wb.compare_parser(chunks, "think", parser=LosesWhatFollows)
    assert only(comparison, "parser-mismatch").blame is None


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("hermes", hermes_call("h", {}), hermes_call("i", {})),
        ("hermes", hermes_call("f", {"a": 1}), hermes_call("g", {"a": 1})),
        ("hermes", hermes_call("f", {"a": 1}), hermes_call("f", {})),
        ("hermes", "<tool_call>a</tool_call>", "<tool_call>b</tool_call>"),
        ("hermes", "<think></tool_call></think>", "At six.</tool_call>"),
        ("pythonic", "[f(a=x)]", "[f(a=y)]"),
        ("pythonic", "[f(a='", "[g(a='"),
        (None, stream({"content": "<think>"}, reason="stop"), stream({"reasoning": "<think>"}, reason="stop")),
        (None, stream(piece(index=1, name="f")), stream(piece(index=2, name="f"))),
    ],
)  # fmt: skip
def test_two_causes_at_one_offset_are_both_kept(name, first, second):
    (one,) = wb.parse(first, name, tools=TOOLS).findings
    (other,) = wb.parse(second, name, tools=TOOLS).findings
    assert one.code == other.code
    assert one.offset == other.offset
    assert len(merge_findings([one], [other])) == 2


def test_one_cause_at_two_offsets_is_merged():
    early = wb.parse(hermes_call("h", {}), "hermes", tools=TOOLS)
    late = wb.parse("Let me see. " + hermes_call("h", {}), "hermes", tools=TOOLS)
    assert codes(merge_findings(early.findings, late.findings)) == ["unknown-tool"]
