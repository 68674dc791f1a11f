"""`workbench doctor`: tell whether a deployment is right."""

from argparse import Namespace

from workbench.cli.connection import options_of
from workbench.cli.output import INTERRUPTED, emit
from workbench.generation.model_cache import load_assets
from workbench.probing.doctor import doctor


def run(arguments: Namespace) -> int:
    reference = None
    if arguments.model:
        reference = load_assets(arguments.model, trust_remote_code=arguments.trust_remote_code)
    checkup = doctor(
        arguments.url,
        reference,
        served_name=arguments.served_name,
        only=arguments.only or None,
        budget=arguments.budget,
        **options_of(arguments),
    )
    code = emit(checkup, arguments)
    return code if checkup.complete else INTERRUPTED
