"""eqsat as a pass in a TVM pipeline."""

from __future__ import annotations

from typing import Any

from eqsat import api
from eqsat.keywords import Keywords, taking
from eqsat.report.record import Report
from lowering import ops
from lowering.formats.relax import rewrite_module
from lowering.formats.relax.library import import_tvm
from lowering.ir.expr import Expr
from lowering.ir.program import Program


@taking(Keywords)
def relax_pass(**options: Any) -> Any:
    """A TVM module pass that optimizes each dataflow block, with the options of `optimize`.

    Kernels of several operators come out as Primitive functions, ready for LegalizeOps and FuseTIR.
    The pass's `reports` has a `Report` for each block of the module that it last ran on.
    """
    tvm = import_tvm()
    reports: list[Report] = []

    def for_inference(node: Expr) -> Expr:
        # Relax's batch_norm says `training` by default, and TVM's own pass for inference overrules that too.
        return node.rebuilt(*node.operands, training=False) if node.op is ops.batch_norm else node

    def optimized(program: Program) -> Program:
        if options.get("mode") != "training":
            program = Program((program.function().rewritten(for_inference),))
        result = api.optimize(program, **options)
        reports.append(result.report)
        return result.program

    def transform(module: Any, context: Any) -> Any:
        reports.clear()
        return rewrite_module(module, optimized)

    module_pass = tvm.transform.module_pass(transform, opt_level=0, name="eqsat")
    module_pass.reports = reports
    return module_pass
