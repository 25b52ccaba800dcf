"""Running Relax modules through TVM's own stock pipeline."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from lowering.formats.relax.library import import_tvm
from lowering.ir.dtypes import Array

tvm, relax = import_tvm(), import_tvm("relax")


def run_module(module: Any, *calls: Iterable[Array]) -> list[list[Array]]:
    """The flattened results of `main`, for each list of arguments."""
    relax.analysis.well_formed(module)
    for name in ("LegalizeOps", "FuseTIR", "DeadCodeElimination"):
        module = getattr(relax.transform, name)()(module)
    executable = tvm.compile(module, "llvm", relax_pipeline=relax.get_pipeline("default_build"))
    main = relax.VirtualMachine(executable, tvm.cpu())["main"]

    def flattened(value: Any) -> list[Array]:
        return [value.numpy()] if hasattr(value, "numpy") else [x for part in value for x in flattened(part)]

    return [flattened(main(*map(tvm.runtime.tensor, arguments))) for arguments in calls]


def operator_names(function: Any) -> list[str]:
    values = [binding.value for block in function.body.blocks for binding in block.bindings]
    return [
        value.op.name for value in values if isinstance(value, relax.Call) and isinstance(value.op, tvm.ir.Op)
    ]
