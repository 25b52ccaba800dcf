"""What the user requires and promises. Requirements change the program before the search, so any budget meets them."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from eqsat.options import Options
from eqsat.rules.norms import DECOMPOSITIONS
from eqsat.search.run import Run
from lowering import ops
from lowering.egraph.graph import FOLD, Context, usual_fold_limit
from lowering.errors import EqsatError, suggestion
from lowering.formats.onnx import is_onnx
from lowering.ir import dtypes, layouts, ranges
from lowering.ir.expr import Expr, field
from lowering.ir.layouts import Layout, Transform
from lowering.ir.operator import Operator
from lowering.ir.program import Function, Program
from lowering.ir.ranges import Range
from lowering.ir.types import TensorType
from lowering.ops.common import layout_of, result_layout
from lowering.ops.reshapes import transformed

_TRAINED_APART = (ops.batch_norm.name, ops.layer_norm.name)


def with_mode(function: Function, mode: str) -> Function:
    """Training becomes an attribute, so that a saved program keeps its meaning. Each dropout gets a seed."""
    taken = {node.attrs["seed"] for node in function.nodes if node.op is ops.dropout}
    seeds = (seed for seed in itertools.count() if seed not in taken)

    def rewrite(node: Expr) -> Expr:
        if "training" not in node.attrs or not (node.attrs["training"] or mode == "training"):
            return node
        if node.op is ops.dropout and node.attrs["seed"] is None:
            return node.rebuilt(*node.operands, training=True, seed=next(seeds))
        return node if node.attrs["training"] else node.rebuilt(*node.operands, training=True)

    return function.rewritten(rewrite)


def _decomposed(options: Options) -> set[str]:
    return {*options.decompose, *(_TRAINED_APART if options.mode == "training" else ())} - set(options.keep)


def meeting_requirements(function: Function, options: Options, warn: Callable[[str], None]) -> Function:
    apart = _decomposed(options)
    wanted = {
        ops.OPERATORS[name]: _requested(ops.OPERATORS[name], given) for name, given in options.layouts.items()
    }

    def rewrite(node: Expr) -> Expr:
        if node.op is ops.field:
            return field(node.operands[0], node.attrs["index"]) if node.operands[0].op is ops.tuple_ else node
        if node.op is ops.stop_fusion and options.drop_barriers:
            return node.operands[0]
        if node.op.name in apart:
            return DECOMPOSITIONS[node.op](node)
        return _in_layouts(node, wanted[node.op], warn) if node.op in wanted else node

    return with_mode(function, options.mode).rewritten(rewrite)


def selected(program: Program, options: Options) -> list[Function]:
    return list(program.functions if options.functions is None else map(program.function, options.functions))


def entry_functions(program: Program, options: Options) -> set[str]:
    """Those that only the user calls, and for whose inputs the user's promises therefore hold."""
    called = {node.attrs["function"] for f in program.functions for node in f.nodes if node.op is ops.call}
    entries = (
        [program.function()] if is_onnx(program) else [f for f in program.functions if f.name not in called]
    )
    inputs = [name for function in entries for name in function.inputs]
    for name in options.input_ranges:
        if name not in inputs:
            raise EqsatError(f"input_ranges: there is no input {name!r}{suggestion(name, inputs)}")
    return {function.name for function in entries}


def context_for(function: Function, run: Run, fold_room: float = math.inf, *, is_entry: bool) -> Context:
    """What rules may assume of a function that meets the requirements, and what they may add so that it still does."""
    options, banned = run.options, _decomposed(run.options)
    writable = run.target.admission(run.program, function, options.keep)

    def layouts_of(node: Expr) -> tuple[Any, ...]:
        return node.op, *(node.attrs[name] for name in node.op.layout_attributes)

    allowed = {layouts_of(node) for node in function.nodes if node.op.name in options.layouts}

    def admits(node: Expr) -> bool:
        in_layout = node.op.name not in options.layouts or layouts_of(node) in allowed
        return node.op.name not in banned and in_layout and writable(node)

    return Context(
        promised_ranges(function, options.input_ranges if is_entry else {}),
        options.assume_finite,
        frozenset(options.keep),
        admits,
        None if FOLD in options.skip_rules else _fold_limit(run.program),
        fold_room,
        options.exact,
        is_entry,
    )


def _fold_limit(program: Program) -> Callable[[int], int]:
    return (lambda operands: int(program.origin.options.fold_limit)) if is_onnx(program) else usual_fold_limit


def _requested(op: Operator, given: Sequence[str] | str) -> dict[str, str]:
    texts = [given] if isinstance(given, str) else list(given) if isinstance(given, Sequence) else []
    names = list(op.layout_attributes)
    if not 1 <= len(texts) <= len(names) or not all(isinstance(text, str) for text in texts):
        raise EqsatError(f"layouts: {op.name} takes {' and '.join(names)}, not {given!r}")
    result = dict(zip(names, [*texts, "default"], strict=False))
    for name, letters in op.layout_attributes.items():
        if name == "kernel_layout" and result[name] == "default":
            result[name] = f"{letters[2:]}IO" if texts[0].endswith("C") else letters
        try:
            layouts.parse(result[name], letters)
        except EqsatError as error:
            raise EqsatError(f"layouts: {op.name}: {error}") from None
    return result


def _in_layouts(node: Expr, wanted: Mapping[str, str], warn: Callable[[str], None]) -> Expr:
    """The operator in the requested layouts, between transforms from and to those that it had."""
    if all(node.attrs[name] == text for name, text in wanted.items()):
        return node
    operands = list(node.operands)
    moves: list[tuple[Expr, Layout, Layout]] = [
        (operand, layout_of(node.attrs, name, letters), layouts.parse(wanted[name], letters))
        for operand, (name, letters) in zip(operands, node.op.layout_attributes.items(), strict=False)
    ]
    result = result_layout(node.attrs, *next(iter(node.op.layout_attributes.items())))
    for x, source, target in (*moves, (node, result, moves[0][2])):
        if not layouts.divides(target, layouts.logical_shape(x.shape, source)):
            warn(
                f"{node.op.name}({', '.join(str(y.type) for y in operands)}) is left as it is: "
                f"the blocks of {', '.join(wanted.values())} do not divide the axes of {x.type}"
            )
            return node
    operands[: len(moves)] = (
        transformed(x, Transform.between(source, target)) for x, source, target in moves
    )
    changed = node.rebuilt(*operands, **wanted, **({"out_layout": ""} if "out_layout" in node.attrs else {}))
    back = Transform.between(moves[0][2], result)
    if not layouts.divides(back.target, layouts.logical_shape(changed.shape, back.source)):
        return ops.layout_transform(changed, *back.spelled())  # the original pads its last block
    return transformed(changed, back)


def promised_ranges(function: Function, given: Mapping[str, Sequence[float]]) -> dict[str, Range]:
    result = {}
    for name, param in function.inputs.items():
        if name not in given or not isinstance(param.type, TensorType):
            continue
        low, high = (int(b) if isinstance(b, numbers.Integral) else float(b) for b in given[name])
        if not dtypes.is_float(param.dtype):
            least, greatest = dtypes.limits(param.dtype)
            low, high = math.ceil(max(low, least)), math.floor(min(high, greatest))
            if low > high:
                raise EqsatError(
                    f"input_ranges: no {param.dtype} lies in the range {tuple(given[name])} of {name!r}"
                )
        result[name] = ranges.between(low, high, param.dtype)
    return result
