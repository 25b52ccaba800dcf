"""Random ONNX models against ONNX Runtime.

The long mode is `pytest tests/formats/onnx/test_random_graphs.py --programs 20000`.
"""

import itertools
import re

import numpy as np
import onnx.printer
import pytest
from isolated import outcomes
from onnx_helpers import IS_OLDER_RUNTIME
from random_graphs import random_model

import eqsat

_USUAL = 150  # the default of --programs, of which a quick run takes a sixth
# Graphs with what a quick run seldom draws: a price of an unknown rank, no channels, guessed sizes that disagree, a
# slice's end beyond 64 bits, shapes that ONNX infers wrongly, and a pool of nothing but padding.
_RARE = (814, 923, 3093, 3320, 3411, 3929, 8292, 8446, 10898, 11544, 14467, 15659)
_NEW_AVERAGE_POOL = (
    19  # the opset from which the runtime averages differently over an axis shorter than the window
)


def pytest_generate_tests(metafunc):
    first, count = metafunc.config.getoption("--first-seed"), metafunc.config.getoption("--programs")
    seeds = range(first, first + (count if count > _USUAL else count // 6))
    metafunc.parametrize("seed", sorted({*seeds, *(() if first else _RARE)}))


def runnable(seed):
    """A model that the runtime loads, with the inputs on which it runs and their results."""
    for attempt in itertools.count():
        model, feeds, options = random_model(seed + attempt * 10**7)
        if IS_OLDER_RUNTIME and '"reflect"' in onnx.printer.to_text(model):
            continue  # they read beyond an axis that is shorter than its padding
        runs = [run for run in zip(feeds, outcomes(model, feeds), strict=True) if not isinstance(run[1], str)]
        if model.opset_import[0].version < _NEW_AVERAGE_POOL <= (options["opset"] or 0):
            counts_padding = re.search(
                r"AveragePool <[^>]*count_include_pad: int = 1", onnx.printer.to_text(model)
            )
            options["opset"] = _NEW_AVERAGE_POOL - 1 if counts_padding else options["opset"]
        if runs:
            return model, runs, options


def fault(expected, actual):
    if isinstance(actual, str):
        return actual
    for position, (want, got) in enumerate(zip(expected, actual, strict=True)):
        if (want.dtype, want.shape) != (got.dtype, got.shape):
            return f"output {position} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        slack = 1e-4 * np.abs(want[np.isfinite(want)]).max(initial=1) if want.dtype.kind == "f" else 0
        if not np.allclose(got, want, rtol=0, atol=slack):
            return f"output {position} is {got.ravel()[:8]}, not {want.ravel()[:8]}"
    return None


@pytest.mark.filterwarnings("ignore:the model stays as it was written")
def test_random_graph(seed):
    model, runs, options = runnable(seed)
    try:
        result = eqsat.optimize(model, **options).to_onnx()
    except eqsat.EqsatError as error:
        assert options["opset"] and re.search("cannot raise the opset|not load with this opset", str(error))
        result = eqsat.optimize(model, **options | {"opset": None}).to_onnx()
    assert (result.graph.input, result.graph.output) == (model.graph.input, model.graph.output)
    for (feed, expected), actual in zip(runs, outcomes(result, [feed for feed, _ in runs]), strict=True):
        if found := fault(expected, actual):
            shapes = {name: array.shape for name, array in feed.items()}
            raise AssertionError(
                "\n".join([found, f"{shapes} {options}", *map(onnx.printer.to_text, (model, result))])
            )
