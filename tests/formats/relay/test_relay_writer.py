"""Saving and loading gives the same program."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from relay_samples import ATTRIBUTE_NODES, FUSED, SAMPLES, UNKNOWN, without_kernels
from tvm_syntax import tvm_complaints

import eqsat
from eqsat import ops
from lowering.formats.relay import write_relay
from lowering.ir import dtypes
from lowering.ir.program import as_program

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def reread(value: object, *, fused: bool = False) -> eqsat.Program:
    """Every text also goes through the checks of TVM's tokenizer."""
    text = write_relay(as_program(value), fused=fused)
    assert tvm_complaints(text) == []
    return eqsat.parse(text)


def test_the_plain_form() -> None:
    wide = ops.cast(eqsat.var("x", ("n", 2), "uint8"), "float32")
    assert write_relay(as_program(ops.sum(wide * 0.1, axis=1))).splitlines() == [
        '#[version = "0.0.5"]',
        "def @main(%x: Tensor[(? /* name=n */, 2), uint8]) -> Tensor[(? /* name=n */), float32] {",
        '  %0 = cast(%x, dtype="float32") /* ty=Tensor[(n, 2), float32] */;',
        "  %1 = multiply(%0, 0.1f /* ty=float32 */) /* ty=Tensor[(n, 2), float32] */;",
        "  sum(%1, axis=[1]) /* ty=Tensor[(n), float32] */",
        "}",
    ]


@pytest.mark.parametrize("name", SAMPLES)
def test_save_then_load(name: str, tmp_path: Path) -> None:
    program = eqsat.parse(SAMPLES[name])
    eqsat.save(program, tmp_path / "saved.relay")
    assert eqsat.load(tmp_path / "saved.relay") == without_kernels(program)


@pytest.mark.parametrize("name", SAMPLES)
def test_an_optimized_program_keeps_its_kernels_when_fused(name: str) -> None:
    program = eqsat.optimize(eqsat.parse(SAMPLES[name])).program
    assert reread(program, fused=True) == program
    assert reread(program) == without_kernels(program)


def test_programs_that_differ_are_not_equal() -> None:
    assert eqsat.parse(FUSED) != without_kernels(eqsat.parse(FUSED))
    assert eqsat.parse("fn () { 0f }") != eqsat.parse("fn () { -0f }")
    assert eqsat.parse("fn (%x: Tensor[(?), int8]) { %x }") != eqsat.parse(
        "fn (%x: Tensor[(n), int8]) { %x }"
    )


def test_sizes_without_names_survive() -> None:
    total = eqsat.var("a", (None, 2)) + eqsat.var("b", (None, 2))
    assert reread(total) == as_program(total)


def test_a_duplicated_cast_stays_duplicated() -> None:
    wide = ops.cast(eqsat.var("x", (64, 64), "int8"), "float32")
    program = eqsat.optimize([ops.sum(wide, axis=0), ops.sum(wide, axis=1)], cost_model="traffic").program
    assert [str(reread(program, fused=fused)).count("cast(") for fused in (False, True)] == [2, 2]


@pytest.mark.parametrize("dtype", dtypes.DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 1)])
def test_constants_of_every_dtype(dtype: str, shape: tuple[int, ...]) -> None:
    array = np.resize(np.array(dtypes.limits(dtype), dtypes.numpy_dtype(dtype)), shape)
    (value,) = eqsat.run(reread(eqsat.const(array)))
    assert (value.dtype, value.shape, value.tobytes()) == (array.dtype, shape, array.tobytes())


@seeded
@given(st.sampled_from(["float16", "float32", "float64"]), st.binary(min_size=8, max_size=8))
@example("float32", np.uint64(0x15AE43FD).tobytes())  # its shortest digits, read through float64, round up
@example("float32", np.float32([np.finfo("float32").min, 0]).tobytes())
@example("float64", np.float64(2.0**63 + 2048).tobytes())
def test_a_float_literal_keeps_every_bit(dtype: str, bits: bytes) -> None:
    scalar = np.frombuffer(bits, dtype)[0]
    assert eqsat.run(reread(eqsat.const(scalar)))[0].tobytes() == scalar.tobytes()


@seeded
@given(st.floats(allow_nan=False))
@example(2.0**63)
@example(2**63 - 1)
@example(2**64 - 1)
@example(-(2**63))
@example(-1e300)
@example(5e-324)
@example(-2.2e-308)
def test_a_number_in_an_attribute_keeps_every_bit(bound: float) -> None:
    clipped = ops.clip(eqsat.var("x", 1, "float64"), bound, float("inf"))
    assert repr(reread(clipped).function().result.attrs["a_min"]) == repr(clipped.attrs["a_min"])


@seeded
@given(st.text(st.characters(), min_size=1).filter(lambda name: not name.startswith("?")))
@example('"); evil(%x); ("')
@example("*/ */")
@example("a span=b")
@example("\n#[metadata]\n")
@example("\r\ud800")
@example("e\u0301")
@example("Any")
@example("inff")
@example("inffo")
@example("type")
@example("a/*b")
@example("input.1")
@example("0")
def test_any_name_stays_a_name(name: str) -> None:
    program = as_program({name: ops.exp(-eqsat.var(name, (name, 2)))})
    assert reread(program) == program


def test_a_hostile_size_in_the_type_of_an_unknown_operator() -> None:
    program = eqsat.parse('fn (%x: int8) { grow(%x) /* ty=Tensor[("a span=*\\/"), int8] span=f:1:2 */ }')
    assert str(reread(program).function().result.type) == "int8[a span=*/]"


def test_a_field_is_not_taken_for_an_input_of_that_name() -> None:
    program = eqsat.parse('fn (%t: (int8, int8), %"t.0": int8) { (%t).0 - %"t.0" }')
    assert eqsat.run(reread(program), {"t": (5, 0), "t.0": 1}) == [4]


def test_an_unknown_operator_keeps_its_attributes_and_their_metadata() -> None:
    text = write_relay(eqsat.optimize(eqsat.parse(UNKNOWN)).program)
    code, _, metadata = text.partition("#[metadata]")
    assert 'count=2, order=["a", "b"])' in code
    assert "meta[relay.attrs.WindowAttrs][0])" in code
    nodes = json.loads(metadata)["nodes"]
    entries = dict(zip(nodes[1]["keys"], nodes[1]["data"], strict=True))
    window = nodes[nodes[entries["relay.attrs.WindowAttrs"]]["data"][0]]
    assert window == ATTRIBUTE_NODES[3]
    assert [nodes[i] for i in nodes[int(window["attrs"]["size"])]["data"]] == ATTRIBUTE_NODES[5:7]
