"""Prompts that are too long to tokenize are refused before the memory is spent."""

import random

import pytest

import workbench as wb
from tests.support import user
from tests.tracing.scripted import TEMPLATE, byte_assets
from workbench.core import limits
from workbench.tokens.size_limits import require_encodable
from workbench.tracing.run import prepare


class WordCounter:
    """Counts words as tokens, and remembers the length of each text that it was given."""

    def __init__(self):
        self.lengths = []

    def __call__(self, text):
        self.lengths.append(len(text))
        return text.count(" ")


@pytest.mark.parametrize(("piece", "times"), [("1234567890", 3_000_000), ("潮", 6_000_000)])
def test_a_text_over_the_byte_limit_is_not_tokenized(piece, times):
    counter = WordCounter()
    with pytest.raises(wb.WorkbenchError, match="limit of 16 MB"):
        require_encodable(piece * times, counter)
    assert counter.lengths == []


def test_tokens_are_counted_in_chunks_and_only_up_to_the_limit():
    counter = WordCounter()
    with pytest.raises(wb.WorkbenchError, match="limit of 2,500,000 tokens"):
        require_encodable("a " * 8_000_000, counter)
    assert max(counter.lengths) <= 100_000
    assert sum(counter.lengths) < 5_200_000


@pytest.mark.parametrize(("words", "is_counted"), [(400_000, False), (2_000_000, True)])
def test_a_long_text_within_the_limits_passes(words, is_counted):
    counter = WordCounter()
    require_encodable("tide " * words, counter)
    assert bool(counter.lengths) == is_counted


def test_text_that_grows_when_it_is_normalized_counts_as_grown(monkeypatch):
    monkeypatch.setattr(limits, "PROMPT_BYTES", limits.MB)
    with pytest.raises(wb.WorkbenchError, match="limit of 1 MB"):
        require_encodable("\ufdfa" * 40_000, WordCounter())


def test_a_refused_prompt_keeps_the_earlier_stages(monkeypatch):
    monkeypatch.setattr(limits, "PROMPT_TOKENS", 1000)
    trace = prepare([user("1" * 2000)], byte_assets(), template=TEMPLATE).to_trace()
    assert "limit of 1,000 tokens" in trace.failure.message
    assert trace.failure.stage == "tokens"
    assert "1" * 2000 in trace.prompt.text
    assert trace.tokens is None


def test_given_ids_have_the_same_limits(monkeypatch):
    vocabulary = byte_assets().vocabulary
    with pytest.raises(wb.WorkbenchError, match="limit of 2,500,000 tokens"):
        wb.tokenize([49] * 2_500_001, vocabulary)
    monkeypatch.setattr(limits, "PROMPT_BYTES", limits.MB)
    with pytest.raises(wb.WorkbenchError, match="limit of 1 MB"):
        vocabulary.check_ids([256] * 150_000)


def test_each_byte_is_aligned_with_its_character():
    generator = random.Random(0)
    vocabulary = byte_assets().vocabulary
    for length in range(30):
        text = "".join(generator.choices("a é潮🌊", k=length))
        expected = []
        for index, char in enumerate(text):
            expected += [(index, index + 1)] * len(char.encode())
        ids = [*text.encode(), 256]
        assert vocabulary.align(ids, text) == [*expected, (length, length)]
