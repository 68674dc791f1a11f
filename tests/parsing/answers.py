"""Servers' answers, built from their parts, for the tests of what is said about them."""

import json
import re

from tests.parsing.samples import events, hermes_call
from tests.support import tool

TOOLS = [
    tool("tide", port="string", days="integer"),
    {"type": "function", "function": {"name": "ping", "parameters": {"type": "object"}}},
]
BREST = '{"port": "Brest"}'
TIDE = hermes_call("tide", {"port": "Brest"})


def tagged(name, **values):
    """A call in the format qwen3_coder."""
    parameters = "".join(
        f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in values.items()
    )
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def answer(content=None, *, reasoning=None, calls=(), reason=None, tokens=None, raw=None):
    """A stream, a few characters at a time. A call is (name, arguments), or these and an id.

    `tokens` is the usage's count, and `raw` is what the logprobs spell.
    """
    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"reasoning_content": text} for text in _pieces(reasoning)]
    deltas += [{"content": text} for text in _pieces(content)]
    for index, (name, arguments, *given_id) in enumerate(calls):
        call_id = given_id[0] if given_id else f"call_{index}"
        functions = [{"arguments": text} for text in _pieces(arguments)]
        parts = [{"id": call_id, "type": "function", "function": {"name": name}}]
        parts += [{"function": function} for function in functions]
        deltas += [{"tool_calls": [{"index": index, **part}]} for part in parts]
    last = {"delta": {}, "finish_reason": reason or ("tool_calls" if calls else "stop")}
    if raw is not None:
        last["logprobs"] = logprobs(raw)
    choices = [*({"delta": delta} for delta in deltas), last]
    chunks = [{"choices": [{"index": 0, **choice}]} for choice in choices]
    if tokens is not None:
        usage = {"prompt_tokens": 9, "completion_tokens": tokens, "total_tokens": 9 + tokens}
        chunks.append({"choices": [], "usage": usage})
    return events(*chunks) + "data: [DONE]\n\n"


def body(message, reason="stop", **more):
    """An unstreamed response."""
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    return {"object": "chat.completion", "choices": [choice], **more}


def logprobs(raw):
    tokens = re.findall(r"<[^<>]+>|\w+|\s+|.", raw)
    entries = [{"token": token, "logprob": -0.1, "bytes": list(token.encode())} for token in tokens]
    return {"content": entries}


def under_curl(captured, **fields):
    """A capture under the command that made it."""
    request = {"messages": [{"role": "user", "content": "Hi"}], "tools": TOOLS, **fields}
    command = "$ curl -N localhost:8000/v1/chat/completions \\\n  -d"
    return f"{command} '{json.dumps(request, indent=1)}'\n{captured}"


def _pieces(text):
    return re.findall(r".{1,7}", text or "", re.DOTALL)
