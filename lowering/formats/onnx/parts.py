"""Parts of a model: one as a model of its own, and nodes by the names that ONNX gives them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from onnx import helper

from lowering.errors import TypeCheckError
from lowering.formats.onnx.calls import Call, calls_in
from lowering.formats.onnx.graphs import without
from lowering.formats.onnx.origin import Label, Origin, Source
from lowering.formats.onnx.target import PASSED_THROUGH, STRUCTURAL, Target
from lowering.formats.onnx.value_types import type_proto
from lowering.formats.onnx.writer import joints_of
from lowering.ir.expr import VAR, Expr
from lowering.ir.program import Function, Program
from lowering.ir.types import leaves


def as_model(function: Function, whole: Program) -> Program:
    """A function of some of a model's nodes, with that model's opsets, local functions and subgraphs."""
    origin: Origin = whole.origin
    header = without(origin.header, "graph")
    inputs = [helper.make_value_info(name, type_proto(x.type)) for name, x in function.inputs.items()]
    results = enumerate(leaves(function.result.type))
    outputs = [helper.make_value_info(f"eqsat.result{i}", type_proto(type)) for i, type in results]
    header.graph.CopyFrom(helper.make_graph([], "part", inputs, outputs))
    functions = (replace(function, name="main"), *whole.functions[1:])
    defaults = {
        name: stored
        for name, stored in origin.defaults.items()
        if function.inputs.get(name) in whole.functions[0].params
    }
    return Program(functions, replace(origin, header=header, defaults=defaults))


class Outline:
    """How a function's nodes are written."""

    def __init__(self, function: Function, target: Target) -> None:
        self._function, self._target = function, target

    @cached_property
    def _joints(self) -> dict[Expr, Call | None]:
        """A layer's call once it has taken in its bias, and None for the sum that it took in."""
        joints = joints_of(self._function, self._target)
        return dict.fromkeys(joints) | dict(joints.values())

    def op_types(self, node: Expr) -> Sequence[str]:
        """Of the ONNX nodes that it becomes, if any."""
        if node.op in STRUCTURAL:
            return ()
        if node.op in PASSED_THROUGH:
            return [node.attrs["name"]] * isinstance(node.attrs["source"], Source)
        try:
            spelled = self._joints[node] if node in self._joints else self._target.spell(node)
        except TypeCheckError:
            return [node.op.name]
        return [call.op_type for call in calls_in(spelled, self._target.opset)]

    def name(self, node: Expr) -> str:
        """The source's name for the node, or else for its value."""
        label = self._function.labels.get(node)
        return label.name or label.value if isinstance(label, Label) else ""

    def value_name(self, node: Expr) -> str:
        label = self._function.labels.get(node)
        return str(getattr(label, "value", "") or (node.attrs["name"] if node.op is VAR else ""))
