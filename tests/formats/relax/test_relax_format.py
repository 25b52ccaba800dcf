"""Programs written as Relax mean the same to TVM, and read back with the same meaning."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import pytest
import test_native_pointwise as pointwise
from native_checks import assert_same, one_kernel, random_inputs
from relax_checks import relax, run_module
from test_native_operators import CASES, x, y

from eqsat.targets.reference.evaluator import run
from lowering import ops
from lowering.errors import EqsatError
from lowering.formats.relax import read_relax, write_relax
from lowering.formats.relax.names import BY_OUR_NAME
from lowering.ir.expr import var
from lowering.ir.program import as_program

SHARED = """broadcast; per channel; fills; fills like; reshapes; transpose; blocks; other blocks; concatenate;
stack; slice; take; broadcast to; repeat; sum apart; prod; variance; log softmax; conv; conv strided;
conv depthwise last; conv int8; transposed 2d; dense; matmul; batch matmul; max pool; avg pool; resize linear;
resize nearest; upsampling; layer norm; instance norm; group norm; gelu; batch norm"""
MORE = {
    "clip": lambda: [ops.clip(x(9, dtype="int8"), -2.5, 70), ops.clip(y(9), 1, 0), ops.clip(y(9), 0, 1e40)],
    "pad": lambda: [ops.pad(x(4, 5), 3, ((1, 2), (0, 3)), mode) for mode in ("constant", "edge", "reflect")],
    "split": lambda: [ops.split(x(4, 6), 3, 1), ops.split(x(4, 6), (1, 3))],
    "argmax": lambda: [ops.argmax(x(4, 6), 1), ops.argmin(x(4, 6))],
    "global": lambda: ops.global_avg_pool2d(x(1, 2, 3, 4)),
    "rms norm": lambda: ops.rms_norm(x(3, 8), y(8), scale=False),
    "integers": lambda: [
        op(x(50, dtype="int32"), -7) for op in (ops.divide, ops.floor_divide, ops.mod, ops.floor_mod)
    ],
}


def check_both_ways(value: Any) -> None:
    program = as_program(value)
    inputs, module = random_inputs(program), write_relax(program)
    expected = run(program, inputs)
    assert_same(run(read_relax(module), inputs), expected, 16, scaled=True)
    assert_same(run_module(module, inputs.values())[0], expected, 16, scaled=True)


@pytest.mark.parametrize("name", [name.strip() for name in SHARED.split(";")])
def test_operator(name: str) -> None:
    check_both_ways(CASES[name]())


@pytest.mark.parametrize("name", MORE)
def test_spelling(name: str) -> None:
    check_both_ways(MORE[name]())


@pytest.mark.parametrize("dtype", ["bool", "int32", "float32"])
def test_pointwise_operators_keep_their_names(dtype: str) -> None:
    every = pointwise.applied(f"{pointwise.EXACT} {pointwise.TESTS} {pointwise.APPROXIMATE}", dtype)
    shared = [node for node in every if node.op.name in BY_OUR_NAME]
    if dtype == "float32":
        shared = [node for node in shared if "shift" not in node.op.name]
    program = as_program(shared)
    assert read_relax(write_relax(program)) == program


def test_kernel_is_told_a_symbol_that_its_operands_hide() -> None:
    data = var("x", ("n", 3))
    flat = ops.reshape(data, -1)
    doubled = flat * 2
    result = ops.exp(doubled)
    program = one_kernel(result)
    function = replace(program.function(), kernels=((doubled, result),))
    module = write_relax(replace(program, functions=(function,)))
    assert isinstance(module["fused_multiply_exp"].params[-1].ty, relax.ShapeType)
    inputs = random_inputs(program, n=5)
    assert_same(run_module(module, inputs.values())[0], run(program, inputs), 4)


def test_operator_that_relax_lacks_is_named() -> None:
    with pytest.raises(EqsatError, match="cannot write round as Relax"):
        write_relax(as_program(ops.round_(x(3))))


def test_window_that_relax_would_leave_out_is_refused() -> None:
    check_both_ways(ops.max_pool1d(x(1, 1, 6), 3, 2, padding=1, ceil_mode=True))
    with pytest.raises(EqsatError, match="leaves out a last window"):
        write_relax(as_program(ops.max_pool1d(x(1, 1, 5), 2, 2, padding=1, ceil_mode=True)))
