"""What the tabs that score share: the box for a second model, and the scorer for a draft."""

import threading

import gradio as gr

from workbench.auditing.example import Recipe
from workbench.scoring.scorer import BASE, Scorer
from workbench.scoring.sequence import SequenceMaker
from workbench.ui.controls import text_box
from workbench.ui.draft import Draft
from workbench.ui.draft_panel import DraftPanel
from workbench.ui.events import notice
from workbench.ui.tasks import loading_progress


def against_box() -> gr.Textbox:
    """The box that names the model to compare with."""
    return text_box("Against", "a model, or base", "medium")


def scorer_for(
    panel: DraftPanel,
    draft: Draft,
    against: str | None,
    cancel: threading.Event,
    recipe: Recipe | None = None,
) -> Scorer:
    """A scorer with the draft's model and template. For a server, that is its reference."""
    template = panel.template_if_any(draft)
    setup = panel.services.setup(draft.model).overridden(template, None)
    maker = SequenceMaker(setup, recipe or Recipe(), draft.protocol)
    if not against:
        return Scorer(maker, None, cancel)
    if against == BASE:
        return Scorer(maker, BASE, cancel)
    return Scorer(maker, panel.services.setup(against), cancel)


def scoring_progress() -> str:
    """The status while weights load and a model runs."""
    return notice(f"Scoring{loading_progress()}")
