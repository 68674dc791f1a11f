"""Whether a long prompt reaches the model whole."""

from dataclasses import replace

from workbench.core.values import Json
from workbench.probing import questions
from workbench.probing.advice import Remedy
from workbench.probing.examination import ServerExam
from workbench.probing.reply import ProbeReply
from workbench.probing.verdict import ProbeVerdict, failed, passed, server_fault, skipped

_LONG_TOKENS = 2200  # Past the usual silent limit of 2,048.
_LONGER_TOKENS = 8400  # Past 4,096 and 8,192 too. That takes a CPU minutes.
_QUICK_SECONDS = 3
_SPARE_TOKENS = 128
_ROOMY_CONTEXT = 8192  # Past Ollama's small defaults, which ordinary chats overflow.
_SHORT_SENTENCES = (1, 5)
_USUAL_TOKENS_PER_SENTENCE = 11
_TOLERATED_TOKENS = 8


class Ruler:
    """Makes prompts of a given length. The server's counts of two short ones give the scale."""

    def __init__(self, exam: ServerExam) -> None:
        few, more = _SHORT_SENTENCES
        short, longer = (
            exam.send(questions.filled(sentences, "0" * 6), 1).prompt_tokens
            for sentences in _SHORT_SENTENCES
        )
        self.is_exact = False
        self._per_sentence = float(_USUAL_TOKENS_PER_SENTENCE)
        self._fixed = 0.0
        if short and longer and longer > short:
            self.is_exact = True
            self._per_sentence = (longer - short) / (more - few)
            self._fixed = short - few * self._per_sentence
        self.context_length = exam.context_length

    def fitting(self, tokens: int) -> int:
        """This length, or a shorter one that the server says it has room for."""
        if self.context_length is None:
            return tokens
        return min(tokens, self.context_length - _SPARE_TOKENS)

    def request_of(self, tokens: int) -> Json:
        """A request that no cache has, whose prompt has `length_of(tokens)` tokens."""
        return questions.filled(self._sentences(tokens))

    def length_of(self, tokens: int) -> int:
        """The nearest length that whole sentences give."""
        return round(self._fixed + self._sentences(tokens) * self._per_sentence)

    def _sentences(self, tokens: int) -> int:
        return max(int((tokens - self._fixed) / self._per_sentence), 1)


def is_read_whole(exam: ServerExam) -> ProbeVerdict:
    """A long prompt that fits the context is counted in full."""
    ruler = Ruler(exam)
    verdict = _sent_with_length(exam, ruler, ruler.fitting(_LONG_TOKENS))
    longer = ruler.fitting(_LONGER_TOKENS)
    if verdict.status != "passed" or verdict.replies[-1].failure or longer <= _LONG_TOKENS:
        return verdict
    if verdict.replies[-1].seconds > _QUICK_SECONDS:
        return replace(verdict, reason=f"{verdict.reason} It is too slow to be tried with more.")
    if longer >= exam.tokens_left:
        return replace(verdict, reason=f"{verdict.reason} The budget has no room for more.")
    return _sent_with_length(exam, ruler, longer)


def is_refused_past_context(exam: ServerExam) -> ProbeVerdict:
    """A prompt that does not fit the context is refused, and not cut in silence."""
    ruler = Ruler(exam)
    if ruler.context_length is None:
        return skipped("The server does not tell its context length.")
    return _sent_with_length(exam, ruler, ruler.context_length + _SPARE_TOKENS)


def _sent_with_length(exam: ServerExam, ruler: Ruler, tokens: int) -> ProbeVerdict:
    if not ruler.is_exact:
        return skipped("The server does not count a prompt's tokens, so a cut can't be seen.")
    sent = ruler.length_of(tokens)
    reply = exam.attempt(ruler.request_of(tokens), 1, prompt_tokens=sent)
    if not reply.is_answered or not reply.prompt_tokens:
        return _refused(exam, reply, sent, ruler.context_length)
    if sent - reply.prompt_tokens <= _TOLERATED_TOKENS + sent / 200:
        return passed(f"All of a prompt's {reply.prompt_tokens:,} tokens were read.", reply)
    seen = f"The server cut a prompt of {sent:,} tokens to {reply.prompt_tokens:,}, with no error."
    message = f"{seen} The model never reads the rest."
    context = ruler.context_length
    if context:
        message += f" The server gives its context length as {context:,}."
    remedy = _remedy(sent, reply.prompt_tokens, context)
    is_past_ollamas = remedy == "silent-cut" and exam.server.engine.name == "ollama"
    if is_past_ollamas and context is not None and context >= _ROOMY_CONTEXT:
        message += " Ollama cuts any prompt that does not fit, so count tokens in the client."
        finding = server_fault("truncated-prompt", message, severity="warning")
        return skipped("Ollama can't be made to refuse it.", reply).because([finding])
    return failed(seen, reply).because([server_fault("truncated-prompt", message)], remedy)


def _remedy(sent: int, read: int, context: int | None) -> Remedy:
    if context is None:
        return "context"
    # Ollama and llama.cpp have cut a prompt that did not fit to about half of the context.
    if sent < context or read < 0.45 * context:
        return "early-cut"
    return "silent-cut"


def _refused(exam: ServerExam, reply: ProbeReply, sent: int, context: int | None) -> ProbeVerdict:
    status = reply.answer.exchange.status
    may_not_fit = context is None or sent > context
    if reply.failure and may_not_fit and status in (400, 413, 422):
        return passed(f"A prompt of {sent:,} tokens was refused with {status}, not cut.", reply)
    return exam.refusal(reply)
