"""No output replaces weights that something else needs, and Hugging Face's cache opens."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_helpers import parsed

import eqsat
from eqsat.cli import main

X = {"x": np.ones((2, 40), "float32")}
posix = pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def store(path, location, value):
    """A model whose results all equal 41 times `value`. Its small weight is external too."""
    weights = {"w": np.full((40, 50), value, "float32"), "b": np.full(50, value, "float32")}
    model = parsed("(float[2,40] x) => (float[2,50] y) {m=MatMul(x,w) y=Add(m,b)}", **weights)
    Path(path).parent.joinpath(location or ".").parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=bool(location), location=location, size_threshold=0)


def value_of(path):
    (result,) = eqsat.compile(eqsat.load(path), "onnxruntime", threads=1)(X)
    (value,) = np.unique(result / 41)
    return value


def copy(source, target):
    eqsat.save(eqsat.load(source), target)


def names(folder="."):
    return sorted(os.listdir(folder))


def status(*arguments):
    with pytest.raises(SystemExit) as exit:
        main([str(argument) for argument in arguments])
    return exit.value.code


def test_the_usual_name_stays_over_repeated_runs():
    for value in (1, 2, 3):
        store(f"in/{value}.onnx", f"{value}.bin", value)
        copy(f"in/{value}.onnx", "out.onnx")
        assert names() == ["in", "out.onnx", "out.onnx.data"]
        assert value_of("out.onnx") == value
        onnx.checker.check_model("out.onnx", full_check=True)


@pytest.mark.parametrize("other", ["backup.onnx", "out.onnx.bak", "model"])
@pytest.mark.parametrize("shared_by", [None, shutil.copy, os.link])
def test_data_of_another_model_stays(other, shared_by):
    store(other, "out.onnx.data", 1)
    if shared_by:
        shared_by(other, "out.onnx")
    store("in/m.onnx", "m.bin", 2)
    for _ in range(3):
        copy("in/m.onnx", "out.onnx")
        assert (value_of(other), value_of("out.onnx")) == (1, 2)
        assert names() == sorted(["in", other, "out.onnx", "out.onnx.data", "out.onnx.1.data"])
    os.remove(other)
    os.remove("out.onnx.data")
    copy("in/m.onnx", "out.onnx")
    assert names() == ["in", "out.onnx", "out.onnx.data"]


def test_data_of_an_input_in_another_folder_stays():
    store("m.onnx", "sub/out.onnx.data", 1)
    store("sub/out.onnx", "unused", 1)
    model = onnx.load("sub/out.onnx", load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = "out.onnx.data"
    Path("sub/out.onnx").write_bytes(model.SerializeToString())
    before = os.stat("sub/out.onnx.data")
    copy("m.onnx", "sub/out.onnx")
    assert os.path.samestat(before, os.stat("sub/out.onnx.data"))
    with pytest.raises(eqsat.EqsatError, match=r"m\.onnx keeps its weights there"):
        copy("m.onnx", "sub/out.onnx.data")


def test_a_file_that_no_model_names_stays():
    Path("out.onnx.data").write_text("notes")
    store("m.onnx", "m.bin", 1)
    copy("m.onnx", "out.onnx")
    assert (Path("out.onnx.data").read_text(), value_of("out.onnx")) == ("notes", 1)


def test_in_place():
    store("m.onnx", "m.onnx.data", 1)
    os.chmod("m.onnx.data", 0o600)
    mode = os.stat("m.onnx.data").st_mode
    for _ in range(2):
        assert status("optimize", "m.onnx", "-o", "m.onnx", "--cost-model", "op-count") == 0
        assert (names(), value_of("m.onnx")) == (["m.onnx", "m.onnx.data"], 1)
    assert os.stat("m.onnx.data").st_mode == mode


def test_data_goes_with_the_output_that_it_belonged_to():
    store("out.onnx", "out.onnx.data", 1)
    store("m.onnx", None, 2)
    copy("m.onnx", "out.onnx")
    assert names() == ["m.onnx", "out.onnx"]


@posix
@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("linked", [["out.onnx.data"], ["out.onnx", "out.onnx.data"]])
def test_a_model_that_the_output_links_to_stays(link, linked):
    store("kept/out.onnx", "out.onnx.data", 1)
    for name in linked:
        link(f"kept/{name}", name)
    store("in/m.onnx", "m.bin", 2)
    copy("in/m.onnx", "out.onnx")
    assert (value_of("kept/out.onnx"), value_of("out.onnx")) == (1, 2)


@posix
def test_a_link_within_the_folder_is_followed():
    store("v1.onnx", None, 1)
    os.symlink("v1.onnx", "out.onnx")
    store("in/m.onnx", "m.bin", 2)
    for _ in range(2):
        copy("in/m.onnx", "out.onnx")
    assert (names(), value_of("v1.onnx")) == (["in", "out.onnx", "out.onnx.data", "v1.onnx"], 2)


@pytest.mark.parametrize(
    "arguments",
    [
        "optimize m.onnx -o m.bin",
        "optimize m.onnx -o other.bin",
        "optimize m.onnx --report m.bin",
        "optimize m.onnx --report other.bin",
        "optimize m.onnx -o out.onnx --report out.onnx.data",
        "run m.onnx -o other.bin",
    ],
)
def test_an_output_that_is_a_data_file_is_refused(arguments, capsys):
    store("m.onnx", "m.bin", 1)
    store("other.onnx", "other.bin", 2)
    assert status(*arguments.split()) == 2
    assert "weights" in capsys.readouterr().err
    assert (len(names()), value_of("m.onnx"), value_of("other.onnx")) == (4, 1, 2)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_every_step_of_saving_leaves_a_whole_model(failure, monkeypatch):
    """What a kill would leave is looked at before each step; what a failure leaves, after it."""
    store("in/m.onnx", "m.bin", 2)
    seen = set()

    def failing(call):
        def step(*arguments, **keywords):
            nonlocal left
            model = onnx.load("out.onnx", load_external_data=False)
            weight = next(tensor for tensor in model.graph.initializer if tensor.name == "w")
            seen.add((model == old, float(np.fromfile(weight.external_data[0].value, "float32")[0])))
            if (left := left - 1) == -1:
                raise failure
            return call(*arguments, **keywords)

        return step

    for steps in range(7):
        for name in names()[1:]:
            os.remove(name)
        store("out.onnx", "out.onnx.data", 1)
        left, old = steps, onnx.load("out.onnx", load_external_data=False)
        with monkeypatch.context() as patch:
            for name in ("replace", "link", "fsync"):
                patch.setattr(os, name, failing(getattr(os, name)))
            try:
                copy("in/m.onnx", "out.onnx")
            except (eqsat.EqsatError, KeyboardInterrupt):
                assert value_of("out.onnx") == 1 or isinstance(failure, KeyboardInterrupt)
            else:
                assert value_of("out.onnx") == 2
        assert left < 0
        assert len(names()) == 3
    assert seen == {(True, 1), (False, 2)}


@pytest.mark.parametrize("name", ["out.pb", "out.BIN", "out"])
def test_any_other_name_keeps_the_format(name):
    store("m.onnx", None, 1)
    copy("m.onnx", name)
    assert onnx.load(name).graph.node
    assert value_of(name) == 1
    copy(name, "out.relay")
    copy("out.relay", name)
    assert Path(name).read_text().startswith("#[version")


@pytest.mark.parametrize("arguments", ["-o out.txtpb", "-o out.ort", "-o out.pb --fused"])
def test_a_name_that_promises_another_form_is_refused(arguments, capsys):
    store("m.onnx", None, 1)
    assert status("optimize", "m.onnx", *arguments.split()) == 2
    assert ".relay" in capsys.readouterr().err
    assert names() == ["m.onnx"]


@posix
def test_a_pipe_gets_the_weights_inside_the_model():
    store("m.onnx", "m.bin", 1)
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    copy("m.onnx", "pipe")
    Path("out.onnx").write_bytes(os.read(reader, 1 << 16))
    os.close(reader)
    os.remove("m.bin")
    assert (names(), value_of("out.onnx")) == (["m.onnx", "out.onnx", "pipe"], 1)


def cached(location="model.onnx_data", *, shared=False):
    """The model's link in a snapshot. With `shared`, its blobs are links into the store of all repositories."""
    model = Path("hub/models--a--b/snapshots/0123/onnx/model.onnx")
    store(model, location, 1)
    for file, name in ((model, "aa"), (model.parent / location, "bb")):
        for blob in ["hub/models--a--b/blobs/" + name, *[f"hub/blobs/{name}/{name}"] * shared]:
            Path(blob).parent.mkdir(parents=True, exist_ok=True)
            file.rename(blob)
            file.symlink_to(os.path.relpath(blob, file.parent))
            file = Path(blob)
    return model


@posix
@pytest.mark.parametrize(("location", "shared"), [("model.onnx_data", False), ("data/weights", True)])
def test_the_cache_opens_and_is_checked(location, shared):
    model = cached(location, shared=shared)
    assert status("optimize", model, "-o", "out.onnx", "--check") == 0
    assert status("verify", "out.onnx", model) == 0
    assert value_of("out.onnx") == 1


@posix
@pytest.mark.parametrize("shared", [False, True])
def test_writing_over_a_link_of_the_cache_leaves_its_blobs(shared):
    model = cached("model.onnx.data", shared=shared)
    blobs = {blob: blob.read_bytes() for blob in Path("hub/models--a--b/blobs").iterdir()}
    os.symlink(model, "alias.onnx")
    store("m.onnx", None, 2)
    copy("m.onnx", "alias.onnx")
    copy(model, model)
    assert (value_of(model), value_of("alias.onnx")) == (1, 2)
    assert names(model.parent) == ["model.onnx", "model.onnx.data"]
    assert {blob: blob.read_bytes() for blob in blobs} == blobs


@posix
@pytest.mark.parametrize("place", ["elsewhere/bb", "hub/models--a--b/refs/bb", "hub/models--c--d/blobs/bb"])
def test_a_blob_that_leads_elsewhere_is_refused(place):
    model, blob = cached(), Path("hub/models--a--b/blobs/bb")
    Path(place).parent.mkdir(parents=True)
    blob.symlink_to(blob.rename(place).absolute())
    with pytest.raises(eqsat.EqsatError, match="outside the model's folder"):
        eqsat.load(model)


@posix
def test_a_location_that_names_a_blob_is_refused():
    path = cached()
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../../../blobs/bb"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(eqsat.EqsatError, match="outside the model's folder"):
        eqsat.load(path)
