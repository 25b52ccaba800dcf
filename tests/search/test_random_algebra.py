"""Every equality that the search asserts of random products, moves and selections holds, at every size."""

import random
from contextlib import suppress

import numpy as np
import pytest

import eqsat
from eqsat import ops
from eqsat.rules import builtin_rules
from eqsat.search.policies import POLICIES
from eqsat.search.saturate import Budget, saturate
from eqsat.search.schedule import Scheduler
from lowering.egraph.graph import Context
from lowering.evaluate import evaluate_node
from lowering.ir import dims
from lowering.ir.expr import VAR
from lowering.ir.program import function_of


class Maker:
    def __init__(self, seed):
        self.random, self.arrays = random.Random(seed), np.random.default_rng(seed)

    def extent(self):
        return self.random.choice([1, 2, 2, 3, 4, 6, 8])

    def weight(self, *shape):
        return eqsat.const(self.arrays.normal(size=list(map(dims.fixed, shape))), "float32")

    def leaf(self, *shape):
        if dims.is_static(shape) and self.random.random() < 0.5:
            return self.weight(*shape)
        return eqsat.var(f"x{self.random.getrandbits(32)}", shape)

    def step(self, x):
        pick, axis, depth = self.random.choice, self.random.randrange(x.rank), x.shape[-1]
        narrow = [pick([dim, 1]) for dim in x.shape]
        begin, end = pick([(0, 1), (0, 2), (1, 99), (-2, 2**31 - 1)])
        steps = [
            lambda: x @ self.leaf(*x.shape[: pick([0, -2])], depth, self.extent()),
            lambda: self.leaf(self.extent(), x.shape[max(x.rank - 2, 0)]) @ x,
            lambda: x @ (w := self.leaf(depth, self.extent())) * 0.5 - self.leaf(*x.shape) @ w,
            lambda: (
                ops.softmax(ops.matmul(x, x + self.weight(depth), transpose_b=True) * 0.1)
                @ (x + self.weight(1))
            ),
            lambda: ops.transpose(x, self.random.sample(range(x.rank), x.rank)),
            lambda: ops.reshape(x, [*[0] * axis, *pick([[-1], [2, -1]]), *x.shape[axis + pick([1, 2]) :]]),
            lambda: ops.strided_slice(x, [begin], [end], [pick([1, 2])], [axis]),
            lambda: ops.take(x, eqsat.const(pick([0, -1, [0, 0, 1, 1], [1, 0]])), axis, mode="fast"),
            lambda: pick([ops.sum, ops.mean])(x, axis, pick([False, True])),
            lambda: x * self.leaf(*narrow) + self.leaf(*narrow),
            lambda: x / ops.exp(ops.tanh(self.leaf(*narrow))),
            lambda: ops.softmax(x, axis),
            lambda: ops.concatenate([x, self.leaf(*x.shape)], axis),
            lambda: ops.repeat(x, 2, axis),
            lambda: ops.conv1d(x, self.weight(self.extent(), x.shape[axis], pick([1, 3])), pick([1, 2]), 1),
        ]
        return pick(steps)()

    def program(self):
        shape = [self.extent() for _ in range(self.random.randint(2, 4))]
        shape[self.random.randrange(len(shape))] = self.random.choice(["n", 4])
        x = eqsat.var("x", shape)
        for _ in range(8):
            with suppress(eqsat.EqsatError):
                y = self.step(x)
                x = y if 0 < y.rank <= 5 and 0 not in y.shape else x
        return function_of(x)


def values_at(graph, size, rng):
    """Of the terms that run at this size."""
    values = {}
    for term in graph.terms:
        with suppress(eqsat.EqsatError, ValueError, KeyError):
            if term.op is VAR:
                values[term] = rng.normal(size=[dims.size_of(d, {"n": size}) for d in term.shape]).astype("f")
            else:
                values[term] = evaluate_node(term, [values[x] for x in term.operands])
    return values


@pytest.mark.parametrize("seed", range(20))
def test_each_firing_keeps_the_value(seed):
    maker, rules = Maker(seed), list(builtin_rules().values())
    context, budget = Context(assume_finite=True), Budget(nodes=600)
    graph = saturate(maker.program(), rules, context, budget, Scheduler(POLICIES)).graph
    for size in (0, 1, 4):
        values = values_at(graph, size, maker.arrays)
        if all(term in values and np.isfinite(values[term]).all() for term in graph.terms if term.is_input):
            for left, right, rule, *_ in (union for union in graph.unions if union.left in values):
                slack = 1e-3 * (1 + np.abs(np.nan_to_num(values[left])).max(initial=0))
                np.testing.assert_allclose(values[right], values[left], atol=slack, strict=True, err_msg=rule)
