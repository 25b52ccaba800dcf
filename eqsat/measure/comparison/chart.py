"""Charts, through the optional matplotlib."""

from __future__ import annotations

import importlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lowering import files
from lowering.errors import EqsatError

if TYPE_CHECKING:
    from eqsat.measure.comparison.results import Comparison

CHART_FORMATS = (".svg", ".png", ".pdf")
# Names are drawn as they are, never as mathematics, and equal charts are equal files.
_STYLE = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "eqsat", "font.size": 9}
_NO_DATE = {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}


def import_matplotlib(module: str = "matplotlib") -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise EqsatError("a chart needs matplotlib; install it with: pip install 'eqsat[plot]'") from None


@contextmanager
def chart(path: Path, width: float, height: float) -> Iterator[Any]:
    """A figure of this many inches, which is saved when the block ends."""
    suffix = path.suffix.lower()
    with import_matplotlib().rc_context(_STYLE):
        figure = import_matplotlib("matplotlib.figure").Figure((width, height), layout="constrained")
        yield figure
        with files.replacing(path) as stream:
            figure.savefig(stream, format=suffix[1:], dpi=130, metadata=_NO_DATE.get(suffix))


def draw_comparison(comparison: Comparison, path: Path) -> None:
    """Each choice's price by each model, beside its time if that was measured, or else its traffic."""
    rows = comparison.all_rows
    with chart(path, 5 + 0.9 * len(rows), 1.4 + 0.4 * len(rows)) as figure:
        grid, bars = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
        _draw_prices(grid, comparison)
        if comparison.measurement:
            times = [(row.measured_ns or 0) / 1e6 for row in rows]
            errors = [time * (row.spread or 0) / 2 for time, row in zip(times, rows, strict=True)]
            bars.barh(range(len(rows)), times, xerr=errors)
            bars.set_xlabel("measured time (ms), and its interquartile range")
        else:
            bars.barh(range(len(rows)), [row.traffic / 1e6 for row in rows])
            bars.set_xlabel("traffic (MB)")


def _draw_prices(axes: Any, comparison: Comparison) -> None:
    rows, models = comparison.all_rows, list(comparison.input.prices)
    least = {model: min(row.prices[model] for row in rows) for model in models}
    ratios = [[_over(row.prices[model], least[model]) for model in models] for row in rows]
    shades = [[min(ratio, 2) for ratio in line] for line in ratios]
    axes.imshow(shades, cmap="Oranges", vmin=1, vmax=2.6, aspect="auto")
    for y, line in enumerate(ratios):
        for x, ratio in enumerate(line):
            axes.text(x, y, f"{ratio:.3g}", ha="center", va="center")
    axes.set_xticks(range(len(models)), models)
    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.set(xlabel="priced by (1 is the lowest price)", ylabel="chosen by")


def _over(price: float, least: float) -> float:
    return 1 if price == least else price / least if least else math.inf
