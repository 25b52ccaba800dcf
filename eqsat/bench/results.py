"""A run's results file, and the figures that are drawn from it."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from eqsat.bench.plans import DEFAULT
from eqsat.measure.tables import as_csv

FORMAT = "eqsat-benchmarks"
VERSION = 1
MEAN = "geometric mean"
Record: TypeAlias = Mapping[str, Any]


class Accuracy(NamedTuple):
    plans: int
    rank_correlation: float
    median_error: float  # relative to the measured time


def title(workload: Record) -> str:
    return f"{workload['name']} ({workload['size']})"


def distinct_plans(results: Record, size: str) -> list[Record]:
    """Those with a prediction. A plan that several models chose counts once."""
    plans = (plan for each in results["workloads"] if each["size"] == size for plan in each["plans"].values())
    return [plan for plan in plans if plan["same_as"] is None and "predicted_ns" in plan]


def accuracy(plans: Sequence[Record]) -> Accuracy | None:
    predicted, measured = ([plan[key] for plan in plans] for key in ("predicted_ns", "measured_ns"))
    if min(len(set(predicted)), len(set(measured))) < 2:
        return None
    errors = [abs(guess / time - 1) for guess, time in zip(predicted, measured, strict=True)]
    spearman = statistics.correlation(_ranks(predicted), _ranks(measured))
    return Accuracy(len(plans), spearman, statistics.median(errors))


def _ranks(values: Sequence[float]) -> list[float]:
    """Equal values share the mean of their places."""
    ordered = np.sort(values)
    return list((np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2)


def closest_rival(workload: Record) -> tuple[str, float] | None:
    """Among the plans that differ from the default, the fastest, and the default's speedup over it."""
    others = {name: p["default_speedup"] for name, p in workload["plans"].items() if p["same_as"] is None}
    del others[DEFAULT]
    return min(others.items(), key=lambda rival: rival[1], default=None)


def groups(results: Record) -> dict[str, list[Record]]:
    """The workloads that are averaged together: those of one size, timed in one back end."""
    found: dict[str, list[Record]] = {}
    for each in results["workloads"]:
        found.setdefault(f"{each['size']}, timed in {each['backend']}", []).append(each)
    return found


def rivals(workloads: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(name for each in workloads for name in each["plans"] if name != DEFAULT))


def mean_speedup(workloads: Sequence[Record], rival: str) -> dict[str, Any]:
    """The geometric mean of the default plan's speedups, on the workloads that have the rival.

    Its interval is that of the timing alone: the workloads' intervals are taken as independent, and added in squares.
    """
    plans = [each["plans"][rival] for each in workloads if rival in each["plans"]]
    mean = statistics.geometric_mean([plan["default_speedup"] for plan in plans])
    below, above = (
        math.hypot(
            *(math.log(plan["default_speedup_interval"][end] / plan["default_speedup"]) for plan in plans)
        )
        / len(plans)
        for end in (0, 1)
    )
    interval = [mean * math.exp(-below), mean * math.exp(above)]
    return {"default_speedup": mean, "default_speedup_interval": interval, "workloads": len(plans)}


def means(results: Record) -> dict[str, dict[str, Record]]:
    return {
        group: {rival: mean_speedup(workloads, rival) for rival in rivals(workloads)}
        for group, workloads in groups(results).items()
    }


def csv_of(results: Record) -> str:
    """A line for each plan of each workload, then the geometric means, then the failures."""

    def cells(plan: Record) -> dict[str, Any]:
        flat = dict(plan)
        flat["default_speedup_low"], flat["default_speedup_high"] = flat.pop("default_speedup_interval")
        return flat

    lines = [
        {"workload": each["name"], "group": group, "plan": name, **cells(plan), "noise": each["noise"]}
        for group, workloads in groups(results).items()
        for each in workloads
        for name, plan in each["plans"].items()
    ]
    for group, found in means(results).items():
        lines += [
            {"workload": MEAN, "group": group, "plan": name, **cells(mean)} for name, mean in found.items()
        ]
    return as_csv(
        lines + [{"workload": name, "failure": cause} for name, cause in results["failures"].items()]
    )
