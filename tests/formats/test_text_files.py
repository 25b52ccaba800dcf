"""Text as people save it, and files that are replaced whole."""

from __future__ import annotations

import codecs
import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from relay_samples import SAMPLES, TYPED

import eqsat
from lowering import files
from lowering.formats.relay import write_relay

TEXT = "// caf\u00e9\n" + SAMPLES["constants"]
SAVED = {
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "tabs": TEXT.replace(" ", "\t").encode(),
    "no final newline": TEXT.rstrip().encode(),
    "no-break spaces": TEXT.replace("  %", "\u00a0\u00a0%").encode(),
    "utf-8 with a mark": TEXT.encode("utf-8-sig"),
    "utf-16 with a mark": TEXT.encode("utf-16"),
    "utf-16-be with a mark": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "utf-16-le": TEXT.encode("utf-16-le"),
    "utf-16-be": TEXT.encode("utf-16-be"),
    "utf-32-be with a mark": codecs.BOM_UTF32_BE + TEXT.encode("utf-32-be"),
    "utf-32": TEXT.encode("utf-32"),
}


@pytest.mark.parametrize("form", SAVED)
def test_each_way_of_saving_gives_the_same_program(form: str, tmp_path: Path) -> None:
    path = tmp_path / "mod\u00e8le (final) 1.RELAY"
    path.write_bytes(SAVED[form])
    assert eqsat.load(path) == eqsat.parse(TEXT)


@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
def test_a_byte_that_is_no_text_is_refused_with_its_place(mark: bytes, tmp_path: Path) -> None:
    (tmp_path / "a.relay").write_bytes(mark + b"\r\n\rfn (%caf\xe9: int8) { 1 }")
    with pytest.raises(eqsat.EqsatError, match=r"a\.relay:3:9: this is not UTF-8 text"):
        eqsat.load(tmp_path / "a.relay")


@pytest.mark.parametrize("name", ["missing.relay", ".", "a\0b", "x" * 300])
def test_a_path_that_cannot_be_read(name: str, tmp_path: Path) -> None:
    with pytest.raises(eqsat.EqsatError, match="cannot read"):
        eqsat.load(tmp_path / name)


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path: Path) -> None:
    path = tmp_path / "out.relay"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), files.replacing(path) as stream:
        stream.write(b"new")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")
def test_saving_follows_a_link_and_keeps_permissions(tmp_path: Path) -> None:
    real, link = tmp_path / "real.relay", tmp_path / "link.relay"
    real.touch(0o600)
    link.symlink_to(real)
    eqsat.save(eqsat.parse(TYPED), link)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o600
    assert eqsat.load(real) == eqsat.parse(TYPED)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_calls_from_several_threads_give_what_they_give_alone(tmp_path: Path) -> None:
    def work(text: str) -> str:
        program = eqsat.optimize(eqsat.parse(text)).program
        eqsat.save(program, tmp_path / "shared.relay", fused=True)
        return write_relay(program, fused=True)

    alone = list(map(work, SAMPLES.values()))
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, [*SAMPLES.values()] * 2)) == alone * 2
    gc.collect()  # egglog refuses to be freed by another thread than its own
    assert [path.read_text() in alone for path in tmp_path.iterdir()] == [True]
