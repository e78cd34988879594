"""Writes a store's episodes as one Parquet file, with a row for each step and a column for each field."""

from __future__ import annotations

import contextlib
import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np

from replaydb.convert import _arrow
from replaydb.convert import _names as names
from replaydb.convert._job import Job, import_optional, staged
from replaydb.convert._names import Name, show
from replaydb.convert._parquet_columns import EXPORT_KEY
from replaydb.convert._pictures import is_picture
from replaydb.convert._selection import Rows, Selection
from replaydb.errors import SchemaError


def run(selection: Selection, file: Path, job: Job) -> dict[str, Any]:
    arrow, stored = (
        import_optional("pyarrow"),
        {names.dotted(name): source for name, source in selection.stored.items()},
    )
    for source in stored.values():
        if selection.fields[source].dtype.kind == "c":
            raise SchemaError(f"cannot export {show(source)!r}: Parquet has no complex numbers; use --drop")
    roots = {name[0] for name in selection.stored}
    episode = next(key for count in itertools.count() if (key := "episode" + "_" * count) not in roots)
    pictures = [source for source in stored.values() if _is_colour_picture(selection, source)]
    if pictures:
        job.note(f"each value of {names.listing(pictures)} is a PNG file")
    export_info = json.dumps(
        {"episode": episode, "fields": _declarations(selection), "metadata": selection.store.metadata}
    )
    with staged(file, "file") as path, contextlib.ExitStack() as stack:
        writer = None
        for rows in selection.blocks(stored.values()):
            files: dict[bytes, bytes] = {}
            columns = {
                key: _column(rows, source, files if source in pictures else None) for key, source in stored.items()
            }
            table = arrow.table({episode: rows.episodes, **columns}, metadata={EXPORT_KEY: export_info})
            if writer is None:
                writer = stack.enter_context(import_optional("pyarrow.parquet").ParquetWriter(path, table.schema))
            writer.write_table(table)
            job.progress.advance(len(rows))
    return selection.result("parquet", file.name, file, job)


def _is_colour_picture(selection: Selection, source: Name) -> bool:
    """Whether to write the field as PNG files. In a list of numbers, Parquet would take four bytes for each value."""
    shape, dtype = selection.example[source].shape[1:], selection.example[source].dtype
    return not selection.is_ragged(source) and dtype == np.uint8 and shape[2:] == (3,) and is_picture(shape, dtype)


def _column(rows: Rows, source: Name, files: dict[bytes, bytes] | None) -> Any:
    """`files` has the block's PNG files so far, if the field is a picture."""
    values, present = rows.values[source], rows.present.get(source)
    if files is not None:
        return _arrow.picture_files(values, present, files)
    return _arrow.nested_lists(values, lengths=rows.lengths.get(source), present=present, is_fixed=True)


def _declarations(selection: Selection) -> dict[str, dict[str, Any]]:
    """The declarations that an import could not infer from the names and values."""
    exported = {names.dotted(source): names.dotted(name) for name, source in selection.stored.items()}
    declared: dict[str, dict[str, Any]] = {}
    for name, source in selection.stored.items():
        field = selection.fields[source]
        options: dict[str, Any] = {
            "role": field.role,
            "next_of": exported.get(field.next_of or ""),
            "inexact": field.inexact,
            "optional": field.optional,
        }
        if selection.is_ragged(source):
            options |= {"shape": [None, *selection.example[source].shape[2:]], "dtype": field.dtype.name}
        if options := {option: value for option, value in options.items() if value}:
            declared[names.dotted(name)] = options
    return declared
