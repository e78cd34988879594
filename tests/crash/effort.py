"""How many faults a run injects (quick or soak), its seed, and the counts that it reports."""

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
