"""The answers of Ollama's own `/api/chat`, whole or as a line of JSON for each chunk."""

import json

from workbench.core.values import Json


class OllamaAnswers:
    """An `EventReader`. Ollama sends each call whole, with its arguments as an object."""

    title = "Ollama"

    def __init__(self) -> None:
        self._calls_read = 0

    def recognises_event(self, event: Json) -> bool:
        """Whether the event is a `ChatResponse`."""
        return isinstance(event.get("done"), bool) and isinstance(event.get("message"), dict)

    def read_event(self, event: Json) -> Json:
        """The event as a chunk with one choice."""
        if not self.recognises_event(event):
            return event
        message = event["message"]
        delta = {"content": message.get("content"), "reasoning": message.get("thinking")}
        calls = message.get("tool_calls")
        if isinstance(calls, list):
            delta["tool_calls"] = [self._read_call(call) for call in calls]
        choice = {
            "delta": delta,
            "logprobs": {"content": event.get("logprobs")},
            "finish_reason": self._finish_reason(event),
        }
        chunk: Json = {"model": event.get("model"), "choices": [choice]}
        generated = event.get("eval_count")
        prompt = event.get("prompt_eval_count", 0)
        if isinstance(generated, int) and isinstance(prompt, int):
            chunk["usage"] = {
                "prompt_tokens": prompt,
                "completion_tokens": generated,
                "total_tokens": prompt + generated,
            }
        return chunk

    def _read_call(self, call: object) -> object:
        if not isinstance(call, dict) or not isinstance(call.get("function"), dict):
            return call
        index = self._calls_read
        self._calls_read += 1
        arguments = call["function"].get("arguments") or {}
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        function = {"name": call["function"].get("name"), "arguments": arguments}
        return {"index": index, "id": call.get("id") or f"call_{index}", "function": function}

    def _finish_reason(self, event: Json) -> object:
        if not event["done"]:
            return None
        reason = event.get("done_reason") or "stop"
        if reason == "stop" and self._calls_read:  # This protocol has no reason for calls.
            return "tool_calls"
        return reason
