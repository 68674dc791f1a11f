"""The engine: transformers' bytes, the origin of each character, and the limits."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.support import assistant, call, tool, user
from tests.templates.oracle import TOKENS, assert_covered, masked, text_from, transformers_render
from workbench.core import limits
from workbench.templates.engine.budget import RenderBudget

CONTENT = "messages[0].content"
EXPRESSIONS = [
    ("c[1:4]", "ide"),
    ("c.strip('T ')", "ide, high"),
    ("c.split(', ')[1]", "high "),
    ("c.rsplit(None, 1)[0]", "Tide,"),
    ("c.replace('high', 'LOW')", "Tide,  "),
    ("c | replace(', ', '-')", "Tidehigh "),
    ("c | upper", "TIDE, HIGH "),
    ("c | title", "Tide, High "),
    ("c.capitalize()", "Tide, high "),
    ("c | trim", "Tide, high"),
    ("c[::-1]", " hgih ,ediT"),
    ("'<' ~ c ~ '>'", "Tide, high "),
    ("'-'.join(c.split())", "Tide,high"),
    ("[c, 'x', 1] | join('+')", "Tide, high "),
    ("'{} {{}} {x!s:>3}'.format(c, x=1)", "Tide, high "),
    ("'%s=%d%%' % (c, 2)", "Tide, high "),
    ("'%(a)s' | format(a=c)", "Tide, high "),
    ("c | tojson", "Tide, high "),
    ("{'k': [c]} | tojson(indent=2)", "Tide, high "),
    ("[c]", "Tide, high "),
    ("c | safe", "Tide, high "),
    ("('a\\n' ~ c) | indent(2)", "Tide, high "),
    ("c | center(15)", "Tide, high "),
    ("c | list | first", "T"),
    ("c * 2", "Tide, high " * 2),
    ("c.partition(',')[2]", " high "),
    ("c | default('x')", "Tide, high "),
    ("c.splitlines()[0]", "Tide, high "),
    ("c | string | e", "Tide, high "),
    ("'<' + (c | safe)", "Tide, high "),
    ("messages | map(attribute='content') | join", "Tide, high "),
    ("c | truncate(100)", "Tide, high "),
]


def expression(code):
    return f"{{% set c = messages[0].content %}}[{{{{ {code} }}}}]"


@pytest.mark.parametrize(("code", "from_field"), EXPRESSIONS)
def test_request_text_keeps_its_path(code, from_field):
    prompt = wb.render([user("Tide, high ")], expression(code), adapt=False)
    assert text_from(prompt, CONTENT) == from_field
    assert_covered(prompt)


@given(st.text(st.sampled_from("ab ,\n\t\"'\\<é🌊ßİ\u2028"), max_size=12))
def test_every_expression_gives_transformers_bytes(content):
    for code, _ in EXPRESSIONS:
        try:
            prompt = wb.render([user(content)], expression(code), adapt=False)
            assert_covered(prompt)
        except wb.WorkbenchError:
            prompt = None
        assert (prompt and prompt.text) == transformers_render(expression(code), [user(content)])


@pytest.mark.parametrize(
    "source",
    [
        "{% for m in messages %}\n  {% if m.content %}\n{{ m.content }}\n  {% endif %}\n{% endfor %}\n",
        "{{ messages[0] | tojson }}{{ messages[1] | tojson(sort_keys=true, ensure_ascii=true, indent=1) }}{{ {1: none, 'a': (1.5,), 'b': []} | tojson }}",
        "{{ messages }}{{ (1,) }}{{ messages[0].items() }}{{ messages[0] | dictsort }}{{ none }}{{ missing }}",
        "{% filter upper %}a{{ messages[0].content }}{% endfilter %}{% set b | trim %} x {% endset %}{{ b }}",
        "{% macro m() %}({{ caller() }}){% endmacro %}{% call m() %}{{ messages[0].content }}{% endcall %}",
        "{% for x in [[1, [2]], 3] recursive %}{{ loop(x) if x is iterable else x }}{% else %}none{% endfor %}",
        "{% for a, b in [(1, 2)] if a %}{{ a + b }}{% break %}{% endfor %}{% set x, y = 1, 2 %}{{ x ** y * 3 % 2 }}",
        "{% autoescape true %}{{ messages[0].content ~ '<' }}{{ '<' | safe }}{% endautoescape %}{% raw %}{{ x }}{% endraw %}",
        "{{ 'a' 'b\\u00e9\\x41' }}{{ messages[0].content._pieces is defined }}{{ messages[0]._path is defined }}",
        "{{ ''.__class__.__mro__ }}",
        "{{ messages.append(1) }}",
        "{{ messages[0].update({}) }}",
        "{{ '{0.__class__.__mro__}'.format(messages[0].content) }}",
        "{{ (messages[0].content | attr('_pieces'))[0] }}",
        "{{ namespace(_x=1) }}",
        "{{ dict.mro() }}",
        "{{ lipsum.__globals__.keys() }}",
        "{% include 'other' %}",
    ],
)
def test_same_result_or_same_refusal_as_transformers(source):
    messages = [
        user("潮 <é>"),
        assistant(None, reasoning="r", tool_calls=[call("f", {"n": 1, "x": None})]),
    ]
    try:
        ours = wb.render(messages, source, adapt=False).text
    except wb.WorkbenchError:
        ours = None
    assert ours == transformers_render(source, messages)


def test_every_literal_character_has_its_line_and_column():
    source = "{% macro m(x) %}<{{ x }}>{% endmacro %}\r\nab\n  {{- 'c\\nd' + m(messages[0].content) }} 🌊{{ 'e\nf' }}"
    prompt = wb.render([user("U")], source)
    lines = source.replace("\r", "").split("\n")
    found = [(prompt.text[span.start : span.end], span.line, span.column) for span in prompt.spans]
    assert found == [
        ("ab", 2, 1),
        ("c\n", 3, 8),
        ("d", 3, 11),
        ("<", 1, 17),
        ("U", 1, 21),
        (">", 1, 25),
        (" 🌊", 3, 41),
        ("e\n", 3, 47),
        ("f", 4, 1),
    ]
    assert lines[2][46] == "e"


def test_json_goes_down_to_the_leaf_and_keys_and_numbers_have_paths():
    source = "{{ tools | tojson }}{% for k, v in messages[1].tool_calls[0].function.arguments.items() %}{{ k }}={{ v }}{% endfor %}"
    prompt = wb.render(
        {
            "messages": [user("u"), assistant("", tool_calls=[call("f", {"days": 3})])],
            "tools": [tool("f", days="integer")],
        },
        source,
    )
    assert text_from(prompt, "tools[0].function.description") == "Look it up."
    assert text_from(prompt, "messages[1].tool_calls[0].function.arguments") == "days"
    assert text_from(prompt, "messages[1].tool_calls[0].function.arguments.days") == "3"


def test_lines_and_branches_that_ran():
    prompt = wb.render(
        [user("u")], "{% if tools %}\na\n{% elif messages %}\nb\n{% else %}\nc\n{% endif %}"
    )
    assert prompt.lines_run == [1, 3, 4]
    assert [(branch.kind, branch.ran) for branch in prompt.branches] == [
        ("if", False),
        ("elif", True),
        ("else", False),
    ]


def test_an_error_names_the_line_and_the_message():
    with pytest.raises(
        wb.WorkbenchError, match=r"line 2, while rendering messages\[1\].*not \"int\""
    ) as caught:
        wb.render(
            [user("a"), user("b")],
            "{% for m in messages %}\n{{ m.content + (1 if loop.last else '') }}{% endfor %}",
        )
    assert caught.value.line == 2
    assert caught.value.path == "messages[1]"


def test_generation_tags_are_exact_inside_macros():
    source = "{% macro t(m) %}<{{ m.role }}>{% if m.role == 'assistant' %}{% generation %}{{ m.content }}!{% endgeneration %}{% endif %}{% endmacro %}{% for m in messages %}{{ t(m) | trim }}{% endfor %}"
    prompt = wb.render([user("u"), assistant("a"), user("v"), assistant("b")], source)
    assert masked(prompt) == ["a!", "b!"]
    assert prompt.mask_method == "generation tags"


@pytest.mark.parametrize(
    "source",
    [
        "{% set ns = namespace(out='') %}{% for m in messages %}{% set ns.out = ns.out + '<|' + m.role + '|>' + m.content + '<|end|>\n' %}{% endfor %}{{ ns.out }}",
        "{% for i in range(messages | length) %}<|{{ messages[i].role }}|>{{ messages[i].content }}<|end|>\n{% endfor %}",
        "{% for m in messages %}{{ '<|end|>' if not loop.first }}<|{{ m.role }}|>{{ m.content }}{% endfor %}<|end|>",
    ],
)
def test_masks_are_inferred_however_the_template_walks_the_messages(source):
    request = {
        "messages": [user("u"), assistant("a"), user("v"), assistant("b")],
        "add_generation_prompt": False,
    }
    assert masked(
        wb.render(request, source + "{{ '<|assistant|>' if add_generation_prompt }}")
    ) == [
        "a<|end|>",
        "b<|end|>",
    ]


@pytest.mark.parametrize(
    "source",
    [
        "{% for m in messages %}{{ m.content }}!{% endfor %}",
        "{% for m in messages %}{{ m.content | trim }}!{% endfor %}",
    ],
)
def test_continuing_the_final_message(source):
    messages = [user("u"), assistant("It is ")]
    prompt = wb.render(
        {"messages": messages, "continue_final_message": True, "chat_template_kwargs": TOKENS},
        source,
    )
    assert prompt.text == transformers_render(source, messages, continue_final_message=True)
    assert_covered(prompt)


DOUBLING = "{% set n = namespace(s=START) %}{% for i in range(100) %}{% set n.s = STEP %}{% endfor %}{{ n.s }}"


@pytest.mark.parametrize(
    "source",
    [
        "{{ 'a' * 10**10 }}",
        "{{ [1] * 10**10 }}",
        "{{ 9 ** (9 ** 9) }}",
        "{% autoescape 9 ** (9 ** 9) %}{% endautoescape %}",
        "{{ 'a'.center(10**10) }}",
        "{{ 'a' | center(10**10) }}",
        "{{ '{:>9999999999}'.format(1) }}",
        "{{ '%9999999999d' % 1 }}",
        "{{ '%*d' % (10**10, 1) }}",
        "{{ [1] | tojson(indent=10**10) }}",
        "{{ 'a\nb' | indent(10**10) }}",
        "{{ ('a' * 10**6).replace('a', 'b' * 10**6) }}",
        "{{ ('a' * 10**6).join(['x'] * 10**5) }}",
        "{{ [1] | batch(10**10, 0) | list }}",
        "{{ lipsum(10**9) }}",
        "{{ range(10**9) | list }}",
        "{{ 'a'.encode().zfill(10**10) }}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
        "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}",
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{% set r = range(99999) %}{% for a in r %}{% for b in r if false %}{% endfor %}{% endfor %}",
        *(
            DOUBLING.replace("START", start).replace("STEP", step)
            for start, step in [
                ("'ab'", "n.s + n.s"),
                ("'ab'", "n.s ~ n.s"),
                ("[1]", "[n.s, n.s]"),
                ("[1]", "n.s + n.s"),
                ("3", "n.s * n.s"),
                ("1", "namespace(a=n.s, b=n.s)"),
            ]
        ),
    ],
)
def test_runaway_templates_are_refused(source, monkeypatch):
    monkeypatch.setattr(limits, "RENDER_SECONDS", 0.2)
    monkeypatch.setattr(limits, "RENDER_ITEMS", 100_000)
    with pytest.raises(wb.WorkbenchError, match=r"was stopped.*(limit|Range too big)"):
        wb.render([user("u")], source)


def test_waiting_does_not_count_against_the_time_limit(monkeypatch):
    monkeypatch.setattr(limits, "RENDER_SECONDS", 0.02)
    budget = RenderBudget(0)
    time.sleep(0.03)
    budget.tick()
    assert budget.deadline > time.monotonic() - 0.02
