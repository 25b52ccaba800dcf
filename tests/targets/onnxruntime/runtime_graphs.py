"""Small models in the spellings that ONNX Runtime fuses, and in some that it does not."""

import math
import re

import numpy as np
import onnx
from onnx_helpers import parsed

NUMBERS = {
    "zero": 0,
    "half": 0.5,
    "one": 1,
    "two": 2,
    "three": 3,
    "six": 6,
    "root": math.sqrt(2),
    "eps": 1e-5,
    "cubic": 0.044715,
    "slope": math.sqrt(2 / math.pi),
}
WEIGHTS = {
    "w": (32, 32, 1, 1), "v": (32, 32, 1, 1), "w3": (32, 32, 3, 3), "depthwise": (32, 1, 3, 3),
    "grouped": (32, 4, 1, 1), "b": (32,), "g": (32,), "channel": (32, 1, 1), "m": (32, 32), "line": (32, 32, 3),
    "row": (1, 1, 32), "margins": np.array([0, 0, 1, 1] * 2), "step": np.array(0.1, np.float32),
    "centre": np.array(0, np.int8),
    "offset": np.array(128, np.uint8), "bytes": np.ones((32, 32), np.int8), "filters": np.ones((32, 32, 1, 1), np.int8),
}  # fmt: skip
IMAGE, ROWS, TOKENS, SEQUENCES = "1,32,24,24", "16,32", "2,16,32", "batch,length,32"
PADDED = "<pads=[1,1,1,1]>"


def model_of(shape, body, opset=17, dtype="float", **weights):
    known = WEIGHTS | {name: np.array(number, np.float32) for name, number in NUMBERS.items()} | weights
    words, rank = set(re.findall(r"\w+", body)), ",".join("?" * len(shape.split(",")))
    graph = f"({dtype}[{shape}] x) => ({dtype}[{rank}] y) {{ {body} }}"
    model = parsed(graph, opset, **{name: value for name, value in known.items() if name in words})
    for tensor in model.graph.initializer:
        if dtype == "double" and tensor.data_type == tensor.FLOAT:
            tensor.CopyFrom(
                onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype(float), tensor.name)
            )
    return model


def rms_norm(x="x", square="Pow({x}, two)", quotient="n = Div({x}, r)", last="y = Mul(n, g)"):
    text = f"s = {square} var = ReduceMean<axes=[-1]>(s) e = Add(var, eps) r = Sqrt(e) {quotient} {last}"
    return text.replace("{x}", x)


def layer_norm(x="x", last="p = Mul(n, g) y = Add(p, b)", **spelling):
    return f"mean = ReduceMean<axes=[-1]>({x}) d = Sub({x}, mean) {rms_norm('d', last=last, **spelling)}"


def quantized(body):
    first = "q = QuantizeLinear(x, step, offset) a = DequantizeLinear(q, step, offset)"
    return f"{first} {body} p = QuantizeLinear(c, step, offset) y = DequantizeLinear(p, step, offset)"


HARD_SWISH = "a = Add(c, three) r = Clip(a, zero, six) p = Mul(c, r) h = Div(p, six)"
GELU = "d = Div(c, root) e = Erf(d) a = Add(e, one) p = Mul(c, a) y = Mul(p, half)"
TANH_GELU = "p = Pow(c, three) q = Mul(p, cubic) s = Add(c, q) u = Mul(s, slope) t = Tanh(u) a = Add(t, one)"
GRAPHS = {
    "conv and relu": (IMAGE, "c = Conv(x, w, b) y = Relu(c)"),
    "affine, clip": (IMAGE, "c = Conv(x, w) s = Mul(c, channel) t = Add(s, channel) y = Clip(t, zero, six)"),
    "conv and batch norm": (IMAGE, "c = Conv(x, w) n = BatchNormalization(c, g, b, b, g) y = Relu(n)"),
    "padded": (IMAGE, "p = Pad(x, margins) c = Conv(p, w3) y = Relu(c)"),
    "residual": (IMAGE, f"c = Conv(x, w) r = Relu(c) d = Conv{PADDED}(r, w3) s = Add(d, r) y = Relu(s)"),
    "dynamic and dilated": (
        "n,32,h,w_", "c = Conv(x, w) d = Conv<pads=[2,2,2,2], dilations=[2,2]>(c, w3) s = Add(d, c) y = Conv(s, v)"
    ),
    "dynamic and interrupted": ("n,32,h,w_", "c = Conv<strides=[2,2]>(x, w) e = Exp(c) d = Conv(e, v) y = Add(d, c)"),
    "shared conv": (IMAGE, "c = Conv(x, w) r = Relu(c) y = Mul(r, c)"),
    "interrupted": (IMAGE, "c = Conv(x, w) e = Exp(c) y = Conv(e, v)"),
    "spelled hard swish": (IMAGE, f"c = Conv(x, w) {HARD_SWISH} y = Conv(h, v)"),
    "gated": (IMAGE, "c = Conv(x, w) s = HardSigmoid(c) h = Mul(c, s) y = Conv(h, v)"),
    "hard swish": (IMAGE, "c = Conv(x, w) h = HardSwish(c) y = Conv(h, v)"),
    "silu": (IMAGE, "c = Conv(x, w) s = Sigmoid(c) h = Mul(c, s) y = Conv(h, v)"),
    "shift between convs": (IMAGE, "c = Conv(x, w) r = Relu(c) s = Add(r, channel) y = Conv(s, v)"),
    "depthwise and pool": (IMAGE, "c = Conv<group=32>(x, depthwise) y = MaxPool<kernel_shape=[2,2]>(c)"),
    "narrow groups": (IMAGE, "c = Conv<group=8>(x, grouped) y = Relu(c)"),
    "joined": (IMAGE, "c = Conv(x, w) d = Conv(x, v) j = Concat<axis=1>(c, d) y = GlobalAveragePool(j)"),
    "one-dimensional": ("1,32,50", "c = Conv(x, line) y = LeakyRelu(c)"),
    "gemm": (ROWS, "p = MatMul(x, m) s = Add(p, b) y = Relu(s)"),
    "scaled product": (TOKENS, "t = Transpose<perm=[0,2,1]>(x) p = MatMul(x, t) y = Softmax(p)"),
    "gelu": (TOKENS, f"c = Neg(x) {GELU}"),
    "gelu after a bias": (TOKENS, f"c = Add(x, b) {GELU}"),
    "gelu before a product": (SEQUENCES, f"c = Neg(x) {GELU.replace('y =', 'h =')} y = MatMul(h, m)"),
    "gelu after a dynamic layer": (SEQUENCES, f"t = MatMul(x, m) c = Add(t, b) {GELU}"),
    "gelu after a fixed layer": (TOKENS, f"t = MatMul(x, m) c = Add(t, b) {GELU}"),
    "tanh gelu": (TOKENS, f"c = Add(x, b) {TANH_GELU} f = Mul(c, half) h = Mul(f, a) y = MatMul(h, m)"),
    "tanh gelu, halved last": (TOKENS, f"c = Neg(x) {TANH_GELU} f = Mul(c, a) h = Mul(f, half) y = Neg(h)"),
    "blocked batch norm": (IMAGE, "c = Conv(x, w) r = Relu(c) n = BatchNormalization(r, g, b, b, g) y = Relu(n)"),
    "layer norm": (TOKENS, layer_norm()),
    "layer norm of doubles": (TOKENS, layer_norm(), 17, "double"),
    "layer norm with a product": (TOKENS, layer_norm(square="Mul(d, d)")),
    "layer norm without a shift": (TOKENS, layer_norm(last="y = Mul(n, g)")),
    "layer norm with a wide scale": (TOKENS, layer_norm(last="p = Mul(n, row) y = Add(p, row)")),
    "rms norm": (TOKENS, rms_norm()),
    "rms norm by a reciprocal": (TOKENS, rms_norm(quotient="i = Reciprocal(r) n = Mul(x, i)")),
    "rms norm by a number": (TOKENS, rms_norm(last="y = Mul(n, half)")),
    "skip connection": (SEQUENCES, "t = MatMul(x, m) u = Add(b, t) a = Add(u, x) y = LayerNormalization(a, g, b)"),
    "skip connection of rows": (ROWS, "u = Neg(x) a = Add(u, x) y = LayerNormalization(a, g, b)"),
    "shared skip connection": (TOKENS, "u = Neg(x) a = Add(u, x) n = LayerNormalization(a, g, b) y = Mul(n, a)"),
    "quantized conv": (IMAGE, quantized("k = DequantizeLinear(filters, step) c = Conv(a, k)")),
    "quantized product": (TOKENS, quantized("k = DequantizeLinear(bytes, step) c = MatMul(a, k)")),
    "quantized gemm": (ROWS, quantized("k = DequantizeLinear(bytes, step, centre) c = Gemm<transB=1>(a, k)")),
    "quantized sum": (TOKENS, quantized("c = Add(a, a)")),
    "quantized pool": (IMAGE, quantized("c = MaxPool<kernel_shape=[2,2]>(a)")),
    "quantized tanh": (TOKENS, quantized("c = Tanh(a)")),
    "quantized weights": (TOKENS, "k = DequantizeLinear(bytes, step) y = MatMul(x, k)"),
}  # fmt: skip


def bert():
    """Embeddings and one attention, as BERT's first exports spell them."""

    def heads(name, axes):
        return f"""{name}1 = MatMul(h, {name}_weight) {name}2 = Add({name}1, b) {name}3 = Reshape({name}2, split)
            {name} = Transpose<perm={axes}>({name}3)"""

    body = f"""
        e1 = Gather(words, x) e2 = Gather(places, positions) e3 = Gather(kinds, kind)
        e4 = Add(e1, e2) total = Add(e4, e3)
        {layer_norm("total", "p = Mul(n, g) h = Add(p, b)")}
        m1 = Unsqueeze<axes=[1]>(mask) m2 = Unsqueeze<axes=[2]>(m1) m3 = Cast<to=1>(m2)
        m4 = Sub(one, m3) m5 = Mul(m4, low)
        {heads("q", [0, 2, 1, 3])} {heads("k", [0, 2, 3, 1])} {heads("v", [0, 2, 1, 3])}
        s1 = MatMul(q, k) s2 = Div(s1, four) s3 = Add(s2, m5) s4 = Softmax<axis=3>(s3)
        c1 = MatMul(s4, v) c2 = Transpose<perm=[0,2,1,3]>(c1) c = Reshape(c2, joined)
        o1 = MatMul(c, m) o2 = Add(o1, b) o = Add(o2, h) y = Neg(o)"""
    inputs = ", ".join(f"int64[batch,64] {name}" for name in ("x", "kind", "mask"))
    numbers = {
        name: np.array(n, np.float32)
        for name, n in {"one": 1, "two": 2, "eps": 1e-5, "four": 4, "low": -10000}.items()
    }
    lists = {"split": [0, 0, 2, 16], "joined": [0, 0, 32], "positions": [range(64)]}
    matrices = dict.fromkeys(("m", "q_weight", "k_weight", "v_weight"), (32, 32))
    return parsed(
        f"({inputs}) => (float[batch,64,32] y) {{ {body} }}", 11, words=(100, 32), places=(64, 32), kinds=(2, 32),
        g=(32,), b=(32,), **matrices, **numbers, **{name: np.array(each) for name, each in lists.items()},
    )  # fmt: skip
