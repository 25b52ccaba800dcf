"""Whether two ONNX models compute the same, judged by ONNX Runtime with its optimizations off and on."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from eqsat.onnx_check.comparison import Results, differences, nudged
from eqsat.onnx_check.feeds import Feed, InputRanges, find_feeds
from eqsat.onnx_check.subjects import Subject
from lowering.errors import EqsatError
from lowering.ir.program import Program

__all__ = ["Verdict", "check_models", "verify_models"]

_NUDGES = 3


@dataclass(frozen=True)
class Verdict:
    differences: list[str]
    tried: list[str]  # the shapes of each set of inputs that both models were run on


def check_models(
    original: Program,
    candidate: Program,
    *,
    inputs: Mapping[str, Any] | None = None,
    input_ranges: InputRanges | None = None,
    exact: bool = False,
) -> list[str]:
    """How the model to be written for `candidate` differs from the file that `original` was read from."""
    return _compare(
        Subject(original), Subject(candidate, rewritten=True), inputs, input_ranges, exact
    ).differences


def verify_models(
    first: Program,
    second: Program,
    *,
    inputs: Mapping[str, Any] | None = None,
    input_ranges: InputRanges | None = None,
    exact: bool = False,
) -> Verdict:
    """The same for two files, each run as it is."""
    return _compare(Subject(first), Subject(second), inputs, input_ranges, exact)


def _compare(
    original: Subject, candidate: Subject, inputs: Feed | None, ranges: InputRanges | None, exact: bool
) -> Verdict:
    if original.outputs != candidate.outputs:
        return Verdict([f"the outputs are {candidate.outputs}, not {original.outputs}"], [])
    if unknown := [name for name in candidate.required if name not in original.inputs]:
        return Verdict([f"the original has no input {unknown[0]!r}"], [])
    feeds = find_feeds(original, candidate, inputs, ranges or {})
    expected = original.run(feeds, optimized=False)
    neighbours: list[list[Results]] = []

    def judge(reference: list[Results], actual: list[Results], exactly: bool) -> list[str]:
        found = _differences(feeds, reference, actual, expected, neighbours, exactly)
        if found and not exactly and not neighbours:
            neighbours.extend(_neighbours(original, feeds))
            return _differences(feeds, reference, actual, expected, neighbours, exactly)
        return found

    try:
        found = judge(expected, candidate.run(feeds, optimized=False), exact)
    except EqsatError as error:
        found = [f"only the original runs: {error}"]
    if not found:
        try:
            actual = candidate.run(feeds, optimized=True)
            found = judge(expected, actual, False)
        except EqsatError as error:
            actual, found = [], [f"only the original runs: {error}"]
        # ONNX Runtime's optimizations have faults too: one that the original shares is no difference.
        if found:
            try:
                shared = original.run(feeds, optimized=True)
                found = found if not actual or judge(shared, actual, False) else []
            except EqsatError:
                found = found if actual else []
        found = [f"with ONNX Runtime's optimizations on, {text}" for text in found]
    return Verdict(found, list(map(_shapes, feeds)))


def _differences(
    feeds: list[Feed],
    reference: list[Results],
    actual: list[Results],
    expected: list[Results],
    neighbours: list[list[Results]],
    exact: bool,
) -> list[str]:
    for i, feed in enumerate(feeds):
        nearby = [(expected[i], results[i]) for results in neighbours]
        if found := differences(reference[i], actual[i], nearby, exact=exact):
            return [f"{text}, on {_shapes(feed)}" for text in found]
    return []


def _neighbours(original: Subject, feeds: list[Feed]) -> list[list[Results]]:
    """The original's results when its inputs and weights are off by a rounding error."""
    results = []
    for seed in range(_NUDGES):
        rng = np.random.default_rng(seed)
        moved = [{name: nudged(value, rng) for name, value in feed.items()} for feed in feeds]
        with suppress(EqsatError):
            results.append(original.run(moved, optimized=False, nudge=rng))
    return results


def _shapes(feed: Feed) -> str:
    described = (f"{name}{list(getattr(value, 'shape', ()))}" for name, value in feed.items())
    return " ".join(described) or "no inputs"
