"""Outputs, streams and faulty parsers that several of the parser's tests use."""

import json

SECTION = "<|tool_calls_section_begin|>"
CALL = "<|tool_call_begin|>"
ARGS = "<|tool_call_argument_begin|>"
END = "<|tool_call_end|>"
HERMES = '<think>Hm.</think>Hi<tool_call>\n{"name": "f", "arguments": {"a": 1}}\n</tool_call>'


def hermes_call(name, arguments):
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def events(*values):
    """JSON values as `curl -N` captures them."""
    return "".join(f"data: {json.dumps(value)}\r\n\r\n" for value in values)


def stream(*deltas, reason="tool_calls"):
    """A whole OpenAI chat stream with these deltas."""
    choices = [{"delta": delta} for delta in deltas]
    choices.append({"delta": {}, "finish_reason": reason})
    chunks = [{"choices": [choice]} for choice in choices]
    return f": ping\r\n\r\n{events(*chunks)}data: [DONE]\r\n"


def piece(index=0, **function):
    """A delta with a part of a call. An id comes with each name."""
    call = {"index": index, "function": function}
    if "name" in function:
        call["id"] = "c"
    return {"tool_calls": [call]}


class LosesWhatFollows:
    """A parser that drops the rest of the chunk that closes reasoning."""

    field = "reasoning"

    def feed(self, text, token_ids):
        words, closed, _ = text.replace("<think>", "").partition("</think>")
        delta = {self.field: words}
        if closed:
            self.field = "content"
        return [delta]

    def finish(self):
        return []
