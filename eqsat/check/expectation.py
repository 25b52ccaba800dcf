"""The original's results on one set of inputs, and how far its own rounding can move each element."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from functools import cache, cached_property, lru_cache

import numpy as np

from eqsat.check import overflow, rounding
from eqsat.check.inputs import Feed
from eqsat.check.runners import OutOfTime, Runner, Runners
from eqsat.check.tolerance import PRECISIONS, Judgement, Results, is_unstable, judge, roughly, widened
from lowering.errors import EqsatError

# A run tips a near tie about every other time, so this many that explain nothing more leave no real doubt.
_PATIENCE, _PATIENCE_WHEN_LATE = 24, 8
_MOST_RUNS = 48
_VARIANTS_KEPT = 6


class Variants:
    """The runners of the original's variants, each made when it is first needed."""

    def __init__(self, runners: Runners) -> None:
        program, function = runners.program, runners.function
        settled = cache(lambda: rounding.settled_values(function, runners.candidate))

        def shaken(seed: int, short: bool) -> Runner:
            changed = rounding.shaken(
                program, function.name, runners.wobble, seed, settled(), short_inputs=short
            )
            return runners.variant(changed)

        self.function, self.as_read, self._replays = function, runners.as_read, runners.replays
        self._shaken = lru_cache(maxsize=_VARIANTS_KEPT)(shaken)
        self.watching = cache(lambda: runners.variant(overflow.watching(program, function.name)))

    @cached_property
    def _cares_for_short_inputs(self) -> bool:
        return rounding.cares_for_short_inputs(self.function)

    def shaken(self, run: int, feed: Feed) -> Runner:
        floats = (x for x in feed.values() if isinstance(x, np.ndarray) and x.dtype.name in PRECISIONS)
        short_inputs = self._cares_for_short_inputs and all(map(rounding.is_short, floats))
        return self._shaken(run if self._replays else 0, short_inputs)


class Expectation:
    """The spread is measured only as far as a judgement needs it, and kept for the next."""

    def __init__(
        self,
        variants: Variants,
        feed: Feed,
        wanted: Results,
        seconds: float = math.inf,
        deadline: float = math.inf,
    ) -> None:
        """Each run has `seconds`. Past the deadline, fewer runs confirm a difference."""
        self.wanted = wanted
        self._variants, self.feed, self.seconds, self._deadline = variants, feed, seconds, deadline
        self._spread: Results = {}
        self._runs = 0

    def allow(self, sample: Results) -> None:
        """Takes another result of the original's for right as well."""
        self._spread = widened(self._spread, self.wanted, self.wanted, sample)

    @property
    def is_unstable(self) -> bool:
        """Whether rounding was seen to change the shape of an output, which then cannot be judged."""
        return any(map(is_unstable, self._spread.values()))

    def at_a_glance(self, got: Results) -> Judgement:
        return judge(got, self.wanted, self._spread)

    def judge(self, got: Results) -> Judgement:
        judgement, fruitless = self.at_a_glance(got), 0
        while judgement.faults and self._runs < _MOST_RUNS:
            if fruitless >= (_PATIENCE if time.monotonic() < self._deadline else _PATIENCE_WHEN_LATE):
                break
            self._shake()
            before, judgement = judgement, self.at_a_glance(got)
            fruitless = fruitless + 1 if judgement.wrong == before.wrong else 0
        return judgement

    @cached_property
    def _centre(self) -> Results:
        """A fault in reading the original is in its variants too, and must not pass for rounding."""
        return self._variants.as_read(self.feed, self.seconds) if self._variants.as_read else self.wanted

    def _shake(self) -> None:
        runner = self._variants.shaken(self._runs, self.feed)
        self._runs += 1
        try:
            self._spread = widened(self._spread, self.wanted, self._centre, runner(self.feed, self.seconds))
        except OutOfTime:
            raise
        except EqsatError:  # the variant is the program as eqsat read it, which may take fewer inputs
            self.allow(roughly(self.wanted))

    def leaves_the_range(self, *, assume_finite: bool) -> bool:
        with suppress(EqsatError):
            seen = self._variants.watching()(self.feed, self.seconds)
            return overflow.leaves_the_range(self._variants.function, seen, assume_finite=assume_finite)
        return False
