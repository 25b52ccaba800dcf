"""One function while it is read: equal nodes are shared, and what is known of small tensors is applied."""

from __future__ import annotations

from collections import ChainMap, deque
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnx import NodeProto, TypeProto

from lowering import ops
from lowering.errors import EqsatError
from lowering.evaluate import evaluate
from lowering.formats.onnx.origin import Label
from lowering.formats.onnx.sizes import MOST_ELEMENTS, Sizes, is_tracked, is_unwieldy
from lowering.formats.onnx.target import Target
from lowering.formats.onnx.value_types import read_type
from lowering.ir import dims
from lowering.ir.constant import Constant
from lowering.ir.dtypes import Array
from lowering.ir.expr import CONST, VAR, Expr, postorder
from lowering.ir.program import Function
from lowering.ir.types import TensorType, Type, byte_size, elements, is_fixed

_FREE_GROWTH = 8 * MOST_ELEMENTS  # bytes: shapes fold under any limit


@dataclass
class Facts:
    """What all functions of a model share."""

    target: Target
    folder: Path | None  # of the external data
    sizes: Sizes = field(default_factory=Sizes)
    protos: dict[Expr, TypeProto] = field(default_factory=dict)  # types that a program cannot describe
    constants: dict[Constant, Expr] = field(default_factory=dict)
    foldable: set[Expr] = field(default_factory=set)  # computed from constants, without much growth

    def constant(self, value: Constant | Array) -> Expr:
        value = value if isinstance(value, Constant) else Constant.of(value)
        if value not in self.constants:
            self.constants[value] = CONST(value)
            self.foldable.add(self.constants[value])
        return self.constants[value]

    def ranked(self, declared: TypeProto) -> Type:
        """A declared type without its sizes, which go stale when a model is edited, or vary within a loop."""
        return read_type(declared, lambda dim: self.sizes.fresh())

    @property
    def fold_limit(self) -> int:
        return max(self.target.fold_limit, _FREE_GROWTH)

    def may_fold(self, operands: tuple[Expr, ...], size: int) -> bool:
        if not self.foldable.issuperset(operands):
            return False
        return size <= sum(byte_size(x.type) for x in set(operands)) + self.fold_limit


class Scope:
    def __init__(self, facts: Facts, parent: Scope | None = None) -> None:
        self.facts, self.parent = facts, parent
        self.params: list[Expr] = []
        self.captures: dict[Expr, Expr] = {}  # the parent's values, and the parameters that stand for them
        self.labels: dict[Expr, Label] = {}
        self.members: set[Expr] = set()
        self.shared: dict[Hashable, Expr] = {}
        self.fails = False  # it has a node that cannot run on any input

    def parameter(self, param: Expr) -> Expr:
        self.params.append(param)
        self.members.add(param)
        return param

    def reach(self, value: Expr) -> Expr:
        """A value of this function or an enclosing one, as this one sees it."""
        if value in self.members or value.op is CONST or self.parent is None:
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
        nodes = postorder(roots, stop=self.members)
        for node in nodes:
            unwieldy = isinstance(node.type, TensorType) and any(map(is_unwieldy, node.shape))
            if unwieldy or not self.facts.target.admits(node):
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
        if key not in self.shared:
            folded = self._folded(node)
            member = self.shared[key] = self._resolved(node, known) if folded is None else folded
            if member is node:
                self.members.add(node)
                self.labels[node] = label
        return self.shared[key]

    def name(self, value: Expr, name: str) -> None:
        if value in self.labels and not self.labels[value].value:
            self.labels[value] = replace(self.labels[value], value=name)

    def _folded(self, node: Expr) -> Expr | None:
        """Small results may be shapes, axes or conditions. Larger ones are left for the optimizer to fold."""
        if node.op in (ops.opaque, ops.foreign) or not is_fixed(node.type):
            return None
        if not self.facts.may_fold(node.operands, byte_size(node.type)):
            return None
        if isinstance(node.type, TensorType) and elements(node.type) <= MOST_ELEMENTS:
            try:
                return self.facts.constant(evaluate([node], {})[node])
            except EqsatError:
                return None
        self.facts.foldable.add(node)
        return None

    def _resolved(self, node: Expr, known: Array | None) -> Expr:
        """A constant or an earlier member, if one is known to hold the same sizes."""
        known = self.facts.sizes.derive(node) if known is None else known
        if known is None or not is_tracked(node.type):
            return node
        sizes = tuple(known.reshape(-1))
        if None not in sizes and dims.is_static(sizes):
            return self.facts.constant(known.astype(node.dtype))
        self.facts.sizes.elements[node] = known
        return node if None in sizes else self.shared.setdefault((node.type, sizes), node)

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
    pending: deque[NodeProto]

    def value(self, name: str, reader: str) -> Expr:
        if name not in self.names:
            raise EqsatError(f"{reader} reads {name!r}, which nothing defines")
        return self.scope.reach(self.names[name])
