"""One budget for the growth of all constants together. By default a file at most doubles, plus 64 KB."""

from __future__ import annotations

from collections.abc import Iterable

from eqsat.search.run import Run
from lowering import ops
from lowering.formats.onnx import is_onnx
from lowering.ir.expr import CONST
from lowering.ir.program import Function
from lowering.ir.types import byte_size, is_fixed

_ALLOWANCE = 64 << 10
_FOR_NODES = 0.75  # of that and of the file's own nodes; the rest is left for the nodes that rules add


def constant_bytes(functions: Iterable[Function]) -> int:
    """Equal constants are stored once. A weight that is only passed through is a call without operands."""
    nodes = (node for function in functions for node in function.nodes if not node.operands)
    stored = {
        node.attrs["value"] if node.op is CONST else node: node.type
        for node in nodes
        if node.op is CONST or (node.op is ops.opaque and is_fixed(node.type))
    }
    return sum(map(byte_size, stored.values()))


def of(before: Function, after: Function) -> int:
    return constant_bytes([after]) - constant_bytes([before])


def room(run: Run) -> float:
    """The bytes by which the program's constants may still grow."""
    program, given = run.program, run.options.max_growth
    present = constant_bytes(program.functions)
    if not is_onnx(program):
        return present + _FOR_NODES * _ALLOWANCE if given is None else given
    source = program.origin
    if given is None:
        rest = source.file_bytes - source.weight_bytes + _ALLOWANCE
        given = source.weight_bytes + _FOR_NODES * rest + max(source.options.fold_limit - _ALLOWANCE, 0)
    return float(max(given - max(present - source.weight_bytes, 0), 0))  # reading folds some operators
