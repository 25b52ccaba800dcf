"""The times in a results file, for comparing two runs."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from eqsat.bench.results import FORMAT, VERSION, Record, title
from lowering.documents import read_document
from lowering.errors import EqsatError


class Time(NamedTuple):
    ns: float
    noise: float | None  # unknown for what ran once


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
