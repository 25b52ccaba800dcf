"""The kernels that ONNX Runtime can make of a node and those before it. It fuses only these exact spellings."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from eqsat.targets.onnxruntime.conv_fusions import conv_steps
from eqsat.targets.onnxruntime.matching import Match, dtype_of, matches, number_in, onnx_name, shape_of
from eqsat.targets.onnxruntime.steps import Blocking, Step, blocking_of
from lowering import ops
from lowering.egraph.patterns import Pattern, parse_pattern
from lowering.egraph.snapshot import Node
from lowering.ir import dims
from lowering.ir.operator import Operator, Trait

_Condition = Callable[[Match], bool]


@dataclass(frozen=True)
class _Fusion:
    kernel: str
    pattern: Pattern
    holds: _Condition
    blocking: Blocking


_FUSIONS: defaultdict[Operator, list[_Fusion]] = defaultdict(list)  # by the operator that they end in


def _fusion(
    kernel: str, *patterns: str, blocking: Blocking = Blocking.NEVER
) -> Callable[[_Condition], _Condition]:
    """Registers a condition. A pattern calls the node that takes most of the time `anchor`."""

    def register(holds: _Condition) -> _Condition:
        for pattern in map(parse_pattern, patterns):
            for op in pattern.operators:
                _FUSIONS[op].append(_Fusion(kernel, pattern, holds, blocking))
        return holds

    return register


def steps_ending_in(node: Node, block: int) -> Iterator[Step]:
    """The node alone comes first."""
    if Trait.CONVOLVES not in node.op.traits:
        yield Step(None, (node,), blocking_of(node, block))
    yield from filter(_is_well_formed, conv_steps(node, block))
    for fusion in _FUSIONS.get(node.op, ()):
        for match in matches(fusion.pattern, node):
            if dtype_of(node.value) in ("float32", "uint8", "int8") and fusion.holds(match):
                anchor = match("anchor") if "anchor" in match.values else None
                step = Step(fusion.kernel, tuple(match.nodes.values()), fusion.blocking, anchor)
                if _is_well_formed(step):
                    yield step


def _is_well_formed(step: Step) -> bool:
    """In an e-graph, a match can go round a cycle."""
    later = {part.value for part in step.parts}
    for part in step.parts:
        if part.value not in later or not later.isdisjoint(part.operands):
            return False
        later.remove(part.value)
    return True


def _are(match: Match, **numbers: float) -> bool:
    found = ((number_in(match.values[name]), wanted) for name, wanted in numbers.items())
    return all(number is not None and math.isclose(number, wanted, rel_tol=1e-5) for number, wanted in found)


def _is_row(match: Match, name: str) -> bool:
    return shape_of(match.values[name]) == shape_of(match.values["root"])[-1:]


_PRODUCT = "anchor := (matmul | dense)()"


@_fusion("Gemm", f"add({_PRODUCT}, bias)")
def _gemm(match: Match) -> bool:
    a, b = match("anchor").operands
    if match("anchor").value.type != match("root").value.type or len(shape_of(b)) != 2:
        return False
    return len(shape_of(a)) == 2 or (dims.is_static(match("root").expr.shape) and _is_row(match, "bias"))


@_fusion("FusedGemm", f"(relu | leaky_relu | sigmoid | tanh | hard_sigmoid)(add({_PRODUCT}, bias))")
def _gemm_with_activation(match: Match) -> bool:
    return all(len(shape_of(x)) == 2 for x in (*match("anchor").operands, match.values["root"]))


@_fusion(
    "FusedMatMul",
    "multiply(anchor := matmul(), scale := const())",
    "divide(anchor := matmul(), scale := const())",
    "matmul(multiply(x, scale := const()))",
    "matmul(x, multiply(y, scale := const()))",
)
def _scaled_product(match: Match) -> bool:
    return number_in(match.values["scale"]) is not None


@_fusion("FusedMatMul", "matmul(moved := transpose())", "matmul(x, moved := transpose())")
def _transposed_product(match: Match) -> bool:
    axes = match("moved").attrs["axes"]
    return bool(axes == (*range(len(axes) - 2), len(axes) - 1, len(axes) - 2))


@_fusion(
    "QuickGelu",
    "multiply(x, sigmoid(x))",
    "multiply(x, sigmoid(multiply(x, slope := const())))",
    blocking=Blocking.FOLLOWS,
)
def _sigmoid_gate(match: Match) -> bool:
    return "slope" not in match.values or number_in(match.values["slope"]) is not None


def _gelu_patterns(x: str) -> tuple[str, str]:
    gate = f"add(erf(divide({x}, root_two := const())), one := const())"
    return (
        f"multiply(multiply({gate}, x), half := const())",
        f"multiply({gate}, multiply(x, half := const()))",
    )


def _is_gelu(match: Match) -> bool:
    return match("root").op is ops.gelu or _are(match, root_two=math.sqrt(2), one=1, half=0.5)


_fusion("Gelu", *_gelu_patterns("x"), blocking=Blocking.FOLLOWS)(_is_gelu)


@_fusion("BiasGelu", "gelu(add(y, bias))", *_gelu_patterns("x := add(y, bias)"))
def _biased_gelu(match: Match) -> bool:
    return _is_row(match, "bias") and _is_gelu(match)


def _over_root_mean_square(y: str) -> str:
    return f"divide({y}, sqrt(add(spread := mean(power(y, two := const())), const())))"


@_fusion(
    "LayerNormalization",
    f"add(multiply({_over_root_mean_square('y := subtract(x, center := mean(x))')}, gamma), beta)",
)
@_fusion("SimplifiedLayerNormalization", f"multiply({_over_root_mean_square('y')}, gamma)")
def _spelled_norm(match: Match) -> bool:
    last = (len(shape_of(match.values["root"])) - 1,)
    means = (match(name) for name in ("spread", "center") if name in match.values)
    vectors = (name for name in ("gamma", "beta") if name in match.values)
    return (
        _are(match, two=2)
        and all(mean.attrs["axis"] == last and mean.attrs["keepdims"] for mean in means)
        and all(_is_row(match, name) for name in vectors)
    )


_DEQUANTIZED = "multiply(cast(anchor := foreign()), scale)"


@_fusion("MatMulIntegerToFloat", _DEQUANTIZED, f"add({_DEQUANTIZED}, bias := const())")
def _dequantized_product(match: Match) -> bool:
    return onnx_name(match("anchor")) == "MatMulInteger" and (
        "bias" not in match.values or _is_row(match, "bias")
    )


_BETWEEN = "anchor := (convolves | matmul | add | multiply)(a := opaque(), b := opaque())"


@_fusion("QLinear", f"opaque({_BETWEEN})", f"opaque(bias_add({_BETWEEN}, opaque()))")
def _quantized_group(match: Match) -> bool:
    names = [onnx_name(match(name)) for name in ("a", "b", "root")]
    return names == ["DequantizeLinear", "DequantizeLinear", "QuantizeLinear"]
