"""What tuning found, in the words that every view shows."""

from collections.abc import Iterator

from workbench.core.text import count
from workbench.profiling.axes import label_of
from workbench.profiling.tuning import Gain, Tuning

_OVERRUN_S = 1.0
_EARLY_ENDS = {
    "budget": "The budget ran out before the end.",
    "stopped": "Tuning was stopped before the end.",
    "interrupted": "Tuning was interrupted before the end.",
    "failed": "The present settings failed before the end: see the findings.",
}


def summary_of(tuning: Tuning, answer_tokens: int, *, is_cut: bool) -> str:
    """The verdict with its evidence, and then what limits it."""
    sentences = list(_verdict(tuning, answer_tokens))
    if is_cut and tuning.verdict != "nothing tried":
        sentences.append(
            f"Only the answer's first {answer_tokens} tokens were run: the longer it is, the more "
            "a setting's time for each later token counts."
        )
    return " ".join([*sentences, *_limits(tuning)])


def _verdict(tuning: Tuning, answer_tokens: int) -> Iterator[str]:
    label = label_of(tuning.settings)
    gain = tuning.gain
    if tuning.verdict == "nothing tried":
        yield "No other setting was timed."
    elif tuning.verdict == "unconfirmed":
        yield f"{label} led the trials, but had too few fresh runs to tell that from noise."
    elif gain is None or tuning.verdict == "within noise":
        yield "Of the settings that were timed, none is faster beyond noise."
        if gain is not None:
            yield f"{label} led the trials, and then was {_speedup(gain)}."
    else:
        yield f"With {label}, the request is {_speedup(gain)}."
        yield _times(gain)
        if tuning.token_change is None:
            yield f"The answer stayed the same, over its {count(answer_tokens, 'token')}."
        else:
            yield f"The answer changed: {tuning.token_change}."
        if tuning.settings.get("compile"):
            yield (
                "Compiling slows the first request and any with a longer prompt, and turns the "
                "prefix cache off."
            )


def _speedup(gain: Gain) -> str:
    interval = f"95%: {gain.low:.2f} to {gain.high:.2f}, from {gain.pairs} fresh pairs of runs"
    return f"{gain.speedup:.2f} times as fast ({interval})"


def _times(gain: Gain) -> str:
    before = gain.before
    after = gain.after
    text = f"The first token takes {after.ttft_ms:,.1f} ms instead of {before.ttft_ms:,.1f}"
    if before.tpot_ms is None or after.tpot_ms is None:
        return f"{text}."
    return f"{text}, and each later one {after.tpot_ms:,.1f} instead of {before.tpot_ms:,.1f}."


def _limits(tuning: Tuning) -> Iterator[str]:
    untimed = sum(trial.times is None for trial in tuning.trials)
    if untimed:
        yield f"{count(untimed, 'setting')} could not be timed."
    if tuning.ended in _EARLY_ENDS:
        yield _EARLY_ENDS[tuning.ended]
    if tuning.spent_s > tuning.budget_s + _OVERRUN_S:
        yield "It ran over, as loading, compiling and a forward pass can't be interrupted."
