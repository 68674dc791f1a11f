"""Families of inputs that are made to be slow to read. Each can be made in any size."""

import json
import random
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import workbench as wb
from workbench.core.finding import Finding
from workbench.parsing.formats.load import shipped
from workbench.parsing.formats.spec import Format
from workbench.parsing.output import read_output
from workbench.protocol.read import parse_requests, read_request
from workbench.protocol.sse import EventSplitter

Family = Callable[[int], object]
"""A function that makes an input of about so many characters, and reads it."""

PIECES = ["\n", " ", "\r", "a", "1", "_", ".", ":", ",", "=", '"', "'", "\\", *"{}[]()<>"]
PIECES += ['{"a":', '\\"', '{"name":"f","arguments":{', "f(a=", "f(),", "to=", "1e"]
TOOLS = [{"name": "f", "parameters": {"properties": {"a": {"type": "integer"}}}}]

_CALL = '{"name":"f","arguments":{}}'
_VALUE = "<tool_call><function=f><parameter=a>"
# The format, then the text before, of and after the part that is repeated.
_OUTPUTS = {
    "newlines": ("hermes", "", "\n", "Hello"),
    "blank reasoning": ("hermes", "<think>a", " ", "b"),
    "blank arguments": ("mistral", "[TOOL_CALLS]f{", " ", "}"),
    "leaked markers": ("hermes", "a", "<think>", ""),
    "calls": ("hermes", "", f"<tool_call>{_CALL}</tool_call>", ""),
    "calls in each other's strings": ("hermes", "", '<tool_call>{"a":[\\"', '"]x'),
    "Python calls": ("pythonic", "[", "f(),", "]"),
    "quotes in a word": ("pythonic", "[f(a=", "a'", ")]"),
    "digits of a literal": ("pythonic", "[f(a=", "1", "x)]"),
    "digits of a value": ("qwen3_coder", _VALUE, "1", "x</parameter>"),
    "keys": ("qwen3_coder", "<tool_call><function=f>", "<parameter=a>1</parameter>", ""),
    "a header": ("harmony", "", "to=<|channel|>", "<|message|>"),
}


def repeated(before: str, piece: str, after: str, chars: int) -> str:
    return before + piece * (chars // len(piece)) + after


def parse_whole(name: str | None, before: str, piece: str, after: str, chars: int) -> object:
    return wb.parse(repeated(before, piece, after, chars), name, tools=TOOLS)


def parse_in_chunks(
    name: str, before: str, piece: str, after: str, chars: int, *, chunk_chars: int = 1
) -> None:
    text = repeated(before, piece, after, chars)
    parser = wb.StreamParser(name, tools=TOOLS)
    for start in range(0, len(text), chunk_chars):
        parser.feed(text[start : start + chunk_chars])
    parser.finish()


def random_output(spec: Format, chance: random.Random) -> tuple[str, str, str]:
    """What comes before, in and after the repeated part of an output, from the format's parts."""
    markers = list(spec.spellings.values())
    parts = PIECES + markers * 3 + [marker[:-1] for marker in markers]
    before, piece, after = ("".join(chance.choices(parts, k=chance.randint(1, 4))) for _ in "123")
    if spec.writing is not None and chance.random() < 0.6:
        call = spec.writing.before + spec.writing.begin.replace("{name}", "f")
        before = call + before[: chance.randint(0, len(before))]
    return before, piece, after


def _read_text(before: str, piece: str, after: str, chars: int) -> None:
    """Read a text as an output, as a stream in small pieces, and as requests."""
    text = repeated(before, piece, after, chars)
    wb.parse(read_output(text).output, "think")
    splitter = EventSplitter()
    data = text.encode()
    for start in range(0, len(data), 16):
        list(splitter.feed(data[start : start + 16]))
    with suppress(wb.WorkbenchError):
        parse_requests(text, "The text")


def _many_indexes(chars: int) -> object:
    events = []
    for index in range(chars // 100):
        call = {"index": index * 10**30, "id": "c", "function": {"name": f"f{index}"}}
        choices = [{"delta": {"tool_calls": [call]}}, {"index": index + 1}]
        events.append(f"data: {json.dumps({'choices': choices})}\n\n")
    return wb.parse("".join(events), tools=TOOLS)


def _joined_context(chars: int) -> object:
    message = {"role": "user", "content": "a", "context": ["b"] * (chars // 20)}
    return read_request({"messages": [message]}, "llama_stack")


def _dotted_key(chars: int) -> object:
    key = "a." * (chars // 2)
    _, conversion = read_request({"messages": [{"role": "user", key: 1}]}, "llama_stack")
    assert conversion is not None
    return conversion.as_sent(Finding("dropped-field", "info", "", path=f"messages[0].{key}"))


def families() -> dict[str, Family]:
    """Every family, by name."""
    chunk = 'data: {"choices":[{"delta":{"content":"a"}}]}\n\n'
    texts = {
        "keep-alives": ("", " \n", chunk),
        "events": ("", chunk, ""),
        "an endless line": (chunk, "data: ", ""),
        "data lines": (chunk, "data: 1\r", ""),
        "brackets": ("", "[", ""),
        "JSONL": ("", '{"role":"user"}\n', ""),
        "a curl body": ("curl -d '\"", "a", "\"'"),
        "curl escapes": ('curl -d "', '\\"', ""),
    }
    result: dict[str, Family] = {
        "indexes": _many_indexes,
        "joined context": _joined_context,
        "a key with dots": _dotted_key,
        "detection of unknown markup": partial(parse_whole, None, "", "[ABC]\n<a b_c>", ""),
        "detection": partial(parse_whole, None, "", "<tool_call>[{", ""),
    }
    for name, parts in texts.items():
        result[name] = partial(_read_text, *parts)
    for name, output in _OUTPUTS.items():
        assert output[0] in shipped()
        result[f"{name}, whole"] = partial(parse_whole, *output)
        result[f"{name}, by character"] = partial(parse_in_chunks, *output)
    return result
