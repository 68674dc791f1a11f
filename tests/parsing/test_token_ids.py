"""Parsing with a real tokenizer's ids."""

import copy

import pytest

import workbench as wb
from tests.parsing.samples import ARGS, CALL, END, SECTION
from tests.support import codes
from workbench.parsing.formats.load import shipped
from workbench.protocol.response import assemble

pytestmark = pytest.mark.model


@pytest.fixture(scope="module")
def kimi(tokenizer):
    """A tokenizer in which each of Kimi's markers is one token."""
    marked = copy.deepcopy(tokenizer)
    marked.add_tokens(list(shipped()["kimi_k2"].markers.values()))
    return marked


@pytest.mark.parametrize("lag", [0, 1, 7, 500])
def test_only_a_markers_own_id_is_that_marker(kimi, tokenizer, lag):
    ids = tokenizer.encode("🌊 </think> is")
    ids += kimi.encode(f'</think>ok{SECTION}{CALL}f:0{ARGS}{{"a": "x{END}')
    text = kimi.decode(ids)
    parser = wb.StreamParser("kimi_k2", thinking=True, tokenizer=kimi)
    deltas = []
    sent = 0
    for count, token_id in enumerate(ids, 1):
        decoded = kimi.decode(ids[:count]).rstrip("\ufffd")
        end = max(len(decoded) - lag, sent)
        deltas += parser.feed(text[sent:end], [token_id])
        sent = end
    message = assemble(deltas + parser.feed(text[sent:]) + parser.finish())
    assert message.reasoning == "🌊 </think> is"
    assert message.content == "ok"
    assert message.tool_calls[0].function.arguments == '{"a": "x'


def test_questions_about_token_ids(kimi):
    parser = wb.StreamParser("kimi_k2", thinking=True, tokenizer=kimi)
    closed = kimi.encode("<think>a b</think>c")
    calling = kimi.encode(f"a{SECTION}c")
    reopened = kimi.encode("</think><think>a")

    assert parser.is_reasoning_end(closed) is True
    assert parser.is_reasoning_end(calling) is True
    assert parser.is_reasoning_end(reopened) is False
    assert parser.is_reasoning_end([]) is False
    assert kimi.decode(parser.content_ids(closed)) == "c"
    assert kimi.decode(parser.content_ids(calling)) == f"{SECTION}c"
    assert kimi.decode(parser.content_ids(closed[:2])) == ""
    assert parser.count_reasoning_tokens(closed) == 2
    assert parser.count_reasoning_tokens(calling) == 1


def test_with_thinking_off_every_id_is_content(kimi):
    parser = wb.StreamParser("kimi_k2", thinking=False, tokenizer=kimi)
    ids = kimi.encode("<think>a b</think>c")
    assert parser.is_reasoning_end([]) is True
    assert parser.content_ids(ids) == ids
    assert parser.count_reasoning_tokens(ids) == 0


def test_a_marker_that_is_only_in_the_ids_is_reported(kimi):
    ids = kimi.encode("<think>a b</think>c")
    parse = wb.parse("a bc", "kimi_k2", tokenizer=kimi, token_ids=ids)
    assert codes(parse) == ["marker-missing"]
