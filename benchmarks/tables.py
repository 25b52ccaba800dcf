"""The sections of the results that only the project's own suites have, as Markdown."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from benchmarks.results import Time
from eqsat.bench.peers import EQSAT, ORIGINAL, PEERS, THREADED
from eqsat.bench.results import Record
from eqsat.bench.tables import table as _table
from lowering.units import in_bytes, in_time


def sections(results: Record) -> Iterator[str]:
    yield from _bandwidth(results["bandwidth"])
    yield from _optimizer(results["optimizer"])
    yield from _onnx_latency(results["onnx"])
    yield from _onnx_effort(results["onnx"])


def _bandwidth(kernels: Sequence[Record]) -> Iterator[str]:
    rows = [[k["name"], f"{k['traffic'] / k['measured_ns']:.1f}", f"{k['share']:.0%}"] for k in kernels]
    if rows:
        yield "## Bandwidth"
        yield _table(["kernel", "GB/s", "of streaming"], rows)


def _optimizer(cases: Sequence[Record]) -> Iterator[str]:
    phases = list(dict.fromkeys(phase for case in cases for phase in case["phases"]))
    rows = [
        [
            case["name"],
            f"{case['operators']:,}",
            f"{case['seconds']:.3f}",
            *(f"{case['phases'].get(phase, 0):.3f}" for phase in phases),
            in_bytes(case["peak_bytes"]) if case["peak_bytes"] else "",
            case["budget_exhausted"] or "saturated",
        ]
        for case in cases
    ]
    if rows:
        yield "## The optimizer's own time, in seconds"
        yield _table(["program", "operators", "total", *phases, "peak memory", "stopped by"], rows)
    seconds = {case["name"]: case["seconds"] for case in cases}
    for name, time in seconds.items():
        if name[-1] == "0" and name[:-1] in seconds:
            yield f"{name} takes {time / seconds[name[:-1]]:.1f} times as long as {name[:-1]}."


def _onnx_tools(models: Sequence[Record]) -> list[str]:
    return [tool for tool in (ORIGINAL, *PEERS, EQSAT) if any(tool in each["tools"] for each in models)]


def _onnx_latency(models: Sequence[Record]) -> Iterator[str]:
    tools = _onnx_tools(models)

    def row(name: str, run: Record) -> list[str]:
        times = run["tools"]
        best = min((times[t] for t in times if t not in (EQSAT, THREADED)), key=lambda t: t["eqsat_speedup"])
        told = (
            [f"{best['eqsat_speedup'] / times[THREADED]['eqsat_speedup']:.2f}x"] if THREADED in times else []
        )
        return [
            name,
            *(in_time(times[tool]["measured_ns"]) if tool in times else "failed" for tool in tools),
            f"{best['eqsat_speedup']:.2f}x",
            "{:.2f} to {:.2f}".format(*best["eqsat_speedup_interval"]),
            *told,
            f"{run['noise']:.1%}",
        ]

    for runs in zip(*(each["latencies"] for each in models), strict=True):
        yield f"## Latency in ONNX Runtime, threads: {runs[0]['threads']}"
        rows = map(row, (each["name"] for each in models), runs)
        told = [f"with --threads {runs[0]['threads']}"] if THREADED in runs[0]["tools"] else []
        yield _table(["model", *tools, "over the best", "95% interval", *told, "A/A noise"], rows)
    if failures := [(m["name"], tool, why) for m in models for tool, why in m["failures"].items()]:
        yield _table(["model", "optimizer", "why it was not timed"], failures)


def _onnx_effort(models: Sequence[Record]) -> Iterator[str]:
    figures: dict[str, tuple[str, Callable[[Any], str]]] = {
        "nodes": ("Nodes", "{:,}".format),
        "file_bytes": ("File size", in_bytes),
        "seconds": ("Optimizer time", "{:.1f} s".format),
        "peak_bytes": ("Optimizer peak memory", in_bytes),
    }
    for key, (heading, spelled) in figures.items() if models else ():
        found = {m["name"]: {tool: each.get(key) for tool, each in m["tools"].items()} for m in models}
        tools = [tool for tool in _onnx_tools(models) if any(each.get(tool) for each in found.values())]
        rows = (
            [name, *(spelled(each[tool]) if each.get(tool) else "" for tool in tools)]
            for name, each in found.items()
        )
        yield f"## {heading}"
        yield _table(["model", *tools], rows)


def difference(old: Mapping[str, Time], new: Mapping[str, Time]) -> str:
    """A change counts only if it is larger than the noise of both runs together."""

    def row(name: str) -> list[str]:
        if name not in old or name not in new:
            times = (in_time(run[name].ns) if name in run else "" for run in (old, new))
            return [name, *times, "", "added" if name in new else "removed"]
        before, after = old[name], new[name]
        speedup = before.ns / after.ns
        if before.noise is None or after.noise is None:
            verdict = "timed once"
        elif max(speedup, 1 / speedup) - 1 <= before.noise + after.noise:
            verdict = "within noise"
        else:
            verdict = "faster" if speedup > 1 else "slower"
        return [name, in_time(before.ns), in_time(after.ns), f"{speedup:.2f}x", verdict]

    return _table(["measurement", "old", "new", "speedup", "verdict"], map(row, {**old, **new})) + "\n"
