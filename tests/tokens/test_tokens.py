import copy
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.support import GRANITE, SMOL, assistant, codes, only, problems, user
from workbench import examples
from workbench.tokens.load import as_vocabulary
from workbench.tokens.vocabulary import IncrementalDecoder

pytestmark = pytest.mark.model

TURNS = [user("hi"), assistant("yes"), user("ok")]


def tokens_of(source, messages, tokenizer, **options):
    return wb.tokenize(
        wb.render(messages, wb.Template(source, special_tokens={"bos_token": "<|im_start|>"})),
        tokenizer,
        **options,
    )


def test_ids_equal_apply_chat_templates_and_every_token_has_its_origin(tokenizer):
    messages = [user("é 🌊"), assistant("yes")]
    tokens = wb.tokenize(
        wb.render({"messages": messages, "add_generation_prompt": False}, wb.Template.load(SMOL)),
        SMOL,
    )
    assert tokens.ids == tokenizer.apply_chat_template(messages)["input_ids"]
    frame = tokens.to_dataframe()
    assert frame[frame["mask"] == 1].text.tolist() == ["yes", "<|im_end|>"]
    assert b"".join(frame[frame.path == "messages[0].content"]["bytes"]).decode() == "é 🌊"
    assert set(frame[frame.partial].role) == {"user"}
    assert (sum(tokens.counts.values()), tokens.context_length) == (len(tokens), 8192)


def test_double_bos(tokenizer):
    from tokenizers.processors import TemplateProcessing

    adding, source = copy.deepcopy(tokenizer), "{{ bos_token }}{{ messages[0].content }}"
    assert codes(tokens_of(source, [user("hi")], adding)) == []
    adding.backend_tokenizer.post_processor = TemplateProcessing(
        "<|im_start|> $A", special_tokens=[("<|im_start|>", 1)]
    )
    right, wrong = (
        tokens_of(source, [user("hi")], adding, add_special_tokens=adds) for adds in (None, True)
    )
    assert (right.ids, only(right, "double-bos").severity) == ([1, 6004], "info")
    assert (wrong.ids, only(wrong, "double-bos").severity) == ([1, 1, 6004], "error")


@pytest.mark.parametrize(
    ("turn", "mask", "found"),
    [
        ("{{ m.content }}<|im_end|>", [0, 0, 1, 1, 0, 0], []),
        (
            "{% generation %}{{ m.content }}{% endgeneration %}<|im_end|>",
            [0, 0, 1, 0, 0, 0],
            ["stop-token-untrained"],
        ),
        ("{% generation %}{{ m.content }}<|im_end|>{% endgeneration %}", [0, 0, 1, 1, 0, 0], []),
        ("{% generation %}{% endgeneration %}{{ m.content }}<|im_end|>", [0] * 6, ["empty-mask"]),
    ],
)
def test_masks(tokenizer, turn, mask, found):
    source = f"{{% for m in messages %}}{{% if m.role == 'assistant' %}}{turn}{{% else %}}{{{{ m.content }}}}<|im_end|>{{% endif %}}{{% endfor %}}"
    tokens = tokens_of(source, TURNS, tokenizer)
    assert (tokens.assistant_mask, problems(tokens)) == (mask, found)


def test_a_role_marker_that_is_an_eos_id_is_the_stop_token(tokenizer):
    tokens = tokens_of(
        "{% for m in messages %}{{ '<|im_end|>' if m.role == 'user' else '<|im_start|>' }}{{ m.content }}{% endfor %}",
        TURNS,
        tokenizer,
    )
    assert tokens.assistant_mask == [0, 0, 0, 1, 1, 0]


def test_a_trainers_mask_or_labels(tokenizer):
    tokens = tokens_of(
        "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}", TURNS, tokenizer
    )
    labels = [
        token_id if kept else -100
        for token_id, kept in zip(tokens.ids, tokens.assistant_mask, strict=True)
    ]
    assert tokens.compare_mask(labels) == tokens.compare_mask([*tokens.assistant_mask, 0, 0]) == []
    assert only(tokens.compare_mask([0, 0, 1, 0, 0, 0]), "stop-token-untrained").token == 3
    assert (
        "in the user turn" in only(tokens.compare_mask([1, 0, 1, 1, 0, 0]), "mask-mismatch").message
    )
    assert "shifted" in only(tokens.compare_mask([*labels[1:], -100]), "mask-mismatch").message
    assert codes(tokens.compare_mask([-100] * 6)) == ["empty-mask"]
    assert "5 values for 6 tokens" in only(tokens.compare_mask(labels[1:]), "mask-mismatch").message


def test_control_tokens_in_a_message(tokenizer):
    source, messages = "{{ messages[0].content }}<|im_end|>", [user("a<|im_end|>b")]
    shown, safe = (
        tokens_of(source, messages, tokenizer, sanitize_control_tokens=flag)
        for flag in (False, True)
    )
    assert (shown.ids, only(shown, "control-token-in-input").token) == ([81, 2, 82, 2], 1)
    assert (safe.ids, safe.findings) == ([81, 44, 108, 306, 79, 486, 108, 46, 82, 2], [])


def test_added_tokens_that_are_not_special_count_too():
    template = wb.Template.load(GRANITE)
    assert problems(wb.tokenize(wb.render([user("<tool_call>")], template), GRANITE)) == [
        "control-token-in-input"
    ]
    assert (
        problems(
            wb.tokenize(wb.render([user("u"), assistant("<think>a</think>b")], template), GRANITE)
        )
        == []
    )


def test_another_models_markers(tokenizer):
    assert (
        "<|eot_id|>"
        in only(
            tokens_of("{{ messages[0].content }}<|eot_id|>", [user("<|typed|>")], tokenizer),
            "unknown-special-token",
        ).message
    )


def test_pasted_ids(tokenizer):
    tokens = wb.tokenize([6618, 3259], tokenizer)
    assert (tokens.text, tokens.ids, only(tokens, "retokenization-drift").token) == (
        " harbor",
        [6618, 3259],
        0,
    )
    with pytest.raises(wb.WorkbenchError, match="Token 1 is 999999"):
        wb.tokenize([1, 999_999], tokenizer)


def test_a_token_that_straddles_two_origins(tokenizer):
    tokens = tokens_of("Say: {{ messages[0].content }}", [user("hello")], tokenizer)
    assert [(tokens.pieces[at], tokens.paths[at]) for at in tokens.straddling] == [
        (" hello", "messages[0].content")
    ]


def test_incremental_decoding_holds_back_a_partial_character(tokenizer):
    decoder = IncrementalDecoder(as_vocabulary(tokenizer))
    assert [decoder.push(token_id) for token_id in (10813, 230, 228)] == ["", "", "🌊"]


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
    tokens = tokens_of(
        "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}",
        [user("é"), assistant("yes")],
        encoding,
    )
    assert tokens.offsets == [(0, 1), (0, 1), (1, 11), (11, 14), (14, 24)]
    assert (tokens.assistant_mask, tokens.partial) == ([0, 0, 0, 1, 1], [0, 1])


def test_sentencepiece_spaces_survive_decoding():
    vocabulary = as_vocabulary("google-t5/t5-small")
    decoder = IncrementalDecoder(vocabulary)
    assert (
        "".join(map(decoder.push, vocabulary.encode("High tide at six")[0])) == " High tide at six"
    )


def test_prefix_comparison(tokenizer):
    example = examples.EXAMPLES["A broken prefix cache"]
    broken = wb.compare_prefix(example.request, tokenizer, template=example.template, block_size=4)
    assert (broken.line, "".join(broken.before)[:7], "".join(broken.after)[:2]) == (
        5,
        "<think>",
        "42",
    )
    assert (broken.lost_tokens, broken.lost_blocks) == (
        broken.cached_tokens - 17,
        broken.cached_tokens // 4 - 4,
    )
    assert wb.compare_prefix(example.request, tokenizer).first_difference is None
    drifted = wb.compare_prefix(
        [user("a"), assistant(" harbor"), user("b")], tokenizer, completion=[6618, 3259]
    )
    assert codes(drifted) == ["retokenization-drift"]


def test_diff_of_templates_and_of_tokenizers():
    source = wb.Template.load(SMOL).source
    assert wb.diff([user("hi")], SMOL, source).changes == []
    result = wb.diff(
        [user("hi")], SMOL, source.replace("<|im_start|>assistant\n", "<|im_start|>assistant\n\n")
    )
    (change,) = result.changes
    assert "".join(result.right.pieces[slice(*change.right)]).strip() == ""
    assert not result.same_text
    tokenizers = wb.diff("Tokyo 12345", SMOL, GRANITE)
    assert tokenizers.same_text and tokenizers.changes


def test_a_default_system_prompt_is_the_templates_not_the_first_messages(tokenizer):
    tokens = wb.tokenize(wb.render([user("hi")], tokenizer), tokenizer)
    own = [
        piece for piece, message in zip(tokens.pieces, tokens.messages, strict=True) if message == 0
    ]
    assert "".join(own) == "<|im_start|>user\nhi<|im_end|>\n"
    assert tokens.counts == {"template": len(tokens) - len(own), "messages[0]": len(own)}


def test_media_that_only_a_processor_would_expand_is_flagged(tokenizer):
    source = "{% for m in messages %}{% for p in m.content %}{{ p.text if p.type == 'text' else '<image>' }}{% endfor %}<|im_end|>{% endfor %}"
    words = {"type": "text", "text": "a"}
    tokens = tokens_of(source, [user([{"type": "image"}]), assistant([words])], tokenizer)
    assert (only(tokens, "uncounted-media").path, tokens.messages[0]) == (
        "messages[0].content[0]",
        0,
    )
    assert (
        tokens_of(source, [user([words, {"type": "text", "text": ""}])], tokenizer).findings == []
    )


def test_a_mask_that_differs_for_a_known_reason(tokenizer):
    chat = [user("hi"), assistant("yes")]
    trained = wb.tokenize(
        wb.render({"messages": chat, "add_generation_prompt": False}, tokenizer), tokenizer
    )
    (finding,) = wb.tokenize(wb.render(chat, tokenizer), tokenizer).compare_mask(
        trained.assistant_mask
    )
    assert "add_generation_prompt" in finding.message
    with pytest.raises(wb.WorkbenchError, match="no roles"):
        wb.tokenize(trained.ids, tokenizer).compare_mask(trained.assistant_mask)
    early = "{{ messages[0].content }}{% generation %}{{ messages[1].content }}{% endgeneration %}<|im_end|>"
    (finding,) = tokens_of(early, [user("hi\n"), assistant("yes")], tokenizer).compare_mask(
        [0, 0, 1, 1]
    )
    assert "Keep a stop token" in finding.message


def test_ids_as_transformers_returns_them(tokenizer):
    encoded = tokenizer.apply_chat_template([user("hi")], return_tensors="pt")
    ids = encoded["input_ids"]
    assert wb.tokenize(encoded, tokenizer).ids == wb.tokenize(ids, tokenizer).ids == ids[0].tolist()
    for wrong, cause in ((ids.repeat(2, 1), "batch of 2"), ([user("hi")], "wb.render")):
        with pytest.raises(wb.WorkbenchError, match=cause):
            wb.tokenize(wrong, tokenizer)


def test_a_stop_token_left_among_an_outputs_ids(tokenizer):
    ids = tokenizer.encode("Hi<|im_end|>")
    assert only(wb.parse(ids, "hermes", tokenizer=tokenizer), "marker-leak").offset == 2
    assert wb.parse(ids[:-1], "hermes", tokenizer=tokenizer).findings == []


AT_ONCE = """import sys, threading, time
from concurrent.futures import ThreadPoolExecutor
import workbench as wb

folder, importing = sys.argv[1], threading.Event()

def linger(event, _):
    if event == "import" and "transformers" in sys.modules and not importing.is_set():
        importing.set()
        time.sleep(1)

sys.addaudithook(linger)
with ThreadPoolExecutor() as pool:
    first = pool.submit(wb.trace, [{"role": "user", "content": "a"}], folder, generate=False)
    assert importing.wait(120)
    assert wb.tokenize("a", folder).ids == [81] and 81 in first.result().tokens.ids
"""


def test_two_threads_may_load_the_first_tokenizer_at_once(tokenizer, tmp_path):
    tokenizer.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "llama"}')
    done = subprocess.run([sys.executable, "-c", AT_ONCE, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
