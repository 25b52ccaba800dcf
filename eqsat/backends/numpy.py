"""The reference evaluator."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from eqsat.backends.inputs import bind_inputs, flattened
from lowering import ops
from lowering.errors import EqsatError
from lowering.evaluate import evaluate_node
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr
from lowering.ir.program import Function, Program


def run(program: Program, inputs: Mapping[str, Any], function: str | None = None) -> list[Array]:
    """The results, as arrays that share no memory with the inputs, the constants or each other."""
    entry = program.function(function)
    values, _ = bind_inputs(entry, inputs)
    return [np.array(array) for array in flattened(_call(program, entry, values))]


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
