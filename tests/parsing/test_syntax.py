"""Format files of version 2, which describe a syntax."""

import json
import re
import tomllib

import pytest

import workbench as wb
from tests.parsing.round_trip import CALLS, TOOLS, assert_reads_back
from tests.support import ROOT, calls_of, codes
from workbench.parsing.formats.syntax import fill

SAMPLE = ROOT / "tests/cases/format-v2.toml"


def format_with(calls):
    return f"version = 2\n[calls]\n{calls}\n"


def test_the_stored_sample_keeps_its_meaning():
    output = (
        "<plan>Hm.</plan><say>Wait.</say><calls>\n"
        '<call name="shell.run">\n<arg key="code"><![CDATA[a</arg>]]></arg>\n'
        '<arg key="count">3</>\n</call>\n<call name="ping">\n</call>\n</calls><|wait|>'
    )
    calls = [("shell.run", {"code": "a</arg>", "count": 3}), ("ping", {})]
    assert_reads_back(SAMPLE, output, calls, "Wait.", "Hm.")


@pytest.mark.parametrize(
    ("calls", "message"),
    [
        ('call = "<c>{name}</c>"', "exactly one of"),
        ('call = "<c>{json}</c>"', "needs {name}"),
        ('call = "<c>{name}:{key}{json}</c>"', "{key} has no meaning in call"),
        ('call = "<c>{name}:{json}</c>"\nbefore = "{name}"', "no meaning in before"),
        ('call = "<c>{name}:{parameters}</c>"', "go together"),
        ('call = "<c>{name}:{parameters}</c>"\nparameter = "{value}={key};"', "needs {key}"),
        ('call = "<c>{name}{id}:{json}</c>"', "no text between"),
        ('call = "<c>{json}:{name}</c>"', "name must come before"),
        ('call = "<c>{name} {python}</c>"', "parentheses"),
        ('call = "{name}:{json}"', "nothing tells a call from an answer"),
        ('call = "<c>{name}:{json}</c>"\nbetwen = ","', "betwen"),
    ],
)
def test_a_faulty_syntax_is_explained(calls, message):
    with pytest.raises(wb.WorkbenchError) as raised:
        wb.parse("", format_with(calls))
    assert message in str(raised.value)


def test_tags_that_are_named_after_their_keys_nest():
    spec = format_with(
        'call = "<c>{name}\\n{parameters}</c>"\nparameter = "<{key}>{value}</{key}>"'
    )
    output = (
        "<c>shell.run\n<code>a <i>b</i> <</code><ref>0042</ref><count>3</count>"
        "<stops><item>a</item><item>b</item></stops><when><day>1</day><note>7</note></when></c>"
    )
    values = {"code": "a <i>b</i> <", "ref": "0042", "count": 3}
    values |= {"stops": ["a", "b"], "when": {"day": 1, "note": "7"}}
    assert_reads_back(spec, output, [("shell.run", values)])


def test_a_name_may_address_the_user():
    spec = format_with('call = ">>>{name}\\n{json}"\nbetween = ""\naddressee = "all"')
    assert_reads_back(spec, 'all\nWait.>>>ping\n{}>>>shell.run\n{"count": 1}', CALLS[1:], "Wait.")


@pytest.mark.parametrize(
    ("call", "prose"),
    [
        ("@{name} {json}", "Mail bob@example.com and wait. Or ann@example.org"),
        ("@{name} {json}", "CSS: @media { a } @"),
        ("Action: {name}\nInput: {json}", "Action: we should call the plumber. Action: none"),
        ("Action: {name}\nInput: {json}", "Plan\nAction: buy\nOwner: Bob"),
        ("<{name}>{json}</>", "Use <b>bold</b> text, if a < b."),
    ],
)
def test_an_opener_that_prose_has_too_needs_a_name_after_it(call, prose):
    spec = format_with(f"call = {json.dumps(call)}")
    assert_reads_back(spec, prose, [], prose)
    output = prose + "\n\n." + fill(call, name="ping", json="{}")
    assert_reads_back(spec, output, [("ping", {})], prose + "\n\n.")
    cut = wb.parse(call.partition("{name}")[0] + "shell.r", spec, tools=TOOLS)
    assert codes(cut.findings) == ["truncated-call"]


def test_arguments_before_the_name_are_not_lost_in_silence():
    states = ROOT.joinpath("tests/cases/format-v1.toml").read_text()
    swapped = states.replace('text = "name"', "text = 'json'").replace(
        'text = "json"', "text = 'name'"
    )
    (finding,) = wb.parse('<call>{"a": 1}:tide</call>', swapped).findings
    assert "before its name" in finding.message


def test_false_removes_a_compiled_transition():
    spec = format_with('call = "<c>{name}:{json}</c>"')
    output = "Say <c>ping:{}</c>"
    assert calls_of(wb.parse(output, spec).message) == [("ping", {})]
    only_first = spec + "[states.content.on]\ncall_begin = false\n"
    assert wb.parse(output, only_first).message.content == output


def test_a_call_without_its_arguments_markup_is_a_recovery_unless_the_syntax_allows_it():
    spec = format_with('call = "<c>{name}<with>{json}</c>"')
    assert codes(wb.parse("<c>ping</c>", spec, tools=TOOLS).findings) == ["recovered-call"]
    assert_reads_back(spec + "arguments_are_optional = true\n", "<c>ping</c>", [("ping", {})])


def manuals_syntaxes():
    """The `[calls]` table for each row of the manual's table of arguments."""
    page = (ROOT / "docs/formats.md").read_text("utf-8")
    rows = page.partition("| Arguments | `call` |")[2].partition("\n\n")[0].split("\n")[2:]
    for row in rows:
        call, *keys = re.findall("`([^`]+)`", row)
        yield "\n".join([f"call = {json.dumps(call)}".replace("\\\\n", "\\n"), *keys])


@pytest.mark.parametrize("calls", list(manuals_syntaxes()))
def test_each_syntax_in_the_manual_reads_a_call_that_follows_it(calls):
    table = tomllib.loads(calls)
    call = fill(
        table["call"],
        name="shell.run",
        json='{"ref": "0042"}',
        python='ref="0042"',
        object="{ref:<q>0042<q>}",
        parameters=fill(table.get("parameter", ""), key="ref", value="0042"),
    )
    output = table.get("before", "") + call + table.get("after", "")
    assert_reads_back(format_with(calls), output, [("shell.run", {"ref": "0042"})])
