"""A measured figure and its bound."""

from __future__ import annotations

from typing import Any

import output

Figure = dict[str, Any]

_UNITS = {
    "bytes": output.size,
    "seconds": output.duration,
    "share": "{:.2%}".format,
    "ratio": "{:.2f}x".format,
    "decibels": "{:.2f} dB".format,
    "count": "{:,.0f}".format,
}


def figure(title: str, unit: str, value: float, bound: float | None = None, **details: Any) -> Figure:
    """Without a bound, a figure only informs."""
    met = None if bound is None else bool(value <= bound)
    return {"title": title, "unit": unit, "value": value, "bound": bound, "met": met, **details}


def cells(entry: Figure) -> list[str]:
    show = _UNITS[entry["unit"]]
    judged = ["", ""] if entry["bound"] is None else [show(entry["bound"]), output.verdict(entry["met"])]
    return [entry["title"], show(entry["value"]), *judged]
