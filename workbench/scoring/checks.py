"""What scores show to be wrong. A model may have good reasons to go on, so these claim little."""

from collections.abc import Iterator
from math import exp

from workbench.core.finding import Finding, Severity
from workbench.core.text import quote
from workbench.scoring.scores import Scores, TurnScore

UNLIKELY = 0.05
"""The probability below which a stop counts as unlikely."""

STOP_ADVICE = (
    "If it runs on after its own answers too, its stop token was probably not trained: "
    "wb.audit(trainer) shows whether it is in the labels."
)


def percent(probability: float) -> str:
    """A probability in words, with enough digits to tell small ones apart."""
    if probability >= 0.995:
        return f"{probability:.1%}"
    if probability < 0.00001:
        return "under 0.001%"
    return f"{100 * probability:.2g}%"


def stop_findings(scores: Scores) -> Iterator[Finding]:
    """A finding for the answer after which the model is least likely to stop, if it is unlikely."""
    ended = [turn for turn in scores.turns if turn.stop_probability is not None]
    unlikely = [turn for turn in ended if _stop_probability(turn) < UNLIKELY]
    if not unlikely:
        return
    turn = min(unlikely, key=_stop_probability)
    text = (
        f"Where {turn.path or 'the text'} ends, the model stops with a probability of "
        f"{percent(_stop_probability(turn))}"
    )
    if turn.rival is not None:
        text += (
            f", and would go on with {quote(turn.rival.text)} ({percent(exp(turn.rival.logprob))})"
        )
    text += "."
    other = same_turn(scores.against, scores, turn)
    if scores.against and other and other.stop_probability is not None:
        text += f" For {scores.against.model}, stopping has {percent(other.stop_probability)}."
    severity: Severity = "warning"
    if len(unlikely) < len(ended):
        severity = "info"
        best = percent(max(map(_stop_probability, ended)))
        text += f" After another answer it stops with {best}, so it may just expect a longer one."
    else:
        text += f" It may just expect a longer answer. {STOP_ADVICE}"
    yield Finding(
        "unlikely-stop", severity, text, "generation", path=turn.path, token=turn.stop_token
    )


def other_tokens(model: str, against: str) -> Finding:
    """The finding for two models that don't get the same tokens."""
    text = (
        f"{against} has other tokens than {model}, so it was scored with its own template and "
        "tokenizer. Compare summed losses and probabilities, since a mean is of other tokens."
    )
    return Finding("other-tokens", "info", text, "tokens")


def same_turn(other: Scores | None, scores: Scores, turn: TurnScore) -> TurnScore | None:
    """The turn in another model's scores that is for the same message."""
    if other is None:
        return None
    ours = [one for one in scores.turns if one.path == turn.path]
    theirs = [one for one in other.turns if one.path == turn.path]
    if len(ours) != len(theirs):
        return None
    return theirs[ours.index(turn)]


def _stop_probability(turn: TurnScore) -> float:
    return turn.stop_probability or 0.0
