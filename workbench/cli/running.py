"""From the flags of a command that may run a model, to its pipeline and its media limits."""

from argparse import Namespace

from workbench.cli.request_file import media_folder
from workbench.core.errors import WorkbenchError
from workbench.media.parts import MODALITIES
from workbench.media.policy import MediaPolicy
from workbench.tracing.pipeline import Pipeline


def lazy_pipeline(arguments: Namespace, model: str) -> Pipeline:
    """The model with the flags' settings. Its weights load only if it generates."""
    media = MediaPolicy(
        folder=media_folder(arguments),
        per_request=media_limits(arguments),
        embeddings=arguments.enable_embeddings,
    )
    return Pipeline(
        model,
        arguments.device,
        arguments.dtype,
        device_map=arguments.device_map,
        reuse_cache=False,  # A command has no later request.
        template=arguments.template,
        attention=arguments.attention,
        threads=arguments.threads,
        compile=arguments.compile,
        media=media,
        logits_processor_pattern=arguments.logits_processor_pattern,
        trust_remote_code=arguments.trust_remote_code,
        lazy=True,
    )


def media_limits(arguments: Namespace) -> dict[str, int]:
    """The number of items that `--media-limit` allows, by modality."""
    limits = {}
    for setting in arguments.media_limit:
        modality, _, number = setting.partition("=")
        if modality not in MODALITIES.values() or not number.isdecimal():
            raise WorkbenchError("--media-limit takes image=N, audio=N or video=N.")
        limits[modality] = int(number)
    return limits
