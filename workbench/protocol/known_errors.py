"""What to do about the errors that servers give most often for tools and reasoning."""

import re

# Each pattern is a part of the words of vLLM, llama.cpp, SGLang or Ollama.
_ADVICE = {
    r"requires --enable-auto-tool-choice|requires --tool-call-parser|requires --jinja": (
        "Its tool parser is off. Restart it with the flags that it names."
    ),
    r"does not support (tools|thinking)": (
        "Ollama reads that from the model's Modelfile. Give it the model's own TEMPLATE or PARSER."
    ),
    r"Failed to parse tool call arguments as JSON": (
        "A call's arguments are no JSON: most likely those of an earlier call in the request's "
        "messages, which max_tokens cut. Mend or remove that call."
    ),
    r"Failed to parse input at pos|error parsing tool call|Invalid diff:"
    r"|unexpected tokens remaining in message header|while expecting start token": (
        "The server's parser gave up on what the model wrote. Either the model strayed from its "
        "format, or the parser is not this model's. Parse the raw output to tell which."
    ),
    r"maximum context length|exceeds the available context size|longer than the model's context": (
        "Shorten the prompt or lower max_tokens, or raise the server's context length."
    ),
}


def advice_for_error(message: str) -> str | None:
    """What to do about a server's error, if its words are known.

    >>> advice_for_error("tools param requires --jinja flag")
    'Its tool parser is off. Restart it with the flags that it names.'
    """
    return next((advice for words, advice in _ADVICE.items() if re.search(words, message)), None)
