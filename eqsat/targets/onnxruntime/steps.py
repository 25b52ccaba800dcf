"""One kernel of ONNX Runtime, and whether it can work in the blocked layout (NCHWc)."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from eqsat.targets.onnxruntime.operators import RESIZES, dtype_of, name_of, resizing, shape_of
from lowering import ops
from lowering.egraph.snapshot import Node, Value

_ALIGNMENT = 4  # the channels of a tensor that is reordered into blocks must be a multiple of this
_ACTIVATIONS = (ops.relu, ops.sigmoid, ops.tanh, ops.hard_sigmoid, ops.hard_swish, ops.gelu)
_WINDOWED_POOLS = (ops.max_pool2d, ops.avg_pool2d)
_GLOBAL_POOLS = (ops.global_max_pool2d, ops.global_avg_pool2d)


class Blocking(enum.Enum):
    NEVER = enum.auto()
    FOLLOWS = enum.auto()  # if blocked kernels compute all of its inputs
    ALWAYS = enum.auto()  # its data is reordered, unless it is blocked already
    FROM_PLAIN = enum.auto()  # it reads plain data, of fewer channels than a block, and writes blocks


@dataclass(frozen=True, eq=False)
class Step:
    kernel: str | None  # ONNX Runtime's name for a fusion; None for a node as it is written
    parts: tuple[Node, ...]  # operands first
    blocking: Blocking = Blocking.NEVER
    anchor: Node | None = None  # the convolution, product or norm that takes most of the time
    activation: Node | None = None
    summand: Value | None = None  # what a blocked convolution adds its result to
    flips: tuple[bool, bool] = (False, False)  # the operands whose transposes a product takes over
    scaled: bool = False  # whether it takes over a factor
    quantized: bool = False  # whether the anchor runs on bytes, between the quantizations around it

    @property
    def output(self) -> Value:
        return self.parts[-1].value

    @cached_property
    def inputs(self) -> tuple[Value, ...]:
        """Without the constants."""
        inside = {part.value for part in self.parts}
        read = (x for part in self.parts for x in part.operands if x not in inside and not x.is_fixed)
        return tuple(dict.fromkeys(read))

    @property
    def data(self) -> Value | None:
        """The input that may be reordered for the step's sake."""
        leads = self.blocking in (Blocking.ALWAYS, Blocking.FROM_PLAIN)
        return self.parts[0].operands[0] if leads else None


def is_image(value: Value) -> bool:
    return len(shape_of(value)) == 4 and dtype_of(value) in ("float32", "float16")  # which is widened


def is_per_channel(constant: Value, result: Value) -> bool:
    shape, full = shape_of(constant), shape_of(result)
    wanted = (1, *full[1:2], *[1] * (len(full) - 2))
    return constant.is_fixed and shape in (wanted, wanted[1:])


def conv_blocking(conv: Node, block: int) -> Blocking:
    x, w = conv.operands
    plain = conv.attrs["data_layout"] == "NCHW" and conv.attrs["kernel_layout"] == "OIHW"
    if block == 1 or conv.op is not ops.conv2d or not (plain and is_image(x) and w.is_fixed):
        return Blocking.NEVER
    inputs, outputs, groups = shape_of(x)[1], shape_of(conv.value)[1], conv.attrs["groups"]
    if groups == 1 and inputs < block:
        return Blocking.FROM_PLAIN
    if groups in (1, inputs) and (groups == 1 or inputs == outputs):
        return Blocking.NEVER if inputs % _ALIGNMENT else Blocking.ALWAYS
    return Blocking.NEVER if inputs % (groups * block) or outputs % (groups * block) else Blocking.ALWAYS


def blocking_of(node: Node, block: int) -> Blocking:
    """Of a node that is no convolution, on its own."""
    if block == 1 or not node.operands or node.value.is_fixed:
        return Blocking.NEVER
    if node.op is ops.field:
        norms = (each for each in node.operands[0].nodes if each.op is ops.batch_norm)
        return Blocking.FOLLOWS if any(norms) else Blocking.NEVER
    if node.op is ops.batch_norm:
        return Blocking.FOLLOWS if all(x.is_fixed for x in node.operands[1:]) else Blocking.NEVER
    if not is_image(node.value):
        return Blocking.NEVER
    x = node.operands[0]
    if node.op in _WINDOWED_POOLS or node.op in _GLOBAL_POOLS:
        if not _fill_blocks([x], block) or node.attrs["layout"] != "NCHW":
            return Blocking.NEVER
        return Blocking.ALWAYS if node.op in _WINDOWED_POOLS or x.source is not None else Blocking.FOLLOWS
    return Blocking.FOLLOWS if _follows(node, block) else Blocking.NEVER


def _follows(node: Node, block: int) -> bool:
    if name_of(node) in RESIZES:
        return resizing(node).can_block
    constants = [x for x in node.operands if x.is_fixed]
    if node.op is ops.multiply and constants:  # it becomes a depthwise convolution
        return is_per_channel(constants[0], node.value)
    if constants:
        return False
    if node.op is ops.multiply:
        return all(x.type == node.value.type for x in node.operands)
    if node.op is ops.add:
        return all(is_image(x) and shape_of(x)[1] == shape_of(node.value)[1] for x in node.operands)
    if node.op is ops.concatenate:
        return node.attrs["axis"] == 1 and _fill_blocks(node.operands, block)
    return node.op in _ACTIVATIONS


def _fill_blocks(values: Iterable[Value], block: int) -> bool:
    return all(shape_of(value)[1] % block == 0 for value in values)


def is_transpose(node: Node, axes: tuple[int, ...]) -> bool:
    return node.op is ops.transpose and node.attrs["axes"] == axes


# A reorder into or out of blocks does these transposes at no further cost.
TO_CHANNELS_LAST = (0, 2, 3, 1)
FROM_CHANNELS_LAST = (0, 3, 1, 2)
