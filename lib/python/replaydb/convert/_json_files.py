"""Reads JSON metadata, which people edit by hand. An error names the file and the line."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from replaydb.convert._job import existing
from replaydb.errors import CorruptError

_KINDS = {int: "a whole number", float: "a number", str: "a text", dict: "an object", list: "a list"}


@dataclass
class Record:
    """An object of a file, or a row of a table."""

    values: dict[str, Any]
    place: str  # the file, and the line or row if it has many records
    text: str = ""  # If the file is one record, its text serves to find a key's line.
    start: int = 0

    def get(self, key: str, kind: type) -> Any:
        """Returns the value, which must be of `kind`. 1000.0 counts as whole, since spreadsheets write numbers so."""
        value = self.values.get(key)
        if isinstance(value, float) and value.is_integer() and kind in (int, float):
            value = int(value)
        if not isinstance(value, (int, float) if kind is float else kind) or isinstance(value, bool):
            raise self.error(
                key, f"must be {_KINDS[kind]}, but is {repr(value)[:80]}" if key in self.values else "is missing"
            )
        return value

    def member(self, key: str) -> Record:
        return Record(self.get(key, dict), self.place, self.text, self._position(key))

    def error(self, key: str, problem: str) -> CorruptError:
        line = f", line {self.text.count(chr(10), 0, self._position(key)) + 1}" if self.text else ""
        return CorruptError(f"{self.place}{line}: {key!r} {problem}")

    def _position(self, key: str) -> int:
        found = re.compile(rf'"{re.escape(key)}"\s*:').search(self.text, self.start) if key in self.values else None
        return found.start() if found else self.start


def read_object(path: Path) -> Record:
    with _opened(path) as file:
        text = file.read()
    return Record(_parsed(text, path, 1), str(path), text)


def read_lines(path: Path) -> Iterator[Record]:
    with _opened(path) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                yield Record(_parsed(line.rstrip(), path, number), f"{path}, line {number}")


def _opened(path: Path) -> IO[str]:
    with existing(path).open("rb") as file:
        return path.open(encoding=json.detect_encoding(file.read(4)), errors="surrogateescape")


def _parsed(text: str, path: Path, first_line: int) -> dict[str, Any]:
    def error(position: int, problem: str) -> CorruptError:
        return CorruptError(f"{path}, line {first_line + text.count(chr(10), 0, position)}: {problem}")

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values = dict(pairs)
        if key := next((key for key, value in pairs if values[key] is not value and values[key] != value), None):
            raise error(max(0, text.rfind(f'"{key}"')), f"{key!r} is given twice, with different values")
        return values

    if undecoded := re.search("[\udc80-\udcff]", text):
        raise error(undecoded.start(), "this is not UTF-8 text; save the file as UTF-8")
    try:
        value = json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as failure:
        raise error(
            failure.pos, f"it is damaged or incomplete JSON ({failure.msg}, at column {failure.colno})"
        ) from None
    if not isinstance(value, dict):
        raise error(0, "expected an object in braces")
    return value
