"""The table of finding codes. A test checks docs/findings.md and the source against it."""

from dataclasses import dataclass
from typing import Literal

Blame = Literal["client", "data", "template", "tokenizer", "model", "server", "trainer"]


@dataclass(frozen=True)
class Code:
    """What a finding's code stands for."""

    meaning: str
    fix: str
    blame: Blame | None = None
    """Who is at fault every time. Where that depends on the evidence, the check says it."""
    once: bool = False
    """Whether the cause is the same wherever it shows, so that its place does not matter."""
    explains: tuple[str, ...] = ()
    """Codes that are only this one's symptoms when they are at the same request path."""


_REQUEST = {
    "invalid-request": Code(
        "The request is malformed, or asks for something impossible",
        "Correct the field that is named",
        blame="client",
    ),
    "unusable-input": Code("A file or an argument can't be used", "Follow the message"),
    "work-limit": Code(
        "A template, a pattern or a parser took too much time or memory, and was stopped",
        "Look for an endless step, or give a smaller input",
    ),
    "unreadable-row": Code(
        "A dataset's row can't be read", "Repair or remove the row", blame="data"
    ),
    "unread-log-entry": Code(
        "A part of a log can't be read, and was left out or mended", "Follow the message"
    ),
    "ignored-field": Code("A field changes nothing", "Check its spelling, or remove it"),
    "unread-field": Code(
        "A setting for another server is one that ours refuses, so the trace does without it",
        "None. The server got it as it was sent",
    ),
    "identical-sides": Code(
        "A pair's chosen and rejected sides reach the trainer as the same tokens",
        "Drop the row, or raise the length",
        once=True,
    ),
    "read-as-output": Code(
        "An audit read a row as raw output, but it may be a training example",
        "Give the trainer's mode",
    ),
    "converted-request": Code(
        "The request was in another protocol, and was converted",
        "None. If the guess is wrong, name the protocol",
    ),
    "llama-stack-difference": Code(
        "Llama Stack's own converter would lose this", "Expect another result there"
    ),
    "lost-in-conversion": Code(
        "A part of a request has no place in a chat prompt", "Follow the message"
    ),
    "vllm-difference": Code(
        "vLLM's converter would lose or refuse this", "Expect another prompt there"
    ),
    "asked-as-chat": Code(
        "A server was asked in OpenAI's chat form, not in the request's protocol",
        "None. Its own conversion may differ",
    ),
    "unanswered-call": Code(
        "A call has no result", "Add its result, or remove the call", blame="client"
    ),
    "orphan-result": Code(
        "A result answers no call", "Correct its id, or put its call before it", blame="client"
    ),
    "results-out-of-order": Code(
        "Results are not in their calls' order, and the template writes no ids",
        "Send them in that order",
        blame="client",
    ),
    "repeated-call": Code("A call is made again, and brings nothing new", "Check for a loop"),
    "mistyped-switch": Code(
        "A template's switch is a string or a number", "Send true or false", blame="client"
    ),
    "media-error": Code(
        "A media item was refused, or the model can't take it", "Follow the message"
    ),
    "blanked-key": Code(
        "The prompt holds a key, which the trace blanks", "Keep keys out of the prompt", once=True
    ),
    "redacted": Code(
        "Secrets were masked, so that the result can be shared",
        "Read the result, and add a pattern for what is left",
    ),
    "media-converted": Code(
        "An item was rotated, composited, scaled or resampled", "Do the same in your loader"
    ),
    "placeholder-mismatch": Code(
        "Placeholders and media items differ in number",
        "Remove typed placeholders, or check the template",
        once=True,
        explains=("control-token-in-input",),
    ),
}

_TEMPLATE = {
    "render-error": Code(
        "The template fails, or passes a limit", "Mend the line, or change the request"
    ),
    "template-limit": Code(
        "The template refuses the request on purpose", "Send what the model supports"
    ),
    "adapted-request": Code(
        "The request was fitted to the template", "None. Your own code may need the same"
    ),
    "dropped-message": Code(
        "A message never reaches the prompt", "Change its role or form, or the template"
    ),
    "dropped-field": Code(
        "A field never reaches the prompt", "Change its name or form, or the template"
    ),
    "dropped-tools": Code(
        "The model is never told about a tool",
        "Use a template that writes tools",
        blame="template",
    ),
    "dropped-schema-field": Code(
        "A part of a tool's definition never reaches the prompt",
        "Say it in a description, or write the schema as JSON",
        blame="template",
    ),
    "unterminated-turn": Code(
        "A turn lacks the marker that ends the others", "Write it in that branch", blame="template"
    ),
    "doubled-terminator": Code(
        "The marker that ends a turn is there twice", "Write it once", blame="template"
    ),
    "engine-error": Code(
        "A template that transformers renders fails in another Jinja engine",
        "Write that line in plainer Jinja",
    ),
    "engine-differs": Code(
        "Another Jinja engine gives another prompt than transformers",
        "Write that line in plainer Jinja",
    ),
    "unchecked-engine": Code("Lint could not try the template in an engine", "Follow the message"),
    "extra-turn": Code(
        "A generation prompt follows a final answer",
        "For training, set `add_generation_prompt` to false",
    ),
    "unknown-role": Code("The template prints a role that it does not know", "Rename the role"),
    "python-repr": Code("A list, dict or null is printed as Python", "Give a string"),
    "dumped-content": Code("A list of parts is printed as JSON", "Give a string"),
    "double-encoded-arguments": Code("JSON text is encoded a second time", "Decode it first"),
    "escaped-json": Code("Text is ASCII- or HTML-escaped", "Remove the escaping"),
    "reordered-content": Code(
        "Text and images change places", "Write the parts in one loop", blame="template"
    ),
    "undefined-variable": Code("A special token was not supplied", "Give a model"),
    "date-dependent": Code("The prompt holds today's date", "Fix the date", blame="template"),
    "renderer-dependent": Code(
        "Whitespace depends on Jinja's settings",
        "Control it in the template",
        blame="template",
        once=True,
    ),
    "crowded-layout": Code(
        "A template's tags share lines. Only `fix --pretty` reports it", "None. It is laid out"
    ),
    "tokenizer-code": Code(
        "The tokenizer's own code changes the prompt, or may and was not run",
        "Serve and train with that code. To run it here, trust it",
        once=True,
    ),
    "snapshot-changed": Code(
        "A case's prompt, ids or findings are not those in the snapshot",
        "Read the diff. If it is intended, add `--update`",
    ),
    "partly-checked": Code(
        "A check against a snapshot could not see a prompt, or its ids", "Follow the message"
    ),
    "prefix-break": Code(
        "History differs from what was cached",
        "Keep it as generated, or accept the cost",
        once=True,
    ),
}

_TOKENS = {
    "double-bos": Code(
        "BOS is there twice, or would be by default",
        "Set `add_special_tokens` to false, or write it once",
    ),
    "control-token-in-input": Code(
        "Typed text became a control token", "Remove it, or sanitize control tokens"
    ),
    "unknown-special-token": Code(
        "A marker is split into ordinary tokens", "Use the model's own template"
    ),
    "approximate-tokenizer": Code(
        "A GGUF file's tokenizer splits text by a rule that is not known here",
        "Use the model that it was made from",
        once=True,
    ),
    "retokenization-drift": Code("The same text gives other ids", "Keep the sampled ids"),
    "ignored-labels": Code("Labels of -100 hide their tokens", "Give input_ids as well"),
    "empty-mask": Code("Nothing is trained", "Add an answer, or generation tags", once=True),
    "empty-answer": Code(
        "An answer in a dataset says nothing", "Fill it, or drop the row", blame="data"
    ),
    "stop-token-untrained": Code(
        "The model never learns to stop", "Put an EOS token inside the mask", once=True
    ),
    "mask-mismatch": Code("A mask holds the wrong tokens", "Mend the tags or the collator"),
    "truncated-answer": Code("Truncation cuts trained tokens", "Raise the length, or drop the row"),
    "base64-as-text": Code(
        "An image or a file is in the prompt as base64 text", "Send it as an image part"
    ),
    "untrained-reasoning": Code(
        "Labels lack an answer's reasoning", "Start them where the answer's turn starts"
    ),
    "trained-padding": Code("Pad tokens have labels", "Pad the labels with -100", blame="trainer"),
    "untrained-answer": Code(
        "An earlier answer is not trained", "None, if it belongs to the prompt. Else label it"
    ),
    "unknown-roles": Code(
        "No turn opens in a row's ids, so its labels were not checked against roles",
        "If they are a chat, name its template",
    ),
    "swapped-template": Code(
        "TRL trains with another template than the model's",
        "None, unless rows then differ from serving",
    ),
    "serving-mismatch": Code(
        "What precedes a trained answer is not the prompt that a server builds",
        "Follow the message",
        once=True,
    ),
    "prompt-not-prefix": Code(
        "A token joins the end of a prompt with the start of its answer",
        "Follow the message",
        once=True,
    ),
    "misread-answer": Code(
        "A trained answer does not parse back into its message", "Reword it, or drop the row"
    ),
    "null-padding": Code(
        "Nulls that a table added are written into the text",
        "Remove them, and keep the data as JSON",
        blame="data",
    ),
    "call-without-tools": Code(
        "A training row calls a tool, and declares none", "Add `tools`", blame="data"
    ),
    "repeated-role": Code(
        "A training row has two turns of one role in a row",
        "Add the missing turn, or join them",
        blame="data",
    ),
    "unanswered-ending": Code(
        "A training row ends in a message that no answer follows",
        "Add the answer, or end the row earlier",
        blame="data",
    ),
    "duplicate-row": Code("A row repeats an earlier one", "Drop it", blame="data"),
    "split-example": Code(
        "Packing has cut an example into pieces", "Pack by `bfd`, with a length that fits the rows"
    ),
    "skipped-rows": Code(
        "A trainer has dropped rows of which nothing was left to train", "Raise the length"
    ),
    "uncounted-media": Code(
        "A media item is counted as its placeholder alone",
        "Trace the request, which runs the processor",
    ),
    "context-length": Code("The prompt is too long", "Shorten it", once=True),
}

_PARSER = {
    "marker-leak": Code(
        "A marker reached the client as text", "Check the format, or the server's parser flags"
    ),
    "marker-missing": Code(
        "A marker's id came, and its text did not", "Decode with `skip_special_tokens=False`"
    ),
    "unopened-reasoning": Code(
        "Reasoning is closed, but was never opened", "Parse with `thinking=True`"
    ),
    "unclosed-reasoning": Code(
        "The output ends inside reasoning", "Allow more tokens, or check `thinking`"
    ),
    "call-in-reasoning": Code(
        "A call begins before reasoning ends", "Check how your server treats it"
    ),
    "discarded-text": Code("Text, or a call with no name, belongs to no field", "Check the format"),
    "truncated-call": Code("The output ends inside a call", "If it was cut off, allow more tokens"),
    "recovered-call": Code(
        "A malformed call was read, which a server may lose", "Check how your server treats it"
    ),
    "stray-marker": Code("A marker that opens or closes nothing was dropped", "Check the format"),
    "malformed-call": Code("A call's syntax is broken", "Constrain it with `tool_choice`"),
    "invalid-arguments": Code(
        "A call's arguments don't fit its tool", "Constrain it with `tool_choice`"
    ),
    "unchecked-arguments": Code(
        "A call's arguments could not be checked against its tool's schema",
        "Mend or simplify the schema",
    ),
    "unknown-tool": Code("A call names none of the tools", "Constrain it with `tool_choice`"),
    "detected-format": Code("The format is a guess", "Name one to be sure"),
    "no-format": Code("No known format reads these calls", "Write your own"),
    "unreadable-call": Code(
        "A call that the template writes can't be read back", "Mend the line, or write a format"
    ),
    "invalid-format": Code("A format file is faulty", "Follow the message"),
    "other-format": Code("Only another format finds a call", "Check the format"),
    "chunking-dependent": Code(
        "A parser's result depends on how the output is cut", "Report the minimal case"
    ),
    "sampled-check": Code(
        "A parser was tried on only some of the chunkings", "Give a shorter output, or more seconds"
    ),
    "parser-crash": Code("A parser raises an exception", "Report the minimal case"),
    "parser-mismatch": Code("Two parsers read the output differently", "Compare their results"),
}

_SERVER = {
    "model-error": Code("The model can't load or run", "Follow the message"),
    "missing-weights": Code(
        "The checkpoint lacks some of the model's weights, so they are random",
        "Save it again, with the names that the model has",
    ),
    "missing-stop-token": Code(
        "The token that ends a turn is no stop token, so the model runs on",
        "Add its id to `eos_token_id`",
    ),
    "out-of-memory": Code("The device ran out of memory", "Follow the message"),
    "connection-failed": Code("The server can't be reached", "Check its address"),
    "server-error": Code("The server answered with an error", "Check its log"),
    "broken-stream": Code("The stream was cut off or garbled", "Check the server's log", once=True),
    "empty-stream": Code("The stream held no token", "Check the server's log"),
    "client-left": Code(
        "The client disconnected before the end",
        "Check its timeout",
        blame="client",
        explains=("broken-stream", "invalid-arguments"),
    ),
    "queue-full": Code("The endpoint refused the request, as too many were waiting", "Retry it"),
    "passed-on": Code("The proxy passed a request on to a route that it does not trace", "None"),
    "token-count": Code("The request only asked how many tokens its prompt has", "None"),
    "continued-response": Code("Earlier turns or items were taken from the history", "None"),
    "mended-stream": Code(
        "The proxy added indexes that a Responses stream lacks, for OpenAI's client",
        "Without the proxy, read the events without the stream helper",
        blame="server",
    ),
    "not-recorded": Code(
        "The history lacks a part of the exchange", "None. The message says which part, and why"
    ),
    "not-analysed": Code(
        "The exchange is kept, but its analysis failed or passed a limit", "Follow the message"
    ),
    "invalid-delta": Code(
        "Clients will misread a delta", "Report it to the server's makers", blame="server"
    ),
    "wrong-finish-reason": Code(
        "The finish reason does not fit the message", "Report it to the server's makers"
    ),
    "other-template": Code(
        "The other side's prompt comes from another template",
        "Give the server the model's own",
        once=True,
    ),
    "changed-request": Code(
        "The other side's template gets another request", "Send it in that form everywhere"
    ),
    "other-tokenizer": Code(
        "The same text gives other ids on the other side",
        "Check which model is served, and its conversion",
        once=True,
    ),
    "bos-mismatch": Code(
        "The other side adds a BOS, or lacks one", "Change `add_bos_token`", once=True
    ),
    "truncated-prompt": Code(
        "The server cut the prompt", "Raise its context length, or shorten the prompt", once=True
    ),
    "prompt-mismatch": Code(
        "The prompts differ, and no experiment showed why", "Read their diff", once=True
    ),
    "call-in-content": Code(
        "A call without markers reached the client as text", "Check the server's parser flags"
    ),
    "lost-output": Code(
        "The model wrote something that never reached the client", "Follow the message"
    ),
    "altered-output": Code(
        "The server trimmed, retyped or changed what the model wrote",
        "Report it to the server's makers",
    ),
    "misplaced-text": Code(
        "Reasoning came as the answer, or the answer as reasoning",
        "Check the server's reasoning parser",
    ),
    "garbled-text": Code(
        "A character was split, or text was decoded wrongly", "Follow the message"
    ),
    "early-stop": Code(
        "The context, a cap or a stop ended the answer before the model did", "Follow the message"
    ),
    "ignored-tool-choice": Code(
        "The answer is not what `tool_choice` demands", "Check that the server supports it"
    ),
    "not-compared": Code(
        "The raw output, or a part of it, was not compared with the answer", "Follow the message"
    ),
    "unchecked-prompt": Code(
        "The server's prompt could not be compared", "Follow the message", once=True
    ),
    "no-raw-output": Code(
        "The output is what the client got, not what the model wrote",
        "Use a server that gives ids or logprobs",
        once=True,
    ),
    "second-request": Code(
        "The request was sent again, unstreamed, for its raw output",
        "None. To avoid it, don't stream",
        once=True,
    ),
    "token-count-mismatch": Code("The server built another prompt", "Diff the templates"),
    "missing-usage": Code("The server sent no token counts", "Turn its usage reports on"),
    "cached-prefill": Code(
        "The server's cache flatters the timing", "Make the prefixes unique, or turn its cache off"
    ),
    "wrong-usage": Code(
        "The server's token counts contradict each other", "Report it to the server's makers"
    ),
    "stream-mismatch": Code(
        "A stream does not add up to the unstreamed answer", "Report it to the server's makers"
    ),
    "no-prefix-cache": Code("The server does not reuse a repeated prompt", "Turn its cache on"),
    "weak-model": Code("The model could not do what a probe asked", "None", blame="model"),
    "no-reference": Code("The server was compared only with its own template", "Give the model"),
    "hidden-tokens": Code(
        "The server counts tokens, such as reasoning, that it does not stream",
        "Have it stream the reasoning, or turn thinking off",
        once=True,
    ),
    "buffered-stream": Code(
        "A stream arrived all at once",
        "Turn off compression and buffering for event streams",
        once=True,
    ),
}

_RUN = {
    "cache-miss": Code(
        "The server reused less of a prompt than it could have", "Follow the message", once=True
    ),
    "uncached-history": Code(
        "Requests repeat history that no cache breakpoint covers",
        "Put `cache_control` on the last block",
        blame="client",
        once=True,
    ),
    "unused-tool": Code("No answer in a log calls a tool", "Leave it out", once=True),
    "repeated-result": Code(
        "A prompt holds the same tool result twice", "Have the tool say that nothing has changed"
    ),
    "estimated-tokens": Code(
        "A log was not counted with its model's tokenizer", "Give the model", once=True
    ),
}

_SCORES = {
    "unlikely-stop": Code(
        "Where an answer ends, the model gives its stop tokens less than 5%",
        "Check that the stop token is trained",
    ),
    "other-tokens": Code(
        "Two scored models get different tokens", "Compare summed losses, not single tokens"
    ),
    "unscored-rows": Code("Some of a dataset's rows have no scores", "Follow the message"),
}

GROUPS = {
    "Request and media": _REQUEST,
    "Template": _TEMPLATE,
    "Tokens and masks": _TOKENS,
    "Parser": _PARSER,
    "Generation and servers": _SERVER,
    "An agent's run": _RUN,
    "Scores": _SCORES,
}
CODES = {name: code for group in GROUPS.values() for name, code in group.items()}

_UNKNOWN = Code("", "")


def look_up(name: str) -> Code:
    """A code's entry. Users' own codes, and those of later releases, get an empty one."""
    return CODES.get(name, _UNKNOWN)
