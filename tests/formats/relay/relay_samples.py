"""Small programs that between them use all of the syntax."""

from __future__ import annotations

import json
from dataclasses import replace

import numpy as np

import eqsat
from lowering.formats.relay import write_relay

PRINTED = """#[version = "0.0.5"]
def @main(%x: Tensor[(1, 2, 6, 6), int8] /* ty=Tensor[(1, 2, 6, 6), int8] span=from_string:2:7 */, \
%w: Tensor[(4i64, 2i64, 3, 3), int8]) -> Tensor[(1, 4, 3, 3), float32] {
  %0 = nn.conv2d(%x, %w, padding=[1, 1, 1, 1], channels=4, kernel_size=[3, 3], out_dtype="int32") \
/* ty=Tensor[(1, 4, 6, 6), int32] */;
  %1 = right_shift(%0, 4 /* ty=int32 */) /* ty=Tensor[(1, 4, 6, 6), int32] */;
  %2 = clip(%1, a_min=-127f, a_max=127f) /* ty=Tensor[(1, 4, 6, 6), int32] */;
  %3 = annotation.stop_fusion(%2) /* ty=Tensor[(1, 4, 6, 6), int32] */;
  %4 = nn.max_pool2d(%3, pool_size=[2, 2], strides=[2, 2], padding=[0, 0, 0, 0]);
  %5 = cast(%4, dtype="float32") /* ty=Tensor[(1, 4, 3, 3), float32] */;
  multiply(%5, 6.25e-02f /* ty=float32 */) /* ty=Tensor[(1, 4, 3, 3), float32] */
}
"""

TYPED = """// Halves of a row, recombined.
def @main(%row: Tensor[(batch, 4), float32], %gain: float32) {
  let %halves = split(%row, indices_or_sections=2, axis=1);
  let %bias: float32 = 1f;
  %mixed = -%halves.0 * %gain + (%halves.1 - %bias) / 2f;  # infix
  %wide = expand_dims(concatenate((%mixed, %halves.0), axis=1), axis=0, num_newaxis=1);
  (sum(%wide, axis=[2], keepdims=True), %mixed > 0f)
}
"""

FUNCTIONS = """def @twice(%v: Tensor[(?, 3), float16]) { add(%v, %v) }
def @main(%pair: (Tensor[(2, 3), float16], Tensor[(3), int64])) {
  %square = fn (%v) { %v * %v };
  %picked = take(@twice(%square(%pair.0)), %pair.1, axis=1);
  nn.pad(transpose(%picked, axes=[1, 0]), 0f16, pad_width=[[0, 1], [1, 0]])
}
"""

FUSED = """def @main(%x: Tensor[(2, 4), uint8]) {
  %1 = fn (%p0: Tensor[(2, 4), uint8], Primitive=1) -> Tensor[(8), float32] {
    %0 = cast(%p0, dtype="float32");
    reshape(%0, newshape=[-1])
  } /* ty=fn (Tensor[(2, 4), uint8]) -> Tensor[(8), float32] */;
  %2 = %1(%x);
  %3 = fn (%p1: Tensor[(8), float32], Primitive=1) { nn.softmax(%p1) };
  %3(%2)
}
"""

ATTRIBUTE_NODES = [
    {"type_key": ""},
    {"type_key": "Map", "keys": ["relay.attrs.WindowAttrs", "relay.attrs.TransposeAttrs"], "data": [2, 7]},
    {"type_key": "Array", "data": [3]},
    {"type_key": "relay.attrs.WindowAttrs", "attrs": {"mode": "hann", "size": "4", "gain": "0.5"}},
    {"type_key": "Array", "data": [5, 6]},
    {"type_key": "IntImm", "attrs": {"dtype": "int32", "value": "1"}},
    {"type_key": "IntImm", "attrs": {"dtype": "int32", "value": "0"}},
    {"type_key": "Array", "data": [8]},
    {"type_key": "relay.attrs.TransposeAttrs", "attrs": {"axes": "4"}},
]
UNKNOWN = """def @main(%x: Tensor[(2, 3), float32]) {
  %0 = transpose(%x, meta[relay.attrs.TransposeAttrs][0]);
  %1 = signal.window(%0, meta[relay.attrs.WindowAttrs][0]) /* ty=Tensor[(3, 2), float32] */;
  %2 = signal.peaks(%1, count=2, order=["a", "b"]) /* ty=(Tensor[(?, 2), float32], int32) */;
  nn.relu(%2.0)
}
#[metadata]
""" + json.dumps({"root": 1, "nodes": ATTRIBUTE_NODES, "b64ndarrays": []})


def without_kernels(program: eqsat.Program) -> eqsat.Program:
    return eqsat.Program(tuple(replace(function, kernels=()) for function in program.functions))


def _with_constants() -> str:
    x, ops = eqsat.var("x", (2, 3)), eqsat.ops
    hidden = ops.dense(x, np.arange(12, dtype=np.float32).reshape(4, 3))
    tiled = ops.tile(ops.strided_slice(hidden, begin=[0, 1], end=[2, 3]), reps=[1, 2])
    return write_relay(eqsat.api.program_of(ops.where(np.array([True, False] * 2), tiled, hidden)))


SAMPLES = {
    "printed": PRINTED,
    "typed": TYPED,
    "functions": FUNCTIONS,
    "fused": FUSED,
    "unknown": UNKNOWN,
    "constants": _with_constants(),
}
