"""Results as Markdown."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from benchmarks.onnx_tools import EQSAT, ORIGINAL, PEERS, THREADED
from benchmarks.plans import DEFAULT
from benchmarks.results import Record, Time, accuracy, closest_rival, distinct_plans, title
from lowering.units import in_bytes, in_time


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        """A file's name stays text."""
        return "| " + " | ".join(re.sub(r"([\\|<\[`*])", r"\\\1", " ".join(c.split())) for c in cells) + " |"

    return "\n".join([line(header), "|---" + "|--:" * (len(header) - 1) + "|", *map(line, rows)])


def markdown(results: Record) -> str:
    machine = results["environment"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    parts = [
        "# Benchmark results",
        f"`{results['command']}`",
        f"{machine['processor']}, {machine['cores']} cores, {machine['system']}; "
        f"threads: {machine['threads']}; clock: {machine['clock']}. {versions}.",
        *_plans(results),
        *_predictions(results),
        *_bandwidth(results["bandwidth"]),
        *_optimizer(results["optimizer"]),
        *_onnx_latency(results["onnx"]),
        *_onnx_effort(results["onnx"]),
    ]
    if results["failures"]:
        parts += ["## Not timed", _table(["workload", "cause"], results["failures"].items())]
    return "\n\n".join(parts) + "\n"


def _plans(results: Record) -> Iterator[str]:
    for size in dict.fromkeys(each["size"] for each in results["workloads"]):
        workloads = [each for each in results["workloads"] if each["size"] == size]
        others = list(dict.fromkeys(name for each in workloads for name in each["plans"] if name != DEFAULT))
        yield f"## Plans: {size}"
        yield "The default plan's time, and its speedup over each other plan; = marks the same plan."
        rows = (
            [
                each["name"],
                in_time(each["plans"][DEFAULT]["measured_ns"]),
                *(_speedup(each["plans"].get(name)) for name in others),
                f"{each['noise']:.0%}",
            ]
            for each in workloads
        )
        yield _table(["workload", DEFAULT, *others, "A/A noise"], rows)
        rivals = [(rival[1], rival[0], title(each)) for each in workloads if (rival := closest_rival(each))]
        if rivals:
            yield "The default plan's lowest speedup is {:.3f}x, over {} on {}.".format(*min(rivals))


def _speedup(plan: Record | None) -> str:
    return "" if plan is None else "=" if plan["same_as"] == DEFAULT else f"{plan['default_speedup']:.2f}"


def _predictions(results: Record) -> Iterator[str]:
    groups = {}
    for size in dict.fromkeys(each["size"] for each in results["workloads"]):
        plans = distinct_plans(results, size)
        groups[f"{size}, memory-bound"] = accuracy([plan for plan in plans if plan["memory_bound"]])
        groups[f"{size}, all"] = accuracy(plans)
    rows = [
        [name, str(found.plans), f"{found.rank_correlation:.3f}", f"{found.median_error:.1%}"]
        for name, found in groups.items()
        if found
    ]
    if rows:
        yield "## Calibrated roofline against the clock"
        yield _table(["plans", "distinct", "rank correlation", "median error"], rows)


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
