"""Made-up runs of an agent, as the request bodies that it sends."""

import json

from tests.support import assistant, call, tool, user

TOOLS = [tool("read", path="string", lines="integer"), tool("write", path="string"), tool("ping")]
RULES = "You look after a harbour's files. Use the tools, never guess, and keep answers short."


def system(text=RULES):
    return {"role": "system", "content": text}


def exchange(name, number):
    """A call and its result."""
    call_id = f"{name}{number}"
    arguments = json.dumps({"path": f"{name}/{number}.txt", "lines": 5})
    result = f"The file {name}/{number} lists {number * 7} ships that wait outside the harbour."
    return [
        assistant(None, tool_calls=[call("read", arguments, call_id)]),
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]


def history(name, steps):
    return [message for number in range(steps) for message in exchange(name, number)]


def agent(name="a", steps=4, task=None):
    """The requests of a run in which nothing breaks. They share nothing, so each can be edited."""
    opening = [system(), user(task or f"Sort the files in {name}.")]
    bodies = [
        {"model": "m", "messages": [*opening, *history(name, step)], "tools": TOOLS}
        for step in range(steps)
    ]
    return json.loads(json.dumps(bodies))


def answered(body, message, prompt=None, cached=None, output=None, finish="stop"):
    """A log's line with a response."""
    choice = {"index": 0, "message": message, "finish_reason": finish}
    response = {"id": "r", "object": "chat.completion", "choices": [choice]}
    if prompt is not None:
        details = {"cached_tokens": cached}
        response["usage"] = {
            "prompt_tokens": prompt,
            "completion_tokens": output,
            "prompt_tokens_details": details,
        }
    return {"request": body, "response": response}


def groups(log):
    return [conversation.steps for conversation in log.conversations]


def breaks(log):
    return {step.index: step.break_path for step in log.steps if step.break_path}
