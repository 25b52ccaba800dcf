"""`relax_pass` inside a TVM pipeline."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from relax_checks import operator_names, relax, run_module, tvm

from eqsat.relax import relax_pass
from lowering.formats.relax.library import import_tvm

R = relax.op
RNG = np.random.default_rng(0)


def module_of(body: Callable[..., Any], *types: tuple[Any, str]) -> Any:
    builder = relax.BlockBuilder()
    params = [relax.Var("x", relax.TensorType(*type)) for type in types]
    with builder.function("main", params):
        with builder.dataflow():
            result = builder.emit_output(body(builder, *params))
        builder.emit_func_output(result)
    return builder.get()


def all_operators(module: Any) -> list[str]:
    functions = [f for _, f in module.functions_items() if isinstance(f, relax.Function)]
    return [name for function in functions for name in operator_names(function)]


def normal(*shape: int) -> Any:
    return RNG.normal(size=shape).astype(np.float32)


def assert_agree(before: Any, after: Any, *calls: list[Any]) -> None:
    for expected, actual in zip(run_module(before, *calls), run_module(after, *calls), strict=True):
        for e, a in zip(expected, actual, strict=True):
            np.testing.assert_allclose(a, e, rtol=1e-4, atol=1e-5, strict=True)


def test_clip_goes_and_symbolic_shape_stays() -> None:
    n = tvm.tirx.Var("n", "int64")
    before = module_of(lambda b, x: R.clip(R.permute_dims(R.astype(x, "float32")), 0, 255), ([n, 8], "uint8"))
    optimize = relax_pass()
    optimize(before)
    after = tvm.transform.Sequential([optimize])(before)
    assert sorted(all_operators(after)) == ["relax.astype", "relax.permute_dims"]
    (report,) = optimize.reports
    assert "drop_clip_within_range" in [use.name for use in report.rules]
    assert after["main"].ret_ty.shape.values[1].same_as(n)
    assert_agree(before, after, *([RNG.integers(0, 256, (rows, 8), np.uint8)] for rows in (1, 5)))


def test_upcast_is_copied_into_each_kernel() -> None:
    def body(builder: Any, x: Any) -> Any:
        wide = builder.emit(R.astype(x, "float32"))
        return relax.Tuple([R.negative(wide), R.add(wide, relax.const(2.0))])

    after = relax_pass()(module_of(body, ([1 << 22], "int8")))
    kernels = [f for _, f in after.functions_items() if "Primitive" in f.attrs]
    assert [operator_names(kernel).count("relax.astype") for kernel in kernels] == [1, 1]


def test_unknown_operators_and_casts_of_shape_are_left_alone() -> None:
    m = tvm.tirx.Var("m", "int64")

    def body(builder: Any, x: Any) -> Any:
        rounded = builder.emit(R.round(R.cumsum(R.nn.relu(R.nn.relu(x)), axis=0)))
        distinct = builder.match_cast(R.unique(rounded), relax.TensorType([m], "float32"))
        return relax.Tuple([R.exp(R.negative(distinct)), rounded, x])

    before = module_of(body, ([20], "float32"))
    after = relax_pass()(before)
    assert {"relax.cumsum", "relax.round", "relax.unique"} <= set(operator_names(after["main"]))
    assert all_operators(after).count("relax.nn.relu") == 1
    assert_agree(before, after, [normal(20)])


def test_operators_that_are_read_as_several() -> None:
    def body(builder: Any, x: Any, gamma: Any, vector: Any) -> Any:
        normed = R.nn.layer_norm(R.nn.silu(x), gamma, gamma, [-2, -1])
        return relax.Tuple([R.std(R.nn.gelu(normed), [1]), R.matmul(R.square(x), vector), R.argmax(x, 1)])

    before = module_of(body, ([2, 3, 4], "float32"), ([3, 4], "float32"), ([4], "float32"))
    assert_agree(before, relax_pass()(before), [normal(2, 3, 4), normal(3, 4), normal(4)])


@pytest.mark.parametrize(
    ("options", "stock"),
    [({}, "DecomposeOpsForInference"), ({"mode": "training"}, "DecomposeOpsForTraining")],
)
def test_batch_norm_as_tvm_decomposes_it(options: dict[str, Any], stock: str) -> None:
    vectors = [relax.const(np.abs(normal(3))) for _ in range(4)]
    before = module_of(lambda b, x: R.nn.batch_norm(x, *vectors, axis=1), ([4, 3, 5], "float32"))
    after = relax_pass(decompose=["nn.batch_norm"], **options)(before)
    assert "relax.nn.batch_norm" not in all_operators(after)
    assert_agree(getattr(relax.transform, stock)()(before), after, [normal(4, 3, 5)])


def test_tensor_to_shape_becomes_its_elements() -> None:
    before = module_of(
        lambda b, x, sizes: R.negative(R.reshape(x, b.emit(R.tensor_to_shape(sizes)))),
        ([6], "float32"),
        ([2], "int64"),
    )
    after, data = relax_pass()(before), normal(6)
    assert "relax.tensor_to_shape" not in all_operators(after)
    ((result,),) = run_module(after, [data, np.array([3, 2])])
    np.testing.assert_array_equal(result, -data.reshape(3, 2))


def test_tensor_to_shape_of_a_constant_is_constant() -> None:
    def body(builder: Any, x: Any) -> Any:
        sizes = builder.emit(R.add(relax.const([1, 2], "int64"), relax.const(1, "int64")))
        return R.negative(R.reshape(x, builder.emit(R.tensor_to_shape(sizes))))

    after, data = relax_pass()(module_of(body, ([6], "float32"))), normal(6)
    assert [int(size) for size in after["main"].ret_ty.shape.values] == [2, 3]
    assert "relax.call_pure_packed" not in all_operators(after)
    np.testing.assert_array_equal(run_module(after, [data])[0][0], -data.reshape(2, 3))


def test_running_twice_is_harmless() -> None:
    before = module_of(lambda b, x: R.sum(R.exp(R.negative(x)), 1), ([4, 9], "float32"))
    assert_agree(before, relax_pass()(relax_pass()(before)), [normal(4, 9)])


def test_network_from_the_onnx_importer() -> None:
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        net (uint8[batch, 8, 8, 3] image) => (float[batch, 5] scores) <float low = {0}, float high = {255}> {
            wide = Cast<to = 1>(image)
            planar = Transpose<perm = [0, 3, 1, 2]>(wide)
            clipped = Clip(planar, low, high)
            scaled = Div(clipped, high)
            first = Conv<pads = [1, 1, 1, 1]>(scaled, w1)
            normed = BatchNormalization(first, gamma, beta, mean, variance)
            active = Relu(normed)
            pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(active)
            second = Conv(pooled, w2, beta)
            joined = Add(second, pooled)
            averaged = GlobalAveragePool(joined)
            flat = Flatten(averaged)
            logits = Gemm<transB = 1>(flat, w3)
            scores = Softmax(logits)
        }""")
    weights = {"w1": normal(4, 3, 3, 3), "w2": normal(4, 4, 1, 1), "w3": normal(5, 4)}
    weights |= {name: np.abs(normal(4)) + 0.5 for name in ("gamma", "beta", "mean", "variance")}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, name) for name, w in weights.items())
    before = import_tvm("relax.frontend.onnx").from_onnx(model)
    after = relax_pass()(before)
    assert not {"relax.clip", "relax.maximum", "relax.nn.batch_norm"} & set(all_operators(after))
    assert len(operator_names(after["main"])) < len(operator_names(before["main"])) / 2
    assert_agree(before, after, *([RNG.integers(0, 256, (n, 8, 8, 3), np.uint8)] for n in (1, 3)))


def _part(index: int, parts: Any) -> Callable[..., Any]:
    return lambda builder, x: relax.TupleGetItem(builder.emit(R.split(x, parts, 2)), index)


SIZED = {
    "uneven split": _part(0, 2),
    "last of an uneven split": _part(2, 3),
    "split at indices": _part(1, [1, 2]),
    "pool": lambda b, x: R.nn.max_pool1d(x, 3, 2),
    "ceil mode pool": lambda b, x: R.nn.max_pool1d(x, 2, 2, 1, ceil_mode=True),
    "conv": lambda b, x: R.nn.conv1d(x, relax.const(normal(1, 1, 3)), 2),
    "slice": lambda b, x: R.strided_slice(x, [2], [-3], [-1], [2]),
    "backward slice": lambda b, x: R.strided_slice(x, [2], [4], [0], [-2]),
}


@pytest.mark.parametrize("name", SIZED)
def test_symbolic_sizes_are_those_of_relax(name: str) -> None:
    def body(builder: Any, x: Any) -> Any:
        return R.negative(R.negative(R.exp(builder.emit(SIZED[name](builder, x)))))

    before = module_of(body, ([1, 1, tvm.tirx.Var("n", "int64")], "float32"))
    after = relax_pass()(before)
    assert "relax.negative" not in all_operators(after)
    assert_agree(before, after, *([normal(1, 1, n)] for n in (2, 3, 5, 8, 9)))
