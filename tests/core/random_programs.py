"""Seeded random programs: typed DAGs with sharing, drawn with the verifier's operator samplers."""

from contextlib import suppress

from eqsat.verify.instances import leaf
from eqsat.verify.samplers import can_sample, sample
from eqsat.verify.values import Values
from lowering import ops
from lowering.errors import TypeCheckError
from lowering.ir import dims
from lowering.ir.program import as_program
from lowering.ir.types import TupleType, elements

EVERY = [op for op in ops.OPERATORS.values() if can_sample(op) and op not in (ops.tuple_, ops.field)]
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
            if elements(node.type) <= 4000:
                pool.append(
                    sample(ops.field, node, values, operand) if isinstance(node.type, TupleType) else node
                )
        if len(pool) > wanted:
            break
    return as_program([pool[-1], *(x for x in pool[1:-1] if values.chance(0.15))]), values


def promises(program, values):
    inputs = program.function().inputs
    return {name: (bounds.low, bounds.high) for name, bounds in values.promised.items() if name in inputs}


def feed(program, values, edges, *, extreme):
    size = values.pick((1, 2, 3))
    arrays = values.feed(program.function().params, {"n": size, "m": size}, edges, extreme=extreme)
    return {param.attrs["name"]: array for param, array in arrays.items()}
