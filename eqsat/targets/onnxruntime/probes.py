"""The small models to whose times the rates are fitted: each kind of kernel, over a spread of shapes."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import ModelProto, helper, numpy_helper, parser

Probes: TypeAlias = Iterator[ModelProto]
FAMILIES: dict[str, Callable[[random.Random], Probes]] = {}
_PICTURE = 1 << 18  # elements of a usual probe


def _family(make: Callable[[random.Random], Probes]) -> Callable[[random.Random], Probes]:
    FAMILIES[make.__name__.strip("_")] = make
    return make


def probe(body: str, repeats: int = 1, opset: int = 20, **tensors: Any) -> ModelProto:
    """`body` is ONNX text that computes `y`, and is applied to its own result until it has run `repeats` times.

    A tuple is a shape, after a dtype if that is not float32. Names that start with `x` are inputs.
    """
    text = f'<ir_version: 9, opset_import: ["": {opset}]> probe () => (float y) {{ {body} }}'
    model = parser.parse_model(text)
    graph, nodes = model.graph, []
    local = {name for node in graph.node for name in node.output}
    for i in range(repeats):
        names = {name: f"{name}{i}" for name in local} | ({"x": f"y{i - 1}"} if i else {})
        for node in graph.node:
            nodes.append(copy := type(node)())
            copy.CopyFrom(node)
            copy.input[:], copy.output[:] = (
                [names.get(x, x) for x in side] for side in (node.input, node.output)
            )
    del graph.node[:], graph.output[:]
    graph.node.extend(nodes)
    graph.output.extend(map(helper.make_empty_tensor_value_info, nodes[-1].output))
    for name, given in tensors.items():
        dtype = given[0] if isinstance(given, tuple) and given and isinstance(given[0], str) else ""
        if name.startswith("x"):
            code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype or "float32"))
            graph.input.append(helper.make_tensor_value_info(name, code, given[bool(dtype) :]))
        else:
            graph.initializer.append(numpy_helper.from_array(_constant(given, dtype), name))
    return model


def _constant(given: Any, dtype: str) -> Any:
    """Weights are positive, with sums of about 1, so that no chain reaches the slow subnormal numbers."""
    if not isinstance(given, tuple):
        array = np.asarray(given)
        return array.astype(np.float32) if array.dtype == np.float64 else array
    if dtype:
        return np.ones(given[1:], dtype)
    return np.full(given, 1 / math.prod(given[1:]), np.float32)


def _size(rng: random.Random, low: float, high: float, multiple: int = 1) -> int:
    """Evenly spread on a logarithmic scale."""
    return max(round(low * (high / low) ** rng.random() / multiple), 1) * multiple


def _rows(rng: random.Random, length: int, size: int = _PICTURE) -> tuple[int, int, int]:
    return 1, max(_size(rng, size / 3, size) // length, 1), length


def _lengths(rng: random.Random) -> list[int]:
    return [_size(rng, 4, 12), _size(rng, 24, 100), _size(rng, 300, 1500)]


@_family
def _elementwise(rng: random.Random) -> Probes:
    yield probe("y = Neg(x)", 200, x=(4,))
    yield probe("a = Neg(x) b = Reshape(a, s) c = Neg(b) y = Reshape(c, t)", 60, x=(4,), s=[2, 2], t=[4])
    for size in (5e3, 3e4, 1e5, 3e5, 1e6, 4e6):
        count, repeats = _size(rng, size * 0.8, size * 1.2), min(math.ceil(2e6 / size), 60)
        yield probe("y = Neg(x)", repeats + 1, x=(count,))
        yield probe("a = Abs(x) y = Add(a, x)", repeats, x=(count,))
    for op in ("LeakyRelu", "HardSigmoid", "HardSwish", "Sigmoid", "Tanh", "Sqrt", "Erf", "Gelu", "Cos"):
        yield probe(f"y = {op}(x)", 3, x=_rows(rng, 256))
    for op in ("Exp", "Log", "Softplus", 'Gelu<approximate="tanh">', "IsNaN", "Cast<to=7>"):
        yield probe(f"y = {op}(x)", x=_rows(rng, 256))
    yield probe("a = Sigmoid(x) y = Mul(a, x)", 2, x=_rows(rng, 256))
    yield probe("y = Div(x, x1)", 3, x=(shape := _rows(rng, 256)), x1=shape)
    for exponent in (2.0, 1.3):
        yield probe("y = Pow(x, p)", x=_rows(rng, 256), p=exponent)
    for length in _lengths(rng):
        shape = _rows(rng, length)
        for other in ((length,), (shape[1], 1)):
            yield probe("y = Mul(x, x1)", 2, x=shape, x1=other)
        yield probe("n = IsNaN(x) y = Where(n, zero, x)", x=shape, zero=0.0)
        yield probe("y = Where(x1, x, zero)", x=shape, x1=("bool", shape[1], 1), zero=0.0)


@_family
def _along_rows(rng: random.Random) -> Probes:
    for length in _lengths(rng):
        shape, row = _rows(rng, length), (length,)
        yield probe("y = Softmax(x)", x=shape)
        yield probe("y = LayerNormalization(x, g, g)", x=shape, g=row)
        yield probe("a = Add(x, x1) y = LayerNormalization(a, g, g)", x=shape, x1=shape, g=row)
        spread = "s = Pow(x, two) m = ReduceMean(s, last) e = Add(m, two) r = Sqrt(e)"
        yield probe(f"{spread} n = Div(x, r) y = Mul(n, g)", x=shape, g=row, two=2.0, last=[-1])
        yield probe("y = ArgMax<axis=-1>(x)", x=shape)
        for op in ("ReduceSum", "ReduceMax"):
            yield probe(f"y = {op}(x, axes)", x=_rows(rng, length, 4 * _PICTURE), axes=[2])
            yield probe(f"y = {op}(x, axes)", x=(rng.choice([1, 3]), length, shape[1]), axes=[1])
    for shape in ((1, _size(rng, 64, 256), 1024), (1, _size(rng, 2, 4), 50000)):
        yield probe("y = ReduceSum(x, axes)", x=shape, axes=[1])
    side = _size(rng, 40, 80)
    yield probe("y = Softmax<axis=1>(x)", x=(1, _size(rng, 6, 24), side, side))
    yield probe("y = ArgMax<axis=1>(x)", x=(1, _size(rng, 6, 24), side, side))
    for kept in (1, _size(rng, 4, 12), _size(rng, 50, 150)):
        yield probe("y, i = TopK(x, k)", x=_rows(rng, _size(rng, 2000, 20000)), k=[kept])


@_family
def _movement(rng: random.Random) -> Probes:
    for length in (1, *_lengths(rng)):
        _, rows, _ = shape = _rows(rng, length, _PICTURE // (4 if length < 16 else 1))
        wide = (1, rows, 2 * length)
        yield probe("y = Concat<axis=2>(x, x1)", x=shape, x1=shape)
        yield probe("y, z = Split<axis=2, num_outputs=2>(x)", x=wide)
        yield probe("y = Slice(x, b, e, a)", x=wide, b=[0], e=[length], a=[2])
        yield probe("y = Pad(x, p)", x=shape, p=[0, 0, 1, 0, 0, 1])
        yield probe("y = Gather<axis=1>(x, i)", x=shape, i=rng.choices(range(rows), k=rows))
        yield probe("y = Expand(x, s)", x=(rows, 1, length), s=[1, rng.choice([2, 4]), 1])
        yield probe("y = Tile(x, s)", x=shape, s=[1, 1, 3])
        for axes in ([0, 2, 1, 3], [2, 1, 0, 3]):
            yield probe(f"y = Transpose<perm={axes}>(x)", x=(4, max(rows // 32, 2), 8, length))
    yield probe("y = Concat<axis=0>(" + ", ".join("x" * 200) + ")", x=(1, 4))
    yield probe("y = Slice(x, b, e, a, s)", x=_rows(rng, 512), b=[0], e=[512], a=[2], s=[2])
    for channels in (3, 3, _size(rng, 16, 48), _size(rng, 100, 300)):
        side = math.isqrt(_size(rng, _PICTURE / 2, _PICTURE) // channels)
        yield probe("y = Transpose<perm=[0, 2, 3, 1]>(x)", x=(1, channels, side, side))
        yield probe("y = Transpose<perm=[0, 3, 1, 2]>(x)", x=(1, side, side, channels))
    for channels in (4, 16, 64):
        yield probe(
            "y = DepthToSpace<blocksize=2>(x)", x=(1, channels, 50, _size(rng, 1500, 3000) // channels)
        )


@_family
def _resampling(rng: random.Random) -> Probes:
    repeating = 'mode="nearest", coordinate_transformation_mode="asymmetric", nearest_mode="floor"'
    for mode in (repeating, 'mode="nearest"', 'mode="linear"'):
        for factor in (2.0, 4.0):
            side, scales = _size(rng, 80 / factor, 140 / factor), [1.0, 1.0, factor, factor]
            yield probe(f"y = Resize<{mode}>(x, , s)", x=(1, 21, side, side), s=scales)
            yield probe(
                f"c = Conv(x, w) y = Resize<{mode}>(c, , s)",
                x=(1, 16, side, side),
                s=scales,
                w=(16, 16, 1, 1),
            )
    yield probe('y = Resize<mode="cubic">(x, , s)', x=(1, 3, 24, _size(rng, 16, 32)), s=[1.0, 1.0, 2.0, 2.0])
    for channels in (21, 32):
        for op, window, stride in (
            ("MaxPool", 2, 2),
            ("MaxPool", 3, 1),
            ("AveragePool", 3, 2),
            ("AveragePool", 3, 1),
        ):
            side = _size(rng, 50, 100)
            attrs = f"kernel_shape={[window] * 2}, strides={[stride] * 2}"
            yield probe(f"y = {op}<{attrs}>(x)", 1 + (stride == 1), 19, x=(1, channels, side, side))


def _matrices(rng: random.Random, rows: tuple[int, int], columns: tuple[int, int]) -> tuple[int, int, int]:
    """The sides of a product that takes a millisecond or so."""
    while True:
        m, k, n = _size(rng, *rows), _size(rng, 8, 2000), _size(rng, *columns)
        if 3e6 < max(m, 8) * k * max(n, 16) < 1.2e8 and max(m * k, k * n, m * n) < 2e6:
            return m, k, n


@_family
def _products(rng: random.Random) -> Probes:
    for rows in ((1, 1), (2, 8), (10, 60), (100, 500), (100, 500), (1000, 20000)):
        for columns in ((1, 1), (2, 8), (12, 100), (200, 4000))[0 if rows[0] >= 100 else 3 :]:
            m, k, n = _matrices(rng, rows, columns)
            yield probe("y = MatMul(x, w)", x=(m, k), w=(k, n))
            yield probe("y = Gemm(x, w, b)", x=(m, k), w=(k, n), b=(n,))
            m, k, n = _matrices(rng, rows, columns)
            yield probe("y = MatMul(x, x1)", x=(m, k), x1=(k, n))
            if rng.random() < 0.6:
                yield probe("y = Gemm<transB=1>(x, x1)", x=(m, k), x1=(n, k))
            elif rows[0] > 1:
                yield probe("y = Gemm<transA=1>(x, x1)", x=(k, m), x1=(k, n))
    for _ in range(6):  # the layers of a transformer, in which most of its time goes
        m, k, n = _size(rng, 100, 300), _size(rng, 384, 1536, 64), _size(rng, 384, 1536, 64)
        yield probe("a = Gemm(x, w, b) y = MatMul(a, v)", x=(m, k), w=(k, n), b=(n,), v=(n, k))
    for low, high in ((2, 5), (2, 5), (4, 16), (4, 16), (16, 64), (16, 64), (32, 200), (32, 200)):
        m, k, n = (_size(rng, low, high) for _ in range(3))
        count = max(int(1e7 / (m * k * max(n, 16) + 3000)), 2)
        yield probe("y = MatMul(x, x1)", x=(count, m, k), x1=(count, k, rng.choice([1, n, n])))
        yield probe("t = Transpose<perm=[0, 2, 1]>(x1) y = MatMul(x, t)", x=(count, m, k), x1=(count, n, k))
    yield probe("y = MatMul(x, w)", x=(1, 512), w=(512, _size(rng, 8000, 12000)))
    yield probe("a = Gemm(x, w, b) y = Relu(a)", x=(4000, 16), w=(16, 128), b=(128,))
    yield probe("y = MatMul(x, x1)", x=("float64", 100, 200), x1=("float64", 200, _size(rng, 50, 200)))
    for equation, a, b in (
        ("bsd,bsd->bs", (8, 300, 32), (8, 300, 32)),
        ("bchw,oc->bohw", (2, 32, 40, _size(rng, 20, 60)), (48, 32)),
        ("bqhd,bkhd->bhqk", (1, 100, 6, 32), (1, _size(rng, 60, 200), 6, 32)),
    ):
        yield probe(f'y = Einsum<equation="{equation}">(x, x1)', x=a, x1=b)


def _conv(
    rng: random.Random,
    channels: tuple[int, int],
    window: Sequence[int],
    stride: int = 1,
    *,
    groups: int = 1,
    op: str = "Conv",
    after: str = "Relu",
    work: float = 4e7,
) -> ModelProto:
    """Where the result has the data's shape, three run in a row, so that reorders count for little."""
    (inputs, outputs), count, transposed = channels, len(window), op != "Conv"
    each = inputs // groups * max(outputs, 16) * math.prod(window) + 30 * (inputs * stride**count + outputs)
    positions = min(_size(rng, work / 6, work) / each, 4 * _PICTURE / max(channels))
    side = max(round(positions ** (1 / count)), 4) * (1 if transposed else stride)
    pads = [max(taps - stride * transposed, 0) // 2 for taps in window] * 2
    attrs = f"pads={pads}, strides={[stride] * count}, group={groups}"
    kernel = (inputs, outputs // groups) if transposed else (outputs, inputs // groups)
    return probe(
        f"c = {op}<{attrs}>(x, w, b) y = {after}(c)", 3 if inputs == outputs and stride == 1 else 1,
        x=(1, inputs, *[side] * count), w=(*kernel, *window), b=(outputs,),
    )  # fmt: skip


@_family
def _blocked_convolutions(rng: random.Random) -> Probes:
    for window in ((1, 1), (1, 1), (3, 3), rng.choice([(5, 5), (1, 7), (3, 1)])):
        for channels in (16, 32, 48, _size(rng, 64, 128, 16), _size(rng, 192, 512, 32)):
            yield _conv(rng, (channels, channels), window)
        for outputs in (_size(rng, 2, 8), _size(rng, 16, 64, 8), _size(rng, 96, 512, 16)):
            yield _conv(rng, (_size(rng, 16, 256, 16), outputs), window, rng.choice([1, 1, 2]), work=1e8)
    for taps, stride in ((3, 1), (3, 2), (7, 2), (1, 1), (5, 1), (3, 2)):
        yield _conv(rng, (rng.choice([1, 3, 3, 4]), _size(rng, 8, 64, 8)), (taps, taps), stride)
    for taps in (1, 3, 3, 5, 7):
        for stride in (1, 1, 2):
            channels = _size(rng, 16, 768, 16)
            yield _conv(rng, (channels, channels), (taps, taps), stride, groups=channels, work=2e7)
    for after in ("HardSigmoid", "LeakyRelu", "Neg", "Neg"):
        yield _conv(rng, (32, 32), (1, 1), groups=32, after=after, work=2e7)


@_family
def _plain_convolutions(rng: random.Random) -> Probes:
    window: Sequence[int]
    for window, stride in (((1, 1), 1), ((3, 3), 1), ((3, 3), 2), ((1,), 1), ((3,), 1), ((7,), 1), ((5,), 2)):
        for low, high in ((18, 30), (40, 100), (120, 400)):
            channels = _size(rng, low, high, 4) + 2
            yield _conv(rng, (channels, rng.choice([channels, _size(rng, 4, 64)])), window, stride)
        if window[0] > 1:
            yield _conv(rng, (58, 58), window, stride, groups=58, work=5e6)
    for window, stride in (((3, 3, 3), 1), ((2, 8, 8), 2), ((1, 3, 3), 1)):
        yield _conv(rng, (_size(rng, 3, 16), _size(rng, 8, 64)), window, stride)
    for window, stride in (((2, 2), 2), ((4, 4), 2), ((3, 3), 1), ((16,), 8), ((4,), 2), ((2, 2, 2), 2)):
        for low, high in ((8, 32), (64, 256)):
            yield _conv(
                rng, (_size(rng, low, high, 8), _size(rng, low, high, 8)), window, stride, op="ConvTranspose"
            )


@_family
def _quantized(rng: random.Random) -> Probes:
    def group(body: str, repeats: int, **tensors: Any) -> ModelProto:
        weights = "v = DequantizeLinear(w, s)" if "w" in tensors else ""
        text = f"a = DequantizeLinear(x, s, z) {weights} c = {body} y = QuantizeLinear(c, s, z)"
        return probe(text, repeats, s=0.02, z=np.uint8(128), **tensors)

    for rows in ((20, 60), (100, 300), (100, 300), (1000, 3000)):
        m, k, n = _matrices(rng, rows, (100, 1500))
        yield probe("y = MatMulInteger(x, w)", x=("uint8", m, k), w=("int8", k, n))
        yield group("MatMul(a, v)", 1, x=("uint8", m, k), w=("int8", k, n))
    yield probe("v = DequantizeLinear(w, s) y = MatMul(x, v)", x=(64, 512), w=("int8", 512, 256), s=0.02)
    for taps, depthwise in ((1, False), (1, False), (3, False), (3, False), (3, True), (5, True)):
        channels, side = _size(rng, 32, 192, 16), _size(rng, 14, 40)
        x, w = (
            ("uint8", 1, channels, side, side),
            ("int8", channels, 1 if depthwise else channels, taps, taps),
        )
        yield group(f"Conv<pads={[taps // 2] * 4}, group={channels // w[2]}>(a, v)", 4, x=x, w=w)
        if not depthwise:
            yield probe("y = ConvInteger(x, w)", x=x, w=("uint8", *w[1:]))
    for body in ("Add(a, a)", "Mul(a, a)", "Sigmoid(a)"):
        yield group(body, 3, x=("uint8", *_rows(rng, 256)))
