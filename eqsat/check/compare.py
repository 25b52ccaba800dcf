"""Two programs on the same inputs, in any runtime, within a time budget."""

from __future__ import annotations

import itertools
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from eqsat.check.expectation import Expectation, Variants
from eqsat.check.inputs import Feed, Interface
from eqsat.check.plan import Plan, cases_of, in_turns, namesake_trials
from eqsat.check.runners import CannotLoad, Mode, OutOfTime, Runner, Runners
from eqsat.check.tolerance import Judgement, Results, judge
from eqsat.check.trials import Trial, feed_of, unequal_namesakes
from eqsat.check.verdict import Verdict
from lowering.errors import EqsatError
from lowering.ir import dims

SECONDS = 60.0
_SHARE_OF_A_RUN = 0.1  # of the budget, once shorter runs are known: some inputs keep a Loop going for ever
_BEFORE_NAMESAKES = 12  # trials; those with unequal namesakes can give only a warning
_OVERHEAD = 1 << 22  # elements: a run that computes fewer is not much quicker for it


@dataclass(frozen=True)
class Settings:
    exact: bool = False
    assume_finite: bool = False
    seconds: float = SECONDS
    most_trials: int | None = None
    namesakes: bool = False  # whether the runtime takes two sizes for one symbol


class Prober:
    """Runs the original, and remembers why it refused."""

    def __init__(self, runners: Runners, interface: Interface, seconds: float) -> None:
        self._run, self._interface, self._budget = runners.modes[0].original, interface, seconds
        self.longest_run = max(seconds, SECONDS)
        self.deadline = time.monotonic() + seconds
        self.has_compared = False  # until then the deadline does not hold: a check must check something
        self._slowest = 0.0
        self._failure: EqsatError | None = None

    @property
    def is_late(self) -> bool:
        return self.has_compared and time.monotonic() >= self.deadline

    def __call__(self, trial: Trial) -> Results | None:
        return ran[1] if (ran := self.run(trial)) else None

    def run(self, trial: Trial) -> tuple[Feed, Results] | None:
        if self.is_late or (not self._slowest and isinstance(self._failure, OutOfTime)):
            return None
        start, seconds = time.monotonic(), self.longest_run
        if self.has_compared:
            seconds = min(max(_SHARE_OF_A_RUN * self._budget, 4 * self._slowest), self.deadline - start)
        try:
            feed = feed_of(trial, self._interface)
            results = self._run(feed, max(seconds, 0))
        except CannotLoad as error:
            raise EqsatError(f"the original cannot be run: {error}") from None
        except EqsatError as error:
            self._failure = error if isinstance(error, OutOfTime) else self._failure or error
            return None
        self._slowest = max(self._slowest, time.monotonic() - start)
        return feed, results

    @property
    def failure(self) -> str:
        if isinstance(self._failure, OutOfTime):
            return f"one run takes more than {self.longest_run:g} s; raise --check-time"
        return (
            f"no valid inputs were found ({self._failure or 'every result is NaN or overflows'}); give the sizes with "
            "--typical-shape, the values' bounds with --input-range, or the inputs themselves with --inputs"
        )


def compare(runners: Runners, interface: Interface, numbers: Sequence[float], settings: Settings) -> Verdict:
    """Stops at the first difference. If nothing could be compared, that is an error and never a pass.

    `numbers` are the constants near which to try sizes and values.
    """
    prober, variants = Prober(runners, interface, settings.seconds), Variants(runners)
    verdict = Verdict(runtimes=tuple(mode.name for mode in runners.modes), exact=settings.exact)
    planned = in_turns(Plan(interface, case, prober).trials(numbers) for case in cases_of(interface))
    if settings.namesakes:
        namesakes = itertools.takewhile(lambda _: not verdict.warnings, namesake_trials(interface, prober))
        planned = itertools.chain(
            itertools.islice(planned, _BEFORE_NAMESAKES), in_turns([planned, namesakes])
        )
    said_something = False
    paces: list[float] = []  # seconds for each unit of work
    for choices in itertools.islice(planned, settings.most_trials):
        start, work = time.monotonic(), max(interface.work(choices[0].shapes), _OVERHEAD)
        if prober.is_late:
            break
        if paces and start + work * statistics.median(paces) > prober.deadline:
            verdict += Verdict(out_of_time=True)
        elif accepted := next(((trial, *ran) for trial in choices if (ran := prober.run(trial))), None):
            trial, feed, wanted = accepted
            expected = Expectation(variants, feed, wanted, prober.longest_run, prober.deadline)
            outcome = _outcome(runners, expected, settings)
            verdict += _described(outcome, trial, interface)
            said_something |= bool(outcome.trials) and _says_something(trial, interface, wanted)
            paces += (
                [(time.monotonic() - start) / work] if prober.has_compared else []
            )  # the first loads models
            prober.has_compared = True
        else:
            verdict += Verdict(refused=not prober.is_late)
        if verdict.differences:
            return verdict
    if not said_something:
        raise EqsatError(f"nothing was checked, because {prober.failure}")
    return verdict + Verdict(out_of_time=prober.is_late)


def _outcome(runners: Runners, expected: Expectation, settings: Settings) -> Verdict:
    """The trial in each mode. Only the first can be exact, since a runtime's optimizations round anew."""
    outcome = Verdict(trials=1)
    for mode in runners.modes:
        is_first = mode is runners.modes[0]
        exact = settings.exact and is_first
        try:
            found = _judged(mode, expected, is_first=is_first, exact=exact)
        except OutOfTime:
            return Verdict(out_of_time=True)
        except CannotLoad as error:
            return outcome + Verdict(
                warnings=(f"the original too fails in {mode.name}, so nothing was compared there: {error}",)
            )
        may_overflow = found.faults and (settings.assume_finite or not exact)
        if may_overflow and expected.leaves_the_range(assume_finite=settings.assume_finite):
            return Verdict(undecided=1)
        faults = tuple(text if is_first else f"in {mode.name}, {text}" for text in found.faults)
        outcome += Verdict(faults, largest=found.largest if exact == settings.exact else None)
        if faults:
            return outcome
    return Verdict(undecided=1) if expected.is_unstable else outcome


def _judged(mode: Mode, expected: Expectation, *, is_first: bool, exact: bool) -> Judgement:
    got = _attempt(mode.candidate, expected)
    if not is_first and (isinstance(got, EqsatError) or expected.at_a_glance(got).faults):
        # A runtime's optimizations have faults too: one that the original shares is no difference.
        shared = _attempt(mode.original, expected)
        if isinstance(shared, CannotLoad):
            raise shared
        if isinstance(shared, EqsatError) or _shapes(shared) != _shapes(expected.wanted):
            return Judgement((), 0, None)
        expected.allow(shared)
    if isinstance(got, EqsatError):
        return Judgement((f"only the original runs: {got}",), 1, None)
    return judge(got, expected.wanted, exact=True) if exact else expected.judge(got)


def _shapes(results: Results) -> list[tuple[int, ...]]:
    return [array.shape for array in results.values()]


def _attempt(runner: Runner, expected: Expectation) -> Results | EqsatError:
    try:
        return runner(expected.feed, expected.seconds)
    except OutOfTime:
        raise
    except EqsatError as error:
        return error


def _described(outcome: Verdict, trial: Trial, interface: Interface) -> Verdict:
    texts = tuple(f"{text}, on {trial}" for text in outcome.differences)
    if symbol := unequal_namesakes(interface, trial.shapes):
        warning = (
            f"the original also runs when the axes named {symbol!r} differ in size, and then {text}; "
            "if they can, use --independent-dims"
            for text in texts[:1]
        )
        return Verdict(warnings=tuple(warning), trials=outcome.trials)
    if not outcome.trials:
        return outcome
    sizes = {
        dim.name if dim.name and not dim.name.startswith(dims.ANONYMOUS) else f"{x.name}[{axis}]": frozenset(
            [size]
        )
        for x in interface.inputs
        for axis, dim, size in zip(itertools.count(), x.shape, trial.shapes[x.name])
        if not isinstance(dim, int)
    }
    styles = [style.name for style in trial.styles.values()] + ["given"] * bool(interface.given)
    return replace(outcome, differences=texts, sizes=sizes, values=tuple(dict.fromkeys(styles)))


def _says_something(trial: Trial, interface: Interface, results: Results) -> bool:
    """Not if the results are all NaN, or if it took empty inputs for the original to run."""
    sized = [
        trial.shapes[x.name]
        for x in interface.inputs
        if x.name in trial.styles and not dims.is_static(x.shape)
    ]
    if sized and all(0 in shape for shape in sized):
        return False
    arrays = [array for array in results.values() if array.size]
    return not arrays or any(x.dtype.kind not in "fV" or not np.isnan(x).all() for x in arrays)
