"""Tokenizers and processors that override `apply_chat_template`. Their own output is the oracle."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import transformers

import workbench as wb
from tests.generation.tiny import tiny_pipeline
from tests.models import tide_tokenizer
from tests.models.folders import CHATML, edit_json, model_folder, write_json
from tests.support import assistant, user
from workbench.cli import main
from workbench.core.isolation import Workers
from workbench.generation.model_cache import load_assets
from workbench.tracing.run import prepare

pytestmark = pytest.mark.model

TEMPLATE = "{{ declarations if declarations else tools | tojson if tools }}\n" + CHATML
TOOLS = [
    {"type": "function", "function": {"name": name, "description": f"Call {name} now."}}
    for name in ("get_wind", "get_tide")
]
CHAT = [user("When is high tide?"), assistant("At six."), user("And the user?")]
REQUEST = {"messages": CHAT, "tools": TOOLS}
KINDS = ["TypedTools", "EditsMessages", "EditsText", "WritesText", "SpellsControlTokens"]


@pytest.fixture(scope="module")
def plain_folder(tmp_path_factory):
    return model_folder(tmp_path_factory.mktemp("plain"), TEMPLATE)


@pytest.fixture(scope="module")
def remote_folder(tmp_path_factory, plain_folder):
    return with_code(plain_folder, tmp_path_factory.mktemp("remote"), "TypedTools")


def with_code(plain_folder, folder, kind):
    shutil.copytree(plain_folder, folder, dirs_exist_ok=True)
    shutil.copy(tide_tokenizer.__file__, folder)
    classes = {"AutoTokenizer": [None, f"tide_tokenizer.{kind}"]}
    edit_json(folder / "tokenizer_config.json", auto_map=classes)
    return folder


def tokenizer_of(folder, kind):
    return getattr(tide_tokenizer, kind).from_pretrained(folder)


def expected(tokenizer, **options):
    messages = json.loads(json.dumps(CHAT))
    return tokenizer.apply_chat_template(
        messages, tools=TOOLS, add_generation_prompt=True, **options
    )


def texts_by_path(prompt):
    return {span.path: prompt.text[span.start : span.end] for span in prompt.spans}


def code_finding(record):
    (finding,) = [finding for finding in record.findings if finding.code == "tokenizer-code"]
    return finding


@pytest.mark.parametrize("kind", KINDS)
def test_text_ids_and_origins_are_the_codes(plain_folder, kind):
    tokenizer = tokenizer_of(plain_folder, kind)
    prompt = wb.render(REQUEST, tokenizer)
    assert prompt.text == expected(tokenizer, tokenize=False)
    assert wb.tokenize(prompt, tokenizer).ids == expected(tokenizer)["input_ids"]
    bounds = [bound for span in prompt.spans for bound in (span.start, span.end)]
    assert bounds[1:-1:2] == bounds[2::2] and (bounds[0], bounds[-1]) == (0, len(prompt.text))
    texts = texts_by_path(prompt)
    assert texts["messages[0].content"] == "When is high tide?"
    assert texts["messages[2].content"] == "And the user?"
    if kind != "EditsMessages":
        ((start, end),) = prompt.assistant_spans
        assert prompt.text[start:end].endswith("At six.<|end|>")
    assert CHAT[0] == user("When is high tide?")


def test_tools_in_a_new_variable_keep_their_paths(plain_folder):
    tokenizer = tokenizer_of(plain_folder, "TypedTools")
    prompt = wb.render(REQUEST, tokenizer)
    texts = texts_by_path(prompt)
    assert texts["tools[0].function.name"] == "get_wind"
    assert texts["tools[1].function.description"] == "Call get_tide now."
    assert [finding.code for finding in prompt.findings] == ["tokenizer-code"]
    message = code_finding(prompt).message
    assert "It reorders the tools and sets the template's declarations." in message
    assert wb.tokenize(prompt, tokenizer).counts["tools"] == prompt.text.index("\n<|start|>")
    assert wb.render(CHAT, tokenizer).findings == []


def test_what_the_code_drops_is_not_laid_to_the_template(plain_folder):
    prompt = wb.render(CHAT, tokenizer_of(plain_folder, "EditsMessages"))
    (dropped,) = [finding for finding in prompt.findings if finding.severity != "info"]
    assert (dropped.path, dropped.blame) == ("messages[1]", "tokenizer")
    assert prompt.span_at(prompt.text.index("Be brief")).path is None


def test_the_model_is_fed_the_real_prompt(plain_folder):
    tokenizer = tokenizer_of(plain_folder, "TypedTools")
    model = tiny_pipeline(["<|start|>"], initializer_range=0.2).model
    inputs = expected(tokenizer, return_tensors="pt")
    output = model.generate(**inputs, max_new_tokens=4, do_sample=False)[0].tolist()
    request = {**REQUEST, "max_tokens": 4, "temperature": 0}
    trace = wb.trace(request, wb.Pipeline(model, "cpu", tokenizer=tokenizer))
    assert trace.tokens.ids + trace.generation.token_ids == output


def test_a_processor_that_hands_over_to_its_tokenizer(plain_folder):
    class Processor(transformers.LlavaProcessor):
        def apply_chat_template(self, conversation, **options):
            return self.tokenizer.apply_chat_template(conversation, **options)

    tokenizer = tokenizer_of(plain_folder, "TypedTools")
    prompt = wb.render(REQUEST, Processor(transformers.CLIPImageProcessor(), tokenizer))
    assert prompt.text == expected(tokenizer, tokenize=False)
    assert "reorders the tools" in code_finding(prompt).message


def test_remote_code_runs_only_if_trusted(remote_folder, plain_folder, tmp_path, capsys):
    real = expected(tokenizer_of(plain_folder, "TypedTools"), tokenize=False)
    assert wb.render(REQUEST, remote_folder, trust_remote_code=True).text == real
    difference = wb.diff(REQUEST, remote_folder, plain_folder, trust_remote_code=True)
    assert difference.left.text == real != difference.right.text
    write_json(tmp_path / "request.json", REQUEST)
    command = ["render", str(tmp_path / "request.json"), "--model", str(remote_folder), "--json"]
    assert main([*command, "--trust-remote-code"]) == 0
    assert json.loads(capsys.readouterr().out)["text"] == real

    untrusted = wb.trace(REQUEST, remote_folder, generate=False)
    assert untrusted.prompt.text == difference.right.text
    finding = code_finding(untrusted)
    assert finding.severity == "warning" and "tide_tokenizer.py overrides" in finding.message
    assert "tokenizer-code" in [finding.code for finding in wb.lint(remote_folder)]


def test_another_template_goes_through_the_code_too(remote_folder):
    assets = load_assets(remote_folder, trust_remote_code=True)
    prompt = prepare(REQUEST, assets, template="{{ declarations }}{{ messages[0].content }}").prompt
    assert prompt.text.endswith("type get_wind = ()When is high tide?")


def test_code_with_no_template(plain_folder, tmp_path):
    folder = with_code(plain_folder, tmp_path, "WritesText")
    (folder / "chat_template.jinja").unlink()
    with pytest.raises(wb.WorkbenchError, match="own Python code builds its prompts"):
        wb.render(CHAT, folder)
    pipeline = wb.Pipeline(folder, trust_remote_code=True, lazy=True)
    trace = wb.trace(REQUEST, pipeline, generate=False)
    assert trace.tokens.ids == expected(tokenizer_of(folder, "WritesText"))["input_ids"]
    warnings = [finding for finding in trace.findings if finding.severity != "info"]
    assert [(finding.code, finding.blame) for finding in warnings] == [
        ("dropped-tools", "tokenizer")
    ]
    assert [finding.code for finding in wb.lint(pipeline.template)] == ["tokenizer-code"]


def test_an_error_in_the_code_is_a_finding(plain_folder):
    nameless = {"messages": CHAT, "tools": [{"type": "function", "function": {"name": "f"}}]}
    assets = load_assets(tokenizer_of(plain_folder, "TypedTools"))
    assert "raised KeyError" in prepare(nameless, assets).failure.message


def test_an_audit_in_workers_takes_a_class_from_a_notebook(plain_folder):
    class Local(tide_tokenizer.TypedTools):
        pass

    tokenizer = Local.from_pretrained(plain_folder)
    rows = [{"messages": CHAT[:2], "tools": TOOLS}]
    with ThreadPoolExecutor(1) as executor:
        report = wb.audit(rows, tokenizer, scheduler=executor)
    assert (report.clean_rows, [cause.code for cause in report.findings]) == (1, ["tokenizer-code"])
    assert (
        report.trace(1).tokens.ids
        == (tokenizer.apply_chat_template(CHAT[:2], tools=TOOLS)["input_ids"])
    )


@pytest.mark.slow
def test_a_worker_process_loads_the_code_and_returns_its_ids(plain_folder, tmp_path):
    folder = with_code(plain_folder, tmp_path, "SpellsControlTokens")
    workers = Workers()
    try:
        prepared = prepare(REQUEST, load_assets(folder, trust_remote_code=True), runner=workers)
    finally:
        workers.close()
    assert prepared.inputs.ids == expected(tokenizer_of(folder, "SpellsControlTokens"))["input_ids"]
