"""The examples run, and show what they say they show."""

from __future__ import annotations

import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import eqsat

ROOT = Path(__file__).parents[1]


def run_example(name: str, output: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("sys.argv", [name, str(output)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


def test_quantized_resnet(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    run_example("quantized_resnet.py", tmp_path / "net.relay", monkeypatch)
    out = capsys.readouterr().out
    assert float(re.findall(r"traffic .* (\S+)%", out)[0]) < -50
    assert "the same scores" in out
    assert eqsat.load(tmp_path / "net.relay").function().result.shape == (1, 10)


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_the_picture_of_cast_duplication_is_current(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    def labels(path: Path) -> list[str]:
        return sorted(element.text or "" for element in ElementTree.parse(path).iterfind(".//{*}text"))

    run_example("cast_duplication.py", tmp_path / "new.svg", monkeypatch)
    assert labels(tmp_path / "new.svg").count("cast") == 3
    assert labels(tmp_path / "new.svg") == labels(ROOT / "docs" / "images" / "cast-duplication.svg")


def test_an_operator_of_one_s_own_from_an_installed_wheel(tmp_path: Path) -> None:
    pytest.importorskip("setuptools", minversion="70.1")
    source, site, work = (tmp_path / name for name in ("source", "site", "work"))
    for package in ("eqsat", "lowering"):
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    work.mkdir()
    shutil.copy(ROOT / "examples" / "own_operator.py", work)

    def python(*arguments: str, cwd: Path = work) -> str:
        environment = os.environ | {"PYTHONPATH": str(site)} if cwd is work else None
        done = subprocess.run(
            [sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    python("-c", "from setuptools import build_meta; build_meta.build_wheel('dist')", cwd=source)
    shutil.unpack_archive(next(source.glob("dist/*.whl")), site, "zip")
    assert python("-c", "import eqsat; print(eqsat.__file__)").startswith(str(site))
    assert (site / "eqsat" / "ops.pyi").exists()
    for extra in ("tvm", "matplotlib"):
        (site / f"{extra}.py").write_text("raise ImportError")

    out = python("own_operator.py")
    assert out.startswith("swiglu is verified\nrecognize_swiglu is verified\n")
    assert "swiglu(%gate, %up)" in out and re.search(r"^Accelerator +1 +1 ", out, re.M)
    command = re.findall(r"^eqsat (bench .*)", (work / "own_operator.py").read_text(), re.M)[0]
    python("-m", "eqsat", *command.split(), "--seconds", "0", "--rounds", "2")
    (timed,) = json.loads((work / "bench-results" / "results.json").read_text())["workloads"]
    assert timed["plans"]["Accelerator"]["measured_ns"] > 0
    assert timed["backend"] == "numpy"
