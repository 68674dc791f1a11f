"""The official clients as agents, and an endpoint whose model plays a script."""

import json
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

from tests.server.recording import CLIENT
from tests.tracing.scripted import ScriptedBackend

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
ABOUT = {"name": "get_weather", "description": "Get the weather in a city."}
ANTHROPIC_TOOLS = [{**ABOUT, "input_schema": SCHEMA}]
RESPONSES_TOOLS = [{"type": "function", **ABOUT, "parameters": SCHEMA}]
QUESTION = "What is the weather in Tokyo?"
TEMPLATE = (
    "{% if tools %}<tools>{{ tools | tojson }}</tools>{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content or '' }}{% for c in m.tool_calls or [] %}<tool_call>"
    '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}'
    "</tool_call>{% endfor %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def written_call(arguments='{"city": "Tokyo"}', name="get_weather"):
    """A call as a model writes it, in pieces that cut the arguments."""
    return [
        f'<tool_call>{{"name": "{name}", "arguments": ',
        arguments[:4],
        arguments[4:],
        "}</tool_call>",
    ]


@dataclass
class ScriptedModel:
    """Stands in for the weights of a server's model. `plays` sets what it writes next."""

    script: ScriptedBackend = field(default_factory=lambda: ScriptedBackend([["Fine", "."]]))
    cached_tokens: int = 0
    token_fields: dict = field(default_factory=dict)
    """What each token has besides its text, such as an id."""
    prompts: list = field(default_factory=list)

    def plays(self, *choices, **options):
        self.script = ScriptedBackend(list(choices), **options)

    @property
    def clock(self):
        return self.script.clock

    def generate(self, inputs, params, receiver):
        self.prompts.append(inputs.text)
        send = receiver.send
        receiver.send = lambda token: send(
            replace(token, **self.token_fields) if token.text else token
        )
        report = self.script.generate(inputs, params, receiver)
        return replace(report, cached_tokens=self.cached_tokens)

    def answer_for(self, services):
        def setup(name):
            assets = services.assets(services.settings.model_named(name))
            return SimpleNamespace(assets=assets, backend=self)

        services.setup = setup
        return services


def anthropic_client(url, key="sk-ant-never-stored-1"):
    import anthropic

    return anthropic.Anthropic(base_url=url, api_key=key, max_retries=0)


def openai_client(url, key="sk-never-stored-2"):
    import openai

    return openai.OpenAI(base_url=url, api_key=key, max_retries=0)


def ask_anthropic(client, is_streamed, **request):
    if not is_streamed:
        return client.messages.create(**request)
    with client.messages.stream(**request) as stream:
        return stream.get_final_message()


def ask_openai(client, is_streamed, **request):
    if not is_streamed:
        return client.responses.create(**request)
    with client.responses.stream(**request) as stream:
        list(stream)
        return stream.get_final_response()


def named_events(url, body):
    """A stream's events. Each must be named after its type."""
    response = CLIENT.post(url, json={**body, "stream": True})
    assert response.headers["content-type"].startswith("text/event-stream"), response.text
    events = []
    for block in response.text.removesuffix("\n\n").split("\n\n"):
        name, data = block.split("\n")
        events.append(json.loads(data.removeprefix("data: ")))
        assert name == f"event: {events[-1]['type']}"
    return events


def anthropic_tool_loop(client, is_streamed, model):
    """Ask for the weather and answer the model's call, in two requests. Returns the last answer."""
    request = {"model": model, "tools": ANTHROPIC_TOOLS, "max_tokens": 30}
    request["extra_body"] = {"temperature": 0}
    messages = [{"role": "user", "content": QUESTION}]
    first = ask_anthropic(client, is_streamed, messages=messages, **request)
    (call,) = [block for block in first.content if block.type == "tool_use"]
    assert (call.name, call.input) == ("get_weather", {"city": "Tokyo"})
    assert first.stop_reason == "tool_use"
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "18 degrees"}
    messages += [{"role": "assistant", "content": first.content}]
    messages += [{"role": "user", "content": [result]}]
    last = ask_anthropic(client, is_streamed, messages=messages, **request)
    assert "18" in last.content[0].text
    assert last.stop_reason == "end_turn"
    return last


def run_tools(client, model, **settings):
    """The client's own tool runner, which by default keeps a thread at the server."""
    import anthropic

    @anthropic.beta_tool
    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        return f"18 degrees in {city}"

    return client.beta.messages.tool_runner(
        model=model,
        max_tokens=30,
        system="Be brief.",
        tools=[get_weather],
        messages=[{"role": "user", "content": QUESTION}],
        **settings,
    )


def responses_tool_loop(client, is_streamed, model, *, is_chained):
    """As `anthropic_tool_loop`. `is_chained` has the server keep the conversation."""
    request = {"model": model, "tools": RESPONSES_TOOLS, "max_output_tokens": 30, "temperature": 0}
    items = [{"role": "user", "content": QUESTION}]
    first = ask_openai(client, is_streamed, input=items, **request)
    (call,) = [item for item in first.output if item.type == "function_call"]
    assert (call.name, json.loads(call.arguments)) == ("get_weather", {"city": "Tokyo"})
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "18 degrees"}
    if is_chained:
        request |= {"previous_response_id": first.id, "input": [result]}
    else:
        request["input"] = [*items, *first.output, result]
    last = ask_openai(client, is_streamed, **request)
    assert "18" in last.output_text
    assert last.status == "completed"
    return last
