"""The app's examples. Each but the first shows one real fault."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_FOLDER = Path(__file__).parent
_SMALL, _VISION = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolVLM-256M-Instruct"

MODELS = [_SMALL, _VISION]
RECORDED_TRACE = _FOLDER / "weather.trace.json"
SAMPLE_DATASET = _FOLDER / "dataset.jsonl"

_CITY = {"type": "string", "description": "The city's name"}
_GET_WEATHER = {
    "name": "get_weather",
    "description": "Get the current weather in a city.",
    "parameters": {"type": "object", "properties": {"city": _CITY}, "required": ["city"]},
}
WEATHER: dict[str, Any] = {
    "messages": [{"role": "user", "content": "What is the weather in Tokyo and Paris?"}],
    "tools": [{"type": "function", "function": _GET_WEATHER}],
    "temperature": 0,
    "max_tokens": 128,
}
KIMI_CHUNKS = [
    *(
        "<think>",
        "The tide table",
        " will say.",
        "</th",
        "ink>",
        "One moment.",
        "<|tool_calls_sec",
        "tion_begin|>",
    ),
    *(
        "<|tool_call_begin|>",
        "functions.tide",
        ":0<|tool_call_argu",
        'ment_begin|>{"port"',
        ': "Brest"',
        "}<|tool_ca",
    ),
    *("ll_end|>", "<|tool_calls_section_end|>", " It is at six."),
]


@dataclass(frozen=True)
class Example:
    hint: str
    request: dict[str, Any] = field(default_factory=dict)
    model: str | None = None
    template: str | None = None
    chunks: list[str] = field(default_factory=list)


def template(name: str) -> str:
    return (_FOLDER / f"{name}.jinja").read_text("utf-8")


def _chat(*turns: Any, **more: Any) -> dict[str, Any]:
    messages = [
        {"role": "assistant" if index % 2 else "user", "content": turn}
        for index, turn in enumerate(turns)
    ]
    return {"messages": messages, "max_tokens": 48, **more}


def _red_circle() -> str:
    from PIL import Image, ImageDraw

    from workbench.media.images import data_url

    image = Image.new("RGB", (240, 180), "white")
    ImageDraw.Draw(image).ellipse((60, 30, 180, 150), fill="red")
    return data_url(image)


_PICTURE = [
    {"type": "image_url", "image_url": {"url": _red_circle()}},
    {"type": "text", "text": "What colour is the circle?"},
]
EXAMPLES = {
    "Weather in Tokyo and Paris": Example(
        "Nothing is wrong here. The model answers with two tool calls.", WEATHER
    ),
    "Dropped tools": Example("The request has a tool. Look for it in the prompt.", WEATHER, _SMALL),
    "A double BOS": Example(
        "Delete line 2 in the Template tab to mend it.",
        _chat("Name a harbour."),
        _SMALL,
        template("double_bos"),
    ),
    "A wrong loss mask": Example(
        "Underlined text is trained, and the stop token is not.",
        _chat("Name a harbour.", "Brest.", add_generation_prompt=False),
        _SMALL,
        template("wrong_mask"),
    ),
    "A broken prefix cache": Example(
        "The template strips old reasoning. The Tokens tab counts what that costs.",
        _chat("What is 6 × 7?", "<think>Six sevens are forty-two.</think>42.", "And half of that?"),
        _SMALL,
        template("broken_prefix"),
    ),
    "A Kimi K2 stream cut inside its markers": Example(
        "Step through it to see what is held back.", chunks=KIMI_CHUNKS
    ),
    "An image's token cost": Example(
        "One small image is enlarged, and cut into tiles.", _chat(_PICTURE), _VISION
    ),
}
