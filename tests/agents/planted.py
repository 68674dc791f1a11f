"""An agent that reads a harbour's records, and breaks its own prefix cache three times."""

import base64
import json
import random
import time
from itertools import cycle

BREAKS = {
    3: "messages[0].content",
    6: "tools[0]",
    8: "messages[2].tool_calls[0].function.arguments",
}

_RULES = (
    "You keep the records of the harbour of Brest. Use the tools to look things up, and never "
    "guess. Answer in one short sentence. Heights are in metres, and times are local."
)
_QUESTIONS = [
    "Read the file berths.txt.",
    "Take a screenshot of the page weather.",
    "Read the file berths.txt once more.",
    "When is high tide in Roscoff on Friday?",
    "Read the file pilots.txt.",
    "When is high tide in Lorient on Sunday?",
    "Read the file fees.txt.",
    "When is high tide in Morlaix on Monday?",
    "Read the file tugs.txt.",
]
_BERTHS = "\n".join(
    f"Berth {n}: {80 + 15 * n} m long, {5 + n % 4} m deep, free" for n in range(1, 9)
)


def _tool(name, description, *parameters):
    properties = {parameter: {"type": "string"} for parameter in parameters}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


TOOLS = [
    _tool("get_tide", "The time of high tide in a port on a day.", "port", "day"),
    _tool("read_file", "The text of a file.", "path"),
    _tool("screenshot", "A picture of a page.", "page"),
    _tool("send_invoice", "Bill a ship's owner for its stay.", "ship", "owner", "amount", "due"),
]


def _result(function):
    if function["name"] == "screenshot":
        image = b"\x89PNG\r\n\x1a\n" + random.Random(0).randbytes(300)
        return f"data:image/png;base64,{base64.b64encode(image).decode()}"
    if "berths" in function["arguments"]:
        return _BERTHS
    return "High tide is at 06:12." if function["name"] == "get_tide" else "The file is empty."


def _opening(arguments):
    function = {"name": "get_tide", "arguments": json.dumps(arguments)}
    call = {"id": "call_0", "type": "function", "function": function}
    return [
        {"role": "user", "content": "When is high tide in Brest on Monday?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_0", "content": _result(function)},
    ]


def run_agent(ask):
    """Ten exchanges, as the lines of a log. `ask` gives the response to a request."""
    questions = cycle(_QUESTIONS)
    history = []
    lines = []
    for step in range(10):
        clock = "09:14" if step < 3 else "09:15"
        arguments = {"port": "Brest", "day": "Monday"}
        request = {
            "model": "granite",
            "messages": [
                {"role": "system", "content": f"The time is 2026-03-02 {clock}. {_RULES}"},
                *_opening(arguments if step < 8 else dict(sorted(arguments.items()))),
                *history,
            ],
            "tools": TOOLS if step < 6 else [TOOLS[1], TOOLS[0], *TOOLS[2:]],
            "temperature": 0,
            "max_tokens": 48,
        }
        start = time.time()
        response = ask(request)
        times = {"start_time": start, "end_time": time.time()}
        lines.append({"request": request, "response": response, **times})
        message = response["choices"][0]["message"]
        history.append(message)
        for call in message.get("tool_calls") or ():
            result = _result(call["function"])
            history.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        if not message.get("tool_calls"):
            history.append({"role": "user", "content": next(questions)})
    return lines
