"""The dotted names of nested fields."""

import re
from typing import Any


def nested_name(parent: str | None, key: str) -> str:
    """A dot or backslash within a key takes a backslash."""
    key = key.replace("\\", "\\\\").replace(".", "\\.")
    return key if parent is None else f"{parent}.{key}"


def split_name(name: str) -> tuple[str, ...]:
    return tuple(re.sub(r"\\(.)", r"\1", key) for key in re.findall(r"(?:\\.|[^.\\])+", name))


class ByName(dict[str, Any]):
    """A dict by dotted names in which a lookup may leave the backslashes out, as the calls that take names allow."""

    def __missing__(self, name: str) -> Any:
        for key in self:
            if ".".join(split_name(key)) == name:
                return self[key]
        raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        absent = object()
        return self.get(name, absent) is not absent

    def get(self, name: Any, default: Any = None, /) -> Any:
        try:
            return self[name]
        except KeyError:
            return default
