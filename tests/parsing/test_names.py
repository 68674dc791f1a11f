"""vLLM's and SGLang's parser names as formats. tests/peers compares them with the originals."""

import pickle
import subprocess
import sys
from itertools import product

import pytest

import workbench as wb
from tests.parsing.named_outputs import (
    CALLS,
    CONTENT,
    REASONING,
    SPELLINGS,
    TOOLS,
    WRITERS,
    answer_for,
    answer_in,
    calls_for,
    gist,
)
from tests.support import ROOT
from workbench.core.errors import FormatError
from workbench.parsing.formats.load import as_argument, load_format, shipped
from workbench.parsing.formats.names import file_data, format_names, pair_format
from workbench.parsing.formats.registry import REGISTRIES
from workbench.protocol.response import assemble

MORE = sorted(path.stem for path in (ROOT / "workbench/parsing/formats/more").glob("*.toml"))


def read(text, name, *, size=None, thinking=None):
    parser = wb.StreamParser(name, tools=TOOLS, thinking=thinking)
    size = size or len(text)
    chunks = [text[start : start + size] for start in range(0, len(text), size)]
    deltas = [delta for chunk in chunks for delta in parser.feed(chunk)]
    return gist(assemble([*deltas, *parser.finish()]))


@pytest.mark.slow
@pytest.mark.parametrize("server", REGISTRIES)
def test_each_tool_parsers_name_reads_its_calls(server):
    for name in REGISTRIES[server].tools:
        text = calls_for(server, name)
        assert read(text, name) == ("", "", CALLS), name
        assert read(text, f"{server}:{name}") == ("", "", CALLS), name


@pytest.mark.slow
@pytest.mark.parametrize("server", REGISTRIES)
def test_each_reasoning_parsers_name_reads_its_reasoning(server):
    for name, entry in REGISTRIES[server].reasoning.items():
        text = answer_for(server, name)
        expected = (REASONING, CONTENT, []) if entry.format else ("", text, [])
        assert read(text, f"{server}:+{name}") == expected, name
        assert read(text, name) == expected, name


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(set(MORE) & set(WRITERS)))
def test_a_format_reads_alike_however_it_is_cut_and_finds_no_fault(name):
    calls = [*CALLS, ("get_wind", {})]
    text = WRITERS[name](calls[:1] if name == "gigachat3" else calls)
    syntax = load_format(name).syntax
    if syntax is not None and syntax.reasoning is not None:
        text = answer_in(name).replace(CONTENT, "" if name == "xlam" else CONTENT) + text
    result = wb.parse(text, name, tools=TOOLS)
    assert result.findings == []
    assert gist(result.message)[2] == (calls[:1] if name == "gigachat3" else calls)
    for size in (1, 2, 3, 7):
        assert read(text, name, size=size) == gist(result.message)


@pytest.mark.parametrize(("write", "names"), SPELLINGS)
def test_other_spellings(write, names):
    for name in names.split():
        assert read(write(CALLS[:1]), name, size=3) == ("", "", CALLS[:1])


@pytest.mark.slow
@pytest.mark.parametrize("server", REGISTRIES)
def test_any_calls_go_with_any_think_markers(server):
    registry = REGISTRIES[server]

    def one_of_each(entries):
        named = {entry.format: name for name, entry in entries.items() if entry.format}
        return [name for family, name in named.items() if file_data(family)["version"] == 2]

    pairs = list(product(one_of_each(registry.tools), one_of_each(registry.reasoning)))
    for tools, reasoning in pairs:
        markers = file_data(registry.reasoning[reasoning].format)["reasoning"]
        text = markers["open"] + REASONING + markers["close"] + calls_for(server, tools)
        spec = pair_format(server, tools, reasoning)
        assert read(text, spec) == (REASONING, "", CALLS), (tools, reasoning)


def test_every_file_is_reached_by_its_own_name():
    assert set(MORE) <= set(format_names())
    assert [file_data(name)["name"] for name in MORE] == MORE
    assert not set(MORE) & set(shipped())


def test_a_shipped_name_keeps_its_meaning():
    assert load_format("deepseek_v3") is shipped()["deepseek_v3"]
    assert load_format("vllm:+deepseek_v3").syntax.calls is None


def test_a_server_before_the_name_means_that_parser_alone():
    text = answer_in("think") + WRITERS["hermes"](CALLS)
    assert read(text, "qwen3_json") == (REASONING, CONTENT, CALLS)
    assert read(text, "vllm:qwen3_json") == ("", answer_in("think"), CALLS)
    assert read(text, "vllm:qwen3_json+qwen3") == (REASONING, CONTENT, CALLS)
    assert read(text, "vllm:+qwen3") == (REASONING, CONTENT + WRITERS["hermes"](CALLS), [])


def test_a_reasoning_parser_says_where_reasoning_starts_and_ends():
    call = WRITERS["hermes"](CALLS)
    assert read("So.</think>Six.", "deepseek_r1") == ("So.", "Six.", [])
    assert read("Six.", "deepseek_r1", thinking=False) == ("", "Six.", [])
    assert read("Six.", "vllm:+ripple") == ("", "Six.", [])
    assert read("So." + call, "vllm:hermes+qwen3") == ("So.", "", CALLS)
    assert read("So." + call, "vllm:hermes+deepseek_r1") == ("So." + call, "", [])


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("hf", "needs the model's template"),
        ("response_template", "needs the model's template"),
        ("vllm:hf+hf", "needs the model's template"),
        ("sglang:+response_template", "needs the model's template"),
        ("vllm:", "needs a parser's name"),
        ("vllm:qwen3", r"follows a plus: vllm:\+qwen3"),
        ("vllm:hermes+qwen", "vLLM has no reasoning parser 'qwen'. Did you mean 'qwen3'"),
        ("sglang:deepseek_v32", "Did you mean 'deepseekv32'"),
        ("vllm:hermes+openai_gptoss", "can't be combined"),
        ("deepseek_v322", "Did you mean 'deepseek_v32'"),
    ],
)
def test_a_name_that_gives_no_format_says_why(name, words):
    with pytest.raises(FormatError, match=words):
        wb.parse("Six.", name)


@pytest.mark.parametrize("name", ["zaya_xml", "sglang:mistral+qwen3", "gpt-oss"])
def test_a_named_format_can_be_written_out_and_passed_on(name):
    spec = load_format(name)
    assert spec.name == name
    assert as_argument(spec) == name
    assert load_format(spec.source).states == spec.states
    assert pickle.loads(pickle.dumps(spec)).states == spec.states


def test_an_edited_copy_is_not_taken_for_the_name():
    edited = load_format("zaya").source.replace("zyphra", "harbour")
    assert as_argument(load_format(edited)) == edited


def test_a_name_says_which_of_their_parsers_to_compare_with():
    assert load_format("zaya_xml").peers == {
        "vllm": "zaya_xml+zaya",
        "sglang": "zyphra_xml+deepseek-r1",
    }
    assert load_format("ergo").peers == {"sglang": "ergo+ergo"}


@pytest.mark.slow
def test_a_shipped_format_loads_no_other():
    code = (
        "import sys, workbench as wb; wb.parse('Six.', 'hermes');"
        "print('workbench.parsing.formats.registry' in sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout == "False\n"
