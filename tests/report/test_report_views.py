"""Reports as a page, in a notebook, and read back from JSON."""

from __future__ import annotations

import json
import shutil
from collections import Counter
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

import pytest

import eqsat
from eqsat import ops
from eqsat.report.files import read_report, report_text
from eqsat.report.page import report_page
from lowering.ir.program import as_program

HOSTILE = '</pre></svg><script>"&amp;'


def result_page(result):
    return report_text(result, Path("report.html"))


class Page(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.tags: Counter[str] = Counter()
        self.links: list[str] = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tags[tag] += 1
        self.links += [value or "" for name, value in attrs if name.endswith(("href", "src"))]

    def handle_data(self, data: str) -> None:
        self.text += data


@pytest.fixture(scope="module")
def result() -> eqsat.Result:
    wide = ops.clip(ops.cast(eqsat.var(HOSTILE, (HOSTILE, 64), "uint8"), "float32"), 0, 100)
    outputs = [ops.sum(wide / 3, axis=0), ops.sum(wide, axis=1)]
    return eqsat.optimize({HOSTILE: outputs}, input_ranges={HOSTILE: (0, 100)})


@pytest.fixture(params=["drawn", "listed"])
def style(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> str:
    if request.param == "listed":
        monkeypatch.setenv("PATH", "")
    elif not shutil.which("dot"):
        pytest.skip("needs Graphviz")
    return str(request.param)


def test_the_page_shows_the_work(result: eqsat.Result, style: str) -> None:
    page = Page(result_page(result))
    titles = ["Promises", "Recomputed values", "Operator counts", "Remaining traffic", "Costliest kernels"]
    for text in [*titles, "E-graph growth", "drop_clip_within_range", "change rounding: divide_as_multiply"]:
        assert text in page.text
    assert (page.tags["svg"], page.tags["pre"]) == {"drawn": (3, 0), "listed": (1, 2)}[style]
    assert all(link.startswith("#") for link in page.links)


def test_names_stay_text(result: eqsat.Result, style: str) -> None:
    report = replace(result.report, cost_model=HOSTILE, warnings=(HOSTILE,), seconds={HOSTILE: 1})
    for html in (
        result_page(result),
        result._repr_html_(),
        result.program._repr_html_(),
        report_page(report),
    ):
        page = Page(html)
        assert HOSTILE in page.text
        assert not page.tags["script"]


def test_a_notebook_gets_a_fragment(result: eqsat.Result) -> None:
    page = Page(result._repr_html_())
    assert page.tags["table"]
    assert not page.tags["body"]


def test_a_large_program_is_listed_and_cut_short() -> None:
    x = eqsat.var("x", 8)
    for _ in range(4000):
        x = ops.exp(x)
    page = Page(as_program(x)._repr_html_())
    assert not page.tags["svg"]
    assert page.text.endswith("... and 3,502 more lines")


def test_long_tables_are_folded_and_bounded(result: eqsat.Result) -> None:
    kernels = tuple(replace(result.report.kernels[0], cost=4000 - i // 2) for i in range(8000))
    page = Page(report_page(replace(result.report, kernels=kernels)))
    assert "3,985 more" in page.text
    assert page.tags["tr"] < 600


def test_a_program_with_no_operators() -> None:
    assert "no rewrite" in Page(result_page(eqsat.optimize(eqsat.var("x", 2)))).text


def test_a_stored_report_reads_back(result: eqsat.Result, tmp_path: Path) -> None:
    path = tmp_path / "report.json"
    path.write_text(json.dumps({**result.report.to_dict(), "added_later": 1}), encoding="utf-16")
    assert read_report(path) == result.report
    assert read_report(path).to_json() == result.report.to_json()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format": "other"}, "is not an eqsat-report file"),
        ({"version": 2}, "has version 2, and this eqsat reads version 1"),
        ({"before": {}}, r"report\.before\.operators is missing"),
        ({"warnings": [3]}, r"report\.warnings\[0\] cannot be 3"),
        ({"gap": "none"}, r"report\.gap cannot be"),
        ({"gap": 10**400}, "not a finite number"),
    ],
)
def test_a_damaged_report(result: eqsat.Result, changes: dict[str, Any], cause: str, tmp_path: Path) -> None:
    (tmp_path / "r.json").write_text(json.dumps({**result.report.to_dict(), **changes}))
    with pytest.raises(eqsat.EqsatError, match=cause):
        read_report(tmp_path / "r.json")


def test_a_report_that_is_cut_short(tmp_path: Path) -> None:
    (tmp_path / "r.json").write_text('{\n "format":')
    with pytest.raises(eqsat.EqsatError, match=r"r\.json:2:11: this is not JSON"):
        read_report(tmp_path / "r.json")
