"""A model is trained twice, with its stop token masked and not."""

import pytest

import workbench as wb
from tests.auditing.tiny_trainers import QUIET, padding_collator
from tests.generation import architectures
from tests.support import assistant, codes, user

pytestmark = pytest.mark.model

CHATS = [[user(f"Tide {day}?"), assistant(f"At {day}.")] for day in range(1, 9)]


def trainer_with(pad_token, folder):
    from transformers import Trainer, TrainingArguments

    model, tokenizer = architectures.built("llama")
    tokenizer.pad_token = pad_token
    rows = [{"input_ids": tokenizer.apply_chat_template(chat)["input_ids"]} for chat in CHATS]
    settings = TrainingArguments(folder, max_steps=80, learning_rate=0.01, **QUIET)
    return Trainer(model, settings, padding_collator(tokenizer), rows, processing_class=tokenizer)


def test_the_audit_tells_the_two_apart_before_training_and_the_scores_after_it(tmp_path):
    good = trainer_with("<|pad|>", tmp_path)
    masked = trainer_with("<|end|>", tmp_path)
    assert codes(wb.audit(good, mode="whole")) == []
    assert codes(wb.audit(masked, mode="whole")) == ["stop-token-untrained"]

    pipelines = []
    for trainer in (good, masked):
        trainer.train()
        pipelines.append(wb.Pipeline(trainer.model, tokenizer=trainer.processing_class))
    stopping, running_on = pipelines
    scores = wb.score(CHATS[0], running_on, against=stopping)
    assert scores.stop_probability < 0.01 < 0.9 < scores.against.stop_probability
    assert scores.worst_token == scores.turns[-1].stop_token
    assert [(finding.code, finding.severity) for finding in scores.findings] == [
        ("unlikely-stop", "warning")
    ]
    assert codes(wb.score(CHATS, stopping)) == []
    assert codes(wb.score(CHATS, running_on)) == ["unlikely-stop"]

    request = {"messages": CHATS[0][:1], "max_tokens": 20, "temperature": 0}
    finishes = [wb.trace(request, pipeline).generation.finish_reason for pipeline in pipelines]
    assert finishes == ["stop", "length"]
