"""Token ids, users' formats, captured streams, and other parsers on trial."""

import copy
import json
import os
import subprocess
import sys

import pytest

import workbench as wb
from tests.support import ROOT, calls_of, codes, only, problems
from workbench.parsing.formats.load import shipped
from workbench.protocol.response import assemble

SECTION, CALL, ARGS, END = (
    "<|tool_calls_section_begin|>",
    "<|tool_call_begin|>",
    "<|tool_call_argument_begin|>",
    "<|tool_call_end|>",
)
OWN_FORMAT = (ROOT / "tests/cases/format-v1.toml").read_text()
PEER_PYTHON = os.environ.get("WORKBENCH_PEER_PYTHON", str(ROOT / ".venv-peers/bin/python"))
HERMES = '<think>Hm.</think>Hi<tool_call>\n{"name": "f", "arguments": {"a": 1}}\n</tool_call>'


@pytest.fixture(scope="module")
def kimi(tokenizer):
    marked = copy.deepcopy(tokenizer)
    marked.add_tokens(list(shipped()["kimi_k2"].markers.values()))
    return marked


@pytest.mark.model
@pytest.mark.parametrize("lag", [0, 1, 7, 500])
def test_only_a_markers_own_id_is_that_marker(kimi, tokenizer, lag):
    ids = [
        *tokenizer.encode("🌊 </think> is"),
        *kimi.encode(f'</think>ok{SECTION}{CALL}f:0{ARGS}{{"a": "x{END}'),
    ]
    text, parser, deltas, sent = (
        kimi.decode(ids),
        wb.StreamParser("kimi_k2", thinking=True, tokenizer=kimi),
        [],
        0,
    )
    for count, token_id in enumerate(ids, 1):
        end = max(len(kimi.decode(ids[:count]).rstrip("\ufffd")) - lag, sent)
        deltas, sent = deltas + parser.feed(text[sent:end], [token_id]), end
    message = assemble(deltas + parser.feed(text[sent:]) + parser.finish())
    assert (message.reasoning, message.content, message.tool_calls[0].function.arguments) == (
        "🌊 </think> is",
        "ok",
        '{"a": "x',
    )


@pytest.mark.model
def test_questions_about_token_ids(kimi):
    on, off = (wb.StreamParser("kimi_k2", thinking=flag, tokenizer=kimi) for flag in (True, False))
    closed, calling, still = (
        kimi.encode(text) for text in ("<think>a b</think>c", f"a{SECTION}c", "</think><think>a")
    )
    assert [on.is_reasoning_end(ids) for ids in (closed, calling, still, [])] == [
        True,
        True,
        False,
        False,
    ]
    assert [kimi.decode(on.content_ids(ids)) for ids in (closed, calling, closed[:2])] == [
        "c",
        f"{SECTION}c",
        "",
    ]
    assert [on.count_reasoning_tokens(ids) for ids in (closed, calling)] == [2, 1]
    assert (
        off.is_reasoning_end([]),
        off.content_ids(closed),
        off.count_reasoning_tokens(closed),
    ) == (True, closed, 0)
    assert codes(wb.parse("a bc", "kimi_k2", tokenizer=kimi, token_ids=closed)) == [
        "marker-missing"
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('begin = "name"', 'begin = "nme"', "unknown state 'nme'. Did you mean 'name'"), ('colon = "arguments"', 'colon = "content"', "'arguments' is unreachable"),
     ('"</call>"', '"<call>"', "clash"), ('text = "json"', 'text = "yaml"', "states.arguments.text"), ("[markers]", "[markers", "not valid TOML")],
)  # fmt: skip
def test_a_faulty_format_is_explained(old, new, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.parse("", OWN_FORMAT.replace(old, new))


def stream(*deltas, reason="tool_calls"):
    choices = [{"delta": delta} for delta in deltas] + [{"delta": {}, "finish_reason": reason}]
    return (
        ": ping\r\n\r\n"
        + "".join(f"data: {json.dumps({'choices': [each]})}\r\n\r\n" for each in choices)
        + "data: [DONE]\r\n"
    )


def piece(**function):
    return {
        "tool_calls": [
            {"index": 0, **({"id": "c"} if "name" in function else {}), "function": function}
        ]
    }


def test_a_captured_stream_is_checked_as_a_client_would():
    good = wb.parse(
        stream(
            {"reasoning_content": "Hm"},
            piece(name="f"),
            piece(arguments='{"a"'),
            piece(arguments=": 1}"),
        )
    )
    assert (good.message.reasoning, calls_of(good.message), good.findings) == (
        "Hm",
        [("f", {"a": 1})],
        [],
    )
    assert problems(
        wb.parse(stream({"content": "<tool_"}, {"content": "call>"}, reason="stop"))
    ) == ["marker-leak"]
    assert problems(wb.parse(stream(piece(name="f"), piece(name="f", arguments="{}")))) == [
        "invalid-delta"
    ]
    assert problems(wb.parse(stream(piece(name="f", arguments="{")))) == ["invalid-arguments"]
    assert problems(wb.parse(stream({"content": "a"}))) == ["wrong-finish-reason"]
    assert problems(wb.parse(stream({"content": "a"}, reason=None))) == ["broken-stream"]


class LosesWhatFollows:
    """Drops the rest of the chunk that closes reasoning."""

    field = "reasoning"

    def feed(self, text, token_ids):
        words, closed, _ = text.replace("<think>", "").partition("</think>")
        delta, self.field = {self.field: words}, "content" if closed else self.field
        return [delta]

    def finish(self):
        return []


def test_a_fault_is_found_shrunk_and_exported(tmp_path):
    check = wb.check_parser(
        "<think>The tide turns.</think>At six o'clock.", "think", parser=LosesWhatFollows
    )
    first = check.counterexamples[0]
    assert (
        not check.passed
        and first.chunks[first.culprits[0]].startswith("</think>")
        and len(first.chunks) <= 2
    )
    (tmp_path / "test_found.py").write_text(check.to_pytest())
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", tmp_path], capture_output=True, text=True, cwd=ROOT
    )
    assert f"{len(check.counterexamples)} failed" in run.stdout and "AssertionError" in run.stdout


def test_the_first_divergence_and_spelled_markers():
    result = wb.compare_parser(["<think>a", "</think>b", "c"], "think", parser=LosesWhatFollows)
    assert (result.first_divergence, result.theirs.content, result.ours.content) == (2, "c", "bc")
    check = wb.check_parser(HERMES, "hermes")
    assert check.passed and check.spelled_out.content == HERMES


def test_a_transformers_response_template():
    fields = {
        "thinking": {"open": "<think>", "close": "</think>"},
        "content": {},
        "tool_calls": {
            "open": "<tool_call>",
            "close": "</tool_call>",
            "content": "json",
            "repeats": True,
        },
    }
    result = wb.compare_parser(
        HERMES, "hermes", parser={"start_anchor": "<assistant>", "fields": fields}
    )
    assert (calls_of(result.theirs), result.first_divergence) == ([("f", {"a": 1})], None)


def test_an_interpreter_without_the_peer():
    with pytest.raises(wb.WorkbenchError, match="Cannot run"):
        wb.compare_parser(HERMES, "hermes", parser="vllm", python="/no/such/python")


@pytest.mark.peers
def test_vllms_deepseek_parser_loses_the_closing_brace():
    output = '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>tide\n```json\n{"port": "Brest"}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>'
    check = wb.check_parser(output, "deepseek_v3", parser="vllm", python=PEER_PYTHON)
    case = next(each for each in check.counterexamples if "arguments loses '}'" in each.description)
    (culprit,) = (case.chunks[index] for index in case.culprits)
    assert culprit.startswith("}") and culprit.endswith("<｜tool▁call▁end｜>")
    assert len("".join(case.chunks)) < len(output)


@pytest.mark.peers
@pytest.mark.parametrize("peer", ["vllm", "sglang"])
def test_peers_agree_on_a_plain_call(peer):
    result = wb.compare_parser(HERMES, "hermes", parser=peer, python=PEER_PYTHON)
    assert (calls_of(result.theirs), result.first_divergence) == ([("f", {"a": 1})], None)


def test_a_call_in_another_format_is_pointed_out():
    output = '<tool_call>{"name": "tide", "arguments": {}}</tool_call>'
    assert "hermes" in only(wb.parse(output, "kimi_k2"), "other-format").message
    assert wb.parse("Qwen writes <tool_call> here.", "kimi_k2").findings == []


def test_a_parser_that_sends_nothing_does_not_pass_quietly():
    class Mute:
        def feed(self, text, token_ids):
            pass

        def finish(self):
            pass

    assert (
        "sent nothing"
        in only(wb.check_parser("Hello", "hermes", parser=Mute), "parser-mismatch").message
    )
