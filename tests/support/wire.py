"""The writer's and the learner's end of a sharded store, connected to shards directly instead of through Ray."""

import xxhash

import replaydb
from replaydb import _arguments, _core
from replaydb._field import declare
from replaydb._sampler import sampling_options
from replaydb.ray._shard import Shard


def new_shard(root, index=0, capacity=10_000, **options):
    shard = reopened(root, index, **options)
    shard.create(capacity)
    return shard


def reopened(root, index=0, **options):
    return Shard(str(root), index, {"commit_interval": 1000.0, **options})


class Writer:
    """One handle's way to one shard. `shard` may be replaced, as a restart does."""

    def __init__(self, shard, fields=None, request_bytes=2**20, memory=256 << 20, priority_alpha=None):
        self.shard = shard
        self.options = _core.WriterOptions(declare(fields), memory, priority_alpha, None)
        self.sender = _core.Sender(self.options, request_bytes)
        self.stored = self.durable = self.sent_bytes = 0
        self.learn()

    def learn(self, proposed=None):
        self.schema, _ = self.shard.merge_schema(proposed)
        self.sender.use_schema(self.schema)

    def put(self, values, several, stream=None, streams=None, priority=None):
        streams = None if streams is None else _arguments.integers("streams", streams)
        priority = None if priority is None else _arguments.reals("priority", priority)
        steps = _core.Steps(values, {}, several, stream, streams, None, priority, False, self.schema)
        while (proposed := self.sender.add(steps, None, False)) is not None:
            self.learn(proposed)

    def add(self, step, stream=0, priority=None):
        self.put(step, False, stream, priority=priority)

    def extend(self, steps, stream=0, priority=None):
        self.put(steps, True, stream, priority=priority)

    def update(self, ids, values):
        while True:
            message, is_schema = _core.encode_update(self.schema, self.options, *_arguments.shaped_ids(ids), values, {})
            if not is_schema:
                return self.shard.update(message)
            self.learn(message)

    def requests(self):
        return self.sender.dispatch(self.stored)[0]

    def send(self, flush=False):
        while True:
            requests = self.requests()
            self.sent_bytes += sum(map(len, requests))
            receipt = self.shard.write(self.sender.id, self.durable, requests, flush)
            self.stored, self.durable = receipt.stored, receipt.durable
            self.sender.release(self.durable)
            if self.stored == self.sender.accepted:
                return receipt


class Learner:
    def __init__(self, shards):
        self.shards = shards
        self.sampler = _core.ShardSampler(len(shards), 256 << 20)
        self.draws = self.trips = self.received_bytes = 0

    def fetch(self, n, count=1, tamper=lambda reply: reply, **options):
        self.draws += 1
        seed = options.get("seed", self.draws)
        draw = _core.ShardedDraw(self.sampler, n, sampling_options("draw", 1, options), count, seed)
        while requests := draw.draw_requests():
            replies = {index: self.shards[index].draw(request, None, 1) for index, request in requests.items()}
            self.trips += 1
            self.received_bytes += sum(map(len, replies.values()))
            draw.take({index: tamper(reply) for index, reply in replies.items()})
        return draw

    def sample(self, n, **options):
        (batch,) = self.fetch(n, **options).next_batches()
        return batch


def resealed_damages(message):
    """The message with each of its bytes wrong in turn, under a checksum that holds."""
    for at in range(len(message) - 8):
        for flipped in (1, 0x80):
            body = message[:at] + bytes([message[at] ^ flipped]) + message[at + 1 : -8]
            yield body + xxhash.xxh3_64_intdigest(body).to_bytes(8, "little")


def assert_sound(shard):
    shard.flush()
    assert replaydb.verify(shard.store.path, full=True)["problems"] == []
