"""Relay text as TVM prints it and as a person types it."""

from __future__ import annotations

import base64
import json
import struct
from typing import Any

import numpy as np
import pytest
from relay_samples import ATTRIBUTE_NODES, FUNCTIONS, FUSED, PRINTED, TYPED, UNKNOWN

import eqsat
from lowering.errors import ParseError

HEAD = "def @main(%x: Tensor[(2, 3), float32]) {\n"
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def value_of(body: str) -> list[Any]:
    return eqsat.run(eqsat.parse(f"{HEAD}{body}\n}}"), {"x": X})


def operator_names(program: eqsat.Program) -> list[str]:
    return [node.op.name for node in program.function().operators]


def test_printed_text() -> None:
    program = eqsat.parse(PRINTED)
    assert operator_names(program) == [
        "nn.conv2d",
        "right_shift",
        "clip",
        "nn.max_pool2d",
        "cast",
        "multiply",
    ]
    inputs = {"x": np.full((1, 2, 6, 6), 8, np.int8), "w": np.ones((4, 2, 3, 3), np.int8)}
    (result,) = eqsat.run(program, inputs)
    np.testing.assert_array_equal(result, np.full((1, 4, 3, 3), 9 / 16, np.float32), strict=True)


@pytest.mark.parametrize("batch", [1, 5])
def test_typed_text_with_a_symbolic_batch(batch: int) -> None:
    row = np.arange(4 * batch, dtype=np.float32).reshape(batch, 4)
    total, positive = eqsat.run(eqsat.parse(TYPED), {"row": row, "gain": 0.5})
    mixed = -row[:, :2] * 0.5 + (row[:, 2:] - 1) / 2
    np.testing.assert_array_equal(total, (mixed + row[:, :2]).sum(axis=1)[None, :, None])
    np.testing.assert_array_equal(positive, mixed > 0)


def test_global_and_local_functions() -> None:
    program = eqsat.parse(FUNCTIONS)
    assert [function.name for function in program.functions] == ["twice", "main"]
    (result,) = eqsat.run(program, {"pair": (X.astype(np.float16), np.array([2, 0, 1]))})
    np.testing.assert_array_equal(result, np.pad((2 * X * X)[:, [2, 0, 1]].T, [[0, 1], [1, 0]]))


def test_primitive_functions_become_kernels() -> None:
    kernels = eqsat.parse(FUSED).function().kernels
    assert [[node.op.name for node in kernel] for kernel in kernels] == [["cast", "reshape"], ["nn.softmax"]]


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("%x - 1f - 2f * %x / 4f", X - 1 - X / 2),
        ("let %a = %x; let %a = %a + %a; %a", 2 * X),
        ("%a = %x; %f = fn (%v) { %v + %a }; %a = %x * 9f; %f(%x)", 2 * X),
        ("%t = ((%x, -%x), %x); %t.0.1", -X),
        ("(%x, -%x).1", -X),
        ("(%x,).0", X),
        ("%a.b = -%x; %a.b", -X),
        ("(let %a = -%x; %a) * { %b = 2f; %b };", -2 * X),
        ("fn (%v, Primitive=1) { -%v }(%x)", -X),
        ("transpose(%x, axes=(1, 0),) /* a comment */ // and another", X.T),
    ],
)
def test_expressions(body: str, wanted: Any) -> None:
    np.testing.assert_array_equal(value_of(body), [wanted])


@pytest.mark.parametrize(
    ("literal", "wanted"),
    [
        ("8", np.int32(8)),
        ("-2147483648", np.int32(-(2**31))),
        ("9223372036854775807i64", np.int64(2**63 - 1)),
        ("255u8", np.uint8(255)),
        ("1e-05f", np.float32(1e-5)),
        ("0.5", np.float32(0.5)),
        ("100f16", np.float16(100)),
        ("4f64", np.float64(4)),
        ("-0f", np.float32(-0.0)),
        ("-inff", np.float32("-inf")),
        ("-3.40282e+38f", np.float32(-3.40282e38)),
        ("True", np.True_),
    ],
)
def test_literals(literal: str, wanted: Any) -> None:
    (value,) = value_of(literal)
    assert (value.dtype, value.tobytes()) == (wanted.dtype, wanted.tobytes())


def test_each_question_mark_is_a_size_of_its_own_and_a_name_is_one_size() -> None:
    text = "def @main(%a: Tensor[(?, n), int8], %b: Tensor[(?, {n|n>=0}), int8]) { (%a, %b) }"
    a, b = eqsat.parse(text).function().params
    assert a.shape[0] != b.shape[0]
    assert a.shape[1] == b.shape[1]


def with_blob(blob: bytes) -> str:
    nodes = [
        {"type_key": ""},
        {"type_key": "Map", "keys": ["relay.Constant"], "data": [2]},
        {"type_key": "Array", "data": [3]},
        {"type_key": "relay.Constant", "attrs": {"data": "0"}},
    ]
    document = {"root": 1, "nodes": nodes, "b64ndarrays": [base64.b64encode(blob).decode()]}
    return f"def @main() {{ meta[relay.Constant][0] }}\n#[metadata]\n{json.dumps(document, indent=2)}"


def int16_blob(rows: int) -> bytes:
    return struct.pack("<QQiiiBBHqqq4h", 0xDD5E40F096B4A13F, 0, 1, 0, 2, 0, 16, 1, rows, 2, 8, 1, -2, 3, 400)


def test_a_constant_in_the_metadata() -> None:
    (value,) = eqsat.run(eqsat.parse(with_blob(int16_blob(2))))
    np.testing.assert_array_equal(value, np.array([[1, -2], [3, 400]], np.int16), strict=True)


@pytest.mark.parametrize("blob", [int16_blob(2)[:-1], int16_blob(2**50), int16_blob(-1), b"", bytes(64)])
def test_a_damaged_constant(blob: bytes) -> None:
    with pytest.raises(ParseError, match=r"1:15: meta\[relay.Constant\]\[0\] is missing .* or damaged"):
        eqsat.parse(with_blob(blob))


def test_unknown_operators_take_their_type_from_the_comment() -> None:
    transposed, window, peaks, _ = eqsat.parse(UNKNOWN).function().operators
    assert transposed.attrs["axes"] == (1, 0)
    assert (window.attrs["name"], str(window.type)) == ("signal.window", "float32[3, 2]")
    assert str(peaks[1].type) == "int32[]"


def test_metadata_arrays_that_share_items_are_not_unfolded() -> None:
    chain = [{"type_key": "Array", "data": [place + 1] * 2} for place in range(9, 60)]
    attrs = {"type_key": "relay.attrs.TransposeAttrs", "attrs": {"axes": "9"}}
    document = {"root": 1, "nodes": [*ATTRIBUTE_NODES[:8], attrs, *chain, ATTRIBUTE_NODES[5]]}
    with pytest.raises(ParseError, match="damaged"):
        eqsat.parse(UNKNOWN.partition("#[metadata]")[0] + "#[metadata]" + json.dumps(document))


@pytest.mark.parametrize(
    ("body", "column", "cause"),
    [
        ("nn.rleu(%x)", 1, "unknown operator 'nn.rleu'; did you mean 'nn.relu'?"),
        ("relu(%x)", 1, "did you mean 'nn.relu'?"),
        ("Cast(%x)", 1, "did you mean 'cast'?"),
        ("vendor.quux(%x)", 1, "put /* ty=TYPE */ after the call"),
        ("%total = %x; exp(%totl)", 18, "%totl is not defined; did you mean '%total'?"),
        ("exp(x)", 5, "a value's name starts with %"),
        ("sum(%x, axes=[0])", 1, "no attribute 'axes'; did you mean 'axis'?"),
        ("sum(%x, axis=0, axis=1)", 17, "axis is given twice"),
        ('cast(%x, dtype="flaot16")', 1, "did you mean 'float16'?"),
        ("cast(%x, dtype='int8')", 16, "straight double quotes"),
        ('cast(%x, dtype="int8)', 16, "this string is never closed"),
        ("\t%x + 1", 5, "add(float32[2, 3], int32[])"),
        ("%x + transpose(%x)", 4, "do not broadcast"),
        ("let %a: int8 = %x; %a", 5, "%a is declared as int8[], but is float32[2, 3]"),
        ("%a = exp(%x) %a", 14, "expected ';', found '%a'"),
        ("(%x, %x).2", 1, "there is no field 2"),
        ("300i8", 1, "int8 cannot hold 300"),
        ("1.5i32", 1, "is not a valid literal"),
        ("%x /* note", 4, "this comment is never closed"),
        ("%x $", 4, "unexpected character '$'"),
        ("if (True) { %x } else { %x }", 1, "control flow (if) is not supported"),
        ("%r = ref(%x); %r", 6, "a reference is not supported"),
        ("fn (%v) { %v }", 1, "a function can only be called"),
        ("%f = fn (%v) { %v }; %f(%x, %x)", 22, "%f takes 1 arguments, not 2"),
        ("@main(%x)", 1, "recursion is not supported"),
        ("@mian(%x)", 1, "did you mean 'main'?"),
        ("meta[relay.Constant][0]", 1, "needs a #[metadata] section"),
    ],
)
def test_errors_in_a_body(body: str, column: int, cause: str) -> None:
    with pytest.raises(ParseError) as raised:
        eqsat.parse(f"{HEAD}{body}\n}}")
    assert str(raised.value).startswith(f"<text>:2:{column}: ")
    assert cause in raised.value.cause


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "1:1: expected a function"),
        ("def @main(%x) { %x }", "1:11: %x needs a type"),
        ("def @main(%x: Tensor[(2), flot32]) { %x }", "1:27: unknown type 'flot32'; did you mean 'float32'"),
        ("def @main(%x: Tensor[(-1), int8]) { %x }", "1:23: expected a dimension"),
        ("def @main(%x: int8, %x: int8) { %x }", "1:21: there are two parameters named %x"),
        ('def @main(%"\\q": int8) { 1 }', "1:11: this string has an invalid escape"),
        ("def @main() -> int8 {\r\n1\r\n}", "3:1: the result is declared as int8"),
        ("def @main() {\n1", "1:13: this '{' is never closed"),
        ("def @f() { 1 }\ndef @f() { 2 }", "2:5: @f is defined twice"),
        ("type List { Nil }", "1:1: a type definition is not supported"),
        ('def @main() { 1 }\n#[metadata]\n{"root": }', "3:10: the metadata is not valid JSON"),
    ],
)
def test_errors_in_a_module(text: str, message: str) -> None:
    with pytest.raises(ParseError, match=f"^<text>:{message}"):
        eqsat.parse(text)


def _call(call):
    return eqsat.parse(f"def @main(%x: Tensor[(2, 3), float32]) {{ {call} }}")


@pytest.mark.parametrize(
    ("by_position", "by_name"),
    [
        ('cast(%x, "int8")', 'cast(%x, dtype="int8")'),
        ("cast(%x, int8)", 'cast(%x, dtype="int8")'),
        ("clip(%x, -1f, 255)", "clip(%x, a_min=-1f, a_max=255f)"),
        ("clip(%x, 0f, a_max=6f)", "clip(%x, a_min=0f, a_max=6f)"),
        ("reshape(%x, (-1, 2))", "reshape(%x, newshape=[-1, 2])"),
        ("sum(%x, [1], True)", "sum(%x, axis=[1], keepdims=True)"),
        ("concatenate((%x, %x), 1)", "concatenate((%x, %x), axis=1)"),
        ("take(%x, 0, 1)", "take(%x, 0, axis=1)"),
        ('zeros([2], "int8")', 'zeros(shape=[2], dtype="int8")'),
    ],
)
def test_attributes_by_position(by_position, by_name):
    assert _call(by_position) == _call(by_name)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("clip(%x, 0f, 1f, 2f)", "1:59: this attribute is more than clip has"),
        ("clip(%x, a_min=0f, 1f)", "follows a named one"),
        ("clip(%x, 0f, a_min=1f)", "a_min is given twice"),
        ("clip(%x, %x, 1f)", "a_min is missing"),
    ],
)
def test_misplaced_attributes(call, cause):
    with pytest.raises(eqsat.EqsatError, match=cause):
        _call(call)
