"""A Program as an ONNX model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import accumulate

from onnx import GraphProto, ModelProto, NodeProto, SparseTensorProto, TypeProto, helper

from lowering import ops
from lowering.errors import EqsatError, TypeCheckError
from lowering.formats.onnx import opsets
from lowering.formats.onnx.calls import CONTRIB, Call, Operand
from lowering.formats.onnx.equal_shapes import declarations
from lowering.formats.onnx.files import Written
from lowering.formats.onnx.graphs import STANDARD, all_nodes, subgraphs, without
from lowering.formats.onnx.origin import Label, Origin, Source
from lowering.formats.onnx.target import PASSED_THROUGH, Target
from lowering.formats.onnx.tensors import CODES, Stored, as_stored
from lowering.formats.onnx.value_types import type_proto
from lowering.ir.constant import Constant
from lowering.ir.expr import CONST, Expr
from lowering.ir.program import Function, Program
from lowering.ir.types import TensorType, TupleType, Type, UnknownType, byte_size, leaves

_UNLABELLED = Label()
_LONGEST_LOCAL = 128  # bytes of a constant that each subgraph has a copy of: enough for shapes, axes and pads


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
    proto: NodeProto | Call  # whose own inputs and outputs do not count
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
    helpers: dict[Hashable, _Values] = field(
        default_factory=dict
    )  # parts of spellings, such as computed shapes
    is_main: bool = False

    def add(self, call: Call, label: Label, inputs: _Values) -> _Values:
        hint = label.value or label.name or call.op_type
        outputs: _Values = [_Value(hint, self) for _ in range(call.outputs)]
        self.nodes.append(_Node(call, label, inputs, outputs))
        return outputs

    def copy(self, value: _Value) -> _Value:
        return _present(self.add(Call("Identity", (), {}, ""), Label(value=value.hint), [value]))[0]

    def name_outputs(self, results: list[_Value], names: list[str], hidden: Set[str]) -> None:
        """A subgraph may read a result, and would find a value of its own under a name in `hidden`."""
        named = {value.name: value for value in self.inputs}
        for value, name in zip(results, names, strict=True):
            if name not in named:
                free = value.name is None and name not in hidden and (value.graph is self or self.is_main)
                named[name] = value if free else self.copy(value)
                named[name].name = name
            self.outputs.append(named[name])


def write_model(program: Program, function: str | None = None) -> Written:
    main, origin = program.function(function), program.origin
    is_original = isinstance(origin, Origin) and main is program.functions[0]
    target = origin.target if isinstance(origin, Origin) else Target()
    model = without(origin.header) if is_original else _plain_header(main, target.opset)
    writer = _Writer(program, target, declarations(program, main, origin.model if is_original else model))
    graph = writer.main
    graph.inputs = [_Value(value.name, name=value.name) for value in model.graph.input]
    results = writer.function(main, [[value] for value in graph.inputs], graph)
    graph.name_outputs(_present(results), [value.name for value in model.graph.output], writer.reserved)
    namer = _Namer([*(value.name for value in (*model.graph.input, *model.graph.output)), *writer.reserved])
    namer.fill(graph, model.graph)
    missing = target.contrib_ops and all(entry.domain != CONTRIB for entry in model.opset_import)
    if missing and any(node.domain == CONTRIB for node in all_nodes(model.graph.node)):
        model.opset_import.add(domain=CONTRIB, version=1)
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


def _field_starts(type: Type) -> list[int]:
    """Where each field begins among a tuple's leaves, and where the last one ends."""
    assert isinstance(type, TupleType)
    return [0, *accumulate(len(leaves(field)) for field in type.fields)]


def _declare_ranks(header: GraphProto, body: Function) -> None:
    """ONNX Runtime needs the ranks of a Scan's results, and may have known one only from a Reshape that is gone."""
    for value, type in zip(header.output, leaves(body.result.type), strict=True):
        if isinstance(type, TensorType) and not value.type.tensor_type.HasField("shape"):
            value.type.CopyFrom(helper.make_tensor_type_proto(CODES[type.dtype], [None] * type.rank))


def joints_of(function: Function, target: Target) -> dict[Expr, tuple[Expr, Call]]:
    """The nodes that are written together with an operand that nothing else reads."""
    readers = Counter(operand for node in function.nodes for operand in node.operands)
    joints = {}
    for node in function.nodes:
        for position, inner in enumerate(node.operands):
            if (
                target.may_join(inner)
                and node not in joints
                and readers[inner] == 1
                and (joint := target.joined(node, position, inner))
            ):
                joints[node] = inner, joint
    return joints


class _Writer:
    def __init__(self, program: Program, target: Target, declared: Mapping[Expr, TypeProto]) -> None:
        self.program, self.target, self.declared = program, target, declared
        self.main = _Graph(is_main=True)
        self.reserved: set[str] = set()  # the names that subgraphs keep
        self._starts: dict[Expr, list[int]] = {}

    def function(self, function: Function, arguments: Sequence[_Values], graph: _Graph) -> _Values:
        values = dict(zip(function.params, arguments, strict=True))
        joints = joints_of(function, self.target)
        absorbed = {inner for inner, _ in joints.values()}
        for node in function.nodes[len(function.params) :]:
            if node.op is CONST or node in absorbed:
                continue
            label = function.labels.get(node)
            label = label if isinstance(label, Label) else _UNLABELLED
            if node in joints:
                inner, joint = joints[node]
                if isinstance(named := function.labels.get(inner), Label):
                    label = named._replace(value=label.value)
                values[node] = self._operand(joint, values, graph, label)
            else:
                values[node] = self._node(node, values, graph, label)
            if node in self.declared and (value := values[node][0]):
                value.declared = value.declared or self.declared[node].SerializeToString()
        return self._operand(function.result, values, graph)

    def _node(self, node: Expr, values: dict[Expr, _Values], graph: _Graph, label: Label) -> _Values:
        def operands() -> list[_Values]:
            return [self._operand(operand, values, graph) for operand in node.operands]

        if node.op is ops.tuple_:
            return [value for operand in operands() for value in operand]
        if node.op is ops.field:
            whole, index = node.operands[0], node.attrs["index"]
            if whole not in self._starts:
                self._starts[whole] = _field_starts(whole.type)
            taken = values[whole][slice(*self._starts[whole][index : index + 2])]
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
        if isinstance(operand, Expr):
            return [self._constant(operand.attrs["value"], graph)] if operand.op is CONST else values[operand]
        if not isinstance(operand, Call):
            return [self._constant(operand if isinstance(operand, Constant) else Constant.of(operand), graph)]
        call = operand.in_opset(self.target.opset)
        inputs = [None if x is None else _present(self._operand(x, values, graph))[0] for x in call.inputs]
        if label is not None:
            return graph.add(call, label, inputs)
        key = (call.op_type, repr(call.attributes), *inputs)
        if key not in graph.helpers:
            graph.helpers[key] = graph.add(call, _UNLABELLED, inputs)
        return graph.helpers[key]

    def _constant(self, constant: Constant, graph: _Graph) -> _Value:
        """Weights are written once, in the main graph. Small ones stay where shape inference sees them."""
        if (written := graph.constants.get(constant)) is not None:
            return written
        home = graph if byte_size(constant.type) <= _LONGEST_LOCAL else self.main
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
            function, captures = (
                self.program.function(body.function),
                [next(rest) for _ in range(body.captures)],
            )
            as_written = getattr(self.program.origin, "as_written", False)
            if proto.domain in STANDARD and proto.op_type == "Scan" and not as_written:
                _declare_ranks(header, function)
            if proto.domain in STANDARD:
                bodies.append(self._body(function, header, captures))
            else:
                bodies.append(self._named_body(function, header, captures, graph))
        hint, declared = label.value or label.name or proto.op_type, iter(source.declared)
        outputs = [
            _Value(hint, graph, declared=next(declared, b"")) if name else None for name in proto.output
        ]
        graph.nodes.append(_Node(proto, label, inputs, outputs, bodies))
        return [value for value in outputs if value]

    def _results(self, function: Function, inner: _Graph, captures: list[_Value]) -> list[_Value]:
        return _present(self.function(function, [[value] for value in (*inner.inputs, *captures)], inner))

    def _body(self, function: Function, header: GraphProto, captures: list[_Value]) -> _Graph:
        inner, returned = _Graph([_Value(value.name) for value in header.input]), set()
        for value, type in zip(
            self._results(function, inner, captures), leaves(function.result.type), strict=True
        ):
            # Before opset 14 Identity takes only tensors, so a sequence is returned as the source returned it.
            uncopyable = self.target.opset < 14 and type == UnknownType()
            own = value.graph is inner or (uncopyable and value in inner.inputs)
            fits = own and (uncopyable or value not in returned)
            inner.outputs.append(value if fits else self._returned(value, inner))
            returned.add(value)
        return inner

    def _named_body(
        self, function: Function, header: GraphProto, captures: list[_Value], outer: _Graph
    ) -> _Graph:
        """Other domains' operators find a subgraph's inputs and outputs by name."""
        names = {value.name for value in (*header.input, *header.output)}
        inner = _Graph([_Value(value.name, name=value.name) for value in header.input])
        visible = [outer.copy(value) if value.name in names else value for value in captures]
        results = self._results(function, inner, visible)
        inner.name_outputs(results, [value.name for value in header.output], self.reserved)
        self.reserved |= names
        return inner

    def _returned(self, value: _Value, graph: _Graph) -> _Value:
        """A subgraph's output must be the result of one of its own nodes."""
        if not isinstance(value.stored, Stored) or value.stored.size > _LONGEST_LOCAL:
            return graph.copy(value)
        literal = Call("Constant", (), {"value": value.stored.whole()}, "")
        return _present(graph.add(literal, Label(value=value.hint), []))[0]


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
            inputs, results = list(map(self.name, node.inputs)), list(map(self.name, node.outputs))
            if isinstance(node.proto, Call):
                attributes = [helper.make_attribute(*item) for item in sorted(node.proto.attributes.items())]
                written = proto.node.add(
                    op_type=node.proto.op_type, input=inputs, output=results, attribute=attributes
                )
                if node.proto.domain:
                    written.domain = node.proto.domain
            else:
                written = proto.node.add()
                written.CopyFrom(node.proto)
                written.input[:], written.output[:] = inputs, results
            if node.label.name:
                written.name = node_names.unique(node.label.name)
            if node.label.doc_string:
                written.doc_string = node.label.doc_string
            for key, text in node.label.metadata:
                written.metadata_props.add(key=key, value=text)
            for value in filter(None, node.outputs):
                if value.declared and value.name not in outputs:
                    proto.value_info.add(name=value.name, type=TypeProto.FromString(value.declared))
            for body, header in zip(node.bodies, subgraphs(written) if node.bodies else (), strict=True):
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
