"""Charts, through the optional matplotlib."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eqsat.measure.tables import over
from lowering import files
from lowering.errors import EqsatError

if TYPE_CHECKING:
    from eqsat.measure.comparison.results import Comparison
    from eqsat.measure.comparison.survey import Survey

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
            draw_intervals(bars, [(row.speedup or 1, *(row.speedup_interval or (1, 1))) for row in rows])
            bars.set_xlabel("speedup over the input, with its 95% interval")
        else:
            bars.barh(range(len(rows)), [row.traffic / 1e6 for row in rows])
            bars.set_xlabel("traffic (MB)")


def _draw_prices(axes: Any, comparison: Comparison) -> None:
    rows, models = comparison.all_rows, list(comparison.input.prices)
    least = {model: min(row.prices[model] for row in rows) for model in models}
    ratios = [[over(row.prices[model], least[model]) for model in models] for row in rows]
    _draw_ratios(axes, ratios, models, [row.name for row in rows])
    axes.set(xlabel="priced by (1 is the lowest price)", ylabel="chosen by")


def draw_intervals(axes: Any, ratios: Sequence[Sequence[float]]) -> None:
    """A bar for each value, low end and high end."""
    errors = [[value - low for value, low, _ in ratios], [high - value for value, _, high in ratios]]
    axes.barh(range(len(ratios)), [value for value, _, _ in ratios], xerr=errors)
    axes.axvline(1, color="0.3", linewidth=0.8)


def draw_survey(survey: Survey, path: Path) -> None:
    """Each model's regret on each program."""
    regrets = {
        name: [each[model].regret for model in survey.models] for name, each in survey.comparisons.items()
    }
    lines = [*regrets.values(), list(survey.regret.values())]
    with chart(path, 3.5 + 0.9 * len(survey.models), 1.2 + 0.3 * len(lines)) as figure:
        axes = figure.subplots()
        _draw_ratios(axes, lines, survey.models, [*regrets, "geometric mean"])
        axes.set_xlabel("regret (1 is the best plan)")


def _draw_ratios(
    axes: Any, ratios: Sequence[Sequence[float]], columns: Sequence[str], rows: Sequence[str]
) -> None:
    shades = [[min(ratio, 2) for ratio in line] for line in ratios]
    axes.imshow(shades, cmap="Oranges", vmin=1, vmax=2.6, aspect="auto")
    for y, line in enumerate(ratios):
        for x, ratio in enumerate(line):
            axes.text(x, y, f"{ratio:.3g}", ha="center", va="center")
    axes.set_xticks(range(len(columns)), columns)
    axes.set_yticks(range(len(rows)), rows)
