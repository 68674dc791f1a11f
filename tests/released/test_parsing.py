"""The released functions of the parser stage, with each of their arguments."""

import pytest

import workbench as wb
from tests.released import samples
from tests.released.samples import ANSWER, ANSWER_TOKENS, TOOLS, Careless
from tests.support import calls_of, codes, tool

FORMATS = [
    "deepseek_v3",
    "deepseek_v31",
    "gemma4",
    "glm45",
    "harmony",
    "hermes",
    "kimi_k2",
    "llama3_json",
    "minimax_m2",
    "mistral",
    "pythonic",
    "qwen3_coder",
    "seed_oss",
    "think",
]
TAGGED_CALL = "<tool_call><function=tide><parameter=port>7</parameter></function></tool_call>"


class Told:
    """A parser that answers with what its constructor was given."""

    def __init__(self, tools, thinking):
        self.said = f"{tools[0]['function']['name']} {thinking}"

    def feed(self, text, token_ids):
        return []

    def finish(self):
        return [{"content": self.said}]


def assert_is_the_answer(message):
    assert message.role == "assistant"
    assert message.reasoning == message.reasoning_content == "Hm."
    assert message.content == "One moment."
    assert calls_of(message) == [("tide", {"port": "Brest"})]


@pytest.mark.parametrize("name", FORMATS)
def test_each_shipped_format_is_known_by_its_name(name):
    assert wb.parse("Six.", name).format == name


def test_text_chunks_and_a_captured_stream():
    assert_is_the_answer(wb.parse(output=ANSWER, format="hermes").message)
    assert wb.parse(ANSWER).format == "hermes"
    assert wb.parse(samples.event_stream({"content": "Six."})).message.content == "Six."
    parse = wb.parse(["Hm.</th", "ink>Six."], "hermes", thinking=True)
    assert parse.steps[0].held == "</th"
    assert [segment.kind for segment in parse.segments] == ["reasoning", "marker", "content"]
    assert [delta.reasoning or delta.content for delta in parse.deltas] == ["Hm.", "Six."]


def test_tools_give_a_tagged_value_its_type():
    untyped = wb.parse(TAGGED_CALL, "qwen3_coder")
    assert calls_of(untyped.message) == [("tide", {"port": 7})]
    typed = wb.parse(TAGGED_CALL, "qwen3_coder", tools=TOOLS)
    assert calls_of(typed.message) == [("tide", {"port": "7"})]


def test_a_stream_parser():
    parser = wb.StreamParser(format="hermes", thinking=True, tools=[tool("tide")])
    assert parser.meaning == "reasoning"
    assert [delta.reasoning for delta in parser.feed(text="Hm.</think>")] == ["Hm."]
    assert parser.state == "content"
    deltas = parser.feed("Six <") + parser.finish()
    assert "".join(delta.content for delta in deltas) == "Six <"


@pytest.mark.model
def test_parsing_by_token_ids(model):
    ids = samples.text_tokenizer().encode(ANSWER)
    parse = wb.parse(ids, "hermes", tokenizer=model)
    assert_is_the_answer(parse.message)
    assert parse.reasoning_tokens == 1
    assert_is_the_answer(wb.parse(ANSWER, "hermes", tokenizer=model, token_ids=ids).message)
    assert wb.check_parser(ANSWER, "hermes", tokenizer=model, token_ids=ids).passed
    compared = wb.compare_parser(ANSWER, "hermes", parser=Careless, tokenizer=model, token_ids=ids)
    assert_is_the_answer(compared.ours)


@pytest.mark.model
def test_a_stream_parser_answers_questions_about_ids(model):
    ids = samples.text_tokenizer().encode(ANSWER)
    parser = wb.StreamParser("hermes", tokenizer=model)
    assert not parser.is_reasoning_end(token_ids=ids[:2])
    assert parser.is_reasoning_end(ids[:3])
    assert parser.content_ids(token_ids=ids) == ids[3:]
    assert parser.count_reasoning_tokens(token_ids=ids) == 1
    assert [delta.reasoning for delta in parser.feed("<think>Hm.", token_ids=ids[:2])] == ["Hm."]


def test_our_parser_passes_the_replay_check():
    counts = []
    check = wb.check_parser(
        output=ANSWER, format="hermes", thinking=True, tools=TOOLS, seed=3, progress=counts.append
    )
    assert check.passed
    assert_is_the_answer(check.message)
    assert check.counterexamples == []
    assert 0 < counts[-1] <= sum(check.runs.values()) + 2


def test_a_careless_parser_fails_it_and_so_does_the_exported_test():
    check = wb.check_parser(ANSWER, "hermes", parser=f"{samples.__name__}:Careless")
    assert not check.passed
    assert check.counterexamples[0].found != check.counterexamples[0].expected
    exported = {}
    exec(check.to_pytest(), exported)
    with pytest.raises(AssertionError):
        exported["test_chunking_1"]()


def test_another_parser_beside_ours():
    tokens = [[token] for token in ANSWER_TOKENS]
    result = wb.compare_parser(
        output=ANSWER_TOKENS, format="hermes", parser=Careless, tokens=tokens
    )
    assert_is_the_answer(result.ours)
    assert result.theirs.content == ANSWER.removeprefix("<think>")
    assert result.rows[result.first_divergence].text == "Hm."
    assert result.raised is None
    assert codes(result) == ["parser-mismatch"]
    told = wb.compare_parser("Six.", "hermes", parser=Told, tools=TOOLS, thinking=False)
    assert told.theirs.content == "tide False"


def test_a_peer_runs_in_the_python_that_is_named(tmp_path):
    missing = str(tmp_path / "no-python")
    with pytest.raises(wb.WorkbenchError, match="no-python"):
        wb.check_parser(ANSWER, "hermes", parser="vllm", python=missing)
    with pytest.raises(wb.WorkbenchError, match="no-python"):
        wb.compare_parser(ANSWER, "hermes", parser="sglang", python=missing)
