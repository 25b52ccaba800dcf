"""Convolutions, average pools, scales and shifts in a row and side by side, as one convolution."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from eqsat.rules.arithmetic import MODEST_FACTOR, MODEST_SHIFT, require_regroupable
from eqsat.rules.conv_parts import (
    CONV,
    CONVS,
    WINDOW_AVERAGES,
    Recipe,
    first_form,
    has_channels_first,
    is_per_channel,
    is_plain_conv,
    kernel_of,
)
from eqsat.rules.examples import Bounded, Weights, example
from eqsat.rules.guards import require_finite
from eqsat.rules.language import present, require, rule
from lowering import ops
from lowering.egraph.terms import Term
from lowering.ir import dims
from lowering.ir.dtypes import Array
from lowering.ir.expr import Expr

_REACH = 12  # operators between a value and the data of its convolution
_PASS = 12  # multiply-adds that take as long as storing an element and reading it again


class Window(NamedTuple):
    """Along one axis."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def step(self) -> int:
        return self.dilation * (self.size > 1)

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation


def windows_of(node: Term) -> tuple[Window, ...]:
    attrs, count = node.attrs, node.rank - 2
    sizes = attrs.get("kernel_size") or attrs["pool_size"]
    padding = attrs["padding"]
    return tuple(map(Window, sizes, attrs["strides"], attrs["dilation"], padding[:count], padding[count:]))


@dataclass(frozen=True)
class Filter:
    """A value as `conv(x, kernel) + bias + sum(others)`."""

    kernel: Recipe  # (outputs, inputs of a group, *window)
    groups: int
    windows: tuple[Window, ...]
    bias: Recipe | None = None
    others: tuple[Term, ...] = ()
    layers: int = 0  # the convolutions and pools that it stands for
    joins: bool = False  # whether it stands for more than one of them, or for one beside a shortcut
    replaced: float = 0  # their work, for each position of the result

    @property
    def work(self) -> float:
        return math.prod(self.kernel.shape) + _PASS * self.kernel.shape[0]

    def on(self, x: Expr) -> Expr:
        _, strides, dilation, before, after = zip(*self.windows, strict=True)
        kernel = self.kernel.constant(x.dtype)
        result = CONVS[x.rank - 3](x, kernel, strides, before + after, dilation, self.groups)
        if self.bias is not None:
            shape = (*self.bias.shape, *[1] * len(self.windows))
            result += self.bias.then(np.reshape, shape, shape).constant(x.dtype)
        return sum(self.others, result)


def _each_channel(x: Term, number: float, windows: tuple[Window, ...]) -> Filter:
    shape = (dims.fixed(x.shape[1]), 1, *(window.size for window in windows))
    return Filter(Recipe(np.full, (shape, number), shape, abs(number)), shape[0], windows)


def is_linear_average(pool: Term) -> bool:
    """Whether every window has the same divisor."""
    counts = pool.attrs["count_include_pad"] or not any(pool.attrs["padding"])
    return counts and not pool.attrs["ceil_mode"] and has_channels_first(pool)


def filter_of(node: Term) -> Filter:
    """Of a convolution or an average pool."""
    windows = windows_of(node)
    if node.op in CONVS:
        alone = Filter(kernel_of(node), node.attrs["groups"], windows)
    else:
        alone = _each_channel(node, 1 / math.prod(node.attrs["pool_size"]), windows)
    return replace(alone, layers=1, replaced=alone.work)


def _in_fewer_groups(kernel: Array, groups: int, fewer: int) -> Array:
    """With zeros between the groups that are joined."""
    if groups == fewer:
        return kernel
    joined, (outputs, inputs, *window) = groups // fewer, kernel.shape
    parts = kernel.reshape(fewer, joined, outputs // groups, 1, inputs, -1)
    return (parts * np.eye(joined)[:, None, :, None, None]).reshape(outputs, joined * inputs, *window)


def with_groups(each: Filter, groups: int) -> Recipe:
    outputs, inputs, *window = each.kernel.shape
    return each.kernel.then(
        _in_fewer_groups, (outputs, inputs * each.groups // groups, *window), each.groups, groups
    )


def _places(starts: tuple[int, ...], steps: tuple[int, ...], sizes: tuple[int, ...]) -> tuple[slice, ...]:
    """Where a smaller kernel's taps lie in a larger one."""
    taps = (slice(a, a + (n - 1) * d + 1, d or 1) for a, d, n in zip(starts, steps, sizes, strict=True))
    return (slice(None), slice(None), *taps)


def _convolved(
    inner: Array, outer: Array, groups: int, shape: tuple[int, ...], steps: tuple[tuple[int, int], ...]
) -> Array:
    result = np.zeros(shape)
    near, far = zip(*steps, strict=True)
    columns = inner.reshape(groups, outer.shape[1], -1).astype(np.float64)
    for tap in np.ndindex(outer.shape[2:]):
        product = (
            outer[_places(tap, tap, (1,) * len(tap))].reshape(groups, -1, outer.shape[1]).astype(np.float64)
            @ columns
        )
        places = _places(tuple(np.multiply(tap, far)), near, inner.shape[2:])
        result[places] += product.reshape(len(outer), *inner.shape[1:])
    return result


def _response(bias: Array, kernel: Array, groups: int) -> Array:
    sums = kernel.reshape(groups, len(kernel) // groups, kernel.shape[1], -1).sum(3, np.float64)
    return np.reshape(sums @ bias.reshape(groups, -1, 1), -1)


def _in_a_row(inner: Filter, outer: Filter) -> Filter | None:
    """The outer one's padding must be what the inner one makes of zeros."""
    if inner.others:
        return None
    windows, steps = [], []
    for a, b in zip(inner.windows, outer.windows, strict=True):
        if (b.before or b.after) and (inner.bias or a.reach or a.before or a.after):
            return None
        step = math.gcd(a.step, b.step * a.stride) or 1
        padding = a.before + b.before * a.stride, a.after + b.after * a.stride
        windows.append(
            Window((a.reach + b.reach * a.stride) // step + 1, a.stride * b.stride, step, *padding)
        )
        steps.append((a.step // step, b.step * a.stride // step))
    groups = math.gcd(inner.groups, outer.groups)
    first, second = with_groups(inner, groups), with_groups(outer, groups)
    shape = (second.shape[0], first.shape[1], *(window.size for window in windows))
    gain = outer.kernel.magnitude * math.prod(outer.kernel.shape[1:])
    return Filter(
        first.then(_convolved, shape, second, groups, shape, tuple(steps), gain=gain),
        groups,
        tuple(windows),
        inner.bias and inner.bias.then(_response, shape[:1], outer.kernel, outer.groups, gain=gain),
        layers=inner.layers + 1,
        joins=inner.layers > 0,
        replaced=inner.replaced * math.prod(window.stride for window in outer.windows) + outer.replaced,
    )


def _placed(kernel: Array, shape: tuple[int, ...], starts: tuple[int, ...], steps: tuple[int, ...]) -> Array:
    result = np.zeros(shape)
    result[_places(starts, steps, kernel.shape[2:])] = kernel
    return result


def _sum(a: Recipe | None, b: Recipe | None) -> Recipe | None:
    return Recipe(np.add, (a, b), a.shape, a.magnitude + b.magnitude) if a and b else a or b


def _side_by_side(one: Filter, other: Filter) -> Filter | None:
    windows = []
    for a, b in zip(one.windows, other.windows, strict=True):
        if a.stride != b.stride:
            return None
        before, end = max(a.before, b.before), max(a.reach - a.before, b.reach - b.before)
        step = math.gcd(a.step, b.step, a.before - b.before) or 1
        windows.append(
            Window((before + end) // step + 1, a.stride, step, before, a.after + end - a.reach + a.before)
        )
    groups = math.gcd(one.groups, other.groups)

    def spread(each: Filter) -> Recipe:
        kernel, pairs = with_groups(each, groups), list(zip(each.windows, windows, strict=True))
        shape = (*kernel.shape[:2], *(window.size for window in windows))
        starts = tuple((new.before - old.before) // new.dilation for old, new in pairs)
        return kernel.then(
            _placed, shape, shape, starts, tuple(old.step // new.dilation for old, new in pairs)
        )

    kernel, layers = _sum(spread(one), spread(other)), one.layers + other.layers
    assert kernel is not None
    bias, others = _sum(one.bias, other.bias), one.others + other.others
    replaced = one.replaced + other.replaced + _PASS * kernel.shape[0]
    return Filter(kernel, groups, tuple(windows), bias, others, layers, layers > 0, replaced)


def _by_output(weights: Array, factors: Array) -> Array:
    return weights * factors.astype(np.float64).reshape(-1, *[1] * (weights.ndim - 1))


def _with_constant(each: Filter, node: Term, c: Term) -> Filter | None:
    channels = each.kernel.shape[:1]
    vector = Recipe.of(c, math.prod(map(dims.fixed, c.shape))).then(np.broadcast_to, channels, channels)
    if node.op is ops.add:
        return replace(each, bias=_sum(each.bias, vector)) if vector.magnitude <= MODEST_SHIFT else None
    return _scaled(each, vector) if _is_modest(c) and not each.others else None


def _scaled(each: Filter, factors: Recipe) -> Filter:
    kernel = each.kernel.then(_by_output, each.kernel.shape, factors, gain=factors.magnitude)
    bias = each.bias and each.bias.then(_by_output, each.bias.shape, factors, gain=factors.magnitude)
    return replace(each, kernel=kernel, bias=bias)


def _is_modest(weights: Term) -> bool:
    return 1 / MODEST_FACTOR <= weights.range.magnitude <= MODEST_FACTOR


def _is_linear(node: Term) -> bool:
    if 0 in node.shape:
        return False
    if node.op in CONVS:
        return is_plain_conv(node) and _is_modest(node.operands[1])
    if node.op in WINDOW_AVERAGES:
        return is_linear_average(node)
    data = [
        x for x in node.operands if not (x.is_constant and is_per_channel(x, node.rank) and x.range.finite)
    ]
    if node.op is ops.subtract and len(data) < 2:  # another rule makes a sum of it
        return False
    return all(x.shape == node.shape for x in data) and 0 < len(data) <= 1 + (node.op is not ops.multiply)


def linear_form(x: Term) -> Term | None:
    return first_form(x, *CONVS, *WINDOW_AVERAGES, ops.add, ops.subtract, ops.multiply, fits=_is_linear)


class _Paths:
    """For a value, the earlier ones that it is a filter of. Each goes by the oldest term of its class."""

    def __init__(self) -> None:
        self.known: dict[Term, dict[Term, Filter]] = {}

    def to(self, x: Term, reach: int) -> dict[Term, Filter]:
        x = x.eclass.members[0]
        if x not in self.known:
            self.known[x] = {x: _each_channel(x, 1, (Window(),) * (x.rank - 2))}
            if reach and (form := linear_form(x)) is not None:
                self.known[x] = self.through(form, reach - 1) | self.known[x]
        return self.known[x]

    def through(self, node: Term, reach: int) -> dict[Term, Filter]:
        found: dict[Term, Filter | None]
        if node.op is ops.subtract:
            left, right = (self.to(x, reach) for x in node.operands)
            minus = Recipe(np.array, ((-1.0,),), (1,), 1)
            negated = {x: _scaled(each, minus) for x, each in right.items() if not each.others}
            found = {x: _side_by_side(left[x], each) for x, each in negated.items() if x in left}
        elif node.op in (ops.add, ops.multiply):
            a, b = sorted(node.operands, key=lambda x: x.is_constant and is_per_channel(x, node.rank))
            if b.is_constant and is_per_channel(b, node.rank) and b.range.finite:
                found = {x: _with_constant(each, node, b) for x, each in self.to(a, reach).items()}
            else:
                left, right = self.to(a, reach), self.to(b, reach)
                found = {x: replace(each, others=(*each.others, b)) for x, each in left.items()}
                for x, each in right.items():
                    found[x] = (
                        _side_by_side(left[x], each) if x in left else replace(each, others=(*each.others, a))
                    )
        else:
            outer = filter_of(node)
            found = {x: _in_a_row(each, outer) for x, each in self.to(node.operands[0], reach).items()}
        return {x: each for x, each in found.items() if each}


def best_merger(root: Term) -> tuple[Term, Filter]:
    """The earlier value from which one convolution saves the most work, and that convolution."""
    require_regroupable(root)
    require(3 <= root.rank <= 5 and _is_linear(root), "it is not linear in an image")
    paths = _Paths().through(root, _REACH).items()
    mergers = [(x, each) for x, each in paths if each.joins and not x.same(root)]
    best = max(mergers, key=lambda pair: pair[1].replaced - pair[1].work, default=None)
    return present(best, "no two paths can be one")


_X = Bounded(2, 4, 7, 6)


@rule(
    "(add | subtract)(a, b)",
    f"{CONV}(a, const())",
    exact=False,
    examples=[
        example(
            lambda x, v, b, w: ops.conv2d(ops.conv2d(x, v, 1, (1, 0, 2, 1)) + b, w, 2, groups=2),
            _X, Weights(6, 4, 3, 2), Weights(6, 1, 1), Weights(2, 3, 2, 2),
        ),
        example(
            lambda x, v, w: ops.conv2d(ops.conv2d(x, v, 2), w, padding=1), _X, Weights(3, 4, 1, 1), Weights(2, 3, 3, 3)
        ),
        example(
            lambda x, v, w, s: ops.conv2d(x, v, 1, (0, 2), 2) + ops.relu(x) + ops.conv2d(x, w, 1, 1, groups=4) + x * s,
            _X, Weights(4, 4, 1, 3), Weights(4, 1, 3, 3), Weights(4, 1, 1),
        ),
        example(
            lambda x, w: ops.conv1d(x, w, 2, 1) - ops.avg_pool1d(x, 2, 2), Bounded(1, 2, 8), Weights(2, 2, 3)
        ),
    ],
)  # fmt: skip
def merge_linear_paths(root: Term) -> Expr:
    """Chains and sums of convolutions, average pools, scales and shortcuts of one value are one convolution."""
    x, merged = best_merger(root)
    require_finite(x)
    return merged.on(x)
