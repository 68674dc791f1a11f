"""Plain transformers as the judge of a trace."""

import pytest
import torch
import transformers

import workbench as wb

NEW_TOKENS = 5


class Oracle:
    """A model and its processor, which answer each request from nothing."""

    def __init__(self, model, processor):
        self.model = model
        self.processor = processor

    @classmethod
    def load(cls, folder, device="cpu"):
        model_class = transformers.AutoModelForCausalLM
        processor_folder = folder
        if (folder / "processor_config.json").exists():
            model_class = transformers.AutoModelForImageTextToText
        if (folder / "adapter_config.json").exists():
            processor_folder = folder.with_name("llama")
        model = model_class.from_pretrained(folder).to(device)
        return cls(model, transformers.AutoProcessor.from_pretrained(processor_folder))

    def answer(self, messages, new_tokens=NEW_TOKENS, **options):
        """The prompt's ids, and the greedy ids with their log-probabilities."""
        inputs = self.processor.apply_chat_template(
            messages,
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            **options,
        )
        output = self.model.generate(
            **inputs.to(self.device),
            do_sample=False,
            max_new_tokens=new_tokens,
            output_logits=True,
            return_dict_in_generate=True,
        )
        prompt_ids = inputs["input_ids"][0].tolist()
        logprobs = [step[0].log_softmax(-1).max().item() for step in output.logits]
        return prompt_ids, output.sequences[0, len(prompt_ids) :].tolist(), logprobs

    @property
    def device(self):
        device = self.model.device
        return torch.device("cpu") if device.type == "meta" else device

    def check(self, pipeline, messages):
        """The generation of the pipeline's trace, which must be the oracle's."""
        trace = greedy(pipeline, messages)
        assert_same(trace, self.answer(messages))
        return trace.generation


def greedy(model, messages, **settings):
    request = {"messages": messages, "temperature": 0, "max_tokens": NEW_TOKENS, **settings}
    trace = wb.trace(request, model)
    assert trace.failure is None, trace.failure.message
    return trace


def assert_same(trace, answer):
    """Log-probabilities show a wrong position or a stale cache even where the ids don't."""
    prompt_ids, token_ids, logprobs = answer
    assert trace.tokens.ids == prompt_ids
    assert trace.generation.token_ids == token_ids
    own_logprobs = [token.logprob for token in trace.generation.tokens]
    assert own_logprobs == pytest.approx(logprobs, abs=1e-3)
