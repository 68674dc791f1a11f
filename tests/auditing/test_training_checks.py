"""Nothing trained is lost or added in silence, and good rows raise no alarm."""

from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.auditing.tiny_trainers import stand_in_tokenizer
from tests.support import assistant, call, codes, only, problems, tool, user
from workbench.auditing.known_chats import KnownChats
from workbench.auditing.padding import padded_paths, without_padding
from workbench.auditing.trl_templates import _folder

pytestmark = pytest.mark.model

ASK = user("Add 3 and 4.")
SEVEN = assistant("7")
THOUGHT = assistant("7", reasoning_content="Add them.")
ADD = tool("add", a="integer", b="integer")
ADD["function"]["parameters"]["required"] = []
RESULT = {"role": "tool", "tool_call_id": "a1b2c3d4e", "content": "7"}
TURN = "<|im_start|>{{ m.role }}\n%s<|im_end|>\n"
RENDERED = "<|im_start|>user\nAdd.<|im_end|>\n<|im_start|>assistant\n<think>a</think>7<|im_end|>"
ASKING = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"


def writing(content):
    return "{% for m in messages %}" + TURN % content + "{% endfor %}" + ASKING


def real(name):
    return (_folder() / f"{name}.jinja").read_text("utf-8")


def calling(arguments, tools=(ADD,)):
    messages = [ASK, assistant("", tool_calls=[call("add", arguments)]), RESULT, SEVEN]
    return {"messages": messages, "tools": list(tools)}


@pytest.fixture(scope="module")
def audit():
    return partial(wb.audit, model=stand_in_tokenizer(real("qwen3")))


@pytest.mark.parametrize(
    "row",
    [
        [ASK, SEVEN],
        [ASK, THOUGHT],
        [ASK, SEVEN, user("Sure?"), THOUGHT],
        [ASK, assistant("<think>\nAdd them.\n</think>\n\n7")],
        [ASK, assistant("Write `<think>` or:\n```\n<tool_call>\n```")],
        [ASK, assistant('<tool_call>\n{"name": "add", "arguments": {"a": 3}}\n</tool_call>')],
        {"prompt": [ASK, THOUGHT, user("Sure?")], "completion": [THOUGHT]},
        {"text": RENDERED},
        {"prompt": "3 + 4? <think>", "completion": "Add.</think>7"},
        {"prompt": "3 + 4 =", "completion": " 7"},
        calling({"a": 3, "b": 4}),
        calling('{"a": 3}'),
        calling({"a": None}, [tool("add", a={"type": ["integer", "null"]})]),
        {"messages": calling({"a": 3})["messages"][:2], "tools": [ADD]},
        [{"role": "system", "content": "You may call add."}, *calling({"a": 3})["messages"]],
    ],
)
def test_a_good_row_is_clean(audit, row):
    assert audit([row]).findings == []


@pytest.mark.parametrize(
    ("row", "code", "words"),
    [
        (calling({"a": 1, "b": None}), "null-padding", "arguments.b"),
        (calling('{"a":3}'), "serving-mismatch", "fits the request"),
        (calling({"a": 3}, []), "call-without-tools", "'add'"),
        ({**calling({}), "messages": calling({})["messages"][:3]}, "unanswered-ending", "tool"),
        ([ASK, SEVEN, ASK], "unanswered-ending", "user"),
        ([ASK, ASK, SEVEN], "repeated-role", "two user turns"),
        ([ASK, THOUGHT, user("Sure?"), SEVEN], "dropped-field", "'Add them.'"),
        ([ASK, assistant("<think>Add.</think>7"), ASK, SEVEN], "dropped-field", "'Add.'"),
        ([ASK, assistant("<think>Add them. 7")], "unclosed-reasoning", "never closes"),
        (
            [ASK, assistant("Add them.\n</think>\n\n7", reasoning_content="")],
            "unopened-reasoning",
            "An empty think block is put before 'Add them.'",
        ),
        ([ASK, assistant("<think>a</think>b</think>7")], "dropped-field", "b</think>"),
        ([ASK, assistant('<tool_call>{"name": "add", "argu')], "truncated-call", "broken"),
        ([ASK, assistant("<tool_call>add(3, 4</tool_call>")], "malformed-call", "broken"),
        ([ASK, assistant("7", reasoning_content="a</think>b")], "misread-answer", "reasoning"),
        ([ASK, assistant("<think>Add them.</think>\n")], "empty-answer", "only reasoning"),
        ([ASK, assistant("", reasoning_content="Add them.")], "empty-answer", "only reasoning"),
        ([ASK, assistant("7", thought="Add them.")], "dropped-field", "Name it reasoning_content"),
        ([ASK, assistant(None, refusal="No.")], "dropped-field", "refusal"),
        ([ASK, assistant("", function_call={"name": "add"})], "dropped-field", "tool_calls"),
        ([ASK | {"name": "Al"}, SEVEN, ASK | {"name": "Bo"}, SEVEN], "dropped-field", "speakers"),
        ({"prompt": "3 + 4?", "completion": " <think>Add"}, "unclosed-reasoning", "The answer"),
        ({"text": RENDERED.replace("</think>", "")}, "unclosed-reasoning", "The answer"),
        ({"prompt": "Say ", "completion": "seven"}, "prompt-not-prefix", "Move the whitespace"),
    ],
)
def test_a_fault_is_named_once(audit, row, code, words):
    report = audit([row])
    assert problems(report) == [code]
    assert words in only(report, code).message
    assert problems(report.trace(1)) == [code]


def test_a_row_that_packing_splits_is_no_pattern_for_others(audit):
    rows = [[user("a " * count), SEVEN] for count in range(20, 0, -1)]
    packed = partial(audit, mode="whole", packing="bfd_split", max_length=24)
    assert packed(rows).trained_tokens == sum(packed([row]).trained_tokens for row in rows)


def test_a_call_without_a_result(audit):
    row = calling({"a": 3})
    del row["messages"][2]
    assert problems(audit([row])) == ["unanswered-call"]


def test_the_nulls_with_which_parquet_pads(audit, tmp_path):
    import pyarrow
    import pyarrow.parquet

    rows = [calling({"a": 1}, [tool("add", a="integer")]), calling({"b": 2}, [ADD])]
    table = pyarrow.Table.from_pylist(rows)
    pyarrow.parquet.write_table(table, tmp_path / "rows.parquet")
    assert audit(rows).findings == []
    assert only(audit(tmp_path / "rows.parquet"), "null-padding").lines == [1, 2]
    for padded, row in zip(table.to_pylist(), rows, strict=True):
        messages, tools = without_padding(padded["messages"], padded["tools"])
        assert (messages[1]["tool_calls"], tools) == (
            row["messages"][1]["tool_calls"],
            row["tools"],
        )
    optional = tool("add", a={"type": "integer", "default": None})
    assert padded_paths([], [optional]) == []


@pytest.mark.parametrize(
    ("content", "row", "lost"),
    [
        ("{{ m.content.split('</think>')[-1] }}", [ASK, assistant("<think>7?</think>7")], "7?"),
        ("{{ m.content[:10] }}", [ASK, SEVEN], "'4.'"),
        ("{{ m.content | replace('3', '') }}", [ASK, SEVEN], "'3'"),
    ],
)
def test_any_part_of_a_text_that_never_arrives(audit, content, row, lost):
    assert lost in only(audit([row], template=writing(content)), "dropped-field").message


def test_one_argument_that_never_arrives(audit):
    calls = "{% for c in m.tool_calls %}{{ c.function.name }}({{ c.function.arguments.a }})"
    source = "{{ tools | tojson }}" + writing("{{ m.content }}" + calls + "{% endfor %}")
    assert "dropped-field" not in codes(audit([calling({"a": 3})], template=source))
    report = audit([calling({"a": 3, "b": 4})], template=source)
    assert "arguments.b never reaches" in only(report, "dropped-field").message


def test_the_advice_for_a_prompt_that_opens_reasoning_mends_the_row():
    # As in Qwen's vocabulary, two newlines are one token.
    tokenizer = stand_in_tokenizer(real("qwen3_5_think"))
    tokenizer.add_tokens(["\n\n"])
    row = {"prompt": [ASK], "completion": [SEVEN]}
    message = only(wb.audit([row], tokenizer), "prompt-not-prefix").message
    assert r"ends with '\n', where the row has the token '\n\n'" in message
    assert "set enable_thinking to false" in message
    mended = {**row, "chat_template_kwargs": {"enable_thinking": False}}
    assert wb.audit([mended], tokenizer).findings == []

    chat = [ASK, THOUGHT, user("Sure?"), THOUGHT]
    assert "a row of its own" in only(wb.audit([chat], tokenizer), "serving-mismatch").message
    split = [{"prompt": chat[:end], "completion": [chat[end]]} for end in (1, 3)]
    assert wb.audit(split, tokenizer).findings == []


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        (writing("{{ m.content }}"), "Begin the content with the reasoning, between <think>"),
        (writing("{{ m.content.split('</think>')[-1] }}"), "To train reasoning, use a template"),
        (real("deepseek_r1_distill"), "Train with TRL's deepseek_r1_distill_training.jinja"),
        (real("gemma4"), "To train reasoning, use a template"),
    ],
    ids=["plain", "cutting", "deepseek", "gemma4"],
)
def test_the_advice_for_lost_reasoning_has_been_tried(audit, source, advice):
    assert advice in only(audit([[ASK, THOUGHT]], template=source), "dropped-field").message


def test_reasoning_is_not_asked_for_where_the_template_would_drop_it(audit):
    empty = "{% if add_generation_prompt and not enable_thinking %}<think></think>{% endif %}"
    report = audit([[ASK, SEVEN]], template=writing("{{ m.content }}") + empty)
    assert "reasoning_content" not in only(report, "serving-mismatch").message


@pytest.mark.parametrize(
    ("name", "answer", "code", "words"),
    [
        ("gptoss", assistant("<think>Add.</think>7"), "misread-answer", "into reasoning_content"),
        ("gptoss", assistant("Wait.", tool_calls=[call("add", {})]), "misread-answer", "beside"),
        ("mistral_medium_3_5", assistant("<think>Add. 7"), "unclosed-reasoning", "<think>"),
        ("llama3_1", assistant('{"name": "add", "parameters": {"a'), "truncated-call", "broken"),
    ],
)
def test_a_fault_in_another_model_s_spelling(audit, name, answer, code, words):
    report = audit([{"messages": [ASK, answer], "tools": [ADD]}], template=real(name))
    assert words in only(report, code).message


@pytest.mark.parametrize("text", ['{"name": "Ann", "parameters": {"a', "Stop.<|eot_id|> Go."])
def test_other_text_is_no_broken_call(audit, text):
    report = audit(
        [{"messages": [ASK, assistant(text)], "tools": [ADD]}], template=real("llama3_1")
    )
    assert not any("broken" in cause.message for cause in report.findings)


def test_a_row_with_no_trained_token_is_an_error(audit):
    rows = [[ASK], [ASK, {**SEVEN, "weight": 0}], [user("a " * 50), SEVEN]]
    report = audit(rows, max_length=40)
    assert [(cause.severity, cause.lines) for cause in report.findings] == [
        ("error", [1, 2]),
        ("error", [3]),
    ]


def test_duplicates_name_their_first_row(audit):
    pair = {"prompt": [ASK], "chosen": [SEVEN], "rejected": [assistant("8")]}
    logged = {"messages": [ASK], "model": "m"}
    rows = [[ASK, SEVEN], pair, {"messages": [ASK, SEVEN], "id": 9}, pair, logged, logged]
    report = audit(rows)
    cause = only(report, "duplicate-row")
    assert cause.lines == [3, 4]
    assert "as row 2" in cause.examples[4]
    assert (problems(report.trace(1)), problems(report.trace(3))) == ([], ["duplicate-row"])


def test_rows_with_other_images_are_no_duplicates(audit):
    def showing(part):
        return [user([part]), assistant([{"type": "text", "text": "Red."}])]

    source = writing("{% for p in m.content %}{{ p.text or '<image>' }}{% endfor %}")
    parts = [{"type": "image"}] * 2 + [{"type": "image", "url": name} for name in "aba"]
    assert only(audit(list(map(showing, parts)), template=source), "duplicate-row").lines == [5]


WORDS = [
    "Tide",
    " ",
    "\n",
    "\n\n",
    "東",
    "{",
    "<think>",
    "</think>",
    "<|im_end|>",
    "<tool_call>",
    ".",
]
TEXTS = st.lists(st.sampled_from(["at six"] * 30 + WORDS), max_size=4).map("".join)


@pytest.mark.parametrize(
    ("name", "mode"),
    [("smollm2", None), ("qwen3", "whole"), ("qwen3", "assistant"), ("gemma3", None)],
)
def test_the_short_cut_for_known_chats_changes_no_result(name, mode, monkeypatch, tmp_path):
    tokenizer = stand_in_tokenizer(real(name))
    tokenizer.add_special_tokens({"additional_special_tokens": ["<start_of_turn>"]})
    if name == "gemma3":
        tokenizer.add_special_tokens({"eos_token": "<end_of_turn>"})
    rows = []

    @settings(max_examples=max(150, settings().max_examples))
    @given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=2), st.booleans())
    def collect(exchanges, has_prompt):
        chat = [one for ask, say in exchanges for one in (user(f"Q{ask}"), assistant(say))]
        rows.append({"prompt": chat[:-1], "completion": chat[-1:]} if has_prompt else chat)

    def results():
        wb.audit(rows * 2, tokenizer, mode=mode, max_length=60, output=tmp_path / "rows.csv")
        return (tmp_path / "rows.csv").read_text("utf-8")

    collect()
    measured = []
    measure = KnownChats.measure
    monkeypatch.setattr(
        KnownChats, "measure", lambda *given: measured.append(measure(*given)) or measured[-1]
    )
    with_short_cut = results()
    assert sum(map(bool, measured)) > 20
    monkeypatch.setattr(KnownChats, "measure", lambda *_: None)
    assert results() == with_short_cut
