"""Ctrl-C, a kill and a full disk all leave the old output whole."""

from __future__ import annotations

import os
import signal
import sys
from pathlib import Path

import pytest
from command_line import finished, process, saved

pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="needs signals, file-size limits and /dev/full"
)

STUCK = """
import hashlib, os, signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
def stuck(*arguments, **keywords):
    print("stuck", flush=True)
    {wait}
{target} = stuck
"""
WHILE_WRITING = STUCK.format(target="os.fsync", wait="time.sleep(600)")
# As when the progress line is erased from a terminal that has closed.
UNWINDING_FAILS = STUCK.format(
    target="os.fsync", wait="try: time.sleep(600)\n    finally: raise OSError(5, 'gone')"
)
# Like egglog and HiGHS, this call does not come back to the interpreter for a signal.
_NATIVE = "hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)"
IN_NATIVE_CODE = "import highspy" + STUCK.format(target="highspy.Highs.run", wait=_NATIVE)
ON_A_SLOW_DISK = STUCK.format(target="os.fsync", wait=_NATIVE)
WHILE_LOADING = "import onnxruntime" + STUCK.format(target="onnxruntime.InferenceSession", wait=_NATIVE)


@pytest.mark.parametrize(
    ("prelude", "name", "status"),
    [
        pytest.param(IN_NATIVE_CODE, "SIGINT", 130, id="Ctrl-C in native code"),
        pytest.param(WHILE_WRITING, "SIGINT", 130, id="Ctrl-C while writing"),
        pytest.param(UNWINDING_FAILS, "SIGTERM", 143, id="terminated while writing"),
        pytest.param(ON_A_SLOW_DISK, "SIGHUP", 129, id="hung up on a slow disk"),
        pytest.param(WHILE_WRITING, "SIGKILL", -9, id="killed while writing"),
    ],
)
def test_a_signal_stops_the_command(prelude: str, name: str, status: int, tmp_path: Path) -> None:
    source, output = saved(tmp_path), saved(tmp_path, "old", "out.relay")
    child = process(prelude, "optimize", source, "-o", output)
    assert child.stdout is not None
    assert "stuck\n" in child.stdout
    child.send_signal(getattr(signal, name))
    outcome = finished(child)
    assert outcome.status == status
    assert "Traceback" not in outcome.err
    assert output.read_text() == "old"
    assert name == "SIGKILL" or sorted(tmp_path.iterdir()) == [source, output]


def test_a_signal_leaves_no_temporary_folder(tmp_path: Path) -> None:
    source, temporary = saved(tmp_path), tmp_path / "temporary"
    temporary.mkdir()
    environment = {**os.environ, "TMPDIR": str(temporary)}
    child = process(WHILE_LOADING, "run", source, "--backend", "onnxruntime", env=environment)
    assert child.stdout is not None
    assert "stuck\n" in child.stdout
    assert list(temporary.glob("eqsat-*/model.onnx"))
    child.send_signal(signal.SIGUSR1)
    assert finished(child).status == 128 + signal.SIGUSR1
    assert not list(temporary.glob("eqsat-*"))


def test_no_room_for_the_report_leaves_both_old_files(tmp_path: Path) -> None:
    paths = [saved(tmp_path), saved(tmp_path, "old", "out.relay"), saved(tmp_path, "old", "report.html")]
    prelude = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))"
    status, _, err = finished(process(prelude, "optimize", paths[0], "-o", paths[1], "--report", paths[2]))
    assert status == 2
    assert f"error: cannot write {paths[2]}: File too large" in err
    assert [path.read_text() for path in paths[1:]] == ["old", "old"]
    assert sorted(tmp_path.iterdir()) == paths


def test_no_room_for_standard_output(tmp_path: Path) -> None:
    with open("/dev/full", "w") as full:
        status, _, err = finished(process("", "show", saved(tmp_path), stdout=full))
    assert (status, err) == (2, "error: No space left on device\n")


def test_a_reader_that_has_left_ends_the_command_quietly(tmp_path: Path) -> None:
    reader, writer = os.pipe()
    os.close(reader)
    long = "fn (%x: int8) { %x" + " + %x" * 500 + " }"
    status, _, err = finished(process("", "show", saved(tmp_path, long), stdout=writer))
    os.close(writer)
    assert (status, err) == (141, "")


def test_output_is_utf8_in_any_locale(tmp_path: Path) -> None:
    path = saved(tmp_path, "fn (%\u03c0: int8) { -%\u03c0 }")
    status, out, _ = finished(process("", "optimize", path, env={**os.environ, "PYTHONIOENCODING": "ascii"}))
    assert status == 0
    assert "name=%\u03c0" in out
