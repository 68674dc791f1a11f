"""Templates and files on which any quadratic step would take many minutes."""

import gzip
import random
import struct
import time

import pytest

import workbench as wb
from tests.support import assistant, tool, user
from workbench.auditing.sources import numbered_rows
from workbench.core import limits
from workbench.core.errors import RenderError, RenderLimitError
from workbench.templates.engine.program import compiled

pytestmark = pytest.mark.slow

LOOP = "{% for m in messages %}BEFORE{{ m.content }}{% endfor %}"
PLAIN = LOOP.replace("BEFORE", "")
SLOW = "{% for i in range(300) %}{% for j in range(100) %}{% endfor %}{% endfor %}" + PLAIN
TURNS = [user("Hi"), assistant("Hello")]


@pytest.fixture(autouse=True)
def no_hang():
    start = time.process_time()
    yield
    assert time.process_time() - start < 30


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages[0].content }}" * 40_000,
        "\n" * 900_000 + "{{ 1 }}",
        "{{ '" + "\\n" * 400_000 + "' }}",
    ],
    ids=["expressions", "lines", "escapes"],
)
def test_too_many_tokens_are_refused(source, monkeypatch):
    monkeypatch.setattr(limits, "TEMPLATE_TOKENS", 5000)
    with pytest.raises(RenderLimitError, match="5,000 Jinja tokens"):
        wb.render(TURNS, wb.Template(source))


def test_many_branches_over_many_variables_are_refused():
    variables = "".join(f"{{% set name{number} = 1 %}}" for number in range(1100))
    with pytest.raises(RenderLimitError, match="1,100 `if`s and 1,100 variables"):
        compiled(variables + "{% if 1 %}{% endif %}" * 1100)


def test_deep_nesting_is_refused():
    with pytest.raises(RenderLimitError, match="nesting"):
        wb.render(TURNS, "{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}")


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [("COMPILE_SECONDS", 0, "to compile"), ("COMPILED_CHARS", 100, "characters of code")],
)
def test_compiling_has_a_budget(monkeypatch, name, value, words):
    monkeypatch.setattr(limits, name, value)
    with pytest.raises(RenderLimitError, match=words):
        compiled(PLAIN + name)


def test_real_templates_are_far_below_the_limits_on_compiling(corpus, monkeypatch):
    monkeypatch.setattr(limits, "TEMPLATE_TOKENS", limits.TEMPLATE_TOKENS // 5)
    monkeypatch.setattr(limits, "COMPILED_CHARS", limits.COMPILED_CHARS // 5)
    monkeypatch.setattr(limits, "TEMPLATE_BRANCHING", limits.TEMPLATE_BRANCHING // 5)
    largest = max(corpus.rglob("*.jinja"), key=lambda file: file.stat().st_size)
    assert compiled(largest.read_text() + "{# Not yet cached. #}").size_chars


def test_the_caches_let_go_of_programs_past_their_size(monkeypatch):
    template = wb.Template(PLAIN + "first")
    wb.render(TURNS, template)
    first = template.program(tools=False)
    assert template.program(tools=False) is first
    monkeypatch.setattr(limits, "CACHED_TEMPLATE_CHARS", 1)
    compiled(PLAIN + "second")
    assert template.program(tools=False) is not first


def test_a_probe_has_one_budget_for_all_its_renders(monkeypatch):
    monkeypatch.setattr(limits, "PROBE_SECONDS", 0.02)
    assert wb.render(TURNS, SLOW, adapt=False).text == "HiHello"
    with pytest.raises(RenderLimitError, match="in all"):
        _ = wb.Template(SLOW + "probed").capabilities


def test_a_lint_has_one_budget_for_all_its_templates(monkeypatch):
    monkeypatch.setattr(limits, "PROBE_SECONDS", 0.02)
    template = wb.Template({f"name{number}": f"{SLOW}{number}" for number in range(10_000)})
    errors = [finding for finding in wb.lint(template) if finding.severity == "error"]
    assert 1 <= len(errors) <= 2
    assert "in all" in errors[0].message


@pytest.mark.parametrize(
    "source",
    [
        PLAIN + "{% if false %}{% raw %}" + "{#" * 200_000 + "{% endraw %}{% endif %}",
        PLAIN + "{% if false %}{% raw %}" + "{{" * 200_000 + "{% endraw %}{% endif %}",
        LOOP.replace("BEFORE", "{{ ' ' * 500000 }}x"),
        LOOP.replace("BEFORE", "<{{ 'think' * 200000 }}"),
    ],
    ids=["comment openings", "tag openings", "spaces in a header", "an unclosed marker"],
)
def test_checks_search_a_template_and_its_text_once(source):
    prompt = wb.render({"messages": TURNS, "tools": [tool("tide")]}, source, adapt=False)
    assert "dropped-tools" in [finding.code for finding in prompt.findings]
    assert prompt.assistant_spans


def test_unclosed_escapes_are_searched_once():
    with pytest.raises(RenderError, match="not valid Jinja"):
        compiled("{{ '" + ("\\N{" + "a" * 18) * 45_000 + "' }}")


@pytest.mark.parametrize("opening", ["", "[", "[{", "{\n", '["'])
def test_datasets_are_read_once(tmp_path, opening):
    chance = random.Random(opening)
    runs = [unit * 20_000 for unit in ("[", "{", "]", '\\"', " ", ",", "\\", "a", "\r")]
    chance.shuffle(runs)
    text = opening + "".join(runs) + " " * 2_000_000
    path = tmp_path / "rows.jsonl.gz"
    path.write_bytes(gzip.compress(text.encode(), 1))
    assert list(numbered_rows(path))


def gguf(key, value):
    return b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, len(key)) + key + value


def test_a_gguf_array_of_endless_empty_strings_is_refused(tmp_path):
    path = tmp_path / "zeros.gguf"
    with path.open("wb") as file:
        file.write(gguf(b"tokenizer.ggml.tokens", struct.pack("<IIQ", 9, 8, 2**60)))
        file.truncate(64 * limits.MB)
    with pytest.raises(wb.WorkbenchError, match="limit of 4,000,000 values"):
        wb.Template.load(path)
