"""The streaming parser against vLLM's, on the same tokens and ids.

`make peers` builds vLLM's environment.
"""

import json
import os
import statistics
from functools import partial

from benchmarks.measure import interleaved, report, seconds
from tests.parsing.hostile import families
from workbench.parsing.pieces import Chunk
from workbench.parsing.recorder import RecordingParser
from workbench.parsing.replay.differences import first_difference
from workbench.parsing.replay.peers.choose import open_parser
from workbench.parsing.replay.peers.interface import our_parser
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
}


def call(name: str, argument_chars: int) -> str:
    """A call in the named format, with one argument of about this length."""
    body = WORDS * (argument_chars // len(WORDS))
    return CALLS[name].replace("BODY", body.strip())


def run(parser_class: type[StreamParser], setting: Setting, chunks: list[Chunk]) -> None:
    parser = parser_class(
        setting.format, thinking=setting.thinking, tools=TOOLS, tokenizer=setting.table
    )
    for text, ids in chunks:
        parser.feed(text, ids)
    parser.finish()


def against_vllm(name: str) -> None:
    """Report the time for about 100 tokens of reasoning, 30 of content and a call of 1 kB."""
    output = f"<think>{WORDS * 10}</think>{WORDS * 3}{call(name, 1000)}"
    setting, chunks = set_up(output, name, thinking=True, tools=TOOLS)
    vllm_seconds = []
    plain_seconds = []
    recording_seconds = []
    with open_parser("vllm", setting, PYTHON) as vllm:
        ours = our_parser(setting)(chunks)
        difference = first_difference(ours.message, vllm(chunks).message, loose=True)
        assert difference is None, difference
        for _ in range(ROUNDS):
            vllm_seconds.append(vllm(chunks).seconds)
            plain_seconds.append(seconds(partial(run, StreamParser, setting, chunks)))
            recording_seconds.append(seconds(partial(run, RecordingParser, setting, chunks)))

    def token_us(times: list[float]) -> float:
        return statistics.median(times) * 1e6 / len(chunks)

    vllm_us = token_us(vllm_seconds)
    plain_us = token_us(plain_seconds)
    recording_us = token_us(recording_seconds)
    report(
        f"{name}: StreamParser / vLLM",
        plain_us / vllm_us,
        f"{plain_us:.1f} against {vllm_us:.1f} µs a token",
        at_most=0.25,
    )
    report(
        f"{name}: with steps / vLLM",
        recording_us / vllm_us,
        f"{recording_us:.1f} µs a token",
        at_most=1,
    )


def against_length(name: str) -> None:
    """Report whether a token costs more in a long argument than in a short one."""
    small_setting, small_chunks = set_up(call(name, 1000), name, thinking=False, tools=TOOLS)
    large_setting, large_chunks = set_up(call(name, 10**6), name, thinking=False, tools=TOOLS)
    small_seconds, large_seconds = interleaved(
        partial(run, StreamParser, small_setting, small_chunks),
        partial(run, StreamParser, large_setting, large_chunks),
        rounds=3,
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
            partial(family, 12_500), partial(family, 100_000), rounds=3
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
    for name in CALLS:
        against_vllm(name)
        against_length(name)


if __name__ == "__main__":
    main()
