"""The generated shortcuts give the same source map as the general code."""

import pytest

import workbench as wb
from tests.support import assistant, call, text, user
from tests.templates.oracle import TOKENS
from workbench.core import limits
from workbench.templates.engine import shortcuts
from workbench.templates.engine.program import compiled

CHATS = [
    [user(" a\n"), assistant("b"), user(""), assistant("d")],
    [user([text("a")]), assistant("", tool_calls=[call("f", {"n": 1})])],
]


def outcomes(source):
    compiled.cache_clear()
    results = []
    for messages in CHATS:
        try:
            prompt = wb.render({"messages": messages, "chat_template_kwargs": TOKENS}, source)
            results.append((prompt.text, prompt.spans, prompt.assistant_spans))
        except wb.WorkbenchError as error:
            results.append((error.code, error.line))
    compiled.cache_clear()
    return results


def assert_same_without_shortcuts(source, monkeypatch):
    fast = outcomes(source)
    monkeypatch.setattr(shortcuts, "MOST_TERMS", 0)
    monkeypatch.setattr(shortcuts, "field_lookup", lambda variable, key: "")
    monkeypatch.setattr(shortcuts, "loop_lookup", lambda variable, attribute: "")
    assert outcomes(source) == fast


@pytest.mark.parametrize(
    "body",
    [
        "{{ '<' + m.role + '>\n\n' + m['content'] | trim + '' }}",
        "{{ m.content + eos_token }}{{ bos_token }}{{ other_token }}",
        "{% set turn = '<' + m.role + '>' + m.content %}{{ bos_token + turn }}{{ turn }}",
        "{{ loop.index + 1 }}{{ m.missing }}{{ '<' + (m.content | safe) }}",
        "{{ messages[0].role + m.role }}{{ 'a\nb\nc\nd\ne\nf' }}",
        "{% generation %}{{ m.content + '!' }}{% endgeneration %}{{ m.content }}",
    ],
)
def test_on_small_templates(body, monkeypatch):
    assert_same_without_shortcuts("{% for m in messages %}" + body + "{% endfor %}", monkeypatch)


@pytest.mark.slow
def test_on_real_templates(corpus_file, monkeypatch):
    assert_same_without_shortcuts(corpus_file.read_text(), monkeypatch)


def test_text_that_a_loop_writes_by_itself_has_a_limit(monkeypatch):
    monkeypatch.setattr(limits, "RENDER_CHARS", 2_000_000)
    source = "{% for index in range(99999) %}" + "x" * 100 + "{% endfor %}"
    with pytest.raises(wb.WorkbenchError, match="text past the limit"):
        wb.render([user("a")], source, adapt=False)
