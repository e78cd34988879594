"""Whether the MATD3 example beats a random policy.

    python tools/bench/matd3.py [--seeds 3] [--json FILE] [options of examples/matd3/train.py]

The last policy of each run and a random one play the same test episodes. A seed passes if its mean gain per episode
is more than three standard errors above zero; the exit status is 1 unless all do.
"""

from __future__ import annotations

import argparse
import json
import math
import pathlib
import resource
import statistics
import subprocess
import sys
import tempfile
from typing import Any

TRAIN = pathlib.Path(__file__).parents[2] / "examples" / "matd3" / "train.py"
STANDARD_ERRORS = 3


def run(seed: int, options: list[str]) -> dict[str, Any]:
    cpu_before = children_cpu_seconds()
    with tempfile.TemporaryDirectory(prefix="replaydb-matd3-") as folder:
        file = pathlib.Path(folder, "results.json")
        command = [sys.executable, str(TRAIN), f"{folder}/store", "--seed", str(seed), "--json", str(file), *options]
        subprocess.run(command, check=True, stdout=sys.stderr)
        results = json.loads(file.read_text())
    return {
        "seed": seed,
        **compare(results["test_returns"], results["random_returns"]),
        "resident_mib": max(resident for _, resident in results["resident_mib"]),
        "cpu_seconds": children_cpu_seconds() - cpu_before,
        "results": results,
    }


def compare(trained: list[float], random: list[float]) -> dict[str, Any]:
    gains = [ours - theirs for ours, theirs in zip(trained, random, strict=True)]
    gain, error = statistics.mean(gains), statistics.stdev(gains) / math.sqrt(len(gains))
    means = {"return": statistics.mean(trained), "random_return": statistics.mean(random)}
    return {**means, "gain": gain, "standard_error": error, "beats_random": gain > STANDARD_ERRORS * error}


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--json", type=pathlib.Path, metavar="FILE")
    arguments, options = parser.parse_known_args()
    rows = [run(seed, options) for seed in range(arguments.seeds)]
    print("| seed | MATD3 | random | gain | beats random | resident MiB | CPU seconds |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for row in rows:
        print(
            f"| {row['seed']} | {row['return']:.1f} | {row['random_return']:.1f} "
            f"| {row['gain']:.1f} ± {row['standard_error']:.1f} | {'yes' if row['beats_random'] else 'no'} "
            f"| {row['resident_mib']:.0f} | {row['cpu_seconds']:.0f} |"
        )
    if arguments.json:
        arguments.json.write_text(json.dumps(rows, indent=2))
    return 0 if all(row["beats_random"] for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
