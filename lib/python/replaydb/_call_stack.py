"""Inspects the call stack, for the adapters of trainers that tell a buffer too little about a call."""

import inspect
import weakref
from collections.abc import Iterator
from types import FrameType

# For each file or pickler that is being written, the paths of the stores that have put a save into it.
_saved_to: weakref.WeakKeyDictionary[object, set[str]] = weakref.WeakKeyDictionary()


def frames(*functions: str) -> Iterator[FrameType]:
    """The running calls of functions with these names, innermost first."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name in functions:
            yield frame
        frame = frame.f_back


def is_first_save(writer: object, store_path: str) -> bool:
    """Whether this is the store's first save into the file or pickler `writer`.

    Only the first save may replace what the file held before, or a second save would release the first.
    """
    paths = _saved_to.setdefault(writer, set())
    is_first = store_path not in paths
    paths.add(store_path)
    return is_first
