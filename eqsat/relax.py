"""eqsat as a pass in a TVM pipeline."""

from __future__ import annotations

from typing import Any

from eqsat import api
from lowering import ops
from lowering.formats.relax import rewrite_module
from lowering.formats.relax.library import import_tvm
from lowering.ir.expr import Expr
from lowering.ir.program import Program


def relax_pass(**options: Any) -> Any:
    """A TVM module pass that optimizes each dataflow block, with the options of `optimize`.

    Kernels of several operators come out as Primitive functions, ready for LegalizeOps and FuseTIR.
    """
    tvm = import_tvm()

    def for_inference(node: Expr) -> Expr:
        # Relax's batch_norm says `training` by default, and TVM's own pass for inference overrules that too.
        return node.rebuilt(*node.operands, training=False) if node.op is ops.batch_norm else node

    def optimized(program: Program) -> Program:
        if options.get("mode") != "training":
            program = Program((program.function().rewritten(for_inference),))
        return api.optimize(program, **options).program

    def transform(module: Any, context: Any) -> Any:
        return rewrite_module(module, optimized)

    return tvm.transform.module_pass(transform, opt_level=0, name="eqsat")
