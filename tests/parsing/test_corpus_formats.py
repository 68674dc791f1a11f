"""The formats of real templates."""

import pytest

import workbench as wb
from tests.parsing.round_trip import CALLS, TOOLS, assert_reads_back
from tests.support import calls_of, codes, tool, user
from tests.tracing.scripted import ScriptedBackend, byte_assets
from workbench.parsing.formats.inference.examine import examine
from workbench.parsing.formats.inference.outline import Outline
from workbench.parsing.formats.inference.samples import SampleWriter, with_needed_variables
from workbench.parsing.formats.load import load_format
from workbench.tracing.run import complete, prepare

pytestmark = pytest.mark.slow

SHIPPED = {
    "apertus": ["Apertus-8B-Instruct"],
    "cohere": ["Command-R7B-tool_use"],
    "deepseek_v32": ["DeepSeek-V3.2-llamacpp"],
    "gigachat3": ["GigaChat3"],
    "deepseek_v3": ["DeepSeek-V3-trl"],
    "deepseek_v31": ["DeepSeek-V3.1"],
    "gemma4": ["Gemma-4", "DiffusionGemma"],
    "glm45": ["GLM-4-MoE", "GLM-4.6-llamacpp", "GLM-4.7-Flash"],
    "harmony": ["gpt-oss", "gpt-oss-trl-training"],
    "hermes": [
        "Bielik-11B-v3.0",
        "Granite-4.0",
        "Granite-4.1",
        "MiMo-VL",
        "Reka-Edge",
        "Hermes-2-Pro-and-3-tool_use",
        "QwQ-32B",
        "Qwen2.5",
        "Qwen3",
        "Qwen3-2025-05",
        "Qwen3-Instruct-2507",
        "Qwen3-VL",
        "Qwen3-trl-training",
    ],
    "kimi_k2": ["Kimi-K2-2025-07", "Kimi-K2.5"],
    "llama3_json": ["Llama-3.1-and-3.3", "Llama-3.2", "Llama-4-axolotl"],
    "minimax_m2": ["MiniMax-M2"],
    "mistral": [
        "Mistral-7B-Instruct-v0.3",
        "Mistral-Nemo",
        "Mistral-Small-3.2-llamacpp",
        "Devstral-Small-2507-unsloth",
        "Ministral-3-Reasoning",
    ],
    "pythonic": ["LFM2.5-230M"],
    "qwen3_coder": [
        "Nemotron-3-Nano",
        "Nemotron-3-Ultra",
        "Qwen3-Coder",
        "Qwen3.5-nothink",
        "Qwen3.5-think",
        "Nemotron-3-Super",
        "Qwen3-Coder-30B-minja",
        "Qwen3.6",
        "Step-3.5-Flash",
    ],
    "seed_oss": ["Seed-OSS"],
}
INFERRED = [
    "Command-R-plus-tool_use",
    "FireFunction-v2",
    "Functionary-v3.1",
    "Functionary-v3.2",
    "Nemotron-Nano-v2",
    "Solar-Open-100B",
]
# They describe calls, or have code for them that does not run under transformers.
MENTIONED = {
    "DeepSeek-R1-Distill-2025-01": "deepseek_v3",
    "DeepSeek-R1-Distill-Qwen-7B": "deepseek_v3",
    "Granite-3.1": "granite",
    "Granite-3.3": "granite",
    "Kimi-K2-Instruct-llamacpp": "kimi_k2",
    "Kimi-K2-Thinking-llamacpp": "kimi_k2",
    "LFM2": "pythonic",
    "SmolLM3-3B": "hermes",
}
FAULTY = {"LFM2.5-230M": ["quotes"]}  # It puts strings between quotes without escaping them.
NAMES = {stem: name for name, stems in SHIPPED.items() for stem in stems}
NAMES |= dict.fromkeys(INFERRED, "inferred")


def failed(proof):
    return [part.name for part in proof if part.status == "failed"]


def test_each_template_that_writes_calls_round_trips_or_lint_says_why(corpus_file):
    stem = corpus_file.stem
    found = wb.find_format(corpus_file)
    if stem not in NAMES:
        assert getattr(found, "name", "think") == MENTIONED.get(stem, "think")
        return
    assert (found.name, found.is_inferred) == (NAMES[stem], stem in INFERRED)
    assert failed(found.proof) == FAULTY.get(stem, [])
    unreadable = [each for each in wb.lint(corpus_file) if each.code == "unreadable-call"]
    assert len(unreadable) == len(FAULTY.get(stem, []))


@pytest.mark.parametrize("stem", sorted(NAMES.keys() - FAULTY.keys()))
def test_calls_that_were_no_part_of_the_proof_are_read_too(corpus, stem):
    (corpus_file,) = corpus.rglob(f"{stem}.jinja")
    writer = SampleWriter(with_needed_variables(wb.Template.load(corpus_file).program(tools=True)))
    outline = Outline.of(writer)
    for calls in (CALLS[:2], CALLS[:1]):
        sample = outline.output_of(writer.write(calls))
        if sample is not None:
            break
    for found in (wb.find_format(corpus_file), examine(writer.program, uses_shipped=False).format):
        parse = wb.parse(sample.text, found, tools=TOOLS, thinking=sample.thinking)
        reasoning = (parse.message.reasoning or "").strip()
        assert_reads_back(found, sample.text, calls, "", reasoning, thinking=sample.thinking)


def test_inference_alone_reads_every_template_that_writes_calls(corpus):
    for path in corpus.rglob("*.jinja"):
        if path.stem in NAMES:
            examined = examine(wb.Template.load(path).program(tools=True), uses_shipped=False)
            assert examined.is_inferred, path.stem
            assert failed(examined.proof) == FAULTY.get(path.stem, []), path.stem


def test_a_trace_reads_the_calls_of_a_template_that_only_lists_tools(corpus):
    request = {"messages": [user("When?")], "tools": [tool("tide", port="string")]}
    prepared = prepare(request, byte_assets(), template=wb.Template.load(corpus / "LFM2.jinja"))
    output = ['<|tool_call_start|>[tide(port="Brest")]<|tool_call_end|>']
    trace = complete(prepared, ScriptedBackend([output])).to_trace()
    assert calls_of(trace.parse.message) == [("tide", {"port": "Brest"})]
    assert "no-format" not in codes(trace)


@pytest.mark.parametrize(
    ("stem", "start"),
    [
        ("Mistral-Nemo", '[TOOL_CALLS][{"name": "{name}", "arguments": '),
        ("Mistral-Small-3.2-llamacpp", "[TOOL_CALLS]{name}[CALL_ID]{id}[ARGS]"),
        ("Ministral-3-Reasoning", "[TOOL_CALLS]{name}[ARGS]"),
    ],
)
def test_each_mistral_is_forced_into_its_own_syntax(corpus, stem, start):
    (corpus_file,) = corpus.rglob(f"{stem}.jinja")
    writing = load_format(wb.find_format(corpus_file)).writing
    assert writing.before + writing.begin == start
