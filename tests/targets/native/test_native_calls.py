"""What the compiled callable promises about arrays, memory, threads and errors."""

from __future__ import annotations

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from native_checks import assert_same, check, one_kernel, random_inputs

from eqsat.targets.native.compiler import compile_program
from eqsat.targets.native.plan import Plan, make_plan
from eqsat.targets.reference.evaluator import run
from lowering import ops
from lowering.errors import EqsatError
from lowering.ir.expr import VAR, const, var
from lowering.ir.program import Program, as_program, function_of
from lowering.ir.types import TupleType

X = var("x", (100, 100))
CHAIN = as_program(ops.transpose(X + 1) * 2 - X)


def plan_of(program: Program) -> Plan:
    function = program.function()
    return make_plan(program, function, [param.type for param in function.params], 1)


def test_any_array_is_accepted_and_left_as_it_was() -> None:
    data = random_inputs(CHAIN)["x"]
    misaligned = np.frombuffer(b"\0" + data.tobytes(), np.float32, offset=1).reshape(data.shape)
    shifted = np.append(np.float32(0), data)[1:].reshape(data.shape)
    strided = np.repeat(data, 2, 1)[:, ::2]
    compiled, expected = compile_program(CHAIN), run(CHAIN, {"x": data})
    for array in (misaligned, shifted, strided, np.asfortranarray(data), data.astype(">f4"), data.tolist()):
        assert_same(compiled({"x": array}), expected)
        np.testing.assert_array_equal(array, data)


def test_held_results_survive_later_calls() -> None:
    compiled = compile_program(as_program(-X))
    rows = [compiled({"x": np.full((100, 100), i, np.float32)})[0][3] for i in range(5)]
    assert [row[0] for row in rows] == [0, -1, -2, -3, -4]


def test_released_results_are_used_again() -> None:
    compiled, inputs = compile_program(as_program(-X)), random_inputs(CHAIN)
    first = compiled(inputs)[0].ctypes.data
    others = [np.empty(X.shape, np.float32) for _ in range(4)]  # would take the memory, had it been freed
    assert compiled(inputs)[0].ctypes.data == first not in [array.ctypes.data for array in others]


def test_results_share_no_memory() -> None:
    negated = -X
    program = as_program([X, negated, negated, ops.reshape(negated, -1), const([1.0, 2.0]), ops.copy(X)])
    inputs = random_inputs(program)
    results = compile_program(program)(inputs)
    assert_same(results, run(program, inputs))
    arrays = [*results, inputs["x"]]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    assert all(result.flags.writeable for result in results)


def test_calls_from_several_threads() -> None:
    compiled = compile_program(CHAIN)
    inputs = [{"x": np.full((100, 100), i, np.float32).T} for i in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert [np.unique(result).item() for (result,) in pool.map(compiled, inputs)] == list(range(2, 202))


def test_symbolic_dimensions() -> None:
    data = var("x", ("n", "m"))
    program = one_kernel(ops.sum_(ops.concatenate([data, data * var("y", "m")]), 1))
    compiled = compile_program(program)
    for n, m in [(3, 20), (1, 1), (0, 4), (2, 0), (3, 20)]:
        inputs = random_inputs(program, n=n, m=m)
        assert_same(compiled(inputs), run(program, inputs), 4)


def test_sizes_that_do_not_fit_are_an_error() -> None:
    program = as_program(var("x", "n") + var("y", "m"))
    with pytest.raises(EqsatError, match="do not broadcast"):
        compile_program(program)(random_inputs(program, n=2, m=3))


def test_calls_and_tuple_parameters() -> None:
    pair = VAR("pair", TupleType((X.type, X.type)))
    difference = function_of(pair[0] - pair[1], "difference")
    once = ops.call([ops.tuple_([X, -X])], "difference", X.type)
    program = Program((function_of(ops.call([ops.tuple_([once, X])], "difference", X.type)), difference))
    check(program)
    data = random_inputs(program)["x"]
    assert_same(compile_program(program, "difference")({"pair": (data, data)}), [np.zeros_like(data)])


def test_reshapes_and_barriers_launch_nothing() -> None:
    program = as_program(-ops.stop_fusion(ops.expand_dims(ops.reshape(X + 1, -1), 0)))
    assert len(plan_of(program).launches) == 2
    check(program)


def test_identical_kernels_are_compiled_once() -> None:
    first, second = plan_of(as_program(X * np.ones(100, np.float32) * np.zeros(100, np.float32))).launches
    assert first.kernel is second.kernel


def test_shared_kernel_packs_each_weight_apart() -> None:
    weights = np.random.default_rng(0).normal(size=(2, 100, 100)).astype(np.float32)
    check(ops.dense(ops.dense(X, weights[0]), weights[1]), ulps=16, scaled=True)


def test_fused_kernel_stores_nothing() -> None:
    (launch,) = plan_of(one_kernel(CHAIN.function().result)).launches
    assert not launch.kernel.working


def test_index_out_of_range() -> None:
    compiled = compile_program(as_program(ops.take(const([5.0, 6.0]), var("i", 1, "int64"), mode="fast")))
    with pytest.raises(EqsatError, match="out of bounds"):
        compiled({"i": [1 << 40]})
    assert compiled({"i": [-1]})[0].tolist() == [6.0]


def test_operators_that_cannot_be_compiled_are_named() -> None:
    with pytest.raises(EqsatError, match="cannot compile mystery"):
        compile_program(as_program(ops.opaque([X], "mystery", X.type)))
    with pytest.raises(EqsatError, match="no kernel for newcomer"):
        compile_program(as_program(replace(ops.negative, name="newcomer")(var("x", "n"))))


def test_bad_thread_count() -> None:
    with pytest.raises(EqsatError, match="threads must be"):
        compile_program(CHAIN, threads=0)


def test_without_tvm_the_error_says_what_to_install(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setitem(sys.modules, "tvm", None)
    with pytest.raises(EqsatError, match=r"pip install 'eqsat\[tvm\]'"):
        compile_program(CHAIN)


def test_tvm_is_imported_late_and_leaves_the_exception_hook() -> None:
    script = """
import sys, eqsat, eqsat.relax
from eqsat.targets.native.compiler import compile_program
assert "tvm" not in sys.modules
hook = sys.excepthook
compile_program(eqsat.optimize(-eqsat.var("x", 3)).program)
print(sys.excepthook is hook)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "True\n"
