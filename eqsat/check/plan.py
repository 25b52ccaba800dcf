"""The inputs that a check tries, and their order."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias, TypeVar

import numpy as np

from eqsat.check import sizes as sizing
from eqsat.check import values
from eqsat.check.inputs import Input, Interface, Shapes, Sizes
from eqsat.check.tolerance import Results
from eqsat.check.trials import Trial, unequal_namesakes
from eqsat.check.values import BITS, FLAT, LENGTHS, ONES, ORDINARY, SIGNED, STYLES, Style
from lowering.ir import dims

# In elements computed by one run.
_TRIVIAL, _CHEAP, _AFFORDABLE = 1 << 13, 1 << 18, 1 << 20
_ELEMENTS_A_STYLE = 128  # a smaller input gets each style several times
_MOST_ROUNDS = 8
_MOST_CASES = 6
_MOST_NUMBERS = 32
_INPUTS_VARIED_ALONE = 3
_T = TypeVar("_T")
Choices: TypeAlias = tuple[Trial, ...]  # the first that the original accepts is the one tried
Probe: TypeAlias = Callable[[Trial], Results | None]  # the original's results, if it runs


class Plan:
    """The trials for one choice of the inputs that pick a branch, since each branch may need sizes of its own."""

    def __init__(self, interface: Interface, case: Mapping[str, Style], probe: Probe) -> None:
        self.interface, self.case, self._probe = interface, case, probe
        given = {
            name: value.shape for name, value in interface.given.items() if isinstance(value, np.ndarray)
        }
        self._fixed = dict(interface.bound(given))
        self._symbols = sizing.symbols_of(interface.generated, self._fixed)
        self._varied = [x for x in interface.generated if x.name not in case]
        self._styles = {x.name: _usual(x) for x in self._varied if not x.is_optional} | dict(case)
        self._accepted: dict[tuple[tuple[int, ...], ...], bool] = {}
        self._seeds = itertools.count(1)

    def start(self, *, typical_first: bool = False) -> Sizes | None:
        """Finds sizes, and values for the integers, on which the original runs; best, with finite results."""
        free = (x for x in self._varied if not (x.extents or x.promised or x.is_optional))
        integers = [x.name for x in free if x.dtype.kind in "iu"]
        styles = [
            self._styles | dict.fromkeys(integers, s)
            for s in (ORDINARY, BITS, LENGTHS, ONES, FLAT)
            if integers
        ]
        typical = self.interface.typical
        guesses: Iterable[Sizes] = sizing.guesses(self._symbols, typical, self.interface.widths)
        guesses = sizing.nearest_to_typical(guesses, typical) if typical_first else guesses
        tried: set[object] = set()
        for sizes in guesses:
            trial = self.trial(sizes)
            if _key(trial.shapes) in tried or (tried and _elements(trial) > 16 * _AFFORDABLE):
                continue
            tried.add(_key(trial.shapes))
            runs = []
            for choice in (self._styles, *(each for each in styles if each != self._styles)):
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
                if work <= _TRIVIAL and sizes in first:  # a few elements can agree by chance
                    for style in itertools.islice(styles, 3):
                        yield self._styled(sizes, dict.fromkeys(self._varied, style))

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


def _usual(x: Input) -> Style:
    """One integer for each row of a batch, which then sets a size, is most likely the row's length."""
    is_length = x.sets_sizes and x.dtype.kind in "iu" and len(x.shape) == 1 and not (x.extents or x.cases)
    return LENGTHS if is_length and dims.may_equal(x.shape[0], 1) else ORDINARY


def cases_of(interface: Interface) -> list[Mapping[str, Style]]:
    """Each value that picks a branch, and then, unless those are all that there are, none in particular."""
    cases: list[Mapping[str, Style]] = [
        {x.name: values.filled(number)}
        for x in interface.generated
        for number in x.cases
        if x.promised is None or x.promised[0] <= number <= x.promised[1]
    ]
    are_all = len(cases) == 2 and any(x.cases and x.dtype.kind == "b" for x in interface.inputs)
    return cases if are_all else [*cases[:_MOST_CASES], {}]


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
