"""Rendering and tokenizing, against transformers.

WORKBENCH_TEMPLATE_CORPUS names a folder of templates. Without it, the shipped examples are used.
"""

import os
import statistics
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

from transformers import AutoTokenizer
from transformers.utils.chat_template_utils import render_jinja_template

import workbench as wb
from benchmarks.measure import interleaved, report, seconds
from tests.support import GRANITE, SMOL
from workbench import examples
from workbench.core.values import Json

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
MASKED = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content }}<|im_end|>{% endgeneration %}"
    "{% else %}{{ m.content }}<|im_end|>{% endif %}"
    "{{ '\\n' }}{% endfor %}"
)
SHORT_TEMPLATE_CHARS = 2000


def chat(length: int) -> list[Json]:
    """Messages in which the user and the assistant take turns."""
    text = "The tide turns at six, and the harbour office opens an hour later. "
    roles = ("user", "assistant")
    return [
        {"role": roles[index % 2], "content": f"{index}: {text * 2}"} for index in range(length)
    ]


def corpus(pattern: str) -> list[wb.Template]:
    folder = os.environ.get("WORKBENCH_TEMPLATE_CORPUS") or Path(examples.__file__).parent
    files = sorted(Path(folder).glob(pattern))
    return [wb.Template.load(file).with_tokens(TOKENS) for file in files]


def render_theirs(request: Json, source: str) -> object:
    return render_jinja_template(
        [request["messages"]],
        request.get("tools"),
        chat_template=source,
        add_generation_prompt=True,
        **TOKENS,
    )


def render_ours(request: Json, template: wb.Template, field: str, *, adapt: bool = False) -> object:
    """One field of the prompt. Reading it is part of the cost, since some are made on demand."""
    return getattr(wb.render(request, template, adapt=adapt), field)


def can_render(request: Json, template: wb.Template) -> bool:
    try:
        wb.render(request, template, adapt=False)
    except wb.WorkbenchError:
        return False
    return True


def rendering(name: str, request: Json) -> None:
    """The cost of a source map, and of all findings, on a typical template."""
    with_spans = []
    with_findings = []
    for template in corpus("*.jinja"):
        if not can_render(request, template):
            continue
        theirs_s, spans_s, findings_s = interleaved(
            partial(render_theirs, request, template.source),
            partial(render_ours, request, template, "spans"),
            partial(render_ours, request, template, "findings"),
            repeats=10,
        )
        with_spans.append(spans_s / theirs_s)
        with_findings.append(findings_s / theirs_s)
    report(
        f"render with spans / transformers ({name})",
        statistics.median(with_spans),
        f"median of {len(with_spans)} templates; "
        f"with all findings too: {statistics.median(with_findings):.1f}",
        at_most=1.5,
    )


def paired_ratio(ours: Callable[[], object], theirs: Callable[[], object]) -> float:
    """The median ratio of times taken back to back.

    The worst of many ratios picks up any noise, and a change in the machine's speed hits both
    halves of a pair alike.
    """
    ours()
    theirs()
    return statistics.median(seconds(ours, 20) / seconds(theirs, 20) for _ in range(21))


def short_templates() -> None:
    """The cost of a source map where it weighs most: on templates that do little else."""
    request = {"messages": chat(41)}
    ratios = {}
    for template in [wb.Template.load(SMOL), *corpus("**/*.jinja")]:
        is_short = len(template.source) < SHORT_TEMPLATE_CHARS
        if not is_short or "string" not in template.capabilities.content["user"]:
            continue
        theirs = partial(render_theirs, request, template.source)
        raw = partial(render_ours, request, template, "spans", adapt=False)
        adapted = partial(render_ours, request, template, "spans", adapt=True)
        slower = max(paired_ratio(raw, theirs), paired_ratio(adapted, theirs))
        ratios[Path(template.name).name] = slower
    worst = max(ratios, key=ratios.__getitem__)
    report(
        "render with spans / transformers (41 messages, short template)",
        ratios[worst],
        f"worst of {len(ratios)}: {worst}; median: {statistics.median(ratios.values()):.2f}",
        at_most=1.5,
    )


def masks() -> None:
    """The cost of token ids with an assistant mask."""
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    messages = chat(12)
    request = {"messages": messages, "add_generation_prompt": False}
    untagged = MASKED.replace("{% generation %}", "").replace("{% endgeneration %}", "")

    def theirs() -> list[int]:
        encoded = tokenizer.apply_chat_template(
            messages, chat_template=MASKED, return_assistant_tokens_mask=True
        )
        return encoded["assistant_masks"]

    def ours(template: wb.Template) -> list[int]:
        return wb.tokenize(wb.render(request, template), tokenizer).assistant_mask

    for name, template in (("tags", wb.Template(MASKED)), ("inferred", wb.Template(untagged))):
        assert ours(template) == theirs()
        theirs_s, ours_s = interleaved(theirs, partial(ours, template), repeats=30)
        report(
            f"ids and mask ({name}) / apply_chat_template",
            ours_s / theirs_s,
            f"{ours_s * 1e6:.0f} µs",
            at_most=1.5,
        )


def scaling() -> None:
    """Whether time and memory grow in step with the number of messages."""
    template = wb.Template.load(SMOL)

    def everything(messages: list[Json]) -> object:
        prompt = wb.render(messages, template)
        return prompt.assistant_spans, prompt.findings, prompt

    def peak_bytes(messages: list[Json]) -> int:
        tracemalloc.start()
        everything(messages)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    small = chat(1000)
    large = chat(10_000)
    small_s, large_s = interleaved(partial(everything, small), partial(everything, large))
    report(
        "10,000 messages / 1,000: time",
        large_s / small_s,
        f"{large_s * 1000:.0f} ms, with mask and findings",
        at_most=12,
    )
    report(
        "10,000 messages / 1,000: memory",
        peak_bytes(large) / peak_bytes(small),
        "peak, by tracemalloc",
        at_most=12,
    )


def diff_scaling() -> None:
    """Whether a diff's time grows in step with its input. A template's own time is told apart."""
    named = [*corpus("Qwen3.jinja"), *corpus("gpt-oss.jinja")]
    left, right = named or corpus("*.jinja")[:2]

    def repeated(length: int) -> list[Json]:
        return [{**message, "content": "Go on.\nYes."} for message in chat(length)]

    def text(length: int) -> str:
        return "".join(message["content"] for message in chat(length))

    def render_both(messages: list[Json]) -> object:
        return [wb.render(messages, template).findings for template in (left, right)]

    templates = partial(wb.diff, left=left, right=right)
    cases = [
        ("renders alone", chat, render_both),
        ("varied chat", chat, templates),
        ("repetitive chat", repeated, templates),
        ("varied chat, tokens", chat, partial(templates, model=SMOL)),
        ("repetitive chat, tokens", repeated, partial(templates, model=SMOL)),
        ("two tokenizers", text, partial(wb.diff, left=SMOL, right=GRANITE)),
    ]
    for name, build, work in cases:
        small_s, large_s = interleaved(
            partial(work, build(500)), partial(work, build(4000)), rounds=3
        )
        detail = f"{large_s * 1000:.0f} ms"
        report(f"diff of 4,000 messages / 500 ({name})", large_s / small_s, detail, at_most=12)


if __name__ == "__main__":
    rendering("3 messages", {"messages": chat(3), "tools": None})
    rendering("11 messages, a tool", {"messages": chat(11), "tools": examples.WEATHER["tools"]})
    short_templates()
    masks()
    scaling()
    diff_scaling()
