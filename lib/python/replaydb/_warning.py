"""Issues the warnings of the core and of this package."""

import inspect
import warnings


def warn_caller(text: str) -> None:
    """Issues a RuntimeWarning that points at the line that called into the package."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "replaydb":
        frame, level = frame.f_back, level + 1
    warnings.warn(text, RuntimeWarning, stacklevel=level)
