"""A Responses request's tools, by the names under which a model calls them."""

import json
from contextlib import suppress

from workbench.core.values import Json
from workbench.protocol.dialects.answers import objects_at
from workbench.protocol.dialects.responses_request import CUSTOM_INPUT_KEY, flat_name


def declared_tools(body: Json) -> dict[str, Json]:
    """Each tool as it was sent. One that is in a namespace gains the key `namespace`.

    >>> tide = {"type": "custom", "name": "tide"}
    >>> declared_tools({"tools": [{"type": "namespace", "name": "sea", "tools": [tide]}]})
    {'sea__tide': {'type': 'custom', 'name': 'tide', 'namespace': 'sea'}}
    """
    declared = {}
    for owner in (body, *objects_at(body, "input")):  # Some items bring tools of their own.
        for tool in objects_at(owner, "tools"):
            members = [tool]
            if tool.get("type") == "namespace":
                members = [
                    {**one, "namespace": tool.get("name")} for one in objects_at(tool, "tools")
                ]
            for member in members:
                name = str(member.get("name") or member.get("type"))
                declared[flat_name(member.get("namespace"), name)] = member
    return declared


def custom_input(arguments: str) -> str:
    """A custom tool's free text, which a local model writes as a function's one argument."""
    with suppress(ValueError, RecursionError):
        value = json.loads(arguments)
        if isinstance(value, dict) and isinstance(value.get(CUSTOM_INPUT_KEY), str):
            return str(value[CUSTOM_INPUT_KEY])
    return arguments
