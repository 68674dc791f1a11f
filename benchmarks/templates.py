"""Rendering and tokenizing against transformers. WORKBENCH_TEMPLATE_CORPUS names a folder of templates."""

import os
import statistics
import tracemalloc
from functools import partial
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

import workbench as wb
from benchmarks.measure import interleaved, report
from tests.support import SMOL
from workbench import examples

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
MASKED = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content }}<|im_end|>{% endgeneration %}{% else %}{{ m.content }}<|im_end|>{% endif %}"
    "{{ '\\n' }}{% endfor %}"
)


def chat(length: int) -> list[dict[str, Any]]:
    text = "The tide turns at six, and the harbour office opens an hour later. "
    return [
        {"role": ("user", "assistant")[at % 2], "content": f"{at}: {text * 2}"}
        for at in range(length)
    ]


def theirs(messages: Any, tools: Any, source: str) -> Any:
    return render_jinja_template(
        [messages], tools, chat_template=source, add_generation_prompt=True, **TOKENS
    )


def rendering() -> None:
    folder = os.environ.get("WORKBENCH_TEMPLATE_CORPUS")
    files = sorted(Path(folder or Path(examples.__file__).parent).glob("*.jinja"))
    for name, messages, tools in (
        ("3 messages", chat(3), None),
        ("11 messages, a tool", chat(11), examples.WEATHER["tools"]),
    ):
        ratios, checked = [], []
        for file in files:
            template = wb.Template.load(file).with_tokens(TOKENS)
            ours = partial(wb.render, {"messages": messages, "tools": tools}, template, adapt=False)
            try:
                ours()
            except wb.WorkbenchError:
                continue
            works = (
                partial(theirs, messages, tools, template.source),
                lambda f=ours: f().spans,
                lambda f=ours: f().findings,
            )
            base, spans, everything = interleaved(*works, repeats=10)
            ratios.append(spans / base)
            checked.append(everything / base)
        detail = f"median of {len(ratios)} templates; with all findings too: {statistics.median(checked):.1f}"
        report(
            f"render with spans / transformers ({name})",
            statistics.median(ratios),
            detail,
            at_most=1.5,
        )


def masks() -> None:
    tokenizer, messages = AutoTokenizer.from_pretrained(SMOL), chat(12)
    request = {"messages": messages, "add_generation_prompt": False}
    base = partial(
        tokenizer.apply_chat_template,
        messages,
        chat_template=MASKED,
        return_assistant_tokens_mask=True,
    )
    untagged = MASKED.replace("{% generation %}", "").replace("{% endgeneration %}", "")
    for name, template in (("tags", wb.Template(MASKED)), ("inferred", wb.Template(untagged))):

        def ours(template: wb.Template = template) -> list[int]:
            return wb.tokenize(wb.render(request, template), tokenizer).assistant_mask

        assert ours() == base()["assistant_masks"]
        slow, fast = interleaved(base, ours, repeats=30)
        report(
            f"ids and mask ({name}) / apply_chat_template",
            fast / slow,
            f"{fast * 1e6:.0f} µs",
            at_most=1.5,
        )


def scaling() -> None:
    template = wb.Template.load(SMOL)

    def everything(messages: Any) -> Any:
        prompt = wb.render(messages, template)
        return prompt.assistant_spans, prompt.findings, prompt

    def peak(messages: Any) -> int:
        tracemalloc.start()
        everything(messages)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    small, large = chat(1000), chat(10_000)
    short, long = interleaved(lambda: everything(small), lambda: everything(large))
    report(
        "10,000 messages / 1,000: time",
        long / short,
        f"{long * 1000:.0f} ms, with mask and findings",
        at_most=12,
    )
    report(
        "10,000 messages / 1,000: memory",
        peak(large) / peak(small),
        "peak, by tracemalloc",
        at_most=12,
    )


if __name__ == "__main__":
    rendering()
    masks()
    scaling()
