"""The page of an ONNX model as Chromium lays it out, on a desktop's screen and on a phone's."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from model_samples import blocks, hostile

import eqsat
from eqsat.report.files import report_text

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
SCREENS = {"desktop": (blocks, 1280), "phone": (blocks, 390), "hostile names": (hostile, 390)}

# The report runs no script, so it is measured from a page around it.
MEASURE = """onload = () => { result.textContent = JSON.stringify(Array.from(frames, frame => {
    const page = frame.document, all = query => [...page.querySelectorAll(query)];
    const box = element => element.getBoundingClientRect();
    const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    const nodes = all(".sketch rect").map(box);
    return {
        title: page.title,
        loaded: frame.performance.getEntriesByType("resource").length,
        foreign: all("script, img").length,
        spill: page.documentElement.scrollWidth - page.documentElement.clientWidth,
        headline: box(all(".headline")[0]).top,
        bars: all(".times i").slice(0, 2).map(bar => box(bar).width),
        nodes: nodes.length,
        overlaps: nodes.filter((a, i) => nodes.slice(0, i).some(b => meet(a, b))).length,
        clipped: all(".sketch text").filter(t => box(t).right > box(t.parentNode.querySelector("rect")).right).length,
    };
})) }"""


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    if BROWSER is None:
        pytest.skip("needs Chromium")
    folder = tmp_path_factory.mktemp("browser")
    pages = {build: report_text(eqsat.optimize(build(2)), Path("r.html")) for build in (blocks, hostile)}
    frames = "".join(
        f'<iframe width="{width}" height="800" srcdoc="{html.escape(pages[build])}"></iframe>'
        for build, width in SCREENS.values()
    )
    outer = f'<!DOCTYPE html><meta charset="utf-8"><pre id="result"></pre>{frames}<script>{MEASURE}</script>'
    (folder / "outer.html").write_text(outer, encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND", *OFFLINE]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)  # as root it starts only so
    call = [
        BROWSER,
        *flags,
        f"--user-data-dir={folder / 'profile'}",
        "--dump-dom",
        (folder / "outer.html").as_uri(),
    ]
    dom = subprocess.run(call, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    return dict(
        zip(SCREENS, json.loads(html.unescape(re.search('id="result">(.*?)</pre>', dom)[1])), strict=True)
    )


@pytest.mark.parametrize("screen", SCREENS)
def test_the_page_is_laid_out(seen, screen):
    page = seen[screen]
    assert (page["title"], page["loaded"], page["foreign"]) == ("eqsat report", 0, 0)
    assert (page["spill"], page["overlaps"], page["clipped"]) == (0, 0, 0)
    assert page["headline"] < 100 and page["nodes"] >= 10
    assert max(page["bars"]) > 100 and page["bars"][0] != page["bars"][1]
