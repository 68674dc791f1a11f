"""The tokens stage's record."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from workbench.core.finding import Finding, Findings
from workbench.core.record import Record

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, repr=False)
class Tokens(Record):
    """A text's tokens, one list for each property.

    `spans` holds the index of the prompt span in which a token begins, and `lines`, `paths` and `items` what that span
    says. `straddling` lists the tokens that mix two origins, and `partial` those that hold part of a character.
    """

    text: str
    tokenizer: str
    ids: list[int]
    offsets: list[tuple[int, int]]
    assistant_mask: list[int]
    mask_method: str | None
    findings: list[Finding]
    context_length: int | None
    spellings: dict[int, str]
    special_ids: list[int]
    spans: list[int | None]
    lines: list[int | None]
    paths: list[str | None]
    items: list[str | None]
    messages: list[int | None]
    roles: list[str | None]
    straddling: list[int]
    partial: list[int]

    def token_bytes(self, index: int) -> bytes:
        return bytes.fromhex(self.spellings[self.ids[index]])

    @property
    def pieces(self) -> list[str]:
        """Each token's text. Bytes that are no whole character are written as `\\xf0`."""
        texts = texts_by_id(self)
        return [texts[token_id] for token_id in self.ids]

    @property
    def counts(self) -> dict[str, int]:
        """Tokens for each message, for `tools`, and for the `template`'s own text outside them."""
        owners = (
            f"messages[{message}]" if message is not None else item.partition("[")[0] if item else "template"
            for message, item in zip(self.messages, self.items, strict=True)
        )
        return dict(Counter(owners))

    def compare_mask(self, mask: Sequence[int] | Any) -> list[Finding]:
        """How a trainer's mask (zeros and ones) or `labels` (-100 where ignored) differs from `assistant_mask`."""
        from workbench.tokens.mask_comparison import compare_masks

        return Findings(compare_masks(mask, self))

    def to_dataframe(self) -> "DataFrame":
        import pandas as pd

        positions, special = pd.RangeIndex(len(self.ids), name="token"), set(self.special_ids)
        columns = {
            "id": self.ids,
            "text": self.pieces,
            "bytes": [self.token_bytes(index) for index in positions],
            "start": [start for start, _ in self.offsets],
            "end": [end for _, end in self.offsets],
            "special": [token_id in special for token_id in self.ids],
            "role": self.roles,
            "message": pd.array(self.messages, dtype="Int64"),
            "path": self.paths,
            "line": pd.array(self.lines, dtype="Int64"),
            "mask": self.assistant_mask,
            "straddles": positions.isin(self.straddling),
            "partial": positions.isin(self.partial),
        }
        return pd.DataFrame(columns, index=positions)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"Tokens({len(self.ids):,} tokens, {sum(self.assistant_mask):,} in the assistant mask)"


def texts_by_id(tokens: Tokens) -> dict[int, str]:
    return {key: bytes.fromhex(data).decode(errors="backslashreplace") for key, data in tokens.spellings.items()}
