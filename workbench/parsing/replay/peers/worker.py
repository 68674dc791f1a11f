"""A script that runs vLLM's or SGLang's parser in their own environment.

The workbench need not be installed there, so this file imports nothing from it. It reads one JSON
value a line from standard input: first the setup, then the chunks of each run. Each line gets one
line back.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any, Protocol

Json = dict[str, Any]

Feed = Callable[[str, list[int], bool], Any]
"""A parser for one output. It takes a chunk's text, its ids, and whether it is the last."""


class ToolCallItem(Protocol):
    """A piece of a call, as SGLang reports it."""

    tool_index: int
    name: str | None
    parameters: str


class DeltaMessage(Protocol):
    """A delta, as vLLM reports it."""

    def model_dump(self, *, exclude_none: bool) -> Json: ...


SglangResult = tuple[str, str, list[ToolCallItem]]
"""The reasoning, the content and the calls that one chunk gave."""


def build_tokenizer(texts: dict[str, str], added: dict[str, int]) -> object:
    """A tokenizer that knows just the tokens of the output, under the ids that we send."""
    from tokenizers import Tokenizer, decoders, models
    from transformers import PreTrainedTokenizerFast

    vocabulary = {text: int(token_id) for token_id, text in texts.items()} | added
    vocabulary["<unk>"] = max(vocabulary.values(), default=0) + 1
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    backend.decoder = decoders.Fuse()
    backend.add_tokens(list(added))
    return PreTrainedTokenizerFast(tokenizer_object=backend, clean_up_tokenization_spaces=False)


class VllmPeer:
    """vLLM's parser, which does both reasoning and calls."""

    def __init__(self, setup: Json) -> None:
        from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
        from vllm.parser import ParserManager

        self._tokenizer = build_tokenizer(setup["texts"], setup["added"])
        self._switches = {"thinking": setup["thinking"], "enable_thinking": setup["thinking"]}
        self._parser_class = ParserManager.get_parser(
            setup["tool_parser"], setup["reasoning_parser"], enable_auto_tools=True
        )
        tool_options = {}
        if setup["tools"]:
            tool_options = {"tools": setup["tools"], "tool_choice": "auto"}
        self._request = ChatCompletionRequest(
            messages=[], chat_template_kwargs=self._switches, **tool_options
        )

    def start(self) -> Feed:
        parser = self._parser_class(
            self._tokenizer, self._request.tools, chat_template_kwargs=self._switches
        )

        def feed(text: str, ids: list[int], is_last: bool) -> object:
            return parser.parse_delta(text, ids, self._request, [], finished=is_last)

        return feed

    @staticmethod
    def deltas(result: DeltaMessage | None) -> list[Json]:
        if not result:
            return []
        return [result.model_dump(exclude_none=True)]


class SglangPeer:
    """SGLang's reasoning parser, and then its call parser on the text that is left."""

    def __init__(self, setup: Json) -> None:
        from sglang.srt.entrypoints.openai.protocol import Tool

        self._setup = setup
        self._tools = [Tool(**tool) for tool in setup["tools"]]

    def start(self) -> Feed:
        from sglang.srt.function_call.function_call_parser import FunctionCallParser
        from sglang.srt.parser.reasoning_parser import ReasoningParser

        setup = self._setup
        call_parser = None
        if setup["tool_parser"]:
            call_parser = FunctionCallParser(self._tools, setup["tool_parser"])
        reasoning_parser = None
        if setup["reasoning_parser"]:
            reasoning_parser = ReasoningParser(
                setup["reasoning_parser"], force_reasoning=setup["thinking"]
            )

        def feed(text: str, ids: list[int], is_last: bool) -> SglangResult:
            reasoning = ""
            calls: list[ToolCallItem] = []
            if reasoning_parser is not None:
                parts = [reasoning_parser.parse_stream_chunk(text)]
                if is_last:
                    parts.append(reasoning_parser.parse_stream_end())
                reasoning = "".join(part[0] or "" for part in parts)
                text = "".join(part[1] or "" for part in parts)
            if call_parser is not None:
                parts = [call_parser.parse_stream_chunk(text)]
                if is_last:
                    parts.append(call_parser.parse_stream_end())
                text = "".join(part[0] or "" for part in parts)
                for part in parts:
                    calls += part[1]
            return reasoning, text, calls

        return feed

    @staticmethod
    def deltas(result: SglangResult) -> list[Json]:
        if not any(result):
            return []
        reasoning, content, items = result
        calls = []
        for item in items:
            function = {"name": item.name, "arguments": item.parameters}
            calls.append({"index": item.tool_index, "function": function})
        return [{"reasoning": reasoning, "content": content, "tool_calls": calls}]


def run(peer: VllmPeer | SglangPeer, chunks: list[tuple[str, list[int] | None]]) -> Json:
    """The reply for one run. Only the parser's own work is timed, and not the conversions."""
    results = []
    raised = None
    feed = peer.start()
    start = time.perf_counter()
    try:
        for number, (text, ids) in enumerate(chunks, 1):
            results.append(feed(text, ids or [], number == len(chunks)))
    except Exception as error:
        raised = f"{type(error).__name__}: {error}"
    seconds = time.perf_counter() - start
    deltas = [peer.deltas(result) for result in results]
    return {"deltas": deltas, "raised": raised, "seconds": seconds}


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Their logs must not mix with our replies.
    peer: VllmPeer | SglangPeer | None = None
    for line in sys.stdin:
        message = json.loads(line)
        try:
            if peer is None:
                peer_class = VllmPeer if message["project"] == "vllm" else SglangPeer
                peer = peer_class(message)
                reply = run(peer, [])  # A parser that can't be made fails now, with the setup.
            else:
                reply = run(peer, message)
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
