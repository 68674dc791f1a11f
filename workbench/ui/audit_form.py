"""The Audit tab's options: how the trainer uses the rows, and how the dataset names them."""

from dataclasses import dataclass
from typing import get_args

import gradio as gr

from workbench.auditing.columns import parse_columns
from workbench.auditing.example import Packing
from workbench.auditing.repairs import DOUBLE_ENCODING, NULL_PADDING
from workbench.core.errors import WorkbenchError
from workbench.core.files import parse_integers
from workbench.ui.controls import check_box, drop_down, text_box, toolbar
from workbench.ui.events import Action
from workbench.ui.frame import Frame

_MODES = [
    ("by the row's form", ""),
    ("whole sequence", "whole"),
    ("completion only", "completion"),
    ("assistant only", "assistant"),
]
_PACKINGS = [("none", ""), *((name, name) for name in get_args(Packing))]


@dataclass(frozen=True, kw_only=True)
class AuditOptions:
    """Arguments of `wb.audit`, each None unless it is set."""

    mode: str | None = None
    packing: str | None = None
    columns: dict[str, str] | None = None
    id_column: str | None = None
    split: str | None = None
    subset: str | None = None
    repair: list[str] | None = None


class AuditForm:
    """A row of controls, and two more at the end of the row in which the dataset is chosen."""

    def __init__(self, frame: Frame, dataset_row: gr.Row) -> None:
        keep = frame.field
        with dataset_row:
            self._split = keep("split", text_box("Split", "", "narrow", "local-only"))
            self._subset = keep("subset", text_box("Subset", "", "narrow", "local-only"))
        with toolbar():
            self._mode = keep("audit_mode", drop_down("Train on", _MODES, "", "labelled"))
            self._length = keep("max_length", text_box("Max length", "no limit", "narrow"))
            self._packing = keep("packing", drop_down("Packing", _PACKINGS, "", "labelled"))
            self._columns = keep("columns", text_box("Columns", "user=query, …", "medium"))
            self._id_column = keep("id_column", text_box("Id column", "id", "narrow"))
            self._repairs = {
                NULL_PADDING: keep("repair_padding", check_box("Remove null padding")),
                DOUBLE_ENCODING: keep("repair_encoding", check_box("Decode arguments")),
            }
        self.fields = [
            *(self._mode, self._length, self._packing, *self._repairs.values()),
            *(self._columns, self._id_column, self._split, self._subset),
        ]

    def options(self, action: Action) -> AuditOptions:
        pairs = [pair for pair in action[self._columns].split(",") if pair.strip()]
        return AuditOptions(
            mode=action[self._mode] or None,
            packing=action[self._packing] or None,
            columns=parse_columns(pairs) or None,
            id_column=action[self._id_column].strip() or None,
            split=action[self._split].strip() or None,
            subset=action[self._subset].strip() or None,
            repair=[code for code, box in self._repairs.items() if action[box]] or None,
        )

    def max_length(self, action: Action) -> int | None:
        text = action[self._length].replace(",", "")  # 4,096 is one number.
        numbers = parse_integers(text, "Max length")
        if not numbers:
            return None
        if len(numbers) > 1 or numbers[0] < 1:
            raise WorkbenchError("Max length should be one whole number, such as 4096.")
        return numbers[0]
