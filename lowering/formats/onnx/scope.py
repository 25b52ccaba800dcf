"""One function while it is read: equal nodes are shared, and what is known of small tensors is applied."""

from __future__ import annotations

from collections import ChainMap, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from onnx import NodeProto, TensorProto, TypeProto

from lowering import ops
from lowering.errors import EqsatError
from lowering.evaluate import evaluate
from lowering.formats.onnx import opsets
from lowering.formats.onnx.graphs import Wiring, describe
from lowering.formats.onnx.origin import Label
from lowering.formats.onnx.sequences import Known
from lowering.formats.onnx.sizes import MOST_ELEMENTS, Sizes, is_tracked, is_unwieldy
from lowering.formats.onnx.target import Target
from lowering.formats.onnx.tensors import Stored, Weight
from lowering.formats.onnx.view import foreign
from lowering.ir import dims
from lowering.ir.constant import Constant
from lowering.ir.dtypes import Array
from lowering.ir.expr import CONST, VAR, Expr, postorder
from lowering.ir.program import Function
from lowering.ir.types import TensorType, byte_size, elements, is_fixed

_FREE_GROWTH = 8 * MOST_ELEMENTS  # bytes: shapes fold under any limit
# By the identity of a tensor's message, which the entry keeps alive.
Weights: TypeAlias = dict[int, tuple[TensorProto, Stored, Weight | None]]


@dataclass
class Facts:
    """What all functions of a model share."""

    target: Target
    folder: Path | None  # of the external data
    sizes: Sizes
    spare: int  # bytes of new constants that reading may still compute
    weights: Weights
    protos: dict[Expr, TypeProto] = field(default_factory=dict)  # types that a program cannot describe
    constants: dict[Constant, Expr] = field(default_factory=dict)
    foldable: set[Expr] = field(default_factory=set)  # computed from constants, without much growth
    rejected: set[str] = field(default_factory=set)  # results of nodes that would not load; see `loading`
    misleading: bool = False  # ONNX infers a wrong shape for one of its nodes
    endless: bool = False  # its functions call each other too often for the runtime to be asked to load it
    verdicts: dict[Hashable, bool] = field(default_factory=dict)  # whether each kind of node is rejected
    admitted: set[Hashable] = field(default_factory=set)

    def admits(self, node: Expr) -> bool:
        """Nodes of one kind recur in a model. Only a constant of one element changes a node's spelling."""
        if node.op is ops.field:  # its operand's type may be as long as there are fields
            return _is_wieldy(node)
        operands = [x if x.op is CONST and elements(x.type) == 1 else x.type for x in node.operands]
        if (kind := (node.op, node.attrs, *operands)) not in self.admitted:
            if not (_is_wieldy(node) and self.target.admits(node)):
                return False
            self.admitted.add(kind)
        return True

    def constant(self, value: Constant | Array) -> Expr:
        value = value if isinstance(value, Constant) else Constant.of(value)
        if value not in self.constants:
            self.constants[value] = CONST(value)
            self.foldable.add(self.constants[value])
        return self.constants[value]

    def computed(self, arrays: Sequence[Array]) -> list[Expr] | None:
        """The arrays as constants; None if the model's budget for new ones is spent."""
        values = list(map(Constant.of, arrays))
        size = sum(byte_size(value.type) for value in values if value not in self.constants)
        if size > self.spare:
            return None
        self.spare -= size
        return list(map(self.constant, values))

    @property
    def fold_limit(self) -> int:
        return max(self.target.fold_limit, _FREE_GROWTH)

    def may_fold(self, operands: tuple[Expr, ...], size: int) -> bool:
        if not self.foldable.issuperset(operands):
            return False
        return size <= sum(byte_size(x.type) for x in set(operands)) + self.fold_limit


def _is_wieldy(node: Expr) -> bool:
    return not isinstance(node.type, TensorType) or not any(map(is_unwieldy, node.shape))


class Scope:
    def __init__(self, facts: Facts, parent: Scope | None = None) -> None:
        self.facts, self.parent = facts, parent
        self.params: list[Expr] = []
        self.captures: dict[Expr, Expr] = {}  # the parent's values, and the parameters that stand for them
        self.labels: dict[Expr, Label] = {}
        self.members: set[Expr] = set()
        self.shared: dict[Hashable, Expr] = {}
        self.sequences: dict[Expr, Known] = {}
        self.ranked: dict[Expr, Expr] = {}  # values of unknown rank, as the nodes that read them need them
        self.fails = False  # it has a node that cannot run on any input

    def parameter(self, param: Expr) -> Expr:
        self.params.append(param)
        self.members.add(param)
        return param

    def reach(self, value: Expr) -> Expr:
        """A value of this function or an enclosing one, as this one sees it."""
        if value.op is CONST:
            self.members.add(value)
        if value in self.members or self.parent is None:
            return value
        outer = self.parent.reach(value)
        if outer not in self.captures:
            param = self.captures[outer] = VAR(f"captured#{len(self.captures)}", outer.type)
            self.members.add(param)
            if outer in self.facts.protos:
                self.facts.protos[param] = self.facts.protos[outer]
            if outer in self.facts.sizes.elements:
                self.facts.sizes.elements[param] = self.facts.sizes.elements[outer]
        return self.captures[outer]

    def add_all(self, roots: list[Expr], label: Label) -> list[Expr] | None:
        """The roots as members; None if they could not be written back."""
        if len(roots) == 1 and roots[0] not in self.members and self.members.issuperset(roots[0].operands):
            return [self.add(roots[0], label)] if self.facts.admits(roots[0]) else None
        nodes = postorder(roots, stop=self.members)
        if not all(map(self.facts.admits, nodes)):
            return None
        added: dict[Expr, Expr] = {}
        for node in nodes:
            operands = tuple(added.get(operand, operand) for operand in node.operands)
            added[node] = self.add(Expr(node.op, operands, node.attrs, node.type), label)
        return [added.get(root, root) for root in roots]

    def add(self, node: Expr, label: Label, known: Array | None = None) -> Expr:
        """The member that has the node's value. `known` is what the caller knows of its elements."""
        if node.op is CONST:
            return self.facts.constant(node.attrs["value"])
        key = (node.op, node.attrs, node.operands) if node.op.is_pure(node.attrs) else node
        if (member := self.shared.get(key)) is None:
            folded = self._folded(node) if self.facts.foldable.issuperset(node.operands) else None
            member = self.shared[key] = self._resolved(node, known) if folded is None else folded
            if member.op is not CONST and member not in self.members:
                self.members.add(member)
                self.labels[member] = label
        return member

    def name(self, value: Expr, name: str) -> None:
        if value in self.labels and not self.labels[value].value:
            self.labels[value] = Label(*self.labels[value][:-1], name)

    def _folded(self, node: Expr) -> Expr | None:
        """Small results may be shapes, axes or conditions. Larger ones are left for the optimizer to fold."""
        if node.op in (ops.opaque, ops.foreign) or not is_fixed(node.type):
            return None
        if not self.facts.may_fold(node.operands, byte_size(node.type)):
            return None
        if isinstance(node.type, TensorType) and elements(node.type) <= MOST_ELEMENTS:
            try:
                folded = self.facts.computed([evaluate([node], {})[node]])
            except EqsatError:
                return None
            return folded[0] if folded else None
        self.facts.foldable.add(node)
        return None

    def _resolved(self, node: Expr, known: Array | None) -> Expr:
        """A constant or an earlier member, if one is known to hold the same sizes."""
        known = self.facts.sizes.derive(node) if known is None else known
        if known is None or not is_tracked(node.type):
            return node
        sizes = tuple(known.reshape(-1))
        if dims.is_static(sizes) and (folded := self.facts.computed([known.astype(node.dtype)])):
            return folded[0]
        self.facts.sizes.elements[node] = known
        if None in sizes:
            return node
        if (node.type, sizes) not in self.shared:
            self.shared[node.type, sizes] = shortest = self._measured(node, sizes)
            self.facts.sizes.elements[shortest] = known
        return self.shared[node.type, sizes]

    def _measured(self, node: Expr, sizes: dims.Shape) -> Expr:
        """The node, or one Shape if its sizes are those of neighbouring axes of a tensor."""
        opset = self.facts.target.opset
        if opset < opsets.PARTIAL_SHAPE or node.op is ops.foreign or (node.rank, node.dtype) != (1, "int64"):
            return node
        for x in self.facts.sizes.measured_for(node):
            for start in range(x.rank):
                if x.shape[start : start + len(sizes)] == sizes:
                    return foreign("Shape", [x], node.type, opset, start=start, end=start + len(sizes))
        return node

    def function(self, name: str, results: list[Expr]) -> tuple[Function, list[Expr]]:
        """The finished function, and the parent's values that it still reads."""
        result = results[0] if len(results) == 1 else ops.tuple_(results)
        live = set(postorder([result]))
        captures = {outer: param for outer, param in self.captures.items() if param in live}
        labels = {node: label for node, label in self.labels.items() if node in live}
        return Function(name, (*self.params, *captures.values()), result, labels=labels), list(captures)


@dataclass
class Place:
    """A graph being read. A branch that is inlined has its own place in the enclosing scope."""

    scope: Scope
    names: ChainMap[str, Expr]
    declared: dict[str, TypeProto]
    used: set[str]
    quantized: set[str]
    shared: set[str]
    pending: deque[Wiring]

    def value(self, name: str, reader: str | NodeProto) -> Expr:
        for names in self.names.maps:
            if name in names:
                return self.scope.reach(names[name])
        place = reader if isinstance(reader, str) else describe(reader)
        raise EqsatError(f"{place} reads {name!r}, which nothing defines")
