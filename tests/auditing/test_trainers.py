"""`audit(trainer)`, against the batches of real trainers."""

import random
from dataclasses import dataclass

import pytest

import workbench as wb
from tests.auditing.tiny_trainers import (
    dpo_trainer,
    loaded_sequences,
    padding_collator,
    plain_trainer,
    sft_trainer,
    stand_in_tokenizer,
)
from tests.support import assistant, codes, only, problems, user

pytestmark = pytest.mark.model

PORTS = ["Brest", "Saint-Malo", "東京", "Le Havre", "Dover", "Bergen", "Porto"]
ASKED = [[user(f"When is high tide in {port}?")] for port in PORTS]
ANSWERS = [f"At {hour}." + " It is a spring tide." * (hour % 3) for hour in range(len(PORTS))]
SAID = [[assistant(answer)] for answer in ANSWERS]
CHATS = [{"messages": asked + said} for asked, said in zip(ASKED, SAID, strict=True)]
LONGER = [
    {"messages": row["messages"] + [user("And low?"), assistant("At noon.")]} for row in CHATS
]
COMPLETIONS = [{"prompt": one, "completion": other} for one, other in zip(ASKED, SAID, strict=True)]
PLAIN = [{"prompt": f"{port}:", "completion": f" at {hour}"} for hour, port in enumerate(PORTS)]
PAIRS = [
    {"prompt": asked, "chosen": said, "rejected": [assistant("No idea.")]}
    for asked, said in zip(ASKED, SAID, strict=True)
]
ASSISTANT = {"assistant_only_loss": True}


@pytest.fixture(scope="module")
def smol_tokenizer():
    return stand_in_tokenizer()


@pytest.fixture(scope="module")
def qwen():
    from trl.chat_template_utils import qwen3_chat_template

    return stand_in_tokenizer(qwen3_chat_template)


def audited_sequences(report, sides=(None,)):
    traces = [report.trace(line + 1, side) for line in range(report.rows) for side in sides]
    return sorted((trace.tokens.ids, trace.tokens.assistant_mask) for trace in traces)


def assert_equals_batches(report, trainer, sides=(None,)):
    loaded = loaded_sequences(trainer)
    assert audited_sequences(report, sides) == loaded
    assert report.tokens == sum(len(ids) for ids, _ in loaded)
    assert report.trained_tokens == sum(sum(mask) for _, mask in loaded)


def tokenized(tokenizer, rows):
    return [dict(tokenizer.apply_chat_template(row["messages"])) for row in rows]


@pytest.mark.parametrize(
    ("rows", "settings", "expected"),
    [
        (CHATS, ASSISTANT, []),
        (CHATS, {}, ["mask-mismatch"]),
        (COMPLETIONS, {}, []),
        (PLAIN, {}, []),
        (CHATS, {**ASSISTANT, "padding_free": True, "max_length": None}, []),
        (CHATS, {**ASSISTANT, "packing": True, "max_length": 100}, []),
        (CHATS, {**ASSISTANT, "packing": True, "max_length": 33}, ["truncated-answer"]),
        (CHATS, {**ASSISTANT, "max_length": 33}, ["truncated-answer"]),
        (
            CHATS,
            {**ASSISTANT, "packing": True, "packing_strategy": "bfd_split", "max_length": 100},
            [],
        ),
        (
            LONGER,
            {**ASSISTANT, "packing": True, "packing_strategy": "bfd_split", "max_length": 24},
            ["split-example"],
        ),
        (
            LONGER,
            {**ASSISTANT, "packing": True, "packing_strategy": "wrapped", "max_length": 40},
            ["split-example"],
        ),
    ],
)
def test_an_audit_equals_the_batches_of_an_sft_trainer(qwen, tmp_path, rows, settings, expected):
    trainer = sft_trainer(rows, qwen, tmp_path, **settings)
    report = wb.audit(trainer)
    assert_equals_batches(report, trainer)
    assert problems(report) == expected
    assert ("swapped-template" in codes(report)) == ("assistant_only_loss" in settings)


@pytest.mark.parametrize("is_plain", [False, True])
def test_an_audit_equals_the_batches_of_a_dpo_trainer(smol_tokenizer, tmp_path, is_plain):
    plain = [{"prompt": f"{port}:", "chosen": " at six", "rejected": " never"} for port in PORTS]
    rows = plain if is_plain else PAIRS
    same = {**rows[0], "rejected": rows[0]["chosen"]}
    trainer = dpo_trainer([*rows, same], smol_tokenizer, tmp_path)
    report = wb.audit(trainer)
    assert_equals_batches(report, trainer, ("chosen", "rejected"))
    assert report.kinds == {"preference": 8}
    assert [(cause.code, cause.lines) for cause in report.findings] == [("identical-sides", [8])]


def test_a_swapped_template_is_compared_with_the_served_one(qwen, tmp_path):
    trainer = sft_trainer(LONGER, qwen, tmp_path, **ASSISTANT)
    cause = only(wb.audit(trainer), "serving-mismatch")
    assert (cause.count, cause.severity, cause.blame) == (len(LONGER), "info", "template")
    assert "set tokenizer.chat_template" in cause.message

    served_alike = stand_in_tokenizer(trainer.chat_template)
    assert wb.audit(sft_trainer(LONGER, served_alike, tmp_path, **ASSISTANT)).findings == []


def test_trained_user_turns_are_shown_beside_what_should_be(smol_tokenizer, tmp_path):
    trainer = sft_trainer(CHATS, smol_tokenizer, tmp_path)
    report = wb.audit(trainer)
    assert "User turns are trained" in only(report, "mask-mismatch").message
    tokens = report.trace(1).tokens
    expected = [
        piece for piece, bit in zip(tokens.pieces, tokens.expected_mask, strict=True) if bit
    ]
    assert "".join(expected) == "At 0.<|im_end|>"
    assert set(tokens.assistant_mask) == {1}
    assert report.trace(1).prompt.assistant_spans == [(0, len(tokens.text))]
    assert wb.audit(trainer, mode="whole").findings == []
    assert problems(wb.audit(sft_trainer(CHATS, smol_tokenizer, tmp_path, **ASSISTANT))) == []
    with pytest.raises(wb.WorkbenchError, match="max_length is for a dataset"):
        wb.audit(trainer, max_length=8)


def test_a_stop_token_that_pad_equal_to_eos_masks(tmp_path):
    tokenizer = stand_in_tokenizer()
    examples = tokenized(tokenizer, CHATS)

    def audit():
        trainer = plain_trainer(examples, tokenizer, tmp_path, padding_collator(tokenizer))
        report = wb.audit(trainer, mode="whole")
        assert_equals_batches(report, trainer)
        return report

    (cause,) = audit().findings
    assert (cause.code, cause.count, cause.blame) == ("stop-token-untrained", 7, "trainer")
    assert "The cause is pad = EOS" in cause.message
    assert "tokenizer.pad_token = '<|endoftext|>'" in cause.message
    tokenizer.pad_token = "<|endoftext|>"
    assert audit().findings == []


def test_pad_equal_to_eos_in_plain_text(smol_tokenizer, tmp_path):
    rows = [{"text": f"High tide in {port}."} for port in PORTS]
    collator = padding_collator(smol_tokenizer)
    trainer = sft_trainer(rows, smol_tokenizer, tmp_path, collator, per_device_train_batch_size=1)
    assert "The cause is pad = EOS" in only(wb.audit(trainer), "stop-token-untrained").message
    assert problems(wb.audit(sft_trainer(rows, smol_tokenizer, tmp_path))) == []


@dataclass
class MarkerCollator:
    """Trains what follows the last response marker, and pads on the left."""

    tokenizer: object
    response_token_ids: list

    def __call__(self, examples):
        ids = [{"input_ids": example.pop("input_ids")} for example in examples]
        batch = self.tokenizer.pad(ids, padding_side="left", return_tensors="pt")
        batch["labels"] = batch["input_ids"].clone()
        size = len(self.response_token_ids)
        for labels in batch["labels"]:
            windows = labels.unfold(0, size, 1).tolist()
            ends = [at + size for at, ids in enumerate(windows) if ids == self.response_token_ids]
            labels[: max(ends, default=len(labels))] = -100
        return batch


def test_a_response_marker_that_does_not_match(smol_tokenizer, tmp_path):
    examples = tokenized(smol_tokenizer, CHATS)

    def audit(marker_ids):
        collator = MarkerCollator(smol_tokenizer, marker_ids)
        return wb.audit(plain_trainer(examples, smol_tokenizer, tmp_path, collator))

    (cause,) = audit(smol_tokenizer.encode(" assistant\n")).findings
    assert (cause.code, cause.severity, cause.count) == ("empty-mask", "error", 7)
    assert "response marker" in cause.message
    assert "generation tags" not in cause.message
    advised = smol_tokenizer.encode("<|im_start|>assistant\n")
    assert f"look for {advised}" in cause.message
    mended = audit(advised)
    assert mended.findings == []
    assert mended.tokens == sum(len(example["input_ids"]) for example in examples)


def test_a_flattening_collator(smol_tokenizer, tmp_path):
    from transformers import DataCollatorWithFlattening

    examples = tokenized(smol_tokenizer, CHATS)
    trainer = plain_trainer(examples, smol_tokenizer, tmp_path, DataCollatorWithFlattening())
    report = wb.audit(trainer, mode="whole")
    assert [ids for ids, _ in audited_sequences(report)] == sorted(
        example["input_ids"] for example in examples
    )
    assert report.trained_tokens == report.tokens - len(examples)


def test_the_trainer_and_the_random_state_are_left_as_they_were(smol_tokenizer, tmp_path):
    import numpy as np
    import torch

    class Noisy:
        calls = 0

        def __call__(self, examples):
            self.calls += 1
            batch = padding_collator(smol_tokenizer)(examples)
            share = random.random() * np.random.rand()
            batch["labels"][torch.rand(batch["labels"].shape) < share] = -100
            return batch

    def state():
        generators = (random.getstate(), np.random.get_state()[1:3], torch.get_rng_state().tolist())
        return repr((generators, trainer.train_dataset, trainer._signature_columns))

    trainer = plain_trainer(tokenized(smol_tokenizer, CHATS), smol_tokenizer, tmp_path, Noisy())
    before = state()
    report = wb.audit(trainer)
    opened = audited_sequences(report)
    assert state() == before
    assert trainer.data_collator.calls == 0
    assert sum(sum(mask) for _, mask in opened) == report.trained_tokens


def test_rows_that_the_trainer_has_dropped_are_an_error(smol_tokenizer, tmp_path):
    too_long = {"messages": [user("When? " * 50), assistant("At six.")]}
    trainer = sft_trainer([*CHATS, too_long], smol_tokenizer, tmp_path, max_length=80, **ASSISTANT)
    report = wb.audit(trainer)
    assert report.rows == len(CHATS)
    assert (only(report, "skipped-rows").count, problems(report)) == (1, ["skipped-rows"])


def test_the_evaluation_set(smol_tokenizer, tmp_path):
    trainer = sft_trainer(COMPLETIONS, smol_tokenizer, tmp_path)
    with pytest.raises(wb.WorkbenchError, match="no eval_dataset"):
        wb.audit(trainer, split="eval")
    trainer.eval_dataset = {"near": trainer.train_dataset.select([1, 2])}
    assert any('split="eval"' in note for note in wb.audit(trainer).notes)
    report = wb.audit(trainer, split="eval", subset="near")
    trained = sum((batch["labels"] != -100).sum() for batch in trainer.get_eval_dataloader("near"))
    assert (report.rows, report.trained_tokens) == (2, trained)


@pytest.mark.filterwarnings("ignore:.*keep_end")
def test_keeping_the_end_loses_the_prompt_s_start(smol_tokenizer, tmp_path):
    settings = {"max_length": 24, "truncation_mode": "keep_end"}
    report = wb.audit(sft_trainer(COMPLETIONS[:1], smol_tokenizer, tmp_path, **settings))
    assert "loses the start of the prompt" in only(report, "serving-mismatch").message


def test_a_streamed_dataset(smol_tokenizer, tmp_path):
    from datasets import Dataset

    stream = Dataset.from_list(COMPLETIONS).to_iterable_dataset()
    whole = wb.audit(sft_trainer(COMPLETIONS, smol_tokenizer, tmp_path))
    assert wb.audit(sft_trainer(stream, smol_tokenizer, tmp_path, max_steps=9)) == whole
    endless = sft_trainer(stream.repeat(None), smol_tokenizer, tmp_path, max_steps=2)
    assert wb.audit(endless).rows == 6


def test_a_packed_dataset_that_was_saved_reads_as_in_the_trainer(smol_tokenizer, tmp_path):
    settings = {**ASSISTANT, "packing": True, "max_length": 200}
    trainer = sft_trainer(LONGER, smol_tokenizer, tmp_path, **settings)
    trainer.train_dataset.to_parquet(tmp_path / "packed.parquet")
    saved = wb.audit(tmp_path / "packed.parquet", smol_tokenizer)
    live = wb.audit(trainer)
    assert (saved.tokens, saved.trained_tokens) == (live.tokens, live.trained_tokens)
    assert saved.findings == []


def test_batches_without_labels_are_refused(smol_tokenizer, tmp_path):
    trainer = plain_trainer(tokenized(smol_tokenizer, CHATS), smol_tokenizer, tmp_path, None)
    with pytest.raises(wb.WorkbenchError, match="no label for each"):
        wb.audit(trainer)
    with pytest.raises(wb.WorkbenchError, match="Give a model"):
        wb.audit(CHATS)
