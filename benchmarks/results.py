"""A run's results file, and the figures that are drawn from it."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from benchmarks.plans import DEFAULT
from lowering.documents import read_document
from lowering.errors import EqsatError

FORMAT = "eqsat-benchmarks"
VERSION = 1
Record: TypeAlias = Mapping[str, Any]


class Accuracy(NamedTuple):
    plans: int
    rank_correlation: float
    median_error: float  # relative to the measured time


class Time(NamedTuple):
    ns: float
    noise: float | None  # unknown for what ran once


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
    rivals = {name: p["default_speedup"] for name, p in workload["plans"].items() if p["same_as"] is None}
    del rivals[DEFAULT]
    return min(rivals.items(), key=lambda rival: rival[1], default=None)


def read_times(path: Path) -> tuple[Record, dict[str, Time]]:
    """A results file's environment, and each time in it by name."""
    results = read_document(path, FORMAT, VERSION)
    try:
        return dict(results["environment"]), dict(_times(results))
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise EqsatError(f"{path} is damaged: {type(error).__name__}: {error}") from None


def _times(results: Record) -> Iterator[tuple[str, Time]]:
    def time(ns: float, *noises: float) -> Time:
        if not ns > 0:
            raise ValueError(f"{ns} is no time")
        return Time(ns, max(map(float, noises), default=None))

    for each in results["workloads"]:
        for name, plan in each["plans"].items():
            yield f"{title(each)}: {name}", time(plan["measured_ns"], each["noise"], plan["spread"])
    for each in results["bandwidth"]:
        yield f"bandwidth: {each['name']}", time(each["measured_ns"], each["spread"])
    for model in results["onnx"]:
        for run in model["latencies"]:
            for tool, each in run["tools"].items():
                name = f"{model['name']} (threads: {run['threads']}): {tool}"
                yield name, time(each["measured_ns"], run["noise"], each["spread"])
    for each in results["optimizer"]:
        yield f"optimizer: {each['name']}", time(each["seconds"] * 1e9)
