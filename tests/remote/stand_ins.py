"""Servers that answer as a function says, and SGLang and Ollama as their sources have them."""

import json
from contextlib import contextmanager

import httpx

import workbench as wb
from tests.servers import QuietHandler, http_server

NOT_FOUND = (404, {"error": "Not Found"})
CHAT = "/v1/chat/completions"


@contextmanager
def answering(answer, requests=None, tls=None):
    """A server whose `answer(path, body)` gives a status and an object, or the text of a body."""

    class Handler(QuietHandler):
        def do_POST(self):
            data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = json.loads(data) if data else None
            if requests is not None:
                requests.append((self.path, body, self.headers))
            status, content = answer(self.path.partition("?")[0], body)
            text = content if isinstance(content, str) else json.dumps(content)
            self.reply(status, text.encode())

        do_GET = do_POST

    with http_server(Handler, tls) as url:
        yield f"{url}/v1"


def forward(url, path, body):
    """What a real server answers."""
    method = "GET" if body is None else "POST"
    response = httpx.request(method, url.removesuffix("/v1") + path, json=body, timeout=300)
    return response.status_code, response.text


def models(owner, name="served", **more):
    return 200, {"data": [{"id": name, "owned_by": owner, **more}]}


def stream_of(*events):
    return "".join(f"data: {data}\n\n" for data in [*map(json.dumps, events), "[DONE]"])


def logprobs(pieces):
    return {"content": [{"token": piece, "logprob": -0.1} for piece in pieces]}


def completion(message, usage=None, finish="stop", choice=None, **more):
    """A whole answer. `message` may be only its content, and `usage` is two counts."""
    if isinstance(message, str):
        message = {"content": message}
    entry = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
    answer = {"id": "c", "object": "chat.completion", "choices": [entry | (choice or {})], **more}
    if usage:
        counts = dict(zip(("prompt_tokens", "completion_tokens"), usage, strict=True))
        answer["usage"] = counts | {"total_tokens": sum(usage)}
    return answer


def as_stream(whole, **last):
    """A whole answer as a stream of one delta, which has no logprobs."""
    (entry,) = whole["choices"]
    delta = dict(entry["message"])
    if "tool_calls" in delta:
        calls = enumerate(delta["tool_calls"])
        delta["tool_calls"] = [{"index": index, **call} for index, call in calls]
    choice = {"index": 0, "delta": delta, "finish_reason": entry["finish_reason"]}
    return stream_of({"choices": [choice]}, {"choices": [], "usage": whole.get("usage"), **last})


def hf_prompt(tokenizer, body, **options):
    """The prompt that transformers makes, as the Python servers do."""
    options = {"tools": body.get("tools"), "add_generation_prompt": True, **options}
    return tokenizer.apply_chat_template(body["messages"], tokenize=False, **options)


def encode(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False)


def sglang(tokenizer, ids_of, output="Six.", message=None):
    """SGLang 1.0.1's routes. `ids_of(body)` is its prompt."""
    output_ids = [*encode(tokenizer, output), tokenizer.eos_token_id]

    def answer(path, body):
        if path == "/v1/models":
            return models("sglang", max_model_len=8192)
        if path == "/server_info":
            return 200, {"version": "1.0.1"}
        if path == "/v1/tokenize":
            return 200, {"tokens": ids_of(body)}
        if path == "/v1/detokenize":
            assert body["skip_special_tokens"] is False
            if isinstance(body["tokens"][0], list):
                return 200, {"text": list(map(tokenizer.decode, body["tokens"]))}
            return 200, {"text": tokenizer.decode(body["tokens"])}
        if path != CHAT:
            return NOT_FOUND
        extension = {}
        if body.get("return_input_ids_in_sglext") and body.get("return_output_ids_in_sglext"):
            extension = {"sglext": {"input_ids": ids_of(body), "output_ids": [output_ids]}}
        usage = (len(ids_of(body)), len(output_ids))
        finish = "tool_calls" if message and "tool_calls" in message else "stop"
        whole = completion(message or output, usage, finish, {"matched_stop": 2}, **extension)
        return 200, as_stream(whole, **extension) if body.get("stream") else whole

    return answer


def ollama(tokenizer, context_length=4096):
    """Ollama's routes. It renders in Go, tells no ids, and cuts a prompt without an error."""

    def answer(path, body):
        if path == "/v1/models":
            return models("library", "smol:latest")
        if path == "/api/version":
            return 200, {"version": "0.13.5"}
        if path == "/api/ps":
            return 200, {"models": [{"name": "smol:latest", "context_length": context_length}]}
        if path == "/api/show":
            return 200, {"template": "{{ range .Messages }}{{ .Content }}{{ end }}"}
        if path != CHAT:
            return NOT_FOUND
        text = hf_prompt(tokenizer, body)
        if body.get("_debug_render_only"):
            return 200, completion("", _debug_info={"rendered_template": text})
        counted = len(encode(tokenizer, text))
        if counted > context_length:
            counted = context_length // 2 + 2
        listed = {"logprobs": logprobs(["Six", "."])} if body.get("logprobs") else {}
        whole = completion("Six.", (counted, 3), choice=listed, system_fingerprint="fp_ollama")
        return 200, as_stream(whole) if body.get("stream") else whole

    return answer


def plain(whole):
    """A server of no known engine, which gives one answer."""

    def answer(path, body):
        if path == "/v1/models":
            return models("someone")
        return (200, whole) if path == CHAT else NOT_FOUND

    return answer


def rendering(template, most_chars=None):
    """llama.cpp's routes with any template, and one id for each character. It may cut a prompt."""

    def answer(path, body):
        if path == "/v1/models":
            return models("llamacpp")
        if path == "/props":
            return 200, {"chat_template": template, "default_generation_settings": {}}
        if path == "/apply-template":
            text = wb.render(body["messages"], template).text
            return 200, {"prompt": text[:most_chars]}
        if path == "/tokenize" and body.get("with_pieces"):
            return 200, {"tokens": [{"id": ord(one), "piece": one} for one in body["content"]]}
        if path == "/tokenize":
            return 200, {"tokens": list(map(ord, body["content"]))}
        if path != CHAT:
            return NOT_FOUND
        listed = {"logprobs": logprobs(["Six", ".", ""])} if body.get("logprobs") else {}
        return 200, completion("Six.", choice=listed, timings={"predicted_n": 3})

    return answer


def vllm_with_weights(url, output_ids):
    """vLLM's real front end, with these ids in place of what weights would generate."""

    def answer(path, body):
        if path != CHAT:
            return forward(url, path, body)
        status, rendered = forward(url, f"{CHAT}/render", body)
        if status != 200:
            return status, rendered
        prompt_ids = json.loads(rendered)["token_ids"]
        choice = {"index": 0, "token_ids": output_ids, "finish_reason": "stop"}
        generated = {"request_id": "c", "choices": [choice], "prompt_token_ids": prompt_ids}
        fields = {"chat_request": body, "generate_response": generated}
        return forward(url, f"{CHAT}/derender", fields | {"prompt_tokens": len(prompt_ids)})

    return answer
