"""`wb.fix` on real templates, judged from outside: by transformers itself, and by minijinja.

`WORKBENCH_TEMPLATE_CORPUS` names their folder. The conversations here are not those of the proof.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from random import Random

from jinja2 import TemplateError
from transformers.utils.chat_template_utils import render_jinja_template

import workbench as wb
from benchmarks.measure import report
from workbench.core.errors import RenderError
from workbench.core.values import Json
from workbench.templates.portability.in_minijinja import render_request
from workbench.templates.repair import shapes

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
_EARLIER_LINT = "258c129"
_LINT_SCRIPT = """
import json, sys, workbench as wb
json.dump({path: [found.to_dict() for found in wb.lint(path)] for path in sys.argv[1:]}, sys.stdout)
"""
# How that lint's titles begin, and the plain equivalent of each one's request.
_SHAPES = {
    "With content as a list": lambda request: shapes.with_strings(request, None),
    "With content as a string": lambda request: shapes.with_parts(request, None),
    "With null content": lambda request: shapes.with_messages(
        request, None, lambda message: {**message, "content": message["content"] or ""}
    ),
    "With arguments as JSON text": shapes.with_object_arguments,
    "With arguments as an object": shapes.with_text_arguments,
    "With a developer message": lambda request: shapes.with_messages(
        request, ["developer"], lambda message: {**message, "role": "system"}
    ),
}
_WORDS = ["Slack water.", "Wie hoch?\nZwei Meter.", " A space first", "x = {'a': 1}", "好的。 "]
_PARAMETERS = {"type": "object", "properties": {"id": {"type": "string", "description": "Which."}}}
_TOOL = {
    "type": "function",
    "function": {"name": "read_buoy", "description": "Read a buoy.", "parameters": _PARAMETERS},
}


def in_transformers(source: str, request: Json) -> tuple[str, list[int]] | None:
    """The prompt and the offsets in its mask, or None if it fails."""
    messages = [
        {key: value for key, value in message.items() if value is not None}
        for message in request["messages"]
    ]
    try:
        (text,), masks = render_jinja_template(
            [messages],
            tools=request.get("tools"),
            chat_template=source,
            return_assistant_tokens_mask="endgeneration" in source,
            add_generation_prompt=request.get("add_generation_prompt", True),
            **{**TOKENS, **request.get("chat_template_kwargs", {})},
        )
    except (TemplateError, TypeError):
        return None
    return text, _offsets(masks[0] if masks else [])


def _offsets(ranges: list[tuple[int, int]]) -> list[int]:
    return [offset for start, end in ranges for offset in range(start, end)]


def training_examples(template: wb.Template, count: int) -> Iterator[Json]:
    """Seeded conversations that end in an answer, spelled as the template takes them."""
    random = Random(7)
    can = template.capabilities
    for _ in range(count):
        has_tools = can.needs_tool_list or (can.tools and random.random() < 0.5)
        messages: list[Json] = []
        if can.system_role and random.random() < 0.4:
            messages.append({"role": "system", "content": random.choice(_WORDS)})
        for turn in range(random.randint(1, 4)):
            messages.append({"role": "user", "content": random.choice(_WORDS)})
            if has_tools and can.tool_calls and random.random() < 0.5:
                messages += _call_and_result(f"buoy0000{turn}")
            messages.append({"role": "assistant", "content": random.choice(_WORDS)})
            if can.reasoning and random.random() < 0.5:
                messages[-1]["reasoning_content"] = random.choice(_WORDS)
        request: Json = {"messages": messages, "add_generation_prompt": False}
        if has_tools:
            request["tools"] = [_TOOL["function"] if can.needs_flat_tools else _TOOL]
        if can.arguments == ["string"]:
            request = shapes.with_text_arguments(request)
        yield shapes.with_parts(
            request, [role for role in can.content if can.content[role] == ["parts"]]
        )


def _call_and_result(call_id: str) -> list[Json]:
    function = {"name": "read_buoy", "arguments": {"id": "B-7"}}
    call = {"id": call_id, "type": "function", "function": function}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "2.1 m", "tool_call_id": call_id, "name": "read_buoy"},
    ]


def mask_faults(template: wb.Template, mended: str, count: int = 20) -> Iterator[str]:
    """Where transformers' text or mask for the mended source is not ours for the original."""
    if "endgeneration" not in mended:
        yield "no tags"
        return
    for request in training_examples(template, count):
        was = in_transformers(template.source, request)
        if was is None:
            continue
        now = in_transformers(mended, request)
        prompt = wb.render(request, template, adapt=False)
        is_refused = now is None and any("dropped" in found.code for found in prompt.findings)
        if not is_refused and now != (was[0], _offsets(prompt.assistant_spans)):
            yield json.dumps(request)


def minijinja_faults(template: wb.Template, served: str, count: int = 20) -> Iterator[str]:
    """The requests that minijinja renders otherwise than it did, and that are not refused."""
    for request in training_examples(template, count):
        was = now = None
        with suppress(RenderError):
            was = render_request(template.source, request, TOKENS)
            now = render_request(served, request, TOKENS)
        if was != now and in_transformers(served, request) is not None:
            yield json.dumps(request)


def _earlier_findings(paths: list[Path]) -> dict[str, list[Json]]:
    """What lint reported before there was a fix."""
    root = Path(__file__).parent.parent
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", _EARLIER_LINT, "workbench"], cwd=root)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        command = [sys.executable, "-c", _LINT_SCRIPT, *map(str, paths)]
        output = subprocess.check_output(
            command, cwd=folder, env={**os.environ, "PYTHONPATH": folder}
        )
    findings: dict[str, list[Json]] = json.loads(output)
    return findings


def _shapes_mended(original: str, mended: str, findings: list[Json]) -> Iterator[bool]:
    """For each finding about a shape, whether its request now gives its plain equivalent's text."""
    for finding in findings:
        for title, plain in _SHAPES.items():
            if finding["message"].startswith(title):
                wanted = in_transformers(original, plain(finding["request"]))
                now = in_transformers(mended, finding["request"])
                yield wanted is not None and now is not None and now[0] == wanted[0]


def main() -> None:
    folder = os.environ.get("WORKBENCH_TEMPLATE_CORPUS")
    if not folder:
        print("Set WORKBENCH_TEMPLATE_CORPUS to measure wb.fix.")
        return
    paths = sorted(Path(folder).resolve().rglob("*.jinja"))
    earlier = _earlier_findings(paths)
    seconds = []
    tagged = []
    mended = []
    portable = []
    for path in paths:
        template = wb.Template.load(path).with_tokens(TOKENS)
        start = time.process_time()
        fix = wb.fix(template)
        seconds.append(time.process_time() - start)
        faults = {}
        if "endgeneration" not in template.source:
            faults["mask"] = next(mask_faults(template, fix.source), None)
            tagged.append(faults["mask"] is None)
        results = list(_shapes_mended(template.source, fix.source, earlier[str(path)]))
        mended += results
        faults["shapes"] = None if all(results) else f"{results.count(False)} left"
        served = fix.serving_sources.get("default", fix.source)
        faults["minijinja"] = next(minijinja_faults(template, served), None)
        portable.append(faults["minijinja"] is None)
        for kind, fault in faults.items():
            if fault:
                print(f"  {path.stem}, {kind}: {fault[:600]}", flush=True)

    for name, results, target in (
        ("Templates whose new tags give the inferred mask, %", tagged, 95),
        ("Findings on shapes that are mended, %", mended, 90),
        ("Mended templates that minijinja renders alike, %", portable, 100),
    ):
        detail = f"{sum(results)} of {len(results)}"
        report(name, 100 * sum(results) / len(results), detail, at_least=target)
    slowest = f"the slowest takes {max(seconds):.1f} s"
    report("CPU seconds of the median fix", statistics.median(seconds), slowest, at_most=2)


if __name__ == "__main__":
    main()
