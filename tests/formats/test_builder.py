"""The Python builder: what it makes, and that a mistake is an error at the call that makes it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pytest

import eqsat
from eqsat import ops

x = eqsat.var("x", (2, 3))
byte = eqsat.var("byte", (2, 3), "uint8")


@pytest.mark.parametrize(
    "formula",
    [
        lambda v: 1 - v * 2 + -v,
        lambda v: 6 / (abs(v) + 1) ** 2,
        lambda v: v // 2 + v % 2,
        lambda v: np.array([1, 2, 3], np.float32) * v,
        lambda v: v >= 1,
        lambda v: v < 0,
        lambda v: v @ v.T,
        lambda v: v @ v[0] + v[:, 0] @ v[:, :2],
        lambda v: np.ones(2, np.float32) @ v @ v[1],
        lambda v: (v > 0) & ~(v > 1) | (True ^ (v < -1)),
        lambda v: ~v.astype("int8") & 6 | 1,
        lambda v: v.reshape(3, -1).T.reshape((1, 6)),
        lambda v: v.sum(0) * v.mean() - v.max(axis=-1, keepdims=True) + v.min((0, 1)) + v.sum(()),
        lambda v: sum(row * row for row in v),
    ],
)
def test_arithmetic_means_what_it_means_in_numpy(formula: Callable[[Any], Any]) -> None:
    values = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(eqsat.run(formula(x), {"x": values})[0], formula(values), strict=True)


INDICES = (
    0,
    -1,
    None,
    ...,
    slice(None),
    slice(1, None),
    slice(None, None, -2),
    slice(-2, 9),
    slice(2, 1),
    [1, -2],
)


@pytest.mark.parametrize("shape", [(2, 3, 4), ("a", "b", "c")])
def test_indexing_means_what_it_means_in_numpy(shape: tuple[Any, ...]) -> None:
    values, cube = np.arange(24, dtype=np.float32).reshape(2, 3, 4), eqsat.var("x", shape)
    keys = [k for k in itertools.product(INDICES, repeat=3) if k.count(...) < 2 and k.count([1, -2]) < 2]
    keys += [(slice(None), 0, None, [[1], [0]]), (None, 1, ..., [0, 1])]
    for key, result in zip(keys, eqsat.run([cube[key] for key in keys], {"x": values}), strict=True):
        np.testing.assert_array_equal(result, values[key], strict=True, err_msg=str(key))


def test_einsum_takes_its_equation_first() -> None:
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    (result,) = eqsat.run(ops.einsum("ij,kj->ik", x, x), {"x": values})
    np.testing.assert_array_equal(result, values @ values.T, strict=True)


def test_a_reshape_takes_symbolic_sizes() -> None:
    rows = eqsat.var("rows", ("batch", 2, 3))
    assert rows.reshape("batch", -1).shape == rows.reshape(rows.shape[0], 6).shape == (rows.shape[0], 6)


def test_a_python_number_takes_the_dtype_of_the_other_operand() -> None:
    (result,) = eqsat.run((byte + 200) >> 1, {"byte": np.full((2, 3), 100, np.uint8)})
    np.testing.assert_array_equal(result, np.full((2, 3), 22, np.uint8), strict=True)


def test_attributes_go_by_position_or_by_name() -> None:
    assert ops.clip(x, 0, 6).attrs == ops.clip(x, a_max=6.0, a_min=0.0).attrs


def test_symbols_flow_through_types() -> None:
    rows = eqsat.var("rows", ("batch", 3))
    assert str(ops.concatenate([rows, rows, x], axis=0).type) == "float32[2*batch + 2, 3]"


def test_a_tuple_unpacks() -> None:
    assert [part.shape for part in ops.split(x, [1], axis=1)] == [(2, 1), (2, 2)]


def test_a_constant_does_not_follow_later_changes_to_its_array() -> None:
    array = np.ones(2, np.float32)
    constant = eqsat.const(array)
    array[:] = 5
    assert eqsat.run(constant)[0].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: x + byte, "add(float32[2, 3], uint8[2, 3])"),
        (lambda: x + eqsat.var("y", 4), "do not broadcast"),
        (lambda: byte + 300, "uint8 cannot hold 300"),
        (lambda: byte * 0.5, "uint8 cannot hold 0.5"),
        (lambda: x + 10**400, "not numeric"),
        (lambda: x + "one", "not numeric"),
        (lambda: x[2], "the index 2 is out of range"),
        (lambda: x[[0, 2]], "out of range"),
        (lambda: x[0, 0, 0], "too many indices"),
        (lambda: x[x > 0], "use ops.where"),
        (lambda: x[[0], [0]], "only one array"),
        (lambda: x[0.5:], "bounds must be integers"),
        (lambda: x["a"], "not an index"),
        (lambda: x.reshape(4, -1), "the number of elements differs"),
        (lambda: x.reshape(-2, 3), "cannot reshape"),
        (lambda: x @ x, "the inner dimensions differ"),
        (lambda: list(eqsat.var("y", ("n",))), "no fixed size"),
        (lambda: bool(x > 0), "no truth value"),
        (lambda: ops.add(x), "takes 2 operands, not 1"),
        (lambda: ops.exp(x, x), "exp takes 1 operands"),
        (lambda: ops.concatenate(x, x), "as one list"),
        (lambda: ops.cast(x), "dtype is missing"),
        (lambda: ops.cast(x, "flaot32"), "did you mean 'float32'?"),
        (lambda: ops.cast(x, "int8", dtype="int8"), "dtype twice"),
        (lambda: ops.sum(x, axes=0), "did you mean 'axis'?"),
        (lambda: ops.sum(x, axis="rows"), "axis must be a list of integers"),
        (lambda: ops.sum(x, axis=2), "sum(float32[2, 3])"),
        (lambda: ops.reshape(x, [4, 2]), "reshape(float32[2, 3])"),
        (lambda: ops.dense(x, eqsat.var("w", (4, 5))), "nn.dense(float32[2, 3], float32[4, 5])"),
        (lambda: eqsat.var("", 2), "not empty"),
        (lambda: eqsat.var("y", (-1, 2)), "a dimension is"),
        (lambda: eqsat.var("y", (2.5,)), "a dimension is"),
        (lambda: eqsat.var("y", (2**40, 2**40)), "limit"),
        (lambda: eqsat.const([[1], [1, 2]]), "rectangular"),
        (lambda: eqsat.const(1e39), "float32 cannot hold"),
    ],
)
def test_a_type_error_is_raised_at_the_call(mistake: Callable[[], object], cause: str) -> None:
    with pytest.raises(eqsat.EqsatError, match=re.escape(cause)) as raised:
        mistake()
    assert isinstance(raised.value, TypeError)


def test_a_misspelt_operator() -> None:
    with pytest.raises(AttributeError, match="did you mean 'transpose'"):
        ops.tranpose(x)


def test_inputs_of_one_name_are_one_input() -> None:
    assert eqsat.run(eqsat.var("a", ()) + eqsat.var("a", ()), {"a": 2}) == [4]
    with pytest.raises(eqsat.EqsatError, match="two inputs are named 'x'"):
        eqsat.run(x + eqsat.var("x", 3))


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({}, "no value was given for 'a'"),
        ({"A": [1], "b": [1]}, "no input 'A'; did you mean 'a'?"),
        ({"a": np.ones(1), "b": [1]}, "must be int8[n], not float64[1]"),
        ({"a": [1], "b": [1, 2]}, "with n = 1"),
        ({"a": [300], "b": [1]}, "must be int8[n]"),
        ({"a": ["1"], "b": [1]}, "not an array of int8"),
    ],
)
def test_inputs_that_do_not_fit(inputs: dict[str, Any], cause: str) -> None:
    with pytest.raises(eqsat.EqsatError, match=re.escape(cause)):
        eqsat.run(eqsat.var("a", "n", "int8") + eqsat.var("b", "n", "int8"), inputs)
