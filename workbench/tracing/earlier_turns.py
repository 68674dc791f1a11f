"""A request that goes on from an earlier answer, joined to the trace of that answer."""

from dataclasses import replace

from workbench.core.finding import Finding, merge_findings
from workbench.protocol.dialects import Conversion
from workbench.protocol.dialects.chains import (
    continued,
    previous_id,
    previous_path,
    stored_elsewhere,
)
from workbench.tracing.trace import Trace

# For each finding that says that a trace is not all that was said: what follows for the next.
_GAPS = {
    "blanked-key": "An earlier turn held a key, which is never stored. This prompt has a blank.",
    "not-recorded": (
        "The history lacks a part of an earlier turn, such as a key in its answer, and so does "
        "this prompt. To keep it, send the whole conversation."
    ),
}
_STILL_STORED = (
    "The earlier turns themselves go on from something that only the server has stored, so this "
    "prompt lacks that too. Record the whole run through the proxy."
)


def continue_from(previous: Trace | None, conversion: Conversion) -> Conversion | None:
    """The conversion with the earlier turns, or None if `previous` is not the response named."""
    if previous is None or previous.conversion is None or previous.response is None:
        return None
    if previous.response.id != previous_id(conversion.original) or not previous.response.choices:
        return None
    if previous.conversion.protocol != conversion.protocol:
        return None
    joined = continued(conversion, previous.conversion, previous.response.choices[0].message)
    path = previous_path(conversion)
    gaps = [
        Finding(finding.code, "warning", _GAPS[finding.code], "request", path=path)
        for finding in previous.findings
        if finding.code in _GAPS
    ]
    if stored := stored_elsewhere(previous.conversion):
        gaps.append(replace(stored, message=_STILL_STORED, path=path))
    return replace(joined, findings=merge_findings(joined.findings, gaps))
