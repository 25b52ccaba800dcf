"""What an optimization did, and why."""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

FORMAT = "eqsat-report"
VERSION = 1
_CALL_NS = 3000.0  # what calling a runtime takes, even on a model without nodes
ORIGINAL, PREDICTED, BY_REGION = "original", "as predicted", "region by region"


@dataclass(frozen=True)
class Figures:
    """A program's size and price. Kernels that only reshape are not counted."""

    operators: int
    kernels: int
    traffic: int  # bytes
    modelled_ns: float  # by the roofline model
    cost: float  # by the cost model that was used
    operator_counts: Mapping[str, int]


@dataclass(frozen=True)
class RuleUse:
    name: str
    count: int
    exact: bool
    reason: str


@dataclass(frozen=True)
class Duplicate:
    """A value that several kernels compute, instead of reading it."""

    function: str
    operator: str
    type: str
    copies: int
    bytes_saved: int  # against storing it once and reading it in each of them


@dataclass(frozen=True)
class KernelSummary:
    function: str
    operators: tuple[str, ...]
    type: str
    traffic: int
    cost: float


@dataclass(frozen=True)
class Search:
    """How the search went in one function."""

    function: str
    stopped: str  # "saturated", or the budget that ran out: "nodes", "iterations" or "time"
    growth: tuple[int, ...]  # e-graph nodes before the first iteration, and after each
    classes: int


@dataclass(frozen=True)
class Trace:
    """What became of a rule at one place."""

    rule: str
    function: str
    place: str
    outcome: str  # "used", "lost", "declined", "held back" or "no match"
    reason: str
    count: int = 1  # of places that read the same
    extra_cost: float | None = (
        None  # where it lost: of the cheapest program that has no other form of the value
    )


@dataclass(frozen=True)
class Latency:
    name: str  # "original", "as predicted" or "region by region"
    median_ns: float
    speedup: float  # over the original, with its 95% confidence interval
    low: float
    high: float


@dataclass(frozen=True)
class RegionCounts:
    changed: int
    restored: int  # to the input's form, since the clock did not confirm them
    # Of the distinct ones:
    timed: int
    cached: int
    untimed: int  # for want of time or of quiet, or since they do not run on their own


@dataclass(frozen=True)
class Measured:
    """What `measure` found in the target."""

    threads: int
    chosen: str
    faster: bool  # whether the chosen candidate beats the original beyond noise
    noise: float  # the largest relative difference that the A/A control cannot rule out
    candidates: tuple[Latency, ...]
    regions: RegionCounts | None = None
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # of the inputs that were timed


@dataclass(frozen=True)
class Box:
    """A node in the drawing of a change, or a value that comes into it."""

    operators: tuple[str, ...]  # ONNX's; none for such a value
    name: str
    type: str  # at the typical shapes
    operands: tuple[int, ...]  # positions among the boxes


@dataclass(frozen=True)
class Change:
    """Regions that were rewritten alike, and the one of them that gains most."""

    before: tuple[Box, ...]
    after: tuple[Box, ...]
    count: int
    saved_ns: float  # by all of them
    rules: tuple[str, ...]  # the most telling first
    multiply_adds: tuple[float, ...]  # of the one that is drawn, before and after


@dataclass(frozen=True)
class OperatorTime:
    operator: str
    before_ns: float
    after_ns: float


@dataclass(frozen=True)
class Costly:
    """A kernel of the result."""

    operators: tuple[str, ...]
    name: str
    type: str
    ns: float


@dataclass(frozen=True)
class Offer:
    """What a promise that was not made is predicted to add."""

    flag: str
    speedup: float  # over the result


@dataclass(frozen=True)
class Answer:
    """What became of an ONNX model, in its own words. Times are the target's predictions."""

    runtime: str  # empty for a target that has none
    threads: int | None  # None: planned for any number, and predicted for one
    shapes: Mapping[str, tuple[int, ...]]  # of the inputs
    guessed: tuple[str, ...]  # the inputs of which a size was guessed
    operators: tuple[OperatorTime, ...]  # costliest first; a fused kernel counts for its main operator
    costliest: tuple[Costly, ...]
    changes: tuple[Change, ...]  # the greatest gain first
    nodes: tuple[int, ...]  # of the file that was read, and of the result's
    file_bytes: tuple[int, ...]
    left_alone: Mapping[str, float]  # the share of the time in unchanged "float16" and "quantized" nodes
    kept_fusions: Mapping[str, int]  # the runtime's kernels for whose sake regions stay as written
    offers: tuple[Offer, ...] = field(default=(), compare=False)  # as far as a short search finds

    @property
    def before_ns(self) -> float:
        return math.fsum(each.before_ns for each in self.operators)

    @property
    def after_ns(self) -> float:
        return math.fsum(each.after_ns for each in self.operators)

    @property
    def speedup(self) -> float:
        return (self.before_ns + _CALL_NS) / (self.after_ns + _CALL_NS)

    def offering(self, saved_ns: Mapping[str, float]) -> Answer:
        """With an offer for each flag."""
        whole = self.after_ns + _CALL_NS
        offers = (Offer(flag, whole / max(whole - saved, _CALL_NS)) for flag, saved in saved_ns.items())
        return dataclasses.replace(self, offers=tuple(offers))


@dataclass(frozen=True)
class Report:
    cost_model: str
    before: Figures  # the input as the user's requirements leave it, grouped with nothing recomputed
    after: Figures
    gap: float | None  # (cost - bound) / cost, for the LP's bound over the candidate kernels
    rules: tuple[RuleUse, ...]  # those behind the chosen program
    duplicates: tuple[Duplicate, ...]
    kernels: tuple[KernelSummary, ...]  # costliest first
    promises: Mapping[str, Any]
    warnings: tuple[str, ...]
    searches: tuple[Search, ...]
    seconds: Mapping[str, float] = field(compare=False)  # by phase
    measured: Measured | None = field(default=None, compare=False)
    why: tuple[Trace, ...] = ()  # for the rules that were asked about
    target: str = ""
    answer: Answer | None = None  # for an ONNX model

    @property
    def budget_exhausted(self) -> str | None:
        """The budget that ran out, if one did; the result is then the best found so far."""
        return next((search.stopped for search in self.searches if search.stopped != "saturated"), None)

    def to_dict(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        return {"format": FORMAT, "version": VERSION, "budget_exhausted": self.budget_exhausted, **fields}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n"
