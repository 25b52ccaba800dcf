"""ONNX graphs as functions."""

from __future__ import annotations

from collections import ChainMap, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, TypeProto, helper

from lowering import ops
from lowering.errors import EqsatError
from lowering.formats.onnx import control, graphs, opsets, raising, ranks, sequences, shortcuts
from lowering.formats.onnx.functions import Functions
from lowering.formats.onnx.graphs import STANDARD, Wiring, describe
from lowering.formats.onnx.importers import imported
from lowering.formats.onnx.inference import contrib_types, operand_types
from lowering.formats.onnx.origin import Label
from lowering.formats.onnx.passthrough import opaque, passed
from lowering.formats.onnx.scope import Facts, Place, Scope
from lowering.formats.onnx.tensors import as_weight, read_tensor
from lowering.formats.onnx.value_types import shapeless
from lowering.formats.onnx.view import View
from lowering.ir.expr import CONST, VAR, Expr
from lowering.ir.program import Function
from lowering.ir.types import TensorType, Type, UnknownType, byte_size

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
    def __init__(
        self, facts: Facts, imports: dict[str, int], functions: Functions, as_written: Set[str]
    ) -> None:
        """The nodes that compute the values in `as_written` pass through."""
        self.facts, self.imports, self.functions, self.as_written = facts, imports, functions, as_written
        self.raises = facts.target.opset != self.opset
        self.bodies: dict[str, Function] = {}
        self.on_trial = False

    @property
    def opset(self) -> int:
        return self.imports.get("", 1)

    @contextmanager
    def trial(self, imports: Mapping[str, int] | None = None) -> Iterator[set[str]]:
        """Reading into scopes that are then dropped, perhaps in other opsets. It gives what is rejected there."""
        before = self.on_trial, self.facts.rejected, self.imports
        self.on_trial, self.facts.rejected, self.imports = True, set(), {**self.imports, **(imports or {})}
        with self.facts.sizes.conditionally():
            yield self.facts.rejected
        self.on_trial, self.facts.rejected, self.imports = before

    def graph(
        self, graph: GraphProto, scope: Scope, names: ChainMap[str, Expr], outputs: Sequence[str]
    ) -> list[Expr]:
        """The outputs' values. The first map of `names` is the graph's own, and holds its inputs."""
        nodes = graphs.needed_nodes(graph, outputs)
        used = {*outputs, *(name for node in nodes for name in node.reads)}
        wanted = used.difference(names.maps[0])
        outer = {name: each[name] for each in reversed(names.maps) for name in used if name in each}
        weights = {name for name, x in outer.items() if not x.operands and x.op is not VAR}
        weights.update(tensor.name for tensor in graph.initializer if tensor.name in wanted)
        declared = {value.name: value.type for value in (*graph.output, *graph.value_info)}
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

    def define(self, wired: Wiring, place: Place, opset: int) -> None:
        names = place.names.maps[0]
        for name, value in self._outputs(wired, place, opset):
            names[name] = value
            place.scope.name(value, name)

    def _outputs(self, wired: Wiring, place: Place, opset: int) -> Iterable[tuple[str, Expr]]:
        proto, op_type, outputs, domain = wired.proto, wired.op_type, wired.outputs, wired.proto.domain
        given = (place.value(name, proto) if name else None for name in wired.inputs)
        inputs = [None if x is None else place.scope.ranked.get(x, x) for x in given]
        standard = domain in STANDARD
        node = View(
            proto,
            inputs,
            opset if standard else self.imports.get(domain, 1),
            self.facts.sizes,
            place.scope.params,
        )
        metadata = tuple([(entry.key, entry.value) for entry in proto.metadata_props[:]])
        label = Label(proto.name, proto.doc_string, metadata)
        function, calls = self.functions.called_by(proto), self.functions.open
        schema = None if function else opsets.schema(op_type, node.opset, domain)
        as_written = not calls and op_type != "Constant" and not self.as_written.isdisjoint(outputs)
        if calls and outputs:
            self.functions.dtypes[calls[-1]][outputs[0]].add(_data_dtype(node))
        if standard and schema:
            _expect_well_formed(node, len(outputs), opsets.signature(schema))
            if self.on_trial and control.has_wrong_rank(node):
                place.scope.fails = True
            if not as_written and node.opset >= opsets.OLDEST:
                node = shortcuts.with_plainer_inputs(node)
                ranks.note_rank(node, place.scope)
            if not as_written and (results := self._understood(node, wired, place, label)):
                return zip(outputs, results, strict=False)
            if self.raises and opset < self.facts.target.opset:
                self._define_upgraded(node, place)
                return []
            if op_type == "Range":
                node.inputs = [_as_scalar(x, place.scope) for x in node.operands]
        names = list(filter(None, outputs))
        bodies = [control.read_body(self, node, graph, place) for graph in graphs.subgraphs(proto)]
        if schema is None:
            values = self._custom(node, bodies, place, label, as_written=as_written)
        elif bodies:
            self.facts.misleading |= control.misleads(node, bodies, self.facts.target.opset)
            values = opaque(node, control.result_types(node, bodies), place.scope, label, bodies, [])
        else:
            values = passed(node, schema, place.scope, label, as_written=as_written)
            known = sequences.content(node, place.scope.sequences) if standard and not as_written else None
            if known is not None:
                place.scope.sequences[values[0]] = known
        return zip(names, values, strict=True)

    def _custom(
        self, node: View, bodies: list[control.ReadBody], place: Place, label: Label, *, as_written: bool
    ) -> list[Expr]:
        """A call of a local function, or an operator that ONNX does not define."""
        declared = [place.declared.get(name, TypeProto()) for name in node.proto.output if name]
        if function := self.functions.called_by(node.proto):
            types = self.functions.result_types(self, function, node, declared)
            if not as_written and (results := self.functions.inlined(self, function, node, place.scope)):
                return results
        else:
            types = contrib_types(node, declared)
        typed = list(zip(types, map(shapeless, declared), strict=True))
        kept = declared if as_written else list(map(_unless_stale, declared, types))
        return opaque(node, typed, place.scope, label, bodies, kept)

    def _understood(self, node: View, wired: Wiring, place: Place, label: Label) -> list[Expr] | None:
        """The first outputs, unless the node has to pass through."""
        op_type, outputs = wired.op_type, wired.outputs
        if op_type == "Constant":
            return self._literal(node.proto, place)
        if op_type == "If":
            branch = control.certain_branch(self, node, place)
            return control.inlined(self, node.proto, branch, place) if branch else None
        if node.opset < opsets.OLDEST:
            return None
        if op_type == "Loop":
            results = control.unrolled(self, node, place)
            return results and place.scope.add_all(results, label)
        value = shortcuts.shortcut(node, place.scope)
        if value is not None and (results := place.scope.add_all([value], label)):
            return results
        if place.quantized.intersection(outputs):
            return None
        if op_type in _INEXACT and self.facts.foldable.issuperset(node.operands):
            return None
        if (results := imported(node) or ranks.elementwise(node, place.scope)) is None:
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
        if id(tensor) not in self.facts.weights:
            stored = read_tensor(tensor, name, self.facts.folder)
            self.facts.weights[id(tensor)] = tensor, stored, as_weight(stored)
        _, stored, weight = self.facts.weights[id(tensor)]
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
        last_input = operands[-1].attrs["value"].array() if operands and operands[-1].op is CONST else None
        raised = raising.upgraded(node.proto, node.opset, opset, _data_dtype(node), last_input)
        if types := operand_types(node, self.facts.protos):
            bare = {name: shapeless(type) for name, type in types.items()}
            raising.expect_loadable(node.proto, node.opset, raised, opset, bare)
        place.used.update(name for proto in raised for name in proto.input)
        for proto in raised:
            self.define(graphs.wiring(proto), place, opset)


def _data_dtype(node: View) -> str | None:
    return getattr(node.operands[0].type, "dtype", None) if node.operands else None


def _unless_stale(declared: TypeProto, known: Type) -> TypeProto:
    """The runtime would believe a wrong rank, and check the rewritten nodes after it against that."""
    stale = isinstance(known, TensorType) and known.rank != len(declared.tensor_type.shape.dim)
    return shapeless(declared) if stale else declared


def _expect_well_formed(node: View, outputs: int, signature: opsets.Signature) -> None:
    if len(node.inputs) not in signature.inputs:
        raise EqsatError(f"{describe(node.proto)} cannot take {len(node.inputs)} inputs")
    if outputs not in signature.outputs:
        raise EqsatError(f"{describe(node.proto)} cannot have {outputs} outputs")
    for name in signature.required:
        if name not in node.attributes:
            raise EqsatError(f"{describe(node.proto)} lacks its attribute {name}")
    for name, attribute in node.attributes.items():
        if attribute.type != signature.attributes.get(name, attribute.type):
            raise EqsatError(f"{describe(node.proto)} has an attribute {name} of the wrong type")


def _as_scalar(x: Expr, scope: Scope) -> Expr:
    """ONNX Runtime runs a Range of one-element vectors, but will not load it if it can infer their rank."""
    if not isinstance(x.type, TensorType) or x.shape != (1,):
        return x
    return (scope.add_all([ops.reshape(x, ())], Label()) or [x])[0]
