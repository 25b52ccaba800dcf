"""The reference evaluator."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from eqsat.targets.inputs import bind_inputs, flattened
from lowering import ops
from lowering.errors import EqsatError
from lowering.evaluate import evaluate_node
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.program import Function, Program
from lowering.ir.types import byte_size, concrete
from lowering.limits import MAX_RUN_BYTES
from lowering.sizing import EverySize
from lowering.units import in_bytes


def run(program: Program, inputs: Mapping[str, Any], function: str | None = None) -> list[Array]:
    """The results, as arrays that share no memory with the inputs, the constants or each other."""
    entry = program.function(function)
    values, sizes = bind_inputs(entry, inputs)
    _expect_room(program, entry, sizes)
    return [np.array(array) for array in flattened(_call(program, entry, values))]


def _expect_room(program: Program, entry: Function, sizes: Mapping[str, int]) -> None:
    """Decided from the types, before anything is allocated. Other functions' symbols are not known yet."""
    reached = [entry]
    for function in reached:
        if (peak := _peak_bytes(function, sizes if function is entry else {})) > MAX_RUN_BYTES:
            raise EqsatError(
                f"running @{function.name} takes {in_bytes(peak)} at one time, "
                f"over the reference evaluator's limit of {MAX_RUN_BYTES >> 30} GiB"
            )
        names = {node.attrs["function"] for node in function.nodes if node.op is ops.call}
        reached += map(program.function, sorted(names - {each.name for each in reached}))


def _peak_bytes(function: Function, sizes: Mapping[str, int]) -> int:
    known = EverySize(1, sizes)
    held = {node: byte_size(concrete(node.type, known)) for node in function.operators}
    last_reader = {operand: node for node in function.nodes for operand in node.operands}
    live = peak = 0
    for node in function.nodes:
        live += held.get(node, 0)
        peak = max(peak, live)
        if node.op is not ops.tuple_:  # which keeps its operands alive
            live -= sum(held.get(x, 0) for x in set(node.operands) if last_reader[x] is node)
    return peak


def _call(program: Program, function: Function, values: dict[Expr, Any]) -> Any:
    readers = Counter(operand for node in function.nodes for operand in node.operands)
    for node in function.nodes[len(function.params) :]:
        operands = [values[operand] for operand in node.operands]
        if node.op is ops.call:
            callee = program.function(node.attrs["function"])
            values[node] = _call(program, callee, dict(zip(callee.params, operands, strict=True)))
        else:
            values[node] = _evaluated(node, operands)
        for operand in node.operands:
            readers[operand] -= 1
            if not readers[operand] and operand is not function.result:
                del values[operand]
    return values[function.result]


def _evaluated(node: Expr, operands: list[Any]) -> Any:
    """Symbolic types admit operands whose real sizes do not fit."""
    try:
        return evaluate_node(node, operands)
    except EqsatError:
        raise
    except ValueError as error:
        shapes = ", ".join(str(np.shape(operand)) for operand in operands)
        raise EqsatError(f"{node.op.name} cannot take operands of shapes {shapes}: {error}") from None
