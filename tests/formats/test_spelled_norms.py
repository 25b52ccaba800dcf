"""The range of a spelled-out norm: bounded for what is one, and not for what only looks like one."""

import numpy as np
import pytest

import eqsat
from eqsat import ops


def mean_square(x, epsilon=1e-6):
    return ops.mean(x * x, -1, keepdims=True) + epsilon


@pytest.mark.parametrize(
    ("norm", "is_bounded"),
    [
        (lambda x, y: x / ops.sqrt(mean_square(x)), True),
        (lambda x, y: ops.rsqrt(mean_square(x)) * x, True),
        (lambda x, y: x * (1 / ops.sqrt(ops.mean(x**2, -1, keepdims=True) + 1e-6)), True),
        (lambda x, y: x / ops.sqrt(mean_square(y)), False),
        (lambda x, y: x / ops.sqrt(mean_square(x, 0)), False),
        (lambda x, y: x * ops.sqrt(mean_square(x)), False),
        (lambda x, y: x / ops.sqrt(ops.mean(x * x, -1) + 1e-6), False),
        (lambda x, y: x / ops.sqrt(ops.mean(x**4, -1, keepdims=True) + 1e-6), False),
    ],
)
def test_a_clip_beyond_the_bound_goes(norm, is_bounded):
    clipped = ops.clip(norm(eqsat.var("x", (16, 16)), eqsat.var("y", (16, 16))), -8, 8)
    promised = dict.fromkeys(eqsat.optimize(clipped).program.function().inputs, (-1e30, 1e30))
    result = eqsat.optimize(clipped, input_ranges=promised, exact=True)
    assert ("clip" not in result.report.after.operator_counts) == is_bounded
    x = np.diag(np.geomspace(1e-30, 1e30, 16)).astype(np.float32)
    feed = dict.fromkeys(promised, x)
    np.testing.assert_array_equal(*(eqsat.run(each, feed) for each in (clipped, result.program)))
