"""Finding a format from a template or from an output, and parsing with an inferred one.

`WORKBENCH_TEMPLATE_CORPUS` names a folder of real templates. All times are CPU time.
"""

import os
import statistics
import time
from functools import partial
from pathlib import Path
from unittest import mock

import workbench as wb
from benchmarks.measure import cpu_seconds, interleaved, report
from benchmarks.parser import CALLS, TOOLS, WORDS, answer, run
from workbench.parsing.formats import from_output
from workbench.parsing.formats.inference.examine import examine
from workbench.parsing.replay.setting import set_up
from workbench.parsing.stream_parser import StreamParser

_TURNS = (
    "{% for m in messages %}<|{{ m.role }}|>"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content or '' }}{% if m.tool_calls %}CALLS{% endif %}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
_EACH_CALL = "{% for c in m.tool_calls %}"
_EACH_ARGUMENT = "{% for key, value in c.function.arguments.items() %}"
_VALUE = "{{ value if value is string else value | tojson }}"
TEMPLATE_CALLS = {
    "hermes": (
        _EACH_CALL + '<tool_call>\n{"name": "{{ c.function.name }}", "arguments": '
        "{{ c.function.arguments | tojson }}}\n</tool_call>{% endfor %}"
    ),
    "qwen3_coder": (
        _EACH_CALL
        + "<tool_call>\n<function={{ c.function.name }}>\n"
        + _EACH_ARGUMENT
        + "<parameter={{ key }}>\n"
        + _VALUE
        + "\n</parameter>\n{% endfor %}</function>\n</tool_call>{% endfor %}"
    ),
}
_MADE_UP = """
version = 2
reasoning = { open = "<think>", close = "</think>" }
calls = { call = "<WORD_call>{name}<WORD_with>{json}</WORD_call>" }
"""


def finding_a_format(files: list[Path]) -> None:
    """Report the CPU time of the slowest template, each of which is seen for the first time."""
    wb.find_format(_TURNS.replace("CALLS", TEMPLATE_CALLS["hermes"]))  # The imports.
    seconds = {}
    for file in files:
        start = time.process_time()
        wb.find_format(wb.Template.load(file))
        seconds[file.stem] = time.process_time() - start
    slowest = max(seconds, key=seconds.__getitem__)
    median = statistics.median(seconds.values())
    detail = f"the slowest of {len(files)} is {slowest}; the median is {median:.2f}"
    report("finding a format: seconds of CPU", seconds[slowest], detail, at_most=0.5)


def inferred_against_shipped(name: str) -> None:
    """Report the time with a format that is inferred from a template in a shipped syntax."""
    template = wb.Template(_TURNS.replace("CALLS", TEMPLATE_CALLS[name]))
    inferred = examine(template.program(tools=True), uses_shipped=False)
    assert inferred.is_inferred
    assert inferred.reads_calls
    works = [
        partial(run, StreamParser, *set_up(answer(name), spec, thinking=True, tools=TOOLS))
        for spec in (inferred.format, name)
    ]
    inferred_seconds, shipped_seconds = interleaved(*works, rounds=200, timer=cpu_seconds)
    ratio = inferred_seconds / shipped_seconds
    report(f"{name}: an inferred format / the shipped one", ratio, "", at_most=1.1)


def detection_with_more_formats() -> None:
    """Report the output whose detection suffers most from 500 more formats."""
    known = from_output._rare_sources()
    more = known | {f"made_up_{n}": _MADE_UP.replace("WORD", f"w{n}") for n in range(500)}
    outputs = {name: answer(name) for name in CALLS}
    outputs["plain text"] = WORDS * 50
    outputs["unknown markup"] = WORDS * 10 + '<zz_tool_use>{"port": "Brest"}</zz_tool_use>'
    ratios = {}
    for name, output in outputs.items():
        pairs = [(_detection(output, more), _detection(output, known)) for _ in range(7)]
        ratios[name] = statistics.median(after / before for after, before in pairs)
    worst = max(ratios, key=ratios.__getitem__)
    detail = f"the worst of {len(ratios)} outputs is {worst}"
    report("a parse with detection: 500 more formats / today's", ratios[worst], detail, at_most=1.2)


def _detection(output: str, rare_sources: dict[str, str]) -> float:
    """The time for a parse that detects its format, if these are the files in `more/`."""
    with mock.patch.object(from_output, "_rare_sources", lambda: rare_sources):
        from_output._formats_by_marker.cache_clear()
        wb.parse(output)  # It builds the index of markers.
        seconds = cpu_seconds(partial(wb.parse, output), repeats=20)
    from_output._formats_by_marker.cache_clear()
    return seconds


def main() -> None:
    folder = os.environ.get("WORKBENCH_TEMPLATE_CORPUS")
    if folder:
        finding_a_format(sorted(Path(folder).rglob("*.jinja")))
    for name in TEMPLATE_CALLS:
        inferred_against_shipped(name)
    detection_with_more_formats()


if __name__ == "__main__":
    main()
