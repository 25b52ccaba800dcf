"""What a user can ask of the optimizer, checked once."""

from __future__ import annotations

import math
import numbers
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, TypeAlias

from eqsat.cost.protocol import CostModel
from eqsat.extract import EXTRACTORS
from eqsat.rules import builtin_rules, current_name
from eqsat.rules.language import Rule
from eqsat.rules.norms import DECOMPOSITIONS
from eqsat.targets import BY_NAME
from lowering import ops
from lowering.errors import EqsatError, suggestion
from lowering.ir.operator import Kind
from lowering.ops.custom import DEFINED

ModelLike: TypeAlias = str | CostModel | type[CostModel]
MODES = ("inference", "training")
KINDS = {kind.value: kind for kind in Kind if kind is not Kind.FREE} | {"elementwise": Kind.ELEMENTWISE}


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `optimize`. Its signature, its docstring, the flags' help and the manual come from here."""

    target: Annotated[
        str | None, f"Where the result will run: {', '.join(BY_NAME)}. Default: the first that fits."
    ] = None
    cost_model: Annotated[ModelLike | None, "What to minimise. Default: the target's time."] = None
    profile: Annotated[str | os.PathLike[str] | None, "A machine profile from `eqsat calibrate`."] = None
    extractor: Annotated[
        str, "`solver`, or `greedy` or `local-search`, which are quicker and give no bound."
    ] = "solver"
    exact: Annotated[bool, "Use only rules that keep every bit."] = False
    assume_finite: Annotated[bool, "Promise that no value is inf or NaN."] = False
    input_ranges: Annotated[
        Mapping[str, Sequence[float]], "Promise the least and the greatest value of inputs."
    ] = field(default_factory=dict)
    drop_barriers: Annotated[bool, "Remove `annotation.stop_fusion` first."] = False
    skip_rules: Annotated[Collection[str], "Leave out these rules; `eqsat rules` lists them."] = ()
    rules: Annotated[
        Collection[Rule], "Add rules of your own. The flag loads a file's rules and operators."
    ] = ()
    mode: Annotated[str, "`inference` or `training`, which decides what norms and dropout mean."] = (
        "inference"
    )
    decompose: Annotated[Collection[str], "Always spell out these norms."] = ()
    keep: Annotated[Collection[str], "Never spell out these norms."] = ()
    layouts: Annotated[Mapping[str, Sequence[str]], "Require these layouts of operators."] = field(
        default_factory=dict
    )
    op_kinds: Annotated[Mapping[str, str], "Override the fusion kinds of operators."] = field(
        default_factory=dict
    )
    functions: Annotated[Collection[str] | None, "Optimize only these functions."] = None
    max_nodes: Annotated[
        int | None, "The e-graph's size. Default: 10,000, and 12 for each node of the input."
    ] = None
    max_iterations: Annotated[int, "The rounds of rewriting."] = 1000
    time_limit: Annotated[float, "The seconds for everything. Rewriting stops at a third of them."] = 300.0
    max_growth: Annotated[
        float | None, "The bytes by which all constants may grow. Default: their size, and 64 KB."
    ] = None
    why: Annotated[Collection[str], "Report where these rules matched, and what became of each match."] = ()
    measure: Annotated[bool, "ONNX: time each changed region in the target, and keep the winners."] = False
    measure_time: Annotated[
        float, "ONNX: the seconds that `measure` may take, besides loading the model."
    ] = 60.0
    threads: Annotated[int | None, "ONNX: plan for exactly this many threads. Default: for any number."] = (
        None
    )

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
    for name in values.keys() & {"skip_rules", "why"}:
        values[name] = tuple(map(current_name, values[name]))
    for name in values.keys() & {"input_ranges", "layouts", "op_kinds"}:
        if not isinstance(values[name], Mapping):
            raise EqsatError(f"{name} must be a dict, not {values[name]!r}")
    for name in values.keys() & {"max_nodes", "max_iterations", "time_limit", "measure_time", "max_growth"}:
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
            "operator",
            name,
            [*(op.name for op in ops.OPERATORS.values() if op.kind is not Kind.FREE), *DEFINED],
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
