"""The steps by which a random ONNX graph grows. Each adds nodes to a graph, and gives the names of its results."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

END = 2**63 - 1
STEPS = []


class Unfit(Exception):
    """The graph has nothing that the step could work on."""


def step(weight=1):
    return lambda function: STEPS.extend([function] * weight) or function


def ranked(g, least=1, most=5, kinds="fi"):
    return g.value(lambda x: least <= x.rank <= most, kinds)


def decisive(g, least=0):
    """A value that rounding has not touched."""
    return g.value(lambda x: not x.rough and x.rank >= least, "fi")


def axis_of(g, x):
    return g.rng.randrange(x.rank) - x.rank * (g.opset >= 11 and g.chance(0.3))


def fixed(x, axis):
    if not x.size(axis):
        raise Unfit
    return x.size(axis)


def extent(g, x, axis):
    """An axis's size as a vector of one element, in one of the exporters' spellings."""
    axis %= x.rank
    if g.opset >= 15 and g.chance(0.4):
        return g.op("Shape", x, start=axis, end=axis + 1)
    if g.chance(0.5):
        return g.op("Slice", g.op("Shape", x), starts=[axis], ends=[axis + 1])
    return g.op("Unsqueeze", g.op("Gather", g.op("Shape", x), g.constant(axis)), axes=[0])


def size(g, x=None):
    """Arithmetic on sizes."""
    x = x if x and g.chance(0.7) else g.pick(*[x for x in g.values if x.rank] or [None])
    if x is None:
        raise Unfit
    result = extent(g, x, axis_of(g, x))
    while g.chance(0.45):
        other = size(g) if g.chance(0.2) else g.constant([g.pick(1, 2, 2, 3, 7, 8)])
        kind = g.pick("Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "choice", "rounded")
        if kind == "choice":
            result = g.op(
                "Where", g.op(g.pick("Equal", "Less", "Greater"), result, other), g.constant([1]), result
            )
        elif kind == "rounded":
            by = g.constant(g.pick(2, 3, 7), np.float32)
            parts = g.op(g.pick("Ceil", "Floor"), g.op("Div", g.op("Cast", result, to=TensorProto.FLOAT), by))
            result = g.op("Cast", g.op("Mul", parts, by), to=TensorProto.INT64)
        else:
            result = g.op(kind, result, other)
    return result


def vector(g, parts):
    return g.op("Concat", *(part if isinstance(part, str) else g.constant([part]) for part in parts), axis=0)


def broadcasting_weight(g, x):
    return g.weight(
        [x.size(axis) or 1 if g.chance(0.6) else 1 for axis in range(g.rng.randint(0, x.rank), x.rank)], x
    )


def partner(g, x):
    if g.chance(0.4):
        return broadcasting_weight(g, x)
    return g.value(lambda y: y.code == x.code, "fi")


@step(3)
def unary(g):
    x, kind = ranked(g, 0), g.pick("Neg", "Abs", "Relu", "Identity", "Clip", "Dropout", "LeakyRelu", "Shrink")
    return g.op(kind, x, **{"Clip": {"min": -1.0, "max": 2.0}, "LeakyRelu": {"alpha": 0.5}}.get(kind, {}))


@step(2)
def curve(g):
    g.rough = True
    return g.op(g.pick("Sigmoid", "Tanh", "Elu", "Softplus", "Erf", "Sin", "HardSigmoid"), g.value())


@step()
def cast(g):
    x = decisive(g)
    if np.isinf(np.concatenate([array.ravel() for array in x.arrays.values()])).any():
        raise Unfit
    return g.op(
        "Cast", x, to=g.pick(TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT64, TensorProto.INT32)
    )


@step(5)
def binary(g):
    x = ranked(g, 0)
    return g.op(g.pick("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "PRelu", "Sum"), x, partner(g, x))


@step()
def masked(g):
    x = decisive(g)
    return g.op("Where", g.op(g.pick("Less", "Equal"), x, broadcasting_weight(g, x)), x, partner(g, x))


@step(2)
def reduction(g):
    x, kind = ranked(g), g.pick("Sum", "Max", "Min", "Mean", "L1")
    g.rough |= kind == "Mean"
    if kind == "Mean" and x.sample.dtype.kind != "f":
        raise Unfit
    return g.op(
        f"Reduce{kind}", x, axes=sorted({axis_of(g, x) % x.rank for _ in range(2)}), keepdims=g.pick(0, 1)
    )


@step()
def along_an_axis(g):
    x = decisive(g, 1)
    axis, kind = axis_of(g, x), g.pick("ArgMax", "Softmax", "LogSoftmax", "Hardmax", "CumSum", "TopK")
    g.rough = "Softmax" in kind
    if kind == "TopK":
        return g.op(kind, x, axis=axis, outputs=2, k=size(g, x) if g.opset >= 10 else 1)[0]
    return g.op(kind, x, g.constant(axis)) if kind == "CumSum" else g.op(kind, x, axis=axis)


@step(3)
def transpose(g):
    x = ranked(g, 2)
    return g.op("Transpose", x, perm=g.rng.sample(range(x.rank), x.rank) if g.chance(0.9) else None)


@step(3)
def constant_reshape(g):
    x = ranked(g)
    codes = [0] * g.rng.randint(0, x.rank - 1) + [
        g.pick(1, 1, 2, x.size(-1) or 1) for _ in range(g.pick(0, 1, 2))
    ]
    codes.insert(g.pick(len(codes), g.rng.randint(0, len(codes))), -1)
    return g.op("Reshape", x, g.constant(codes))


@step(6)
def computed_reshape(g):
    x = ranked(g)
    parts = [x.size(axis) if x.size(axis) and g.chance(0.6) else extent(g, x, axis) for axis in range(x.rank)]
    for _ in range(g.pick(1, 1, 2)):
        at, change = (
            g.rng.randrange(len(parts)),
            g.pick("merge", "merge", "halve", "swap", "unit", "infer", "other"),
        )
        if change == "merge" and at:
            parts[at - 1 : at + 1] = [g.op("Mul", *(vector(g, [part]) for part in parts[at - 1 : at + 1]))]
        elif change == "halve":
            parts[at : at + 1] = [g.op("Div", vector(g, [parts[at]]), g.constant([2])), 2]
        elif change == "swap":
            parts.insert(at, parts.pop())
        else:
            parts[at : at + (change != "unit")] = [
                size(g) if change == "other" else 1 if change == "unit" else -1
            ]
    return g.op("Reshape", x, vector(g, parts), allowzero=1 if g.opset >= 14 and g.chance(0.4) else None)


@step()
def through_rows(g):
    """A product on rows, as exporters write a linear layer."""
    x = ranked(g, 3, kinds="f")
    rows = g.op("Reshape", x, g.constant([-1, fixed(x, -1)]))
    product = g.op("Gemm", rows, g.weight([x.size(-1), 4], x), g.weight([4], x))
    shape = vector(g, [*(extent(g, x, axis) for axis in range(x.rank - 1)), 4])
    return g.op("Reshape", product, shape, allowzero=1 if g.opset >= 14 and g.chance(0.5) else None)


@step(3)
def unit_axes(g):
    x, kind = ranked(g), g.pick("Flatten", "Squeeze", "Unsqueeze", "Unsqueeze")
    if kind == "Flatten":
        return g.op(kind, x, axis=g.rng.randint(0, x.rank))
    if kind == "Unsqueeze":
        return g.op(kind, x, axes=g.rng.sample(range(x.rank + 1), g.pick(1, 1, 2)))
    return g.op(
        kind, x, axes=g.pick(None, [], *[[axis] for axis in range(x.rank) if x.sample.shape[axis] == 1] * 3)
    )


@step(4)
def sliced(g):
    x = ranked(g)
    bounds = [
        size(g, x) if g.chance(0.25) else [g.pick(0, 1, 2, 3, 8, -1, -2, -5, END, -END)] for _ in range(2)
    ]
    steps = [g.pick(1, 2, 3, -1, -2)] if g.opset >= 10 and g.chance(0.4) else None
    return g.op(
        "Slice",
        x,
        starts=g.pick([0], bounds[0], bounds[0]),
        ends=g.pick([END], bounds[1]),
        axes=[axis_of(g, x)],
        steps=steps,
    )


@step()
def gathered(g):
    x = ranked(g)
    return g.op("Gather", x, g.constant(g.pick(0, -1, [0], [1, 0], [[0, -1]])), axis=axis_of(g, x))


@step(3)
def joined(g):
    x = ranked(g)
    axis = axis_of(g, x)

    def fits(y):
        return (y.code, y.rank) == (x.code, x.rank) and all(
            np.array_equal(np.delete(x.arrays[i].shape, axis), np.delete(y.arrays[i].shape, axis))
            for i in g.live
        )

    return g.op("Concat", x, *(g.value(fits, "fi") for _ in range(g.pick(1, 1, 2))), axis=axis)


@step(2)
def split(g):
    x, count = ranked(g), g.pick(2, 2, 3)
    axis = axis_of(g, x)
    if g.chance(0.5):
        return g.op("Split", x, axis=axis, outputs=count, num_outputs=count if g.opset >= 18 else None)
    if g.opset < 13:
        return g.op("Split", x, axis=axis, outputs=2, split=[1, fixed(x, axis) - 1])
    return g.op(
        "Split",
        x,
        axis=axis,
        outputs=2,
        split=vector(g, [1, g.op("Sub", extent(g, x, axis), g.constant([1]))]),
    )


def padding(g, x, first=0):
    return [g.pick(0, 0, 1, 2) * (axis % x.rank >= first) for axis in range(2 * x.rank)]


@step(2)
def padded(g):
    x = ranked(g)
    pads, mode = padding(g, x), g.pick("constant", "constant", "edge", "reflect")
    pads[-1] = (
        g.pick(pads[-1], -(pads[x.rank - 1] == 0), size(g, x))
        if g.opset >= 11 and mode == "constant"
        else pads[-1]
    )
    value = g.pick(None, 1.0) if mode == "constant" else None
    return g.op("Pad", x, pads=vector(g, pads) if isinstance(pads[-1], str) else pads, mode=mode, value=value)


@step(3)
def enlarged(g):
    x, kind = ranked(g, 1, 4), g.pick("Tile", "Expand", "Expand", "ConstantOfShape", "Range")
    if kind == "Tile":
        return g.op(kind, x, vector(g, [g.pick(1, 1, 2, size(g)) for _ in range(x.rank)]))
    if kind == "Range":
        limit = g.op("Squeeze", size(g, x), axes=[0])
        return g.op(
            "Cast", g.op(kind, g.constant(g.pick(0, 0, 2)), limit, g.constant(g.pick(1, 1, 2))), to=x.code
        )
    shape = vector(
        g,
        [*[size(g)] * g.chance(0.3), *(g.pick(1, extent(g, x, axis), size(g, x)) for axis in range(x.rank))],
    )
    if kind == "Expand":
        return g.op(kind, x, shape)
    return g.op("Add", x, g.op(kind, shape, value=numpy_helper.from_array(g.numbers([1], x.sample.dtype))))


@step()
def measured(g):
    return size(g) if g.chance(0.7) else g.op("Size", ranked(g))


@step(3)
def product(g):
    x, kind = ranked(g, 2, kinds="f"), g.pick("weight", "weight", "value", "Einsum")
    if kind == "weight":
        return g.op("MatMul", x, g.weight([fixed(x, -1), g.pick(1, 2, 4)], x))
    if kind == "value":
        return g.op("MatMul", x, g.op("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2]))
    return g.op(
        "Einsum", x, partner(g, x), equation=g.pick("...i,...i->...", "...ij,...ij->...ji", "...ij,...kj")
    )


def window(g, x):
    count = x.rank - 2
    given = {
        "kernel_shape": [g.pick(1, 2, 3) for _ in range(count)],
        "strides": [g.pick(1, 2, 2, 3) for _ in range(count)],
    }
    if g.chance(0.15):
        return given | {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    return given | {
        "pads": [g.pick(0, 0, 1) for _ in range(2 * count)],
        "dilations": [2] * count if g.chance(0.15) else None,
    }


def image(g, x):
    return g.op("Pad", x, pads=padding(g, x, 2)) if g.chance(0.2) else x


@step(3)
def convolved(g):
    x, kind = ranked(g, 3, 4, "f"), g.pick("Conv", "Conv", "ConvTranspose")
    given, channels = window(g, x), g.pick(1, 2, 4)
    axes = [channels, fixed(x, 1)] if kind == "Conv" else [fixed(x, 1), channels]
    weights = [g.weight([*axes, *given["kernel_shape"]], x), *[g.weight([channels], x)] * g.chance(0.5)]
    return g.op(kind, image(g, x), *weights, **given)


@step(3)
def pooled(g):
    x, kind = (
        ranked(g, 3, 4, "f"),
        g.pick("MaxPool", "MaxPool", "AveragePool", "LpPool", "GlobalMaxPool", "GlobalAveragePool"),
    )
    g.rough |= "Max" not in kind
    given = {} if "Global" in kind else window(g, x) | {"ceil_mode": 1 if g.chance(0.25) else None}
    if kind == "AveragePool":
        given["count_include_pad"] = g.pick(0, 1)
    return g.op(kind, image(g, x), **given)


@step()
def resized(g):
    x = ranked(g, 3, 4, "f")
    scales = g.constant([1, 1, *(g.pick(1, 2, 1.5, 0.5, 0.7) for _ in range(x.rank - 2))], np.float32)
    if g.opset < 11:
        return g.op("Resize" if g.opset == 10 else "Upsample", x, scales)
    nothing = g.constant([], np.float32)
    if g.chance(0.5):
        return g.op("Resize", x, nothing, scales)
    return g.op(
        "Resize",
        x,
        nothing,
        nothing,
        vector(g, [extent(g, x, 0), extent(g, x, 1), *(size(g, x) for _ in range(x.rank - 2))]),
    )


@step()
def normalized(g):
    x = ranked(g, 2, kinds="f")
    g.rough = True
    if g.chance(0.5):
        return g.op("LayerNormalization", x, g.weight([fixed(x, -1)], x), epsilon=1.0)
    vectors = [g.weight([fixed(x, 1)], x) for _ in range(3)]
    return g.op("BatchNormalization", x, *vectors, g.constant([4] * x.size(1), x.sample.dtype))


@step()
def selected(g):
    """Its size depends on the data."""
    x = decisive(g, 1)
    if g.chance(0.3):
        return g.op("NonZero", x)
    axis = axis_of(g, x) % x.rank
    totals = (
        g.op("ReduceSum", x, axes=[a for a in range(x.rank) if a != axis], keepdims=0) if x.rank > 1 else x
    )
    return g.op("Compress", x, g.op("Greater", totals, g.weight([], x)), axis=axis)


@step()
def through_a_sequence(g):
    x = ranked(g)
    parts = g.op(
        "SplitToSequence",
        x,
        *[g.constant(g.pick(1, 2))] * g.chance(0.5),
        axis=axis_of(g, x),
        keepdims=g.pick(0, 1),
    )
    if g.chance(0.6):
        return g.op("SequenceAt", parts, g.constant(g.pick(0, -1)))
    return g.op("ConcatFromSequence", parts, axis=0, new_axis=g.pick(0, 1))


def stale_note(g, name, x):
    if g.chance(0.6):
        g.notes.append(helper.make_tensor_value_info(name, x.code, [None] * g.pick(x.rank, x.rank, 1, 2)))
    return name


@step()
def contributed(g):
    x, g.rough = g.value(), True
    name = g.pick("Gelu", "Inverse", "QuickGelu")
    if name == "Inverse" and any(len(set(array.shape[-2:])) > 1 for array in x.arrays.values()):
        name = "Gelu"  # for a matrix that is not square, the runtime reads memory that it never wrote
    return stale_note(g, g.op(f"com.microsoft.{name}", x), x)
