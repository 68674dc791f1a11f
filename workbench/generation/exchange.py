"""One request on its way through the stages. Whatever fails, the earlier stages' records stay on the object."""

from dataclasses import replace
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding, Stage
from workbench.generation import feeding, grammars
from workbench.generation.constraints import Constraint
from workbench.generation.controls import Controls
from workbench.generation.decoding import Decoding, require_room
from workbench.generation.model import Model
from workbench.generation.previews import fed_items
from workbench.generation.record import Generation
from workbench.generation.sampling import bias
from workbench.generation.summary import Summary
from workbench.measuring.stopwatch import REMAINDER, Phase, Stopwatch
from workbench.media.loading import Loaded, media_record
from workbench.media.policy import MediaPolicy
from workbench.media.record import Media
from workbench.media.tracker import Tracker
from workbench.parsing.detection import format_for, thinking_of
from workbench.parsing.format import Format
from workbench.parsing.format_files import FormatLike
from workbench.parsing.record import Parse
from workbench.parsing.recording import RecordingParser
from workbench.protocol.request import ChatRequest
from workbench.templates.adaptation import MediaLayout
from workbench.templates.prompt import Prompt
from workbench.templates.rendering import Job
from workbench.templates.template import TemplateLike
from workbench.tokens import checks
from workbench.tokens.record import Tokens
from workbench.tokens.tokenizing import Tokenization


class Exchange:
    # These appear as their stages succeed.
    prompt: Prompt
    _feed: feeding.Feed
    format: Format

    def __init__(
        self,
        model: Model,
        request: ChatRequest,
        *,
        template: TemplateLike | None = None,
        format: FormatLike | None = None,
        policy: MediaPolicy | None = None,
        controls: Controls | None = None,
    ) -> None:
        self.model, self.request, self.controls = model, request, controls or Controls()
        self._policy, self._named_format = policy or MediaPolicy(), format
        self._template = model.template(template)  # A model without one is unusable, not a failed stage.
        self.watch = Stopwatch(model.device)
        self.stage: Stage = "media"
        self.findings: list[Finding] = []
        self.generations: list[Generation] = []
        self.parses: list[Parse] = []
        self.phases: list[Phase] = []
        self.cache_bytes = 0
        self.given_ids: list[int] | None = None  # Of a token-level request: fed as they are.
        self._loaded: list[Loaded] | None = None

    def prepare(self) -> None:
        """Everything that needs no weights."""
        layout = self._load_media()
        self.stage = "template"
        with self.watch.phase("waiting"):  # Probing a template is paid once.
            self.format, notes = format_for(self.request, self._template, self._named_format)
        with self.watch.phase("template"):
            self.prompt = Job(self.request, self._template, adapt=True, layout=layout).prompt()
        self.stage = "tokens"
        self._tokenize()
        require_room(self.model, len(self._feed.ids))
        self.findings += notes

    def _load_media(self) -> MediaLayout | None:
        tracker = Tracker(self.request.messages, self._policy)
        if not tracker.references:
            self._loaded = []
            return None
        with self.watch.phase("waiting"):
            feeding.require_modalities(
                self.model, {name: group[0].path for name, group in tracker.by_modality().items()}
            )
        with self.watch.phase("media loading"):
            self._loaded = self.model.loader.load(tracker, self._policy, self.request.cache_salt)
        spellings = self.model.placeholders
        frames = {each.item.path: len(each.data) for each in self._loaded if each.item.modality == "video"}
        return MediaLayout(tracker.placeholders({**spellings, "video": spellings.get("image", "")}), frames)

    def _tokenize(self) -> None:
        model, prompt = self.model, self.prompt
        if self.given_ids is not None:
            self._feed = feeding.Feed(self.given_ids, model.vocabulary.align(self.given_ids, prompt.text))
        elif self._loaded:
            with self.watch.phase("preprocessing"):
                slots = feeding.find_slots(model, prompt, self._loaded)
                self._feed = feeding.process(model, prompt.text, slots, self.request.mm_processor_kwargs or {})
        else:
            with self.watch.phase("tokenization"):
                self._feed = feeding.Feed(
                    *model.vocabulary.encode(prompt.text, add_special_tokens=prompt.add_special_tokens)
                )

    @property
    def prompt_length(self) -> int:
        return len(self._feed.ids)

    @property
    def media(self) -> Media | None:
        if self._loaded is None:
            return None
        media = media_record(self._loaded)
        if not hasattr(self, "_feed"):
            return media
        return replace(media, items=fed_items(self.model, self.prompt.text, self._feed, self._loaded))

    @property
    def tokens(self) -> Tokens | None:
        if not hasattr(self, "_feed"):
            return None
        return Tokenization(
            self.prompt.text, self._feed.ids, self._feed.offsets, self.model.vocabulary, self.prompt
        ).record()

    def generate(self) -> None:
        self.stage = "generation"
        self.watch.switch("waiting")
        with self.model.lock:
            self.model.weights  # noqa: B018 (loads them, off the request's clock)
            self.watch.switch("generate setup")
            decoding = Decoding(self.model, self._feed, self.request, self.controls, self.watch)
            thinking = thinking_of(self.prompt, self.request, self.format)
            self._constrain(decoding, thinking)
            options: dict[str, Any] = {
                "thinking": thinking,
                "tools": self.request.tools,
                "tokenizer": self.model.vocabulary,
            }
            try:
                decoding.run(lambda: RecordingParser(self.format, **options), self.request.cache_salt)
            except WorkbenchError:
                if any(choice.ids for choice in decoding.choices):
                    self._summarise(decoding)
                raise
            self._summarise(decoding)

    def _constrain(self, decoding: Decoding, thinking: bool | None) -> None:
        spec, vocabulary = self.format, self.model.vocabulary
        if grammar := grammars.grammar_of(self.request, spec, vocabulary.added_ids):
            may_think = self._template.capabilities.reasoning
            with self.watch.phase("grammar"):
                decoding.constraint = Constraint(
                    grammar, vocabulary, decoding.size, decoding.stop_ids, spec, thinking, may_think
                )
        elif self.request.tool_choice == "none" and self.request.tools:
            openers = [text for name, text in spec.markers.items() if spec.opens_call(name, spec.start)]
            banned = {vocabulary.added_ids[text]: -float("inf") for text in openers if text in vocabulary.added_ids}
            decoding.processors += [bias(banned)] if banned else []

    def _summarise(self, decoding: Decoding) -> None:
        self.watch.switch(REMAINDER)
        summary = Summary(decoding)
        self.phases, self.cache_bytes = summary.phases, decoding.cache_bytes
        for row, choice in enumerate(decoding.choices):
            assert choice.parser is not None
            self.parses.append(choice.parser.record())
            ends_whole = choice.ids and not self._loaded and not self.request.stop_strings
            drift = self._drift(choice.ids) if ends_whole else []
            self.generations.append(summary.generation(row, self.parses[-1], drift))

    def _drift(self, ids: list[int]) -> list[Finding]:
        """The end of the prompt is encoded too: a token may merge across the boundary."""
        vocabulary = self.model.vocabulary
        start = max((at for at, each in enumerate(self._feed.ids) if each in vocabulary.added), default=0)
        sampled = [*self._feed.ids[start:], *ids]
        data = b"".join(map(vocabulary.token_bytes, sampled))
        if not self.prompt.text.endswith(vocabulary.decode(self._feed.ids[start:])) or "\ufffd" in data.decode(
            errors="replace"
        ):
            return []
        found = checks.drift(
            sampled, vocabulary.encode(vocabulary.decode(sampled))[0], vocabulary, skip=len(sampled) - len(ids)
        )
        return [replace(finding, stage="generation") for finding in found]
