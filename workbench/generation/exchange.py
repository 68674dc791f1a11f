"""One request on its way through the stages. Whatever fails, the earlier stages' records stay on the object."""

from dataclasses import replace
from functools import partial

from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding, Stage
from workbench.generation import feeding, grammars
from workbench.generation.constraints import Constraint
from workbench.generation.controls import Controls
from workbench.generation.decoding import Decoding, require_room
from workbench.generation.generate import Generation
from workbench.generation.model import Model
from workbench.generation.previews import fed_items
from workbench.generation.sampling import bias
from workbench.generation.summary import Summary
from workbench.measuring.stopwatch import REMAINDER, Phase, Stopwatch
from workbench.media.load import LoadedItem, Media, media_record
from workbench.media.policy import MediaPolicy
from workbench.media.tracker import Tracker
from workbench.parsing.formats.detect import format_for, thinking_of
from workbench.parsing.formats.load import FormatLike
from workbench.parsing.formats.spec import Format
from workbench.parsing.recorder import Parse, RecordingParser
from workbench.protocol.request import ChatRequest
from workbench.templates.adapt import MediaLayout
from workbench.templates.render import Prompt, PromptBuilder
from workbench.templates.template import TemplateLike
from workbench.tokens import checks
from workbench.tokens.tokenize import Tokenization, Tokens
from workbench.tokens.vocabulary import Vocabulary


class Exchange:
    _format: Format  # Known once the template stage has begun.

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
        self._template = model.template(
            template
        )  # A model without one is unusable, not a failed stage.
        self.watch = Stopwatch(model.device)
        self.stage: Stage = "media"
        self.findings: list[Finding] = []
        self.generations: list[Generation] = []
        self.parses: list[Parse] = []
        self.phases: list[Phase] = []
        self.cache_bytes = 0
        self.given_ids: list[int] | None = None  # Of a token-level request: fed as they are.
        self.prompt: Prompt | None = None
        self._loaded: list[LoadedItem] | None = None
        self._feed: feeding.Feed | None = None

    def prepare(self) -> None:
        """Everything that needs no weights."""
        layout = self._load_media()
        self.stage = "template"
        with self.watch.phase("waiting"):  # Probing a template is paid once.
            self._format, notes = format_for(self.request, self._template, self._named_format)
        with self.watch.phase("template"):
            self.prompt = PromptBuilder(
                self.request, self._template, adapt=True, layout=layout
            ).prompt()
        self.stage = "tokens"
        self._feed = self._tokenize(self.prompt)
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
        frames = {
            each.item.path: len(each.data) for each in self._loaded if each.item.modality == "video"
        }
        return MediaLayout(
            tracker.placeholders({**spellings, "video": spellings.get("image", "")}), frames
        )

    def _tokenize(self, prompt: Prompt) -> feeding.Feed:
        model, vocabulary = self.model, self.model.vocabulary
        if self.given_ids is not None:
            return feeding.Feed(self.given_ids, vocabulary.align(self.given_ids, prompt.text))
        if self._loaded:
            with self.watch.phase("preprocessing"):
                slots = feeding.find_slots(model, prompt, self._loaded)
                return feeding.process(
                    model, prompt.text, slots, self.request.mm_processor_kwargs or {}
                )
        with self.watch.phase("tokenization"):
            return feeding.Feed(
                *vocabulary.encode(prompt.text, add_special_tokens=prompt.add_special_tokens)
            )

    @property
    def prompt_ids(self) -> list[int]:
        return self._feed.ids if self._feed else []

    @property
    def media(self) -> Media | None:
        if self._loaded is None:
            return None
        media = media_record(self._loaded)
        if self.prompt is None or self._feed is None:
            return media
        return replace(
            media, items=fed_items(self.model, self.prompt.text, self._feed, self._loaded)
        )

    @property
    def tokens(self) -> Tokens | None:
        prompt, feed, vocabulary = self.prompt, self._feed, self.model.vocabulary
        if prompt is None or feed is None:
            return None
        return Tokenization(
            prompt.text, feed.ids, feed.offsets, vocabulary, prompt, is_expanded=True
        ).record()

    def generate(self) -> None:
        prompt, feed, request = self.prompt, self._feed, self.request
        assert prompt is not None and feed is not None, "prepare() comes first"
        self.stage = "generation"
        self.watch.switch("waiting")
        with self.model.lock:
            self.model.weights  # noqa: B018 (loads them, off the request's clock)
            self.watch.switch("generate setup")
            decoding = Decoding(self.model, feed, request, self.controls, self.watch)
            thinking = thinking_of(prompt, request, self._format)
            self._constrain(decoding, thinking)
            parser = partial(
                RecordingParser,
                self._format,
                thinking=thinking,
                tools=request.tools,
                tokenizer=self.model.vocabulary,
            )
            try:
                decoding.run(parser, request.cache_salt)
            except WorkbenchError:
                if any(choice.ids for choice in decoding.choices):
                    self._summarise(decoding, prompt)
                raise
            self._summarise(decoding, prompt)

    def _constrain(self, decoding: Decoding, thinking: bool | None) -> None:
        spec, vocabulary = self._format, self.model.vocabulary
        if grammar := grammars.grammar_of(self.request, spec, vocabulary.added_ids):
            may_think = self._template.capabilities.reasoning
            with self.watch.phase("grammar"):
                decoding.constraint = Constraint(
                    grammar, vocabulary, decoding.size, decoding.stop_ids, spec, thinking, may_think
                )
        elif self.request.tool_choice == "none" and self.request.tools:
            openers = [
                text for name, text in spec.markers.items() if spec.opens_call(name, spec.start)
            ]
            banned = {
                vocabulary.added_ids[text]: -float("inf")
                for text in openers
                if text in vocabulary.added_ids
            }
            decoding.processors += [bias(banned)] if banned else []

    def _summarise(self, decoding: Decoding, prompt: Prompt) -> None:
        self.watch.switch(REMAINDER)
        summary = Summary(decoding)
        self.phases, self.cache_bytes = summary.phases, decoding.cache_bytes
        for row, choice in enumerate(decoding.choices):
            self.parses.append(choice.parser.record())
            ends_whole = choice.ids and not self._loaded and not self.request.stop_strings
            drift = (
                _drift(self.model.vocabulary, prompt.text, decoding.feed.ids, choice.ids)
                if ends_whole
                else []
            )
            self.generations.append(summary.generation(row, self.parses[-1], drift))


def _drift(
    vocabulary: Vocabulary, prompt_text: str, prompt_ids: list[int], ids: list[int]
) -> list[Finding]:
    """The end of the prompt is encoded too: a token may merge across the boundary."""
    start = max((at for at, each in enumerate(prompt_ids) if each in vocabulary.added), default=0)
    tail = prompt_ids[start:]
    sampled = [*tail, *ids]
    if not prompt_text.endswith(vocabulary.decode(tail)) or "\ufffd" in vocabulary.text_of(sampled):
        return []
    again, _ = vocabulary.encode(vocabulary.decode(sampled))
    return [
        replace(each, stage="generation")
        for each in checks.drift(sampled, again, vocabulary, skip=len(tail))
    ]
