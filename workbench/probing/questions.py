"""What the probes ask. The questions are easy, so that small models can answer them too."""

import secrets

from workbench.core.values import Json
from workbench.templates.capabilities import Capabilities

FILLER = "The tide comes in and the tide goes out again. "


def user(content: str) -> Json:
    return {"role": "user", "content": content}


def assistant(content: str) -> Json:
    return {"role": "assistant", "content": content}


def asking(question: str, **fields: object) -> Json:
    return {"messages": [user(question)], **fields}


def streamed(request: Json) -> Json:
    return {**request, "stream": True}


def filled(sentences: int, digits: str | None = None) -> Json:
    """A conversation that opens with so many sentences. Some servers cut by dropping old turns.

    Before them stand six digits, which by default are random, so that no cache has the prompt.
    They stand apart, so that any six take as many tokens.
    """
    digits = digits or f"{secrets.randbelow(10**6):06}"
    opening = f"{' '.join(digits)}\n{FILLER * sentences}\nRemember that."
    return {"messages": [user(opening), assistant("I will."), user("Say OK.")]}


def _tool(name: str, description: str, **properties: Json) -> Json:
    # In the order of keys that servers keep, so that none has a reason to rewrite it.
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


_CITY = {"type": "string", "description": "The name of the city"}
_DAYS = {"type": "integer", "description": "How many days"}
WEATHER_TOOL = _tool("get_weather", "Get the weather forecast for a city.", city=_CITY, days=_DAYS)
TIME_TOOL = _tool("get_time", "Get the current time.")
TOOLS = [WEATHER_TOOL, TIME_TOOL]

CAPITAL = asking("What is the capital of France? Answer in one word.")
SHORT_QUESTIONS = (CAPITAL, asking("What is 2 + 2? Answer with one number."), asking("Say yes."))
COUNTING = asking("Count from 1 to 9, with commas between the numbers.")
NON_ASCII = asking("Repeat this exactly: Ærø 潮汐 🌊")
NON_ASCII_CHARS = "Æø潮汐🌊"
STORY = asking("Write a long story about a harbour pilot.")
RIDDLE = asking("What is 17 + 26?")

ONE_CALL = asking("Get the weather in Paris for 3 days.", tools=TOOLS)
TWO_CALLS = asking("Get the weather for 2 days in Paris, and also in Rome.", tools=TOOLS)
BARE_CALL = asking("What time is it? Use the tool.", tools=TOOLS)
NO_CALL = asking("Say hello.", tools=TOOLS)

SYSTEM = {"messages": [{"role": "system", "content": "You are a harbour pilot."}, user("Hello.")]}
HISTORY = {"messages": [user("Name a port."), assistant("Brest."), user("Name another.")]}

# Servers read it under one name or the other. Most templates keep it only beside a call.
THOUGHT = dict.fromkeys(("reasoning", "reasoning_content"), "The user wants a short answer.")
THOUGHT_IN_HISTORY = {
    "messages": [user("Name a port."), assistant("Brest.") | THOUGHT, user("Name another.")]
}


def after_call(can: Capabilities | None, **call_fields: str) -> Json:
    """A conversation that ends in a tool's result, written as this template's clients write it."""
    function = {"name": "get_weather", "arguments": '{"city": "Paris", "days": 3}'}
    call_id = "a1b2c3d4e"  # Mistral's templates take only nine letters and digits.
    if can is not None and can.call_ids == "name":
        call_id = "functions.get_weather:0"
    call = {"id": call_id, "type": "function", "function": function}
    calling = {**assistant(""), "tool_calls": [call], **call_fields}
    result = {"role": "tool", "tool_call_id": call_id, "content": "Sunny, 21 degrees"}
    if can is not None and can.needs_result_name:
        result["name"] = function["name"]
    return {"messages": [*ONE_CALL["messages"], calling, result], "tools": TOOLS}
