"""ONNX graphs as functions."""

from __future__ import annotations

from collections import ChainMap, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from lowering import ops
from lowering.errors import EqsatError
from lowering.formats.onnx import control, graphs, opsets
from lowering.formats.onnx.graphs import STANDARD, describe
from lowering.formats.onnx.importers import imported
from lowering.formats.onnx.origin import Label
from lowering.formats.onnx.passthrough import passed
from lowering.formats.onnx.scope import Facts, Place, Scope
from lowering.formats.onnx.tensors import as_weight, read_tensor
from lowering.formats.onnx.view import View
from lowering.ir.expr import CONST, VAR, Expr
from lowering.ir.program import Function
from lowering.ir.types import TensorType, UnknownType, byte_size

_LITERALS = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}
# On constants these are left to ONNX Runtime, so that folding gives the very digits that running would.
_INEXACT = {
    "Atan", "Cos", "Erf", "Exp", "Gelu", "Log", "LogSoftmax", "Pow", "ReduceMean", "Sigmoid", "Sin",
    "Softmax", "Tan", "Tanh",
}  # fmt: skip


class Reader:
    def __init__(self, facts: Facts, imports: dict[str, int], local: set[tuple[str, str]]) -> None:
        """`local` has the domain and the name of each function that the model defines."""
        self.facts, self.imports, self.local = facts, imports, local
        self.opset = imports.get("", 1)
        self.bodies: dict[str, Function] = {}
        self.on_trial = False

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Reading under an assumption, into scopes that are then dropped."""
        self.on_trial = True
        with self.facts.sizes.conditionally():
            yield
        self.on_trial = False

    def graph(
        self, graph: GraphProto, scope: Scope, names: ChainMap[str, Expr], outputs: Sequence[str]
    ) -> list[Expr]:
        """The outputs' values. The first map of `names` is the graph's own, and holds its inputs."""
        nodes = graphs.needed_nodes(graph, outputs)
        used = {*outputs, *(name for node in nodes for name in graphs.reads(node))}
        wanted = used - set(names.maps[0])
        weights = {n for n in used if n in names and not names[n].operands and names[n].op is not VAR}
        weights.update(tensor.name for tensor in graph.initializer if tensor.name in wanted)
        declared = {value.name: value.type for value in graph.value_info}
        quantized, shared = graphs.quantized_values(nodes, weights), graphs.shared_values(nodes, weights)
        place = Place(scope, names, declared, used, quantized, shared, deque(nodes))
        names.update({t.name: self._tensor(t, t.name, place) for t in graph.initializer if t.name in wanted})
        for sparse in graph.sparse_initializer:
            if sparse.values.name in wanted:
                node = ops.opaque([], "initializer", UnknownType(), sparse.SerializeToString())
                names[sparse.values.name] = scope.add(node, Label())
        while place.pending:
            self.define(place.pending.popleft(), place, self.opset)
        return [place.value(name, f"graph {graph.name!r}") for name in outputs]

    def define(self, proto: NodeProto, place: Place, opset: int) -> None:
        for name, value in self._outputs(proto, place, opset):
            place.names[name] = value
            place.scope.name(value, name)

    def _outputs(self, proto: NodeProto, place: Place, opset: int) -> Iterable[tuple[str, Expr]]:
        inputs = [place.value(name, describe(proto)) if name else None for name in proto.input]
        standard = proto.domain in STANDARD
        node = View(proto, inputs, opset if standard else self.imports.get(proto.domain, 1), self.facts.sizes)
        label = Label(proto.name, proto.doc_string, tuple((e.key, e.value) for e in proto.metadata_props))
        is_local = (proto.domain, proto.op_type) in self.local
        schema = None if is_local else opsets.schema(proto.op_type, node.opset, proto.domain)
        if standard and schema:
            _expect_well_formed(proto, schema)
            place.scope.fails |= control.has_wrong_rank(node)
            if results := self._understood(node, place, label):
                return zip(proto.output, results, strict=False)
            if opset < self.facts.target.opset:
                self._define_upgraded(node, place)
                return []
            if proto.op_type == "Range":
                node.inputs = [_as_scalar(x, place.scope) for x in node.operands]
        bodies = [control.read_body(self, node, graph, place) for graph in graphs.subgraphs(proto)]
        return zip(filter(None, proto.output), passed(node, schema, bodies, place, label), strict=True)

    def _understood(self, node: View, place: Place, label: Label) -> list[Expr] | None:
        """The first outputs, unless the node has to pass through."""
        op_type, outputs = node.proto.op_type, node.proto.output
        if op_type == "Constant":
            return self._literal(node.proto, place)
        if op_type == "If":
            branch = control.certain_branch(self, node, place)
            return control.inlined(self, node.proto, branch, place) if branch else None
        if node.opset < opsets.OLDEST or place.quantized.intersection(outputs):
            return None
        if op_type in _INEXACT and self.facts.foldable.issuperset(node.operands):
            return None
        if (results := imported(node)) is None:
            return None
        # A batch norm with further outputs is in training mode, whether or not they are used.
        rest = set(filter(None, outputs[len(results) :]))
        if rest & place.used or (rest and op_type == "BatchNormalization"):
            return None
        return place.scope.add_all(results, label)

    def _literal(self, proto: NodeProto, place: Place) -> list[Expr] | None:
        for attribute in proto.attribute:
            if attribute.name == "value":
                return [self._tensor(attribute.t, proto.output[0], place)]
            if attribute.name in _LITERALS:
                value = np.asarray(helper.get_attribute_value(attribute), _LITERALS[attribute.name])
                return [self.facts.constant(value)]
        return None

    def _tensor(self, tensor: TensorProto, name: str, place: Place) -> Expr:
        """A large weight with several readers is opaque: folding anything into it would write it twice."""
        stored = read_tensor(tensor, name, self.facts.folder)
        weight = as_weight(stored)
        if weight is not None and (
            name not in place.shared or byte_size(weight.type) <= self.facts.fold_limit
        ):
            return self.facts.constant(weight)
        type = UnknownType() if weight is None else weight.type
        node = place.scope.add(ops.opaque([], "initializer", type, stored), Label())
        self.facts.protos[node] = helper.make_tensor_type_proto(tensor.data_type, list(tensor.dims))
        return node

    def _define_upgraded(self, node: View, place: Place) -> None:
        operands, opset = node.operands, self.facts.target.opset
        dtype = getattr(operands[0].type, "dtype", None) if operands else None
        last_input = operands[-1].attrs["value"].array() if operands and operands[-1].op is CONST else None
        for proto in opsets.upgraded(node.proto, node.opset, opset, dtype, last_input):
            self.define(proto, place, opset)


def _expect_well_formed(proto: NodeProto, schema: Any) -> None:
    if not schema.min_input <= len(proto.input) <= schema.max_input:
        raise EqsatError(f"{describe(proto)} cannot take {len(proto.input)} inputs")
    if not schema.min_output <= len(proto.output) <= schema.max_output:
        raise EqsatError(f"{describe(proto)} cannot have {len(proto.output)} outputs")
    given = {attribute.name: attribute.type for attribute in proto.attribute}
    for name, declared in schema.attributes.items():
        if declared.required and name not in given:
            raise EqsatError(f"{describe(proto)} lacks its attribute {name}")
        if name in given and given[name] != declared.type.value:
            raise EqsatError(f"{describe(proto)} has an attribute {name} of the wrong type")


def _as_scalar(x: Expr, scope: Scope) -> Expr:
    """ONNX Runtime runs a Range of one-element vectors, but will not load it if it can infer their rank."""
    if not isinstance(x.type, TensorType) or x.shape != (1,):
        return x
    return (scope.add_all([ops.reshape(x, ())], Label()) or [x])[0]
