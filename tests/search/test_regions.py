"""Regions: any of them can be taken back, and the runtime's own fusions are not lost by accident."""

import itertools

import numpy as np
import pytest
from onnx_helpers import op_types, parsed, run

import eqsat
from eqsat import api
from eqsat.cost.protocol import Runtime
from eqsat.search import pipeline
from eqsat.search.choose import program_with
from eqsat.search.regions import Difference
from eqsat.search.run import Run
from eqsat.search.windows import signature, window_of
from eqsat.targets.onnxruntime import OnnxRuntime
from lowering.formats.onnx import to_model
from lowering.formats.onnx.parts import as_model

# Two equal scaled products, two transposes that cancel, and a repeated node, between operators that stay.
SEPARATE = """(float[n,32] x) => (float[n,32] y) <float k = {0.125}> {
    a = MatMul(x, v) b = Mul(a, k) c = Sin(b) d = MatMul(c, w) e = Mul(d, k) f = Sin(e) g = Cos(f)
    t = Transpose(g) u = Transpose(t) h = Sin(u) r = Relu(h) s = Relu(r) y = Cos(s) }"""


@pytest.fixture(scope="module")
def found():
    model = parsed(SEPARATE, v=(32, 32), w=(32, 32))
    search = Run(*api.prepared(model, {"cost_model": "op-count"}))
    prices = search.model()
    explored = pipeline.explore(search, prices)
    chosen = pipeline.choose_all(explored, prices, search)
    return model, search.program, Difference(explored["main"], chosen["main"], prices, search)


def names(nodes):
    return " ".join(node.op.name for node in nodes)


def test_each_change_is_a_region_with_its_rules(found):
    regions = found[2].regions
    assert [(names(each.before), names(each.after)) for each in regions] == [
        ("nn.matmul multiply", "nn.matmul"),
        ("nn.matmul multiply", "nn.matmul"),
        ("transpose transpose", ""),
        ("nn.relu", ""),
    ]
    assert "compose_transforms" in regions[2].rules and not regions[0].rules.keys() & regions[2].rules.keys()


def test_the_regions_account_for_the_gain(found):
    difference = found[2]
    before, after = (sum(step.ns for step in side.steps) for side in (difference.before, difference.after))
    assert sum(region.saved_ns for region in difference.regions) == pytest.approx(before - after)
    assert before > after


def test_any_regions_can_be_taken_back(found):
    model, program, difference = found
    feed = {"x": np.random.default_rng(0).normal(size=(3, 32)).astype("float32")}
    for count in range(len(difference.regions) + 1):
        for some in itertools.combinations(difference.regions, count):
            chosen = difference.without(some)
            mixed = to_model(program_with(program, {"main": chosen}))
            assert len(op_types(mixed)) == 8 + sum(len(each.before) - len(each.after) for each in some)
            np.testing.assert_allclose(run(mixed, feed), run(model, feed), atol=1e-4)
    assert op_types(mixed) == op_types(model) and not chosen.rules


def test_a_window_computes_the_same_either_way(found):
    _, program, difference = found
    feed = {"input0": np.random.default_rng(0).normal(size=(3, 32)).astype("float32")}
    for region in difference.regions:
        window = window_of(region, difference)
        old, new = (to_model(as_model(each, program)) for each in (window.old, window.new))
        assert len(op_types(old)) - len(op_types(new)) == len(region.before) - len(region.after)
        np.testing.assert_allclose(run(old, feed), run(new, feed), atol=1e-4)


def test_a_signature_ignores_names_and_weights_only():
    def layer(name, seed, rows=4, factor=2):
        weights = np.random.default_rng(seed).normal(size=(8, 8)).astype("float32")
        return eqsat.optimize(
            eqsat.ops.matmul(eqsat.var(name, (rows, 8)), weights) ** factor, max_iterations=0
        )

    first, renamed, *others = (
        signature(*each.program.functions)
        for each in (layer("x", 0), layer("y", 1), layer("x", 0, rows=5), layer("x", 0, factor=3))
    )
    assert first == renamed and first not in others


class Unaware(Runtime):
    """Stands in for the target's model, knows no fusion, and takes a power for a little slower than a product."""

    name = "onnxruntime"

    def cost(self, kernel):
        return sum(150.0 if node.name == "power" else 100.0 for node in kernel.nodes)

    def groups(self, snapshot):
        return [[node] for value in snapshot.values for node in value.nodes]

    def search(self, snapshot, extractor, deadline):
        return {node.value: node for node in extractor(snapshot, self, ())}


RMS_NORM = """(float[2,8,64] x) => (float[2,8,64] y, float[2,8,64] z) <float two = {2}, float eps = {1e-6}> {
    p = Pow(x, two) m = ReduceMean<axes = [-1]>(p) e = Add(m, eps) r = Sqrt(e) n = Div(x, r) y = Mul(n, gamma)
    s = Sin(x) c = Cos(s) z = Pow(c, two) }"""


def unaware_result():
    return eqsat.optimize(parsed(RMS_NORM, gamma=(64,)), cost_model=Unaware(), skip_rules=["recognize_norm"])


def test_a_fusion_that_the_model_does_not_know_is_kept():
    result = unaware_result()
    assert OnnxRuntime().optimized(result.program).kernels["SimplifiedLayerNormalization"] == 1
    assert result.report.answer.kept_fusions == {"SimplifiedLayerNormalization": 1}
    assert op_types(result.to_onnx()).count("Pow") == 1  # the other one is still rewritten


def test_without_the_runtimes_word_it_is_lost(monkeypatch):
    monkeypatch.setattr(OnnxRuntime, "optimized", lambda self, program: None)
    assert "Pow" not in op_types(unaware_result().to_onnx())
