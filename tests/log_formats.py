"""One run of exchanges, written as each kind of log writes it."""

import base64
import gzip
import json
import pprint
import re

URL = "http://127.0.0.1:8000/v1/chat/completions"
STARTED = 1_767_225_600  # 2026-01-01T00:00:00Z


def _lines(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


def _moment(number):
    return f"2026-01-01T00:00:{number:02}Z"


def as_stream(answer):
    (choice,) = answer["choices"]
    head = {"id": answer["id"], "object": "chat.completion.chunk"}
    chunks = [
        head | {"choices": [{"index": 0, "delta": choice["message"]}]},
        head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
        head | {"choices": [], "usage": answer["usage"]},
    ]
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"


def har_entry(body, answer_text, number=0, url=URL, headers=()):
    return {
        "startedDateTime": _moment(number),
        "time": 250,
        "request": {
            "method": "POST",
            "url": url,
            "headers": [{"name": name, "value": value} for name, value in headers],
            "postData": {"mimeType": "application/json", "text": json.dumps(body)},
        },
        "response": {
            "status": 200,
            "content": {
                "encoding": "base64",
                "text": base64.b64encode(answer_text.encode()).decode(),
            },
        },
        "timings": {"send": 0, "wait": 100, "receive": 150},
    }


def har(entries, indent=None):
    page = {"startedDateTime": _moment(0), "request": {"method": "GET", "url": "http://a.test/"}}
    log = {"version": "1.2", "creator": {"name": "a proxy"}, "entries": [page, *entries]}
    return json.dumps({"log": log | {"comment": ""}}, indent=indent)


def litellm_payload(body, answer, number=0):
    settings = {name: value for name, value in body.items() if name not in ("model", "messages")}
    return {
        "call_type": "acompletion",
        "status": "success",
        "startTime": STARTED + number,
        "endTime": STARTED + number + 0.25,
        "model": body["model"],
        "messages": body["messages"],
        "response": answer,
        "model_parameters": settings,
    }


def spend_log(body, answer, number):
    return {
        "call_type": "acompletion",
        "startTime": _moment(number),
        "messages": "{}",
        "response": json.dumps(answer),
        "proxy_server_request": json.dumps(body | {"litellm_call_id": "1", "metadata": {}}),
    }


def browser_curl(body, url=URL):
    text = json.dumps(body, ensure_ascii=False)
    quoted = text.replace("\\", "\\\\").replace("'", "\\'").replace("!", "\\u0021")
    return f"curl '{url}' \\\n  -H 'content-type: application/json' \\\n  --data-raw $'{quoted}'"


def windows_curl(body):
    quoted = json.dumps(body, ensure_ascii=False).replace("\\", "\\\\").replace('"', '\\"')
    escaped = re.sub(r'["\\{}\[\]!$]', r"^\g<0>", f'"{quoted}"')
    return f'curl ^"{URL}^" ^\n  --data-raw {escaped}\n'


def keywords(body, separator):
    return separator.join(f"{name}={value!r}" for name, value in body.items())


def sdk_line(body, number=0):
    options = {"method": "post", "url": "/chat/completions", "json_data": body}
    lead = f"[2026-01-01 00:00:{number:02} - openai._base_client:482 - DEBUG]"
    return f"{lead} Request options: {options!r}\n{lead} request_id: None\n"


def _pair(body, answer, number):
    request = {"method": "POST", "path": "/v1/chat/completions", "body": body}
    response = {"status": 200, "body": answer}
    return {"timestamp": _moment(number), "request": request, "response": response}


def with_answers(run):
    """Logs that have the answers too, by their format's name. `run` is of (body, answer)."""
    numbered = [(body, answer, number) for number, (body, answer) in enumerate(run)]
    streamed = [har_entry(body, as_stream(answer), number) for body, answer, number in numbered]
    payloads = [litellm_payload(*step) for step in numbered]
    return {
        "pairs": _lines({"request": body, "response": answer} for body, answer in run),
        "http pairs": _lines(_pair(*step) for step in numbered),
        "results": _lines({"payload": body, "result": answer} for body, answer in run),
        "llama.cpp": "".join(
            "srv  log_server_r: request: POST /v1/chat/completions 127.0.0.1 200\n"
            f"srv  log_server_r: request:  {json.dumps(body)}\n"
            f"srv  log_server_r: response: {json.dumps(answer)}\n"
            for body, answer in run
        ),
        "in turn": _lines(value for pair in run for value in pair),
        "har": har([har_entry(body, json.dumps(answer), n) for body, answer, n in numbered]),
        "har of streams": har(streamed, indent=2),
        "litellm": _lines(payloads),
        "litellm printed": "\n".join(json.dumps(payload, indent=4) for payload in payloads),
        "spend logs": json.dumps({"data": [spend_log(*step) for step in numbered]}),
        "curl and output": "".join(
            f"$ {browser_curl(body)}\n{as_stream(answer)}" for body, answer in run
        ),
    }


def without_answers(bodies):
    """Logs that have only the requests, as text or bytes."""
    batch = [{"custom_id": "a", "url": "/v1/chat/completions", "body": body} for body in bodies]
    debug = "".join(sdk_line(body, number) for number, body in enumerate(bodies))
    return {
        "jsonl": _lines(bodies),
        "crlf": _lines(bodies).replace("\n", "\r\n"),
        "gzip": gzip.compress(_lines(bodies).encode()),
        "utf-16": _lines(bodies).encode("utf-16"),
        "batch": _lines(batch),
        "array": json.dumps(bodies),
        "indented array": json.dumps(bodies, indent=2),
        "reprs": "\n".join(map(repr, bodies)),
        "pprint": pprint.pformat(bodies, width=40, sort_dicts=False),
        "sdk": debug,
        "docker": _lines({"log": line + "\n", "stream": "stderr"} for line in debug.split("\n")),
        "own logger": "".join(
            f"INFO sending {json.dumps(body, indent=1)} now\n" for body in bodies
        ),
        "text's repr": "".join(f"INFO body={json.dumps(body)!r}\n" for body in bodies),
        "bytes' repr": "".join(f"{_lines([body]).encode()!r}\n" for body in bodies),
        "logfmt": "".join(f"level=debug body={json.dumps(json.dumps(b))} n=1\n" for b in bodies),
        "curl": " ;\n".join(map(browser_curl, bodies)),
        "curl for cmd": "".join(map(windows_curl, bodies)),
        "calls": "".join(
            "client.chat.completions.create(\n  " + keywords(body, ",\n  ") + "\n)\n"
            for body in bodies
        ),
        "objects": "".join(f"INFO got Request({keywords(body, ', ')})\n" for body in bodies),
        "printed models": "".join(keywords(body, " ") + "\n" for body in bodies),
        "here-document": "".join(
            f"curl {URL} -d @- <<'EOF'\n{json.dumps(body, indent=1)}\nEOF\n" for body in bodies
        ),
    }


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
