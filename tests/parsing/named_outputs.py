"""Outputs in every syntax that vLLM and SGLang read. All of them make the same two calls."""

import json

from workbench.parsing.formats.registry import REGISTRIES
from workbench.protocol.response import Function, Message, ToolCall

TIDE = {
    "port": 'Le "Havre" é',
    "postcode": "76600",
    "days": 2,
    "depth": 1.5,
    "metric": True,
    "tags": ["spring", "neap"],
    "window": {"hours": 6},
}
CALLS = [("get_tide", TIDE), ("get_wind", {"port": "Brest"})]
REASONING = "The table will say."
CONTENT = "One moment."

_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean"}


def _schema(value):
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: _schema(value[key]) for key in value}}
    if isinstance(value, list):
        return {"type": "array", "items": _schema(value[0])}
    return {"type": _TYPES[type(value)]}


TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": _schema(arguments)}}
    for name, arguments in CALLS
]


def message_of(reasoning=None, content=None, calls=()):
    tool_calls = [
        ToolCall(id=f"call_{index}", function=Function(name=name, arguments=_json(arguments)))
        for index, (name, arguments) in enumerate(calls)
    ]
    return Message(reasoning=reasoning, content=content, tool_calls=tool_calls)


def _json(value):
    return json.dumps(value, ensure_ascii=False)


def _fill(pattern, **parts):
    for key, part in parts.items():
        pattern = pattern.replace(f"${key}", str(part))
    return pattern


def _minimax_value(value):
    if isinstance(value, dict):
        pairs = value.items()
    elif isinstance(value, list):
        pairs = [("item", item) for item in value]
    else:
        return value if isinstance(value, str) else _json(value)
    return "".join(f"{M3}<{key}>{_minimax_value(item)}{M3}</{key}>" for key, item in pairs)


def _bare_keys(value, quote):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_bare_keys(value[key], quote)}" for key in value) + "}"
    if isinstance(value, list):
        return "[" + ",".join(_bare_keys(item, quote) for item in value) + "]"
    return quote + value + quote if isinstance(value, str) else _json(value)


def writer(call, *, section="$calls", between="", parameter="", quote=""):
    """A function that writes calls. In the patterns, `$word` stands for a part of a call."""

    def write_call(index, name, arguments):
        parameters = [
            _fill(
                parameter,
                key=key,
                value=value if isinstance(value, str) else _json(value),
                type=_schema(value)["type"],
                is_string=_json(isinstance(value, str)),
            )
            for key, value in arguments.items()
        ]
        return _fill(
            call,
            name=name,
            index=index,
            number=index + 1,
            json=_json(arguments),
            parameters="".join(parameters),
            python=", ".join(f"{key}={value!r}" for key, value in arguments.items()),
            bare=_bare_keys(arguments, quote),
            elements=_minimax_value(arguments),
        )

    def write(calls):
        texts = [write_call(index, *each) for index, each in enumerate(calls)]
        return _fill(section, calls=between.join(texts))

    return write


def _functions(tag, newline="\n"):
    return writer(
        f"<{tag}>\n<function=$name>\n$parameters</function>\n</{tag}>",
        between="\n",
        parameter=f"<parameter=$key>{newline}$value{newline}</parameter>\n",
    )


def _invokes(tag):
    return writer(
        '<invoke name="$name">\n$parameters</invoke>\n',
        section=f"<{tag}>\n$calls</{tag}>",
        parameter='<parameter name="$key">$value</parameter>\n',
    )


def _pairs(tag, *, after_name="", word="arg", gap="", section="$calls"):
    return writer(
        f"<{tag}>$name{after_name}$parameters</{tag}>",
        section=section,
        between=gap,
        parameter=f"<{word}_key>$key</{word}_key>{gap}<{word}_value>$value</{word}_value>{gap}",
    )


def _markup_language(prefix, tag):
    return writer(
        f'<{prefix}invoke name="$name">\n$parameters</{prefix}invoke>\n',
        section=f"<{prefix}{tag}>\n$calls</{prefix}{tag}>",
        parameter=f'<{prefix}parameter name="$key" string="$is_string">$value</{prefix}parameter>\n',
    )


M3 = "]<]minimax[>["
OBJECT = '{"name": "$name", "arguments": $json}'
DEEPSEEK_SECTION = "<｜tool▁calls▁begin｜>$calls<｜tool▁calls▁end｜>"

# How each format writes calls.
WRITERS = {
    "apertus": writer(
        '{"$name": $json}', section="<|tools_prefix|>[$calls]<|tools_suffix|>", between=", "
    ),
    "beam": writer(
        " to=$name<|channel|>analysis <|constrain|>xml<|message|>$parameters",
        section="$calls<|call|>",
        between="<|end|><|start|>assistant",
        parameter='<rfl:parameter name="$key">\n$value\n</rfl:parameter>',
    ),
    "cohere": writer(
        '    {"tool_call_id": "$index", "tool_name": "$name", "parameters": $json}',
        section="<|START_ACTION|>[\n$calls\n]<|END_ACTION|>",
        between=",\n",
    ),
    "deepseek_v3": writer(
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n```json\n$json\n```<｜tool▁call▁end｜>",
        section=DEEPSEEK_SECTION,
        between="\n",
    ),
    "deepseek_v31": writer(
        "<｜tool▁call▁begin｜>$name<｜tool▁sep｜>$json<｜tool▁call▁end｜>", section=DEEPSEEK_SECTION
    ),
    "deepseek_v32": _markup_language("｜DSML｜", "function_calls"),
    "deepseek_v4": _markup_language("｜DSML｜", "tool_calls"),
    "deepseek_v41": _markup_language("｜DSML｜ ", "calls"),
    "dots": _invokes("dots_function_call"),
    "ergo": writer(f"<ctrl3>{OBJECT}<ctrl4>"),
    "ernie45": writer(f"<tool_call>\n{OBJECT}\n</tool_call>", between="\n"),
    "ernie55": _invokes("ernie:tool_call"),
    "functiongemma": writer(
        "<start_function_call>call:$name$bare<end_function_call>", quote="<escape>"
    ),
    "gemma4": writer("<|tool_call>call:$name$bare<tool_call|>", quote='<|"|>'),
    "gigachat3": writer(f"<|message_sep|>\n\nfunction call<|role_sep|>\n{OBJECT}"),
    "gigachat35": _markup_language("｜GCML｜", "tool_calls"),
    "glm45": _pairs("tool_call", after_name="\n", gap="\n"),
    "glm47": _pairs("tool_call"),
    "granite": writer(OBJECT, section="<|tool_call|>[$calls]", between=", "),
    "granite-20b-fc": writer(f"<function_call> {OBJECT}", between="\n"),
    "harmony": writer(
        "<|channel|>commentary to=functions.$name <|constrain|>json<|message|>$json<|call|>",
        between="<|start|>assistant",
    ),
    "hermes": writer(f"<tool_call>\n{OBJECT}\n</tool_call>", between="\n"),
    "hunyuan_a13b": writer(OBJECT, section="<tool_calls>[$calls]</tool_calls>", between=", "),
    "hy_v3": _pairs(
        "tool_call",
        after_name="<tool_sep>\n",
        gap="\n",
        section="<tool_calls>\n$calls\n</tool_calls>",
    ),
    "hy_v4": _pairs("tool_call", section="<tool_calls>$calls</tool_calls>"),
    "inkling": writer(
        '<|message_model|>$name<|content_invoke_tool_json|>{"name":"$name","args":$json}'
        "<|end_message|>"
    ),
    "internlm": writer(
        '<|action_start|><|plugin|>\n{"name": "$name", "parameters": $json}<|action_end|>'
    ),
    "interns1": writer(
        '<|action_start|> <|plugin|>\n{"name": "$name", "parameters": $json}<|action_end|>'
    ),
    "iquest_q1": _pairs("iquest_tool_call"),
    "k2_horizon": writer(
        "<ifm|tool_call>$name\n$parameters</ifm|tool_call>\n",
        section="<ifm|tool_calls>\n$calls</ifm|tool_calls>",
        parameter="<ifm|arg_key>$key</ifm|arg_key>\n<ifm|arg_value>$value</ifm|arg_value>\n",
    ),
    "kimi_k2": writer(
        "<|tool_call_begin|>functions.$name:$index<|tool_call_argument_begin|>$json<|tool_call_end|>",
        section="<|tool_calls_section_begin|>$calls<|tool_calls_section_end|>",
    ),
    "kimi_k3": writer(
        '<|open|>call tool="$name" index="$number"<|sep|>$parameters<|close|>call<|sep|>',
        section="<|open|>tools<|sep|>$calls<|close|>tools<|sep|><|close|>message<|sep|>",
        parameter='<|open|>argument key="$key" type="$type"<|sep|>$value<|close|>argument<|sep|>',
    ),
    "lfm2": writer(
        "$name($python)", section="<|tool_call_start|>[$calls]<|tool_call_end|>", between=", "
    ),
    "llama3_json": writer(
        '{"name": "$name", "parameters": $json}', section="<|python_tag|>$calls", between="; "
    ),
    "longcat": writer(f"<longcat_tool_call>\n{OBJECT}\n</longcat_tool_call>", between="\n"),
    "mimo": _functions("tool_call", newline=""),
    "minicpm5": writer(
        '<function name="$name">$parameters</function>',
        between="\n",
        parameter='<param name="$key">$value</param>',
    ),
    "minimax_m2": _invokes("minimax:tool_call"),
    "minimax_m3": writer(
        f'{M3}<invoke name="$name">$elements{M3}</invoke>\n',
        section=f"{M3}<tool_call>\n$calls{M3}</tool_call>",
    ),
    "mistral": writer("[TOOL_CALLS]$name[ARGS]$json"),
    "muse": writer(
        ' to=$name<|message|><atem:function_calls>\n<atem:invoke name="$name">\n'
        "$parameters</atem:invoke>\n</atem:function_calls>",
        between="<|eom|><|start|>assistant",
        parameter='<atem:parameter name="$key">$value</atem:parameter>\n',
    ),
    "olmo3": writer(
        "$name($python)", section="<function_calls>$calls</function_calls>", between="\n"
    ),
    "phi4_mini_json": writer(OBJECT, section="functools[$calls]", between=", "),
    "plamo3": writer(
        "<|plamo:begin_tool_request:plamo|><|plamo:begin_tool_name:plamo|>$name"
        "<|plamo:end_tool_name:plamo|><|plamo:begin_tool_arguments:plamo|><|plamo:constrain|>json"
        "<|plamo:msg|>$json<|plamo:end_tool_arguments:plamo|><|plamo:end_tool_request:plamo|>",
        section="<|plamo:begin_tool_requests:plamo|>$calls<|plamo:end_tool_requests:plamo|>",
    ),
    "pythonic": writer("$name($python)", section="[$calls]", between=", "),
    "qwen3_coder": _functions("tool_call"),
    "seed_oss": _functions("seed:tool_call", newline=""),
    "step3": writer(
        '<｜tool_call_begin｜>function<｜tool_sep｜><steptml:invoke name="$name">\n'
        "$parameters</steptml:invoke><｜tool_call_end｜>\n",
        section="<｜tool_calls_begin｜>\n$calls<｜tool_calls_end｜>",
        parameter='<steptml:parameter name="$key">$value</steptml:parameter>\n',
    ),
    "xing4_0": _pairs("tool_call", word="param"),
    "xlam": writer(OBJECT, section="[$calls]", between=", "),
    "zaya": _functions("zyphra_tool_call"),
}

# How each format writes reasoning and then an answer, if not in <think> tags.
ANSWERS = {
    "apertus": "<|inner_prefix|>$reasoning<|inner_suffix|>$content",
    "beam": "<|channel|>analysis<|message|>$reasoning<|end|><|start|>assistant"
    "<|channel|>final<|message|>$content<|return|>",
    "cohere": "<|START_THINKING|>$reasoning<|END_THINKING|><|START_RESPONSE|>$content<|END_RESPONSE|>",
    "ergo": "<ctrl1>$reasoning<ctrl2>$content",
    "ernie45": "<think>\n$reasoning\n</think>\n<response>\n$content\n</response>\n",
    "ernie55": "<ernie:think>$reasoning</ernie:think>$content",
    "gemma4": "<|channel>thought\n$reasoning<channel|>$content",
    "granite": "Here is my thought process: $reasoning Here is my response: $content",
    "harmony": "<|channel|>analysis<|message|>$reasoning<|end|><|start|>assistant"
    "<|channel|>final<|message|>$content<|return|>",
    "hunyuan_a13b": "<think>\n$reasoning\n</think>\n<answer>\n$content\n</answer>",
    "inkling": "<|content_thinking|>$reasoning<|end_message|>"
    "<|message_model|><|content_text|>$content<|end_message|>",
    "k2_horizon": "<ifm|think>$reasoning</ifm|think>$content",
    "kimi": "◁think▷$reasoning◁/think▷$content",
    "kimi_k3": "<|open|>think<|sep|>$reasoning<|close|>think<|sep|>"
    "<|open|>response<|sep|>$content<|close|>response<|sep|>",
    "minimax_m3": "<mm:think>$reasoning</mm:think>$content",
    "mistral": "[THINK]$reasoning[/THINK]$content",
    "muse": " to=self<|message|>$reasoning<|eom|><|start|>assistant to=user<|message|>$content",
    "plamo3": "<|plamo:begin_think:plamo|>$reasoning<|plamo:end_think:plamo|>$content",
    "seed_oss": "<seed:think>$reasoning</seed:think>$content",
}


# Further spellings of a format's calls, each with the parsers that read it.
SPELLINGS = [
    (writer(f"<dots_function_call>{OBJECT}</dots_function_call>"), "vllm:dots sglang:dots"),
    (writer(f"<|function_call|>{OBJECT}"), "vllm:gigachat3 sglang:gigachat3"),
    (writer(OBJECT, section="<tool_call>[$calls]"), "vllm:granite"),
    (
        writer(f"<ifm|tool_calls><ifm|tool_call>{OBJECT}</ifm|tool_call></ifm|tool_calls>"),
        "sglang:k2_horizon",
    ),
    (
        writer(
            "<ifm|tool_calls>\n<ifm|tool_call>$name\n$parameters</ifm|tool_call></ifm|tool_calls>",
            parameter="<ifm|arg_key>$key</ifm|arg_key><ifm|arg_type>$type</ifm|arg_type>"
            "<ifm|arg_value>$value</ifm|arg_value>",
        ),
        "sglang:k2_horizon",
    ),
    (writer("<|python_start|>[$name($python)]<|python_end|>"), "vllm:llama4_pythonic"),
    (writer(OBJECT, section="[TOOL_CALLS] [$calls]"), "vllm:mistral sglang:mistral"),
    (writer(f"<tool_call>{OBJECT}</tool_call>"), "sglang:xing4_0"),
    (writer(OBJECT, section="```json\n[$calls]\n```"), "vllm:xlam"),
    (writer(OBJECT, section="<tool_call>[$calls]</tool_call>"), "vllm:xlam"),
]


def gist(message):
    """A message as reasoning, content and calls, without the whitespace around the texts."""
    calls = [(call.function.name, _decoded(call.function.arguments)) for call in message.tool_calls]
    return (message.reasoning or "").strip(), (message.content or "").strip(), calls


def _decoded(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def calls_for(server, name, calls=CALLS):
    """Calls in the syntax of a server's tool parser."""
    if name == "interns1":
        return WRITERS[name](calls)
    return WRITERS[REGISTRIES[server].tools[name].format](calls)


def answer_for(server, name):
    """Reasoning and an answer, in the syntax of a server's reasoning parser."""
    if name == "cohere_command4":
        return answer_in("cohere").replace("RESPONSE", "TEXT")
    return answer_in(REGISTRIES[server].reasoning[name].format)


def answer_in(format_name):
    pattern = ANSWERS.get(format_name, "<think>$reasoning</think>$content")
    return _fill(pattern, reasoning=REASONING, content=CONTENT)
