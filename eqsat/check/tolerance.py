"""When two results count as equal. Every element is judged alone, so that a large one hides no small one."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from lowering.ir import dtypes
from lowering.ir.dtypes import Array

Results: TypeAlias = Mapping[str, Array]  # by what messages call each output


@dataclass(frozen=True)
class Precision:
    relative: float  # the share of an element by which it may always differ
    wobble: float  # the error that stands in for an operator's rounding: far more than one rounding makes
    floor: float  # what is lost to underflow before a factor that a rule may move


PRECISIONS = {
    "float16": Precision(2**-7, 2**-9, 2**-14),
    "bfloat16": Precision(2**-4, 2**-6, 2**-102),
    "float32": Precision(1e-4, 2**-17, 2**-102),
    "float64": Precision(1e-10, 2**-44, 2**-998),
}
SPREADS = 4  # how many times the distance that rounding was seen to move an element is allowed besides


@dataclass(frozen=True)
class Gap:
    """How far one element is from the original's."""

    output: str
    value: float
    difference: float
    allowed: float


@dataclass(frozen=True)
class Judgement:
    faults: tuple[str, ...]
    wrong: int  # elements; an output of another shape counts as one
    largest: Gap | None  # None if every element is the same


def judge(got: Results, wanted: Results, spread: Results | None = None, *, exact: bool = False) -> Judgement:
    """`spread` has, for some outputs, how far rounding moves each element. Infinite, it excuses any result."""
    spread = spread or {}
    if got.keys() != wanted.keys():
        return Judgement((f"only one program gives output {min(got.keys() ^ wanted.keys())}",), 1, None)
    faults, wrong, gaps = [], 0, []
    for name, want in wanted.items():
        have = got[name]
        if (have.dtype, have.shape) != (want.dtype, want.shape):
            if have.dtype != want.dtype or not is_unstable(spread.get(name)):
                faults.append(f"output {name} is {_type(have)}, not {_type(want)}")
                wrong += 1
        elif want.dtype.kind == "O" or have.tobytes() != want.tobytes():
            apart = distance(have, want)
            allowed = np.zeros(want.shape) if exact else _allowed(want, spread.get(name, 0.0))
            beyond = (apart > allowed) | (exact and _differ_in_sign(have, want))
            if count := int(np.count_nonzero(beyond)):
                at = np.unravel_index(np.argmax(np.where(beyond, apart, -1)), want.shape)
                faults.append(
                    f"output {name} differs in {count:,} of {want.size:,} elements: at {list(map(int, at))} "
                    f"it is {have[at]!s}, not {want[at]!s}, where {allowed[at]:.2g} was allowed"
                )
                wrong += count
            if apart.any() and want.dtype.kind not in "OU":
                at = np.unravel_index(np.argmax(apart), want.shape)
                gaps.append(Gap(name, float(want[at]), float(apart[at]), float(allowed[at])))
    return Judgement(tuple(faults), wrong, max(gaps, key=lambda gap: gap.difference, default=None))


def differences(
    got: Sequence[Array], wanted: Sequence[Array], *, exact: bool = False, slack: float = 0.0
) -> list[str]:
    """For results whose spread is not measured. `slack` is an absolute error that is allowed in its place."""
    spread = {name: np.full(want.shape, slack / SPREADS) for name, want in numbered(wanted).items() if slack}
    return list(judge(numbered(got), numbered(wanted), spread, exact=exact).faults)


def numbered(arrays: Sequence[Array]) -> Results:
    return {str(i): array for i, array in enumerate(arrays)}


def widened(spread: Results, wanted: Results, centre: Results, sample: Results) -> Results:
    """The spread of `wanted`, given two results between which there is nothing but rounding."""
    if not len(wanted) == len(centre) == len(sample):
        return spread
    wider = dict(spread)
    for (name, want), a, b in zip(wanted.items(), centre.values(), sample.values(), strict=True):
        if a.shape == want.shape and not is_unstable(spread.get(name)):
            moved = distance(a, b) if a.shape == b.shape else None
            wider[name] = _UNSTABLE if moved is None else np.asarray(np.maximum(spread.get(name, 0.0), moved))
    return wider


def roughly(wanted: Results) -> Results:
    """Stands in for a result that could not be measured: each element is off by a share of the median one."""
    moved = dict(wanted)
    for name, want in wanted.items():
        if (precision := PRECISIONS.get(want.dtype.name)) and (finite := want[np.isfinite(want)]).size:
            moved[name] = want.astype(np.float64) + precision.wobble * float(np.median(np.abs(finite)))
    return moved


_UNSTABLE = np.asarray(math.inf)  # the spread of an output whose very shape rounding can change


def is_unstable(spread: Array | None) -> bool:
    return spread is _UNSTABLE


def distance(a: Array, b: Array) -> Array:
    """Infinite between a NaN and a number."""
    if a.dtype.kind in "OU":
        return np.asarray(a != b, np.float64)
    with np.errstate(all="ignore"):
        x, y = a.astype(np.float64), b.astype(np.float64)
        gap = np.abs(x - y)
    if a.dtype.kind in "biu":  # float64 cannot tell all large integers apart
        return np.asarray(np.maximum(gap, a != b))
    if (unordered := np.isnan(gap)).any():
        return np.where(unordered, np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.inf), gap)
    return np.asarray(gap)


def _allowed(want: Array, spread: Array | float) -> Array:
    allowed = np.zeros(want.shape)
    with np.errstate(all="ignore"):
        if precision := PRECISIONS.get(want.dtype.name):
            size = np.abs(want.astype(np.float64))
            allowed = precision.relative * np.where(np.isfinite(size), size, 0) + precision.floor
        return np.asarray(allowed + SPREADS * spread)


def _differ_in_sign(a: Array, b: Array) -> Array | bool:
    return dtypes.is_float(a.dtype.name) and (a == b) & (np.signbit(a) != np.signbit(b))


def _type(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"
