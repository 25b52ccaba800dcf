"""What the optimizer may put into an ONNX program, and the nodes that the writer makes of it."""

from __future__ import annotations

from dataclasses import dataclass, field

from lowering import ops
from lowering.errors import TypeCheckError, expect
from lowering.formats.onnx import opsets
from lowering.formats.onnx.calls import Call, Operand, calls_in, exists
from lowering.formats.onnx.flat import relies_on_flatness
from lowering.formats.onnx.layers import BIASED, LAYERS, with_bias
from lowering.formats.onnx.options import FOLD_LIMIT
from lowering.formats.onnx.origin import Source
from lowering.formats.onnx.reshapes import RESHAPES, spelled_reshape
from lowering.formats.onnx.resizes import RESIZES
from lowering.formats.onnx.spellings import SPELLINGS
from lowering.ir import dims
from lowering.ir.dims import Dim
from lowering.ir.expr import CONST, VAR, Expr
from lowering.ir.operator import Trait

_SPELLINGS = SPELLINGS | LAYERS | RESIZES
STRUCTURAL = (VAR, CONST, ops.tuple_, ops.field, ops.retype)
PASSED_THROUGH = (ops.opaque, ops.foreign)


@dataclass(frozen=True, eq=False)
class Target:
    opset: int = 20  # for a program that has none of its own: the first with every activation and layer norm
    fold_limit: int = FOLD_LIMIT
    # The factors of sizes that cannot be 0 on an input on which the source runs. The reader collects them.
    nonzero: set[Dim] = field(default_factory=set)
    contrib_ops: bool = False  # whether rules may add operators of the domain `com.microsoft`

    def admits(self, node: Expr) -> bool:
        """Whether the node can be written in this opset, in dtypes that ONNX Runtime runs."""
        return self.node_count(node) is not None

    def node_count(self, node: Expr) -> int | None:
        """How many ONNX nodes it takes on its own; None if it is not admitted."""
        if relies_on_flatness(node):
            return None
        if node.op in STRUCTURAL or node.op in PASSED_THROUGH:
            return int(isinstance(node.attrs.get("source"), Source))
        try:
            return len(calls_in(self.spell(node, runs=True), self.opset))
        except TypeCheckError:
            return None

    def spell(self, node: Expr, *, runs: bool = False) -> Operand:
        """The node's value, or the first of them, from those of its operands."""
        known = node.op in _SPELLINGS or node.op in RESHAPES
        expect(known and self.opset >= opsets.OLDEST, "it has no such operator")
        if node.op in RESHAPES:
            # Reshapes are priced as free, so a rewrite must ask for a computed shape by giving an operand for it.
            spelled = spelled_reshape(
                node, self.opset, self.nonzero, measures=not runs or len(node.operands) > 1
            )
        else:
            spelled = _SPELLINGS[node.op](node, self.opset)
        if node.op is ops.attention and node.attrs["standard"]:
            sizes = (dim for x in node.operands for dim in x.shape)
            expect(
                all(dim != 0 and dims.zeros(dim) <= self.nonzero for dim in sizes),
                "its kernel refuses a size of 0",
            )
        for written in calls_in(spelled, self.opset):
            if not (self.contrib_ops if written.domain else exists(written, self.opset, runs=runs)):
                raise TypeCheckError(f"it has no such {written.op_type} for {written.dtype}")
        return spelled

    def may_join(self, layer: Expr) -> bool:
        return layer.op in BIASED or Trait.INDEXES in layer.op.traits

    def joined(self, node: Expr, position: int, layer: Expr) -> Call | None:
        """One call, if there is one, for a node and the layer that is its operand at `position`."""
        if Trait.INDEXES in layer.op.traits:  # ONNX finds an int64, which need not go through int32
            narrowed = self.spell(layer) if node.op is ops.cast and node.dtype == "int64" else None
            return calls_in(narrowed, self.opset)[0] if narrowed is not None else None
        try:
            joint = with_bias(node, position, layer, self.opset)
        except TypeCheckError:
            return None
        return joint if all(exists(c, self.opset, runs=True) for c in calls_in(joint, self.opset)) else None
