"""A Program as an ONNX model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, SparseTensorProto, TypeProto, helper

from lowering import ops
from lowering.errors import EqsatError, TypeCheckError
from lowering.formats.onnx import opsets
from lowering.formats.onnx.calls import Call, Operand
from lowering.formats.onnx.equal_shapes import declarations
from lowering.formats.onnx.files import SMALLEST_EXTERNAL, Written
from lowering.formats.onnx.graphs import subgraphs, without
from lowering.formats.onnx.origin import Label, Origin, Source
from lowering.formats.onnx.target import PASSED_THROUGH, Target
from lowering.formats.onnx.tensors import Stored, as_stored
from lowering.formats.onnx.value_types import type_proto
from lowering.ir.constant import Constant
from lowering.ir.expr import CONST, Expr
from lowering.ir.program import Function, Program
from lowering.ir.types import TupleType, Type, byte_size, leaves


@dataclass(eq=False)
class _Value:
    """Named last, once it is known which values are the model's outputs."""

    hint: str
    graph: _Graph | None = None  # the one in which a node computes it
    stored: Stored | SparseTensorProto | None = None
    name: str | None = None
    declared: bytes = b""


_Values = list[_Value | None]  # a tuple's leaves; None for one that ONNX's operator does not give


@dataclass(eq=False)
class _Node:
    proto: NodeProto
    label: Label
    inputs: _Values
    outputs: _Values
    bodies: Sequence[_Graph] = ()


@dataclass(eq=False)
class _Graph:
    inputs: list[_Value] = field(default_factory=list)
    outputs: list[_Value] = field(default_factory=list)
    nodes: list[_Node] = field(default_factory=list)
    constants: dict[Constant | Stored | int, _Value] = field(default_factory=dict)

    def add(self, op_type: str, label: Label, inputs: _Values, count: int = 1) -> _Node:
        outputs: _Values = [_Value(label.value or label.name or op_type, self) for _ in range(count)]
        self.nodes.append(_Node(NodeProto(op_type=op_type), label, inputs, outputs))
        return self.nodes[-1]

    def copy(self, value: _Value) -> _Value:
        return _present(self.add("Identity", Label(value=value.hint), [value]).outputs)[0]


def write_model(program: Program, function: str | None = None) -> Written:
    main, origin = program.function(function), program.origin
    is_original = isinstance(origin, Origin) and main is program.functions[0]
    target = origin.target if isinstance(origin, Origin) else Target()
    model = without(origin.header) if is_original else _plain_header(main, target.opset)
    writer = _Writer(program, target, declarations(program, main, origin.model if is_original else model))
    graph = writer.main
    graph.inputs = [_Value(value.name, name=value.name) for value in model.graph.input]
    results = writer.function(main, [[value] for value in graph.inputs], graph)
    named = {value.name: value for value in graph.inputs}
    for value, output in zip(_present(results), model.graph.output, strict=True):
        if output.name not in named:
            named[output.name] = value if value.name is None else graph.copy(value)
            named[output.name].name = output.name
    namer = _Namer(filter(None, named))
    namer.fill(graph, model.graph)
    initializers = list(origin.defaults.values()) if is_original else []
    initializers += namer.initializers(graph, model.graph)
    for key, text in origin.metadata.items() if is_original else ():
        entries = [entry for entry in model.metadata_props if entry.key == key]
        (entries[0] if entries else model.metadata_props.add(key=key)).value = text
    return Written(model, initializers)


def _plain_header(function: Function, opset: int) -> ModelProto:
    for name, param in function.inputs.items():
        if isinstance(param.type, TupleType):
            raise EqsatError(f"ONNX cannot express input {name!r}, which is a tuple")
    types = leaves(function.result.type)
    names = map(_Namer(function.inputs).unique, ["output"] * len(types))
    inputs = [helper.make_value_info(name, type_proto(param.type)) for name, param in function.inputs.items()]
    outputs = [
        helper.make_value_info(name, type_proto(type)) for name, type in zip(names, types, strict=True)
    ]
    return helper.make_model(
        helper.make_graph([], function.name, inputs, outputs),
        opset_imports=[helper.make_opsetid("", opset)],
        ir_version=opsets.least_ir_version(opset),
        producer_name="eqsat",
    )


def _present(values: _Values) -> list[_Value]:
    if None in values:
        raise EqsatError(
            "ONNX cannot express a program that uses a dropout's mask or a batch norm's statistics"
        )
    return [value for value in values if value is not None]


def _field_leaves(type: Type, index: int) -> slice:
    assert isinstance(type, TupleType)
    start = sum(len(leaves(earlier)) for earlier in type.fields[:index])
    return slice(start, start + len(leaves(type.fields[index])))


class _Writer:
    def __init__(self, program: Program, target: Target, declared: Mapping[Expr, TypeProto]) -> None:
        self.program, self.target, self.declared = program, target, declared
        self.main = _Graph()

    def function(self, function: Function, arguments: Sequence[_Values], graph: _Graph) -> _Values:
        values = dict(zip(function.params, arguments, strict=True))
        joints = self._joints(function)
        absorbed = {inner for inner, _ in joints.values()}
        for node in function.nodes[len(function.params) :]:
            if node.op is CONST or node in absorbed:
                continue
            label = function.labels.get(node)
            label = label if isinstance(label, Label) else Label()
            if node in joints:
                inner, joint = joints[node]
                if isinstance(named := function.labels.get(inner), Label):
                    label = replace(named, value=label.value)
                values[node] = self._operand(joint, values, graph, label)
            else:
                values[node] = self._node(node, values, graph, label)
            if node in self.declared and (value := values[node][0]):
                value.declared = value.declared or self.declared[node].SerializeToString()
        return self._operand(function.result, values, graph)

    def _joints(self, function: Function) -> dict[Expr, tuple[Expr, Call]]:
        """The nodes that are written together with an operand that nothing else reads."""
        readers = Counter(operand for node in function.nodes for operand in node.operands)
        joints = {}
        for node in function.nodes:
            for position, inner in enumerate(node.operands):
                if (
                    node not in joints
                    and readers[inner] == 1
                    and (joint := self.target.joined(node, position, inner))
                ):
                    joints[node] = inner, joint
        return joints

    def _node(self, node: Expr, values: dict[Expr, _Values], graph: _Graph, label: Label) -> _Values:
        def operands() -> list[_Values]:
            return [self._operand(operand, values, graph) for operand in node.operands]

        if node.op is ops.tuple_:
            return [value for operand in operands() for value in operand]
        if node.op is ops.field:
            taken = operands()[0][_field_leaves(node.operands[0].type, node.attrs["index"])]
            for value in filter(None, taken):
                value.hint = label.value or value.hint
            return taken
        if node.op is ops.call:
            return self.function(self.program.function(node.attrs["function"]), operands(), graph)
        if node.op in PASSED_THROUGH:
            return self._passed(
                node, [value for operand in operands() for value in _present(operand)], graph, label
            )
        try:
            spelled = self.target.spell(node)
        except TypeCheckError as error:
            types = ", ".join(str(operand.type) for operand in node.operands)
            raise EqsatError(
                f"ONNX opset {self.target.opset} cannot express {node.op.name}({types}): {error}"
            ) from None
        results = self._operand(spelled, values, graph, label)
        return results + [None] * (len(leaves(node.type)) - len(results))

    def _operand(
        self, operand: Operand, values: dict[Expr, _Values], graph: _Graph, label: Label | None = None
    ) -> _Values:
        if isinstance(operand, np.ndarray | Constant):
            return [self._constant(operand if isinstance(operand, Constant) else Constant.of(operand), graph)]
        if isinstance(operand, Expr):
            return [self._constant(operand.attrs["value"], graph)] if operand.op is CONST else values[operand]
        call = operand.in_opset(self.target.opset)
        inputs = [None if x is None else _present(self._operand(x, values, graph))[0] for x in call.inputs]
        node = graph.add(call.op_type, label or Label(), inputs, call.outputs)
        node.proto.attribute.extend(helper.make_attribute(*item) for item in sorted(call.attributes.items()))
        return node.outputs

    def _constant(self, constant: Constant, graph: _Graph) -> _Value:
        """Weights are written once, in the main graph. Small ones stay where shape inference sees them."""
        home = graph if byte_size(constant.type) < SMALLEST_EXTERNAL else self.main
        if constant not in home.constants:
            stored = as_stored(constant)
            home.constants[constant] = _Value(stored.header.name or "constant", stored=stored)
        return home.constants[constant]

    def _passed(self, node: Expr, operands: list[_Value], graph: _Graph, label: Label) -> _Values:
        source = node.attrs["source"]
        if isinstance(source, Stored):
            return [self.main.constants.setdefault(source, _Value(source.header.name, stored=source))]
        if isinstance(source, bytes):
            sparse = SparseTensorProto.FromString(source)
            return [self.main.constants.setdefault(id(node), _Value(sparse.values.name, stored=sparse))]
        if not isinstance(source, Source):
            raise EqsatError(f"ONNX cannot express {node.attrs['name']}, whose meaning eqsat does not know")
        proto, rest = NodeProto.FromString(source.node), iter(operands)
        inputs: _Values = [next(rest) if name else None for name in proto.input]
        bodies = []
        for body, header in zip(source.bodies, subgraphs(proto), strict=True):
            inner = _Graph([_Value(value.name) for value in header.input])
            arguments: list[_Values] = [[value] for value in inner.inputs]
            arguments += [[next(rest)] for _ in range(body.captures)]
            for value in _present(self.function(self.program.function(body.function), arguments, inner)):
                own = value.graph is inner and value not in inner.outputs
                inner.outputs.append(value if own else self._returned(value, inner))
            bodies.append(inner)
        hint, declared = label.value or label.name or proto.op_type, iter(source.declared)
        outputs = [
            _Value(hint, graph, declared=next(declared, b"")) if name else None for name in proto.output
        ]
        graph.nodes.append(_Node(proto, label, inputs, outputs, bodies))
        return [value for value in outputs if value]

    def _returned(self, value: _Value, graph: _Graph) -> _Value:
        """A subgraph's output must be the result of one of its own nodes."""
        if not isinstance(value.stored, Stored) or value.stored.size >= SMALLEST_EXTERNAL:
            return graph.copy(value)
        node = graph.add("Constant", Label(value=value.hint), [])
        node.proto.attribute.append(helper.make_attribute("value", value.stored.whole()))
        return _present(node.outputs)[0]


class _Namer:
    """Gives every value and node a name that no other has, in any graph of the model."""

    def __init__(self, taken: Iterable[str]) -> None:
        self.taken = set(taken)
        self.suffixes: Counter[str] = Counter()

    def unique(self, hint: str) -> str:
        name = hint
        while name in self.taken:
            self.suffixes[hint] += 1
            name = f"{hint}_{self.suffixes[hint]}"
        self.taken.add(name)
        return name

    def name(self, value: _Value | None) -> str:
        if value is None:
            return ""
        if value.name is None:
            value.name = self.unique(value.hint)
        return value.name

    def fill(self, graph: _Graph, proto: GraphProto) -> None:
        node_names, outputs = _Namer(()), {value.name for value in proto.output}
        for node in graph.nodes:
            written = proto.node.add()
            written.CopyFrom(without(node.proto, "input", "output"))
            written.input.extend(map(self.name, node.inputs))
            written.output.extend(map(self.name, node.outputs))
            if node.label.name:
                written.name = node_names.unique(node.label.name)
            if node.label.doc_string:
                written.doc_string = node.label.doc_string
            for key, text in node.label.metadata:
                written.metadata_props.add(key=key, value=text)
            for value in filter(None, node.outputs):
                if value.declared and value.name not in outputs:
                    proto.value_info.add(name=value.name, type=TypeProto.FromString(value.declared))
            for body, header in zip(node.bodies, subgraphs(written), strict=True):
                for value, info in zip(
                    body.inputs + body.outputs, [*header.input, *header.output], strict=True
                ):
                    info.name = self.name(value)
                self.fill(body, header)
                header.initializer.extend(stored.whole() for stored in self.initializers(body, header))

    def initializers(self, graph: _Graph, proto: GraphProto) -> list[Stored]:
        """The graph's dense constants that something reads. The sparse ones go straight into `proto`."""
        dense = []
        for value in graph.constants.values():
            if value.name is not None and isinstance(value.stored, Stored):
                header = without(value.stored.header)
                header.name = value.name
                dense.append(replace(value.stored, header=header))
            elif value.name is not None and isinstance(value.stored, SparseTensorProto):
                value.stored.values.name = value.name
                proto.sparse_initializer.append(value.stored)
        return dense
