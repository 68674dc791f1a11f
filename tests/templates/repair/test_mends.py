"""Each mend but the tags, and the proof that judges them."""

import json
from datetime import datetime
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jinja2 import Environment

import workbench as wb
from tests.support import ROOT, assistant, call, codes, only, text, tool, user
from tests.templates.repair.sources import BRANCHES, RAW_TEXT, SHARED_LINE, with_calls
from workbench.templates.engine.functions import clock_stopped_at
from workbench.templates.repair import catalogue
from workbench.templates.repair.edits import EditLog, Splice, applied
from workbench.templates.repair.mends.whitespace import Whitespace

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "workbench/examples"
CHAT = [user("Hi"), assistant("Ahoy"), user("Bye")]
JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def rendered():
    """What plain transformers makes of some messages, or None if it fails."""
    from benchmarks.fix import in_transformers

    def render(source, messages, **options):
        result = in_transformers(source, {"messages": messages, **options})
        return result and result[0]

    return render


@pytest.fixture(scope="module")
def decoding():
    source = with_calls("{{ call.function.arguments | tojson }}")
    return source, wb.fix(source, only=["double-encoded-arguments"]).source


def calling(arguments):
    return [user("Hi"), assistant("", tool_calls=[call("get_tide", arguments)])]


@settings(max_examples=50, deadline=None, derandomize=True)
@given(
    st.dictionaries(st.text(), JSON_VALUES, max_size=4), st.booleans(), st.sampled_from([None, 1])
)
def test_json_text_gives_the_bytes_of_its_object(rendered, decoding, value, is_ascii, indent):
    source, mended = decoding
    spelled = json.dumps(value, ensure_ascii=is_ascii, indent=indent)
    assert rendered(mended, calling(spelled)) == rendered(source, calling(value))
    assert wb.render(calling(spelled), mended, adapt=False).text == rendered(source, calling(value))


@pytest.mark.parametrize(
    "broken",
    [
        *("", "[1]", '"{}"', "{", '{"a": 1}}', '{"a": 1} {}', '{"a" 1}', '{"a": 1,}', "{1: 2}"),
        *(
            '{"a": [1}',
            '{"a": tru}',
            '{"a": "C:\\users"}',
            '{"a": "\\u12"}',
            '{"a": "b',
            "{'a': 1}",
        ),
        *('{"a": "\\u+123"}', '{"a": --1}', '{"a": 01}', '{"a": nan}', '{"a": "\t"}'),
    ],
)
def test_text_that_is_no_json_object_is_handed_on_as_it_came(rendered, decoding, broken):
    source, mended = decoding
    assert rendered(mended, calling(broken)) == rendered(source, calling(broken))


def test_an_object_for_a_template_that_takes_text(rendered):
    source = with_calls("{{ '' + call.function.arguments }}")
    mended = wb.fix(source, only=["arguments"]).source
    assert rendered(source, calling({"port": "Île"})) is None
    assert rendered(mended, calling({"port": "Île"})) == rendered(
        source, calling('{"port": "Île"}')
    )


@pytest.fixture(scope="module")
def branches():
    return wb.fix(BRANCHES)


@pytest.mark.parametrize(
    ("shaped", "plain"),
    [
        ([user([text("A"), text("B")])], [user("A\nB")]),
        ([user("A"), assistant(None), user("B")], [user("A"), assistant(""), user("B")]),
        (
            [{"role": "developer", "content": [text("Be brief.")]}, user("A")],
            [{"role": "system", "content": "Be brief."}, user("A")],
        ),
    ],
)
def test_a_new_shape_gives_the_bytes_of_its_plain_equivalent(rendered, branches, shaped, plain):
    assert rendered(BRANCHES, shaped) != rendered(BRANCHES, plain)
    assert rendered(branches.source, shaped) == rendered(BRANCHES, plain)


def test_a_string_for_a_template_that_takes_parts(rendered):
    source = "{% for m in messages %}<{{ m.role }}>{% for p in m.content %}{{ p.text }}{% endfor %}{% endfor %}"
    assert rendered(wb.fix(source, only=["dropped-message"]).source, [user("Hi")]) == "<user>Hi"


def test_a_result_that_is_a_list_of_records_is_not_taken_for_parts(rendered):
    source = "{% for m in messages %}<{{ m.role }}>{{ m.content if m.content is string else m.content | tojson }}{% endfor %}"
    mended = wb.fix(source, only=["content-parts"]).source
    assert rendered(mended, [user([text("Hi")])]) == "<user>Hi"
    for content in ([{"port": "Brest"}], [], {"type": "text"}, 7):
        messages = [*CHAT, {"role": "tool", "content": content}]
        assert rendered(mended, messages) == rendered(source, messages)


@pytest.mark.parametrize(
    ("request_", "what"),
    [
        ({"messages": CHAT, "tools": [tool("get_tide")]}, "tools"),
        ({"messages": calling({})}, "tool calls"),
        ({"messages": [*CHAT, {"role": "developer", "content": "Stop."}]}, "after the first"),
        ({"messages": [*CHAT, {"role": "human", "content": "Hi"}]}, "an unknown role"),
    ],
)
def test_what_was_dropped_is_refused(branches, request_, what):
    assert any("dropped" in code for code in codes(wb.render(request_, BRANCHES, adapt=False)))
    with pytest.raises(wb.WorkbenchError, match=f"has no way to write.*{what}"):
        wb.render(request_, branches.source, adapt=False)


def test_only_refuses_only_what_was_named(rendered):
    mended = wb.fix(BRANCHES, only=["dropped-tools"]).source
    assert rendered(mended, CHAT, tools=[tool("get_tide")]) is None
    assert rendered(mended, calling({})) == rendered(BRANCHES, calling({}))


def test_mends_can_be_made_one_at_a_time(rendered):
    source = BRANCHES
    for word in ("dropped-tools", "developer-role", "empty-mask", "content-parts", "default"):
        source = wb.fix(source, only=word).source
    shaped = [{"role": "developer", "content": [text("Be brief.")]}, user("A")]
    assert (
        rendered(source, shaped)
        == "<|system|>\nBe brief.<|end|>\n<|user|>\nA<|end|>\n<|assistant|>\n"
    )
    assert source.count("Respell the messages") == 1


def test_fixing_twice_changes_nothing(branches):
    again = wb.fix(branches.source)
    assert (again.source, again.edits, again.fixed) == (branches.source, [], [])


def test_the_edits_are_ranges_of_the_original(branches):
    source = BRANCHES
    for edit in reversed(branches.edits):
        assert BRANCHES[edit.start : edit.end] == edit.old
        source = source[: edit.start] + edit.new + source[edit.end :]
    assert source == branches.source
    assert len(branches.to_dataframe()) == len(branches.edits)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.text("ab\n", max_size=8), st.data())
def test_successive_changes_add_up(original, data):
    log = EditLog("default", original.replace("\n", "\r\n"))
    current = original
    for _ in range(4):
        start, end = sorted(data.draw(st.integers(0, len(current))) for _ in range(2))
        changes = [Splice(start, end, data.draw(st.text("ac", max_size=3)))]
        log.add(changes, "a mend", "")
        current = applied(current, changes)
    assert log.source() == current.replace("\n", "\r\n")


@pytest.mark.parametrize(
    "source", [RAW_TEXT, "{% for m in messages %}\n{{ m.content }}{% endfor %}Go: \n"]
)
def test_whitespace_no_longer_depends_on_the_settings(rendered, source):
    mended = wb.fix(source, only=["renderer-dependent"]).source
    for trim, lstrip, keep in product([False, True], repeat=3):
        jinja = Environment(trim_blocks=trim, lstrip_blocks=lstrip, keep_trailing_newline=keep)
        prompt = jinja.from_string(mended).render(messages=CHAT, add_generation_prompt=True)
        assert prompt == rendered(source, CHAT)


@pytest.mark.parametrize(
    "arguments",
    [
        "{{ call.function.arguments | tojson(ensure_ascii=True) }}",
        "{{ call.function.arguments | tojson | e }}",
        "{{ '' | safe + call.function.arguments | tojson }}",
    ],
)
def test_escaping_goes_on_request(rendered, arguments):
    source = with_calls(arguments)
    assert '{"port": "<Île>"}' not in rendered(source, calling({"port": "<Île>"}))
    mended = wb.fix(source, only=["escaped-json"]).source
    assert '{"port": "<Île>"}' in rendered(mended, calling({"port": "<Île>"}))


def test_a_doubled_bos_goes_on_request():
    template = wb.Template.load(EXAMPLES / "double_bos.jinja")
    assert "Give a model" in wb.fix(template, only=["double-bos"]).proof.notes[0]
    template = template.with_tokens({"bos_token": "<|im_start|>"})
    unasked = wb.fix(template)
    assert "bos_token" in unasked.source
    assert "--only double-bos" in only(unasked.left, "double-bos").reason
    mended = wb.fix(template, only=["double-bos"]).source
    assert mended == template.source.replace("{{- bos_token -}}\n", "")


@pytest.mark.parametrize(
    ("start", "adds_bos", "mended_start"),
    [
        ("{{ bos_token }}<s>", False, "<s>"),
        ("{{ bos_token }}", False, "<s>"),
        ("{{ bos_token }}", True, ""),
        ("{{ bos_token }}{{ bos_token }}", True, "<s>"),
    ],
)
def test_one_bos_goes_and_no_more(rendered, tmp_path, start, adds_bos, mended_start):
    path = tmp_path / "tokenizer_config.json"
    path.write_text(json.dumps({"chat_template": start + SHARED_LINE, "add_bos_token": adds_bos}))
    fix = wb.fix(path, only=["double-bos"])
    assert rendered(fix.source, CHAT) == mended_start + rendered(SHARED_LINE, CHAT)
    assert any("add_special_tokens" in note for note in fix.proof.notes) == adds_bos
    (mended, *_) = fix.save(tmp_path / "mended.json")
    assert wb.fix(mended, only=["double-bos"]).edits == []


@pytest.mark.parametrize(
    ("answer", "opening"),
    [
        (
            "{% if loop.last and not add_generation_prompt %}{{ m.reasoning_content }}"
            "{{ m.content }}<|return|>{% else %}{{ m.content }}<|end|>{% endif %}",
            "",
        ),
        (
            "{% if loop.last and m.reasoning_content %}<think>{{ m.reasoning_content }}{% endif %}"
            "</think>{{ m.content }}<|end|>",
            "{{ '<think>' if enable_thinking | default(true) else '</think>' }}",
        ),
    ],
)
def test_no_prefix_break_is_left(rendered, answer, opening):
    source = (
        "{% for m in messages %}<|{{ m.role }}|>{% if m.role == 'assistant' %}"
        + answer
        + "{% else %}{{ m.content }}<|end|>{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>" + opening + "{% endif %}"
    )
    fix = wb.fix(source, only=["prefix-break"])
    assert (codes(fix.fixed), fix.left) == (["prefix-break"], [])
    chat = [user("6 × 7?"), {**assistant("42."), "reasoning_content": "Hm."}, user("And half?")]
    answered = rendered(source, chat[:2], add_generation_prompt=False)
    assert rendered(fix.source, chat).startswith(answered)


def test_history_is_kept_on_request(rendered):
    path = EXAMPLES / "broken_prefix.jinja"
    chat = [user("6 × 7?"), assistant("<think>Hm.</think>42."), user("And half?")]
    assert "Hm." not in rendered(wb.fix(path).source, chat)
    fix = wb.fix(path, only=["prefix-break"])
    answered = rendered(path.read_text(), chat[:2], add_generation_prompt=False)
    assert rendered(fix.source, chat).startswith(answered)
    assert fix.proof.changed > 0


def test_a_template_that_cannot_be_tried_gives_that_as_the_reason():
    fix = wb.fix("{% for m in messages %}{{ m.role }}: {{ m.text }}{% endfor %}")
    assert {found.reason for found in fix.left} == {fix.proof.notes[0]}


def test_the_date_is_fixed_on_request(rendered):
    source = "{{ strftime_now('%d %b %Y') }}" + SHARED_LINE
    assert "--only date-dependent" in only(wb.fix(source).left, "date-dependent").reason
    with clock_stopped_at(datetime(2025, 3, 4)):
        mended = wb.fix(source, only=["date-dependent"]).source
    assert rendered(mended, CHAT).startswith("04 Mar 2025<|user|>")


def test_an_edit_that_changes_a_prompt_is_not_offered(monkeypatch):
    class Careless(Whitespace):
        def proposals(self, trial):
            for proposal in super().proposals(trial):
                proposal.changes.append(Splice(0, 0, "{{ 'x' if messages | length > 6 }}"))
                yield proposal

    monkeypatch.setattr(catalogue, "MENDS", (Careless,))
    fix = wb.fix(RAW_TEXT)
    assert (fix.source, fix.edits) == (RAW_TEXT, [])
    assert "failed the proof" in only(fix.left, "renderer-dependent").reason


def test_an_edit_that_breaks_minijinja_is_not_offered(monkeypatch):
    class OnlyInPython(Whitespace):
        def proposals(self, trial):
            for proposal in super().proposals(trial):
                proposal.changes.append(Splice(0, 0, "{{ '%s' % '' }}"))
                yield proposal

    monkeypatch.setattr(catalogue, "MENDS", (OnlyInPython,))
    assert "In minijinja" in only(wb.fix(RAW_TEXT).left, "renderer-dependent").reason


def test_your_own_requests_can_stop_an_edit(rendered):
    source = "{{ tools[0].function.name if style == 'terse' }}" + SHARED_LINE
    mine = {"messages": CHAT, "tools": [tool("ping")], "chat_template_kwargs": {"style": "terse"}}
    unproved = wb.fix(source, only=["dropped-tools"])
    assert [branch.kind for branch in unproved.proof.unreached] == ["inline if"]
    fix = wb.fix(source, only=["dropped-tools"], requests=[mine])
    assert fix.proof.own == 1
    assert rendered(fix.source, **mine) == rendered(source, **mine)
    assert codes(fix.left) == ["dropped-tools"]


def test_the_proof_counts_each_conversation_once(branches):
    proof = branches.proof
    counts = [proof.unchanged, proof.accepted, proof.refused, proof.changed, proof.failing]
    assert sum(counts) == proof.conversations > 100
    assert "not a theorem" in proof.summary


@pytest.mark.parametrize(
    "source",
    ["{% if %}", "{{ messages.x.y }}", "{% for m in messages %}{{ 'x' * 10**10 }}{% endfor %}"],
)
def test_a_broken_template_is_left_as_it_is(source):
    fix = wb.fix(source)
    assert (fix.source, fix.proof.conversations) == (source, 0)
    assert codes(fix.left, "error")
