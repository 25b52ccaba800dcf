"""ONNX graphs as functions."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper

from lowering import ops
from lowering.errors import EqsatError
from lowering.evaluate import evaluate
from lowering.formats.onnx import graphs, opsets, runtime
from lowering.formats.onnx.graphs import DEQUANTIZE, QUANTIZE, STANDARD, describe, without
from lowering.formats.onnx.importers import imported
from lowering.formats.onnx.inference import infer, measured
from lowering.formats.onnx.origin import Body, Label, Source
from lowering.formats.onnx.scope import Facts, Scope
from lowering.formats.onnx.tensors import CODES, as_weight, is_external, read_tensor
from lowering.formats.onnx.value_types import read_type
from lowering.formats.onnx.view import View
from lowering.ir import dims
from lowering.ir.expr import CONST, VAR, Expr, fields
from lowering.ir.program import Function
from lowering.ir.types import TensorType, TupleType, Type, UnknownType, byte_size, elements

_LITERALS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


@dataclass
class _Place:
    """A graph being read. A branch that is inlined has its own place in the enclosing scope."""

    scope: Scope
    names: ChainMap[str, Expr]
    declared: dict[str, TypeProto]
    used: set[str]
    quantized: set[str]

    def value(self, name: str, reader: str) -> Expr:
        if name not in self.names:
            raise EqsatError(f"{reader} reads {name!r}, which nothing defines")
        return self.scope.reach(self.names[name])


class Reader:
    def __init__(
        self, facts: Facts, imports: dict[str, int], local: set[tuple[str, str]], folder: Path | None
    ):
        self.facts, self.imports, self.local, self.folder = facts, imports, local, folder
        self.bodies: dict[str, Function] = {}
        self._numbers = itertools.count(1)

    def graph(
        self, graph: GraphProto, scope: Scope, names: ChainMap[str, Expr], outputs: Sequence[str]
    ) -> list[Expr]:
        """The outputs' values. The first map of `names` is the graph's own, and holds its inputs."""
        nodes = graphs.needed_nodes(graph, outputs)
        used = {*outputs, *(name for node in nodes for name in graphs.reads(node))}
        wanted = used - set(names.maps[0])
        names.update({t.name: self._tensor(t, t.name, scope) for t in graph.initializer if t.name in wanted})
        for sparse in graph.sparse_initializer:
            if sparse.values.name in wanted:
                node = ops.opaque([], "initializer", UnknownType(), sparse.SerializeToString())
                names[sparse.values.name] = scope.add(node, Label())
        declared = {value.name: value.type for value in graph.value_info}
        weights = {
            name for name in used if name in names and not names[name].operands and names[name].op is not VAR
        }
        place = _Place(scope, names, declared, used, graphs.quantized_values(nodes, weights))
        for proto in nodes:
            self._define(proto, place, self.imports.get("", 0))
        return [place.value(name, f"graph {graph.name!r}") for name in outputs]

    def _tensor(self, tensor: TensorProto, name: str, scope: Scope) -> Expr:
        stored = read_tensor(tensor, name, self.folder)
        if (weight := as_weight(stored)) is not None:
            return self.facts.constant(weight)
        node = scope.add(ops.opaque([], "initializer", UnknownType(), stored), Label())
        self.facts.protos[node] = helper.make_tensor_type_proto(tensor.data_type, list(tensor.dims))
        return node

    def _define(self, proto: NodeProto, place: _Place, opset: int) -> None:
        for name, value in self._outputs(proto, place, opset):
            place.names[name] = value
            place.scope.name(value, name)

    def _outputs(self, proto: NodeProto, place: _Place, opset: int) -> Iterable[tuple[str, Expr]]:
        inputs = [place.value(name, describe(proto)) if name else None for name in proto.input]
        standard = proto.domain in STANDARD and ("", proto.op_type) not in self.local
        node = View(proto, inputs, opset if standard else self.imports.get(proto.domain, 1), self.facts.sizes)
        label = Label(proto.name, proto.doc_string, tuple((e.key, e.value) for e in proto.metadata_props))
        schema = opsets.schema(proto.op_type, node.opset, proto.domain)
        if standard and schema:
            if not schema.min_input <= len(inputs) <= schema.max_input:
                raise EqsatError(f"{describe(proto)} cannot take {len(inputs)} inputs in opset {opset}")
            results = (
                self._literal(proto, place)
                or self._taken_branch(node, place)
                or self._records(node, place, label)
            )
            if results:
                return zip(proto.output, results, strict=False)
            if opset < self.facts.target.opset:
                return self._upgraded(node, place)
        return zip(filter(None, proto.output), self._passed(node, place, label, standard), strict=True)

    def _literal(self, proto: NodeProto, place: _Place) -> list[Expr] | None:
        for attribute in proto.attribute if proto.op_type == "Constant" else ():
            if attribute.name == "value":
                return [self._tensor(attribute.t, proto.output[0], place.scope)]
            if attribute.name in _LITERALS:
                value = np.asarray(helper.get_attribute_value(attribute), _LITERALS[attribute.name])
                return [self.facts.constant(value)]
        return None

    def _taken_branch(self, node: View, place: _Place) -> list[Expr] | None:
        if node.proto.op_type != "If" or node.x.op is not CONST or elements(node.x.type) != 1:
            return None
        branch = node.get("then_branch" if node.x.attrs["value"].array().item() else "else_branch")
        if branch is None or len(branch.output) != len(node.proto.output):
            raise EqsatError(f"{describe(node.proto)} has no branch with {len(node.proto.output)} outputs")
        return self.graph(
            branch, place.scope, place.names.new_child(), [value.name for value in branch.output]
        )

    def _records(self, node: View, place: _Place, label: Label) -> list[Expr] | None:
        outputs = node.proto.output
        if node.opset < opsets.OLDEST or place.quantized.intersection(outputs):
            return None
        results = imported(node)
        if results is None:
            return None
        # A batch norm with further outputs is in training mode, whether or not they are used.
        rest = set(filter(None, outputs[len(results) :]))
        if rest & place.used or (rest and node.proto.op_type == "BatchNormalization"):
            return None
        return place.scope.add_all(results, label)

    def _upgraded(self, node: View, place: _Place) -> list[tuple[str, Expr]]:
        operands = node.operands
        dtype = getattr(operands[0].type, "dtype", None) if operands else None
        last_input = operands[-1].attrs["value"].array() if operands and operands[-1].op is CONST else None
        for proto in opsets.upgraded(node.proto, node.opset, self.facts.target.opset, dtype, last_input):
            self._define(proto, place, self.facts.target.opset)
        return []

    def _passed(self, node: View, place: _Place, label: Label, standard: bool) -> list[Expr]:
        proto, scope = node.proto, place.scope
        template = self._template(proto)
        bodies, captures, results = self._bodies(node, place)
        schema = (
            None
            if (proto.domain, proto.op_type) in self.local
            else opsets.schema(proto.op_type, node.opset, proto.domain)
        )
        outputs = list(filter(None, proto.output))
        declared = [] if schema else [place.declared.get(name, TypeProto()) for name in outputs]
        source = Source(
            template.SerializeToString(), node.opset, bodies, tuple(t.SerializeToString() for t in declared)
        )
        pure = standard and schema is not None and not bodies and _is_pure(node, schema)
        operands = (*node.operands, *captures)
        if pure and (source, operands) in scope.shared:
            return self._fields(scope.shared[source, operands], scope, label)
        known = measured(node) if standard and schema else None
        if pure and known is None and self.facts.foldable.issuperset(operands):
            if folded := self._folded(node, source, schema):
                return folded
            pure = False
        if bodies:
            typed = [(type, TypeProto()) for type in self._body_types(node, results, standard)]
        elif schema:
            typed = infer(node, schema, self.facts.protos)
        else:
            typed = [(self.ranked(type), TypeProto()) for type in declared]
        types = [type for type, _ in typed]
        record = ops.foreign if pure and all(getattr(t, "dtype", None) for t in types) else ops.opaque
        expr = record(
            operands, proto.op_type, types[0] if len(types) == 1 else TupleType(tuple(types)), source
        )
        expr = scope.add(expr, label, known)
        if record is ops.foreign:
            scope.shared[source, operands] = expr
        values = self._fields(expr, scope, label)
        for value, (type, described) in zip(values, typed, strict=True):
            if type == UnknownType() and described.WhichOneof("value"):
                self.facts.protos[value] = described
        return values

    def _fields(self, expr: Expr, scope: Scope, label: Label) -> list[Expr]:
        return (
            [scope.add(field, label) for field in fields(expr)]
            if isinstance(expr.type, TupleType)
            else [expr]
        )

    def _template(self, proto: NodeProto) -> NodeProto:
        template = NodeProto(
            input=[name and f"input{i}" for i, name in enumerate(proto.input)],
            output=[name and f"output{i}" for i, name in enumerate(proto.output)],
            op_type=proto.op_type,
            domain=None if proto.domain in STANDARD else proto.domain,
            overload=proto.overload or None,
        )
        for attribute in sorted(proto.attribute, key=lambda attribute: attribute.name):
            template.attribute.append(without(attribute, "g", "graphs"))
            template.attribute[-1].graphs.extend(map(graphs.emptied, attribute.graphs))
            if attribute.HasField("g"):
                template.attribute[-1].g.CopyFrom(graphs.emptied(attribute.g))
        inline_tensors([template], self.folder)
        return template

    def _folded(self, node: View, source: Source, schema: Any) -> list[Expr] | None:
        """ONNX Runtime computes it now, so that a node which it cannot run simply stays."""
        operands = tuple(node.operands)
        expected = [type for type, _ in infer(node, schema, self.facts.protos)]
        static = [type for type in expected if isinstance(type, TensorType) and dims.is_static(type.shape)]
        if not self.facts.may_fold(operands, sum(map(byte_size, static))):
            return None
        try:
            values = evaluate(operands, {})
            arrays = runtime.run_node(source.node, source.opset, [values[x] for x in operands])
        except EqsatError:
            return None
        for array, type in zip(arrays, expected, strict=True):
            if not isinstance(array, np.ndarray) or array.dtype.name != getattr(type, "dtype", None):
                return None
        fits = self.facts.may_fold(operands, sum(array.nbytes for array in arrays))
        return list(map(self.facts.constant, arrays)) if fits else None

    def ranked(self, declared: TypeProto) -> Type:
        """A declared type without its sizes, which go stale when a model is edited, or vary within a loop."""
        return read_type(declared, lambda dim: self.facts.sizes.fresh())

    def _bodies(self, node: View, place: _Place) -> tuple[tuple[Body, ...], list[Expr], list[list[Type]]]:
        bodies, captures, results = [], [], []
        ordered = sorted(node.proto.attribute, key=lambda attribute: attribute.name)
        for graph in (g for a in ordered for g in ([a.g] if a.HasField("g") else a.graphs)):
            types = [self.ranked(value.type) for value in graph.input]
            if node.proto.op_type == "Loop":
                types[1:] = _carried(types[1:], [None if x is None else x.type for x in node.inputs[1:]])
            while True:
                scope = Scope(self.facts, place.scope)
                names = {
                    v.name: scope.parameter(VAR(v.name, t)) for v, t in zip(graph.input, types, strict=True)
                }
                values = self.graph(
                    graph, scope, place.names.new_child(names), [v.name for v in graph.output]
                )
                returned = [value.type for value in values]
                kept = types[:1] + _carried(types[1:], returned) if node.proto.op_type == "Loop" else types
                if kept == types:
                    break
                types = kept
            function, captured = scope.function(
                f"{node.proto.op_type.lower()}_body_{next(self._numbers)}", values
            )
            self.bodies[function.name] = function
            bodies.append(Body(function.name, len(captured)))
            captures += captured
            results.append(returned)
        return tuple(bodies), captures, results

    def _body_types(self, node: View, results: list[list[Type]], standard: bool) -> list[Type]:
        outputs = node.proto.output
        types: list[Type] = [UnknownType()] * len(outputs)
        if standard and node.proto.op_type == "If" and [len(r) for r in results] == [len(outputs)] * 2:
            types = list(map(self._either, *results))
        elif standard and node.proto.op_type in ("Loop", "Scan") and len(results[0]) >= len(outputs):
            types = [UnknownType(getattr(type, "dtype", None)) for type in results[0][-len(outputs) :]]
        return [type for name, type in zip(outputs, types, strict=True) if name]

    def _either(self, a: Type, b: Type) -> Type:
        if isinstance(a, TensorType) and isinstance(b, TensorType) and a.rank == b.rank:
            pairs = zip(a.shape, b.shape, strict=True)
            return TensorType(tuple(m if m == n else self.facts.sizes.fresh() for m, n in pairs), a.dtype)
        return UnknownType(getattr(a, "dtype", None) or getattr(b, "dtype", None))


def _carried(declared: list[Type], actual: Sequence[Type | None]) -> list[Type]:
    """A loop's variables keep their declared rank only if every value that they take is known to have it."""
    types = list(declared)
    for i, (type, other) in enumerate(zip(declared, actual, strict=False)):
        if isinstance(type, TensorType) and other is not None and getattr(other, "rank", None) != type.rank:
            types[i] = UnknownType(type.dtype)
    return types


def _is_pure(node: View, schema: Any) -> bool:
    """Whether the node may be merged and folded. Runtimes fuse quantization only where it stays as written."""
    if "seed" in schema.attributes or node.proto.op_type in (QUANTIZE, DEQUANTIZE, "Dropout"):
        return False
    runs = runtime.kernel_types(schema.name, schema.since_version) or schema.has_function
    return bool(runs) and all(
        getattr(x.type, "dtype", None) in set(CODES) - {"bfloat16"} for x in node.operands
    )


def inline_tensors(nodes: Iterable[NodeProto], folder: Path | None) -> None:
    """Load the external data of tensors that are written back as part of a node."""
    for tensor in graphs.held_tensors(nodes):
        if is_external(tensor):
            tensor.CopyFrom(read_tensor(tensor, tensor.name, folder).whole())
