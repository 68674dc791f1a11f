"""A format that was only inferred works wherever a shipped one does."""

import json

import openai
import pytest
from playwright.sync_api import expect

import workbench as wb
from tests.browsing import choose, download, open_record, open_tab, press, upload
from tests.servers import api_server, workbench_process
from tests.support import SMOL, calls_of, codes, problems, tool, user
from tests.tracing.scripted import ScriptedBackend, byte_assets
from workbench.server.services import Services
from workbench.server.settings import Settings
from workbench.tracing.run import complete, prepare
from workbench.widgets import ParserWidget

TEMPLATE = """{% if tools %}<|im_start|>system
{{ tools | tojson }}<|im_end|>
{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content %}<muse>{{ m.reasoning_content }}</muse>{% endif %}{{ m.content or "" }}
{%- for c in m.tool_calls or [] %}<errand to="{{ c.function.name }}">{{ c.function.arguments | tojson }}</errand>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
CHUNKS = ["<mu", "se>Hm.</muse>Wait.<err", 'and to="tide">{"port"', ': "Brest"}</err', "and>"]
TOOLS = [tool("tide", port={"enum": ["Brest"]})]
CALLS = [("tide", {"port": "Brest"})]
REQUEST = {"messages": [user("When is high tide?")], "tools": TOOLS}


@pytest.fixture
def template_file(tmp_path):
    path = tmp_path / "errand.jinja"
    path.write_text(TEMPLATE)
    return path


def test_a_trace_parses_with_it_and_keeps_it(tmp_path):
    assert wb.find_format(TEMPLATE).is_inferred
    prepared = prepare(REQUEST, byte_assets(), template=TEMPLATE)
    complete(prepared, ScriptedBackend([CHUNKS])).to_trace().save(tmp_path / "trace.json")
    parse = wb.Trace.load(tmp_path / "trace.json").parse
    assert (parse.message.reasoning, parse.message.content) == ("Hm.", "Wait.")
    assert calls_of(parse.message) == CALLS
    assert parse.findings == []
    assert calls_of(wb.parse(CHUNKS, parse.to_toml()).message) == CALLS


def test_the_stepper_shows_its_states_and_its_sample():
    found = wb.find_format(TEMPLATE)
    parse = wb.parse(CHUNKS, found)
    assert parse.steps[1].held == "<err"
    assert {step.state_after for step in parse.steps} <= found.diagram.states.keys()

    shown = ParserWidget(found).record
    assert shown.text == found.sample
    assert len(shown.steps) > 10
    assert shown.message.tool_calls
    assert shown.findings == []


def test_a_notebook_displays_it():
    html = wb.find_format(TEMPLATE)._repr_html_()
    assert "<iframe" in html
    assert "No parser of vLLM reads" in html


def test_its_faults_are_found_as_a_shipped_formats_are():
    found = wb.find_format(TEMPLATE)
    whole = "".join(CHUNKS)
    assert problems(wb.parse(whole.partition("Brest")[0], found)) == ["truncated-call"]
    assert problems(wb.parse("<muse>Hm.", found)) == ["unclosed-reasoning"]
    assert problems(wb.parse("Six.</errand>", found)) == ["marker-leak"]
    assert codes(wb.parse(whole)) == ["no-format"]


@pytest.mark.model
def test_an_audit_reads_outputs_with_it(tokenizer):
    whole = "".join(CHUNKS)
    rows = [{"output": text, "tools": TOOLS} for text in (whole, whole.replace("tide", "wind"))]
    audit = wb.audit(rows, tokenizer, template=TEMPLATE)
    assert [(cause.code, list(cause.examples)) for cause in audit.findings] == [("unknown-tool", [2])]  # fmt: skip
    assert calls_of(audit.trace(1).message) == CALLS


@pytest.mark.model
def test_the_endpoint_forces_and_streams_a_call_in_it(template_file, tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_DATA_DIR", str(tmp_path))
    services = Services(Settings(model=SMOL, template=str(template_file)))
    try:
        with api_server(services) as url:
            client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
            choice = {"type": "function", "function": {"name": "tide"}}
            options = {"model": SMOL, "tool_choice": choice, "max_tokens": 40, "temperature": 0}
            events = client.chat.completions.create(**REQUEST, **options, stream=True)
            deltas = [event.choices[0].delta for event in events if event.choices]
    finally:
        services.workers.close()
    functions = [call.function for delta in deltas for call in delta.tool_calls or []]
    arguments = "".join(function.arguments or "" for function in functions)
    assert [(functions[0].name, json.loads(arguments))] == CALLS
    assert not any(delta.content for delta in deltas)


@pytest.mark.browser
def test_its_page_shows_the_proof_and_gives_the_file(page, tmp_path):
    found = wb.find_format(
        TEMPLATE.replace("muse>", "img src=x onerror=window.pwned=1>"), response_template=True
    )
    open_record(page, found, tmp_path / "format.html")
    expect(page.get_by_label("Sample", exact=True)).to_contain_text(found.sample)
    expect(page.get_by_label("Round trip")).to_contain_text("several calls")
    expect(page.get_by_label("Server flags")).to_contain_text("No parser of vLLM reads")
    expect(page.get_by_role("button", name="Step through the sample")).to_have_count(0)
    page.locator(".wb-state", has_text="text: json").click()
    expect(page.locator(".wb-edge.wb-open")).to_contain_text(["call_end"])
    assert download(page, "Download the TOML", tmp_path).read_text() == found.to_toml()
    saved = download(page, "Download the response template", tmp_path)
    assert json.loads(saved.read_text()) == found.response_template


@pytest.mark.browser
@pytest.mark.model
def test_the_app_finds_it_and_steps_with_it(page, app, template_file):
    page.goto(app)
    open_tab(page, "Template")
    press(page, "Find the format")
    expect(page.get_by_label("Server flags")).to_contain_text("--tool-call-parser hermes")
    expect(page.get_by_label("Response template", exact=True)).to_contain_text("start_anchor")
    upload(page, "Open a template", template_file)
    expect(page.locator("#template-chip")).to_contain_text("errand.jinja")
    press(page, "Find the format")
    expect(page.locator("#template-report")).to_contain_text("inferred from the template")
    press(page, "Step through the sample")
    view = page.locator("#parser-view")
    expect(view.locator(".wb-message .wb-name")).to_have_text("get_tide")

    # In the Parser tab, the button keeps the user's own output.
    choose(page, "Format", "detect")
    page.get_by_label("Model output: text").fill(json.dumps(CHUNKS))
    expect(view).to_contain_text("no known format")
    press(page, "Find the format")
    expect(view.locator(".wb-message .wb-name")).to_have_text("tide")
    page.reload()
    expect(page.locator("#parser-report")).to_contain_text("inferred from the template")


@pytest.mark.browser
def test_the_parsers_own_app_finds_it_from_a_file(page, template_file, tmp_path):
    plain = tmp_path / "plain.jinja"
    plain.write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    with workbench_process("--parser-only") as url:
        page.goto(url)
        upload(page, "Find a template's format", plain)
        expect(page.locator("#parser-status")).to_contain_text("neither calls nor reasoning")
        upload(page, "Find a template's format", template_file)
        expect(page.locator("#parser-view .wb-message .wb-name")).to_have_text("get_tide")
        expect(page.locator("#parser-report")).to_contain_text("errand.jinja")
