"""The timer, on a clock that only its subjects advance."""

import gc
import random

import pytest

from eqsat.measure.timing import measure


class Clock:
    def __init__(self):
        self.now, self.calls = 0, []

    def __call__(self):
        return self.now

    def subject(self, name, duration):
        def call():
            self.calls.append(name)
            self.now += round(duration(self.calls.count(name)))

        return call


def test_warming_up_is_not_timed_and_the_order_changes():
    clock = Clock()
    subjects = {
        "a": clock.subject("a", lambda n: 1e9 if n < 3 else 2e7),
        "b": clock.subject("b", lambda n: 1e7),
    }
    result = measure(subjects, control=clock.subject("c", lambda n: 2e7), seconds=0, clock=clock)
    assert result.timings["a"].samples == (2e7,) * 9
    assert (result.speedup("b", over="a").value, result.noise, result.timings["b"].spread) == (2, 0, 0)
    rounds = {"".join(clock.calls[at : at + 3]) for at in range(9, len(clock.calls), 3)}
    assert len(rounds) > 2 and all(sorted(each) == ["a", "b", "c"] for each in rounds)


def test_short_calls_are_timed_in_batches():
    clock = Clock()
    result = measure({"a": clock.subject("a", lambda n: 1e5)}, seconds=0, min_rounds=2, clock=clock)
    assert result.timings["a"].median == 1e5
    assert len(clock.calls) > 2 * 2 * 10


def test_rounds_fill_the_time_given():
    clock = Clock()
    result = measure({"a": clock.subject("a", lambda n: 1e7)}, seconds=1, clock=clock)
    assert len(result.control.samples) == 50


def test_a_machine_that_slows_down_does_not_bias_the_ratio():
    clock = Clock()
    subjects = {
        name: clock.subject(name, lambda n, ns=ns: ns * (1 + clock.now / 1e9))
        for name, ns in (("a", 1.5e7), ("b", 1e7))
    }
    result = measure(subjects, seconds=3, clock=clock)
    assert result.timings["a"].spread > 0.3
    assert result.speedup("b", over="a").value == pytest.approx(1.5, rel=0.03)


@pytest.mark.parametrize(
    ("ns", "control_ns", "faster"), [(8e6, 1e7, True), (1e7, 1e7, False), (8e6, 1.5e7, False)]
)
def test_a_gain_must_be_beyond_the_noise_and_the_control(ns, control_ns, faster):
    clock, rng = Clock(), random.Random(1)
    a, b, control = (
        clock.subject(name, lambda n, ns=each: ns * rng.uniform(1, 1.1))
        for name, each in zip("abc", (1e7, ns, control_ns), strict=True)
    )
    assert measure({"a": a, "b": b}, control=control, clock=clock).is_faster("b", than="a") is faster


def test_the_collector_comes_back_after_a_failure():
    clock = Clock()
    with pytest.raises(ZeroDivisionError):
        measure({"a": clock.subject("a", lambda n: 1e8 / (10 - n))}, seconds=9, clock=clock)
    assert gc.isenabled()
