"""The streaming parser against vLLM's, on the same tokens and ids. All times are CPU time.

`make peers` builds vLLM's environment.
"""

import json
import os
import statistics
from functools import partial

from benchmarks.measure import cpu_seconds, interleaved, report
from tests.parsing.hostile import families
from workbench.parsing.pieces import Chunk
from workbench.parsing.recorder import RecordingParser
from workbench.parsing.replay.differences import first_difference
from workbench.parsing.replay.peers.interface import our_parser
from workbench.parsing.replay.peers.process import PeerProcess, open_process
from workbench.parsing.replay.peers.setup import setup_for
from workbench.parsing.replay.setting import Setting, set_up
from workbench.parsing.stream_parser import StreamParser

PYTHON = os.environ.get("WORKBENCH_PEER_PYTHON", ".venv-peers/bin/python")
ROUNDS = 40
TOOLS = [
    {
        "type": "function",
        "function": {"name": "save", "parameters": {"properties": {"body": {"type": "string"}}}},
    }
]
WORDS = "the tide turns at six and the harbour opens "
CALLS = {
    "kimi_k2": (
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.save:0"
        '<|tool_call_argument_begin|>{"body": "BODY"}<|tool_call_end|><|tool_calls_section_end|>'
    ),
    "qwen3_coder": (
        "<tool_call>\n<function=save>\n<parameter=body>\nBODY\n</parameter>\n</function>\n"
        "</tool_call>"
    ),
    "hermes": (
        f"<tool_call>\n{json.dumps({'name': 'save', 'arguments': {'body': 'BODY'}})}\n</tool_call>"
    ),
    "deepseek_v32": (
        '<｜DSML｜function_calls>\n<｜DSML｜invoke name="save">\n<｜DSML｜parameter name="body" '
        'string="true">BODY</｜DSML｜parameter>\n</｜DSML｜invoke>\n</｜DSML｜function_calls>'
    ),
}


def call(name: str, argument_chars: int) -> str:
    """A call in the named format, with one argument of about this length."""
    body = WORDS * (argument_chars // len(WORDS))
    return CALLS[name].replace("BODY", body.strip())


def run(parser_class: type[StreamParser], setting: Setting, chunks: list[Chunk]) -> None:
    _feed(_new_parser(parser_class, setting), chunks)


def _new_parser(parser_class: type[StreamParser], setting: Setting) -> StreamParser:
    return parser_class(
        setting.format, thinking=setting.thinking, tools=TOOLS, tokenizer=setting.table
    )


def _feed(parser: StreamParser, chunks: list[Chunk]) -> None:
    for text, ids in chunks:
        parser.feed(text, ids)
    parser.finish()


def answer(name: str) -> str:
    """About 100 tokens of reasoning, 30 of content and a call of 1 kB."""
    return f"<think>{WORDS * 10}</think>{WORDS * 3}{call(name, 1000)}"


def short_answer(name: str) -> str:
    """20 tokens of reasoning and a call with two words in it. Most of it is markup."""
    return f"<think>{WORDS * 2}</think>{CALLS[name].replace('BODY', 'Le Havre')}"


def against_vllm(name: str, vllm: PeerProcess) -> None:
    """Report the time for each token of a long answer and of a short one."""
    for label, output, parser_class, target in [
        ("StreamParser", answer(name), StreamParser, 0.25),
        ("a short answer", short_answer(name), StreamParser, 0.25),
        ("with steps", answer(name), RecordingParser, 1),
    ]:
        ours_us, vllm_us = _token_us(output, name, parser_class, vllm)
        detail = f"{ours_us:.1f} against {vllm_us:.1f} µs a token"
        report(f"{name}: {label} / vLLM", ours_us / vllm_us, detail, at_most=target)


def _token_us(
    output: str, name: str, parser_class: type[StreamParser], vllm: PeerProcess
) -> tuple[float, float]:
    """Our median time for a token, and vLLM's. Both must read the same message."""
    setting, chunks = set_up(output, name, thinking=True, tools=TOOLS)
    vllm.set_up(setup_for("vllm", "", setting))
    ours = our_parser(setting)(chunks)
    difference = first_difference(ours.message, vllm.run(chunks).message, loose=True)
    assert difference is None, difference
    our_seconds = []
    vllm_seconds = []
    for _ in range(ROUNDS):
        vllm_seconds.append(vllm.run(chunks).seconds)
        parser = _new_parser(parser_class, setting)  # Making vLLM's is not timed either.
        our_seconds.append(cpu_seconds(partial(_feed, parser, chunks)))
    scale = 1e6 / len(chunks)
    return statistics.median(our_seconds) * scale, statistics.median(vllm_seconds) * scale


def against_length(name: str) -> None:
    """Report whether a token costs more in a long argument than in a short one."""
    small_setting, small_chunks = set_up(call(name, 1000), name, thinking=False, tools=TOOLS)
    large_setting, large_chunks = set_up(call(name, 10**6), name, thinking=False, tools=TOOLS)
    small_seconds, large_seconds = interleaved(
        partial(run, StreamParser, small_setting, small_chunks),
        partial(run, StreamParser, large_setting, large_chunks),
        rounds=3,
        timer=cpu_seconds,
    )
    small_us = small_seconds * 1e6 / len(small_chunks)
    large_us = large_seconds * 1e6 / len(large_chunks)
    report(
        f"{name}: a token of a 1 MB argument / of a 1 kB one",
        large_us / small_us,
        f"{large_us:.1f} µs",
        at_most=1.2,
    )


def against_hostile_input() -> None:
    """Report the family of hostile inputs whose time grows fastest. Quadratic time would give 8."""
    ratios = {}
    for name, family in families().items():
        small_seconds, large_seconds = interleaved(
            partial(family, 12_500), partial(family, 100_000), rounds=3, timer=cpu_seconds
        )
        ratios[name] = large_seconds / small_seconds / 8
    worst = max(ratios, key=ratios.__getitem__)
    report(
        "hostile input: a character of 100 kB / of 12.5 kB",
        ratios[worst],
        f"the worst of {len(ratios)} families is {worst!r}",
        at_most=2,
    )


def main() -> None:
    against_hostile_input()
    with open_process(PYTHON) as vllm:
        for name in CALLS:
            against_vllm(name, vllm)
            against_length(name)


if __name__ == "__main__":
    main()
