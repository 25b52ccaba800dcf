"""Properties of every optimization. The long mode is `pytest tests/api/test_random_programs.py --programs 20000`."""

import itertools
import re
import warnings

import numpy as np
import onnx
import pytest
from random_programs import LAYOUT, feed, promises, random_network, random_program

import eqsat
from eqsat.check import compare_programs, differences
from lowering import ops
from lowering.formats.onnx.runtime import Session
from lowering.formats.relay import write_relay
from lowering.ir import dtypes
from lowering.ir.operator import Kind
from lowering.ir.types import TensorType

MODELS = ("traffic", "roofline", "op-count", "width", "fusion", "tree")
# These can turn a change of rounding, or of the sign of zero, into a change of any size.
AMPLIFIERS = {ops.divide, ops.floor_divide, ops.mod, ops.floor_mod, ops.power, ops.rsqrt, ops.tan}
SHARES = {
    "test_optimizing": 1,
    "test_requested_layouts": 4,
    "test_onnx_models": 4,
    "test_back_ends_agree": 10,
}


def pytest_generate_tests(metafunc):
    first, count = metafunc.config.getoption("--first-seed"), metafunc.config.getoption("--programs")
    share = SHARES[metafunc.function.__name__]
    metafunc.parametrize("seed", range(first, first + count // share))


def assert_same_bits(program, other, values):
    for edges in (0.0, 0.6):
        inputs = feed(program, values, edges, extreme=True)
        assert differences(eqsat.run(other, inputs), eqsat.run(program, inputs), exact=True) == []


def assert_same_but_for_rounding(program, other, values):
    nodes = program.function().nodes
    extreme = any(
        n.op.name == "const" and not n.attrs["value"].range.within(-300, 300)
        for n in nodes
        if dtypes.is_float(getattr(n.type, "dtype", ""))
    )
    if not extreme and not AMPLIFIERS.intersection(node.op for node in nodes):
        assert (
            compare_programs(
                program, other, inputs=feed(program, values, 0.0, extreme=False), most_trials=8
            ).differences
            == ()
        )


def test_optimizing(seed):
    program, values = random_program(seed)
    options = {
        "cost_model": MODELS[seed // 2 % len(MODELS)],
        "exact": seed % 2 == 0,
        "input_ranges": promises(program, values),
    }
    result = eqsat.optimize(program, **options)
    (assert_same_bits if options["exact"] else assert_same_but_for_rounding)(program, result.program, values)
    assert result.program.function().result.type == program.function().result.type
    assert result.report.after.cost <= result.report.before.cost * (1 + 1e-9)
    assert all(rule.exact for rule in result.report.rules) or not options["exact"]

    assert eqsat.parse(write_relay(program)) == program
    reloaded = eqsat.parse(write_relay(result.program, fused=True))
    assert reloaded == result.program
    assert eqsat.optimize(reloaded, **options).report.after.cost <= result.report.after.cost * (1 + 1e-9)


def test_requested_layouts(seed):
    def image(values):
        return (values.pick((1, 2)), values.pick((4, 8)), values.pick((4, 6)), values.pick((4, 8))), "float32"

    program, values = random_program(seed, families=[LAYOUT], start=image)
    data = ("NCHW", "NHWC", "NCHW2c", "NCHW4c", "NHWC2c", "HWNC", "NCHW2c2c", "NCHW3c")
    layouts = {"nn.conv2d": [values.pick(data), values.pick(("default", "HWIO", "OHWI", "OIHW1i2o"))]}
    layouts |= {
        name: [values.pick(data)] for name in ("nn.max_pool2d", "image.resize2d") if values.chance(0.3)
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = eqsat.optimize(
            program, layouts=layouts, cost_model="traffic", input_ranges=promises(program, values)
        )
    assert_same_but_for_rounding(program, result.program, values)
    for node in result.program.function().nodes:
        if (
            node.op.name in layouts
            and node.attrs[next(iter(node.op.layout_attributes))] != layouts[node.op.name][0]
        ):
            assert any(node.op.name in warning for warning in result.report.warnings)


def as_onnx(program, inputs, folder):
    """None if ONNX lacks an operator or ONNX Runtime a kernel, or it divides by 0 or convolves to nothing."""
    try:
        eqsat.save(program, folder / "model.onnx")
        model = eqsat.load(folder / "model.onnx")
        Session(folder / "model.onnx", optimized=False, threads=1).run(inputs)
    except eqsat.EqsatError as error:
        if re.search("cannot express|NOT_IMPLEMENTED|by zero|Numpy.type|dimension is <= 0", str(error)):
            return None
        raise
    return model


def test_onnx_models(seed, tmp_path):
    """Under the onnxruntime model, with ONNX Runtime as the judge."""
    program, values = random_network(seed)
    inputs = feed(program, values, 0.0, extreme=False)
    model = as_onnx(program, inputs, tmp_path)
    result = eqsat.optimize(model, input_ranges=promises(program, values))
    onnx.checker.check_model(result.to_onnx(), full_check=True)
    assert result.report.after.cost <= result.report.before.cost * (1 + 1e-9)
    assert (
        compare_programs(model, result.program, inputs=inputs, most_trials=8, rewritten=True).differences
        == ()
    )


@pytest.mark.parametrize("backend", ["tvm", "onnxruntime"])
def test_back_ends_agree(seed, backend, tmp_path):
    pytest.importorskip(backend)
    for attempt in itertools.count():
        program, values = random_program(seed + attempt * 10**6)
        inputs = feed(program, values, 0.0, extreme=False)
        if runnable := program if backend == "tvm" else as_onnx(program, inputs, tmp_path):
            break
    runnable = eqsat.optimize(runnable, exact=True).program
    got, wanted = eqsat.compile(runnable, backend)(inputs), eqsat.run(program, inputs)
    assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in wanted]
    # ONNX Runtime's integer sums and products saturate.
    totals = (n for n in program.function().nodes if n.op in (ops.sum_, ops.prod, ops.mean))
    saturates = backend == "onnxruntime" and any(dtypes.is_integer(n.dtype) for n in totals)
    if is_well_conditioned(program, inputs) and not saturates:
        for have, want in zip(got, wanted, strict=True):
            scale = np.abs(want.astype(float)).max(initial=1)
            slack = (
                scale * (0.05 if want.dtype.itemsize == 2 else 1e-3)
                if dtypes.is_float(want.dtype.name)
                else 0
            )
            assert differences([have], [want], slack=slack) == []


def is_well_conditioned(program, inputs):
    """Whether every float is modest, and none decides anything: runtimes round differently, and may cast any way."""
    function = program.function()
    tensors = [node for node in function.nodes if isinstance(node.type, TensorType)]
    floats = [node for node in tensors if dtypes.is_float(node.dtype)]
    steps = (
        ops.floor,
        ops.ceil,
        ops.trunc,
        ops.round_,
        ops.sign,
        ops.left_shift,
        ops.right_shift,
        *AMPLIFIERS,
    )
    for node in tensors:
        reads_floats = any(x in floats and x.op.kind is not Kind.FREE for x in node.operands)
        if node.op in steps and (node in floats or node.op in AMPLIFIERS or "shift" in node.op.name):
            return False
        if node not in floats and (reads_floats or (node.op is ops.cast and node.operands[0] in floats)):
            return False
    used = eqsat.Program((type(function)("main", function.params, ops.tuple_(floats)),))
    return all(np.all(np.abs(x.astype(float)) < 1e4) for x in eqsat.run(used, inputs))
