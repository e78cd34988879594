"""Makes files durable."""

import os
import pathlib


def sync(path: pathlib.Path) -> None:
    """Flushes a file or a directory to disk. A new name is durable only once its directory has been flushed."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
