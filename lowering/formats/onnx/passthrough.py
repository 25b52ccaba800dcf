"""Nodes that no record describes. They keep their source form, and the deterministic ones merge and fold."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from onnx import NodeProto, TypeProto, defs

from lowering import ops
from lowering.errors import EqsatError
from lowering.evaluate import evaluate
from lowering.formats.onnx import graphs, runtime
from lowering.formats.onnx.control import ReadBody, result_types
from lowering.formats.onnx.graphs import DEQUANTIZE, QUANTIZE, STANDARD, without
from lowering.formats.onnx.inference import infer, measured
from lowering.formats.onnx.origin import Label, Source
from lowering.formats.onnx.scope import Facts, Place, Scope
from lowering.formats.onnx.tensors import CODES, is_external, read_tensor
from lowering.formats.onnx.view import View
from lowering.ir import dims
from lowering.ir.expr import Expr, fields
from lowering.ir.types import TensorType, TupleType, Type, UnknownType, byte_size

_NUMPY_DTYPES = set(CODES) - {"bfloat16"}


def passed(
    node: View, schema: defs.OpSchema | None, bodies: list[ReadBody], place: Place, label: Label
) -> list[Expr]:
    """The values of the outputs that the node has."""
    proto, scope, facts = node.proto, place.scope, place.scope.facts
    declared = [] if schema else [place.declared.get(name, TypeProto()) for name in proto.output if name]
    source = Source(
        _template(proto, facts.folder).SerializeToString(),
        node.opset,
        tuple(body.body for body in bodies),
        tuple(type.SerializeToString() for type in declared),
    )
    operands = (*node.operands, *(value for body in bodies for value in body.captures))
    if (source, operands) in scope.shared:
        return _outputs(scope.shared[source, operands], scope, label)
    if bodies:
        typed = [(type, TypeProto()) for type in result_types(node, bodies)]
    elif schema:
        typed = infer(node, schema, facts.protos)
    else:
        typed = [(facts.ranked(type), TypeProto()) for type in declared]
    types = [type for type, _ in typed]
    standard = schema is not None and proto.domain in STANDARD
    known = measured(node) if standard else None
    pure = standard and not bodies and _is_pure(node, schema, types)
    if pure and known is None and facts.foldable.issuperset(operands):
        if folded := _folded(source, operands, types, facts):
            return folded
        pure = False
    record = ops.foreign if pure else ops.opaque
    expr = record(operands, proto.op_type, types[0] if len(types) == 1 else TupleType(tuple(types)), source)
    expr = scope.add(expr, label, known)
    if pure:
        scope.shared[source, operands] = expr  # its type has fresh symbols, so it equals no other by itself
    values = _outputs(expr, scope, label)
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
        template.attribute[-1].graphs.extend(map(graphs.emptied, attribute.graphs))
        if attribute.HasField("g"):
            template.attribute[-1].g.CopyFrom(graphs.emptied(attribute.g))
    inline_tensors([template], folder)
    return template


def inline_tensors(nodes: Iterable[NodeProto], folder: Path | None) -> None:
    """Load the external data of tensors that are written back as part of a node."""
    for tensor in graphs.held_tensors(nodes):
        if is_external(tensor):
            tensor.CopyFrom(read_tensor(tensor, tensor.name, folder).whole())


def _is_pure(node: View, schema: defs.OpSchema | None, results: list[Type]) -> bool:
    """Random operators all have a seed. Runtimes fuse quantization only where it stays as written."""
    if schema is None or "seed" in schema.attributes or schema.name in (QUANTIZE, DEQUANTIZE):
        return False
    runs = runtime.kernel_types(schema.name, schema.since_version) or runtime.is_function(schema)
    types = [*(x.type for x in node.operands), *results]
    return bool(runs) and all(getattr(type, "dtype", None) in _NUMPY_DTYPES for type in types)


def _folded(source: Source, operands: tuple[Expr, ...], types: list[Type], facts: Facts) -> list[Expr] | None:
    """Computed now and not on demand, so that a node which ONNX Runtime cannot run simply stays."""
    static = [type for type in types if isinstance(type, TensorType) and dims.is_static(type.shape)]
    if not facts.may_fold(operands, sum(map(byte_size, static))):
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
    return list(map(facts.constant, arrays)) if fits else None
