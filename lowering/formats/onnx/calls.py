"""ONNX nodes that are yet to be written, and whether an opset and ONNX Runtime have them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias, Union

import numpy as np
from onnx import TensorProto

from lowering.egraph.terms import Term
from lowering.formats.onnx import opsets, runtime
from lowering.formats.onnx.tensors import CODES
from lowering.ir.constant import Constant
from lowering.ir.dtypes import Array
from lowering.ir.expr import CONST, Expr

CONTRIB = "com.microsoft"
Operand: TypeAlias = Union[Expr, "Call", Constant, Array]


@dataclass(frozen=True, eq=False)
class Call:
    op_type: str
    inputs: tuple[Operand | None, ...]
    attributes: Mapping[str, Any]
    dtype: str
    outputs: int = 1
    domain: str = ""

    def in_opset(self, opset: int) -> Call:
        """With the attributes that the opset takes as inputs moved there."""
        if self.op_type == "Shape" and self.attributes and opset < opsets.PARTIAL_SHAPE:
            axes = np.arange(self.attributes["start"], self.attributes["end"], dtype=np.int64)
            return Call("Gather", (Call("Shape", self.inputs, {}, self.dtype), axes), {}, self.dtype)
        names = opsets.moved_inputs(self.op_type, opset)
        if not names:
            return self
        attributes = dict(self.attributes)
        inputs = list(self.inputs)
        for name in names:
            value = attributes.pop(name, None)
            given = value is None or isinstance(value, Expr | Call | Constant)
            inputs.append(value if given else opsets.as_input(name, value, self.dtype))
        while inputs and inputs[-1] is None:
            inputs.pop()
        return Call(self.op_type, tuple(inputs), attributes, self.dtype, self.outputs)


def call(op_type: str, *inputs: Operand, dtype: str = "", outputs: int = 1, **attributes: Any) -> Call:
    """By default the result has the first input's dtype. An attribute of None is left out."""
    given = {name: value for name, value in attributes.items() if value is not None}
    return Call(op_type, inputs, given, dtype or dtype_of(inputs[0]), outputs)


def constant_of(x: Expr) -> Constant | None:
    """A term of an e-graph stands for its class, which is constant if any member is."""
    known = x.eclass.constant if isinstance(x, Term) else x
    value: Constant | None = known.attrs["value"] if known is not None and known.op is CONST else None
    return value


def dtype_of(operand: Operand) -> str:
    if isinstance(operand, Constant):
        return operand.type.dtype
    return operand.dtype.name if isinstance(operand, np.ndarray) else operand.dtype


def calls_in(operand: Operand | None, opset: int) -> list[Call]:
    if not isinstance(operand, Call):
        return []
    written = operand.in_opset(opset)
    return [each for x in written.inputs if isinstance(x, Call) for each in calls_in(x, opset)] + [written]


def exists(written: Call, opset: int, *, runs: bool) -> bool:
    """Whether the opset has the call, and with `runs` also whether ONNX Runtime has a kernel for it."""
    if written.attributes and any(isinstance(v, Expr | Call | Constant) for v in written.attributes.values()):
        return False
    inputs = tuple([None if operand is None else dtype_of(operand) for operand in written.inputs])
    return _exists(written.op_type, opset, inputs, written.dtype, tuple(written.attributes), runs)


@cache
def _exists(
    op_type: str,
    opset: int,
    inputs: tuple[str | None, ...],
    result: str,
    attributes: tuple[str, ...],
    runs: bool,
) -> bool:
    schema = opsets.schema(op_type, opset)
    if schema is None or not schema.min_input <= len(inputs) <= schema.max_input:
        return False
    formal = [schema.inputs[min(i, len(schema.inputs) - 1)].type_str for i in range(len(inputs))]
    pairs = zip([*formal, schema.outputs[0].type_str], [*inputs, result], strict=True)
    bound = {(parameter, _type_text(dtype)) for parameter, dtype in pairs if dtype}
    allowed = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
    valid = (
        set(attributes) <= set(schema.attributes)
        and len(dict(bound)) == len(bound)
        and all(text in allowed.get(parameter, [parameter]) for parameter, text in bound)
    )
    if not valid or not runs:
        return valid
    # ONNX Runtime computes float16 in float32 where it has no kernel for it.
    widened = {(parameter, text.replace("(float16)", "(float)")) for parameter, text in bound}
    kernels = runtime.kernel_types(op_type, schema.since_version)
    if not kernels:
        return runtime.is_function(schema) and result in ("float16", "float32")
    return any(
        all(text in kernel.get(parameter, [text]) for parameter, text in types)
        for kernel in kernels
        for types in (bound, widened)
    )


def _type_text(dtype: str) -> str:
    return f"tensor({TensorProto.DataType.Name(CODES[dtype]).lower()})"
