"""Timing several callables against each other on a machine that is doing other things too."""

from __future__ import annotations

import gc
import math
import os
import platform
import random
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any, TypeAlias

_WARM_UP_CALLS = 3  # the first calls fault in their memory
_SHORTEST_SAMPLE_NS = 1e6  # shorter calls are timed in batches
_CACHED_CALL_NS = 4e6  # a longer call streams more data than a cache holds, or computes too long to care
LIBRARIES = ("eqsat", "egglog", "highspy", "numpy", "apache-tvm", "onnx", "onnxruntime", "openvino")


@dataclass(frozen=True)
class Timing:
    """Nanoseconds a call, once for each round."""

    samples: tuple[float, ...]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """The interquartile range, as a share of the median."""
        low, _, high = statistics.quantiles(self.samples, method="inclusive")
        return (high - low) / self.median


@dataclass(frozen=True)
class Ratio:
    """A median of ratios, and its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Measurement:
    timings: Mapping[str, Timing]
    control: Timing  # the first subject again, as if it were another

    def speedup(self, name: str, over: str) -> Ratio:
        """Above 1 if `name` is faster. Ratios are taken within each round, so that drift cancels."""
        return _ratio(self.timings[over], self.timings[name])

    @property
    def control_ratio(self) -> Ratio:
        """The A/A control: the speedup of the first subject over itself."""
        return _ratio(self.control, next(iter(self.timings.values())))

    @property
    def noise(self) -> float:
        """The largest relative difference that the A/A control cannot rule out."""
        ratio = self.control_ratio
        return max(ratio.high, 1 / ratio.low) - 1

    def is_faster(self, name: str, than: str) -> bool:
        """Whether the gain is beyond both its own uncertainty and the control's."""
        ratio = self.speedup(name, than)
        return ratio.low > 1 and ratio.value > 1 + self.noise


Timer: TypeAlias = Callable[..., Measurement]  # `measure`, with its effort and its clock chosen


def _ratio(top: Timing, bottom: Timing) -> Ratio:
    ratios = sorted(a / b for a, b in zip(top.samples, bottom.samples, strict=True))
    # The sign test's interval, which assumes nothing about the shape of the noise.
    skipped = max(math.floor((len(ratios) - 1.96 * math.sqrt(len(ratios)) - 1) / 2), 0)
    return Ratio(statistics.median(ratios), ratios[skipped], ratios[-1 - skipped])


def measure(
    subjects: Mapping[str, Callable[[], object]],
    *,
    control: Callable[[], object] | None = None,
    seconds: float = 1.0,
    min_rounds: int = 9,
    max_rounds: int = 200,
    clock: Callable[[], int] = time.perf_counter_ns,
) -> Measurement:
    """Warms up, then times each subject once a round, in a new order each round, for about `seconds` in all.

    `control` is a second build of the first subject, which also shows what the placement of memory is worth;
    without one, the first subject is timed twice.
    """
    calls = [*subjects.values(), control or next(iter(subjects.values()))]
    fastest = [min(_timed(call, 1, clock) for _ in range(_WARM_UP_CALLS)) for call in calls]
    repeats = [min(math.ceil(_SHORTEST_SAMPLE_NS / each), 1000) for each in fastest]
    samples: list[list[float]] = [[] for _ in calls]
    order, shuffler = list(range(len(calls))), random.Random(0)
    collecting, deadline = gc.isenabled(), clock() + seconds * 1e9
    gc.disable()
    try:
        while (done := len(samples[0])) < max(min_rounds, 2) or (done < max_rounds and clock() < deadline):
            shuffler.shuffle(order)
            for i in order:
                if fastest[i] < _CACHED_CALL_NS:
                    calls[i]()  # or its time would depend on what the subject before it left in the cache
                samples[i].append(_timed(calls[i], repeats[i], clock))
    finally:
        if collecting:
            gc.enable()
    *timings, again = (Timing(tuple(each)) for each in samples)
    return Measurement(dict(zip(subjects, timings, strict=True)), again)


def clock_for(threads: int) -> Callable[[], int]:
    """On one thread a call takes the time that the process runs, which other processes do not add to."""
    is_fine = sys.platform != "win32"  # where that clock ticks 64 times a second
    return time.process_time_ns if threads == 1 and is_fine else time.perf_counter_ns


def _timed(call: Callable[[], object], repeats: int, clock: Callable[[], int]) -> float:
    start = clock()
    for _ in range(repeats):
        call()
    return max(clock() - start, 1) / repeats


def environment(libraries: Sequence[str] = LIBRARIES) -> dict[str, Any]:
    """The machine and the versions that a measurement depends on."""
    versions = {"python": platform.python_version()}
    for name in libraries:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return {
        "processor": _processor(),
        "cores": os.cpu_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": versions,
    }


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
