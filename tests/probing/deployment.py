"""A scripted deployment in which faults can be planted. Its model says what granite says.

The template and the tokenizer are real, and the routes are llama.cpp's or only OpenAI's.
"""

import json
import re
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

import workbench as wb
from tests.servers import QuietHandler, http_server
from tests.support import GRANITE
from workbench.generation.model_cache import load_assets

END = "<|end_of_text|>"
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
THINKING = (
    "{% for m in messages %}<|start_of_role|>{{ m.role }}<|end_of_role|>"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}<|end_of_text|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start_of_role|>assistant<|end_of_role|>"
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)
_CALL = re.compile(r"\s*<tool_call>\n(.*?)\n</tool_call>", re.DOTALL)
_THOUGHT = re.compile(r"<think>(.*?)(?:</think>|$)", re.DOTALL)


def written_call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


SAYINGS = {
    "also in Rome": "\n".join(
        written_call("get_weather", city=city, days=2) for city in ("Paris", "Rome")
    ),
    "for 3 days": written_call("get_weather", city="Paris", days=3),
    "What time": written_call("get_time"),
    "capital": "Paris",
    "Count from": "1, 2, 3, 4, 5, 6, 7, 8, 9",
    "Repeat this": "Ærø 潮汐 🌊",
    "long story": "Once upon a time " * 40,
    "": "Yes, that is so.",
}


@cache
def granite():
    return load_assets(GRANITE)


@dataclass
class Deployment:
    """By default it is healthy. `gateway` changes requests, and `garble` a stream's deltas."""

    owner: str = "llamacpp"
    shows_output: bool = True
    template: str | None = None
    adapts: bool = True
    added_bos: int = 0
    parses: bool = True
    stopping: str = "stops"
    eos: str = END
    stops_at: str | None = None
    caches: bool = True
    cuts_at: int | None = None
    context: int = 4096
    sayings: dict = field(default_factory=dict)
    key: str | None = None
    headers: dict = field(default_factory=dict)
    gateway: Callable = lambda body: body
    garble: Callable = lambda delta: delta
    alter: Callable = lambda answer: answer
    bodies: list = field(default_factory=list)
    prompts: list = field(default_factory=list)

    def render(self, body):
        return wb.render(body, granite().template(self.template), adapt=self.adapts).text

    def encode(self, text):
        vocabulary = granite().vocabulary
        return [vocabulary.added_ids[END]] * self.added_bos + vocabulary.encode(text)[0]

    def say(self, body, prompt):
        last = body["messages"][-1]["content"]
        said = next(text for cue, text in (SAYINGS | self.sayings).items() if cue in last)
        if "<tool_call>" in said and "get_time" not in prompt:
            said = "I can't know that."
        if body.get("tool_choice", "none") != "none":
            said = written_call("get_time")
        if "response_format" in body:
            said = '{"tide_zq": "ebb"}'
        if self.template == THINKING and not prompt.endswith("</think>"):
            said = f"<think>That is easy.</think>{said}"
        return said

    def generate(self, body, prompt):
        """The ids that are generated, the first choice for each, and the finish reason."""
        vocabulary = granite().vocabulary
        said = self.say(body, prompt)
        ids = choices = vocabulary.encode(said + END)[0]
        more = vocabulary.encode("And so it goes on. " * 300)[0]
        if self.stopping == "runs on":
            ids = choices = ids + more
        elif self.stopping == "suppressed":
            ids, choices = ids[:-1] + more, ids + more
        for stop in body.get("stop", []):
            ids = vocabulary.encode(said[: said.index(stop) + len(stop)])[0]
        for token in filter(None, (self.eos, self.stops_at)):
            if token in said:
                ids = ids[: ids.index(vocabulary.encode(token)[0][0]) + 1]
        limit = min(body["max_tokens"], self.context - len(self.encode(prompt)[: self.cuts_at]))
        limit = max(limit, 1)
        return ids[:limit], choices, "length" if len(ids) > limit else "stop"

    def message(self, body, text):
        message = {"role": "assistant"}
        for stop in body.get("stop", []):
            text = text.partition(stop)[0]
        if self.parses and (thought := _THOUGHT.match(text)):
            message["reasoning_content"] = thought[1]
            text = text[thought.end() :]
        if self.parses and body.get("tools") and body.get("tool_choice") != "none":
            for index, call in enumerate(map(json.loads, _CALL.findall(text))):
                function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
                entry = {"index": index, "id": f"c{index}", "type": "function"}
                message.setdefault("tool_calls", []).append(entry | {"function": function})
            text = _CALL.sub("", text)
        return message | {"content": text}

    def chat(self, body):
        self.bodies.append(body)
        body = self.gateway(body)
        if isinstance(body, str):
            return 400, {"error": {"message": body}}
        prompt = self.render(body)
        prompt_ids = self.encode(prompt)[: self.cuts_at]
        if len(prompt_ids) > self.context:
            refusal = f"The request ({len(prompt_ids)} tokens) exceeds the context size."
            return 400, {"error": {"message": refusal}}
        cached = max((len(old) for old in self.prompts if prompt_ids[: len(old)] == old), default=0)
        self.prompts += [prompt_ids] if self.caches else []

        vocabulary = granite().vocabulary
        ids, choices, reason = self.generate(body, prompt)
        text = vocabulary.text_of(ids).replace(END, "")
        message = self.message(body, text.removesuffix(self.stops_at or self.eos))
        if reason == "stop" and "tool_calls" in message:
            reason = "tool_calls"
        choice = {"index": 0, "message": message, "finish_reason": reason}
        if self.shows_output and body.get("logprobs"):
            tokens = [
                _token(taken) | {"top_logprobs": [_token(best)]}
                for taken, best in zip(ids, choices, strict=False)
            ]
            choice["logprobs"] = {"content": tokens}
        usage = {
            "prompt_tokens": len(prompt_ids),
            "completion_tokens": len(ids),
            "total_tokens": len(prompt_ids) + len(ids),
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        answer = self.alter({"id": "c", "choices": [choice], "usage": usage})
        return 200, self.as_stream(answer) if body.get("stream") else answer

    def as_stream(self, answer):
        (choice,) = answer["choices"]
        message = choice["message"]
        deltas = [{"role": "assistant"}]
        for name in ("reasoning_content", "content"):
            deltas += [{name: word} for word in re.findall(r"\s*\S+", message.get(name, ""))]
        deltas += [{"tool_calls": [call]} for call in message.get("tool_calls", [])]
        events = [{"choices": [{"index": 0, "delta": self.garble(delta)}]} for delta in deltas]
        ending = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
        events += [{"choices": [ending]}, {"choices": [], "usage": answer.get("usage")}]
        return "".join(f"data: {data}\n\n" for data in [*map(json.dumps, events), "[DONE]"])

    def answer(self, route, body):
        vocabulary = granite().vocabulary
        if route == "/v1/chat/completions":
            return self.chat(body)
        if route == "/v1/models":
            card = {"id": "granite", "owned_by": self.owner, "max_model_len": self.context}
            return 200, {"data": [card]}
        if self.owner != "llamacpp":
            return 404, {}
        if route == "/props":
            source = self.template or granite().template().sources["default"]
            settings = {"default_generation_settings": {"n_ctx": self.context}}
            tokens = {"bos_token": END, "eos_token": self.eos}
            return 200, settings | tokens | {"chat_template": source}
        if route == "/apply-template":
            return 200, {"prompt": self.render(self.gateway(body))}
        if route == "/detokenize":
            return 200, {"content": vocabulary.text_of(body["tokens"])}
        if route != "/tokenize":
            return 404, {}
        ids = self.encode(body["content"])
        pieces = [{"id": one, "piece": list(vocabulary.token_bytes(one))} for one in ids]
        return 200, {"tokens": pieces if body.get("with_pieces") else ids}

    @contextmanager
    def running(self):
        deployment = self

        class Handler(QuietHandler):
            def do_POST(self):
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                key = self.headers.get("Authorization")
                if deployment.key and key != f"Bearer {deployment.key}":
                    status, answer = 401, {"error": {"message": f"Wrong key: {key}"}}
                elif any(self.headers[name] != one for name, one in deployment.headers.items()):
                    status, answer = 403, {}
                else:
                    route = self.path.partition("?")[0]
                    status, answer = deployment.answer(route, json.loads(sent or "{}"))
                text = answer if isinstance(answer, str) else json.dumps(answer)
                self.reply(status, text.encode())

            do_GET = do_POST

        with http_server(Handler) as url:
            yield f"{url}/v1"


def _token(token_id):
    """As in llama.cpp's logprobs, a special token is spelled as nothing."""
    spelling = granite().vocabulary.token_bytes(token_id).replace(END.encode(), b"")
    text = spelling.decode(errors="replace")
    return {"id": token_id, "token": text, "bytes": list(spelling), "logprob": -0.1}


def statuses(checkup):
    return {check.name: check.status for check in checkup.checks}
