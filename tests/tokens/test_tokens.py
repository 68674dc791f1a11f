"""Ids, offsets and origins, for each kind of input and of tokenizer."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.support import SMOL, assistant, only, user
from tests.tokens.support import PLAIN_TURNS, tokens_of
from workbench.tokens.load import as_vocabulary
from workbench.tokens.tokenize import Tokenization
from workbench.tokens.vocabulary import IncrementalDecoder

pytestmark = pytest.mark.model


def test_ids_equal_apply_chat_templates_and_every_token_has_its_origin(tokenizer):
    messages = [user("é 🌊"), assistant("yes")]
    request = {"messages": messages, "add_generation_prompt": False}
    tokens = wb.tokenize(wb.render(request, wb.Template.load(SMOL)), SMOL)
    assert tokens.ids == tokenizer.apply_chat_template(messages)["input_ids"]
    frame = tokens.to_dataframe()
    assert frame[frame["mask"] == 1].text.tolist() == ["yes", "<|im_end|>"]
    assert b"".join(frame[frame.path == "messages[0].content"]["bytes"]).decode() == "é 🌊"
    assert set(frame[frame.partial].role) == {"user"}
    assert sum(tokens.counts.values()) == len(tokens)
    assert tokens.context_length == 8192


def test_pasted_ids(tokenizer):
    tokens = wb.tokenize([6618, 3259], tokenizer)
    assert tokens.text == " harbor"
    assert tokens.ids == [6618, 3259]
    assert only(tokens, "retokenization-drift").token == 0
    with pytest.raises(wb.WorkbenchError, match="Token 1 is 999999"):
        wb.tokenize([1, 999_999], tokenizer)


def test_ids_as_transformers_returns_them(tokenizer):
    encoded = tokenizer.apply_chat_template([user("hi")], return_tensors="pt")
    ids = encoded["input_ids"]
    assert wb.tokenize(encoded, tokenizer).ids == ids[0].tolist()
    assert wb.tokenize(ids, tokenizer).ids == ids[0].tolist()
    with pytest.raises(wb.WorkbenchError, match="batch of 2"):
        wb.tokenize(ids.repeat(2, 1), tokenizer)
    with pytest.raises(wb.WorkbenchError, match=r"wb\.render"):
        wb.tokenize([user("hi")], tokenizer)


def test_tokens_do_not_change_with_the_lists_that_they_were_made_from(tokenizer):
    vocabulary = as_vocabulary(tokenizer)
    ids, offsets = vocabulary.encode("High tide")
    expected = wb.tokenize("High tide", vocabulary).to_dict()
    from_lists = Tokenization("High tide", ids, offsets, vocabulary).record()
    from_ids = wb.tokenize(ids, vocabulary)
    ids.append(2)
    offsets.clear()
    assert from_lists.to_dict() == expected
    assert from_ids.to_dict() == expected


def test_a_token_that_straddles_two_origins(tokenizer):
    tokens = tokens_of("Say: {{ messages[0].content }}", [user("hello")], tokenizer)
    (position,) = tokens.straddling
    assert tokens.pieces[position] == " hello"
    assert tokens.paths[position] == "messages[0].content"


def test_a_default_system_prompt_is_the_templates_not_the_first_messages(tokenizer):
    tokens = wb.tokenize(wb.render([user("hi")], tokenizer), tokenizer)
    pairs = zip(tokens.pieces, tokens.messages, strict=True)
    own = [piece for piece, message in pairs if message == 0]
    assert "".join(own) == "<|im_start|>user\nhi<|im_end|>\n"
    assert tokens.counts == {"template": len(tokens) - len(own), "messages[0]": len(own)}


def test_incremental_decoding_holds_back_a_partial_character(tokenizer):
    decoder = IncrementalDecoder(as_vocabulary(tokenizer))
    assert [decoder.push(token_id) for token_id in (10813, 230, 228)] == ["", "", "🌊"]


def test_sentencepiece_spaces_survive_decoding():
    vocabulary = as_vocabulary("google-t5/t5-small")
    decoder = IncrementalDecoder(vocabulary)
    ids, _ = vocabulary.encode("High tide at six")
    assert "".join(map(decoder.push, ids)) == " High tide at six"


@given(words=st.text("ab \né潮🌊<|>", max_size=20))
def test_byte_alignment_equals_the_tokenizers_own_offsets(tokenizer, words):
    vocabulary = as_vocabulary(tokenizer)
    ids, offsets = vocabulary.encode(words + "<|im_end|>")
    assert vocabulary.align(ids, words + "<|im_end|>") == offsets


def test_tiktoken_is_aligned_by_bytes():
    import tiktoken

    ranks = {bytes([byte]): byte for byte in range(256)} | {b"ye": 256, b"yes": 257}
    encoding = tiktoken.Encoding(
        "tiny", pat_str=r"\S+|\s+", mergeable_ranks=ranks, special_tokens={"<|im_end|>": 258}
    )
    tokens = tokens_of(PLAIN_TURNS, [user("é"), assistant("yes")], encoding)
    assert tokens.offsets == [(0, 1), (0, 1), (1, 11), (11, 14), (14, 24)]
    assert tokens.assistant_mask == [0, 0, 0, 1, 1]
    assert tokens.partial == [0, 1]


def test_a_stop_token_left_among_an_outputs_ids(tokenizer):
    ids = tokenizer.encode("Hi<|im_end|>")
    assert only(wb.parse(ids, "hermes", tokenizer=tokenizer), "marker-leak").offset == 2
    assert wb.parse(ids[:-1], "hermes", tokenizer=tokenizer).findings == []
