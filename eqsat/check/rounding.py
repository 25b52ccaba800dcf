"""A variant of a program that shows how far its rounding can move its results."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from eqsat.check.inputs import Sizes
from eqsat.check.runners import Wobble
from eqsat.check.tolerance import PRECISIONS
from eqsat.check.uses import MEASURES, name_of
from lowering import ops
from lowering.ir import dtypes
from lowering.ir.dtypes import Array
from lowering.ir.expr import CONST, Expr, postorder
from lowering.ir.operator import Trait
from lowering.ir.program import Function, Program
from lowering.ir.types import TensorType, elements, leaves
from lowering.sizing import typical

_SUMS_AND_PRODUCTS = (ops.add, ops.subtract, ops.multiply, ops.bias_add)
_ARITHMETIC = (*_SUMS_AND_PRODUCTS, ops.divide, ops.power, ops.sqrt, ops.rsqrt)
# Operators by name: eqsat's, and ONNX's for the nodes that pass through.
# Runtimes compute these curves to an absolute accuracy, and the gates as a product with such a curve.
_CURVES = {
    "sigmoid", "tanh", "erf", "nn.hard_sigmoid", "nn.log_softmax",
    "Sigmoid", "Tanh", "Erf", "HardSigmoid", "LogSoftmax", "Softplus", "Elu", "Selu", "Celu",
}  # fmt: skip
_GATES = {"nn.gelu", "nn.hard_swish", "Gelu", "FastGelu", "QuickGelu", "HardSwish", "Mish"}
_TO_INTEGERS = {"floor", "ceil", "trunc", "round", "sign", "floor_divide", "Floor", "Ceil", "Round", "Sign"}
_STEPS = _TO_INTEGERS | {"mod", "floor_mod", "Mod", "Range"}
_TOTALS = {"sum", "prod", "ReduceSum", "ReduceProd", "CumSum"}
_RANKINGS = {"argmax", "argmin", "top_k", "ArgMax", "ArgMin", "TopK", "Hardmax"}
# Every other operator that gives floats is taken to round them, unless it only moves or selects elements.
_EXACT = _STEPS | _RANKINGS | {
    "negative", "abs", "clip", "nn.relu", "cast", "cast_like", "where", "split", "nn.pad", "nn.dropout", "call",
    "tuple", "field", "annotation.stop_fusion", "zeros_like", "ones_like", "full", "full_like", "trilu", "eye_like",
    "retype", "scatter_nd",
    "Abs", "Cast", "CastLike", "Clip", "Compress", "Concat", "ConstantOfShape", "DepthToSpace", "Dropout",
    "Expand", "EyeLike", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "If", "Loop",
    "Max", "MaxPool", "Min", "Neg", "OneHot", "Pad", "ReduceMax", "ReduceMin", "Relu", "Reshape",
    "ReverseSequence", "Scan", "ScatterElements", "ScatterND", "Slice", "SpaceToDepth", "Split",
    "Squeeze", "ThresholdedRelu", "Tile", "Transpose", "Trilu", "Unique", "Unsqueeze", "Where",
}  # fmt: skip
_MASK_FACTOR = 1000  # rules never scale a shift that far, so what such a factor multiplies is not regrouped
_CURVE_ERRORS = 4  # in epsilons
_LARGEST_ERROR = 2**-8


def is_short(array: Array) -> bool:
    """Whether the numbers have so few digits that their sums and products are exact."""
    with np.errstate(all="ignore"):
        scaled = np.asarray(array, np.float64) * 16
        return bool(np.all((scaled == np.rint(scaled)) & (np.abs(scaled) <= 4096)))


def shaken(
    program: Program, entry: str, wobble: Wobble, seed: int, settled: Collection[Expr], *, short_inputs: bool
) -> Program:
    """The program with a random error in the operands and the result of each operator that rounds."""
    seeds = random.Random(seed)  # consecutive seeds would give a simple generator related streams

    def shake(x: Expr, amount: float | None = None) -> Expr:
        return wobble(x, amount or PRECISIONS[_dtype(x)].wobble, seeds.randrange(1, 1 << 24))

    sizes = getattr(program.origin, "typical_sizes", {})
    shakers = (_Shaker(f, shake, short_inputs and f.name == entry, settled, sizes) for f in program.functions)
    return replace(program, functions=tuple(shaker.function() for shaker in shakers))


def cares_for_short_inputs(function: Function) -> bool:
    """Whether `short_inputs` changes the variant."""
    shaker = _Shaker(function, lambda x, amount=None: x, short_inputs=True, settled=(), typical={})
    shaker.function()
    arithmetic = {node for node in shaker.simple - shaker.whole if _rounds(node)}
    return not arithmetic.isdisjoint(postorder(x for x in _decisive(function) if x in shaker.simple))


def settled_values(original: Function, candidate: Function) -> set[Expr]:
    """The values that both functions compute alike and then decide on. A tie in those is no matter of rounding."""
    forms: dict[object, int] = {}
    numbers: dict[Expr, int] = {}
    for function in (original, candidate):
        for node in postorder(_decisive(function)):
            # How a product rounds depends on the bias that it is written with.
            is_product = Trait.ACCUMULATES in node.op.traits and len(node.operands) > 1
            if not is_product and node.op.is_pure(node.attrs) and all(x in numbers for x in node.operands):
                form = node.op, node.attrs, tuple(numbers[x] for x in node.operands)
                numbers[node] = forms.setdefault(form, len(forms))
    theirs = {numbers[x] for x in _decisive(candidate) if x in numbers}
    return {x for x in _decisive(original) if x in numbers and numbers[x] in theirs}


def _decisive(function: Function) -> list[Expr]:
    return [x for node in function.nodes if _decides(node) for x in node.operands if _is_float(x.type)]


@dataclass
class _Shaker:
    """Some arithmetic has one right result, which no rule may change. An error there would excuse real faults.

    So such a value is also computed without errors, for the readers that would amplify them.
    """

    original: Function
    shake: Callable[..., Expr]
    short_inputs: bool
    settled: Collection[Expr]
    typical: Sizes

    def __post_init__(self) -> None:
        self.new: dict[Expr, Expr] = {}
        self.plain: dict[Expr, Expr] = {}
        self.integral: set[Expr] = (
            set()
        )  # whole numbers, such as sizes and counts, and their sums and products
        self.whole: set[Expr] = set()  # arithmetic on those and on constants, element by element
        self.simple = set(self.original.params)  # sums and products of the inputs and of short constants
        self.read: dict[Expr, Expr] = {}  # each value with an error of its own

    def function(self) -> Function:
        for node in self.original.nodes:
            self.new[node] = self._shaken(node) if node.operands else node
            self._classify(node)
        return replace(self.original, result=self.new[self.original.result], kernels=(), labels={})

    def _classify(self, node: Expr) -> None:
        if name_of(node) in _TO_INTEGERS or not any(map(_is_float, leaves(node.type))):
            kinds = [self.integral, self.whole, self.simple]
        elif node.op is CONST:
            kinds = [self.whole]
            if _is_short_constant(node):
                kinds += [self.simple, self.integral] if node.attrs["value"].range.whole else [self.simple]
        else:
            kinds = [kind for kind in self._kept_by(node) if node.operands and kind.issuperset(node.operands)]
            if kinds:
                self.plain[node] = _on(node, [self.plain[x] for x in node.operands])
        self.plain.setdefault(node, self.new[node])
        for kind in kinds:
            kind.add(node)
        if node in self.integral:
            self.whole.add(node)

    def _kept_by(self, node: Expr) -> list[set[Expr]]:
        """The kinds of value that the node gives if all of its operands are of that kind."""
        is_exact = not _rounds(node) and node.op not in (ops.opaque, ops.call)  # those must not run twice
        if is_exact or node.op in _SUMS_AND_PRODUCTS:
            return [self.integral, self.whole, self.simple]
        if node.op in _ARITHMETIC:
            return [self.whole, self.simple] if _halves(node) else [self.whole]
        return [self.integral] if name_of(node) in _TOTALS else []

    def _shaken(self, node: Expr) -> Expr:
        if _rounds(node):
            return self._result(node, _on(node, [self._operand(node, x) for x in node.operands]))
        if node.op is ops.field and _rounds(node.operands[0]) and _is_float(node.type):
            return self._result(node, _on(node, [self.new[node.operands[0]]]))
        decides = _decides(node)
        return _on(node, [self._decided_on(node, x) if decides else self.new[x] for x in node.operands])

    def _decided_on(self, node: Expr, x: Expr) -> Expr:
        if x in self.settled:
            return x
        if x in self.whole or (self.short_inputs and x in self.simple):
            return self.plain[x]
        if name_of(node) in _RANKINGS and x not in self.simple and _is_float_tensor(x):
            # Values that underflow are tied. Among very many ties, one error has too few digits to pick a winner.
            return self.shake(self.shake(self._shifted(self.new[x], PRECISIONS[x.dtype].floor)))
        return self.new[x]

    def _operand(self, node: Expr, x: Expr) -> Expr:
        if _is_float(x.type) and _normalizes(node):  # its own shift can cancel what it has scaled
            return self.shake(self.new[x])
        # The further operands of a node that passes through may be parameters, such as a Resize's scales.
        is_parameter = node.op in (ops.foreign, ops.opaque) and x is not node.operands[0]
        is_constant = not x.operands and x not in self.original.params
        if not _is_float(x.type) or is_parameter or is_constant:
            return self.plain[x] if x in self.whole else self.new[x]
        if node.op is ops.multiply and any(map(_is_mask_factor, node.operands)) and self._is_plain(x):
            return self.plain[x]
        if x not in self.read:
            self.read[x] = self.shake(self.new[x])
        if Trait.CONVOLVES in node.op.traits and x is node.operands[0]:
            # A fast convolution rounds each element by the size of its neighbours.
            return self._shifted(self.read[x], ops.mean(abs(self.read[x])))
        return self.read[x]

    def _is_plain(self, x: Expr) -> bool:
        return x in self.whole or x in self.simple

    def _result(self, node: Expr, y: Expr) -> Expr:
        if not _is_float(y.type):
            return y
        y = self.shake(y, _error_of_a_long_sum(node, self.typical))
        if name_of(node) in _CURVES | _GATES and all(map(_is_float_tensor, (y, node.operands[0]))):
            scale = abs(self.new[node.operands[0]]) if name_of(node) in _GATES else 1.0
            amount = min(_CURVE_ERRORS * dtypes.epsilon(y.dtype), PRECISIONS[y.dtype].wobble)
            y = self._shifted(y, scale, amount)
        self.read[node] = y
        return y

    def _shifted(self, x: Expr, scale: Expr | float, amount: float | None = None) -> Expr:
        """With an error that is a share of `scale`, however small an element is."""
        return self.shake(x + scale, amount) - scale


def _on(node: Expr, operands: list[Expr]) -> Expr:
    return Expr(node.op, tuple(operands), node.attrs, node.type)


def _dtype(x: Expr) -> str:
    return str(getattr(x.type, "dtype", None))


def _is_float(type: object) -> bool:
    return getattr(type, "dtype", None) in PRECISIONS


def _is_float_tensor(x: Expr) -> bool:
    return isinstance(x.type, TensorType) and _is_float(x.type)


def _rounds(node: Expr) -> bool:
    keeps = name_of(node) in _EXACT or not node.op.traits.isdisjoint((Trait.MOVES, Trait.SELECTS))
    return bool(node.operands) and not keeps and any(map(_is_float, leaves(node.type)))


def _error_of_a_long_sum(node: Expr, sizes: Sizes) -> float | None:
    """Adding many equal terms in turn rounds the same way each time, so the error grows with their number."""
    if not _is_float_tensor(node) or not _is_float_tensor(node.operands[0]):
        return None
    terms, sums = (elements(typical(x.type, sizes)) for x in (node.operands[0], node))
    error = dtypes.epsilon("float64" if node.dtype == "float64" else "float32") * terms / max(sums, 1) / 16
    return min(error, _LARGEST_ERROR) if error > PRECISIONS[node.dtype].wobble else None


def _normalizes(node: Expr) -> bool:
    return (
        node.op is ops.batch_norm
        or Trait.NORMALIZES in node.op.traits
        or name_of(node).endswith("Normalization")
    )


def _decides(node: Expr) -> bool:
    """Whether the smallest change in an operand can make a jump in the result."""
    gives_no_floats = not any(map(_is_float, leaves(node.type)))
    return name_of(node) in _STEPS | _RANKINGS or (gives_no_floats and name_of(node) not in MEASURES)


def _is_short_constant(node: Expr) -> bool:
    return math.prod(node.attrs["value"].type.shape) <= 1024 and is_short(node.attrs["value"].array())


def _number(node: Expr) -> float | None:
    is_scalar = node.op is CONST and math.prod(node.attrs["value"].type.shape) == 1
    return float(node.attrs["value"].array().item()) if is_scalar else None


def _halves(node: Expr) -> bool:
    return node.op is ops.divide and math.frexp(abs(_number(node.operands[1]) or 0))[0] == 0.5


def _is_mask_factor(node: Expr) -> bool:
    return abs(_number(node) or 0) >= _MASK_FACTOR
