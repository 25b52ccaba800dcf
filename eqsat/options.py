"""What a user can ask of the optimizer, checked once."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from eqsat.cost.protocol import CostModel
from eqsat.extract import EXTRACTORS
from eqsat.rules import builtin_rules
from eqsat.rules.language import Rule
from eqsat.rules.norms import DECOMPOSITIONS
from eqsat.targets import BY_NAME
from lowering import ops
from lowering.errors import EqsatError, suggestion
from lowering.ir.operator import Kind

MODES = ("inference", "training")
KINDS = {kind.value: kind for kind in Kind if kind is not Kind.FREE} | {"elementwise": Kind.ELEMENTWISE}


@dataclass(frozen=True)
class Options:
    """The keywords of `optimize`; docs/api.md says what each means."""

    target: str | None = None
    cost_model: str | CostModel | None = None
    profile: str | os.PathLike[str] | None = None
    extractor: str = "solver"
    exact: bool = False
    assume_finite: bool = False
    input_ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)
    drop_barriers: bool = False
    skip_rules: Collection[str] = ()
    rules: Collection[Rule] = ()
    mode: str = "inference"
    decompose: Collection[str] = ()
    keep: Collection[str] = ()
    layouts: Mapping[str, Sequence[str]] = field(default_factory=dict)
    op_kinds: Mapping[str, str] = field(default_factory=dict)
    functions: Collection[str] | None = None
    max_nodes: int | None = None
    max_iterations: int = 1000
    time_limit: float = 300.0
    max_growth: float | None = None
    why: Collection[str] = ()
    measure: bool = False
    threads: int | None = None

    def known_rules(self) -> dict[str, Rule]:
        return builtin_rules() | {rule.name: rule for rule in self.rules}

    def active_rules(self, built_in: Iterable[Rule]) -> list[Rule]:
        allowed = (rule for rule in (*built_in, *self.rules) if rule.exact or not self.exact)
        return [rule for rule in allowed if rule.name not in self.skip_rules]

    def node_budget(self, input_nodes: int) -> int:
        return 10_000 + 12 * input_nodes if self.max_nodes is None else self.max_nodes


def checked_options(given: Mapping[str, Any], also: Collection[str] = ()) -> Options:
    """`also` names the options that are checked elsewhere, for suggestions."""
    names = [*(each.name for each in fields(Options)), *also]
    values = {name: value for name, value in given.items() if value is not None}
    for name in given:
        _expect_known("option", name, names)
    for name in values.keys() & {"skip_rules", "decompose", "keep", "functions", "why"}:
        values[name] = _names(name, values[name])
    for name in values.keys() & {"input_ranges", "layouts", "op_kinds"}:
        if not isinstance(values[name], Mapping):
            raise EqsatError(f"{name} must be a dict, not {values[name]!r}")
    for name in values.keys() & {"max_nodes", "max_iterations", "time_limit", "max_growth"}:
        if not isinstance(values[name], numbers.Real) or not values[name] >= 0:
            raise EqsatError(f"{name} must be a number from 0 up, not {values[name]!r}")
    options = Options(**values)
    _check(options)
    return options


def _names(option: str, value: Any) -> tuple[str, ...]:
    names = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(name, str) for name in names):
        raise EqsatError(f"{option} must be a list of names, not {value!r}")
    return names


def _expect_known(what: str, name: object, known: Collection[str]) -> None:
    if not isinstance(name, str) or name not in known:
        raise EqsatError(f"unknown {what} {name!r}{suggestion(name, known)}")


def _check(options: Options) -> None:
    if options.threads is not None and (not isinstance(options.threads, int) or options.threads < 1):
        raise EqsatError(f"threads must be an integer from 1 up, not {options.threads!r}")
    if options.target is not None:
        _expect_known("target", options.target, BY_NAME)
    _expect_known("mode", options.mode, MODES)
    _expect_known("extractor", options.extractor, EXTRACTORS)
    if not isinstance(options.rules, Collection) or not all(isinstance(r, Rule) for r in options.rules):
        raise EqsatError("rules must be a list of functions decorated with eqsat.rule")
    if len(options.known_rules()) < len(builtin_rules()) + len(options.rules):
        raise EqsatError("rules: each rule needs a name of its own; `eqsat rules` lists those that are taken")
    for name in (*options.skip_rules, *options.why):
        _expect_known("rule", name, options.known_rules())
    for name in (*options.decompose, *options.keep):
        _expect_known("decomposable operator", name, [op.name for op in DECOMPOSITIONS])
        if name in options.decompose and name in options.keep:
            raise EqsatError(f"{name} is in both decompose and keep")
    for name, kind in options.op_kinds.items():
        _expect_known(
            "operator", name, [op.name for op in ops.OPERATORS.values() if op.kind is not Kind.FREE]
        )
        _expect_known("fusion kind", kind, KINDS)
    for name in options.layouts:
        _expect_known(
            "operator with a layout", name, [op.name for op in ops.OPERATORS.values() if op.layout_attributes]
        )
    for name, bounds in options.input_ranges.items():
        pair = tuple(bounds) if isinstance(bounds, Iterable) else ()
        if len(pair) != 2 or not all(isinstance(b, numbers.Real) for b in pair) or not pair[0] <= pair[1]:
            raise EqsatError(f"the range of {name!r} must be two numbers, the lower first, not {bounds!r}")
        if pair[0] == math.inf or pair[1] == -math.inf:
            raise EqsatError(f"the range of {name!r} holds no number")
