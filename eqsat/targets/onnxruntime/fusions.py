"""The kernels that ONNX Runtime can make of a node and those before it. It fuses only these exact spellings."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np

from eqsat.targets.onnxruntime.conv_fusions import conv_steps
from eqsat.targets.onnxruntime.matching import Match, matches, producers
from eqsat.targets.onnxruntime.operators import dtype_of, number_in, shape_of
from eqsat.targets.onnxruntime.product_fusions import product_steps
from eqsat.targets.onnxruntime.quantized_fusions import quantized_steps
from eqsat.targets.onnxruntime.steps import Blocking, Step, blocking_of
from lowering import ops
from lowering.egraph.patterns import Pattern, parse_pattern
from lowering.egraph.snapshot import Node, Value
from lowering.ir.operator import Operator, Trait

SKIP_NORM = "SkipLayerNormalization"
_Condition = Callable[[Match], bool]
_NORM_DTYPES = ("float16", "float32", "float64")


@dataclass(frozen=True)
class _Fusion:
    kernel: str
    pattern: Pattern
    holds: _Condition
    blocking: Blocking
    dtypes: Collection[str]


_FUSIONS: defaultdict[Operator, list[_Fusion]] = defaultdict(list)  # by the operator that they end in


def _fusion(
    kernel: str, *patterns: str, blocking: Blocking = Blocking.NEVER, dtypes: Collection[str] = ("float32",)
) -> Callable[[_Condition], _Condition]:
    """Registers a condition. A pattern calls the node that takes most of the time `anchor`."""

    def register(holds: _Condition) -> _Condition:
        for pattern in map(parse_pattern, patterns):
            for op in pattern.operators:
                _FUSIONS[op].append(_Fusion(kernel, pattern, holds, blocking, dtypes))
        return holds

    return register


def steps_ending_in(node: Node, block: int) -> Iterator[Step]:
    """The node alone comes first."""
    if node.value.is_fixed:  # the runtime computes it when it loads the model
        yield Step(None, (node,))
        return
    for step in _steps_ending_in(node, block):
        yield step
        yield from filter(_is_well_formed, _with_skip_connection(step))


def _steps_ending_in(node: Node, block: int) -> Iterator[Step]:
    if Trait.CONVOLVES not in node.op.traits:
        yield Step(None, (node,), blocking_of(node, block))
    yield from filter(_is_well_formed, conv_steps(node, block))
    yield from filter(_is_well_formed, product_steps(node))
    yield from quantized_steps(node)
    for fusion in _FUSIONS.get(node.op, ()):
        for match in matches(fusion.pattern, node):
            if dtype_of(node.value) in fusion.dtypes and fusion.holds(match):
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
    return _is_row(match, "bias") and _is_gelu(match) and match("root").attrs.get("approximate") != "tanh"


@_fusion("FastGelu", "gelu(add(y, bias))")
def _biased_fast_gelu(match: Match) -> bool:
    return _is_row(match, "bias") and match("root").attrs["approximate"] == "tanh"


def _fast_gelu_patterns(x: str) -> list[str]:
    arguments = (
        "multiply(add(x, multiply(power(x, three := const()), cubic := const())), slope := const())",
        "multiply(add(multiply(multiply(x, cubic := const()), x), unit := const()), multiply(x, slope := const()))",
    )
    return [
        f"multiply(multiply({x}, half := const()), add(tanh({each}), one := const()))" for each in arguments
    ]


@_fusion("FastGelu", *_fast_gelu_patterns("x"), *_fast_gelu_patterns("x := add(y, bias)"))
def _spelled_fast_gelu(match: Match) -> bool:
    inner = {"three": 3} if "three" in match.values else {"unit": 1}
    numbers = _are(match, half=0.5, one=1, cubic=0.044715, slope=math.sqrt(2 / math.pi), **inner)
    return numbers and ("bias" not in match.values or _is_row(match, "bias"))


def _normalized(y: str) -> list[str]:
    """The runtime makes a division of a product with a reciprocal, and lets a norm's dtype differ inside."""
    spread = "add(spread := mean(power(y, two := const())), epsilon := const())"
    quotients = (
        f"divide({y}, sqrt({spread}))",
        f"multiply({y}, rsqrt({spread}))",
        f"multiply({y}, divide(one := const(), sqrt({spread})))",
    )
    return [f"multiply({each}, gamma)" for quotient in quotients for each in (quotient, f"cast({quotient})")]


def _layer_norms() -> list[str]:
    centered = "subtract(x, center := mean(x))"
    return [
        f"add({each}, beta)" for y in (centered, f"cast({centered})") for each in _normalized(f"y := {y}")
    ]


@_fusion("LayerNormalization", *_layer_norms(), dtypes=_NORM_DTYPES)
@_fusion("SimplifiedLayerNormalization", *_normalized("y"), dtypes=_NORM_DTYPES)
def _spelled_norm(match: Match) -> bool:
    last = (len(shape_of(match.values["root"])) - 1,)
    means = (match(name) for name in ("spread", "center") if name in match.values)
    vectors = (name for name in ("gamma", "beta") if name in match.values)
    return (
        not _is_transposed(match.values["y"])
        and _are(match, two=2)
        and (epsilon := number_in(match.values["epsilon"])) is not None
        and epsilon == float(np.float32(epsilon))  # it becomes an attribute
        and ("one" not in match.values or _are(match, one=1))
        and all(mean.attrs["axis"] == last and mean.attrs["keepdims"] for mean in means)
        and all(_is_row(match, name) for name in vectors)
    )


def _is_transposed(data: Value) -> bool:
    """The runtime first pushes a transpose through a norm's parts, which then work along another axis."""
    uncentered = (node.operands[0] for node in producers(data) if node.op is ops.subtract)
    nodes = (node for x in (data, *uncentered) if x.uses == 2 for node in producers(x))
    return any(node.op is ops.transpose and node.is_input for node in nodes)


def normalized_by(step: Step) -> Value | None:
    """The data of a step that is a layer norm."""
    if step.kernel == "LayerNormalization" or (step.kernel is None and step.parts[0].op is ops.layer_norm):
        return step.parts[0].operands[0]
    return None


def is_skip_connection(node: Node) -> bool:
    """Whether it is a sum that a layer norm takes in, if nothing else reads it."""
    if node.op is not ops.add or len(shape_of(node.value)) != 3 or dtype_of(node.value) == "float64":
        return False
    return all(x.shape == node.expr.shape for x in node.expr.operands)


def _with_skip_connection(norm: Step) -> Iterator[Step]:
    x = normalized_by(norm)
    for total in filter(is_skip_connection, producers(x) if x else ()):
        yield Step(SKIP_NORM, (total, *norm.parts))
        for inner in (node for summand in total.operands for node in producers(summand)):
            row = shape_of(total.value)[-1:]
            if inner.op is ops.add and any(x.is_constant and shape_of(x) == row for x in inner.operands):
                yield Step(SKIP_NORM, (inner, total, *norm.parts))
