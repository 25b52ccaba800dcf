"""Steps of random ONNX graphs that add a few nodes which may, or may nearly, undo each other."""

from itertools import pairwise

import numpy as np
from random_steps import END, Unfit, axis_of, extent, fixed, ranked, step


def cut(g, x, axis):
    if g.opset < 10:
        raise Unfit
    start, stop = g.pick(0, 0, 1, 2, 3, -1, -2, -4), g.pick(END, END, 1, 2, 3, 5, -1, -2, -3)
    return g.op("Slice", x, starts=[start], ends=[stop], axes=[axis], steps=g.pick(None, None, None, [2]))


def padded(g, x, like, axis, mode):
    pads = [0] * 2 * like.rank
    pads[axis % like.rank :: like.rank] = g.pick(0, 1, 2), g.pick(0, 1, 2)
    return g.op("Pad", x, pads=pads, mode=mode)


@step(5)
def along_one_axis(g):
    x = result = ranked(g)
    axis, mode = axis_of(g, x), g.pick("constant", "constant", "edge", "reflect")
    for _ in range(g.pick(2, 2, 3)):
        kind = g.pick("cut", "cut", "cut", "pad", "join", "take")
        if kind == "join":
            parts = [result, g.pick(x, g.op("Gather", x, g.constant([0, 0]), axis=axis))]
            result = g.op("Concat", *parts[:: g.pick(1, -1)], axis=axis)
        elif kind == "take":
            result = g.op("Gather", result, g.constant(g.pick([0], [0, 1], [-1, 0], [1, 2])), axis=axis)
        else:
            result = cut(g, result, axis) if kind == "cut" else padded(g, result, x, axis, mode)
    return result


@step(2)
def parts(g):
    x = ranked(g)
    axis, edges = axis_of(g, x), [0, *g.rng.sample([1, 2, 3, -1, -2], g.pick(1, 2)), END]
    cuts = [g.op("Slice", x, starts=[a], ends=[b], axes=[axis]) for a, b in pairwise(edges)]
    return g.op("Concat", *cuts, axis=axis) if g.chance(0.6) else cuts


@step()
def constructed_sequence(g):
    x = ranked(g)
    items = g.op("SequenceConstruct", x, g.op("Neg", x))
    items = g.op("SequenceInsert", items, g.op("Abs", x), *[g.constant(g.rng.randint(-2, 2))] * g.chance(0.7))
    if g.chance(0.5):
        items = g.op("SequenceErase", items, *[g.constant(g.rng.randint(-3, 2))] * g.chance(0.7))
    if g.chance(0.4):
        return g.op("SequenceAt", items, g.constant(g.rng.randint(-2, 1)))
    return g.op("ConcatFromSequence", items, axis=axis_of(g, x), new_axis=g.pick(0, 1))


@step()
def assignment(g):
    x = ranked(g)
    size = fixed(x, 0)
    rows = np.array(g.rng.sample(range(size), g.rng.randint(1, size))) - size * g.chance(0.3)
    updates = g.op("Neg", g.op("Gather", x, g.constant(np.arange(len(rows)))))
    return g.op("ScatterND", x, g.constant(rows[:, None]), updates)


@step()
def by_a_range(g):
    x, y = ranked(g), ranked(g)
    limit = g.op("Squeeze", extent(g, y, axis_of(g, y)), axes=[0])
    indices = g.op("Range", g.constant(g.pick(0, 0, 1, -1)), limit, g.constant(g.pick(1, 1, 2)))
    return g.op("Gather", x, indices, axis=axis_of(g, x))


@step(2)
def past_an_unknown_rank(g):
    x = ranked(g)
    result = hidden = g.op("Squeeze", x)
    for kind in g.rng.choices(("Neg", "Relu", "Mul", "Add", "Transpose"), k=g.pick(2, 3)):
        other = [g.pick(hidden, g.weight([], x), g.weight([1], x))] * (kind in ("Mul", "Add"))
        order = {"perm": g.rng.sample(range(x.rank), x.rank)} if kind == "Transpose" and g.chance(0.7) else {}
        result = g.op(kind, result, *other, **order)
    return result
