"""Draws from all shards as from one store."""

from __future__ import annotations

from replaydb import _core
from replaydb.ray._priorities import PriorityQueue
from replaydb.ray._shard import PIECE_BYTES
from replaydb.ray._shards import Shards

_MOST_PIECES = 50  # past this, Ray's object store is the faster way


def fetch(
    draw: _core.ShardedDraw, shards: Shards, priorities: PriorityQueue, partial: bool, sizes: dict[int, int]
) -> None:
    """Carries the draw's messages until it has its rows. Waiting priorities go along, and are applied first.

    `sizes` has the bytes of each shard's last answer to such a draw, and gets those of this one.
    """
    while orders := draw.orders():
        wanted = {index: sizes.get(index, 0) * 5 // 4 // PIECE_BYTES + 1 for index in orders}
        pieces = {index: count if count <= _MOST_PIECES else 1 for index, count in wanted.items()}
        with priorities.taken(all_shards=len(orders) == len(shards.indices)) as updates:
            asked = {index: (order, updates.get(index), pieces[index]) for index, order in orders.items()}
            replies = shards.each("draw", asked, partial=partial, returns=pieces)
        if not replies and len(shards.away()) == len(shards.indices):
            raise shards.missing(shards.indices)
        answers = {index: b"".join(reply) if pieces[index] > 1 else reply for index, reply in replies.items()}
        sizes.update((index, len(answer)) for index, answer in answers.items())
        draw.take(answers)
    largest, behind = draw.news()
    shards.tell(behind, "raise_largest_priority", largest)
