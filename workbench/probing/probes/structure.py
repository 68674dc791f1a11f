"""Whether `response_format` constrains the output."""

from collections.abc import Callable

from workbench.core.text import quote
from workbench.core.values import Json
from workbench.probing import questions
from workbench.probing.examination import ServerExam
from workbench.probing.probes.blame import model_failed, require_faithful
from workbench.probing.reply import read_json
from workbench.probing.verdict import ProbeVerdict, failed, passed, server_fault, skipped

_JSON_TOKENS = 48
# No model writes this by itself, so an answer that fits it was constrained.
_SCHEMA = {
    "type": "object",
    "properties": {"tide_zq": {"type": "string", "enum": ["ebb", "flood"]}},
    "required": ["tide_zq"],
    "additionalProperties": False,
}


def json_object(exam: ServerExam) -> ProbeVerdict:
    # Some servers refuse this format unless the word JSON is in the prompt. If the prompt asked for
    # JSON, a good model would pass on a server that ignores the format.
    request = questions.asking("In three words, what is JSON?")
    request["response_format"] = {"type": "json_object"}
    return _is_constrained(exam, request, lambda value: isinstance(value, dict), "a JSON object")


def json_schema(exam: ServerExam) -> ProbeVerdict:
    request = questions.asking("Is the tide coming in?")
    described = {"name": "tide", "schema": _SCHEMA, "strict": True}
    request["response_format"] = {"type": "json_schema", "json_schema": described}
    fitting = ({"tide_zq": "ebb"}, {"tide_zq": "flood"})
    return _is_constrained(exam, request, lambda value: value in fitting, "JSON of the schema")


def _is_constrained(
    exam: ServerExam, request: Json, fits: Callable[[object], bool], wanted: str
) -> ProbeVerdict:
    reply = exam.ask(request, _JSON_TOKENS)
    answer = reply.words.strip()
    if fits(read_json(answer)):
        return passed(f"The answer is {wanted}.", reply)
    if reply.is_cut and answer[:1] in ("", "{"):
        return model_failed(exam, reply, "did not get to the end of its JSON")
    kind = request["response_format"]["type"]
    seen = f"The answer is not {wanted}: {quote(answer)}."
    if not answer and reply.message.reasoning:
        message = (
            f"With response_format {kind}, all of the output came as reasoning. The server "
            "constrains it from the first token, and its reasoning parser waits for a close that "
            "can't come. Turn thinking off for such requests."
        )
        return failed(seen, reply).because([server_fault("misplaced-text", message, "JSON")])
    if not answer:
        require_faithful(exam, reply)
        return model_failed(exam, reply, "wrote no answer")
    if kind == "json_object" and exam.server.engine.name == "llama.cpp":
        message = (
            f"{seen} llama.cpp does not enforce json_object without a schema, and no setting "
            'changes that. Add "schema": {"type": "object"} to response_format.'
        )
        finding = server_fault("ignored-field", message, kind, "warning")
        return skipped("llama.cpp does not enforce it without a schema.", reply).because([finding])
    message = f"{seen} No model can leave a grammar, so response_format {kind} is not enforced."
    return failed(seen, reply).because([server_fault("ignored-field", message, kind)], "constraint")
