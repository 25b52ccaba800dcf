"""`eqsat run`."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pytest
from command_line import command, saved

TWO = "def @main(%x: Tensor[(n), int8]) { (%x + %x, (%x > -%x,)) }\ndef @other() { 7 }"


def test_given_inputs_and_saved_results(tmp_path: Path) -> None:
    np.savez(tmp_path / "in.npz", x=np.int8([100, -1]))
    outcome = command("run", saved(tmp_path, TWO), "-i", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert outcome == (0, "output0: int8[2]\noutput1: bool[2]\n", "")
    with np.load(tmp_path / "out.npz") as results:
        assert {name: array.tolist() for name, array in results.items()} == {
            "output0": [-56, -2],
            "output1": [True, False],
        }


def test_generated_inputs_are_the_same_each_time(tmp_path: Path) -> None:
    first = command("run", saved(tmp_path))
    assert first.out.startswith("output0: float32[8, 4]\n[[")
    assert command("run", saved(tmp_path)) == first


def test_another_function() -> None:
    assert command("run", "-", "--function", "other", stdin=TWO.encode()) == (0, "output0: int32[]\n7\n", "")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--function", "othr"], "did you mean 'other'?"),
        (["--backend", "numpi"], "did you mean 'numpy'?"),
        (["-i", "missing.npz"], "cannot read missing.npz"),
        (["-i", "wide.npz"], "must be int8[n], not float64[2]"),
        (["-i", "bare.npy"], "is not an .npz file"),
        (["-i", "cut.npz"], "is not an .npz file"),
        (["-i", "pickled.npz"], "is not an .npz file"),
        (["-o", "nowhere/out.npz"], "cannot write"),
    ],
)
def test_bad_usage(flags: list[str], cause: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    np.savez("wide.npz", x=np.ones(2))
    np.savez("pickled.npz", x=np.array([{}]))
    np.save("bare.npy", np.ones(2))
    Path("cut.npz").write_bytes(Path("wide.npz").read_bytes()[:100])
    status, out, err = command("run", saved(tmp_path, TWO), *flags)
    assert (status, out) == (2, "")
    assert cause in err
