"""A script that runs vLLM's or SGLang's parser in their own environment.

The workbench need not be installed there, so this file imports nothing from it. It reads one JSON
value a line from standard input, and each line gets one line back:

- An object with `project` alone asks for the names of that project's parsers.
- An object with more sets up a parser, in place of the one before.
- A list holds the chunks of one run.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from types import SimpleNamespace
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


def build_tokenizer(setup: Json) -> Any:
    """A tokenizer that knows just the tokens of the output, under the ids that we send."""
    from tokenizers import Tokenizer, decoders, models
    from transformers import PreTrainedTokenizerFast

    added = setup["added"]
    vocabulary = {text: int(token_id) for token_id, text in setup["texts"].items()} | added
    vocabulary["<unk>"] = max(vocabulary.values(), default=0) + 1
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    backend.decoder = decoders.Fuse()
    backend.add_tokens(list(added))
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, clean_up_tokenization_spaces=False
    )
    tokenizer.response_template = setup.get("response_template")
    for text in added:
        if text.startswith(("<think:", "<tool_calls:")):  # Hunyuan's configuration states this.
            tokenizer.init_kwargs["token_suffix"] = text[text.index(":") : -1]
    return tokenizer


def thinking_switches(thinking: bool | None) -> Json:
    """The `chat_template_kwargs` that turn thinking on or off, in each family's words."""
    if thinking is None:
        return {}
    switches: Json = {"thinking": thinking, "enable_thinking": thinking}
    if thinking:
        switches |= {"thinking_mode": "enabled", "reasoning_effort": "high"}
    return switches


class VllmPeer:
    """vLLM's parser, which does both reasoning and calls."""

    def __init__(self, setup: Json) -> None:
        from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
        from vllm.parser import ParserManager

        names = (setup["tool_parser"], setup["reasoning_parser"])
        self._setup = setup
        self._tokenizer = build_tokenizer(setup)
        self._switches = thinking_switches(setup["thinking"])
        # The server goes by the model's type here, which these names stand for.
        self._is_harmony = names[0] == "openai" or names[1] == "openai_gptoss"
        self._parser_class = ParserManager.get_parser(
            *names, enable_auto_tools=True, is_harmony=self._is_harmony
        )
        tool_options = {}
        if setup["tools"]:
            tool_options = {"tools": setup["tools"], "tool_choice": "auto"}
        self._request = ChatCompletionRequest(
            messages=[], chat_template_kwargs=self._switches, **tool_options
        )

    @staticmethod
    def names() -> Json:
        from vllm.reasoning import ReasoningParserManager
        from vllm.tool_parsers import ToolParserManager

        return {
            "tools": ToolParserManager.list_registered(),
            "reasoning": ReasoningParserManager.list_registered(),
        }

    def start(self) -> Feed:
        parser = self._parser_class(
            self._tokenizer, self._request.tools, chat_template_kwargs=self._switches
        )
        prompt_ids = self._setup["prompt_ids"]

        def feed(text: str, ids: list[int], is_last: bool) -> object:
            if self._is_harmony:
                ids = self._harmony_ids(ids)
            return parser.parse_delta(text, ids, self._request, prompt_ids, finished=is_last)

        def parse_whole(text: str, ids: list[int], is_last: bool) -> object:
            if self._is_harmony:
                ids = self._harmony_ids(ids)
            parser.set_prompt_token_ids(prompt_ids)
            return self._as_delta(*parser.parse(text, self._request, True, ids))

        return parse_whole if self._setup["is_whole"] else feed

    def _harmony_ids(self, ids: list[int]) -> list[int]:
        """The same text in gpt-oss's own ids, since its parser brings its own vocabulary."""
        from vllm.entrypoints.openai.parser.harmony_utils import get_encoding

        text = self._tokenizer.decode(ids)
        return list(get_encoding().encode(text, allowed_special="all"))

    @staticmethod
    def _as_delta(reasoning: str | None, content: str | None, calls: list[Any] | None) -> object:
        """A whole message as one delta."""
        from vllm.entrypoints.generate.base.protocol import DeltaMessage

        tool_calls = [
            {"index": index, "function": {"name": call.name, "arguments": call.arguments}}
            for index, call in enumerate(calls or ())
        ]
        return DeltaMessage(reasoning=reasoning, content=content, tool_calls=tool_calls)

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
        self._tokenizer = build_tokenizer(setup)
        self._tools = [Tool(**tool) for tool in setup["tools"]]

    @staticmethod
    def names() -> Json:
        from sglang.srt.function_call.function_call_parser import FunctionCallParser
        from sglang.srt.parser.reasoning_parser import ReasoningParser

        return {
            "tools": list(FunctionCallParser.ToolCallParserEnum),
            "reasoning": list(ReasoningParser.DetectorMap),
        }

    def start(self) -> Feed:
        from sglang.srt.function_call.function_call_parser import FunctionCallParser

        setup = self._setup
        if "ergo" in (setup["tool_parser"], setup["reasoning_parser"]):
            return self._start_ergo()
        prefix = self._tokenizer.decode(setup["prompt_ids"])
        call_parser = None
        if setup["tool_parser"]:
            call_parser = FunctionCallParser(
                self._tools, setup["tool_parser"], tokenizer=self._tokenizer, prefix=prefix
            )
        reasoning_parser = None
        if setup["reasoning_parser"]:
            reasoning_parser = self._reasoning_parser(prefix)

        def parse_whole(text: str, ids: list[int], is_last: bool) -> SglangResult:
            reasoning = ""
            calls: list[ToolCallItem] = []
            if reasoning_parser is not None:
                reasoning, text = reasoning_parser.parse_non_stream(text)
            if call_parser is not None and call_parser.has_tool_call(text or ""):
                text, calls = call_parser.parse_non_stream(text)
            for index, call in enumerate(calls):
                call.tool_index = index  # Here, some parsers give the tool's index instead.
            return reasoning, text, calls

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

        return parse_whole if setup["is_whole"] else feed

    def _reasoning_parser(self, prefix: str) -> Any:
        from sglang.srt.parser.reasoning_parser import ReasoningParser

        def make(thinking: bool | None) -> Any:
            return ReasoningParser(
                self._setup["reasoning_parser"],
                force_reasoning=thinking,
                tokenizer=self._tokenizer,
                tool_call_parser_active=bool(self._setup["tool_parser"] and self._tools),
                prefix=prefix,
            )

        thinking = self._setup["thinking"]
        if thinking is None and self._setup["reasoning_parser"] in ("hunyuan", "minimax-m3"):
            thinking = False  # The server has a rule of its own for these.
        if thinking is None:
            # As the server decides it, for a request and a template that say nothing.
            default = make(None).detector.reasoning_default
            thinking = default in ("always", "thinking", "enable_thinking", "reasoning")
        return make(thinking)

    def _start_ergo(self) -> Feed:
        """The server leaves this model's output to a parser of token ids."""
        from sglang.srt.entrypoints.openai.serving_ergo import ErgoOutputParser
        from sglang.srt.function_call.core_types import ToolCallItem

        find_id = self._tokenizer.convert_tokens_to_ids
        protocol = SimpleNamespace(
            open_id=-1,
            close_id=-2,
            reasoning_open_id=find_id("<ctrl1>"),
            reasoning_close_id=find_id("<ctrl2>"),
            function_open_id=find_id("<ctrl3>"),
            function_close_id=find_id("<ctrl4>"),
        )
        tokenizer = SimpleNamespace(
            control_protocol=protocol, eos_token_id=-3, decode=self._tokenizer.decode
        )
        parser = ErgoOutputParser(
            tokenizer, starts_in_reasoning=bool(self._setup["thinking"]), parse_tool_calls=True
        )

        def feed(text: str, ids: list[int], is_last: bool) -> SglangResult:
            delta = parser.feed(ids, final=is_last)
            calls = [
                ToolCallItem(tool_index=call.index, name=call.name, parameters=call.arguments)
                for call in delta.tool_calls
            ]
            return delta.reasoning, delta.content, calls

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


_PEERS: dict[str, type[VllmPeer | SglangPeer]] = {"vllm": VllmPeer, "sglang": SglangPeer}


def run(peer: VllmPeer | SglangPeer, chunks: list[tuple[str, list[int] | None]]) -> Json:
    """The reply for one run. Only the parser's own CPU time counts, and not the conversions."""
    results = []
    raised = None
    feed = peer.start()
    start = time.thread_time()
    try:
        for number, (text, ids) in enumerate(chunks, 1):
            results.append(feed(text, ids or [], number == len(chunks)))
    except Exception as error:
        raised = f"{type(error).__name__}: {error}"
    seconds = time.thread_time() - start
    deltas = [peer.deltas(result) for result in results]
    return {"deltas": deltas, "raised": raised, "seconds": seconds}


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Their logs must not mix with our replies.
    peer: VllmPeer | SglangPeer | None = None
    for line in sys.stdin:
        message = json.loads(line)
        try:
            if isinstance(message, list):
                assert peer is not None, "a run came before any setup"
                reply = run(peer, message)
            elif len(message) == 1:
                reply = _PEERS[message["project"]].names()
            else:
                peer = _PEERS[message["project"]](message)
                reply = run(peer, [])  # A parser that can't be made fails now, with the setup.
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
