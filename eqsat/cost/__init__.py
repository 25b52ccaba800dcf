"""The protocol of cost models, and the models that know no target."""

from __future__ import annotations

from collections.abc import Callable

from eqsat.cost.fusion import Fusion
from eqsat.cost.onnx_nodes import OnnxNodes
from eqsat.cost.op_count import OpCount
from eqsat.cost.protocol import CostModel
from eqsat.cost.traffic import Traffic
from eqsat.cost.tree import Tree
from eqsat.cost.width import Width
from lowering.formats.onnx import is_onnx
from lowering.ir.program import Program

MODELS: dict[str, Callable[[Program], CostModel]] = {
    "op-count": lambda program: OnnxNodes(program.origin.target) if is_onnx(program) else OpCount(),
    "tree": lambda program: Tree(),
    "width": lambda program: Width(),
    "fusion": lambda program: Fusion(),
    "traffic": lambda program: Traffic(),
}
