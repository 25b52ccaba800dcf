"""The examples run, and show what they say they show."""

from __future__ import annotations

import re
import runpy
import shutil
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
