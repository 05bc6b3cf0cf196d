"""What the program prints as notes and warnings, for a Python user."""

import logging
import sys
import warnings

WARNING_PREFIX = "warning: "
NO_GPU_PREFIX = "building for the CPU, because "

said_of_no_gpu: set[str] = set()


class CastironWarning(UserWarning):
    """The model or the request is taken otherwise than you may expect."""


class NoGpuWarning(CastironWarning):
    """A GPU was allowed, but none is usable, so the CPU does the work."""


def warn(message: str, category: type[CastironWarning] = CastironWarning) -> None:
    """Names the line of the user's own code."""
    level, frame = 1, sys._getframe()
    # The code that PyTorch generates has no module.
    while frame.f_back and frame.f_globals.get("__name__", "torch").partition(".")[0] in (
        __package__,
        "torch",
    ):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


def warn_of_no_gpu(message: str) -> None:
    """Gives each reason once in a process."""
    if message not in said_of_no_gpu:
        warn(f'{message}; give device="cpu" to silence this warning', NoGpuWarning)
        said_of_no_gpu.add(message)


def pass_on_note(note: str) -> None:
    """Logs a note from the compiler, and warns if it is a warning."""
    logging.getLogger("castiron").info(note)
    if note.startswith(WARNING_PREFIX):
        warn(note.removeprefix(WARNING_PREFIX))
    elif note.startswith(NO_GPU_PREFIX):
        warn_of_no_gpu(note)
