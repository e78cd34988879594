"""The dotted names of nested fields."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def nested_name(parent: str | None, key: str) -> str:
    """A dot or backslash within a key takes a backslash."""
    key = key.replace("\\", "\\\\").replace(".", "\\.")
    return key if parent is None else f"{parent}.{key}"


def join_name(keys: Iterable[str]) -> str:
    return ".".join(nested_name(None, key) for key in keys)


def entry_of(by_name: Mapping[str, Any], keys: Sequence[str]) -> Any:
    """Looks a field up in a dict such as `batch.present`, whose keys escape a dot only where they must."""
    return by_name.get(join_name(keys), by_name.get(".".join(keys)))


def split_name(name: str) -> tuple[str, ...]:
    return tuple(re.sub(r"\\(.)", r"\1", key) for key in re.findall(r"(?:\\.|[^.\\])+", name))
