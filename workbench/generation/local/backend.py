"""The `Backend` of a local model. Importing this loads no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from workbench.generation.backend import BackendReport, GenerationParams, ModelInputs, Receiver
from workbench.generation.local.weights import LocalModel
from workbench.measuring.stopwatch import WAITING, Clock


@dataclass(frozen=True)
class LocalBackend:
    """A local model, with the settings that its owner chooses and a request can't."""

    model: LocalModel
    reuse_cache: bool = True
    processor_pattern: str | None = None
    """Which logits processors a request may name."""
    generate_arguments: Mapping[str, object] = field(default_factory=dict)
    """Further keyword arguments for `model.generate`."""

    @property
    def clock(self) -> Clock:
        return self.model.device

    def generate(
        self, inputs: ModelInputs, params: GenerationParams, receiver: Receiver
    ) -> BackendReport:
        receiver.stopwatch.switch(WAITING)
        from workbench.generation.local.decode import Decoder

        with self.model.lock:
            self.model.load()
            receiver.stopwatch.switch("generate setup")
            return Decoder(self, inputs, params, receiver).run()
