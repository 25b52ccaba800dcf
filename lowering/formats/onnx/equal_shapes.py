"""Telling ONNX Runtime which tensors of a dynamic model have the same shape, and which need not.

It fuses a sum into a convolution, and keeps a product in the blocked layout, only if it sees that the operands'
shapes are equal. Its own inference loses a symbolic size at a dilation or at any operator that is not blocked.
It also gives a tensor the memory of an earlier one whose sizes have the same names, and fails if that is too small.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from onnx import ModelProto, TypeProto

from lowering import ops
from lowering.formats.onnx.flat import is_flat
from lowering.formats.onnx.origin import Origin
from lowering.formats.onnx.value_types import public_name, type_proto
from lowering.ir import dims
from lowering.ir.expr import CONST, VAR, Expr
from lowering.ir.program import Function, Program
from lowering.ir.types import TensorType

_OPSET_OF_FALSE_SLICES = 10


def declarations(program: Program, main: Function, source: ModelProto) -> dict[Expr, TypeProto]:
    """The types to declare. A size that is no input's gets a name that the source model does not use."""
    described = (*source.graph.input, *source.graph.output, *source.graph.value_info)
    taken = {dim.dim_param for value in described for dim in value.type.tensor_type.shape.dim}
    unused = (each for each in map("size_{}".format, itertools.count()) if each not in taken)
    names: dict[dims.Symbolic, str] = {}

    def name(dim: dims.Symbolic) -> str:
        if dim not in names:
            names[dim] = public_name(dim) or next(unused)
        return names[dim]

    return {x: type_proto(x.type, name) for x in _declared(program, main)}


def _declared(program: Program, main: Function) -> Iterator[Expr]:
    if _has_false_names(program):
        computed = (x for f in program.functions for x in f.nodes if x.op not in (VAR, CONST, ops.retype))
        shaped = (x for x in computed if isinstance(x.type, TensorType) and not is_flat(x))
        yield from (x for x in shaped if not dims.is_static(x.shape))
    elif any(node.op is ops.conv2d for node in main.nodes):
        yield from (x for node in main.nodes if _joins_images(node) for x in node.operands)


def _has_false_names(program: Program) -> bool:
    """Whether inference would give unequal sizes one name. In opset 10 a sliced axis keeps that of the whole."""
    origin = program.origin
    if not isinstance(origin, Origin) or origin.as_written:
        return False
    return origin.options.independent_dims or origin.target.opset == _OPSET_OF_FALSE_SLICES


def _joins_images(node: Expr) -> bool:
    if node.op not in (ops.add, ops.multiply) or not isinstance(node.type, TensorType):
        return False
    dynamic = node.rank == 4 and node.dtype == "float32" and not dims.is_static(node.shape)
    return dynamic and all(x.type == node.type for x in node.operands)
