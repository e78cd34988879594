"""Decodes and encodes columns with a JPEG or PNG file in each row, which may be padded with zeros."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replaydb.convert._columns import Lazy
from replaydb.convert._job import Job, import_optional
from replaydb.convert._names import Name, show
from replaydb.errors import CorruptError

# A JPEG's first marker is an application's segment, a comment, or a table.
_MAGICS = {b"\xff\xd8\xff" + bytes([marker]): "JPEG" for marker in (*range(0xE0, 0xF0), 0xFE, 0xDB, 0xC4, 0xC0)}
_MAGICS[b"\x89PNG"] = "PNG"
_MIN_BYTES = 64


def decode(file: Any, *, applies_palette: bool = False) -> NDArray[Any]:
    """Decodes a picture from a path, or from a file's bytes."""
    with import_optional("PIL.Image").open(io.BytesIO(file) if isinstance(file, bytes) else file) as image:
        return np.asarray(image.convert() if applies_palette and image.mode == "P" else image)


def encode(pixels: NDArray[Any]) -> bytes:
    """Encodes a picture without loss: as PNG, or as TIFF if its pixels are floats."""
    image, file = (
        import_optional("PIL.Image").fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels),
        io.BytesIO(),
    )
    image.save(file, **({"format": "TIFF"} if pixels.dtype.kind == "f" else {"format": "PNG", "compress_level": 1}))
    return file.getvalue()


def has_image_files(column: Any) -> bool:
    """Whether a column of byte strings holds image files, judging by its first row."""
    if column.dtype.kind != "S" and (column.dtype.metadata or {}).get("vlen") is not bytes:
        return False
    return any(isinstance(file, bytes) and file[:4] in _MAGICS for file in column[0 : min(1, column.shape[0])])


def decoded(name: Name, column: Any, order: str, job: Job) -> Any:
    """Returns the column's decoded pictures, or the column itself if it holds no image files.

    A row may lack its picture only if the column has `lacks_rows`.
    """
    is_bytes = column.dtype.kind == "S" or (column.dtype.metadata or {}).get("vlen") in (bytes, np.dtype(np.uint8))
    is_padded = column.dtype == np.uint8 and len(column.shape) == 2 and column.shape[1] >= _MIN_BYTES
    if not (is_padded or (is_bytes and len(column.shape) == 1)) or not column.shape[0]:
        return column

    def refuse(row: int, problem: str) -> CorruptError:
        return CorruptError(f"{show(name)!r} holds JPEG or PNG files, but row {row} {problem}; --drop leaves it out")

    def picture(file: Any, row: int) -> NDArray[Any]:
        try:
            pixels = decode(bytes(file), applies_palette=True)
        except (OSError, TypeError, SyntaxError):
            raise refuse(row, "is not a complete picture") from None
        return pixels[..., ::-1] if order == "bgr" and pixels.shape[2:] == (3,) else pixels

    def read_pictures(start: int, stop: int) -> NDArray[Any]:
        pictures = np.empty((stop - start, *shape), dtype)
        for row, file in enumerate(column[start:stop], start):
            if file is None:
                continue
            if ((pixels := picture(file, row)).shape, pixels.dtype) != (first.shape, first.dtype):
                raise refuse(row, f"has the shape {pixels.shape}, and row {first_row} has {first.shape}")
            pictures[row - start] = pixels
        return pictures

    def read_bytes(start: int, stop: int) -> Any:
        values = column[start:stop]
        if np.isin(np.ascontiguousarray(values[:, :4]).view("S4"), list(_MAGICS)).any():
            raise refuse(0, "is not a picture")
        return values

    first_row = getattr(column, "first_present", 0)
    (file,) = column[first_row : first_row + 1]
    if not isinstance(file, bytes | np.ndarray) or (kind := _MAGICS.get(bytes(file[:4]))) is None:
        return Lazy(column.shape, column.dtype, read_bytes) if is_padded else column
    first = picture(file, first_row)
    shape, dtype = first.shape, first.dtype
    if getattr(column, "lacks_rows", False):
        shape, dtype = (), np.dtype(object, metadata={"vlen": first.dtype})
    other = "rgb" if order == "bgr" else "bgr"
    colours = (
        f", with the channels in {'OpenCV' if order == 'bgr' else 'Pillow'}'s order; --channel-order {other} swaps them"
    )
    job.note(f"decoded the {kind} files in {show(name)!r}{colours if first.shape[2:] == (3,) else ''}")
    return Lazy((column.shape[0], *shape), dtype, read_pictures, first.nbytes)
