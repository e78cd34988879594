"""The errors. Each also derives from the built-in that a Python user would catch."""

import builtins


class Error(Exception):
    """The base of every replaydb error."""


class NotFoundError(Error, FileNotFoundError):
    """No such store, checkpoint or id."""


class ExistsError(Error, FileExistsError):
    """A store is already there, or steps that the call would replace or mix with."""


class SchemaError(Error, ValueError):
    """A step or a setting differs from what the store holds."""


class EmptyError(Error):
    """Nothing can be sampled."""


class BusyError(Error):
    """Another process is in the way."""


class ReadOnlyError(Error):
    """The handle or the directory cannot be written."""


class CorruptError(Error):
    """Stored bytes are damaged."""


class FormatError(Error):
    """The path holds something else, or a store of a newer format."""


class TimeoutError(Error, builtins.TimeoutError):
    """`wait` or the limiter ran out of time."""


class IoError(Error, OSError):
    """The operating system refused a read, a write or a lock."""


class DiskFullError(IoError):
    """The disk or quota is full. Committed steps are intact, and writing resumes when there is room."""
