"""`Scores`: how well a model predicts each token and each turn of one conversation."""

import math
import threading
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from workbench.core.finding import Finding
from workbench.core.record import Record
from workbench.generation.backend import Alternative
from workbench.generation.local.weights import LocalModel
from workbench.scoring.calls import CallOpening, call_probabilities
from workbench.scoring.sequence import ScoredSequence

if TYPE_CHECKING:
    from pandas import DataFrame

    from workbench.generation.local.teacher_forcing import Predictions


@dataclass(frozen=True, kw_only=True)
class TurnScore:
    """One message's tokens from `start` on, or for an assistant those that the model would write.

    Only an answer has the other fields. The model should stop at the token `stop_token`, and
    `rival` is the likeliest token there that is no stop token. `call_opening` is the text with
    which a call would start.
    """

    path: str | None
    role: str
    start: int
    tokens: int
    trained_tokens: int
    loss: float
    stop_token: int | None = None
    stop_probability: float | None = None
    rival: Alternative | None = None
    call_opening: str | None = None
    call_probability: float | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class Scores(Record):
    """A conversation's tokens as a model sees them, with one list for each property.

    Nothing predicts the first token, so its log-probability and rank are None. Rank 1 is the
    likeliest token. `loss` is the mean over the tokens in `mask`, in nats. `stop_probability` and
    `call_probability` are those of the last answer. `against` has the other model's scores.
    """

    view = "Scores"

    model: str
    dtype: str
    trained_part: str
    ids: list[int]
    spellings: dict[int, str]
    roles: list[str | None]
    mask: list[int]
    logprobs: list[float | None]
    ranks: list[int | None]
    alternatives: list[list[Alternative]]
    loss: float
    stop_probability: float | None
    call_probability: float | None
    turns: list[TurnScore]
    findings: list[Finding]
    against: "Scores | None" = None

    @property
    def pieces(self) -> list[str]:
        """Each token's text. Bytes that are no whole character are written as `\\xf0`."""
        spelled = (bytes.fromhex(self.spellings[token_id]) for token_id in self.ids)
        return [data.decode(errors="backslashreplace") for data in spelled]

    @property
    def losses(self) -> list[float | None]:
        """Each token's loss, whether it is trained or not."""
        return [None if logprob is None else -logprob for logprob in self.logprobs]

    @property
    def changes(self) -> list[float | None] | None:
        """Each token's loss less its loss in `against`. None unless both have the same tokens."""
        other = self.against
        if other is None or other.ids != self.ids or other.spellings != self.spellings:
            return None
        return [
            None if ours is None or theirs is None else ours - theirs
            for ours, theirs in zip(self.losses, other.losses, strict=True)
        ]

    @property
    def worst_token(self) -> int:
        """The position of the trained token with the highest loss."""
        trained = (position for position, is_trained in enumerate(self.mask) if is_trained)
        return min(trained, key=lambda position: self.logprobs[position] or 0.0)

    def to_dataframe(self) -> "DataFrame":
        """A table with one row for each token."""
        import pandas as pd

        columns = {
            "id": self.ids,
            "text": self.pieces,
            "role": self.roles,
            "trained": list(map(bool, self.mask)),
            "loss": self.losses,
            "rank": pd.array(self.ranks, dtype="Int64"),
            "likeliest": [top[0].text if top else None for top in self.alternatives],
        }
        if self.changes is not None:
            columns["change"] = self.changes
        return pd.DataFrame(columns, index=pd.RangeIndex(len(self.ids), name="token"))

    def __repr__(self) -> str:
        return f"Scores(loss {self.loss:.3f} on {sum(self.mask):,} of {len(self.ids):,} tokens)"


def scores_of(
    model: LocalModel,
    sequence: ScoredSequence,
    openings: dict[int, CallOpening],
    cancel: threading.Event | None,
) -> Scores:
    """Run a model on a sequence. The result has no findings yet."""
    from workbench.generation.local.teacher_forcing import predict

    ids = sequence.inputs.ids
    vocabulary = model.assets.vocabulary
    watched = {*model.eos_ids, *(opening.ids[-1] for opening in openings.values())}
    predictions = predict(model, sequence.inputs, sorted(watched), cancel)
    calls = call_probabilities(openings, ids, predictions, partial(predict, model, cancel=cancel))
    alternatives = [
        [
            Alternative(token_id, vocabulary.token_text(token_id), logprob)
            for token_id, logprob in zip(top_ids, top_logprobs, strict=True)
        ]
        for top_ids, top_logprobs in zip(predictions.top_ids, predictions.top_logprobs, strict=True)
    ]

    answers = []
    for place in sequence.answers:
        positions = [position for position in place.positions if 0 < position < len(ids)]
        if not positions:
            continue
        role = "text" if place.message is None else "assistant"
        turn = _turn(sequence, predictions, place.message, role, positions)
        if 0 < place.stop < len(ids) or place.stop == len(ids) == len(sequence.tokens):
            stop_logprobs = (predictions.watched[stop][place.stop - 1] for stop in model.eos_ids)
            rivals = (one for one in alternatives[place.stop - 1] if one.id not in model.eos_ids)
            turn = replace(
                turn,
                stop_token=place.stop,
                stop_probability=min(math.fsum(map(math.exp, stop_logprobs)), 1.0),
                rival=next(rivals, None),
            )
        if place.message in calls:
            opening = vocabulary.text_of(openings[place.message].ids)
            turn = replace(turn, call_opening=opening, call_probability=calls[place.message])
        answers.append(turn)

    trained = (position for position, is_trained in enumerate(sequence.mask) if is_trained)
    turns = [*answers, *_other_turns(sequence, predictions)]
    return Scores(
        model=model.assets.name,
        dtype=model.dtype_name,
        trained_part=sequence.part or "labels",
        ids=ids,
        spellings={token_id: vocabulary.token_bytes(token_id).hex() for token_id in ids},
        roles=sequence.tokens.roles[: len(ids)],
        mask=sequence.mask,
        logprobs=[None, *predictions.logprobs],
        ranks=[None, *predictions.ranks],
        alternatives=[[], *alternatives[:-1]],
        loss=_mean_loss(predictions, trained),
        stop_probability=answers[-1].stop_probability if answers else None,
        call_probability=answers[-1].call_probability if answers else None,
        turns=sorted(turns, key=lambda turn: turn.start),
        findings=[],
    )


def _other_turns(sequence: ScoredSequence, predictions: "Predictions") -> list[TurnScore]:
    """The messages that are no answers."""
    if sequence.request is None:
        return []
    tokens = sequence.tokens
    positions_by_message = defaultdict(list)
    for position in range(1, len(sequence.mask)):
        role = tokens.roles[position]
        if role not in (None, "assistant") and not tokens.assistant_mask[position]:
            positions_by_message[tokens.messages[position], str(role)].append(position)
    return [
        _turn(sequence, predictions, message, role, positions)
        for (message, role), positions in positions_by_message.items()
    ]


def _turn(
    sequence: ScoredSequence,
    predictions: "Predictions",
    message: int | None,
    role: str,
    positions: list[int],
) -> TurnScore:
    path = None if message is None else f"messages[{message}]"
    if path is not None and sequence.conversion is not None:
        path = sequence.conversion.sent_path(path)
    return TurnScore(
        path=path,
        role=role,
        start=positions[0],
        tokens=len(positions),
        trained_tokens=sum(sequence.mask[position] for position in positions),
        loss=_mean_loss(predictions, positions),
    )


def _mean_loss(predictions: "Predictions", positions: Iterable[int]) -> float:
    logprobs = [predictions.logprobs[position - 1] for position in positions]
    return -math.fsum(logprobs) / len(logprobs)
