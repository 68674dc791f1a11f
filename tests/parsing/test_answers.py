"""What is said about a server's answer when nothing but the answer is known."""

import json
import re

import pytest

import workbench as wb
from tests.parsing import named_outputs
from tests.parsing.answers import BREST, TIDE, TOOLS, answer, body, tagged, under_curl
from tests.parsing.samples import ARGS, CALL, END, SECTION, events, stream
from tests.support import codes, problems
from workbench.parsing.formats.load import shipped

CALLED = [("tide", BREST)]
KIMI = f"{SECTION}{CALL}functions.tide:0{ARGS}{BREST}{END}<|tool_calls_section_end|>"


def verdict(captured, format=None, **options):
    """The one error or warning that an answer gets."""
    findings = wb.parse(captured, format, **{"tools": TOOLS, **options}).findings
    (finding,) = [finding for finding in findings if finding.severity != "info"]
    return finding


@pytest.mark.parametrize(
    "captured",
    [
        answer("</tool_call>", calls=CALLED),
        answer(SECTION, reasoning="Hm.", calls=CALLED),
        answer("</think>At six.", reasoning="Hm."),
        answer(TIDE, calls=CALLED),
        answer("One moment.<tool", calls=CALLED),
        answer("}\n", calls=CALLED),
    ],
)
def test_markers_beside_what_was_parsed_show_a_parser_that_is_on(captured):
    finding = verdict(captured)
    assert (finding.code, finding.blame) == ("marker-leak", "server")
    assert "parser is on" in finding.message
    assert "--tool-call-parser" not in finding.message


@pytest.mark.parametrize(
    ("text", "name"),
    [(TIDE, "hermes"), (KIMI, "kimi_k2"), (tagged("tide", port="Brest"), "qwen3_coder")],
)
def test_a_whole_call_in_content_names_its_format_and_the_flag(text, name):
    finding = verdict(answer(f"One moment.\n{text}"))
    assert (finding.severity, finding.blame, finding.offset) == ("error", "server", 12)
    assert f"The format {name} reads it" in finding.message
    assert "is off, is the wrong one, or failed on this call" in finding.message
    assert f"--enable-auto-tool-choice --tool-call-parser {name}" in finding.message


@pytest.mark.slow
@pytest.mark.parametrize("name", named_outputs.WRITERS)
def test_every_servers_syntax_is_known_as_content_whole_or_cut(name):
    text = named_outputs.WRITERS[name](named_outputs.CALLS[1:])
    tools = named_outputs.TOOLS
    for known_tools in (tools, None):
        message = verdict(answer(text), tools=known_tools).message
        assert "A whole call to get_wind" in message
        assert re.search(r"The format \S+ reads it.*--tool-call-parser \w", message)
    cut = answer(text[: text.index("Brest") + 2], reason="length")
    assert verdict(cut, tools=tools).code == "truncated-call"
    assert verdict_against(text, name, tools).blame == "server"


def verdict_against(text, name, tools):
    (finding,) = wb.parse(text, name, tools=tools, served=answer(text)).findings
    return finding


@pytest.mark.parametrize(
    "text",
    [
        tagged("tide", port="Brest").removeprefix("<tool_call>"),
        '<tool_call>{{"name": "tide", "arguments": {"port": "Brest"}}}</tool_call>',
        f"<|tool_call|>call:tide({BREST})<tool_call|>",
        '<｜DSML｜invoke name="tide">\n</｜DSML｜invoke>',
    ],
)
def test_a_malformed_call_in_content_may_be_the_models_fault(text):
    finding = verdict(answer(text))
    assert "call to tide was left in content" in finding.message
    assert ("Either the model" in finding.message, finding.blame) == (True, None)


@pytest.mark.parametrize("arguments", ["", "{}", '{"port": "Bre', '{"port": "Bre"}'])
def test_a_parsed_call_that_max_tokens_cut(arguments):
    assert verdict(answer(calls=[("tide", arguments)], reason="length")).code == "truncated-call"


@pytest.mark.parametrize(
    "text",
    [TIDE[:6], TIDE[:14], TIDE[:50], KIMI[:90], '{"name": "ti', '{"name": "tide", "param'],
)
def test_a_call_that_max_tokens_cut_is_no_fault_of_the_parser(text):
    finding = verdict(answer(text, reason="length"))
    assert (finding.code, finding.blame) == ("truncated-call", None)
    assert "--tool-call-parser" not in finding.message


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "tide", "parameters": {"port": "Brest"}}',
        'Sure.\n```json\n{"name": "ping", "arguments": {}}\n```',
        '[tide(port="Brest")]',
        'tide(port="Brest", days=3)',
        "<tide><port>Brest</port></tide>",
        f"Action: tide\nAction Input: {BREST}",
        f"functions.tide:0{BREST}",
        "call:tide{port:Brest}",
        f'{{"tide": {BREST}}}',
        "name: tide\narguments:\n  port: Brest",
        'Let me check. tide(port="Brest")',
        'tide(harbour="Brest")',
        f"[Calling tool: tide({BREST})]",
        f"✿FUNCTION✿: tide\n✿ARGS✿: {BREST}",
        f"functiontide\n```json\n{BREST}\n```",
        '{"function": "tide", "port": "Brest"}',
        '{"name": "wave", "arguments": {"port": "Brest"}}',
        '(tide :port "Brest")',
        "/tide --port Brest",
        BREST,
    ],
)
def test_a_call_without_markers_is_found_in_any_syntax(text):
    finding = verdict(answer(text))
    assert (finding.code, finding.blame) == ("call-in-content", None)


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("tide", "", "are empty"),
        ("ping", "", "should be {}"),
        ("tide", '{"port": "Brest', "lost their tail"),
        ("tide", BREST + '{"port": "Nice"}', "two calls came under one index"),
        ("tide", '{"days": "3"}', "not converted"),
        ("tide", '{"port": 7}', "should have stayed a string"),
        ("tide", '"port": "Brest"}', "lost their start"),
        ("tide", "{}" + BREST, "an empty {}"),
        ("tide", BREST + "}", "after their closing brace"),
        ("tide", json.dumps(BREST), "encoded a second time"),
    ],
)
def test_broken_arguments_point_at_the_servers_parser(name, arguments, words):
    finding = verdict(answer(calls=[(name, arguments)]))
    assert (finding.code, finding.blame) == ("invalid-arguments", None)
    assert words in finding.message
    assert "server's parser" in finding.message
    assert "Constrain" not in finding.message


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (("tid", BREST), "cut the name"),
        (("Alice", "{}"), "took plain JSON"),
        (("functions.tide", BREST), "syntax"),
        (("ping", "{}", "functions.tide:0"), "disagrees"),
        (("ping", "{}", "tide:0"), "disagrees"),
    ],
)
def test_a_wrong_name_is_not_put_down_to_the_model_alone(call, words):
    finding = verdict(answer(calls=[call]))
    assert (finding.code, finding.blame) == ("unknown-tool", None)
    assert words in finding.message
    assert "The model called" not in finding.message


@pytest.mark.parametrize(
    "captured",
    [
        answer(tokens=31),
        answer(tokens=31, reason="eos_token"),
        answer(reasoning="Look it up."),
        answer("One moment.", tokens=45),
    ],
)
def test_tokens_that_never_arrived_are_reported(captured):
    finding = verdict(captured)
    assert finding.code == "lost-output"
    assert "never arrived" in finding.message


def test_a_stream_that_has_only_its_usage_lost_those_tokens():
    captured = events({"choices": [], "usage": {"completion_tokens": 31}}) + "data: [DONE]\n\n"
    assert set(problems(wb.parse(captured))) == {"lost-output", "broken-stream"}


def test_tokens_that_a_stop_string_took_are_not_lost():
    finding = verdict(under_curl(answer(tokens=3), stop=["Observation:"]))
    assert (finding.code, finding.blame) == ("empty-stream", None)
    assert "'Observation:'" in finding.message


def test_reasoning_that_was_cut_and_sent_as_content():
    captured = answer("First, the tide table", reason="length")
    assert "Reasoning was sent as the answer" in verdict(captured, thinking=True).message
    assert wb.parse(captured).findings == []
    asked = verdict(under_curl(captured, chat_template_kwargs={"enable_thinking": True}))
    assert (asked.code, asked.blame) == ("misplaced-text", None)


def test_an_answer_in_reasoning_while_the_request_turns_thinking_off():
    switch = {"enable_thinking": False}
    finding = verdict(under_curl(answer(reasoning="At six."), chat_template_kwargs=switch))
    assert (finding.code, finding.blame) == ("misplaced-text", "server")


@pytest.mark.parametrize(
    ("captured", "marker"),
    [
        (answer("Hello.<|im_end|>"), "<|im_end|>"),
        (answer("Six.", reasoning="Hm.<|im_end|>"), "<|im_end|>"),
        (answer(calls=[("tide<|channel|>commentary", BREST)]), "<|channel|>"),
        (answer(calls=[("tide", BREST + END)]), END),
        (answer(calls=[("tide", '{"port": "Brest</parameter>"}')]), "</parameter>"),
        (answer(calls=[("tide", BREST, f"{CALL}a1")]), CALL),
        (answer(calls=[("tide", '{"port": "Brest<|"}')]), "<|"),
        (answer("<mm:think>Hm.</mm:think>Six."), "<mm:think>"),
        (answer("It is six </s>"), "</s>"),
        (answer("Six.[|endofturn|]"), "[|endofturn|]"),
        (answer("Six.<|im_end|"), "<|im_end|"),
        (answer("The sum is 7 </think> Seven."), "</think>"),
        (answer("<think> the user wants the tide </think>\n\nSix."), "<think> and </think>"),
        (answer("答案是七</think>答案是七"), "</think>"),
        (answer(f"```xml\n{TIDE}\n```"), "with <tool_call> and </tool_call>"),
        (answer(calls=[("ping", '{"to": [{"host": "a<|im_end|>"}]}')]), "<|im_end|>"),
        (answer(calls=[("tide", '{"port": "Brest\\u003c/parameter\\u003e"}')]), "</parameter>"),
    ],
)
def test_a_marker_is_found_in_any_field(captured, marker):
    finding = verdict(captured)
    assert finding.code == "marker-leak"
    assert marker in finding.message


def test_a_leak_in_another_choice_names_it():
    choices = [
        {"index": index, "delta": {"content": text}, "finish_reason": "stop"}
        for index, text in enumerate(["Hello.", "Hello.<|im_end|>"])
    ]
    assert verdict(events({"choices": choices})).message.startswith("In choice 1:")


def test_a_marker_of_the_users_own_format_is_a_leak():
    own = shipped()["think"].source
    own = own.replace("<think>", "@@muse@@").replace("</think>", "@@done@@")
    captured = answer("@@muse@@Hm.@@done@@Six.")
    assert "@@muse@@" in verdict(captured, own).message
    assert wb.parse(captured).findings == []


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("analysisAdd them.assistantfinal7", "marker-missing", "stripped"),
        ("Le caf\ufffd\ufffd ouvre.", "garbled-text", "split"),
        ("analysisThe user asks", "marker-missing", "stripped"),
        ("finalThe tide is low.", "marker-missing", "stripped"),
        ("Six.\nuser\nAnd Nice?\nassistant\nSeven.", "marker-missing", "eos_token_id"),
        ("Waves \ud83c", "garbled-text", "split"),
        ("assistant\n\nAt six.", "marker-missing", "generation prompt"),
        ("TheĠtideĠisĠlow", "garbled-text", "decoder"),
    ],
)
def test_text_that_was_decoded_wrongly(text, code, words):
    finding = verdict(answer(text))
    assert finding.code == code
    assert words in finding.message


@pytest.mark.parametrize(
    ("text", "format"),
    [
        ("In HTML, <think> is no tag.", None),
        ("In HTML, <think> is no tag.", "hermes"),
        ("Usage: tool [OPTIONS] [ARGS]...", None),
        ("Usage: tool [OPTIONS] [ARGS]...", "mistral"),
        ("ChatML ends a turn with `<|im_end|>`.", None),
        (f"Hermes writes this:\n```\n{TIDE}\n```\nThe server then parses it.", None),
        (f"It is six.{END}", "hermes"),
        ("<p>It was <s>five</s> six.</p>", None),
        ('You may use tide(port="Brest") for that.', None),
        ("I have two tools:\n- tide(port: string, days: integer)\n- ping() checks the line", None),
        ('{"name": "Alice", "age": 30}', None),
        ("My analysis is that the assistant was right.", None),
        ("The end-of-turn token is <|im_end|>", None),
        ("Reasoning ends with </think>\n\nThen comes the answer.", "think"),
        ("Special tokens:\n- <|im_start|>\n- <|im_end|>\n\nThey frame a turn.", None),
        ("ChatMLでは<|im_end|>がターンの終わりを示します。", None),
        ("Il finit par «<|im_end|>».", None),
        ("Like this:\n\n    <|im_start|>user\n    Hi<|im_end|>\n\nThat is ChatML.", None),
        ("Like this:\n~~~\n<|im_start|>user\nHi<|im_end|>\n~~~\nThat is ChatML.", None),
        ("Qwen writes <tool_call>{...}</tool_call> blocks.", "hermes"),
        ("A script:\n```js\nfunction ping() { return 1 }\nping();\n```", None),
        ("I have these tools:\n\ntide(port, days)\nping()", None),
        ('For example: tide(port="Brest")', None),
        ("The tide: port=Brest, high at six.", None),
        ('{"name": "Brest", "parameters": {"depth": 3}}', None),
        (f"Some models write `<call>tide:{BREST}</call>`. That is their syntax.", None),
        ("analysisResult = run()", None),
        ("A transcript:\nuser\nHello\nassistant\nHi there", None),
        ("If you see \ufffd, the encoding is wrong.", None),
        ("GPT-2 writes HelloĠworldĠasĠtokens, with Ġ for a space.", None),
    ],
)
def test_prose_is_at_most_a_note(text, format):
    assert problems(wb.parse(answer(text), format, tools=TOOLS)) == []


@pytest.mark.parametrize(
    ("fields", "words"),
    [({"tools": []}, "declares no tools"), ({"tool_choice": "none"}, "tool_choice is 'none'")],
)
def test_a_request_that_allows_no_call_gets_no_advice_on_flags(fields, words):
    finding = verdict(under_curl(answer(TIDE), **fields), tools=None)
    assert words in finding.message
    assert "--tool-call-parser" not in finding.message


def test_a_split_character_in_arguments_is_found_escaped_too():
    assert verdict(answer(calls=[("tide", '{"port": "Br\\ufffdst"}')])).code == "garbled-text"


def test_a_tool_may_be_given_a_transcript_to_write():
    arguments = json.dumps({"port": "<|im_start|>user\nHi<|im_end|>"})
    assert wb.parse(answer(calls=[("tide", arguments)]), tools=TOOLS).findings == []


def test_a_call_at_the_end_of_reasoning_is_a_draft_only_if_it_then_arrived():
    assert wb.parse(answer(reasoning=f"So:\n{TIDE}", calls=CALLED), tools=TOOLS).findings == []
    other = verdict(answer(reasoning=f"So:\n{TIDE}", calls=[("ping", "{}")]))
    assert (other.code, other.blame) == ("call-in-reasoning", None)


def test_a_whole_call_before_one_that_was_cut_is_not_suspected():
    function = {"name": "tide", "arguments": BREST}
    deltas = [{"tool_calls": [{"index": 0, "id": "a", "function": function}]}]
    finding = verdict(stream(*deltas, {"content": TIDE[:40]}, reason="length"))
    assert "its start came as content" in finding.message


def test_deltas_that_repeat_all_before_them_are_told_from_a_growing_rule():
    def growing(text):
        return stream(*({"content": text[:end]} for end in (1, 2, 4, 8)), reason="stop")

    assert verdict(growing("At six.")).code == "invalid-delta"
    assert wb.parse(growing("========")).findings == []


def test_a_call_without_markers_after_text_names_its_format_and_that_text():
    message = verdict(answer('One moment.\n[tide(port="Brest")]')).message
    assert "The format pythonic reads it. Text stands before it" in message


def test_a_call_without_its_opening_marker_is_not_taken_for_another_format():
    finding = verdict(answer(TIDE.removeprefix("<tool_call>")))
    assert "in the format hermes, without <tool_call>" in finding.message
    assert ("--tool-call-parser hermes" in finding.message, finding.blame) == (True, None)


def test_a_missing_id_hides_no_other_fault():
    captured = answer(calls=[("tide", '{"port": "Br', None)])
    assert set(problems(wb.parse(captured, tools=TOOLS))) == {"invalid-delta", "invalid-arguments"}
    trimmed = answer(calls=[("tide", '{"port": "a"}', None)], raw=tagged("tide", port="  a"))
    assert set(problems(wb.parse(trimmed, tools=TOOLS))) == {"invalid-delta", "altered-output"}


def test_a_forced_call_that_never_came():
    assert verdict(under_curl(answer("Six."), tool_choice="required")).code == "ignored-tool-choice"


def test_a_capture_that_ends_early_is_not_blamed_on_the_parser():
    captured = "\r\n\r\n".join(answer(calls=CALLED).split("\r\n\r\n")[:3])
    assert codes(wb.parse(captured, tools=TOOLS)) == ["broken-stream"]


def test_reasoning_that_the_server_only_counts_is_not_lost():
    usage = {"completion_tokens": 300, "completion_tokens_details": {"reasoning_tokens": 290}}
    assert wb.parse(body({"content": "Six."}, usage=usage), tools=TOOLS).findings == []


def test_a_known_error_gets_its_own_advice():
    error = {"code": 500, "type": "server_error", "message": "Failed to parse input at pos 12: <t"}
    assert "parser gave up" in verdict(json.dumps({"error": error})).message
