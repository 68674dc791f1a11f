"""The flags that `workbench format` gives, tried on the servers' own parsers."""

import argparse
import shlex

import pytest

import workbench as wb
from tests.parsing.named_outputs import gist
from tests.parsing.test_serving import NEW_MODEL, SAMPLE_CALL, SAMPLE_TOOLS, THOUGHT
from tests.peers.servers import PEER_PYTHON
from workbench.parsing.formats.inference.examine import examine
from workbench.parsing.formats.load import load_format
from workbench.parsing.serving.answers import ServedAnswers
from workbench.parsing.serving.flags import confirmed_flags
from workbench.parsing.serving.theirs import ParserPair, ServedOutput, read_with_theirs

pytestmark = pytest.mark.peers

# SGLang leaves the opening marker in the reasoning: Cohere's, and any that follows whitespace.
LEAKS_MARKER = {"Command-R7B-tool_use", "GLM-4-MoE", "GLM-4.6-llamacpp", "Reka-Edge"}
NO_STREAM = "sends nothing to a request that streams"


def pair_in(server):
    """The parsers that a server's command line would select."""
    flags = argparse.ArgumentParser()
    flags.add_argument("--enable-auto-tool-choice", action="store_true")
    flags.add_argument("--tool-call-parser", default="")
    flags.add_argument("--reasoning-parser", default="")
    given = flags.parse_args(shlex.split(server.flags))
    if server.server == "vllm":
        assert given.enable_auto_tool_choice == bool(given.tool_call_parser)
    return ParserPair(server.server, given.tool_call_parser, given.reasoning_parser)


def readings(process, pair, output, *, streams=True):
    """What the parsers make of an output, whole and streamed."""
    for is_whole in (True, False) if streams else (True,):
        outcome = read_with_theirs(process, pair, output, is_whole=is_whole)
        assert outcome.raised is None
        yield gist(outcome.message)


def test_the_flags_make_their_parsers_read_the_sample(peer_parsers, corpus_file):
    found = wb.find_format(corpus_file)
    if found is None:
        return
    has_call = "get_tide" in found.sample
    has_thought = THOUGHT in found.sample
    assert has_call or has_thought
    output = ServedOutput(found.sample, SAMPLE_TOOLS, thinking=has_thought or None)
    for server in found.servers:
        pair = pair_in(server)
        assert bool(pair.tool_parser) == (has_call and "calls" not in server.unread)
        if not server.flags:
            continue
        streams = NO_STREAM not in server.note
        for reasoning, _, calls in readings(peer_parsers, pair, output, streams=streams):
            if pair.tool_parser:
                assert calls == [SAMPLE_CALL], pair
            if has_thought and pair.reasoning_parser:
                leaks = server.server == "sglang" and corpus_file.stem in LEAKS_MARKER
                assert reasoning.endswith(THOUGHT) if leaks else reasoning == THOUGHT, pair


def test_running_all_their_parsers_gives_the_flags_that_we_expect(peer_parsers, corpus_file):
    """This also proves each claim that no parser reads a model."""
    found = wb.find_format(corpus_file)
    if found is None:
        return
    program = wb.Template.load(corpus_file).program(tools=True)
    answers = ServedAnswers(program, examine(program)).all
    confirmed = confirmed_flags(peer_parsers, load_format(found), answers)
    for expected, server in zip(found.servers, confirmed, strict=True):
        assert server.is_confirmed
        assert (server.flags, server.unread) == (expected.flags, expected.unread)
    vllm = confirmed[0]
    wrong = [part for part in vllm.misread if "the sample" in part or "thinking" in part]
    assert wrong == (["the sample (streamed)"] if NO_STREAM in vllm.note else [])


def test_vllms_generic_parser_reads_what_no_other_does(peer_parsers, corpus):
    tried = 0
    for path in [NEW_MODEL, *corpus.rglob("*.jinja")]:
        found = wb.find_format(path)
        if found is None or "calls" not in found.servers[0].unread:
            continue
        assert "generic parser hf" in found.servers[0].note
        written = wb.find_format(path, response_template=True).response_template
        pair = ParserPair("vllm", "hf", "hf" if "reasoning_content" in written["fields"] else "")
        output = ServedOutput(found.sample, SAMPLE_TOOLS, response_template=written)
        for _, content, calls in readings(peer_parsers, pair, output):
            assert (content, calls) == ("", [SAMPLE_CALL]), path.stem
        tried += 1
    assert tried > 1


def test_the_command_confirms_with_the_interpreter_that_it_is_given(run):
    shown = run("format", str(NEW_MODEL), "--python", str(PEER_PYTHON), "--json")
    vllm, sglang = shown.json["servers"]
    assert vllm["is_confirmed"] and sglang["is_confirmed"]
    assert vllm["unread"] == sglang["unread"] == ["calls"]
    assert vllm["reasoning_parser"] and sglang["reasoning_parser"]
