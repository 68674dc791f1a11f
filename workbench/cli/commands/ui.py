"""`workbench ui`: open the app, with an OpenAI-compatible endpoint on its port."""

import os
import re
from argparse import Namespace

from workbench.cli.connection import options_of
from workbench.cli.running import media_limits
from workbench.core.errors import WorkbenchError
from workbench.generation.remote.options import ConnectionOptions
from workbench.media.policy import MediaPolicy
from workbench.parsing.formats.load import load_format
from workbench.server.settings import KEY_VARIABLE, Settings
from workbench.templates.template import Template
from workbench.tokens.load import check_model
from workbench.tracing.trace import Trace


def run(arguments: Namespace) -> int:
    settings = _settings(arguments)
    _try_out(settings)
    trace = None
    if arguments.trace:
        trace = Trace.load(arguments.trace)

    # Gradio takes seconds to import, so mistakes are reported first.
    from workbench.ui.launch import launch

    launch(
        settings,
        arguments.port,
        trace=trace,
        parser_only=arguments.parser_only,
        browser=not arguments.no_browser,
    )
    return 0


def _settings(arguments: Namespace) -> Settings:
    media = MediaPolicy(
        trusted=False,
        folder=arguments.media_folder,
        domains=arguments.media_domain,
        per_request=media_limits(arguments),
        embeddings=arguments.enable_embeddings,
    )
    return Settings(
        host=arguments.host,
        key=os.environ.get(KEY_VARIABLE) or None,
        model=arguments.model,
        other_models=arguments.allow_model,
        template=arguments.template,
        format=arguments.format,
        upstream=arguments.upstream,
        is_passive=arguments.passive,
        connection=ConnectionOptions.of(**options_of(arguments)),
        device=arguments.device,
        device_map=arguments.device_map,
        dtype=arguments.dtype,
        attention=arguments.attention,
        threads=arguments.threads,
        compile=arguments.compile,
        trust_remote_code=arguments.trust_remote_code,
        media=media,
        processor_pattern=arguments.logits_processor_pattern,
    )


def _try_out(settings: Settings) -> None:
    """Raise for the mistakes that would otherwise show only at the first request."""
    try:
        re.compile(settings.processor_pattern or "")
    except re.error as error:
        message = f"--logits-processor-pattern is not a regular expression: {error}."
        raise WorkbenchError(message) from error
    settings.connection.certificates()
    if settings.template:
        Template.load(settings.template)
    if settings.format:
        load_format(settings.format)
    if settings.model:
        check_model(settings.model)
