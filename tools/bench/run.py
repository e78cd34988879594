"""Measures replaydb beside its peers, or against its promises, and writes a table, JSON and a plot.

examples:
  run.py                                          the comparison with the peers
  run.py --rows atari-sample256 --only cpprb      one row again, beside one peer
  run.py sweep --rows 'adapters-*'                each call beside the stock buffer or plain code, worst first
  run.py promises --rows 'memory-*' --scale 0.1   a quick look at the memory promise
  run.py cameras --rows box                       real footage, beside NumPy, JPEG in Lance and AV1
  run.py cluster --baseline ../release            shards on Ray, beside a local store and another build
  run.py --baseline ../release --only baseline    beside another build of replaydb

Results merge into those of earlier runs at the same sizes. The exit status is 1 if something could not be
measured; a missed target is a result.
"""

from __future__ import annotations

import argparse
import fnmatch
import importlib
import pathlib
import sys
from collections.abc import Sequence

from measure import Setup
from output import Results

_BUILD = pathlib.Path(__file__).resolve().parents[2] / "build" / "bench"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    suites = ("peers", "sweep", "promises", "cameras", "cluster")
    parser.add_argument("suite", nargs="?", choices=suites, default="peers")
    parser.add_argument("--rows", metavar="A,B", help="these rows; * matches anything")
    parser.add_argument("--only", metavar="A,B", help="these contenders beside replaydb; * matches anything")
    parser.add_argument("--list", action="store_true", help="name the rows and contenders")
    parser.add_argument("--report", action="store_true", help="measure nothing; write the table and plot again")
    parser.add_argument("--full", action="store_true", help="peers: each game alone too, larger stores, longer runs")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size; targets and bounds assume 1")
    parser.add_argument("--output", type=pathlib.Path, default=_BUILD, metavar="DIR", help="results and recordings")
    parser.add_argument("--scratch", type=pathlib.Path, metavar="DIR", help="stores go here, on the disk to measure")
    parser.add_argument("--baseline", type=pathlib.Path, metavar="DIR", help="another build, as a contender")
    return parser


def _select(parser: argparse.ArgumentParser, patterns: str, names: Sequence[str]) -> list[str]:
    selected = []
    for pattern in patterns.split(","):
        if not (found := fnmatch.filter(names, pattern)):
            parser.error(f"{pattern!r} matches none of {', '.join(names)}")
        selected += found
    return selected


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    if not 0 < options.scale < float("inf"):
        parser.error(f"--scale must be above 0, got {options.scale}")
    if options.baseline and not (options.baseline / "replaydb").is_dir():
        parser.error(
            f"--baseline needs a folder that `pip install --target` has put replaydb in, got {options.baseline}"
        )
    suite = importlib.import_module(f"{options.suite}.suite")
    if options.list:
        print(f"rows: {', '.join(suite.NAMES)}\ncontenders: {', '.join(suite.CONTENDERS)}")
        return 0
    rows = (
        _select(parser, options.rows, suite.NAMES) if options.rows else suite.NAMES if options.full else suite.DEFAULT
    )
    contenders = _select(parser, options.only or "*", suite.CONTENDERS)

    output = options.output.resolve()
    setup = Setup(
        output / "recordings",
        (options.scratch or output / "scratch").resolve(),
        options.scale,
        options.full,
        options.baseline and options.baseline.resolve(),
    )
    sizes = ("-full" if options.full else "") + (f"-x{options.scale:g}" if options.scale != 1 else "")
    results = Results(output / f"{options.suite}{sizes}.json")
    failures = [] if options.report else suite.run(setup, results, rows, contenders)
    if not results.rows:
        parser.error("there are no results for these rows and contenders")

    page = results.path.with_suffix(".md")
    page.write_text(f"{results.data['machine']}\n\n{suite.markdown(results, suite.NAMES)}", encoding="utf-8")
    suite.plot(results)
    print(f"\n{suite.markdown(results, rows)}\nWritten to {page}, with the JSON and the plot beside it.")
    for failure in failures:
        print(f"not measured: {failure}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
