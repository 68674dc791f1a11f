"""Telling an output's format from the output alone, without false alarms."""

import pytest

import workbench as wb
from tests.parsing import named_outputs
from tests.parsing.samples import hermes_call
from tests.support import ROOT, codes, only, tool
from workbench.parsing.formats import from_output

CALL = '{"name": "tide", "arguments": {"port": "Brest"}}'
ORDINARY = [
    "High water is at six. If a < b and c > d, call me [SOON] or see [1].",
    "Action: check the tide table.\nThen call the harbour.",
    "[see below] for f(a=1), and [NOTE] {braces}",
    f"A boat record looks like {CALL} in the file.",
    '{"name": "Petrel", "masts": 2, "tool_calls": [], "function": "sail"}',
    '[{"id": 1, "tools": ["saw"]}, {"id": 2, "action": "call"}]',
    "Qwen writes `<tool_call>` and `</tool_call>`, and Kimi `<|tool_call_begin|>`.",
    'Like this:\n```xml\n<tool_use>\n<invoke name="tide"><parameter name="port">Brest</parameter></invoke>\n</tool_use>\n```',
    "std::function<void(int)> call; Vec<ToolCall> calls; List<Action> a; x <|> y; f <| 3 |> g",
    "<function tide at 0x7f3a2c> was called with {'port': 'Brest'}",
    '<!DOCTYPE html><body><toolbar><tooltip>Hi</tooltip></toolbar><form action="/call"><call-to-action>Go</call-to-action></form></body>',
    f'<div class="tool-call"><pre>{CALL}</pre></div><script type="application/json">{CALL}</script>',
    '<intent-filter><action android:name="MAIN"/></intent-filter><function name="f"><param name="a"/></function>',
    "<response><answer>42</answer><function>printf</function><parameter>fmt</parameter></response>",
    "<style>a {}</style><action>{{ button }}</action><tool>saw</tool>",
    '[tool.ruff]\nline-length = 100\n[TOOLS]\nsaw = "sharp"',
    "<answer>make_grid(rows=2)</answer> or [PYTHON]make_grid(rows=2)[/PYTHON]",
    '<|begin_of_box|>{"harbour_dues": {"day": 4}}<|end_of_box|>',
    '<resources><string name="app_name">Tide</string><item name="tide_list"><id>1</id></item></resources>',
    "<table><tr><th>user_id</th><th>user_name</th></tr></table><dep><id>tide_lib</id><v>2</v></dep>",
    "[INFO] tide_server started\n[WARN] low_water [CODE] 3\n@@ -1,2 +1,2 @@ and ⟦x⟧ = <<include>> it",
    "def call(function, *args):\n    return [function(a=1), function(a=2)]",
]
UNKNOWN = [
    f"<zz_tool_use>{CALL}</zz_tool_use>",
    f"<|begin_errand|>{CALL}<|end_errand|>",
    f"<errand>\n[{CALL}]\n</errand>",
    '<|errand|>tide<|with|>{"port": "Brest"}<|done|>',
    "<|use_tool|>tide port=Brest<|done|>",
    '[TOOL_ERRAND] tide {"port": "Brest"} [END_ERRAND]',
    '<run_function>tide(port="Brest")</run_function>',
    '<zz:tool_calls><zz:do name="tide"><zz:arg key="port">Brest</zz:arg></zz:do></zz:tool_calls>',
    '<｜ZZ｜invoke name="tide">\n<｜ZZ｜parameter name="port">Brest</｜ZZ｜parameter>',
    '```tool_use\ntide(port="Brest")\n```',
    f"@@CALL {CALL}",
    "<begin_function_call>tide/port=Brest<end_function_call>",
    '<fn name="tide"><arg name="port">Brest</arg></fn>',
    '<tool_call>{"port": "Brest"}</tool_call>',
    '<errand to="tide">{"port": "Brest"}</errand>',
    "<errand=get_tide><port>Brest</port></errand>",
    "<errand>call:tide{port:Brest}</errand>",
    '<errand>{"input": {"port": "Brest"}, "action": "tide"}</errand>',
    '[ERRAND]\n```json\n{"get_tide": {"port": "Brest"}}\n```\n[/ERRAND]',
    '@@errand@@get_tide(port="Brest")@@end@@',
    "⟦errand⟧get_tide⟦with⟧<port>Brest</port>⟦/errand⟧",
]  # fmt: skip


@pytest.mark.parametrize("text", ORDINARY)
@pytest.mark.parametrize("lead", ["", "<think>Hm.</think>"])
def test_ordinary_text_stays_whole_and_raises_no_alarm(text, lead):
    parse = wb.parse(lead + text)
    assert parse.format == "think"
    assert parse.message.content == text
    assert codes(parse) == ["detected-format"]
    assert ("think was detected" in parse.findings[0].message) == bool(lead)


@pytest.mark.slow
def test_the_projects_own_code_and_pages_raise_no_alarm():
    views = ROOT / "workbench/views"
    files = [*views.rglob("*.js"), *views.rglob("*.css"), *views.rglob("*.py"), *ROOT.glob("*.json")]  # fmt: skip
    assert len(files) > 50
    for file in files:
        parse = wb.parse([file.read_text("utf-8")])
        assert (parse.format, codes(parse)) == ("think", ["detected-format"]), file


@pytest.mark.parametrize("call", UNKNOWN)
@pytest.mark.parametrize("lead", ["", "One moment.\n", "<think>Hm.</think>"])
def test_unknown_call_markup_gets_no_known_format(call, lead):
    parse = wb.parse(lead + call)
    finding = only(parse, "no-format")
    assert "no known format" in finding.message
    assert finding.offset == len(lead)
    assert "detected-format" not in codes(parse)


@pytest.mark.parametrize("call", ["<errand>tide;port=Brest</errand>", '<do what="tide"><port>Brest</port></do>', "[GO][WHAT]tide\nBrest"])  # fmt: skip
def test_a_tools_name_makes_any_markup_call_like(call):
    assert codes(wb.parse(call)) == ["detected-format"]
    assert codes(wb.parse(call, tools=[tool("tide")])) == ["no-format"]
    assert codes(wb.parse(call, tools=[tool("wind")])) == ["detected-format"]


@pytest.mark.parametrize("text", [*ORDINARY, "<b>tide</b>", "<answer>tide tables are out</answer>"])
def test_a_tools_name_in_ordinary_text_raises_no_alarm(text):
    assert codes(wb.parse(text, tools=[tool("tide")])) == ["detected-format"]


@pytest.mark.slow
def test_every_syntax_with_markers_is_detected_and_found_clean():
    calls = named_outputs.CALLS
    for name, write in named_outputs.WRITERS.items():
        assert wb.parse(write(calls), name, tools=named_outputs.TOOLS).findings == [], name
        if name != "xlam":  # A bare JSON list is as likely an answer.
            parse = wb.parse(write(calls), tools=named_outputs.TOOLS)
            assert named_outputs.gist(parse.message) == ("", "", calls), name
            assert codes(parse) == ["detected-format"], name


@pytest.mark.slow
def test_every_reasoning_marker_is_detected():
    for name in named_outputs.ANSWERS.keys() - {"granite"}:  # Its markers are sentences.
        parse = wb.parse(named_outputs.answer_in(name))
        assert parse.message.reasoning.strip() == named_outputs.REASONING, name
        assert codes(parse) == ["detected-format"], name


def test_call_markup_in_reasoning_is_no_call():
    assert codes(wb.parse(f"<think>I could write {UNKNOWN[0]}</think>No.")) == ["detected-format"]


@pytest.mark.parametrize("marker", ["<|tool_call_end|>", "</tool_call>", "<tool_call>", "<|python_end|>"])  # fmt: skip
def test_a_stray_marker_picks_no_format_and_stays_in_content(marker):
    text = f"It is six.{marker} Bye."
    parse = wb.parse(text)
    assert (parse.format, parse.message.content) == ("think", text)
    assert marker in only(parse, "marker-leak").message


@pytest.mark.parametrize(("output", "most"), [("At six.", 1), ("<think>a</think>b", 1), (hermes_call("f", {}), 4)])  # fmt: skip
def test_only_formats_whose_markers_are_there_are_tried(output, most, monkeypatch):
    tried = []
    parse_text = from_output.parse_text

    def counting(text, spec, thinking):
        tried.append(spec.name)
        return parse_text(text, spec, thinking)

    monkeypatch.setattr(from_output, "parse_text", counting)
    from_output.detect_from_output(output)
    assert 0 < len(tried) <= most
