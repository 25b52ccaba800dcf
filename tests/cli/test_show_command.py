"""`eqsat show`, and the page that `--report` writes."""

from __future__ import annotations

import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from command_line import CLIPPED, command, saved


def test_dot_goes_to_standard_output_or_a_file(tmp_path: Path) -> None:
    status, out, _ = command("show", "-", stdin=CLIPPED.encode())
    assert status == 0
    assert out.startswith("digraph")
    assert command("show", saved(tmp_path), "-o", tmp_path / "a.DOT").status == 0
    assert (tmp_path / "a.DOT").read_text() == out


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_svg(tmp_path: Path) -> None:
    assert command("show", saved(tmp_path), "-o", tmp_path / "a.svg").status == 0
    assert "transpose" in ElementTree.parse(tmp_path / "a.svg").getroot().itertext()


@pytest.mark.parametrize(
    ("name", "cause"), [("a.svg", "SVG needs Graphviz"), ("a.png", "ends in .dot or .svg")]
)
def test_a_drawing_that_cannot_be_made(
    name: str, cause: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("PATH", str(tmp_path))
    status, _, err = command("show", saved(tmp_path), "-o", tmp_path / name)
    assert status == 2
    assert cause in err
    assert not (tmp_path / name).exists()


def test_a_report_is_a_page_if_its_name_says_so(tmp_path: Path) -> None:
    assert command("optimize", saved(tmp_path), "--report", tmp_path / "r.HTML").status == 0
    assert (tmp_path / "r.HTML").read_text(encoding="utf-8").startswith("<!DOCTYPE html>")


def test_a_stored_report_is_shown_again(tmp_path: Path) -> None:
    first = command("optimize", saved(tmp_path), "--report", tmp_path / "r.json")
    status, out, _ = command("show", tmp_path / "r.json")
    assert status == 0
    assert "traffic" in out
    assert out in first.err
    assert command("show", tmp_path / "r.json", "-o", tmp_path / "r.html").status == 0
    assert "drop_clip_within_range" in (tmp_path / "r.html").read_text(encoding="utf-8")
