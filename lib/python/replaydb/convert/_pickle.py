"""Loads a pickle's arrays without the packages that made it, and without copying them into memory."""

from __future__ import annotations

import mmap
import pickle
import struct
from typing import IO, Any, ClassVar

from replaydb.errors import FormatError

RESAVE = "load it with that, and if it is an SB3 buffer, save it again with pickle.dump(buffer, file, protocol=5)"

_NUMPY_MODULES = (
    "numpy",
    "numpy.core.multiarray",
    "numpy._core.multiarray",
    "numpy.core.numeric",
    "numpy._core.numeric",
)
_NUMPY_NAMES = ("ndarray", "dtype", "_reconstruct", "_frombuffer", "scalar")


class Placeholder(dict[Any, Any]):
    """Takes the place of any object but an array. It has the replaced object's attributes and items."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def __call__(self, *arguments: Any) -> Placeholder:
        return Placeholder()

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            vars(self).update(state)

    def extend(self, items: Any) -> None:
        pass

    append = extend


class _Unpickler(pickle._Unpickler):
    """Derives from the unpickler in Python, since the one in C has no hook for the bytes of an array."""

    dispatch: ClassVar[dict[int, Any]] = dict(pickle._Unpickler.dispatch)
    read: Any
    append: Any
    _unframer: Any

    def __init__(self, file: IO[bytes], mapped: mmap.mmap | None) -> None:
        super().__init__(file)
        self._file = file
        self._mapped = mapped

    def find_class(self, module: str, name: str) -> Any:
        if module in _NUMPY_MODULES and name in _NUMPY_NAMES:
            return super().find_class(module, name)
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 writes bytes
            return lambda text, _: text.encode("latin1")
        if module.startswith("joblib"):
            raise FormatError(f"it was saved with joblib; {RESAVE}")
        return type(name, (Placeholder,), {"__module__": module})

    def _load_bytearray(self) -> None:
        (size,) = struct.unpack("<Q", self.read(8))
        if self._mapped is None or self._unframer.current_frame is not None:  # Only small arrays lie inside a frame.
            self.append(bytearray(self.read(size)))
            return
        start = self._file.tell()
        if start + size > len(self._mapped):
            raise EOFError("it ends in the middle of an array")
        self._file.seek(start + size)
        self.append(memoryview(self._mapped)[start : start + size])

    dispatch[pickle.BYTEARRAY8[0]] = _load_bytearray


def load_arrays(file: IO[bytes]) -> Any:
    return _Unpickler(file, None).load()


def load_mapped(file: IO[bytes]) -> tuple[Any, mmap.mmap]:
    """Loads a pickle through a memory map. Under protocol 5, large arrays are views of the returned map."""
    mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return _Unpickler(file, mapped).load(), mapped
