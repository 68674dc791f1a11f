"""Whether characters outside ASCII arrive as the model wrote them."""

import re

from workbench.core.text import listing, quote
from workbench.parsing.served.reencoding import read_as_utf8
from workbench.probing import questions
from workbench.probing.reply import ProbeReply
from workbench.probing.verdict import EarlyVerdict, failed, server_fault

_NON_ASCII_RUN = re.compile(r"[^\x00-\x7f]+")


def require_intact(reply: ProbeReply) -> None:
    """Fail the probe if the answer to `questions.NON_ASCII` has its characters changed."""
    part = next(filter(read_as_utf8, _NON_ASCII_RUN.findall(reply.content)), None)
    if part is not None:
        seen = f"The answer has {quote(part, 20)}, which is UTF-8 that was read as Latin-1."
        where = "It happened to the request or to the answer."
        if reply.output is not None and part in reply.output.text:
            where = "The model wrote it so, so it probably happened to the request."
        elif reply.output is not None:
            where = "The model did not write it so: it happened to the answer."
        finding = server_fault("garbled-text", f"{seen} {where}")
        raise EarlyVerdict(failed(seen, reply).because([finding], "encoding"))

    written = (reply.written.message.content or "") if reply.written else ""
    arrived = reply.content + (reply.message.reasoning or "")
    lost = [char for char in questions.NON_ASCII_CHARS if char in written and char not in arrived]
    if lost and reply.content.strip():
        seen = f"The model wrote {listing(lost)}, but the client got {quote(reply.content, 40)}."
        message = f"{seen} The server or a gateway drops, replaces or escapes such characters."
        finding = server_fault("garbled-text", message)
        raise EarlyVerdict(failed(seen, reply).because([finding], "encoding"))
