"""Finding inputs that a model accepts, by trying likely sizes and values on it."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from onnx import ValueInfoProto, helper

from eqsat.onnx_check.comparison import Results
from eqsat.onnx_check.subjects import Subject
from lowering import ops
from lowering.errors import EqsatError, suggestion
from lowering.formats.onnx.value_types import dimension_name, fixed_size
from lowering.ir import dtypes
from lowering.ir.dtypes import Array
from lowering.ir.expr import CONST, Expr
from lowering.ir.operator import Trait
from lowering.ir.program import Function

Feed: TypeAlias = Mapping[str, Any]
InputRanges: TypeAlias = Mapping[str, Sequence[float]]
_Shapes: TypeAlias = dict[str, tuple[int, ...]]

_LENGTHS = (64, 32, 96, 224, 256, 288, 320, 512, 576, 16, 7, 3, 2, 1)
_LARGEST_INPUT = 1 << 24  # elements, where the sizes are guesses
_STYLES = ("wide", "bits", "lengths", "ones")
_SIZES_WANTED, _FEEDS_A_SIZE = 2, 2


@dataclass(frozen=True)
class _Input:
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]
    bounds: Sequence[float] | None  # promised by the user, or those of the table that it indexes
    choices: tuple[int, ...]  # what the model compares it with, perhaps to pick a branch


def find_feeds(original: Subject, candidate: Subject, given: Feed | None, ranges: InputRanges) -> list[Feed]:
    """Inputs on which the original runs. Those that the user gave are completed, and not varied."""
    for name in (*(given or ()), *ranges):
        if name not in original.inputs:
            raise EqsatError(f"the model has no input {name!r}{suggestion(name, original.inputs)}")
    given = {name: np.asarray(v) if isinstance(v, np.generic) else v for name, v in (given or {}).items()}
    bounds, choices = _uses(original.program.function())
    inputs = {
        name: _describe(
            original.inputs[name],
            candidate.inputs.get(name),
            (bounds | dict(ranges)).get(name),
            choices[name],
        )
        for name in original.required
        if name not in given
    }
    typical = original.origin.options.typical_shape if original.origin else {}
    known = {name: tuple(shape) for name, shape in typical.items()}
    known |= {name: value.shape for name, value in given.items() if isinstance(value, np.ndarray)}
    try:
        run = original.start(optimized=False)
    except EqsatError as error:
        raise EqsatError(
            f"nothing was checked: {error}; for custom operators, give --custom-op-library"
        ) from None
    rng = np.random.default_rng(0)
    found: list[tuple[_Shapes, list[Feed]]] = []
    partly_finite: list[Feed] = []
    some_branches: list[Feed] = []
    branches = max((len(spec.choices) for spec in inputs.values()), default=0)
    failure = "its outputs are all NaN"
    for shapes in _shapes(inputs, original.inputs, known, bool(given), found):
        feeds: list[Feed] = []
        every_branch = True
        for turn in range(branches + len(_STYLES) if inputs else 1):
            length = max((size for shape in (*shapes.values(), *known.values()) for size in shape), default=1)
            feed = given | {
                name: _values(spec, shapes[name], turn, length, rng) for name, spec in inputs.items()
            }
            try:
                results = run(feed)
            except EqsatError as error:
                failure, every_branch = str(error), every_branch and turn >= branches
                continue
            if not inputs or _all_finite(results):
                feeds.append(feed)
            elif _says_something(results):
                partly_finite.append(feed)
            if len(feeds) >= _FEEDS_A_SIZE + branches:
                break
        found += [(shapes, feeds)] if feeds and every_branch else []
        some_branches = some_branches or feeds
        if max(len(found), len(partly_finite) // len(_STYLES)) >= _SIZES_WANTED:
            break
    if not some_branches and not partly_finite:
        raise EqsatError(
            f"nothing was checked, because no valid inputs were found ({failure}); give the sizes with "
            "--typical-shape, the values' bounds with --input-range, or the inputs themselves with --inputs"
        )
    return [feed for _, feeds in found for feed in feeds] or some_branches or partly_finite


def _uses(function: Function) -> tuple[dict[str, Sequence[float]], dict[str, list[int]]]:
    """The bounds of the inputs that index a table, and the numbers that inputs are compared with."""
    sources: dict[Expr, str] = {param: name for name, param in function.inputs.items()}
    bounds: dict[str, Sequence[float]] = {}
    choices: dict[str, list[int]] = defaultdict(list)
    for node in function.nodes:
        if node.op is ops.take and node.operands[1] in sources:
            name, extent = sources[node.operands[1]], node.operands[0].shape[node.attrs["axis"] or 0]
            if isinstance(extent, int) and extent:
                bounds[name] = 0, min(extent - 1, bounds.get(name, (0, extent))[1])
        elif node.op is ops.equal and node.shape in ((), (1,)):
            for x, other in itertools.permutations(node.operands):
                if x in sources and other.op is CONST and dtypes.is_integer(x.dtype):
                    choices[sources[x]].append(other.attrs["value"].array().item())
        elif (node.op is ops.cast or Trait.MOVES in node.op.traits) and node.operands[0] in sources:
            sources[node] = sources[node.operands[0]]
    return bounds, choices


def _describe(
    value: ValueInfoProto,
    other: ValueInfoProto | None,
    bounds: Sequence[float] | None,
    choices: list[int],
) -> _Input:
    """A size that either model fixes is fixed."""
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        raise EqsatError(f"nothing was checked: input {value.name!r} is no tensor, so it must be given")
    ranked = [
        v.type.tensor_type.shape.dim for v in (value, other) if v and v.type.tensor_type.HasField("shape")
    ]
    shape: list[int | str] = [] if ranked else [f"{value.name}#0", f"{value.name}#1"]
    for axis, dim in enumerate(ranked[0] if ranked else ()):
        fixed = [size for own in ranked for d in own[axis : axis + 1] if (size := fixed_size(d)) is not None]
        shape.append(fixed[0] if fixed else dimension_name(dim) or f"{value.name}#{axis}")
    allowed = tuple(choice for choice in choices if not bounds or bounds[0] <= choice <= bounds[1])
    return _Input(helper.tensor_dtype_to_np_dtype(tensor.elem_type), tuple(shape), bounds, allowed)


def _shapes(
    inputs: Mapping[str, _Input],
    declared: Mapping[str, ValueInfoProto],
    known: _Shapes,
    binding: bool,
    found: list[tuple[_Shapes, list[Feed]]],
) -> Iterator[_Shapes]:
    """Shapes to try. Once some are `found`, those come first in which every symbol has another size."""
    sizes: dict[str, int] = {}
    for name, shape in known.items():
        own = (
            inputs[name].shape
            if name in inputs
            else map(dimension_name, declared[name].type.tensor_type.shape.dim)
        )
        sizes |= {dim: size for dim, size in zip(own, shape, strict=False) if isinstance(dim, str)}
    symbols = list(
        dict.fromkeys(dim for spec in inputs.values() for dim in spec.shape if isinstance(dim, str))
    )
    leading = {spec.shape[0] for spec in inputs.values() if len(spec.shape) > 1}
    trailing = {spec.shape[-1] for spec in inputs.values() if spec.shape} - leading
    splits: list[set[int | str]] = [{s for s in symbols if s not in leading}, trailing]
    tried: list[_Shapes] = []

    def guesses(batch: int, fixed: Mapping[str, int]) -> Iterator[_Shapes]:
        """An unknown size is either a batch or a length."""
        for length, lengths in itertools.product(_LENGTHS, splits):
            chosen = {symbol: length if symbol in lengths else batch for symbol in symbols} | dict(fixed)
            shapes = {
                n: tuple(chosen[d] if isinstance(d, str) else d for d in x.shape) for n, x in inputs.items()
            }
            shapes |= {name: known[name] for name in inputs if name in known and fixed is sizes}
            used = {size for earlier, _ in found for shape in earlier.values() for size in shape}
            repeats = length in used and lengths.difference(fixed) and batch > 1
            small = not symbols or fixed or all(np.prod(shape) <= _LARGEST_INPUT for shape in shapes.values())
            if small and not repeats and shapes not in tried:
                tried.append(shapes)
                yield shapes

    for shapes in guesses(1, sizes):
        yield shapes
        if found:
            break
    for batch in (2, 1):
        yield from guesses(batch, sizes if binding else {})
    if not binding:
        yield from guesses(2, {symbol: size for symbol, size in sizes.items() if symbol not in leading})


def _values(spec: _Input, shape: tuple[int, ...], turn: int, length: int, rng: np.random.Generator) -> Array:
    style = _STYLES[turn % len(_STYLES)]
    if turn < len(spec.choices):
        return np.full(shape, spec.choices[turn], spec.dtype)
    if spec.dtype.kind in "OU":
        return np.asarray(rng.choice(["a", "Two words", "3"], shape), object)
    if spec.dtype.kind == "b":
        return np.asarray(rng.integers(0, 2, shape) if np.prod(shape) > 1 else np.full(shape, turn % 2), bool)
    if spec.dtype.kind in "iu":
        return np.asarray(
            rng.integers(*_integer_bounds(spec, style, length), shape, spec.dtype, endpoint=True)
        )
    low, high = _float_bounds(spec, style, shape)
    share = rng.random(shape)
    return np.asarray(low * (1 - share) + high * share).astype(spec.dtype)


def _integer_bounds(spec: _Input, style: str, length: int) -> tuple[int, int]:
    least, greatest = dtypes.limits(spec.dtype.name)
    wide = (least, greatest) if spec.dtype.itemsize == 1 else (0, 99)
    bounds = spec.bounds or {"wide": wide, "bits": (0, 1), "lengths": (length, length), "ones": (1, 1)}[style]
    low, high = (min(max(bound, least), greatest) for bound in bounds)
    if math.ceil(low) > math.floor(high):
        raise EqsatError(f"the range {list(bounds)} holds no {spec.dtype.name}")
    return math.ceil(low), math.floor(high)


def _float_bounds(spec: _Input, style: str, shape: tuple[int, ...]) -> tuple[float, float]:
    if spec.bounds:
        low, high = spec.bounds
        return (low if low > -math.inf else min(high, 0) - 1), (high if high < math.inf else max(low, 0) + 1)
    reach = 8 if style == "wide" and math.prod(shape) > 16 else 1  # a few floats may scale the amount of work
    return (-reach if style in ("wide", "bits") else 0.1), reach


def _all_finite(results: Results) -> bool:
    return all(np.isfinite(array).all() for array in results.values() if array.dtype.kind == "f")


def _says_something(results: Results) -> bool:
    return any(array.dtype.kind != "f" or not np.isnan(array).all() for array in results.values())
