"""Results on disk, and figures as text."""

from __future__ import annotations

import json
import pathlib
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from measure import machine


class Results:
    """A JSON file that each run adds to, so a partial run replaces only what it measured."""

    def __init__(self, path: pathlib.Path) -> None:
        self.path = path
        self.data: dict[str, Any] = json.loads(path.read_text()) if path.exists() else {}
        if self.data.get("machine") != machine():
            self.data = {"machine": machine(), "rows": {}}
        self.rows: dict[str, Any] = self.data["rows"]

    def save(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial = self.path.with_suffix(".partial")
        partial.write_text(json.dumps(self.data, indent=1) + "\n")
        partial.rename(self.path)

    def record(self, names: Sequence[str], measure: Callable[[str], Any], empty: Any) -> list[str]:
        """Measures and saves each row in turn. A row that fails is saved as `empty`, and its error is returned."""
        failures = []
        for name in dict.fromkeys(names):
            start = time.perf_counter()
            try:
                self.rows[name] = measure(name)
            except Exception as error:
                self.rows[name] = empty
                failures.append(f"{name}: {error.__cause__ or repr(error)}")
            self.save()
            print(f"{name}: {time.perf_counter() - start:.1f} s", flush=True)
        return failures


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{number(seconds)} s"
    return f"{number(seconds * 1e3)} ms" if seconds >= 1e-3 else f"{number(seconds * 1e6)} µs"


def size(count: float) -> str:
    for unit, factor in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if abs(count) >= factor:
            return f"{number(count / factor)} {unit}"
    return f"{count:,.0f} B"


def verdict(met: bool) -> str:
    return "pass" if met else "MISS"


def pyplot() -> Any:
    import matplotlib

    matplotlib.use("Agg")
    from matplotlib import pyplot

    pyplot.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "savefig.dpi": 130})
    return pyplot
