"""How much a run does, and the count of what it did."""

import collections
import os
import random

SOAK = os.environ.get("REPLAYDB_SOAK") == "1"
SEED = int(os.environ.get("REPLAYDB_SEED", "0"))

counts = collections.Counter()


def rounds(quick, soak):
    return soak if SOAK else quick


def seeded(*key):
    print(f"REPLAYDB_SEED={SEED}")
    return random.Random(repr((SEED, key)))
