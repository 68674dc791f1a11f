"""Scoring one row on a model, and on the one that it is compared with."""

import threading
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from workbench.core.errors import ModelError
from workbench.core.finding import merge_findings
from workbench.scoring import checks
from workbench.scoring.calls import CallOpening, call_openings
from workbench.scoring.scores import Scores, scores_of
from workbench.scoring.sequence import ScoredSequence, SequenceMaker
from workbench.tracing.setup import ModelSetup

BASE: Literal["base"] = "base"
"""The value of `against` that stands for the same model with its adapter turned off."""


@dataclass(frozen=True)
class Scorer:
    """A model, the way in which rows are made into its sequences, and its comparison."""

    maker: SequenceMaker
    against: ModelSetup | Literal["base"] | None = None
    cancel: threading.Event | None = None

    def scores(self, row: object, side: int = 0) -> Scores:
        """The whole result for a row. Of a preference pair, `side` 1 is the rejected answer."""
        sequence = self.maker.sequences(row)[side]
        scores = self.compared(row, sequence, side, call_openings(sequence, self.maker))
        findings = [*checks.stop_findings(scores)]
        if sequence.request is not None:
            misset = self.maker.stop_findings
            if any(finding.severity != "info" for finding in misset):
                findings = []  # The model has no stop token to give there.
            findings += misset
        if scores.against is not None and scores.changes is None:
            findings.append(checks.other_tokens(scores.model, scores.against.model))
        own = sequence.findings
        if sequence.conversion is not None:
            own = [*sequence.conversion.findings, *map(sequence.conversion.as_sent, own)]
        return replace(scores, findings=merge_findings(findings, own))

    def alone(self, sequence: ScoredSequence) -> Scores:
        """A sequence's scores, with no comparison and no findings."""
        return scores_of(self.maker.setup.backend.model, sequence, {}, self.cancel)

    def compared(
        self, row: object, sequence: ScoredSequence, side: int, openings: dict[int, CallOpening]
    ) -> Scores:
        """A sequence's scores with those of the other model, if there is one."""
        from workbench.generation.local.speed_settings import using_threads

        backend = self.maker.setup.backend
        with using_threads(backend.threads):
            against = self._against(row, sequence, side, openings)
            scores = scores_of(backend.model, sequence, openings, self.cancel)
        return replace(scores, against=against)

    def _against(
        self, row: object, sequence: ScoredSequence, side: int, openings: dict[int, CallOpening]
    ) -> Scores | None:
        if self.against is None:
            return None
        if not isinstance(self.against, ModelSetup):
            return self._without_adapter(sequence, openings)
        if not self._has_same_tokens(self.against, sequence):
            sequence = self._other_maker.sequences(row)[side]
            openings = call_openings(sequence, self._other_maker) if openings else {}
        return scores_of(self.against.backend.model, sequence, openings, self.cancel)

    def _without_adapter(
        self, sequence: ScoredSequence, openings: dict[int, CallOpening]
    ) -> Scores:
        from workbench.generation.local.teacher_forcing import has_adapter, without_adapter

        model = self.maker.setup.backend.model
        if not has_adapter(model):
            raise ModelError(
                f'{model.assets.name} has no adapter that "base" could turn off. '
                "Name the model that it was trained from."
            )
        with without_adapter(model):
            scores = scores_of(model, sequence, openings, self.cancel)
        return replace(scores, model="its base")

    @cached_property
    def _other_maker(self) -> SequenceMaker:
        assert isinstance(self.against, ModelSetup)
        media = self.against.media or self.maker.setup.media
        return replace(self.maker, setup=replace(self.against, media=media))

    def _has_same_tokens(self, other: ModelSetup, sequence: ScoredSequence) -> bool:
        """Whether the other model can be given these very ids. Media need its own processor."""
        ours = self.maker.setup.assets.vocabulary
        theirs = other.assets.vocabulary
        ids = set(sequence.inputs.ids)
        is_same = all(
            ours.token_bytes(token_id) == theirs.token_bytes(token_id) for token_id in ids
        )
        if not is_same and sequence.part is None:
            raise ModelError(
                f"These ids are other tokens for {other.assets.name}. Give the row as text."
            )
        return is_same and sequence.inputs.media is None
