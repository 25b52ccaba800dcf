"""The optimizer's own time as a chart."""

from __future__ import annotations

from pathlib import Path

from eqsat.bench.results import Record
from eqsat.measure.comparison.chart import chart


def draw_optimizer(results: Record, path: Path) -> None:
    if not (cases := sorted(results["optimizer"], key=lambda case: case["operators"])):
        return
    with chart(path, 7, 1.4 + 0.35 * len(cases)) as figure:
        axes, left = figure.subplots(), [0.0] * len(cases)
        for phase in dict.fromkeys(phase for case in cases for phase in case["phases"]):
            widths = [1e3 * case["phases"].get(phase, 0) / max(case["operators"], 1) for case in cases]
            axes.barh([case["name"] for case in cases], widths, left=left, label=phase)
            left = [start + width for start, width in zip(left, widths, strict=True)]
        axes.set_xlabel("milliseconds an operator")
        figure.legend(loc="outside right upper")
