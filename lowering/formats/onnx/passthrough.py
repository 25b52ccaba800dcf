"""Nodes that no record describes. They keep their source form, and the deterministic ones merge and fold."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from onnx import NodeProto, TypeProto, defs

from lowering import ops
from lowering.errors import EqsatError, TypeCheckError
from lowering.evaluate import evaluate
from lowering.formats.onnx import graphs, opsets, runtime
from lowering.formats.onnx.control import ReadBody
from lowering.formats.onnx.graphs import DEQUANTIZE, QUANTIZE, STANDARD, without
from lowering.formats.onnx.inference import believed, measured, misleads, onnx_types
from lowering.formats.onnx.loading import note_if_rejected
from lowering.formats.onnx.origin import Label, Source
from lowering.formats.onnx.scope import Facts, Scope
from lowering.formats.onnx.tensors import CODES, is_external, read_tensor
from lowering.formats.onnx.view import View
from lowering.ir import dims
from lowering.ir.expr import Expr, fields
from lowering.ir.operator import Operator
from lowering.ir.types import TensorType, TupleType, Type, UnknownType, byte_size
from lowering.ops.common import axes_in

_NUMPY_DTYPES = set(CODES) - {"bfloat16"}
_ELEMENTWISE = {
    "Acos", "Acosh", "Asin", "Asinh", "Atanh", "BitShift", "Celu", "Cosh", "Elu", "IsInf", "Max", "Mean", "Min",
    "Mish", "Mod", "Pow", "PRelu", "Round", "Selu", "Shrink", "Sinh", "Softplus", "Softsign", "Sum", "Swish",
    "ThresholdedRelu",
}  # fmt: skip
_REDUCTIONS = {"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare"}
_RISING = {"Asinh", "Sinh", "Softplus"}  # everywhere, and with no attribute that could change that
_MOVES = {"Expand", "Flatten", "GatherND", "Reshape", "Slice", "Squeeze", "Tile", "Unsqueeze"}


def passed(node: View, schema: defs.OpSchema, scope: Scope, label: Label, *, as_written: bool) -> list[Expr]:
    """The values of the outputs of one of ONNX's operators. `as_written` keeps it from merging and folding."""
    proto, facts, operands = node.proto, scope.facts, tuple(node.operands)
    source = _source(node, facts)
    if not as_written and (source, operands) in scope.shared:
        return _outputs(scope.shared[source, operands], scope, label)
    inferred, standard = onnx_types(node, schema, facts.protos), proto.domain in STANDARD
    if standard:
        note_if_rejected(node, source, facts)
    typed = list(map(partial(believed, node), node.output_positions, inferred))
    if any(misleads(node, each, type) for each, (type, _) in zip(inferred, typed, strict=True)):
        facts.rejected.update(proto.output)
        facts.misleading = True
    types = [type for type, _ in typed]
    known = measured(node) if standard and not as_written else None
    pure = standard and not as_written and _is_pure(node, schema, types)
    if pure and known is None and facts.foldable.issuperset(operands) and _static_bytes(types) <= facts.spare:
        if folded := _folded(source, operands, types, facts):
            return folded
        pure = False
    expr = scope.add(_node(ops.foreign if pure else ops.opaque, proto, operands, types, source), label, known)
    if pure:
        scope.shared[source, operands] = expr  # its type has fresh symbols, so it equals no other by itself
    return _described(_outputs(expr, scope, label), typed, facts)


def opaque(
    node: View,
    typed: list[tuple[Type, TypeProto]],
    scope: Scope,
    label: Label,
    bodies: Sequence[ReadBody],
    declared: Sequence[TypeProto],
) -> list[Expr]:
    """The values of the outputs of a node that has subgraphs, or that ONNX does not define."""
    source = replace(
        _source(node, scope.facts),
        bodies=tuple(body.body for body in bodies),
        declared=tuple(type.SerializeToString() for type in declared),
    )
    if node.proto.domain == runtime.CONTRIB and not bodies:
        note_if_rejected(node, source, scope.facts)
    operands = (*node.operands, *(value for body in bodies for value in body.captures))
    expr = scope.add(_node(ops.opaque, node.proto, operands, [type for type, _ in typed], source), label)
    return _described(_outputs(expr, scope, label), typed, scope.facts)


def _source(node: View, facts: Facts) -> Source:
    template = _template(node.proto, facts.folder).SerializeToString()
    if node.proto.domain not in STANDARD:
        return Source(template, node.opset)
    name = node.proto.op_type
    return Source(template, node.opset, consumes=_consumed(node), moves=name in _MOVES, rises=name in _RISING)


def _consumed(node: View) -> tuple[int, ...] | None:
    name = node.proto.op_type
    with suppress(TypeCheckError):
        if name in _ELEMENTWISE and node.opset >= opsets.OLDEST:
            return ()
        if name in _REDUCTIONS:
            return axes_in(node.integers("axes") or (), node.x.rank) or None
        if name == "LpNormalization" or (name == "Hardmax" and node.opset >= 13):
            return axes_in([node.get("axis")], node.x.rank)
        if name == "CumSum" and isinstance(axis := next(iter(node.vector(1)), None), int):
            return axes_in([axis], node.x.rank)
    return None


def _node(
    record: Operator, proto: NodeProto, operands: Sequence[Expr], types: list[Type], source: Source
) -> Expr:
    return record(operands, proto.op_type, types[0] if len(types) == 1 else TupleType(tuple(types)), source)


def _described(values: list[Expr], typed: list[tuple[Type, TypeProto]], facts: Facts) -> list[Expr]:
    for value, (type, described) in zip(values, typed, strict=True):
        if type == UnknownType() and described.WhichOneof("value"):
            facts.protos[value] = described
    return values


def _outputs(expr: Expr, scope: Scope, label: Label) -> list[Expr]:
    return [scope.add(field, label) for field in fields(expr)] if isinstance(expr.type, TupleType) else [expr]


def _template(proto: NodeProto, folder: Path | None) -> NodeProto:
    template = NodeProto(
        input=[name and f"input{i}" for i, name in enumerate(proto.input)],
        output=[name and f"output{i}" for i, name in enumerate(proto.output)],
        op_type=proto.op_type,
        domain=None if proto.domain in STANDARD else proto.domain,
        overload=proto.overload or None,
    )
    for attribute in proto.attribute:
        template.attribute.append(without(attribute, "g", "graphs"))
        template.attribute[-1].graphs.extend(graphs.interface(graph, proto) for graph in attribute.graphs)
        if attribute.HasField("g"):
            template.attribute[-1].g.CopyFrom(graphs.interface(attribute.g, proto))
    inline_tensors([template], folder)
    return template


def inline_tensors(nodes: Iterable[NodeProto], folder: Path | None) -> None:
    """Load the external data of tensors that are written back as part of a node."""
    for tensor in graphs.held_tensors(nodes):
        if is_external(tensor):
            tensor.CopyFrom(read_tensor(tensor, tensor.name, folder).whole())


def _is_pure(node: View, schema: defs.OpSchema, results: list[Type]) -> bool:
    """Random operators all have a seed. Runtimes fuse quantization only where it stays as written."""
    if "seed" in opsets.signature(schema).attributes or schema.name in (QUANTIZE, DEQUANTIZE):
        return False
    runs = runtime.kernel_types(schema.name, schema.since_version) or runtime.is_function(schema)
    types = [*(x.type for x in node.operands), *results]
    return bool(runs) and all(getattr(type, "dtype", None) in _NUMPY_DTYPES for type in types)


def _static_bytes(types: list[Type]) -> int:
    return sum(byte_size(t) for t in types if isinstance(t, TensorType) and dims.is_static(t.shape))


def _folded(source: Source, operands: tuple[Expr, ...], types: list[Type], facts: Facts) -> list[Expr] | None:
    """Computed now and not on demand, so that a node which ONNX Runtime cannot run simply stays."""
    if not facts.may_fold(operands, _static_bytes(types)):
        return None
    try:
        values = evaluate(operands, {})
        arrays = runtime.run_node(source.node, source.opset, [values[x] for x in operands])
    except EqsatError:
        return None
    for array, type in zip(arrays, types, strict=True):
        if not isinstance(array, np.ndarray) or array.dtype.name != getattr(type, "dtype", None):
            return None
    fits = facts.may_fold(operands, sum(array.nbytes for array in arrays))
    return facts.computed(arrays) if fits else None
