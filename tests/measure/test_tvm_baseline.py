"""TVM's own plan for a program."""

from __future__ import annotations

from typing import Any

import pytest
from native_checks import assert_same, random_inputs
from test_native_operators import quantization, vectors, weight, x

from eqsat.bench.tvm_baseline import tvm_pipeline_plan
from eqsat.targets.native.compiler import compile_program
from eqsat.targets.reference.evaluator import run
from lowering import ops
from lowering.errors import EqsatError
from lowering.ir.expr import var
from lowering.ir.program import as_program


def kernels_of(value: Any) -> list[str]:
    """The plan, once it has been seen to give the program's results."""
    program = as_program(value)
    plan, inputs = tvm_pipeline_plan(program), random_inputs(program, n=3)
    assert_same(compile_program(plan)(inputs), run(program, inputs), 16, scaled=True)
    return [" ".join(node.op.name for node in kernel) for kernel in plan.function().kernels]


def test_copies_of_an_upcast_are_merged_and_stored() -> None:
    data = var("x", ("n", 40), "int8")
    assert kernels_of([ops.cast(data, "float32") * 2, -ops.cast(data, "float32")]) == [
        "cast",
        "multiply",
        "negative",
    ]


def test_batch_norm_is_decomposed_folded_and_fused() -> None:
    conv = ops.conv2d(x(1, 3, 6, 6), weight(4, 3, 3, 3))
    result = ops.max_pool2d(ops.relu(ops.batch_norm(conv, *vectors(4, 4))[0]), 2)
    assert kernels_of(result) == ["nn.conv2d subtract divide multiply add nn.relu", "nn.max_pool2d"]


def test_arithmetic_on_weights_that_are_inputs_joins_the_anchor() -> None:
    statistics = [ops.abs_(var(name, 4)) for name in "abcd"]
    (kernel,) = kernels_of(ops.batch_norm(ops.conv2d(x(1, 3, 6, 6), weight(4, 3, 3, 3)), *statistics)[0])
    assert {"nn.conv2d", "expand_dims", "sqrt"} <= set(kernel.split())


def test_operators_that_relax_lacks_fuse_by_their_kind() -> None:
    quantized = ops.quantize(ops.round_(x(50) * 9), *quantization(0.5, 1))
    result = ops.dequantize(ops.stop_fusion(quantized), *quantization(0.5, 1)) + 1
    assert kernels_of(result) == ["multiply round qnn.quantize", "qnn.dequantize add"]


def test_operator_with_several_results() -> None:
    halves = ops.split(ops.exp(x(4, 6)), 2, 1)
    assert kernels_of(ops.sum_(halves[0] * halves[1], 1)) == ["exp split", "multiply sum"]


def test_training_is_refused() -> None:
    with pytest.raises(EqsatError, match="training mode"):
        tvm_pipeline_plan(as_program(ops.dropout(x(3), training=True)))
