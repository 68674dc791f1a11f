"""Names and small builders that many tests share."""

import json
from pathlib import Path

ROOT = Path(__file__).parent.parent
GRANITE = "ibm-granite/granite-4.0-350m"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def text(words):
    return {"type": "text", "text": words}


def call(name, arguments, call_id="a1b2c3d4e"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def tool(name, **properties):
    schemas = {
        key: {"type": kind} if isinstance(kind, str) else kind for key, kind in properties.items()
    }
    described = {key: {**schema, "description": f"The {key}."} for key, schema in schemas.items()}
    parameters = {"type": "object", "properties": described, "required": list(properties)[:1]}
    return {
        "type": "function",
        "function": {"name": name, "description": "Look it up.", "parameters": parameters},
    }


def codes(record, *severities):
    findings = getattr(record, "findings", record)
    return [
        finding.code for finding in findings if not severities or finding.severity in severities
    ]


def problems(record):
    return codes(record, "error", "warning")


def only(record, code):
    (finding,) = [
        finding for finding in getattr(record, "findings", record) if finding.code == code
    ]
    return finding


def calls_of(message):
    return [
        (each.function.name, json.loads(each.function.arguments)) for each in message.tool_calls
    ]


def cases(name):
    return [
        json.loads(line)
        for line in (ROOT / "tests/cases" / name).read_text("utf-8").split("\n")
        if line
    ]
