"""The streaming parser against vLLM's, on the same tokens and ids. `make peers` builds vLLM's environment."""

import json
import os
import statistics
from functools import partial

from benchmarks.measure import interleaved, report, seconds
from workbench.parsing.pieces import Chunk
from workbench.parsing.recorder import RecordingParser
from workbench.parsing.replay.compare import fields_of, message_of, prepare
from workbench.parsing.replay.peers.interface import Setting, open_parser, ours
from workbench.parsing.stream_parser import StreamParser

PYTHON = os.environ.get("WORKBENCH_PEER_PYTHON", ".venv-peers/bin/python")
TOOLS = [
    {
        "type": "function",
        "function": {"name": "save", "parameters": {"properties": {"body": {"type": "string"}}}},
    }
]
WORDS = "the tide turns at six and the harbour opens "
CALLS = {
    "kimi_k2": "<|tool_calls_section_begin|><|tool_call_begin|>functions.save:0<|tool_call_argument_begin|>"
    '{"body": "BODY"}<|tool_call_end|><|tool_calls_section_end|>',
    "qwen3_coder": "<tool_call>\n<function=save>\n<parameter=body>\nBODY\n</parameter>\n</function>\n</tool_call>",
    "hermes": f"<tool_call>\n{json.dumps({'name': 'save', 'arguments': {'body': 'BODY'}})}\n</tool_call>",
}


def output(name: str, argument_chars: int) -> tuple[Setting, list[Chunk]]:
    """About 100 tokens of reasoning and 30 of content, then one call."""
    call = CALLS[name].replace("BODY", (WORDS * (argument_chars // len(WORDS))).strip())
    return prepare(f"<think>{WORDS * 10}</think>{WORDS * 3}{call}", name, True, TOOLS, None, None)


def run(kind: type[StreamParser], setting: Setting, chunks: list[Chunk]) -> None:
    parser = kind(setting.format, thinking=setting.thinking, tools=TOOLS, tokenizer=setting.table)
    for text, ids in chunks:
        parser.feed(text, ids)
    parser.finish()


def main() -> None:
    for name in CALLS:
        setting, chunks = output(name, 1000)
        plain, recorded = (
            partial(run, kind, setting, chunks) for kind in (StreamParser, RecordingParser)
        )
        with open_parser("vllm", setting, PYTHON) as vllm:
            agreed = [
                fields_of(message_of(each(chunks)), loose=True) for each in (vllm, ours(setting))
            ]
            assert agreed[0] == agreed[1], agreed
            rounds = [(vllm(chunks).seconds, seconds(plain), seconds(recorded)) for _ in range(40)]
        theirs, mine, steps = (
            statistics.median(column) * 1e6 / len(chunks) for column in zip(*rounds, strict=True)
        )
        report(
            f"{name}: StreamParser / vLLM",
            mine / theirs,
            f"{mine:.1f} against {theirs:.1f} µs a token",
            at_most=0.25,
        )
        report(f"{name}: with steps / vLLM", steps / theirs, f"{steps:.1f} µs a token", at_most=1)
        call_only = [
            prepare(
                CALLS[name].replace("BODY", WORDS * (size // len(WORDS))),
                name,
                False,
                TOOLS,
                None,
                None,
            )
            for size in (1000, 10**6)
        ]
        times = interleaved(*(partial(run, StreamParser, *each) for each in call_only), rounds=3)
        small, large = (time / len(each[1]) for time, each in zip(times, call_only, strict=True))
        report(
            f"{name}: a token of a 1 MB argument / of a 1 kB one",
            large / small,
            f"{large * 1e6:.1f} µs",
            at_most=1.2,
        )


if __name__ == "__main__":
    main()
