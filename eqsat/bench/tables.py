"""Results as Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from eqsat.bench.plans import DEFAULT
from eqsat.bench.results import (
    MEAN,
    Record,
    accuracy,
    closest_rival,
    distinct_plans,
    groups,
    mean_speedup,
    rivals,
    title,
)
from lowering.errors import printable
from lowering.units import in_time


def _text(text: str) -> str:
    """A name stays text."""
    return re.sub(r"([\\|<\[`*])", r"\\\1", printable(" ".join(text.split())))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(map(_text, cells)) + " |"

    return "\n".join([line(header), "|---" + "|--:" * (len(header) - 1) + "|", *map(line, rows)])


def markdown(results: Record, more: Iterable[str] = ()) -> str:
    machine = results["environment"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    parts = [
        "# Benchmark results",
        "    " + printable(results["command"]),
        f"{machine['processor']}, {machine['cores']} cores, {machine['system']}; "
        f"threads: {machine['threads']}; clock: {machine['clock']}. {versions}.",
        *_plans(results),
        *_predictions(results),
        *more,
    ]
    if notes := [(title(each), note) for each in results["workloads"] for note in each["notes"]]:
        parts += ["## Notes", table(["workload", "note"], notes)]
    if results["failures"]:
        parts += ["## Not timed", table(["workload", "cause"], results["failures"].items())]
    return "\n\n".join(parts) + "\n"


def _plans(results: Record) -> Iterator[str]:
    for group, workloads in groups(results).items():
        others = rivals(workloads)
        yield f"## Plans: {group}"
        yield (
            "The default plan's time, and its speedup over each other plan, with a 95% interval. "
            "= marks the same plan, and ~ one that the clock cannot tell from it."
        )
        rows = [
            [
                each["name"],
                in_time(each["plans"][DEFAULT]["measured_ns"]),
                *(_speedup(each["plans"].get(name), each["noise"]) for name in others),
                f"{each['noise']:.0%}",
            ]
            for each in workloads
        ]
        rows.append([MEAN, "", *(_speedup(mean_speedup(workloads, name)) for name in others), ""])
        yield table(["workload", DEFAULT, *others, "A/A noise"], rows)
        closest = [(rival[1], rival[0], title(each)) for each in workloads if (rival := closest_rival(each))]
        if closest:
            yield _text("The default plan's lowest speedup is {:.3f}x, over {} on {}.".format(*min(closest)))


def _speedup(plan: Record | None, noise: float = 0) -> str:
    if plan is None or plan.get("same_as") == DEFAULT:
        return "" if plan is None else "="
    value, (low, high) = plan["default_speedup"], plan["default_speedup_interval"]
    unclear = low <= 1 <= high or max(value, 1 / value) <= 1 + noise
    return f"{'~' * unclear}{value:.2f} ({low:.2f} to {high:.2f})"


def _predictions(results: Record) -> Iterator[str]:
    accuracies = {}
    for size in dict.fromkeys(each["size"] for each in results["workloads"]):
        plans = distinct_plans(results, size)
        accuracies[f"{size}, memory-bound"] = accuracy([plan for plan in plans if plan["memory_bound"]])
        accuracies[f"{size}, all"] = accuracy(plans)
    rows = [
        [name, str(found.plans), f"{found.rank_correlation:.3f}", f"{found.median_error:.1%}"]
        for name, found in accuracies.items()
        if found
    ]
    if rows:
        yield "## Roofline against the clock"
        yield table(["plans", "distinct", "rank correlation", "median error"], rows)
