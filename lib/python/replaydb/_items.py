"""Splits a batch into the items of a map-style dataset for PyTorch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from replaydb._batch import Batch, is_text
from replaydb._names import entry_of
from replaydb.errors import SchemaError


def split_into_items(batch: Batch) -> list[dict[str, Any]]:
    """An item does not depend on the others in its batch, so a value of variable length loses the batch's padding.

    Beside the fields, an item has those of the batch's `padded`, `present`, `lengths` and `discount` that apply.
    """
    attributes = {name: value for name in ("padded", "present", "lengths") if (value := getattr(batch, name))}
    if batch.discount is not None:
        attributes["discount"] = batch.discount
    if clashes := sorted(attributes.keys() & batch.keys()):
        raise SchemaError(f"an item has its own {clashes[0]!r}, so leave the field of that name out of `fields`")
    return list(_split({**batch, **attributes}, len(batch.ids), batch.lengths, ()))


def _split(value: Any, count: int, lengths: Mapping[str, Any], path: tuple[str, ...]) -> Any:
    if isinstance(value, Mapping):
        columns: list[Sequence[Any]] = [_split(each, count, lengths, (*path, key)) for key, each in value.items()]
        return [dict(zip(value, row, strict=True)) for row in (zip(*columns, strict=True) if value else [()] * count)]
    if is_text(value):
        return value.tolist()
    rows = torch.from_numpy(value).unbind()
    if not lengths or (own := entry_of(lengths, path)) is None:
        return rows
    longest = np.max(own, axis=tuple(range(1, own.ndim)), initial=0).tolist()
    return [row.narrow(own.ndim - 1, 0, length) for row, length in zip(rows, longest, strict=True)]
