"""What a server can tell. Each `source` says in words how it was learnt."""

from dataclasses import dataclass, field, replace

from workbench.generation.backend import Alternative


@dataclass(frozen=True, kw_only=True)
class ServerPrompt:
    """The prompt that a server makes of a request. What it can't tell is None."""

    text: str | None = None
    text_source: str | None = None
    ids: list[int] | None = None
    ids_source: str | None = None
    is_decoded: bool = False
    """Whether the text was made from the ids, so that it has the tokens added to the template's."""

    def filled_from(self, other: "ServerPrompt") -> "ServerPrompt":
        """This prompt, with the other's text or ids where it has none."""
        with_text = self if self.text is not None else other
        with_ids = self if self.ids is not None else other
        return ServerPrompt(
            text=with_text.text,
            text_source=with_text.text_source,
            ids=with_ids.ids,
            ids_source=with_ids.ids_source,
            is_decoded=with_text.is_decoded,
        )


@dataclass(frozen=True, kw_only=True)
class ServerTemplate:
    """The Jinja template with which a server renders, and the special tokens that it gives it."""

    text: str
    special_tokens: dict[str, str]
    source: str


@dataclass(frozen=True, slots=True)
class RawToken:
    """One token that a model wrote. `spelling` may hold only part of a character."""

    time_ms: float
    id: int | None = None
    spelling: bytes | None = None
    logprob: float | None = None
    alternatives: list[Alternative] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ModelOutput:
    """What a model wrote for one choice, before the server's parsers.

    `text` has neither the stop token nor the stop string. `tokens` and `ids` have both, and
    `pieces` holds each token's part of `text`.
    """

    text: str
    tokens: list[RawToken]
    pieces: list[str]
    ids: list[int] | None
    """None unless all are known. A stream may leave out the stop token's."""
    stop_token: str | None
    """The text of the token that ended it, if the server lists that. It may be empty."""
    source: str

    @property
    def token_texts(self) -> list[str]:
        """The pieces, with the stop token's text in the last."""
        return [*self.pieces[:-1], self.pieces[-1] + (self.stop_token or "")]

    def with_pieces(self, pieces: list[str]) -> "ModelOutput":
        """The output with other pieces, of which what lies past its text is cut off."""
        kept = []
        room = len(self.text)
        for piece in pieces:
            kept.append(piece[:room])
            room -= len(kept[-1])
        return replace(self, pieces=kept)
