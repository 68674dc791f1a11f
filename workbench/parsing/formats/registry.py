"""The parsers of vLLM 0.35 and SGLang 1.0.1, by their names, and the format that each one reads.

Where several parsers read the same text, the one that comes first is recommended.
"""

from typing import Literal, NamedTuple


class ToolParserEntry(NamedTuple):
    """What a `--tool-call-parser` reads."""

    format: str
    needs: str = ""
    """A pattern that their parser must find in an output, where our format takes more spellings."""
    tokens: tuple[str, ...] = ()
    """What it looks up in the vocabulary, besides the format's markers."""
    takes_suffix: bool = False
    """Whether it also reads tags with the suffix of a checkpoint, as in `<tool_call:1a2b>`."""
    reads_one_call: bool = False
    """Whether it fails on an output with several calls."""
    streams: bool = True
    """False if it sends nothing to a request that streams."""


class ReasoningParserEntry(NamedTuple):
    """What a `--reasoning-parser` reads."""

    format: str | None
    """The format whose think markers it has. With None, it leaves reasoning in the content."""
    start: Literal["inside", "marker", "switch"] = "inside"
    """Unless the request says otherwise, it starts inside reasoning, or waits for the opening
    marker, or reads no reasoning until the request turns thinking on."""
    ends_at: str = ""
    """The start of a call that ends reasoning too."""
    tokens: tuple[str, ...] = ()
    """What it looks up in the vocabulary, besides the format's markers."""
    takes_suffix: bool = False
    ignores_switch: bool = False
    """Whether it starts inside reasoning even if the request turns thinking off."""
    only_with: str = ""
    """For one that streams only its own family's reasoning: that family's tool parser."""


class Registry(NamedTuple):
    """One server's parsers."""

    title: str
    tools: dict[str, ToolParserEntry]
    reasoning: dict[str, ReasoningParserEntry]
    generic: str
    """The name of the parser that reads what a model's `response_template` describes."""


_Tools = ToolParserEntry
_Reasoning = ReasoningParserEntry

_HERMES = _Tools("hermes", r'<tool_call>\s*\{.*"arguments":\s*\{')
_QWEN_JSON = _Tools("hermes", r'<tool_call>\n\{.*"(arguments|parameters)":\s*\{.*\}\n</tool_call>')
_QWEN_XML = _Tools("qwen3_coder")
_LLAMA = _Tools("llama3_json", r"\A(?!.*<\|python_start\|>)")
_BARE_LIST = _Tools("pythonic", r"(\A|</think>)\s*\[")
_GLM_LINES = _Tools("glm45", r"<tool_call>[^<\n]+\n")
_GLM = _Tools("glm47")
_THINK = _Reasoning("think")
_THINK_UNTIL_CALL = _Reasoning("think", ends_at="<tool_call>")
_ALWAYS = _Reasoning("think", ignores_switch=True)
_ALWAYS_UNTIL_CALL = _Reasoning("think", ends_at="<tool_call>", ignores_switch=True)
_THINK_ON_REQUEST = _Reasoning("think", "switch")

VLLM = Registry(
    title="vLLM",
    generic="hf",
    tools={
        "hermes": _HERMES,
        "qwen3_json": _HERMES,
        "granite4": _Tools("hermes", r'<tool_call>\s*\{.*"arguments":'),
        "ripple": _HERMES,
        "ernie45": _Tools("ernie45", _HERMES.needs),
        "qwen3_coder": _QWEN_XML,
        "qwen3_xml": _QWEN_XML,
        "granite_toolcall_parser": _QWEN_XML,
        "step3p5": _QWEN_XML,
        "step5": _QWEN_XML,
        "mimo": _Tools("mimo"),
        "glm45": _Tools("glm45"),
        "glm47": _GLM,
        "ling3": _GLM,
        "poolside_v1": _Tools("glm45"),
        "llama3_json": _LLAMA,
        "llama4_json": _LLAMA,
        "lfm2": _Tools("lfm2"),
        "pythonic": _BARE_LIST,
        "llama4_pythonic": _Tools("pythonic", r"(\A|</think>)\s*(<\|python_start\|>)?\["),
        "apertus": _Tools("apertus"),
        "beam": _Tools("beam"),
        "cohere_command3": _Tools("cohere", r"\A(?!.*<\|START_TEXT\|>)"),
        "cohere_command4": _Tools("cohere"),
        "deepseek_v3": _Tools("deepseek_v3", r"<｜tool▁sep｜>[^\n]+\n```json\n"),
        "deepseek_v31": _Tools("deepseek_v31"),
        "deepseek_v32": _Tools("deepseek_v32"),
        "deepseek_v4": _Tools("deepseek_v4"),
        "deepseek_v41": _Tools("deepseek_v41"),
        "dots": _Tools("dots"),
        "functiongemma": _Tools("functiongemma"),
        "gemma4": _Tools("gemma4"),
        "gigachat3": _Tools("gigachat3", reads_one_call=True),
        "granite": _Tools("granite", r"tool_call\|?>\s*\["),
        "granite-20b-fc": _Tools("granite-20b-fc"),
        "hunyuan_a13b": _Tools("hunyuan_a13b", r"<tool_calls>\s*\["),
        "hy_v3": _Tools("hy_v3", takes_suffix=True),
        "hy_v4": _Tools("hy_v4", takes_suffix=True),
        "inkling": _Tools("inkling"),
        "internlm": _Tools("internlm", r"<\|action_start\|><\|plugin\|>", reads_one_call=True),
        "k2_horizon": _Tools("k2_horizon"),
        "kimi_k2": _Tools("kimi_k2"),
        "kimi_k3": _Tools("kimi_k3"),
        "longcat": _Tools("longcat", r'<longcat_tool_call>\s*\{.*"arguments":\s*\{'),
        "minicpm5": _Tools("minicpm5"),
        "minimax_m2": _Tools("minimax_m2"),
        "minimax_m3": _Tools("minimax_m3"),
        "mistral": _Tools("mistral", r"\A(?!.*\[CALL_ID\])"),
        "muse": _Tools("muse"),
        "muse_glimmer": _Tools("muse"),
        "musespark": _Tools("muse"),
        "olmo3": _Tools("olmo3"),
        "openai": _Tools("harmony"),
        "phi4_mini_json": _Tools("phi4_mini_json", r"functools\[", streams=False),
        "plamo3": _Tools("plamo3"),
        "seed_oss": _Tools("seed_oss"),
        "step3": _Tools("step3"),
        "zaya": _Tools("zaya"),
        "zaya_xml": _Tools("zaya"),
        "xlam": _Tools("xlam", r"\[\s*\{"),
    },
    reasoning={
        "qwen3": _THINK_UNTIL_CALL,
        "deepseek_r1": _ALWAYS,
        "deepseek_v3": _THINK_ON_REQUEST,
        "deepseek_v4": _Reasoning("think", ends_at="<｜DSML｜tool_calls>"),
        "deepseek_v41": _Reasoning("think", ends_at="<｜DSML｜ calls>"),
        "glm45": _THINK_UNTIL_CALL,
        "glm47": _THINK_UNTIL_CALL,
        "granite_thinking_parser": _THINK_UNTIL_CALL,
        "holo2": _THINK,
        "hy_v3": _Reasoning("think", "switch", takes_suffix=True),
        "hy_v4": _Reasoning("think", takes_suffix=True, ignores_switch=True),
        "kimi_k2": _Reasoning("think", ends_at="<|tool_calls_section_begin|>"),
        "ling3": _THINK_UNTIL_CALL,
        "mimo": _THINK_UNTIL_CALL,
        "minicpmv": _THINK_UNTIL_CALL,
        "minimax_m2": _Reasoning("think", ends_at="<minimax:tool_call>", ignores_switch=True),
        "nemotron_v3": _THINK_UNTIL_CALL,
        "olmo3": _Reasoning("think", tokens=("Ġ</", "</", "think", ">"), ignores_switch=True),
        "poolside_v1": _Reasoning("think", "switch", tokens=("<assistant>",)),
        "ripple": _Reasoning("think", "marker", "<tool_call>", only_with="ripple"),
        "step3": _ALWAYS,
        "step3p5": _ALWAYS_UNTIL_CALL,
        "step5": _ALWAYS,
        "zaya": _Reasoning("think", ends_at="<zyphra_tool_call>"),
        "beam": _Reasoning("beam", "marker"),
        "cohere_command3": _Reasoning("cohere", "marker", "<|START_ACTION|>"),
        "cohere_command4": _Reasoning("cohere", ends_at="<|START_ACTION|>", ignores_switch=True),
        "ernie45": _Reasoning("ernie45", ignores_switch=True),
        "gemma4": _Reasoning("gemma4", "marker", "<|tool_call>"),
        "granite": _Reasoning("granite", "marker"),
        "hunyuan_a13b": _Reasoning("hunyuan_a13b", "marker", only_with="hunyuan_a13b"),
        "inkling": _Reasoning("inkling", "marker"),
        "k2_horizon": _Reasoning("k2_horizon", ends_at="<ifm|tool_calls>", ignores_switch=True),
        "kimi_k3": _Reasoning("kimi_k3"),
        "minimax_m2_append_think": _Reasoning(None),
        "minimax_m3": _Reasoning("minimax_m3", "marker"),
        "mistral": _Reasoning("mistral", "marker", "[TOOL_CALLS]", tokens=("[TOOL_CALLS]",)),
        "muse": _Reasoning("muse", "marker"),
        "muse_glimmer": _Reasoning("muse", "marker"),
        "musespark": _Reasoning("muse", "marker"),
        "openai_gptoss": _Reasoning("harmony", "marker"),
        "plamo3": _Reasoning("plamo3", ends_at="<|plamo:begin_tool_requests:plamo|>"),
        "seed_oss": _Reasoning("seed_oss", ends_at="<seed:tool_call>"),
    },
)

# SGLang learns from the chat template whether an answer starts inside reasoning. `start` is what it
# assumes for a template that does not tell.
SGLANG = Registry(
    title="SGLang",
    generic="response_template",
    tools={
        "qwen": _QWEN_JSON,
        "hermes": _Tools("hermes", r'<tool_call>.*"(arguments|parameters)":\s*\{'),
        "trinity": _QWEN_JSON,
        "qwen3_coder": _QWEN_XML,
        "granite_toolcall_parser": _QWEN_XML,
        "nanbeige": _QWEN_XML,
        "qwen4": _Tools("qwen3_coder", r"<parameter=[^>]+>\n"),
        "step3p5": _QWEN_XML,
        "step5": _QWEN_XML,
        "mimo": _Tools("mimo"),
        "glm": _GLM_LINES,
        "glm47": _GLM,
        "flint": _GLM,
        "ling3": _GLM,
        "poolside_v1": _GLM_LINES,
        "spark25": _GLM,
        "llama3": _Tools("llama3_json", r"\A(?!.*<\|python_start\|>)(\{|.*<\|python_tag\|>)"),
        "lfm2": _Tools("lfm2"),
        "pythonic": _Tools("pythonic", r"\A(?!.*<\|tool_call_start\|>)"),
        "apertus2509": _Tools("apertus"),
        "beam": _Tools("beam"),
        "cohere_command4": _Tools("cohere"),
        "deepseekv3": _Tools("deepseek_v3", r"<｜tool▁sep｜>[^\n]+\n```json\n"),
        "deepseekv31": _Tools("deepseek_v31"),
        "deepseekv32": _Tools("deepseek_v32"),
        "deepseekv4": _Tools("deepseek_v4"),
        "deepseekv41": _Tools("deepseek_v41"),
        "dots": _Tools("dots"),
        "ergo": _Tools("ergo"),
        "ernie55": _Tools("ernie55"),
        "gemma4": _Tools("gemma4"),
        "gigachat3": _Tools("gigachat3", reads_one_call=True),
        "gigachat35": _Tools("gigachat35"),
        "gigachat4": _Tools("gigachat35"),
        "gpt-oss": _Tools("harmony", r"<\|channel\|>commentary to="),
        "hunyuan": _Tools("hy_v3", takes_suffix=True),
        "inkling": _Tools("inkling"),
        "inkling2": _Tools("inkling"),
        "interns1": _Tools("internlm", r"<\|action_start\|> <\|plugin\|>"),
        "iquest_q1": _Tools("iquest_q1"),
        "k2_horizon": _Tools("k2_horizon"),
        "kimi_k2": _Tools("kimi_k2"),
        "kimi_k3": _Tools("kimi_k3"),
        "minicpm5": _Tools("minicpm5"),
        "minimax-m2": _Tools("minimax_m2"),
        "minimax-m3": _Tools("minimax_m3"),
        "mistral": _Tools("mistral", r"\[TOOL_CALLS\]( \[|[^\[]+\[ARGS\])"),
        "muse": _Tools("muse"),
        "step3": _Tools("step3"),
        "xing4_0": _Tools("xing4_0"),
        "zyphra_xml": _Tools("zaya"),
    },
    reasoning={
        "qwen3": _THINK_UNTIL_CALL,
        "deepseek-r1": _ALWAYS,
        "deepseek-v3": _Reasoning("think", "marker", "<tool_call>"),
        "deepseek-v4": _Reasoning("think", "marker"),
        "deepseek-v41": _Reasoning("think", "marker"),
        "dots": _THINK_UNTIL_CALL,
        "flint": _Reasoning("think", "marker", "<tool_call>"),
        "gigachat35": _ALWAYS,
        "gigachat4": _THINK,
        "glm45": _THINK_UNTIL_CALL,
        "granite_thinking_parser": _THINK_UNTIL_CALL,
        "hunyuan": _Reasoning("think", "marker", "<tool_calls>", takes_suffix=True),
        "interns1": _THINK_UNTIL_CALL,
        "iquest_q1": _THINK,
        "kimi_k2": _Reasoning("think", ends_at="<|tool_calls_section_begin|>"),
        "ling3": _THINK_UNTIL_CALL,
        "mimo": _Reasoning("think", "marker", "<tool_call>"),
        "minimax": _ALWAYS_UNTIL_CALL,
        "nanbeige": _THINK_UNTIL_CALL,
        "nemotron_3": _THINK_UNTIL_CALL,
        "poolside_v1": _Reasoning("think", "marker", "<tool_call>"),
        "qwen3-thinking": _ALWAYS_UNTIL_CALL,
        "qwen4": _THINK,
        "step3": _ALWAYS,
        "step3p5": _ALWAYS,
        "step5": _ALWAYS_UNTIL_CALL,
        "xing4_0": _THINK_UNTIL_CALL,
        "apertus2509": _Reasoning("apertus", "marker"),
        "beam": _Reasoning("beam", "marker"),
        "cohere_command4": _Reasoning("cohere", ends_at="<|START_ACTION|>", ignores_switch=True),
        "ergo": _Reasoning("ergo", "marker"),
        "ernie55": _Reasoning("ernie55", ends_at="<ernie:tool_call>"),
        "gemma4": _Reasoning("gemma4", "marker"),
        "gpt-oss": _Reasoning("harmony", "marker"),
        "inkling": _Reasoning("inkling", "marker"),
        "k2_horizon": _Reasoning("k2_horizon", ends_at="<ifm|tool_calls>"),
        "kimi": _Reasoning("kimi", "marker"),
        "kimi_k3": _Reasoning("kimi_k3", ends_at="<|open|>tools<|sep|>"),
        "minimax-append-think": _Reasoning(None),
        "minimax-m3": _Reasoning("minimax_m3", "marker"),
        "mistral": _Reasoning("mistral", "marker"),
        "muse": _Reasoning("muse", "marker"),
    },
)

REGISTRIES = {"vllm": VLLM, "sglang": SGLANG}
