"""For the adapters of trainers that tell a buffer too little about a call."""

import inspect
from collections.abc import Iterator
from types import FrameType


def frames(*functions: str) -> Iterator[FrameType]:
    """The running calls of functions with these names, innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name in functions:
            yield frame
        frame = frame.f_back
