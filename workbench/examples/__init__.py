"""The app's examples. Each but the first shows one real fault."""

from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path

from PIL import Image, ImageDraw

from workbench.core.values import Json
from workbench.media.images import data_url

_FOLDER = Path(__file__).parent
_TEXT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"

MODELS = [_TEXT_MODEL, _VISION_MODEL]
RECORDED_TRACE = _FOLDER / "weather.trace.json"
AGENT_EXAMPLE = "A slow agent"
AGENT_LOG = _FOLDER / "agent.jsonl"
AGENT_MODEL = "ibm-granite/granite-4.0-350m"
SAMPLE_DATASET = _FOLDER / "dataset.jsonl"

_GET_WEATHER = {
    "name": "get_weather",
    "description": "Get the current weather in a city.",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string", "description": "The city's name"}},
        "required": ["city"],
    },
}
WEATHER: Json = {
    "messages": [{"role": "user", "content": "What is the weather in Tokyo and Paris?"}],
    "tools": [{"type": "function", "function": _GET_WEATHER}],
    "temperature": 0,
    "max_tokens": 128,
}
KIMI_CHUNKS = [
    "<think>",
    "The tide table",
    " will say.",
    "</th",
    "ink>",
    "One moment.",
    "<|tool_calls_sec",
    "tion_begin|>",
    "<|tool_call_begin|>",
    "functions.tide",
    ":0<|tool_call_argu",
    'ment_begin|>{"port"',
    ': "Brest"',
    "}<|tool_ca",
    "ll_end|>",
    "<|tool_calls_section_end|>",
    " It is at six.",
]


@dataclass(frozen=True, kw_only=True)
class Example:
    """A `request` to trace, `chunks` to parse in a `format`, or a `batch` of ids and labels.

    `hint` says what to look at. Without a `model` it uses the operator's, and without a
    `template`'s name the model's own.
    """

    hint: str
    request: Json = field(default_factory=dict)
    model: str | None = None
    template: str | None = None
    chunks: list[str] = field(default_factory=list)
    format: str | None = None
    batch: str = ""


def template(name: str) -> str:
    """The source of one of the example templates in this folder."""
    return (_FOLDER / f"{name}.jinja").read_text("utf-8")


def _chat(*contents: str | list[Json], **fields: object) -> Json:
    """A request whose messages have these contents, from the user and the assistant in turn."""
    turns = zip(cycle(["user", "assistant"]), contents)
    messages = [{"role": role, "content": content} for role, content in turns]
    return {"messages": messages, "max_tokens": 48, **fields}


def _red_circle_url() -> str:
    image = Image.new("RGB", (240, 180), "white")
    ImageDraw.Draw(image).ellipse((60, 30, 180, 150), fill="red")
    return data_url(image)


_QUESTION_ABOUT_A_PICTURE: list[Json] = [
    {"type": "image_url", "image_url": {"url": _red_circle_url()}},
    {"type": "text", "text": "What colour is the circle?"},
]
_CROSSED_RESULTS: Json = {
    "system": "Be brief.",
    "tools": [
        {
            "name": _GET_WEATHER["name"],
            "description": _GET_WEATHER["description"],
            "input_schema": _GET_WEATHER["parameters"],
        }
    ],
    **_chat(
        "What is the weather in Paris and Tokyo?",
        [
            {"type": "tool_use", "id": "a", "name": "get_weather", "input": {"city": "Paris"}},
            {"type": "tool_use", "id": "b", "name": "get_weather", "input": {"city": "Tokyo"}},
        ],
        [
            {"type": "tool_result", "tool_use_id": "b", "content": "Rain, 9 °C"},
            {"type": "tool_result", "tool_use_id": "a", "content": "Sun, 24 °C"},
        ],
        temperature=0,
    ),
}
# As a collator yields it for SmolLM2, whose pad token is its EOS, 2.
_BATCH = """{
  'input_ids': tensor([[1, 4093, 198, 5820, 253, 28899, 30, 2, 198,
                        1, 520, 9531, 198, 50, 4682, 30, 2, 198]]),
  'labels': tensor([[1, 4093, 198, 5820, 253, 28899, 30, -100, 198,
                     1, 520, 9531, 198, 50, 4682, 30, -100, 198]])
}"""
EXAMPLES = {
    "Weather in Tokyo and Paris": Example(
        hint="Nothing is wrong here. The model answers with two tool calls.",
        request=WEATHER,
    ),
    "Dropped tools": Example(
        hint="The request has a tool. Look for it in the prompt.",
        request=WEATHER,
        model=_TEXT_MODEL,
    ),
    "A double BOS": Example(
        hint="Delete line 2 in the Template tab to mend it.",
        request=_chat("Name a harbour."),
        model=_TEXT_MODEL,
        template="double_bos",
    ),
    "A wrong loss mask": Example(
        hint="Underlined text is trained, and the stop token is not. Press Fix.",
        request=_chat("Name a harbour.", "Brest.", add_generation_prompt=False),
        model=_TEXT_MODEL,
        template="wrong_mask",
    ),
    "A trainer's labels": Example(
        hint="The user's turn is trained, and the stop token is not.",
        request=_chat("Name a harbour.", "Brest.", add_generation_prompt=False),
        model=_TEXT_MODEL,
        batch=_BATCH,
    ),
    "A mislabelled answer": Example(
        hint="No check can see this fault. Press Score in the Tokens tab.",
        request=_chat(
            "What is the capital of Italy?",
            "The capital of Italy is Oslo.",
            add_generation_prompt=False,
        ),
        model=_TEXT_MODEL,
    ),
    "A broken prefix cache": Example(
        hint="The template strips old reasoning. The Tokens tab counts what that costs.",
        request=_chat(
            "What is 6 × 7?", "<think>Six sevens are forty-two.</think>42.", "And half of that?"
        ),
        model=_TEXT_MODEL,
        template="broken_prefix",
    ),
    "An agent's results, crossed": Example(
        hint="In Anthropic's protocol. With no ids in the prompt, the rain seems to be Paris's.",
        request=_CROSSED_RESULTS,
    ),
    "A Kimi K2 stream cut inside its markers": Example(
        hint="Step through it to see what is held back.",
        chunks=KIMI_CHUNKS,
        format="kimi_k2",
    ),
    "An image's token cost": Example(
        hint="One small image is enlarged, and cut into tiles.",
        request=_chat(_QUESTION_ABOUT_A_PICTURE),
        model=_VISION_MODEL,
    ),
}
