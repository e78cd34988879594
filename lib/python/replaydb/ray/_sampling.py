"""Draws from all shards as from one store."""

from __future__ import annotations

from typing import Any

from replaydb import _core
from replaydb.ray._priorities import PriorityUpdates
from replaydb.ray._shard import PIECE_BYTES
from replaydb.ray._shards import Shards

_MAX_PIECES = 50  # Past this count, Ray's object store is faster.


def refuse_local_options(options: dict[str, Any]) -> None:
    """Raises for the options of a draw that only a local store has."""
    for name, is_given, remedy in (
        ("resize", options.get("resize"), "declare the field with Field(resize=...)"),
        ("last", options.get("last") is not None, "give the store that capacity"),
        ("replace=False", not options.get("replace", True), "leave it out"),
    ):
        if is_given:
            raise ValueError(f"a sharded store does not draw with {name}; {remedy}, or use a local store")


def fetch(
    draw: _core.ShardedDraw, shards: Shards, priorities: PriorityUpdates, partial: bool, sizes: dict[int, int]
) -> None:
    """Sends the draw's requests until it has its rows. Queued priorities travel along, and are applied first.

    `sizes` has the bytes of each shard's last reply to such a draw, and is updated here.
    """
    while requests := draw.draw_requests():
        wanted = {index: sizes.get(index, 0) * 5 // 4 // PIECE_BYTES + 1 for index in requests}
        pieces = {index: count if count <= _MAX_PIECES else 1 for index, count in wanted.items()}
        with priorities.piggyback(all_shards=len(requests) == len(shards.indices)) as updates:
            arguments = {index: (request, updates.get(index), pieces[index]) for index, request in requests.items()}
            results = shards.each("draw", arguments, partial=partial, returns=pieces)
        if not results and len(shards.unreachable()) == len(shards.indices):
            raise shards.missing(shards.indices)
        replies = {index: b"".join(result) if pieces[index] > 1 else result for index, result in results.items()}
        sizes.update((index, len(reply)) for index, reply in replies.items())
        draw.take(replies)
    largest, behind = draw.largest_priority_and_stale_shards()
    shards.notify(behind, "raise_largest_priority", largest)
