"""What the parser makes of outputs, whole and in any chunks."""

import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.parsing.samples import ARGS, CALL, END, SECTION, hermes_call
from tests.support import calls_of, cases, codes, only, problems, tool
from workbench.parsing.formats.load import shipped
from workbench.parsing.pieces import StandInTokens, attach_ids
from workbench.parsing.replay.differences import fields_of
from workbench.protocol.response import Delta, assemble

CASES = cases("parser.jsonl")
CASES_WITH_CALLS = [case for case in CASES if case["expect"]["tool_calls"]]


def case_id(case):
    return case["id"]


def options_of(case):
    return {"thinking": case["thinking"], "tools": case.get("tools")}


def stripped(text):
    return (text or "").strip() or None


def cut(text, offsets):
    bounds = [0, *sorted(offsets), len(text)]
    return [text[start:end] for start, end in pairwise(bounds)]


@pytest.mark.parametrize("case", CASES, ids=case_id)
def test_case_is_right_under_every_chunking(case):
    expect = case["expect"]
    parse = wb.parse(case["text"], case["format"], **options_of(case))
    assert stripped(parse.message.reasoning) == expect["reasoning"]
    assert stripped(parse.message.content) == expect["content"]
    expected_calls = [(call["name"], call["arguments"]) for call in expect["tool_calls"]]
    assert calls_of(parse.message) == expected_calls
    assert not codes(parse, "error")

    check = wb.check_parser(case["text"], case["format"], **options_of(case))
    assert check.passed
    by_character = wb.parse(list(case["text"]), case["format"], **options_of(case))
    assert fields_of(by_character.message) == fields_of(parse.message)


@pytest.mark.parametrize("case", CASES_WITH_CALLS, ids=case_id)
def test_a_call_has_the_id_that_was_written_or_else_a_new_one(case):
    first = wb.parse(case["text"], case["format"], **options_of(case)).message.tool_calls
    again = wb.parse(case["text"], case["format"], **options_of(case)).message.tool_calls
    assert len({call.id for call in first}) == len(first)
    for call, repeat, expected in zip(first, again, case["expect"]["tool_calls"], strict=True):
        if "id" in expected:
            assert call.id == expected["id"]
        else:
            assert re.fullmatch("call_[0-9a-f]{24}", call.id)
            assert call.id != repeat.id


@pytest.mark.parametrize("case", CASES_WITH_CALLS, ids=case_id)
def test_format_is_detected_from_the_output(case):
    assert wb.parse(case["text"], thinking=case["thinking"]).format == case["format"]


SCRAPS = [
    *" \n\"\\{}[](),:=<>'aé🌊;",
    '"name"',
    '"arguments"',
    '{"name": "f", "arguments": ',
    '{"a": "b"}',
    "f:0",
    "[f(a=",
    "null",
    "12",
    "\\u00e9",
    "'''",
    "to=f ",
    "analysis",
    "call:f",
    '"parameters":',
    '"a"',
    "```json",
    "\\x4",
]


EXTRA = [
    '<|channel>thought\nHm.<channel|><|tool_call>call:f{a:<|"|>x<|"|>,b:[1,{c:true}]}<tool_call|>',
    "<seed:tool_call>\n<function=f>\n<parameter=a>null</parameter>\n</function>\n</seed:tool_call>",
]


@st.composite
def outputs(draw, spec):
    """Well-formed outputs with pieces removed and thrown in, and plain soup."""
    known = [case["text"] for case in CASES if case["format"] == spec.name]
    short = [text for text in known if len(text) < 2000]
    pieces = StandInTokens(spec).split(draw(st.sampled_from(["", *short, *EXTRA])))
    marker_starts = [text[:3] for text in spec.markers.values()]
    scraps = st.sampled_from([*spec.spellings.values(), *marker_starts, *SCRAPS])
    for _ in range(draw(st.integers(0, 5))):
        start = draw(st.integers(0, len(pieces)))
        end = start + draw(st.integers(0, 3))
        pieces[start:end] = draw(st.lists(scraps, max_size=6))
    text = "".join(pieces)
    return text[: draw(st.integers(0, 2 * len(text)))]


def without_ids(deltas):
    return [re.sub("call_[0-9a-f]{24}", "", delta.model_dump_json()) for delta in deltas]


def text_in(parse, kind):
    """The characters that the segments of one kind hold."""
    segments = [segment for segment in parse.segments if segment.kind == kind]
    return "".join(parse.text[segment.start : segment.end] for segment in segments)


@pytest.mark.parametrize("name", shipped())
@given(data=st.data(), thinking=st.sampled_from([True, False, None]), with_ids=st.booleans())
def test_streamed_equals_whole_and_every_character_has_one_place(name, data, thinking, with_ids):
    spec = shipped()[name]
    text = data.draw(outputs(spec))
    table = StandInTokens(spec)
    ids = table.encode(text)
    if with_ids and text and data.draw(st.booleans()):  # One marker spelled in ordinary tokens.
        index = data.draw(st.integers(0, len(ids) - 1))
        ids[index : index + 1] = map(table.id_of, table.texts[ids[index]])
    tools = [tool("f", a={"type": ["string", "null"]})]

    def parse(chunks):
        grouped = None
        if with_ids:
            grouped = [chunk.token_ids for chunk in attach_ids(chunks, ids, table)]
        return wb.parse(
            chunks, name, thinking=thinking, tools=tools, tokenizer=table, token_ids=grouped
        )

    whole = parse([text])
    offsets = data.draw(st.sets(st.integers(0, len(text)), max_size=6))
    for chunks in (list(text), cut(text, offsets)):
        streamed = parse(chunks)
        assert fields_of(streamed.message) == fields_of(whole.message)
        assert streamed.segments == whole.segments
        assert codes(streamed) == codes(whole)
        # Without the record of steps, plain text takes a shorter way. It must send the same.
        plain = wb.StreamParser(name, thinking=thinking, tools=tools, tokenizer=table)
        sent = [plain.feed(step.text, step.token_ids) for step in streamed.steps[:-1]]
        for deltas, step in zip([*sent, plain.finish()], streamed.steps, strict=True):
            assert without_ids(deltas) == without_ids(step.deltas)
    assert "".join(text[segment.start : segment.end] for segment in whole.segments) == text

    # A format may join the stretches of a field with a separator that the model did not write.
    (separator,) = {state.separator for state in spec.states.values()} - {""} or {""}
    for kind in ("reasoning", "content"):
        sent = getattr(whole.message, kind) or ""
        assert text_in(whole, kind).replace(separator, "") == sent.replace(separator, "")


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=6,
)


@given(VALUES)
def test_python_literals_become_the_same_json(value):
    parse = wb.parse(list(f"[f(a={value!r})]"), "pythonic")
    assert calls_of(parse.message) == [("f", {"a": value})]


@pytest.mark.parametrize(
    ("name", "start", "field", "sent"),
    [
        ("kimi_k2", f'{SECTION}{CALL}f:0{ARGS}{{"a": "so <', "arguments", '{"a": "so <'),
        ("hermes", '<tool_call>{"name": "f", "arguments": {"a": [1, ', "arguments", '{"a": [1, '),
        ("qwen3_coder", "<tool_call><function=f><parameter=a>\n12", "arguments", '{"a": "12'),
        ("glm45", "<tool_call>f<arg_key>b</arg_key><arg_value>hello", "arguments", '{"b": "hello'),
        ("pythonic", "[f(a='so far", "arguments", '{"a": "so far'),
        ("gemma4", '<|tool_call>call:f{a:<|"|>so far', "arguments", '{"a": "so far'),
        ("llama3_json", '{"answer"', "content", '{"answer"'),
        ("pythonic", "[see below", "content", "[see below"),
        ("kimi_k2", "a <b and <|tool_call_e", "content", "a <b and <|tool_call_e"),
    ],
)
def test_what_is_decided_streams_at_once(name, start, field, sent):
    parser = wb.StreamParser(name, tools=[tool("f", a="string")])
    message = assemble(delta for char in start for delta in parser.feed(char))
    if field == "content":
        assert message.content == sent
    else:
        assert message.tool_calls[0].function.arguments == sent


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        ({"$ref": "#/$defs/count"}, "3", 3),
        ({"anyOf": [{"$ref": "#/$defs/count"}, {"type": "string"}]}, "3 m", "3 m"),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "nullable", "nullable"),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"type": "string"}, " null ", " null "),
        ({"type": "boolean"}, "True", True),
        ({"type": "object"}, "{'a': None}", {"a": None}),
        ({"type": "number"}, "NaN", "NaN"),
    ],
)
def test_tagged_values_take_the_schemas_type(schema, written, value):
    definition = tool("f", a=schema)
    definition["function"]["parameters"]["$defs"] = {"count": {"type": "integer"}}
    output = f"<tool_call>f<arg_key>a</arg_key><arg_value>{written}</arg_value></tool_call>"
    parse = wb.parse(list(output), "glm45", tools=[definition])
    assert calls_of(parse.message) == [("f", {"a": value})]


@pytest.mark.parametrize(
    ("name", "output", "calls"),
    [
        ("hermes", '<tool_call>{"arguments": {"a": 1}, "name": "f"}</tool_call>', [("f", {"a": 1})]),
        ("llama3_json", '{"name": "f", "parameters": {}}; {"name": "g", "parameters": {}}', [("f", {}), ("g", {})]),
        ("llama3_json", 'I will check. {"name": "f", "parameters": {"a": 1}}', [("f", {"a": 1})]),
        ("llama3_json", 'So.<|python_tag|>{"name": "f", "parameters": {}} And {x}: {"name": "g", "parameters": {}}', [("f", {}), ("g", {})]),
        ("mistral", '[TOOL_CALLS]f[CALL_ID]abcdefghi[ARGS]{"a": 1}', [("f", {"a": 1})]),
        ("gemma4", EXTRA[0], [("f", {"a": "x", "b": [1, {"c": True}]})]),
        ("pythonic", "[f(a='''x\n'y''', b=(1, 2,),), m.g(c=r'\\d')]", [("f", {"a": "x\n'y", "b": [1, 2]}), ("m.g", {"c": "\\d"})]),
    ],
)  # fmt: skip
def test_variants_that_models_write(name, output, calls):
    parse = wb.parse(list(output), name)
    assert calls_of(parse.message) == calls
    assert problems(parse) == []


@pytest.mark.parametrize(
    ("name", "output", "calls"),
    [
        ("hermes", '<tool_call>{"name": "f", "arguments": "{\\"a\\": 1}"}</tool_call>', [("f", {"a": 1})]),
        ("hermes", '<tool_call>{"name": "f"}</tool_call>', [("f", {})]),
        ("qwen3_coder", "<function=f>\n</function>\n</tool_call>", [("f", {})]),
        ("qwen3_coder", "<tool_call><function=f><parameter=a>\nx\n<parameter=b>\ny </tool_call>\n</function></tool_call>", [("f", {"a": "x", "b": "y </tool_call>"})]),
    ],
)  # fmt: skip
def test_malformed_calls_that_models_write_are_read_and_reported(name, output, calls):
    parse = wb.parse(list(output), name)
    assert calls_of(parse.message) == calls
    assert set(problems(parse)) == {"recovered-call"}


@pytest.mark.parametrize(
    ("name", "output", "code", "names"),
    [
        ("kimi_k2", f'{SECTION}{CALL}f:0{ARGS}{{"a": "x', "truncated-call", ["f"]),
        ("kimi_k2", f"{SECTION}{CALL}functions.ti", "truncated-call", []),
        ("kimi_k2", SECTION, "truncated-call", []),
        ("kimi_k2", f"{SECTION}{CALL}call_7{ARGS}{{}}{END}", "discarded-text", []),
        ("kimi_k2", f"{SECTION} hm {CALL}f:0{ARGS}{{}}{END}", "discarded-text", ["f"]),
        ("kimi_k2", f"{SECTION}{CALL}f:0{ARGS}{{a}}{END}", "invalid-arguments", ["f"]),
        ("kimi_k2", f"{SECTION}{CALL}f:0{ARGS}{{}}{CALL}f:1{ARGS}{{}}{END}", "marker-leak", ["f"]),
        ("kimi_k2", f"{CALL}f:0{ARGS}{{}}{END}", "marker-leak", []),
        ("kimi_k2", f"<think>a{SECTION}{CALL}f:0{ARGS}{{}}{END}", "call-in-reasoning", ["f"]),
        ("hermes", '<think><tool_call>{"name": "f"}</tool_call>', "call-in-reasoning", []),
        ("hermes", "Hm.</think>Six.", "unopened-reasoning", []),
        ("hermes", '<tool_call>{"name": "f", "arguments": {}</tool_call>', "malformed-call", ["f"]),
        ("hermes", "<tool_call>{'name': 'f'}</tool_call>", "discarded-text", []),
        ("hermes", '<tool_call>{"name": "f", "arguments": {}}', "truncated-call", ["f"]),
        ("hermes", '<tool_call>{"na', "truncated-call", []),
        ("mistral", '[TOOL_CALLS][{"name": "f", "argu', "truncated-call", ["f"]),
        ("mistral", '[TOOL_CALLS][{"na', "truncated-call", []),
        ("llama3_json", '{"name": "f", "parameters": {"a', "truncated-call", ["f"]),
        ("qwen3_coder", "<tool_call><function=f><parameter=a>\nx", "truncated-call", ["f"]),
        ("pythonic", "[f(a=1", "truncated-call", ["f"]),
        ("pythonic", "[f(a=x)]", "malformed-call", ["f"]),
    ],
)
def test_one_cause_gives_one_finding(name, output, code, names):
    parse = wb.parse(output, name)
    assert problems(parse) == [code]
    assert [call.function.name for call in parse.message.tool_calls] == names


def test_an_unclosed_string_names_the_marker_it_swallowed():
    parse = wb.parse(f'{SECTION}{CALL}f:0{ARGS}{{"a": "x}}{END}', "kimi_k2")
    assert END in only(parse, "truncated-call").message


def test_calls_are_checked_against_the_tools():
    def found(name, arguments):
        output = hermes_call(name, arguments)
        return wb.parse(output, "hermes", tools=[tool("tide", port="string")]).findings

    assert found("tide", {"port": "Brest"}) == []
    assert "Did you mean 'tide'" in only(found("tides", {}), "unknown-tool").message
    assert "$.port" in only(found("tide", {"port": 3}), "invalid-arguments").message


def test_kimi_whitespace_rules():
    message = wb.parse("<think> a \n</think> b ", "kimi_k2").message
    assert message.reasoning == " a"
    assert message.content == " b "
    assert wb.parse(f" \n{SECTION}{CALL}f:0{ARGS} {{}} {END}", "kimi_k2").message.content is None
    assert wb.parse(" \n", "kimi_k2").message.content == " \n"


def test_think_markers_are_text_when_thinking_is_off():
    output = "<think>a</think>b"
    assert wb.parse(output, "kimi_k2", thinking=False).message.content == output


def test_a_call_in_another_format_is_pointed_out():
    output = hermes_call("tide", {})
    assert "hermes" in only(wb.parse(output, "kimi_k2"), "other-format").message
    assert wb.parse("Qwen writes <tool_call> here.", "kimi_k2").findings == []


def test_deltas_that_skip_validation_are_what_it_would_make():
    parser = wb.StreamParser("hermes")
    output = "<think>Hm.</think>Wait." + hermes_call("f", {"a": "tide"})
    deltas = [delta for char in output for delta in parser.feed(char)]
    assert any(call.id for delta in deltas for call in delta.tool_calls)
    for delta in deltas:
        validated = Delta.model_validate(delta.model_dump())
        assert delta == validated
        assert delta.model_dump_json() == validated.model_dump_json()


def test_steps_tell_what_happened():
    def moves(step):
        return [(transition.marker, transition.target) for transition in step.transitions]

    steps = wb.parse(["Hm </th", "ink>Hi", END], "kimi_k2", thinking=True).steps
    assert steps[0].held == " </th"
    assert steps[0].deltas[0].reasoning == "Hm"
    assert steps[0].state_after == "reasoning"
    assert moves(steps[1]) == [("think_end", "content")]
    assert steps[1].events == ["reasoning ends"]
    assert moves(steps[2]) == [("call_end", None)]
