"""`fix(pretty=True)` lays a template out, and changes nothing that it writes."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.templates.samples import CHATML
from workbench.cli import main
from workbench.core.errors import WorkbenchError
from workbench.protocol.read import as_request
from workbench.templates.conversations import conversations
from workbench.templates.engine.program import compiled
from workbench.templates.portability.in_minijinja import ROUTERS, TGI, render_request
from workbench.templates.prober import stand_in_tokens
from workbench.templates.render import chat_for
from workbench.templates.repair.edits import applied
from workbench.templates.repair.mends.pretty import layout_changes
from workbench.templates.repair.outline import SourceOutline
from workbench.templates.repair.removal import without_generation_tags

pytestmark = pytest.mark.slow

CHAT = {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Ho"}]}
SETUPS = (ROUTERS, ROUTERS._replace(trims_blocks=False))


def laid_out(source):
    return applied(source, layout_changes(SourceOutline(source)))


def or_none(render, *arguments):
    try:
        return render(*arguments)
    except WorkbenchError:
        return None


def renders(source, request):
    """The prompt in our engine and in minijinja, each with and without `trim_blocks`."""
    tokens = stand_in_tokens(compiled(source))
    chat = chat_for(as_request(request), wb.Template(source, special_tokens=tokens))
    ours = [or_none(chat.render, compiled(source, trim)) for trim in (True, False)]
    texts = [rendering and (rendering.text, rendering.generated) for rendering in ours]
    untagged = re.sub(r"(\{%[-+]?\s*(?:end)?)generation", r"\1with", source)
    return texts + [or_none(render_request, untagged, request, tokens, setup) for setup in SETUPS]


def test_one_line_becomes_many_and_nothing_else_is_mended():
    fix = wb.fix(CHATML, pretty=True)
    assert fix.source.split("\n") == [
        "{%- for m in messages %}",
        "    {{- '<|im_start|>' }}",
        "    {{- m.role + '\\n' + m.content }}",
        "    {{- '<|im_end|>' }}",
        "{%- endfor %}",
        "{{- '<|im_start|>assistant\\n' if add_generation_prompt }}",
    ]
    assert fix.proof.unchanged + fix.proof.failing == fix.proof.conversations
    assert wb.fix(fix.source, pretty=True).edits == []


def test_with_other_mends_it_keeps_the_spelling_of_tags_that_tgi_deletes(tmp_path):
    (tmp_path / "t.jinja").write_text(CHATML)
    output = tmp_path / "out.jinja"
    flags = ["--pretty", "--only", "default", "--output", str(output)]
    assert main(["fix", str(tmp_path / "t.jinja"), *flags]) == 0
    source = output.read_text()
    expected = wb.render(CHAT, CHATML).text
    assert wb.render(CHAT, source).mask_method == "generation tags"
    assert render_request(source, CHAT, setup=TGI) == expected
    assert render_request(without_generation_tags(source), CHAT) == expected
    assert max(line.count("{%") for line in source.split("\n")) == 1
    assert wb.fix(source, "default", pretty=True).edits == []


def test_whitespace_that_depends_on_the_settings_is_left_and_the_proof_says_so():
    source = "{% for m in messages %}\n{{ m.content }}{% endfor %}"
    assert "trim_blocks" in wb.fix(source, pretty=True).proof.notes[0]
    settled = wb.fix(source, "renderer-dependent", pretty=True)
    assert settled.proof.notes == []
    assert "\n    {{- m.content }}\n" in settled.source


TEXTS = st.text(alphabet=" \n\t'\\a\u2028é}", max_size=4)
SIGNS = st.sampled_from(["", "", "-", "+"])


@st.composite
def bodies(draw, depth=2):
    def tag(words):
        return f"{{%{draw(SIGNS)} {words} {draw(SIGNS)}%}}"

    pieces = []
    for kind in draw(st.lists(st.integers(0, 7 if depth else 3), max_size=4)):
        simple = ["{{'a\nb'}}", "{{- 1 -}}", "{# c #}", "{% raw %} {{ r }}\n{% endraw %}"]
        if kind < 4:
            pieces.append(simple[kind])
        elif kind == 4:
            pieces.append("{% generation %}" + draw(bodies(depth - 1)) + "{% endgeneration %}")
        elif kind == 5:
            pieces.append(tag("set x") + draw(bodies(depth - 1)) + tag("endset") + "{{ x }}")
        else:
            first, second = draw(bodies(depth - 1)), draw(bodies(depth - 1))
            pieces.append(tag(f"if {kind % 2}") + first + tag("else") + second + tag("endif"))
    return draw(TEXTS) + "".join(piece + draw(TEXTS) for piece in pieces)


@given(bodies())
def test_any_mix_of_text_and_tags_renders_the_same_and_is_laid_out_once(source):
    pretty = laid_out(source)
    assert renders(pretty, CHAT) == renders(source, CHAT)
    assert laid_out(pretty) == pretty


def test_no_render_of_a_real_template_changes(corpus_file):
    program = compiled(corpus_file.read_text("utf-8"))
    pretty = laid_out(program.source)
    assert laid_out(pretty) == pretty
    is_crowded = program.source.count("{%") > len(program.lines)  # Compiling all would take long.
    for conversation in conversations(program, with_tools=True) if is_crowded else ():
        request = conversation.request
        assert renders(pretty, request) == renders(program.source, request), conversation.title
