"""Results as charts."""

from __future__ import annotations

from pathlib import Path

from benchmarks.plans import TVM, UNFUSED
from benchmarks.results import Record, distinct_plans, title
from eqsat.measure.comparison.chart import chart, import_matplotlib


def draw(results: Record, folder: Path) -> None:
    if any(TVM in each["plans"] for each in results["workloads"]):
        _predictions(results, folder / "predicted.png")
        _speedups(results, folder / "speedups.png")
    if results["optimizer"]:
        _optimizer(results, folder / "optimizer.png")


def _predictions(results: Record, path: Path) -> None:
    sizes = dict.fromkeys(each["size"] for each in results["workloads"])
    groups = {size: plans for size in sizes if (plans := distinct_plans(results, size))}
    with chart(path, 4.4 * len(groups), 4.4) as figure:
        panels = figure.subplots(1, len(groups), squeeze=False)[0]
        for axes, (size, plans) in zip(panels, groups.items(), strict=True):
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
            axes.set(xlabel="predicted by calibrated roofline (ms)", ylabel="measured (ms)")
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(import_matplotlib("matplotlib.ticker").LogLocator(subs=(1, 2, 5)))
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("")
            axes.legend(loc="upper left")


def _speedups(results: Record, path: Path) -> None:
    workloads = [each for each in results["workloads"] if TVM in each["plans"]]
    baselines = {UNFUSED: "the input unfused", TVM: "TVM's pipeline", "op-count": "the op-count plan"}
    with chart(path, 7, 1.2 + 0.22 * len(workloads)) as figure:
        axes = figure.subplots()
        for (name, label), marker in zip(baselines.items(), "so|", strict=True):
            speedups = [each["plans"][name]["default_speedup"] for each in workloads]
            axes.scatter(speedups, range(len(workloads)), marker=marker, label=f"over {label}")
        axes.axvline(1, color="0.5", zorder=0)
        axes.set_yticks(range(len(workloads)), list(map(title, workloads)))
        axes.set(xlabel="speedup of the default plan", ylim=(len(workloads), -1))
        axes.grid(axis="y", color="0.92")
        axes.set_axisbelow(True)
        axes.legend()


def _optimizer(results: Record, path: Path) -> None:
    cases = sorted(results["optimizer"], key=lambda case: case["operators"])
    with chart(path, 7, 1.4 + 0.35 * len(cases)) as figure:
        axes, left = figure.subplots(), [0.0] * len(cases)
        for phase in dict.fromkeys(phase for case in cases for phase in case["phases"]):
            widths = [1e3 * case["phases"].get(phase, 0) / max(case["operators"], 1) for case in cases]
            axes.barh([case["name"] for case in cases], widths, left=left, label=phase)
            left = [start + width for start, width in zip(left, widths, strict=True)]
        axes.set_xlabel("milliseconds an operator")
        figure.legend(loc="outside right upper")
