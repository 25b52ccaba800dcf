"""Files: external data, broken input, and output that is whole or absent."""

import numpy as np
import onnx
import pytest
from onnx_helpers import optimized_program, parsed, run

import eqsat
from eqsat.check import compare_programs
from lowering.errors import EqsatError
from lowering.formats.onnx import files, read_onnx, save_onnx, to_model


def model():
    return parsed("(float[n,40] x) => (float[n,50] y) {m=MatMul(x,w) y=Add(m,b)}", w=(40, 50), b=(50,))


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "in" / "model.onnx"
    path.parent.mkdir()
    onnx.save(model(), path, save_as_external_data=True, location="weights.bin")
    return path


def test_streamed_file_is_the_model(tmp_path):
    program = optimized_program(model())
    save_onnx(program, tmp_path / "out.onnx")
    assert onnx.load(tmp_path / "out.onnx") == to_model(program)
    assert [path.name for path in tmp_path.iterdir()] == ["out.onnx"]


def test_bfloat16_weights_are_read_and_folded():
    source = parsed("(float[4] x) => (float[4] y) {c=Concat<axis=0>(w,w) f=Cast<to=1>(c) y=Add(x,f)}")
    source.graph.initializer.append(onnx.helper.make_tensor("w", onnx.TensorProto.BFLOAT16, [2], [1.5, -3]))
    (result,) = run(to_model(optimized_program(source)), {"x": np.ones(4, "float32")})
    assert result.tolist() == [2.5, -2, 2.5, -2]


def test_external_data_stays_external(external, tmp_path):
    save_onnx(optimized_program(external), tmp_path / "out.onnx")
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    assert (tmp_path / "out.onnx.data").stat().st_size == 40 * 50 * 4
    assert (
        compare_programs(
            read_onnx(external), read_onnx(tmp_path / "out.onnx"), most_trials=8, rewritten=True
        ).differences
        == ()
    )


def test_model_too_large_for_one_file_gets_external_data(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MESSAGE_LIMIT", 4000)
    save_onnx(read_onnx(model()), tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").stat().st_size < 4000
    assert (
        compare_programs(
            read_onnx(model()), read_onnx(tmp_path / "out.onnx"), most_trials=8, rewritten=True
        ).differences
        == ()
    )


def test_saving_over_the_source(external):
    for _ in range(2):
        program = read_onnx(external)
        save_onnx(program, external)
    assert (
        compare_programs(read_onnx(model()), read_onnx(external), most_trials=8, rewritten=True).differences
        == ()
    )
    with pytest.raises(EqsatError, match="has changed since"):
        to_model(program)


def test_failed_save_leaves_the_old_output(external, tmp_path):
    program = read_onnx(external)
    (tmp_path / "out.onnx").write_bytes(b"old")
    external.with_name("weights.bin").unlink()
    with pytest.raises(EqsatError, match="cannot be read"):
        save_onnx(program, tmp_path / "out.onnx")
    assert {path.name for path in tmp_path.iterdir()} == {"in", "out.onnx"}
    assert (tmp_path / "out.onnx").read_bytes() == b"old"


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_data_outside_the_folder_is_refused(external, tmp_path, way):
    outside = external.with_name("weights.bin").rename(tmp_path / "weights.bin")
    external.with_name("link.bin").symlink_to(outside)
    source = onnx.load(external, load_external_data=False)
    location = {"relative": "../weights.bin", "absolute": str(outside), "link": "link.bin"}[way]
    source.graph.initializer[0].external_data[0].value = location
    external.write_bytes(source.SerializeToString())
    with pytest.raises(EqsatError, match="outside the model's folder"):
        read_onnx(external)


def test_missing_or_short_data(external):
    with pytest.raises(EqsatError, match="pass the model's path"):
        read_onnx(onnx.load(external, load_external_data=False))
    external.with_name("weights.bin").write_bytes(b"short")
    with pytest.raises(EqsatError, match="is truncated"):
        read_onnx(external)
    external.with_name("weights.bin").unlink()
    with pytest.raises(EqsatError, match=r"'weights\.bin', is missing"):
        read_onnx(external)


@pytest.mark.parametrize("content", [b"", b"def @main() {}", model().SerializeToString()[:-200]])
def test_file_that_is_no_model(tmp_path, content):
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(EqsatError, match=r"^[^\n]*bad\.onnx: not an ONNX model[^\n]*$"):
        read_onnx(tmp_path / "bad.onnx")


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y=Add(x,z)", "reads 'z', which nothing defines"),
        ("y=Add(x,a) a=Neg(y)", "depends on its own result"),
        ("y=Neg(x) y=Abs(x)", "two nodes compute 'y'"),
        ("y=Add(x)", "cannot take 1 inputs"),
        ("y=Concat(x,x)", "lacks its attribute axis"),
        ('y=Flatten<axis="one">(x)', "attribute axis of the wrong type"),
    ],
)
def test_broken_graph(nodes, message):
    with pytest.raises(EqsatError, match=message):
        read_onnx(parsed(f"(float[2] x) => (float[2] y) {{{nodes}}}"))


def test_a_large_model_holds_only_a_few_weights_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr("eqsat.extract.build._MOST_HELD_BYTES", 1 << 20)
    count, size = 16, 512
    layers = " ".join(f"m{i}=MatMul(v{i},w{i}) p{i}=Mul(m{i},s) v{i + 1}=Sin(p{i})" for i in range(count))
    weights = {f"w{i}": (size, size) for i in range(count)}
    source = parsed(f"(float[8,{size}] v0) => (float[8,{size}] v{count}) {{{layers}}}", s=(size,), **weights)
    onnx.save(source, tmp_path / "in.onnx", save_as_external_data=True)
    program = eqsat.optimize(eqsat.load(tmp_path / "in.onnx")).program
    held = [node.attrs["value"] for node in program.function().nodes if node.op.name == "const"]
    assert len(held) == count and not any(value.array() is value.array() for value in held)
    eqsat.save(program, tmp_path / "out.onnx")
    weight = onnx.load(tmp_path / "out.onnx").graph.initializer[0]
    first, scale = (
        onnx.numpy_helper.to_array(t) for t in onnx.load(tmp_path / "in.onnx").graph.initializer[1::-1]
    )
    np.testing.assert_allclose(onnx.numpy_helper.to_array(weight), first * scale, rtol=1e-6)
