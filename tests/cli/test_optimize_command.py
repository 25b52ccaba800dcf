"""`eqsat optimize`."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from command_line import CLIPPED, command, saved

import eqsat
from eqsat.api import optimize_program


def optimized(body: str, *flags: str) -> str:
    outcome = command("optimize", "-", *flags, stdin=f"fn (%x: Tensor[(64), float32]) {{ {body} }}".encode())
    assert outcome.status == 0, outcome.err
    return outcome.out


def test_a_program_a_table_and_a_report(tmp_path: Path) -> None:
    output, report = tmp_path / "r\u00e9sultat 1.relay", tmp_path / "report.json"
    status, out, _ = command("optimize", saved(tmp_path), "-o", output, "--report", report, "--check")
    assert status == 0
    assert sorted(node.op.name for node in eqsat.load(output).function().operators) == ["cast", "transpose"]
    for text in ("operators", "kernels", "traffic", "modelled time", "gap to the bound", "check passed"):
        assert text in out
    assert "drop_clip_within_range" in [rule["name"] for rule in json.loads(report.read_text())["rules"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_in_a_pipe_only_the_program_goes_to_standard_output(encoding: str) -> None:
    status, out, err = command("optimize", "-", "--fused", stdin=CLIPPED.encode(encoding))
    assert status == 0
    assert eqsat.parse(out) == eqsat.optimize(eqsat.parse(CLIPPED)).program
    assert "traffic" in err


def test_the_output_may_replace_the_input(tmp_path: Path) -> None:
    path = saved(tmp_path)
    assert command("optimize", path, "-o", path).status == 0
    assert "clip" not in str(eqsat.load(path))


@pytest.mark.parametrize(
    ("body", "flags", "gone"),
    [
        ("clip(%x, a_min=0f, a_max=255f)", ["--input-range", "x=0,255"], "clip"),
        (
            "clip(%x, a_min=-3.4028234663852886e38f, a_max=3.4028234663852886e38f)",
            ["--assume-finite"],
            "clip",
        ),
        ("exp(annotation.stop_fusion(-%x))", ["--drop-barriers"], "stop_fusion"),
        ("%x / 3f", ["--exact"], "multiply"),
        ("%x / 3f", ["--skip-rule", "divide_as_multiply"], "multiply"),
        ("%x / 3f", ["--max-iterations", "0"], "multiply"),
    ],
)
def test_a_flag_changes_the_result(body: str, flags: list[str], gone: str) -> None:
    assert gone in optimized(body)
    assert gone not in optimized(body, *flags, "--check")


def test_the_cost_model_and_a_spent_budget_are_reported(tmp_path: Path) -> None:
    status, _, err = command("optimize", saved(tmp_path), "--cost-model", "traffic", "--max-nodes", "1")
    assert status == 0
    assert "cost model: traffic" in err
    assert "the budget of nodes ran out" in err


def test_a_check_that_finds_a_difference_writes_nothing(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    def miscompile(*arguments: Any) -> eqsat.Result:
        return replace(optimize_program(*arguments), program=eqsat.parse(CLIPPED.replace("255f", "127f")))

    monkeypatch.setattr("eqsat.api.optimize_program", miscompile)
    output, report = saved(tmp_path, "old", "out.relay"), tmp_path / "report.json"
    status, _, err = command("optimize", saved(tmp_path), "-o", output, "--report", report, "--check")
    assert status == 1
    assert "output 0 differs" in err
    assert output.read_text() == "old"
    assert not report.exists()


def test_given_inputs_show_a_broken_promise(tmp_path: Path) -> None:
    path = saved(tmp_path, "fn (%x: Tensor[(2), float32]) { nn.relu(%x) }")
    np.savez(tmp_path / "x.npz", x=np.float32([1, -1]))
    status, out, err = command("optimize", path, "--input-range", "x=0,1", "--inputs", tmp_path / "x.npz")
    assert (status, out) == (1, "")
    assert "at [1] it is -1.0, not 0.0" in err


def test_a_program_that_cannot_run_does_not_pass_the_check() -> None:
    status, out, err = command("optimize", "-", "--check", stdin=b"fn (%x: int8) { odd(%x) /* ty=int8 */ }")
    assert (status, out) == (2, "")
    assert "cannot evaluate odd" in err


def test_a_broken_file_is_named_with_line_and_column(tmp_path: Path) -> None:
    path = saved(tmp_path, CLIPPED.replace("transpose", "tranpose"))
    message = f"error: {path}:2:8: unknown operator 'tranpose'; did you mean 'transpose'?\n"
    assert command("optimize", path) == (2, "", message)


def test_a_name_cannot_command_the_terminal() -> None:
    status, _, err = command("optimize", "-", stdin=b'fn () { %"\x1b[2J" }')
    assert status == 2
    assert '<stdin>:1:9: %"\\x1b[2J" is not defined' in err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--cost-model", "trafic"], "did you mean 'traffic'?"),
        (["--skip-rule", "merge_clip"], "did you mean 'merge_clips'?"),
        (["--input-range", "x"], "--input-range takes NAME=LOW,HIGH"),
        (["--input-range", "x=9,1"], "the lower first"),
        (["--input-range", "y=0,1"], "there is no input 'y'"),
        (["--max-nodes", "many"], "--max-nodes"),
        (["--time-limit", "-1"], "from 0 up"),
        (["--fussed"], "--fused"),
        (["--inputs", "in.relay"], "is not an .npz file"),
        (["-o", "."], "it is a folder"),
        (["-o", "x" * 300], "cannot write"),
        (["-o", "a.relay", "--report", "nowhere/r.json"], "its folder does not exist"),
        (["-o", "a.relay", "--report", "x" * 300], "cannot write"),
        (["-o", "a.relay", "--report", "a.relay"], "cannot both go to"),
        (["--report", "in.relay"], "would replace the input"),
        (["-o", "a.onnx", "--fused", "--report", "r.json"], "only Relay text has a form for kernels"),
    ],
)
def test_bad_usage_exits_2_and_writes_nothing(
    flags: list[str], cause: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    path = saved(tmp_path)
    status, _, err = command("optimize", path, *flags)
    assert status == 2
    assert cause in err
    assert list(tmp_path.iterdir()) == [path]


def test_help_and_version() -> None:
    assert "--input-range" in command("optimize", "--help").out
    assert command("--version").out.startswith("eqsat ")
    assert command("optimise").status == 2
