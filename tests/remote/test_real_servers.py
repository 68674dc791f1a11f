"""llama.cpp, vLLM's front end and `transformers serve`: live, and from what they once answered."""

import doctest
from functools import partial

import pytest

import workbench as wb
from tests.peers.servers import vllm_front_end
from tests.remote.captures import recording, replaying
from tests.remote.stand_ins import forward, vllm_with_weights
from tests.support import (
    GRANITE,
    ROOT,
    SMOL,
    assistant,
    calls_of,
    codes,
    only,
    problems,
    tool,
    user,
)
from tests.test_manual import LENIENT, blocks
from workbench.generation.model_cache import load_assets
from workbench.views.terminal import as_text

pytestmark = pytest.mark.model

SOURCES = ["captured", pytest.param("live", marks=pytest.mark.peers)]
TIDE = tool("tide", port="string")
ASKING = {
    "messages": [user("When is high tide in Brest?")],
    "tools": [TIDE],
    "temperature": 0,
    "max_tokens": 40,
}
CALL = '<tool_call>\n{"name": "tide", "arguments": {"port": "Brest"}}\n</tool_call>'
END = 100257


def served(request, name, fixture, answer_of):
    if request.param == "captured":
        return replaying(name)
    return recording(name, answer_of(request.getfixturevalue(fixture)))


def forwarding(url):
    return partial(forward, url)


@pytest.fixture(scope="module", params=SOURCES)
def llama(request):
    with served(request, "llama-cpp", "llama_cpp", forwarding) as url:
        yield url


def writing_the_call(url):
    return vllm_with_weights(url, [*load_assets(GRANITE).vocabulary.encode(CALL)[0], END])


@pytest.fixture(scope="module", params=SOURCES)
def vllm(request):
    with served(request, "vllm", "vllm_render", writing_the_call) as url:
        yield url


@pytest.fixture(scope="module")
def vllm_render_with_wrong_parser():
    with vllm_front_end("--enable-auto-tool-choice", "--tool-call-parser", "granite") as url:
        yield url


@pytest.fixture(scope="module", params=SOURCES)
def vllm_with_wrong_parser(request):
    fixture = "vllm_render_with_wrong_parser"
    with served(request, "vllm-wrong-parser", fixture, writing_the_call) as url:
        yield url


@pytest.fixture(scope="module", params=SOURCES)
def transformers(request):
    with served(request, "transformers", "transformers_serve", forwarding) as url:
        yield url


def reference_ids(request):
    return wb.tokenize(wb.render(request, GRANITE), GRANITE).ids


def with_function(**function):
    return {**ASKING, "tools": [{"type": "function", "function": function}]}


def test_llama_cpp_shows_its_ids_and_the_raw_call(llama, tmp_path):
    trace = wb.trace(ASKING, GRANITE, url=llama)
    server = trace.server
    assert (server.engine, server.is_same_prompt, trace.model) == (
        "llama.cpp",
        True,
        "granite.gguf",
    )
    assert server.prompt_text == trace.prompt.text
    assert server.prompt_ids == reference_ids(ASKING)
    assert server.raw_output == trace.generation.text == CALL
    assert server.output_ids == [*wb.tokenize(CALL, GRANITE).ids, END]
    assert server.sources == {
        "prompt_text": "POST /apply-template",
        "prompt_ids": "POST /tokenize",
        "raw_output": "logprobs in the answer",
    }
    assert server.second_request is None
    assert calls_of(trace.response.choices[0].message) == [("tide", {"port": "Brest"})]
    assert (trace.parse.format, trace.parse.served.changes, trace.findings) == ("hermes", [], [])
    trace.save(tmp_path / "trace.json")
    assert wb.Trace.load(tmp_path / "trace.json") == trace


def test_a_streamed_call_takes_a_second_request_which_is_marked(llama):
    deltas = []
    trace = wb.trace(ASKING | {"stream": True}, GRANITE, url=llama, on_delta=deltas.append)
    assert len(deltas) > 3
    assert trace.server.raw_output == CALL
    assert trace.server.second_request.is_same_output
    assert "second, unstreamed request" in trace.server.sources["raw_output"]
    assert set(codes(trace)) - {"buffered-stream"} == {"second-request"}


def test_without_a_reference_the_servers_own_template_gives_every_view(llama):
    trace = wb.trace(ASKING, url=llama)
    ours = wb.trace(ASKING, GRANITE, generate=False)
    assert trace.server.reference is None
    assert (trace.prompt.text, trace.prompt.spans) == (ours.prompt.text, ours.prompt.spans)
    for name in ("ids", "pieces", "offsets", "lines", "paths"):
        assert getattr(trace.tokens, name) == getattr(ours.tokens, name)
    assert (trace.parse.format, trace.generation.text, trace.findings) == ("hermes", CALL, [])


@pytest.mark.parametrize("stream", [False, True])
def test_characters_of_several_tokens_are_whole_in_the_raw_output(llama, stream):
    request = {"messages": [user("Name one.")], "temperature": 0, "grammar": 'root ::= "🦀 crab"'}
    trace = wb.trace(request | {"stream": stream}, GRANITE, url=llama)
    assert trace.server.raw_output == trace.response.choices[0].message.content == "🦀 crab"
    assert trace.server.output_ids is None  # llama.cpp lists only a character's last token.
    assert set(problems(trace)) <= {"buffered-stream"}


@pytest.mark.parametrize(
    ("stop", "stream", "content", "raw"),
    [
        (" three", False, "One two", "One two"),
        ("ree fo", True, "One two th", "One two th"),
        ("ree fo", False, "One two th", None),  # It lists neither token that the stop touches.
    ],
)
def test_a_stop_string_gives_no_wrong_raw_output(llama, stop, stream, content, raw):
    request = {"messages": [user("Repeat exactly: one two three four five")], "temperature": 0}
    trace = wb.trace(request | {"stop": stop, "stream": stream}, GRANITE, url=llama)
    assert trace.generation.text == trace.response.choices[0].message.content == content
    assert (trace.server.raw_output, trace.generation.is_reassembled) == (raw, raw is None)
    assert set(problems(trace)) <= {"buffered-stream"}


@pytest.mark.parametrize(
    ("sent", "path", "words"),
    [
        (with_function(**TIDE["function"], strict=True), "tools[0].function.strict", "drops"),
        (with_function(**dict(reversed(TIDE["function"].items()))), "tools[0].function", "order"),
        ({"messages": [user("Name a harbour."), assistant("Bre")]}, "messages[1]", "prefill"),
    ],
    ids=["strict", "key order", "prefill"],
)
def test_what_llama_cpp_changes_in_a_request_is_named(llama, sent, path, words):
    for result in (wb.diff(sent, GRANITE, llama), wb.diff(sent, llama, GRANITE)):
        (finding,) = result.findings
        assert (finding.code, finding.path, finding.blame) == ("changed-request", path, "server")
        assert words in finding.message
        assert result.changes


def test_a_changed_line_of_the_template_is_named(llama):
    source = wb.Template.load(GRANITE).source
    line = source[: source.index("'<|start_of_role|>assistant<|end_of_role|>'")].count("\n") + 1
    edited = source.replace("'<|start_of_role|>assistant<|", "'<|start_of_role|>model<|")
    for model in (None, GRANITE):
        finding = only(wb.diff(ASKING, edited, llama, model=model), "other-template")
        assert finding.line == line
        assert f"(line {line} of its template)" in finding.message


def test_another_model_is_one_cause(llama):
    result = wb.diff({"messages": ASKING["messages"]}, SMOL, llama)
    (finding,) = result.findings
    assert (finding.code, finding.severity, finding.blame) == ("other-tokenizer", "error", "server")
    assert f"runs another model than {SMOL}, under the name 'granite.gguf'" in finding.message
    assert "".join(result.right.pieces) == result.right.text


@pytest.mark.parametrize("reference", [GRANITE, None])
def test_the_proxy_asks_llama_cpp_for_the_prompt_afterwards(llama, through_proxy, reference):
    trace = through_proxy(llama, ASKING | {"logprobs": True}, model=reference)
    server = trace.server
    assert (server.prompt_ids, server.is_same_prompt) == (reference_ids(ASKING), True)
    assert server.sources["prompt_text"] == "POST /apply-template, after the exchange"
    assert (trace.prompt.text, trace.tokens.ids) == (server.prompt_text, server.prompt_ids)
    assert (trace.generation.text, trace.generation.is_reassembled) == (CALL, False)
    assert trace.findings == []


def test_the_proxy_names_a_cause_and_says_that_it_lacks_the_raw_output(llama, through_proxy):
    strict = with_function(**TIDE["function"], strict=True) | {"stream": True}
    trace = through_proxy(llama, strict, model=GRANITE)
    assert only(trace, "changed-request").path == "tools[0].function.strict"
    assert (trace.server.raw_output, trace.generation.is_reassembled) == (None, True)
    assert "what the client got, not what the model wrote" in as_text(trace)


def test_vllm_tells_its_ids_and_the_raw_call(vllm):
    trace = wb.trace(ASKING, GRANITE, url=vllm)
    server = trace.server
    assert (server.engine, server.is_same_prompt) == ("vllm", True)
    assert (server.prompt_ids, server.prompt_text) == (reference_ids(ASKING), trace.prompt.text)
    assert (server.raw_output, server.output_ids[-1]) == (CALL, END)
    assert [token.text for token in trace.generation.tokens][:2] == ["<tool_call>", "\n"]
    assert calls_of(trace.response.choices[0].message) == [("tide", {"port": "Brest"})]
    assert trace.findings == []


def check_the_manuals_walk(step, url, run):
    """Run the command of a step in docs/servers.md on this server, and return its exit code."""
    block = blocks(ROOT / "docs/servers.md", "text")[step]
    command, _, shown = block.replace("http://127.0.0.1:8000/v1", url).partition("\n")
    result = run(
        *(ROOT / word if word.startswith("data/") else word for word in command.split()[2:])
    )
    assert doctest.OutputChecker().check_output(shown, result.out, LENIENT), result.out
    return result.code


def test_the_manual_leads_from_a_call_as_text_to_the_flag(vllm_with_wrong_parser, run):
    assert check_the_manuals_walk(0, vllm_with_wrong_parser, run) == 1


def test_the_manuals_flag_mends_it(vllm, run):
    assert check_the_manuals_walk(1, vllm, run) == 0


def test_without_any_template_the_servers_prompt_is_traced_to_the_request(vllm):
    trace = wb.trace(ASKING, url=vllm)
    assert trace.prompt.span_at(trace.prompt.text.index("Brest")).path == "messages[0].content"
    assert trace.tokens.pieces == wb.tokenize(wb.render(ASKING, GRANITE), GRANITE).pieces
    assert (trace.generation.text, problems(trace)) == (CALL, [])
    assert "unchecked-prompt" in codes(trace)


def test_vllms_nulls_in_a_tool_are_named(vllm):
    finding = only(wb.diff(with_function(name="ping"), GRANITE, vllm), "changed-request")
    assert "tools[0].function.description as null" in finding.message


def test_a_prompt_that_the_request_has_vllm_cut_is_named(vllm):
    sent = {"messages": [user("The tide is high. " * 20)], "truncate_prompt_tokens": 40}
    (finding,) = wb.diff(sent, GRANITE, vllm).findings
    assert finding.code == "truncated-prompt"
    assert "truncate_prompt_tokens" in finding.message


def test_transformers_serve_tells_nothing_and_leaks_the_call(transformers):
    trace = wb.trace(ASKING | {"model": GRANITE}, GRANITE, url=transformers)
    server = trace.server
    assert (server.engine, server.prompt_text, server.prompt_ids, server.raw_output) == (None,) * 4
    assert (server.is_same_prompt, trace.generation.is_reassembled) == (None, True)
    assert {"unchecked-prompt", "no-raw-output"} <= set(codes(trace))
    assert "<tool_call>" in trace.response.choices[0].message.content
    assert codes(trace, "error") == ["marker-leak"]
