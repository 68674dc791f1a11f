"""The chunks of OpenAI's that the readers of other protocols' answers give."""

from workbench.core.values import Json

ENDS_STREAM = "ends_stream"
"""The key, true in a chunk, that stands for `[DONE]` in a protocol that has no such event."""
HIDES_OUTPUT = "hides_output"
"""The key, true in a chunk, that says that the model may have written more than the client gets."""


def chunk_with(delta: Json) -> Json:
    """A chunk with this delta. An event that says nothing new has an empty one, and no choice."""
    if not delta:
        return {}
    return {"choices": [{"index": 0, "delta": delta}]}


def call_delta(index: int, arguments: object, call_id: object = None, name: object = None) -> Json:
    """A part of a call. The first one has its id and its name."""
    call: Json = {"index": index, "function": {"arguments": arguments}}
    if call_id is not None or name is not None:
        call |= {"id": call_id, "type": "function"}
        call["function"]["name"] = name
    return {"tool_calls": [call]}


def merged(deltas: list[Json]) -> Json:
    """One delta, or a whole message, that says what these say."""
    whole: Json = {}
    for key in ("content", "reasoning", "refusal"):
        texts = [str(delta[key]) for delta in deltas if delta.get(key)]
        if texts:
            whole[key] = "".join(texts)
    calls = [call for delta in deltas for call in delta.get("tool_calls", ())]
    if calls:
        whole["tool_calls"] = calls
    return whole


def object_at(owner: Json, key: str) -> Json:
    """A field that should be an object, or else an empty one."""
    value = owner.get(key)
    return value if isinstance(value, dict) else {}


def objects_at(owner: Json, key: str) -> list[Json]:
    """The objects in a field that should be a list of them."""
    items = owner.get(key)
    if not isinstance(items, list | tuple):
        return []
    return [item for item in items if isinstance(item, dict)]


def counts_in(usage: Json) -> dict[str, int]:
    """The fields of a usage that are whole numbers."""
    return {key: value for key, value in usage.items() if type(value) is int}
