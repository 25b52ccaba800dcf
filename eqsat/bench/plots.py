"""Results as charts."""

from __future__ import annotations

import itertools
from pathlib import Path

from eqsat.bench.results import MEAN, Record, distinct_plans, groups, means, rivals, title
from eqsat.measure.comparison.chart import chart, import_matplotlib


def draw(results: Record, folder: Path) -> None:
    if any(plan.get("predicted_ns") for each in results["workloads"] for plan in each["plans"].values()):
        _predictions(results, folder / "predicted.png")
    if results["workloads"]:
        _speedups(results, folder / "speedups.png")


def _predictions(results: Record, path: Path) -> None:
    sizes = dict.fromkeys(each["size"] for each in results["workloads"])
    by_size = {size: plans for size in sizes if (plans := distinct_plans(results, size))}
    with chart(path, 4.4 * len(by_size), 4.4) as figure:
        panels = figure.subplots(1, len(by_size), squeeze=False)[0]
        for axes, (size, plans) in zip(panels, by_size.items(), strict=True):
            for bound, label, marker in ((True, "memory-bound", "o"), (False, "compute-bound", "x")):
                shown = [plan for plan in plans if plan["memory_bound"] == bound]
                x, y = ([plan[key] / 1e6 for plan in shown] for key in ("predicted_ns", "measured_ns"))
                axes.scatter(x, y, s=18, marker=marker, alpha=0.75, label=f"{label} ({len(shown)} plans)")
            times = [
                plan[key] / 1e6 for plan in plans for key in ("predicted_ns", "measured_ns") if plan[key]
            ]
            ends = [min(times) / 1.3, max(times) * 1.3]
            low, high = ([end / factor for end in ends] for factor in (1.25, 0.75))
            axes.fill_between(ends, low, high, color="0.9", zorder=0, label="within 25%")
            axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends, title=f"size: {size}")
            axes.set(xlabel="predicted by roofline (ms)", ylabel="measured (ms)")
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(import_matplotlib("matplotlib.ticker").LogLocator(subs=(1, 2, 5)))
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("")
            axes.legend(loc="upper left")


def _speedups(results: Record, path: Path) -> None:
    lines = []
    for group, workloads in groups(results).items():
        lines += [(title(each), each["plans"]) for each in workloads]
        lines.append((f"{MEAN}: {group}", means(results)[group]))
    others = rivals(results["workloads"])
    with chart(path, 9, 1.2 + (0.15 + 0.05 * len(others)) * len(lines)) as figure:
        axes = figure.subplots()
        for i, (name, marker) in enumerate(zip(others, itertools.cycle("osD^v"))):
            shown = {
                y + 0.8 * ((i + 0.5) / len(others) - 0.5): p[name]
                for y, (_, p) in enumerate(lines)
                if name in p
            }
            values = [plan["default_speedup"] for plan in shown.values()]
            errors = [
                [
                    abs(plan["default_speedup_interval"][end] - plan["default_speedup"])
                    for plan in shown.values()
                ]
                for end in (0, 1)
            ]
            axes.errorbar(values, list(shown), xerr=errors, fmt=marker, markersize=3, label=f"over {name}")
        axes.axvline(1, color="0.5", zorder=0)
        axes.set_yticks(range(len(lines)), [name for name, _ in lines])
        axes.set(xlabel="speedup of the default plan, with its 95% interval", ylim=(len(lines) - 0.5, -0.5))
        for y in range(0, len(lines), 2):
            axes.axhspan(y - 0.5, y + 0.5, color="0.95", zorder=-1)
        figure.legend(loc="outside right upper")
