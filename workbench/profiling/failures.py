"""Whatever a run raises, as an error that a finding can carry."""

from workbench.core.errors import ModelError, OutOfMemory, WorkbenchError
from workbench.generation.local.devices import is_out_of_memory

_LONGEST_REASON = 300


def as_failure(error: Exception) -> WorkbenchError:
    """The error in words for the user. A setting can make torch raise nearly anything."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, OutOfMemory):
        if isinstance(cause, Exception) and is_out_of_memory(cause):
            # With no cause, whose traceback would keep the tensors alive.
            return OutOfMemory(
                "The device ran out of memory. Free some, shorten the request, or load the model "
                "in a smaller dtype."
            )
        cause = cause.__cause__
    if isinstance(error, WorkbenchError):
        return error
    reason = str(error)[:_LONGEST_REASON]
    failure = ModelError(f"The run failed with {type(error).__name__}: {reason}")
    failure.__cause__ = error
    return failure
