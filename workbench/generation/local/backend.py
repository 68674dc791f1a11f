"""The `Backend` of a local model. Importing this loads no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from workbench.generation.backend import BackendReport, GenerationParams, ModelInputs, Receiver
from workbench.generation.local.weights import LocalModel
from workbench.measuring.stopwatch import WAITING, Clock

MOST_THREADS = 1024  # A process that asks for more than the system gives is killed.


@dataclass(frozen=True)
class LocalBackend:
    """A local model, with the settings that its owner chooses and a request can't."""

    model: LocalModel
    reuse_cache: bool = True
    processor_pattern: str | None = None
    """Which logits processors a request may name."""
    generate_arguments: Mapping[str, object] = field(default_factory=dict)
    """Further keyword arguments for `model.generate`."""
    threads: int | None = None
    """The CPU threads of each run. None leaves torch's number."""
    compile: bool | None = None
    """Whether to compile the decoding step. None leaves it to the model's generation config."""

    @property
    def clock(self) -> Clock:
        return self.model.device

    def generate(
        self, inputs: ModelInputs, params: GenerationParams, receiver: Receiver
    ) -> BackendReport:
        receiver.stopwatch.switch(WAITING)
        from workbench.generation.local.decode import Decoder
        from workbench.generation.local.speed_settings import compile_arguments, using_threads

        arguments = {**self.generate_arguments, **compile_arguments(self.compile)}
        backend = replace(self, generate_arguments=arguments)
        with self.model.running(), using_threads(self.threads):
            receiver.stopwatch.switch("generate setup")
            return Decoder(backend, inputs, params, receiver).run()
