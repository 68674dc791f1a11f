"""The library's advice, reworded for the app, whose user has controls and no arguments or flags."""

from dataclasses import replace
from typing import TypeVar

from workbench.auditing.report import Audit, Cause
from workbench.core.finding import Finding
from workbench.core.record import Record
from workbench.tokens.diff import Diff

Shown = TypeVar("Shown", bound=Record)

PAGE_WORDS = {
    "give a template with --template": 'press "Open a template" in the Template tab',
    "Choose one with Template.load(..., name=...)": 'Name one of them "default" in the file',
    "if you gave a path or a model's id, use Template.load": (
        'to use a file, press "Open a template" in the Template tab'
    ),
    "Give a model, or set it in chat_template_kwargs": (
        "Set it in the request's chat_template_kwargs"
    ),
    "use thinking=True (--thinking)": 'set Thinking to "on" in the Parser tab',
    "or trace the request with --url": "or choose the server as the model in the Trace tab",
    "Give `thinking` to tell which": "Set Thinking in the Parser tab to tell which",
    "Name a format to be sure": "Choose it in the Format box to be sure",
    "with --template or wb.find_format": 'with "Find the format" in the Template tab',
    "unless you name a format": 'unless you choose one in the Parser tab and tick "Use for Run"',
    "Name the model's call format": (
        'Choose the model\'s format in the Parser tab and tick "Use for Run"'
    ),
    "name its interpreter with --python": 'name its interpreter in "Its Python"',
    "Remove it, or tokenize with sanitize_control_tokens=True": "Remove it from the request",
    "Give a file that `--save` or `.save()` wrote": "Choose a file that a Save button wrote",
    "Use --unique-prefixes": 'Tick "Unique prefixes"',
    "Raise the time-out": "Restart the app with a longer --timeout",
    "give that one's CA file": "restart the app with that one's file as --ca-file",
    "or give the header that it wants": "or give the --header that it wants, and restart the app",
    "which takes a reference model": "which takes the server's model in the Reference box",
    "`workbench diff` with the server as a side": "The Diff tab with the server as a side",
    "run `workbench log` on the same file": 'press "Open a log" in the Requests tab',
    "For that, and for exact counts, give the model": (
        'For that, and for exact counts, choose "Count with the model above"'
    ),
    "Give the model and the template that it runs, or for a hosted model none": (
        'Choose the model and the template that it runs, or for a hosted model "No tokenizer"'
    ),
    "`workbench doctor` tests a server's cache": "The Doctor tab tests a server's cache",
    "`workbench trace --url` shows": "a run on the server in the Trace tab shows",
    # No control can allow these, since a visitor must not.
    "pass --trust-remote-code": "restart the app with --trust-remote-code",
    "Use MediaPolicy(embeddings=True) or --enable-embeddings": (
        "Send the item itself, or restart the app with --enable-embeddings"
    ),
    "Send a data URL, or allow a folder with --media-folder": "Upload it with the Image button",
    "Send a data URL, or allow it with --media-domain": "Upload it with the Image button",
}


def page_message(message: str) -> str:
    """A message whose advice names the page's controls."""
    for library_words, page_words in PAGE_WORDS.items():
        message = message.replace(library_words, page_words)
    return message


def page_findings(findings: list[Finding]) -> list[Finding]:
    return [replace(finding, message=page_message(finding.message)) for finding in findings]


def in_page_words(record: Shown) -> Shown:
    """A copy of a record to show in the app. Only the messages of its findings differ."""
    if isinstance(record, Diff):
        left, right = (in_page_words(side) for side in (record.left, record.right))
        return replace(record, left=left, right=right, findings=page_findings(record.findings))
    if isinstance(record, Audit):
        return replace(record, findings=list(map(_page_cause, record.findings)))
    findings = getattr(record, "findings", [])
    reworded = page_findings(findings)
    if reworded == findings:
        return record
    return replace(record, findings=reworded)


def _page_cause(cause: Cause) -> Cause:
    examples = {line: page_message(message) for line, message in cause.examples.items()}
    return replace(cause, examples=examples)
