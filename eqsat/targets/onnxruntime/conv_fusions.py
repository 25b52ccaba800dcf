"""What ONNX Runtime fuses into a convolution: padding, scales and shifts, then a sum, then an activation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from eqsat.targets.onnxruntime.matching import producers
from eqsat.targets.onnxruntime.operators import number_in, shape_of
from eqsat.targets.onnxruntime.steps import Blocking, Step, blocking_of, conv_blocking, is_per_channel
from lowering import ops
from lowering.egraph.snapshot import Node, Value
from lowering.ir.operator import Trait

_MAX_FOLDED = 6  # nodes between a convolution and its activation
_AFTER_SUM = (ops.relu, ops.sigmoid, ops.tanh, ops.hard_sigmoid)
_ACTIVATIONS = (*_AFTER_SUM, ops.leaky_relu, ops.clip)


def conv_steps(node: Node, block: int) -> Iterator[Step]:
    """Each way for a convolution's kernel to end in this node."""
    yield from _affine(node, block, _MAX_FOLDED)
    yield from _summed(node, block)
    for x, parts in _activations(node):
        for producer in producers(x):
            for norm in producers(producer.operands[0]) if producer.op is ops.field else ():
                if node.op in _ACTIVATIONS and blocking_of(norm, block) is Blocking.FOLLOWS:
                    # A blocked batch norm runs as a depthwise convolution.
                    yield Step("Conv", (norm, producer, *parts), Blocking.FOLLOWS, norm, node)
            steps = list(_affine(producer, block, _MAX_FOLDED))
            steps += _summed(producer, block) if node.op in _AFTER_SUM else ()
            for step in steps:
                fits = node.op in _ACTIVATIONS or step.blocking is not Blocking.NEVER
                if fits and step.kernel == "Conv":
                    yield replace(step, parts=(*step.parts, *parts), activation=node)


def _activations(node: Node) -> Iterator[tuple[Value, tuple[Node, ...]]]:
    if node.op in _ACTIVATIONS or node.op is ops.hard_swish:
        yield node.operands[0], (node,)
    elif node.op is ops.multiply:
        for x, gate in (node.operands, node.operands[::-1]):
            for inner in producers(gate):
                if inner.op is ops.hard_sigmoid and inner.operands[0] is x and _is_hard_swish_gate(inner):
                    yield x, (inner, node)


def _is_hard_swish_gate(gate: Node) -> bool:
    return bool(abs(gate.attrs["alpha"] - 1 / 6) < 1e-6 and gate.attrs["beta"] == 0.5)


def _affine(node: Node, block: int, depth: int) -> Iterator[Step]:
    """The writer joins a bias to its convolution. ONNX Runtime folds what follows into the weights."""
    if Trait.CONVOLVES in node.op.traits:
        kernel = "ConvTranspose" if "output_padding" in node.attrs else "Conv"
        yield (alone := Step(kernel, (node,), conv_blocking(node, block), node))
        if kernel == "Conv" and node.is_input:
            pads = filter(_pads_space_with_zeros, producers(node.operands[0]))
            yield from (replace(alone, parts=(pad, node)) for pad in pads)
        return
    for x, parts in _shifts_and_scales(node) if depth else ():
        for producer in producers(x):
            if Trait.CONVOLVES in producer.op.traits and node.op in (ops.add, ops.bias_add):
                yield from (replace(step, parts=(*step.parts, node)) for step in _affine(producer, block, 0))
            # Only where the input has it so: rules offer the same kernel with the folding done.
            elif node.is_input and producer.is_input and _is_folded(node):
                for step in _affine(producer, block, depth - 1):
                    if step.kernel == "Conv" and step.anchor and step.anchor.operands[1].is_constant:
                        yield replace(step, parts=(*step.parts, *parts))


def _pads_space_with_zeros(node: Node) -> bool:
    if node.op is not ops.pad or not node.is_input or node.attrs["pad_mode"] != "constant":
        return False
    widths = node.attrs["pad_width"]
    return number_in(node.operands[1]) == 0 and not any(widths[0] + widths[1]) and min(map(min, widths)) >= 0


def _shifts_and_scales(node: Node) -> Iterator[tuple[Value, tuple[Node, ...]]]:
    if (node.op is ops.bias_add and node.attrs["axis"] == 1) or node.op is ops.batch_norm:
        yield node.operands[0], (node,)
    elif node.op is ops.field:
        for norm in producers(node.operands[0]):
            if norm.op is ops.batch_norm and all(x.is_constant for x in norm.operands[1:]):
                yield norm.operands[0], (norm, node)
    elif node.op in (ops.add, ops.multiply):
        for x, other in (node.operands, node.operands[::-1]):
            if x.type == node.value.type and (is_per_channel(other, x) or number_in(other) is not None):
                yield x, (node,)


def _is_folded(node: Node) -> bool:
    if node.op not in (ops.add, ops.multiply):
        return all(x.is_constant for x in node.operands[1:])
    constant = next((x for x in node.operands if x.is_constant), None)
    if constant is None:  # a fill, which rules replace by a constant
        return False
    return is_per_channel(constant, node.value) or (node.op is ops.multiply and not shape_of(constant))


def _summed(node: Node, block: int) -> Iterator[Step]:
    if node.op is not ops.add or any(
        x.source is not None or x.type != node.value.type for x in node.operands
    ):
        return
    for x, other in (node.operands, node.operands[::-1]):
        for producer in x.nodes if x is not other else ():
            for step in _affine(producer, block, _MAX_FOLDED):
                if step.blocking is not Blocking.NEVER:  # the writer declares that the shapes are equal
                    yield replace(step, parts=(*step.parts, node), summand=other)
