"""An operator's range holds for what ONNX Runtime computes, which is not quite what mathematics gives."""

from itertools import pairwise

import numpy as np
import pytest

import eqsat
from lowering import ops
from lowering.evaluate import node_range
from lowering.formats.onnx.target import Target
from lowering.ir import ranges
from lowering.ir.attrs import REQUIRED
from lowering.ir.operator import Kind

EDGES = (
    -np.inf,
    -1e4,
    -104,
    -88,
    -19,
    -17,
    -9,
    -8,
    -4,
    -1,
    -1e-3,
    0,
    1e-3,
    0.5,
    1,
    2,
    4,
    8,
    9,
    17,
    19,
    88,
    np.inf,
)


def calls():
    """Of every operator with a range rule that takes one float tensor and needs no attribute."""
    for op in ops.OPERATORS.values():
        plain = all(attribute.default is not REQUIRED for attribute in op.attributes.values())
        if op.bounds and op.arity == 1 and plain and op.kind is not Kind.FREE:
            for dtype in ("float16", "float32", "float64"):
                try:
                    node = op(eqsat.var("x", ("n", "m"), dtype))
                except eqsat.EqsatError:
                    continue
                if op is not ops.dropout and Target().admits(node):
                    yield pytest.param(node, id=f"{op.name}-{dtype}")


@pytest.mark.parametrize("node", list(calls()))
def test_the_runtime_stays_inside_the_range(node):
    run, dtype = eqsat.compile(node, "onnxruntime", threads=1), node.operands[0].dtype
    for low, high in pairwise(EDGES):
        x = np.linspace(max(low, -6e4), min(high, 6e4), 20_000).astype(dtype).reshape(-1, 2)
        x[0] = low, high
        (y,) = run({"x": x})
        bounds = node_range(node, [ranges.range_of(x)])
        assert bounds.hull(ranges.Range(bounds.low, bounds.low, whole=True, minus_zero=True)).holds(y), (
            low,
            high,
        )


@pytest.mark.parametrize("reduce", [ops.max_, ops.min_, ops.sum_, ops.mean])
def test_a_reduction_of_nothing_stays_inside_the_range(reduce):
    node = reduce(eqsat.var("x", (2, "n")), [1])
    (y,) = eqsat.compile(node, "onnxruntime")({"x": np.ones((2, 0), "float32")})
    assert node_range(node, [ranges.between(1, 2, "float32")]).holds(y)


def test_a_half_float_that_the_runtime_does_not_round_keeps_its_clip():
    x = eqsat.var("x", (1,), "float16")
    product = x * eqsat.const(1 / 3 + 2e-4, "float16")  # 1.0005 at 3, which float16 would round to 1
    assert np.float16(3) * product.operands[1].attrs["value"].array() == 1
    result = eqsat.optimize(ops.clip(product, 0, 1), input_ranges={"x": (0, 3)})
    assert "clip" in result.report.after.operator_counts
