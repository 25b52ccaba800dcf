"""The inputs that a check tries, and their order."""

from __future__ import annotations

import itertools
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from eqsat.check import sizes as sizing
from eqsat.check import values
from eqsat.check.inputs import Feed, Input, Interface, Shapes, Sizes
from eqsat.check.tolerance import Results
from eqsat.check.values import BITS, LENGTHS, ONES, ORDINARY, SIGNED, STYLES, Style
from lowering.errors import EqsatError
from lowering.ir import dims
from lowering.limits import MAX_GENERATED_ELEMENTS
from lowering.sizing import EverySize

# In elements computed by one run.
_TRIVIAL, _CHEAP, _AFFORDABLE = 1 << 13, 1 << 18, 1 << 20
_ELEMENTS_A_STYLE = 128  # a smaller input gets each style several times
_MOST_ROUNDS = 8
_MOST_CASES = 6
_MOST_NUMBERS = 32
_INPUTS_VARIED_ALONE = 3
_T = TypeVar("_T")


@dataclass(frozen=True)
class Trial:
    shapes: Shapes
    styles: Mapping[str, Style]  # for the inputs that the user did not give
    seed: int = 0

    def __str__(self) -> str:
        by_style = defaultdict(list)
        for name, shape in self.shapes.items():
            by_style[str(self.styles.get(name, "given"))].append(f"{name}{list(shape)}")
        listed = {
            style: " ".join([*each[:4], "..."] if each[4:] else each) for style, each in by_style.items()
        }
        return ", ".join(f"{each} ({style})" for style, each in listed.items()) or "no inputs"


Choices: TypeAlias = tuple[Trial, ...]  # the first that the original accepts is the one tried
Probe: TypeAlias = Callable[[Trial], Results | None]  # the original's results, if it runs


def feed_of(trial: Trial, interface: Interface) -> Feed:
    if (count := sum(math.prod(trial.shapes[name]) for name in trial.styles)) > MAX_GENERATED_ELEMENTS:
        raise EqsatError(
            f"the inputs have {count:,} elements, over the limit of {MAX_GENERATED_ELEMENTS:,} for generated "
            "inputs; give arrays with --inputs"
        )
    rng, sizes = np.random.default_rng(trial.seed), EverySize(0, dict(interface.bound(trial.shapes)))
    axes = (
        (not isinstance(dim, int), len(x.shape) > 1 and axis > 0, size)
        for x in interface.inputs
        for axis, (dim, size) in enumerate(zip(x.shape, trial.shapes[x.name], strict=False))
    )
    length = max(axes, default=(1,))[-1]
    feed: dict[str, Any] = dict(interface.given)
    for x in interface.inputs:
        if x.name in trial.styles:
            feed[x.name] = values.generated(x, trial.styles[x.name], trial.shapes[x.name], sizes, length, rng)
    return feed


def ordinary_trial(interface: Interface, sizes: Sizes) -> Trial:
    return Trial(interface.shapes(sizes), {x.name: ORDINARY for x in _generated(interface)})


def _generated(interface: Interface) -> list[Input]:
    given = interface.given
    return [x for x in interface.inputs if x.name not in given and x.name.partition(".")[0] not in given]


class Plan:
    """The trials for one choice of the inputs that pick a branch, since each branch may need sizes of its own."""

    def __init__(self, interface: Interface, case: Mapping[str, Style], probe: Probe) -> None:
        self.interface, self.case, self._probe = interface, case, probe
        given = {
            name: value.shape for name, value in interface.given.items() if isinstance(value, np.ndarray)
        }
        self._fixed = dict(interface.bound(given))
        self._symbols = sizing.symbols_of(_generated(interface), self._fixed)
        self._varied = [x for x in _generated(interface) if x.name not in case]
        self._styles = {x.name: ORDINARY for x in self._varied} | dict(case)
        self._accepted: dict[tuple[tuple[int, ...], ...], bool] = {}
        self._seeds = itertools.count(1)

    def start(self, *, typical_first: bool = False) -> Sizes | None:
        """Finds sizes, and values for the integers, on which the original runs; best, with finite results."""
        integers = [x.name for x in self._varied if x.dtype.kind in "iu" and not (x.extents or x.promised)]
        styles = [self._styles | dict.fromkeys(integers, s) for s in (BITS, LENGTHS, ONES) if integers]
        preferred = [sizing.typical_sizes(self._symbols, self.interface.typical)] if typical_first else []
        tried: set[object] = set()
        for sizes in itertools.chain(preferred, sizing.guesses(self._symbols, self.interface.typical)):
            trial = self.trial(sizes)
            if _key(trial.shapes) in tried or (tried and _elements(trial) > 16 * _AFFORDABLE):
                continue
            tried.add(_key(trial.shapes))
            runs = []
            for choice in (self._styles, *styles):
                if (results := self._probe(replace(trial, styles=choice))) is not None:
                    runs.append((_is_finite(results), choice))
                    if runs[-1][0]:
                        break
            if runs:
                self._styles = max(runs, key=lambda run: run[0])[1]
                return sizes
        return None

    def trial(self, sizes: Sizes, styles: Mapping[str, Style] | None = None) -> Trial:
        shapes = self.interface.shapes({**sizes, **self._fixed})
        return Trial(shapes, self._styles | dict(styles or {}), next(self._seeds) if styles else 0)

    def trials(self, numbers: Sequence[float]) -> Iterator[Choices]:
        """Other sizes and other values take turns, so that a short budget leaves out neither."""
        if (base := self.start()) is None:
            return
        yield (self.trial(base),)
        moves = sizing.moves_from(base, self._symbols, self._accepts)
        affordable = max(4 * _AFFORDABLE, 2 * self._work(base))
        mixed = itertools.islice(sizing.mixtures(base, moves), 2)
        roomy = next((s for s in mixed if self._work(s) <= affordable and self._accepts(s)), base)
        yield from in_turns([self._of_values(roomy, numbers), self._of_sizes(base, moves, numbers)])

    def trials_of_sizes(self) -> Iterator[Trial]:
        if (base := self.start()) is not None:
            moves = sizing.moves_from(base, self._symbols, self._accepts)
            others = (*sizing.multiples(base, moves), *sizing.broadcasts(base, self._symbols))
            yield from map(self.trial, (base, *others))

    def _accepts(self, sizes: Sizes) -> bool:
        trial = self.trial(sizes)
        if (key := _key(trial.shapes)) not in self._accepted:
            self._accepted[key] = self._probe(trial) is not None
        return self._accepted[key]

    def _work(self, sizes: Sizes) -> int:
        return self.interface.work(self.trial(sizes).shapes)

    def _of_sizes(self, base: Sizes, moves: list[sizing.Move], numbers: Sequence[float]) -> Iterator[Choices]:
        typical = sizing.typical_sizes(self._symbols, self.interface.typical)
        is_known = self.interface.typical.keys() >= typical.keys() or _elements(self.trial(typical)) <= _CHEAP
        largest = max(_AFFORDABLE, 3 * self._work(base), 3 * self._work(typical) * is_known)
        first = [next(sizing.mixtures(base, moves)), *sizing.sweeps(base, moves, (1, 0))]
        seen, styles = {_key(self.trial(base).shapes)}, itertools.cycle(STYLES)
        for sizes in itertools.chain(first, [typical], self._further_sizes(base, moves, numbers)):
            trial = self.trial(sizes)
            if _key(trial.shapes) not in seen and (work := self._work(sizes)) <= largest:
                seen.add(_key(trial.shapes))
                yield (replace(trial, seed=next(self._seeds)),)
                for _ in range(
                    3 if work <= _TRIVIAL and sizes in first else 0
                ):  # few elements agree by chance
                    yield self._styled(sizes, dict.fromkeys(self._varied, next(styles)))

    def _further_sizes(
        self, base: Sizes, moves: list[sizing.Move], numbers: Sequence[float]
    ) -> Iterator[Sizes]:
        whole = [abs(int(n)) for n in numbers if n == int(n) and abs(n) <= _AFFORDABLE][:_MOST_NUMBERS]
        edges = [
            *sizing.sweeps(base, moves, dict.fromkeys([*sizing.EDGES, *whole, *(n + 1 for n in whole)])),
            *sizing.multiples(base, moves),
            *sizing.mixtures(base, moves),
            *sizing.broadcasts(base, self._symbols),
        ]
        yield from sorted(edges, key=self._work)
        yield from (
            sizes for sizes in sizing.sweeps(base, moves, sizing.SHORT) if self._work(sizes) <= _TRIVIAL
        )

    def _of_values(self, sizes: Sizes, numbers: Sequence[float]) -> Iterator[Choices]:
        inputs, rng = self._varied, random.Random(0)
        if not inputs:
            return
        styles = [*STYLES[:3], values.around(numbers[:8]), *STYLES[3:]]
        styles += [values.around(numbers[:_MOST_NUMBERS])] if numbers[8:] else []
        alone = [[x] for x in inputs[:_INPUTS_VARIED_ALONE]] if inputs[1:] else []
        # Many inputs are mostly weights, which say more while they stay ordinary.
        for together in [*alone[:1], inputs] if inputs[4:] else [inputs, *alone]:
            yield from (self._styled(sizes, dict.fromkeys(together, style)) for style in styles)
        if self._work(sizes) > _CHEAP:
            return
        near = [n + step for n in numbers[:4] for step in (0, 1, -1) if abs(n) <= _AFFORDABLE]
        yield from (self._styled(sizes, dict.fromkeys(inputs, values.filled(n))) for n in dict.fromkeys(near))
        fewest = min(math.prod(self.trial(sizes).shapes[x.name]) for x in inputs)
        rounds = min(
            _ELEMENTS_A_STYLE // max(fewest, 1), _MOST_ROUNDS if self._work(sizes) <= _TRIVIAL else 1
        )
        for style in styles * rounds:
            yield self._styled(
                sizes, {x: style if rng.random() < 0.7 else rng.choice(styles) for x in inputs}
            )
        for _ in styles if inputs[1:] else ():
            yield self._styled(sizes, {x: rng.choice([SIGNED, *styles]) for x in inputs})

    def _styled(self, sizes: Sizes, styles: Mapping[Input, Style]) -> Choices:
        """Integers are often not free to take any value, which must not keep the floats from being varied."""
        every = {x.name: style for x, style in styles.items()}
        floats = {x.name: style for x, style in styles.items() if x.is_float and not x.sets_sizes}
        return tuple(
            self.trial(sizes, each) for each in ([every, floats] if every != floats else [every]) if each
        )


def cases_of(interface: Interface) -> list[Mapping[str, Style]]:
    """Each value that picks a branch, and then, unless those are all that there are, none in particular."""
    cases: list[Mapping[str, Style]] = [
        {x.name: values.filled(number)}
        for x in _generated(interface)
        for number in x.cases
        if x.promised is None or x.promised[0] <= number <= x.promised[1]
    ]
    are_all = len(cases) == 2 and any(x.cases and x.dtype.kind == "b" for x in interface.inputs)
    return cases if are_all else [*cases[:_MOST_CASES], {}]


def unequal_namesakes(interface: Interface, shapes: Shapes) -> str | None:
    """A symbol to which the shapes give two sizes."""
    sizes: dict[str, int] = {}
    return next(
        (name for name, size in interface.bound(shapes) if sizes.setdefault(name, size) != size), None
    )


def namesake_trials(interface: Interface, probe: Probe) -> Iterator[Choices]:
    """Trials in which axes that have one name differ in size."""
    names = [dim for x in interface.inputs for dim in x.shape if not isinstance(dim, int)]
    if len(set(names)) == len(names):
        return

    def apart(x: Input) -> Input:
        own = (
            dim if isinstance(dim, int) else dims.symbol(f"{x.name}[{i}]") for i, dim in enumerate(x.shape)
        )
        return replace(x, shape=tuple(own))

    independent = replace(interface, inputs=tuple(map(apart, interface.inputs)))
    for trial in Plan(independent, cases_of(interface)[0], probe).trials_of_sizes():
        if unequal_namesakes(interface, trial.shapes):
            yield (trial,)


def in_turns(sources: Iterable[Iterator[_T]]) -> Iterator[_T]:
    for turn in itertools.zip_longest(*sources):
        yield from (item for item in turn if item is not None)


def _key(shapes: Shapes) -> tuple[tuple[int, ...], ...]:
    return tuple(shapes.values())


def _elements(trial: Trial) -> int:
    return sum(map(math.prod, trial.shapes.values()))


def _is_finite(results: Results) -> bool:
    return all(np.isfinite(array).all() for array in results.values() if array.dtype.kind in "fV")
