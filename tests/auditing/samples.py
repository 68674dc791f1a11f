"""A template that writes tools and calls, and rows for it."""

import json

import workbench as wb
from tests.support import assistant, user

TEMPLATE = wb.Template(
    "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role + '\\n' + (m.content or '') }}"
    "{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def chat(number):
    """A sound row, which differs from that of any other number."""
    return {"messages": [user(f"When is tide {number}?"), assistant(f"At {number}, in Ærø.")]}


def jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    return path


def rows_in(path):
    return [json.loads(line) for line in path.read_text("utf-8").split("\n") if line]


def faults(report):
    """Each row's line, with the code of each of its errors and warnings."""
    causes = [cause for cause in report.findings if cause.severity != "info"]
    return sorted((line, cause.code) for cause in causes for line in cause.lines)


def trained_text(trace):
    tokens = trace.tokens
    pairs = zip(tokens.pieces, tokens.assistant_mask, strict=True)
    return "".join(piece for piece, is_trained in pairs if is_trained)
