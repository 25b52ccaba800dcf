"""The latency of ONNX models in a runtime, and where it goes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from eqsat.measure import timing
from eqsat.measure.sessions import loaded
from eqsat.measure.timing import Measurement
from eqsat.targets.models import ModelTarget, NodeTime
from lowering.errors import EqsatError
from lowering.ir.program import Program

_TRACED_NS = 1e9  # for each model
_FEWEST_TRACED, _MOST_TRACED = 5, 40  # runs


@dataclass(frozen=True)
class Latencies:
    times: Measurement
    nodes: Mapping[str, Sequence[NodeTime]]  # of each model, costliest first

    def by_operator(self, model: str) -> tuple[Mapping[str, float], Counter[str]]:
        """The time and the number of kernels."""
        totals: defaultdict[str, float] = defaultdict(float)
        for node in self.nodes[model]:
            totals[node.operator] += node.ns
        return totals, Counter(node.operator for node in self.nodes[model])


def latencies(
    models: Mapping[str, Program],
    feed: Mapping[str, Any],
    target: ModelTarget,
    threads: int,
    seconds: float,
    progress: Callable[[str], None],
) -> Latencies:
    """Timed without the profiler, which has a cost of its own."""
    feeds, calls = {}, {}
    for name, program in models.items():
        progress(f"loading {name}")
        feeds[name] = {key: value for key, value in feed.items() if key in program.functions[0].inputs}
        try:
            calls[name] = partial(loaded(program, target.loader(), threads).run, feeds[name])
            calls[name]()
        except EqsatError as error:
            raise EqsatError(f"{name}: {error}") from None
    progress("timing")
    times = timing.measure(calls, seconds=seconds, max_rounds=2000, clock=timing.clock_for(threads))
    calls.clear()
    nodes = {}
    for name, program in models.items():
        progress(f"profiling {name}")
        runs = min(max(int(_TRACED_NS / times.timings[name].median), _FEWEST_TRACED), _MOST_TRACED)
        nodes[name] = _typical(
            target.node_times(partial(loaded, program, threads=threads), feeds[name], runs)
        )
    return Latencies(times, nodes)


def _typical(runs: Sequence[Sequence[NodeTime]]) -> list[NodeTime]:
    """The first quartile, since an interruption only adds time. A node in a loop counts once for all turns."""
    totals: defaultdict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0] * len(runs))
    for i, nodes in enumerate(runs):
        for node in nodes:
            totals[node.operator, node.name][i] += node.ns
    return sorted(
        (NodeTime(*key, sorted(each)[len(each) // 4]) for key, each in totals.items()), key=lambda n: -n.ns
    )
