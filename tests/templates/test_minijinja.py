"""Rendering in minijinja, as Rust servers set it up."""

import pytest

import workbench as wb
from tests.templates.samples import CHATML
from workbench.core.errors import RenderError, RenderLimitError, TemplateRefusal
from workbench.templates.portability.in_minijinja import ROUTERS, TGI, render_request

HELLO = [{"role": "user", "content": 'Hi %} "there" \\ \x01 é 🌊\n'}]
TOOL = {"type": "function", "function": {"name": "f", "description": "a < b", "strict": None}}


@pytest.mark.parametrize("setup", [ROUTERS, TGI])
def test_a_portable_template_renders_as_in_transformers(setup):
    assert render_request(CHATML, HELLO, setup=setup) == wb.render(HELLO, CHATML).text


def test_values_have_none_of_pythons_methods():
    with pytest.raises(RenderError, match="no method named copy") as caught:
        render_request("\n\n{{ messages[0].copy() }}", HELLO)
    assert caught.value.line == 3


def test_only_the_routers_trim_blocks_and_keep_html_in_json():
    source = "{% if tools %}\n{{ tools[0].function.description | tojson }}{% endif %}"
    request = {"messages": HELLO, "tools": [TOOL]}
    assert render_request(source, request) == '"a < b"'
    assert render_request(source, request, setup=TGI) == '\n"a \\u003c b"'


def test_only_tgi_takes_generation_tags_and_only_in_one_spelling():
    plain = "{% generation %}a{% endgeneration %}"
    assert render_request(plain, HELLO, setup=TGI) == "a"
    for source, setup in ((plain, ROUTERS), (plain.replace("{% ", "{%- "), TGI)):
        with pytest.raises(RenderError, match="unknown statement generation"):
            render_request(source, HELLO, setup=setup)


def test_a_refusal_and_an_endless_loop_are_told_from_other_failures():
    with pytest.raises(TemplateRefusal, match="No"):
        render_request("{{ raise_exception('No') }}", HELLO)
    loops = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}"
    with pytest.raises(RenderLimitError):
        render_request(loops, HELLO)
