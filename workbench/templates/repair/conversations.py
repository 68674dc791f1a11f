"""The conversations of the proof: a fixed set, and seeded random ones.

Each is spelled as the template likes it, except in the one respect that it is about.
"""

import json
from collections.abc import Iterator, Sequence
from random import Random

from workbench.core.values import Json
from workbench.templates.capabilities import probe
from workbench.templates.engine.program import Program
from workbench.templates.prober import TOOL, Prober
from workbench.templates.repair import shapes
from workbench.templates.repair.cases import ProofCase

RANDOM_CONVERSATIONS = 40
_SEED = 1
_TEXTS = (
    "When is high tide in Brest?",
    "At six.\n\nThen it ebbs.",
    "  Spaces at both ends. \n",
    "Marée, 潮 and 🌊",
    'If depth < 5 & "rising", it\'s <b>safe</b> \\ {{ 1 }}',
    'None of it: {"level": null}',
    "Yes",
)
_PADDINGS = {"spaces": " ", "newlines": "\n"}
_ARGUMENTS: tuple[Json, ...] = (
    {"port": "Brest"},
    {"port": 'Île "d\'Yeu" 🌊\n\tC:\\new/é', "days": 3, "depth": -1.5e-07, "metric": True},
    {"port": "{[:,]}", "at": {"hours": [6, 18.5], "zone": None, "tags": [], "more": {}}},
    {},
)
_FORECAST: Json = {
    "type": "function",
    "function": {
        "name": "get_forecast",
        "description": 'Get the "météo" (天気) if wind < 5 & it\'s dry.',
        "parameters": {
            "type": "object",
            "properties": {
                "days": {"type": "integer", "description": "How many.", "default": 1},
                "unit": {"type": "string", "description": "The unit.", "enum": ["kn", "m/s"]},
                "ports": {"type": "array", "description": "Where.", "items": {"type": "string"}},
                "at": {
                    "type": "object",
                    "description": "When.",
                    "properties": {"hour": {"type": "number", "description": "The hour."}},
                },
            },
            "required": ["days"],
        },
    },
}

# A title, and the words that `_RequestWriter.messages` knows. With a final answer, there is no
# generation prompt.
_FIXED = {
    "a plain chat": "user",
    "a training example": "user answer",
    "a second turn": "user answer user",
    "two answers": "user answer user answer",
    "spaces around the answers": "user spaces user spaces",
    "newlines around the answers": "user newlines user newlines",
    "a system message": "system user",
    "a system message and an answer": "system user answer",
    "a system message and two answers": "system user answer user answer",
    "a later system message": "user answer system user",
    "two system messages": "system system user",
    "a first and a later system message": "system user answer system user",
    "reasoning in the answer": "user reasoning",
    "a think block in the answer": "user think",
    "reasoning in an earlier turn": "user reasoning user",
    "reasoning in two answers": "user reasoning user reasoning",
    "a think block in an earlier turn": "user think user",
    "think blocks in two answers": "user think user think",
    "a tool": "tools user",
    "a tool and a system message": "tools system user",
    "a tool and two answers": "tools user answer user answer",
    "a call": "tools user call",
    "a call and its result": "tools user call result",
    "a call without tools": "user call result",
    "a result without a call": "user answer result",
    "an answer after a call": "tools user call result answer",
    "a turn after a call": "tools system user call result answer user answer",
    "two rounds of calls": "tools user call result call result answer",
    "two calls in one message": "tools user calls result result",
    "an answer after two calls": "tools user calls result result answer",
    "text beside a call": "tools user text+call result",
    "an answer after text beside a call": "tools user text+call result answer user",
    "reasoning before a call": "tools user reasoning+call result reasoning",
    "a turn after reasoning and a call": "tools user reasoning+call result reasoning user answer",
    "an image": "image",
    "an answer about an image": "image answer",
    "an unknown role": "user answer narrator user",
}
# A mask that is inferred on these is less certain.
_UNUSUAL = {
    "an empty answer": "user empty user empty",
    "two answers in a row": "user answer answer user",
    "an answer first": "answer user answer",
    "a user's turn after a call": "tools user call user answer",
}
_WITH_EACH_ROLE = {
    "user": ("user", "tools user", "user answer user"),
    "system": ("system user", "tools system user"),
    "assistant": ("user answer user", "tools user text+call result"),
    "tool": ("tools user call result", "user answer result"),
}


class _RequestWriter:
    """Makes requests for one template out of words such as 'user call result'."""

    def __init__(self, program: Program, *, with_tools: bool) -> None:
        self._prober = Prober(program)
        self._capabilities = probe(program)
        self._with_tools = with_tools
        self.random: Random | None = None

    def request(self, words: str, tools: Sequence[Json] = (TOOL,)) -> Json:
        has_tools = words.startswith("tools") and self._with_tools
        messages = list(self._messages(words.removeprefix("tools").split()))
        is_answered = messages[-1]["role"] == "assistant"
        request: Json = {"messages": messages, "add_generation_prompt": not is_answered}
        if has_tools:
            request["tools"] = [self._prober.tool(tool) for tool in tools]
        elif self._capabilities.needs_tool_list:
            request["tools"] = []
        return request

    def _messages(self, words: list[str]) -> Iterator[Json]:
        unanswered: list[str] = []
        for index, word in enumerate(words):
            if word == "result":
                call_id = unanswered.pop(0) if unanswered else "call00000"
                yield {**self._said("tool", index), "tool_call_id": call_id, "name": "get_tide"}
            elif word == "image":
                image = {"type": self._capabilities.media.get("image", "image")}
                yield {"role": "user", "content": [image, {"type": "text", "text": "What is it?"}]}
            elif word in ("system", "developer", "user", "narrator"):
                yield self._said(word, index)
            else:
                message = self._answer(word, index)
                unanswered = [call["id"] for call in message.get("tool_calls", ())]
                yield message

    def _answer(self, word: str, index: int) -> Json:
        text = None
        if word in ("empty", "call", "calls", "reasoning+call"):
            text = ""
        elif word in _PADDINGS:
            text = f"{_PADDINGS[word]}Words {index} of the assistant.{_PADDINGS[word]}"
        elif word == "think":
            text = f"<think>\nThoughts {index}.\n</think>\n\nWords {index} of the assistant."
        message = self._said("assistant", index, text)
        if word.startswith("reasoning"):
            message[self._prober.reasoning_field or "reasoning_content"] = f"Thoughts {index}."
        if "call" in word:
            count = 2 if word == "calls" else 1
            message["tool_calls"] = [self._call(index, number) for number in range(count)]
        return message

    def _said(self, role: str, index: int, text: str | None = None) -> Json:
        if text is None:
            text = f"Words {index} of the {role}."
            if self.random is not None:
                text = self.random.choice(_TEXTS)
        forms = self._capabilities.content.get(role) or self._capabilities.content["user"]
        if forms == ["parts"]:
            return {"role": role, "content": [{"type": "text", "text": text}]}
        return {"role": role, "content": text}

    def _call(self, index: int, number: int) -> Json:
        arguments: Json | str = _ARGUMENTS[0]
        if self.random is not None:
            arguments = self.random.choice(_ARGUMENTS)
        if self._prober.argument_form == "string":
            arguments = json.dumps(arguments, ensure_ascii=False)
        call_id = f"call{index:04}{number}"
        if self._capabilities.call_ids == "name":
            call_id = f"functions.get_tide:{index}{number}"
        function = {"name": "get_tide", "arguments": arguments}
        return {"id": call_id, "type": "function", "function": function}


def proof_cases(program: Program, *, with_tools: bool) -> list[ProofCase]:
    """The fixed conversations, and then the random ones. `with_tools` lets them have tools."""
    writer = _RequestWriter(program, with_tools=with_tools)
    cases = [ProofCase(title, writer.request(words)) for title, words in _FIXED.items()]
    for title, words in _UNUSUAL.items():
        cases.append(ProofCase(title, writer.request(words), is_unusual=True))
    cases += _with_options(writer, program)
    cases += _in_other_shapes(writer)
    writer.random = Random(_SEED)
    for number in range(1, RANDOM_CONVERSATIONS + 1):
        request = _random_request(writer, writer.random, program)
        cases.append(ProofCase(f"random conversation {number}", request, origin="random"))
    firsts: dict[str, ProofCase] = {}
    for case in cases:
        firsts.setdefault(case.key, case)
    return list(firsts.values())


def _with_options(writer: _RequestWriter, program: Program) -> Iterator[ProofCase]:
    answered = writer.request("user answer")
    prompted = {**answered, "add_generation_prompt": True}
    yield ProofCase("a generation prompt after an answer", prompted, is_unusual=True)
    yield ProofCase("a tool with a nested schema", writer.request("tools user", [_FORECAST]))
    escapable = {**TOOL["function"], "description": _FORECAST["function"]["description"]}
    tools = [TOOL, {**TOOL, "function": {**escapable, "name": "get_forecast"}}]
    yield ProofCase("two tools", writer.request("tools user", tools))
    yield ProofCase("a continued answer", {**answered, "continue_final_message": True})
    yield ProofCase(
        "no generation prompt", {**writer.request("user"), "add_generation_prompt": False}
    )
    if "documents" in program.variables:
        documents = [{"title": "Tides", "text": "There are two a day."}]
        yield ProofCase("a document", {**answered, "documents": documents})
    for name in probe(program).extra_variables:
        for value in (True, False):
            request = writer.request("user reasoning user answer")
            yield ProofCase(
                f"{name} set to {value}", {**request, "chat_template_kwargs": {name: value}}
            )


def _in_other_shapes(writer: _RequestWriter) -> Iterator[ProofCase]:
    for words in ("developer user", "tools developer user", "user answer developer user"):
        yield ProofCase("a developer message", writer.request(words))
    for role, conversations in {**_WITH_EACH_ROLE, "developer": ("developer user",)}.items():
        for words in conversations:
            request = writer.request(words)
            yield ProofCase(f"{role} content as a string", shapes.with_strings(request, [role]))
            yield ProofCase(
                f"{role} content as a list of parts", shapes.with_parts(request, [role])
            )
        request = writer.request(conversations[0])
        yield ProofCase(f"{role} content in two parts", shapes.with_two_parts(request, [role]))
        yield from _null_cases(f"null {role} content", shapes.with_nulls(request, [role]))
    for words in ("tools user call result", "tools user call result answer user"):
        request = writer.request(words)
        as_text = shapes.with_text_arguments(request)
        yield ProofCase("arguments as JSON text, as OpenAI's clients send them", as_text)
        yield ProofCase("arguments as an object", shapes.with_object_arguments(request))
        for spelling in (request, as_text):
            yield from _null_cases("null content beside a call", shapes.with_null_blanks(spelling))
    for title, text in (("empty arguments", ""), ("arguments that are cut off", '{"port": "Br')):
        request = writer.request("tools user call result")
        request["messages"][1]["tool_calls"][0]["function"]["arguments"] = text
        yield ProofCase(title, request, is_unusual=True)


def _null_cases(title: str, request: Json) -> Iterator[ProofCase]:
    is_unusual = not any("tool_calls" in message for message in request["messages"])
    yield ProofCase(title, request, is_unusual=is_unusual)
    kept = f"{title}, in a renderer that keeps nulls"
    everywhere = frozenset(range(len(request["messages"])))
    yield ProofCase(kept, request, kept_nulls=everywhere, is_unusual=is_unusual)


def _random_request(writer: _RequestWriter, random: Random, program: Program) -> Json:
    has_tools = random.random() < 0.5
    words = ["tools"] if has_tools else []
    words += random.choice([[], [], ["system"], ["system"], ["developer"]])
    for _ in range(random.randint(1, 3)):
        words.append("user")
        while has_tools and random.random() < 0.45:
            call = random.choice(["call", "call", "calls", "text+call", "reasoning+call"])
            words += [call, "result", "result"] if call == "calls" else [call, "result"]
        words.append(random.choice(["answer", "answer", "reasoning", "think"]))
    if random.random() < 0.4:
        words.pop()
    request = writer.request(
        " ".join(words), [TOOL, _FORECAST] if random.random() < 0.2 else [TOOL]
    )
    if random.random() < 0.25:
        roles = random.sample(shapes.ROLES, 3)
        request = random.choice([shapes.with_parts, shapes.with_two_parts])(request, roles)
    if random.random() < 0.4:
        request = shapes.with_text_arguments(request, is_compact=random.random() < 0.5)
    if random.random() < 0.3:
        request = shapes.with_null_blanks(request)
    switches = probe(program).reasoning_switches
    if switches and random.random() < 0.5:
        request["chat_template_kwargs"] = {random.choice(switches): random.random() < 0.5}
    return request
