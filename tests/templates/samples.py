"""Small templates and requests that several test modules use."""

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role + '\\n' + m.content }}<|im_end|>{% endfor %}"
    "{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
)
PARTS = (
    "{% for p in messages[0].content %}{{ p.text if p.type == 'text' else '<image>' }}{% endfor %}"
)
ARGUMENTS = (
    "{% for m in messages %}{{ m.content }}"
    "{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}"
    "{% endfor %}"
)
IMAGE = {"type": "image_url", "image_url": {"url": "x"}}
LLAMA_STACK_REQUEST = {
    "sampling_params": {"max_tokens": 5},
    "messages": [
        {"role": "user", "content": "When?", "context": "Tides turn."},
        {
            "role": "assistant",
            "content": "Looking.",
            "stop_reason": "end_of_turn",
            "tool_calls": [{"call_id": "c1", "tool_name": "tide", "arguments": {"port": "Brest"}}],
        },
    ],
}
