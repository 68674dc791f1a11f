"""A server's answer as a trace's choices: what the model wrote, and what the client got."""

from dataclasses import dataclass, replace

from workbench.core import limits
from workbench.core.finding import Finding
from workbench.core.text import quote
from workbench.generation.generate import TracedChoice
from workbench.generation.remote.answer import ServerAnswer, read_answer
from workbench.generation.remote.exchange import Exchange
from workbench.generation.remote.facts import ModelOutput
from workbench.generation.remote.raw_output import stop_strings
from workbench.generation.summary import GeneratedToken, Generation
from workbench.parsing.pieces import Chunk
from workbench.parsing.recorder import Parse
from workbench.parsing.served.answer import parse_against, parse_answer
from workbench.parsing.served.context import AnswerContext
from workbench.parsing.server_stream import Reassembly
from workbench.protocol.response import ChatCompletion, Choice, Message, Usage
from workbench.tokens.vocabulary import IncrementalDecoder, Vocabulary
from workbench.tracing.server_record import SecondRequest, ServerRecord
from workbench.tracing.stream_times import Timing

# What any answer seems to suffer from when its end is missing.
_SIGNS_OF_A_CUT = ("broken-stream", "invalid-arguments")


@dataclass(frozen=True)
class ServedChoices:
    """The part of a trace that an answer fills in. `server` has gained the raw output."""

    choices: list[TracedChoice]
    response: ChatCompletion
    server: ServerRecord
    has_too_many: bool
    """Whether reading stopped at the limit of choices."""


class _Received:
    """What a client holds at the end of an exchange, and when each part came."""

    def __init__(self, exchange: Exchange) -> None:
        self.stream = Reassembly()
        self.timing = Timing()
        self.delta_times: dict[int, list[float]] = {}
        self.has_too_many = False
        for chunk in exchange.chunks:
            self.timing.note(chunk.time_ms, self.stream.add(chunk.data))
            if len(self.stream.choices) > limits.ANSWER_CHOICES:
                self.has_too_many = True
                break
            for index, choice in self.stream.choices.items():
                times = self.delta_times.setdefault(index, [])
                times += [chunk.time_ms] * (len(choice.deltas) - len(times))
        self.timing.usage = self.stream.usage or {}
        self.timing.choices = len(self.stream.choices) or 1
        if not exchange.is_streamed:
            self.timing.chunks = []  # A whole answer has no first token to time.

    @property
    def usage(self) -> Usage | None:
        try:
            return Usage.model_validate(self.timing.usage)
        except ValueError:
            return None


def served_choices(
    answer: ServerAnswer,
    server: ServerRecord,
    context: AnswerContext,
    *,
    model: str,
    vocabulary: Vocabulary | None = None,
    is_cut: bool = False,
) -> ServedChoices:
    """The choices of an answer, each compared with its raw output where that is known.

    `vocabulary` is the server's, if we have it. `is_cut` says that we lack the answer's end,
    through no fault of the server.
    """
    context = replace(context, context_length=server.context_length)
    received = _Received(answer.exchange)
    stream = received.stream
    told = answer.second or answer
    outputs = {} if received.has_too_many else _outputs(told, vocabulary)
    repeat = _Received(told.exchange) if answer.second else None
    choices = []
    answers = []
    indexes = sorted(stream.choices)[: limits.ANSWER_CHOICES] or [0]
    for index in indexes:
        output = outputs.get(index)
        parse = None
        if output is not None:
            parse = _parse_of_raw(output, index, received, repeat, context, vocabulary)
        if parse is None:
            output = None
            parse = parse_answer(stream, index, context)
        if is_cut or received.has_too_many:
            findings = [found for found in parse.findings if found.code not in _SIGNS_OF_A_CUT]
            parse = replace(parse, findings=findings)
        generation = _generation(parse, output, index, received, server.url)
        choice = stream.choice(index)
        ignored = _ignored_stop(answer.exchange, choice.message)
        generation = replace(generation, findings=[*ignored, *generation.findings])
        choices.append(TracedChoice(generation, parse))
        answers.append(
            Choice(index=index, message=choice.message, finish_reason=choice.finish_reason)
        )
    created = stream.head.get("created")
    response = ChatCompletion(
        id=str(stream.head.get("id", "")),
        model=str(stream.head.get("model", model)),
        created=created if isinstance(created, int) else 0,
        choices=answers,
        usage=received.usage,
    )
    is_raw = not choices[0].generation.is_reassembled
    server = _with_output(server, answer, outputs.get(indexes[0]), is_raw=is_raw)
    return ServedChoices(choices, response, server, received.has_too_many)


def _ignored_stop(exchange: Exchange, message: Message) -> list[Finding]:
    """The finding if the content goes on after one of the request's stop strings."""
    if exchange.body.get("min_tokens"):  # No stop string counts before that many.
        return []
    for stop in stop_strings(exchange):
        after = (message.content or "").partition(stop)[2]
        if after:
            text = (
                f"The server ignored the stop string {quote(stop)}: after it, the content goes on "
                f"with {quote(after)}. Look for a gateway that drops stop: send the request to the "
                "engine directly. If there is none, cut the text in the client."
            )
            return [Finding("ignored-field", "error", text, "request", path="stop", blame="server")]
    return []


def _outputs(answer: ServerAnswer, vocabulary: Vocabulary | None) -> dict[int, ModelOutput]:
    """The raw outputs. Our tokenizer spells what the server has told only by id."""
    if vocabulary is None:
        return answer.outputs
    outputs = answer.outputs
    if not outputs:
        outputs = read_answer(answer.exchange, answer.engine, vocabulary.text_of).outputs
    return {index: _spelled_by(vocabulary, output) for index, output in outputs.items()}


def _is_spelled_by(vocabulary: Vocabulary, output: ModelOutput) -> bool:
    return output.ids is not None and vocabulary.text_of(output.ids).startswith(output.text)


def _spelled_by(vocabulary: Vocabulary, output: ModelOutput) -> ModelOutput:
    """The output, cut into tokens by our tokenizer if that gives its ids the same text."""
    if output.ids is None or not _is_spelled_by(vocabulary, output):
        return output
    decoder = IncrementalDecoder(vocabulary)
    return output.with_pieces([decoder.push(token_id) for token_id in output.ids])


def _parse_of_raw(
    output: ModelOutput,
    index: int,
    received: _Received,
    repeat: _Received | None,
    context: AnswerContext,
    vocabulary: Vocabulary | None,
) -> Parse | None:
    """The raw output's parse, or None if the output seems to be of another generation."""
    is_certain = True
    if repeat is not None:
        first, second = (one.stream.choice(index).message for one in (received, repeat))
        is_certain = _said(first) == _said(second)
        counts = {one.timing.usage.get("completion_tokens") for one in (received, repeat)}
        if not is_certain and len(counts - {None}) > 1:
            return None
    texts = output.token_texts
    context = replace(context, last_token=output.stop_token)
    chunks = [Chunk(text, None) for text in texts]
    table = vocabulary if vocabulary and _is_spelled_by(vocabulary, output) else None
    if table is not None:  # The ids tell a marker from text that only looks like it.
        pairs = zip(texts, output.ids or (), strict=True)
        chunks = [Chunk(text, [token_id] if text else []) for text, token_id in pairs]
    parse = parse_against(chunks, received.stream, index, context, table, is_certain=is_certain)
    return None if parse.served is None else parse


def _said(message: Message) -> object:
    """A message without the ids of its calls, which differ from one answer to the next."""
    calls = [call.function for call in message.tool_calls]
    return message.reasoning or "", message.content or "", calls


def _generation(
    parse: Parse, output: ModelOutput | None, index: int, received: _Received, url: str
) -> Generation:
    """A choice as a generation. Without its raw output, each delta stands for a token."""
    if output is None:
        timed_steps = zip(parse.steps, received.delta_times.get(index, []), strict=False)
        tokens = [
            GeneratedToken(None, step.text, time_ms, {}, state=step.state_after)
            for step, time_ms in timed_steps
        ]
    else:
        tokens = _raw_tokens(output, parse, received.timing.end_ms)
    usage = received.usage
    details = usage.prompt_tokens_details if usage else None
    return Generation(
        text=parse.text if output is None else output.text,
        token_ids=list(output.ids or ()) if output else [],
        finish_reason=received.stream.choice(index).finish_reason or "abort",
        score=None,
        tokens=tokens,
        prompt_tokens=usage.prompt_tokens if usage else 0,
        cached_tokens=details.cached_tokens if details else 0,
        device=url,
        dtype="",
        waterfall_ms={},
        metrics=received.timing.metrics(),
        findings=received.timing.caveats(),
        is_reassembled=output is None,
    )


def _raw_tokens(output: ModelOutput, parse: Parse, end_ms: float) -> list[GeneratedToken]:
    return [
        GeneratedToken(
            id=token.id,
            text=text,
            time_ms=min(token.time_ms, end_ms),  # A second request's clock is not this one's.
            phases_ms={},
            logprob=token.logprob,
            alternatives=token.alternatives,
            state=step.state_after,
        )
        for token, text, step in zip(output.tokens, output.token_texts, parse.steps, strict=False)
    ]


def _with_output(
    server: ServerRecord, answer: ServerAnswer, output: ModelOutput | None, *, is_raw: bool
) -> ServerRecord:
    """The record, with the first choice's raw output. `is_raw` says that it fits the answer."""
    server = replace(server, added_fields=answer.added_fields)
    second = answer.second
    if second is not None:
        response = "".join(chunk.data for chunk in second.exchange.chunks)
        server = replace(
            server, second_request=SecondRequest(second.added_fields, response, is_raw)
        )
    if output is None or (second is None and not is_raw):
        return server
    source = output.source
    if second is not None:
        source += " to a second, unstreamed request"
    if not is_raw:
        source += ", for which the model wrote something else"
    sources = server.sources | {"raw_output": source}
    return replace(server, raw_output=output.text, output_ids=output.ids, sources=sources)
