"""Random models: whichever regions are taken back, the result is the same."""

import random

from isolated import outcomes
from test_random_graphs import fault, runnable

from eqsat import api
from eqsat.search import pipeline
from eqsat.search.choose import program_with
from eqsat.search.regions import Difference
from eqsat.search.run import Run
from lowering.formats.onnx import to_model


def pytest_generate_tests(metafunc):
    first, count = metafunc.config.getoption("--first-seed"), metafunc.config.getoption("--programs")
    metafunc.parametrize("seed", range(first, first + count // 15))


def test_a_mixture_of_regions(seed):
    model, runs, options = runnable(seed)
    search = Run(*api.prepared(model, options | {"opset": None}))
    prices, rng = search.model(), random.Random(seed)
    explored = pipeline.explore(search, prices)
    mixed = {}
    for name, chosen in pipeline.choose_all(explored, prices, search).items():
        difference = Difference(explored[name], chosen, prices, search)
        mixed[name] = difference.without(each for each in difference.regions if rng.random() < 0.5)
    actual = outcomes(to_model(program_with(search.program, mixed)), [feed for feed, _ in runs])
    assert not any(fault(expected, got) for (_, expected), got in zip(runs, actual, strict=True))
