"""Runs vLLM's or SGLang's parser in their own environment, which need not have the workbench installed.

One JSON value a line on standard input: first the setup, then runs. Each gets a line back.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]
Feed = Callable[[str, list[int], bool], Any]


def build_tokenizer(texts: dict[str, str], added: dict[str, int]) -> Any:
    """A tokenizer that knows just the tokens of the output, under the ids that we send."""
    from tokenizers import Tokenizer, decoders, models
    from transformers import PreTrainedTokenizerFast

    vocabulary = {text: int(index) for index, text in texts.items()} | added
    vocabulary["<unk>"] = max(vocabulary.values(), default=0) + 1
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    backend.decoder = decoders.Fuse()
    backend.add_tokens(list(added))
    return PreTrainedTokenizerFast(tokenizer_object=backend, clean_up_tokenization_spaces=False)


class Vllm:
    def __init__(self, setup: Json, tokenizer: Any) -> None:
        from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
        from vllm.parser import ParserManager

        self._switches = dict.fromkeys(("thinking", "enable_thinking"), setup["thinking"])
        self._tokenizer = tokenizer
        self._kind = ParserManager.get_parser(
            setup["tool_parser"], setup["reasoning_parser"], enable_auto_tools=True
        )
        tools = {"tools": setup["tools"], "tool_choice": "auto"} if setup["tools"] else {}
        self._request = ChatCompletionRequest(
            messages=[], chat_template_kwargs=self._switches, **tools
        )

    def start(self) -> Feed:
        parser = self._kind(
            self._tokenizer, self._request.tools, chat_template_kwargs=self._switches
        )
        return lambda text, ids, last: parser.parse_delta(
            text, ids, self._request, [], finished=last
        )

    @staticmethod
    def deltas(result: Any) -> list[Json]:
        return [result.model_dump(exclude_none=True)] if result else []


class Sglang:
    def __init__(self, setup: Json, tokenizer: Any) -> None:
        from sglang.srt.entrypoints.openai.protocol import Tool
        from sglang.srt.function_call.function_call_parser import FunctionCallParser
        from sglang.srt.parser.reasoning_parser import ReasoningParser

        tools = [Tool(**each) for each in setup["tools"]]
        calls, thinks = setup["tool_parser"], setup["reasoning_parser"]
        self._calls: Callable[[], Any] = lambda: calls and FunctionCallParser(tools, calls)
        self._reasoning: Callable[[], Any] = lambda: (
            thinks and ReasoningParser(thinks, force_reasoning=setup["thinking"])
        )

    def start(self) -> Feed:
        calls, reasoning = self._calls(), self._reasoning()

        def feed(text: str, ids: list[int], last: bool) -> Any:
            thought, found = "", []
            if reasoning:
                parts = [
                    reasoning.parse_stream_chunk(text),
                    *([reasoning.parse_stream_end()] if last else []),
                ]
                thought, text = ("".join(part[side] or "" for part in parts) for side in (0, 1))
            if calls:
                parts = [
                    calls.parse_stream_chunk(text),
                    *([calls.parse_stream_end()] if last else []),
                ]
                text, found = (
                    "".join(part[0] or "" for part in parts),
                    [call for part in parts for call in part[1]],
                )
            return thought, text, found

        return feed

    @staticmethod
    def deltas(result: Any) -> list[Json]:
        thought, text, found = result
        calls = [
            {
                "index": each.tool_index,
                "function": {"name": each.name, "arguments": each.parameters},
            }
            for each in found
        ]
        return (
            [{"reasoning": thought, "content": text, "tool_calls": calls}]
            if thought or text or calls
            else []
        )


def run(peer: Vllm | Sglang, chunks: list[tuple[str, list[int] | None]]) -> Json:
    results, error = [], None
    feed, start = peer.start(), time.perf_counter()
    try:
        for index, (text, ids) in enumerate(chunks, 1):
            results.append(feed(text, ids or [], index == len(chunks)))
    except Exception as raised:
        error = f"{type(raised).__name__}: {raised}"
    seconds = time.perf_counter() - start
    return {
        "deltas": [peer.deltas(result) for result in results],
        "raised": error,
        "seconds": seconds,
    }


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Their logs must not mix with our replies.
    peer = None
    for line in sys.stdin:
        message = json.loads(line)
        try:
            if peer is None:
                kind = Vllm if message["project"] == "vllm" else Sglang
                peer = kind(message, build_tokenizer(message["texts"], message["added"]))
                message = []
            reply = run(peer, message)
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
