"""Seeded random programs: typed DAGs with sharing, drawn with the verifier's operator samplers."""

from contextlib import suppress

import numpy as np

from eqsat.check.rules.instances import leaf
from eqsat.check.rules.samplers import can_sample, sample
from eqsat.check.rules.values import Values
from lowering import ops
from lowering.errors import TypeCheckError
from lowering.ir import dims, ranges
from lowering.ir.expr import const, var
from lowering.ir.program import as_program
from lowering.ir.types import TupleType, elements
from lowering.sizing import typical

EVERY = [
    op
    for op in ops.OPERATORS.values()
    if can_sample(op) and not op.internal and op not in (ops.tuple_, ops.field)
]
# Rules have most to say about these, so they are drawn most.
COMMON = [
    *[ops.cast, ops.add, ops.multiply] * 3,
    *[ops.clip, ops.transpose, ops.reshape] * 2,
    *(ops.relu, ops.subtract, ops.maximum, ops.layout_transform, ops.strided_slice, ops.concatenate, ops.pad),
    *(ops.right_shift, ops.round_, ops.max_pool2d, ops.conv2d, ops.dense, ops.sum_, ops.batch_norm),
]
LAYOUT = [
    *[ops.conv2d, ops.add, ops.multiply] * 3,
    *(ops.relu, ops.bias_add, ops.prelu, ops.pad, ops.max_pool2d, ops.avg_pool2d, ops.global_avg_pool2d),
    *(
        ops.sum_,
        ops.max_,
        ops.mean,
        ops.concatenate,
        ops.split,
        ops.strided_slice,
        ops.resize2d,
        ops.upsampling,
    ),
    *(ops.squeeze, ops.transpose, ops.layout_transform, ops.layer_norm, ops.instance_norm, ops.softmax),
]


def random_program(seed, *, families=(EVERY, COMMON, COMMON), start=None):
    """The program, and the source of values that knows the ranges promised for its inputs."""
    values = Values(seed)
    pool = [leaf(values, *(start(values) if start else (values.shape(), values.dtype())))]

    def operand(position, shape, dtype):
        shared = [x for x in pool if (x.shape, x.dtype) == (shape, dtype)]
        if shared and values.chance(0.7):
            return values.pick(shared)
        if dims.is_static(shape) and values.chance(0.6):
            return values.constant(shape, dtype)
        return leaf(values, shape, dtype)

    wanted = values.integer(2, 12)
    for _ in range(30 * wanted):
        x = pool[-1] if values.chance(0.7) else values.pick(pool)
        with suppress(TypeCheckError):
            node = sample(values.pick(values.pick(families)), x, values, operand)
            if elements(typical(node.type)) <= 4000:
                pool.append(
                    sample(ops.field, node, values, operand) if isinstance(node.type, TupleType) else node
                )
        if len(pool) > wanted:
            break
    return as_program([pool[-1], *(x for x in pool[1:-1] if values.chance(0.15))]), values


def random_network(seed):
    """Float32 layers as exporters write them, in any order, with shared values and a symbolic batch."""
    values, rng = Values(seed), np.random.default_rng(seed)
    space = [values.pick((5, 12, 33)) for _ in range(values.pick((1, 2, 2)))]
    pool = [var("x", (values.pick((1, 2, "n")), values.pick((1, 3, 8, 16)), *space))]
    if values.chance(0.5):
        values.promised["x"] = ranges.between(-8, 8, "float32")

    def weights(*shape):
        return const(rng.normal(size=shape) / np.sqrt(np.prod(shape[1:])), "float32")

    def factor(x):
        shapes = [(), (1,), (x.shape[1], *[1] * (x.rank - 2)), x.shape[-1:]]
        return const(rng.uniform(values.pick((-2, 0.25)), 2, values.pick(shapes)), "float32")

    def window(x, *choices):
        return [values.pick(choices) for _ in range(x.rank - 2)]

    def conv(x):
        groups = values.pick([g for g in (1, 1, 1, 2, x.shape[1]) if x.shape[1] % g == 0])
        attrs = {
            "strides": window(x, 1, 1, 2),
            "padding": window(x, 0, 1) + window(x, 0, 1, 2),
            "groups": groups,
        }
        outputs, kernel = values.pick((1, 2, 4, 8)), window(x, 1, 2, 3, 4)
        if values.chance(0.15):
            op = ops.conv1d_transpose if x.rank == 3 else ops.conv2d_transpose
            return op(x, weights(x.shape[1], outputs, *kernel), **attrs)
        w = weights(outputs * groups, x.shape[1] // groups, *kernel)
        return (ops.conv1d if x.rank == 3 else ops.conv2d)(x, w, dilation=window(x, 1, 1, 2), **attrs)

    def pooled(x):
        kinds = (ops.max_pool1d, ops.avg_pool1d) if x.rank == 3 else (ops.max_pool2d, ops.avg_pool2d)
        return values.pick(kinds)(x, window(x, 2, 3), window(x, 1, 2), padding=window(x, 0, 1) * 2)

    def twin(x):
        return values.pick([y for y in pool if y.shape == x.shape])

    def batch_norm(x):
        gamma, beta, mean = (weights(x.shape[1]) for _ in range(3))
        return ops.batch_norm(x, gamma, beta, mean, const(rng.uniform(0.5, 2, x.shape[1]), "float32"))[0]

    layers = [
        *[conv, lambda x: x * factor(x), lambda x: x + factor(x)] * 3, conv, pooled, batch_norm,
        ops.relu, ops.sigmoid, ops.tanh, ops.hard_sigmoid, ops.gelu,
        lambda x: ops.leaky_relu(x, values.pick((0.1, -0.5))),
        lambda x: ops.clip(x, 0, 6),
        lambda x: x * ops.clip(x + 3, 0, 6) / 6,
        lambda x: x * ops.sigmoid(x),
        lambda x: x * (1 + ops.erf(x / 2**0.5)) * 0.5,
        lambda x: x + twin(x),
        lambda x: x * twin(x),
        lambda x: x + x * ops.sigmoid(ops.mean(x, range(2, x.rank), True)),
        lambda x: ops.concatenate([x, twin(x)], 1),
        lambda x: ops.matmul(x, weights(x.shape[-1], values.pick((4, 17)))),
        lambda x: ops.pad(x, 0.0, [(0, 0), (0, 0), *zip(window(x, 0, 1), window(x, 0, 2), strict=True)]),
        lambda x: ops.transpose(x, [0, *1 + rng.permutation(x.rank - 1)]),
        lambda x: values.pick((ops.max_, ops.min_, ops.mean, ops.sum_))(x, [values.integer(1, x.rank - 1)], True),
    ]  # fmt: skip
    for _ in range(values.integer(3, 12)):
        with suppress(TypeCheckError):
            node = values.pick(layers)(pool[-1] if values.chance(0.85) else values.pick(pool))
            if 0 < elements(typical(node.type)) <= 1 << 21:
                pool.append(node)
    return as_program([pool[-1], *(x for x in pool[1:-1] if values.chance(0.1))]), values


def promises(program, values):
    inputs = program.function().inputs
    return {name: (bounds.low, bounds.high) for name, bounds in values.promised.items() if name in inputs}


def feed(program, values, edges, *, extreme):
    size = values.pick((1, 2, 3))
    arrays = values.feed(program.function().params, {"n": size, "m": size}, edges, extreme=extreme)
    return {param.attrs["name"]: array for param, array in arrays.items()}
