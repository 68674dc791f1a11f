"""`diff`: one request's prompt on two sides, each a template, a model, a server or a trace."""

import threading
from collections.abc import Mapping
from dataclasses import replace

from workbench.core.errors import RequestError, WorkbenchError
from workbench.core.files import PathLike
from workbench.core.finding import Finding, merge_findings
from workbench.core.urls import is_server_url
from workbench.generation.remote.options import ConnectionOptions
from workbench.protocol.logs.single import as_sent
from workbench.protocol.read import RequestLike
from workbench.tokens.diff import Diff, compared, diff_of_tokenizers
from workbench.tracing.causes.pairs import Party, causes_between
from workbench.tracing.keyless import diff_without_keys
from workbench.tracing.parties import PartyMaker, party_of_trace
from workbench.tracing.trace import Trace


def diff(
    source: RequestLike | Trace | str,
    left: object,
    right: object = None,
    *,
    model: object = None,
    adapt: bool = True,
    protocol: str | None = None,
    trust_remote_code: bool = False,
    headers: Mapping[str, str] | None = None,
    ca_file: PathLike | None = None,
    timeout: float | None = None,
    cancel: threading.Event | None = None,
) -> Diff:
    """Compare two templates, models or servers on a request, or two tokenizers on plain text.

    >>> import workbench as wb
    >>> chat = [{"role": "user", "content": "Hi"}]
    >>> old = "User: {{ messages[0].content }}"
    >>> new = "Human: {{ messages[0].content }}"
    >>> result = wb.diff(chat, old, new, model="HuggingFaceTB/SmolLM2-135M-Instruct")
    >>> result.left.pieces, result.right.pieces
    (['User', ':', ' Hi'], ['Human', ':', ' Hi'])
    >>> result.changes
    [Change(left=(0, 1), right=(0, 1))]
    >>> [(finding.code, finding.line) for finding in result.findings]
    [('other-template', 1)]

    A server is given by its base URL, and `headers`, `ca_file` and `timeout` are as in `trace`.
    `diff(trace, other_trace)` compares the prompts that the models got in two traces. The result's
    `findings` give the cause of each difference.

    A side that is only a template takes its tokenizer and special tokens from `model`, or else
    from the other side. `protocol` names the request's protocol. If the request is converted, each
    side's findings say so.
    """
    options = ConnectionOptions.of(headers, ca_file, timeout)
    if not any(map(is_server_url, (left, right))):
        options.refuse_without_server()
    if isinstance(left, Trace) and isinstance(right, Trace):
        return _diff_of(party_of_trace(left, "left"), party_of_trace(right, "right"))
    if isinstance(source, Trace) and isinstance(left, Trace) and right is None:
        return _diff_of(party_of_trace(source, "left"), party_of_trace(left, "right"))
    if right is None:
        raise WorkbenchError("diff takes a request and two sides, or else two traces.")
    if isinstance(source, str):
        if protocol is not None:
            raise RequestError("Plain text has no protocol. Give a request, or leave it out.")
        if any(map(is_server_url, (left, right))):
            raise RequestError("A server is compared on a request, and this is plain text.")
        return diff_of_tokenizers(source, left, right, trust_remote_code=trust_remote_code)
    request, protocol = as_sent(source, protocol)
    maker = PartyMaker(request, protocol, adapt, trust_remote_code, options, cancel)
    return diff_without_keys(_diff_of(*maker.parties(left, right, model)), maker.keys)


def _diff_of(left: Party, right: Party) -> Diff:
    findings = causes_between(left, right)
    unknown = [party.side.name for party in (left, right) if party.side.text is None]
    if not unknown:
        return replace(compared(left.placed, right.placed), findings=findings)
    message = (
        f"The prompts were not compared, as {' and '.join(unknown)} did not tell any. "
        "Only the numbers of their tokens were, as far as they are known."
    )
    findings = merge_findings(findings, [Finding("unchecked-prompt", "warning", message)])
    return Diff(
        left.placed.side, right.placed.side, [], False, findings=findings, is_unchecked=True
    )
