"""LiteLLM's records of a call, which keep the messages apart from the tools and the settings.

It has three: the `StandardLoggingPayload` that its loggers get, a row of its proxy's spend logs,
and the `kwargs` of a callback.
"""

from dataclasses import replace

from workbench.core.values import Json
from workbench.protocol.logs import fields
from workbench.protocol.logs.entry import LogEntry, LogItem, LogPlace, UnreadPart

_SETTINGS = ("model_parameters", "optional_params")
_SIGNS = ("call_type", "startTime", "litellm_params", "litellm_call_id", "response_cost")
_CHAT_CALLS = ("completion", "anthropic_messages", "responses", "pass_through_endpoint")
_WITHHELD = "redacted-by-litellm"
_CUT_MARKS = ("litellm_truncated", "truncated by litellm", "[base64_data truncated")
# What LiteLLM and its proxy add to a request for their own use.
_OWN_FIELDS = frozenset(
    (
        *("proxy_server_request", "secret_fields", "provider_specific_header", "metadata"),
        *("api_base", "api_key", "api_version", "base_url", "custom_llm_provider", "client"),
        *("max_retries", "num_retries", "timeout", "stream_timeout", "caching", "model_info"),
        *("headers", "extra_headers", "extra_body", "acompletion", "mock_response"),
    )
)


def is_litellm_record(value: Json) -> bool:
    if "standard_logging_object" in value:
        return True
    has_parts = any(name in value for name in (*_SETTINGS, "proxy_server_request"))
    has_tools_apart = any("tools" in fields.as_object(value.get(name)) for name in _SETTINGS)
    return has_parts and (has_tools_apart or any(name in value for name in _SIGNS))


def read_litellm_record(record: Json, place: LogPlace) -> list[LogItem]:
    """The request that a record stands for. One of an embedding or the like gives nothing."""
    record = fields.as_object(record.get("standard_logging_object")) or record
    call_type = str(record.get("call_type") or "completion")
    if not call_type.endswith(_CHAT_CALLS) or "text_completion" in call_type:
        return []
    protocol = _protocol_of(call_type)
    received = fields.as_object(record.get("proxy_server_request"))
    body = fields.as_object(received.get("body")) or received
    if fields.is_request_body(body):
        body = without_own_fields(body)
    else:
        body = _joined_body(record, protocol)
    said = str(fields.first_of(body, "messages", "input") or "")
    if not said or _WITHHELD in said[:100]:
        reason = (
            "LiteLLM has left the messages out. Unset its turn_off_message_logging, or for spend "
            "logs set store_prompts_in_spend_logs."
        )
        return [UnreadPart(place, reason)]
    entry = _with_outcome(LogEntry(body=body, place=place, protocol=protocol), record)
    if any(mark in said for mark in _CUT_MARKS):
        reason = "LiteLLM has cut a long text or image short, so the request is read without it."
        return [entry, UnreadPart(place, reason, may_be_request=False)]
    return [entry]


def without_own_fields(arguments: Json) -> Json:
    """A body from the arguments of a call, as LiteLLM passes them around and prints them."""
    body = {
        name: value
        for name, value in arguments.items()
        if value is not None and name not in _OWN_FIELDS and not name.startswith("litellm_")
    }
    return body | fields.as_object(arguments.get("extra_body"))


def _protocol_of(call_type: str) -> str | None:
    for protocol in ("anthropic", "responses"):
        if protocol in call_type:
            return protocol
    return None


def _joined_body(record: Json, protocol: str | None) -> Json:
    messages = fields.decoded(fields.first_of(record, "messages", "input"))
    body = {"model": record.get("model"), "messages": messages}
    if protocol == "responses":
        body["input"] = body.pop("messages")
    elif protocol == "anthropic" and isinstance(messages, list) and messages:
        first, *others = messages
        if fields.first_of(first, "role") == "system":  # LiteLLM has put `system` there.
            body |= {"system": first.get("content"), "messages": others}
    body |= fields.as_object(fields.first_of(record, *_SETTINGS))
    if protocol is None and isinstance(body.get("tools"), list):
        body["tools"] = [_as_given(tool) for tool in body["tools"]]
        body.pop("system", None)  # It is still among the messages.
    return without_own_fields(body)


def _as_given(tool: object) -> object:
    """A tool in OpenAI's form, like the messages. `optional_params` has it in the provider's."""
    if not isinstance(tool, dict) or "input_schema" not in tool:
        return tool
    function = {name: tool[name] for name in ("name", "description") if name in tool}
    return {"type": "function", "function": function | {"parameters": tool["input_schema"]}}


def _with_outcome(entry: LogEntry, record: Json) -> LogEntry:
    is_streamed = record.get("stream") or entry.body.get("stream")
    entry = fields.with_times(
        entry,
        fields.first_of(record, "startTime", "start_time"),
        fields.first_of(record, "endTime", "end_time"),
        record.get("completionStartTime") if is_streamed else None,
    )
    headers = {"user-agent": record.get("user_agent"), "session-id": record.get("session_id")}
    entry = entry.sent_to(None, {name: value for name, value in headers.items() if value})
    if record.get("status") == "failure":
        failure = record.get("error_information")
        status = fields.status_of(fields.first_of(failure, "error_code"))
        return replace(entry, status=status, error=str(record.get("error_str") or "It failed."))
    entry = fields.with_answer(entry, fields.first_of(record, "response", "original_response"))
    return replace(entry, status=200 if record.get("status") == "success" else None)
