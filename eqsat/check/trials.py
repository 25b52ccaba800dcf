"""One set of inputs: their shapes and styles, and the arrays that those give."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from eqsat.check import values
from eqsat.check.inputs import Feed, Interface, Shapes, Sizes
from eqsat.check.values import ORDINARY, Style
from lowering.errors import EqsatError
from lowering.limits import MAX_GENERATED_ELEMENTS
from lowering.sizing import EverySize


@dataclass(frozen=True)
class Trial:
    shapes: Shapes
    styles: Mapping[str, Style]  # for the inputs that the user did not give
    seed: int = 0

    def __str__(self) -> str:
        by_style = defaultdict(list)
        for name, shape in self.shapes.items():
            by_style[str(self.styles.get(name, "not generated"))].append(f"{name}{list(shape)}")
        listed = {
            style: " ".join([*each[:4], "..."] if each[4:] else each) for style, each in by_style.items()
        }
        return ", ".join(f"{each} ({style})" for style, each in listed.items()) or "no inputs"


def feed_of(trial: Trial, interface: Interface) -> Feed:
    if (count := sum(math.prod(trial.shapes[name]) for name in trial.styles)) > MAX_GENERATED_ELEMENTS:
        raise EqsatError(
            f"the inputs have {count:,} elements, over the limit of {MAX_GENERATED_ELEMENTS:,} for generated "
            "inputs; give arrays with --inputs"
        )
    rng, sizes = np.random.default_rng(trial.seed), EverySize(0, dict(interface.bound(trial.shapes)))
    axes = (
        (not isinstance(dim, int), len(x.shape) > 1 and axis > 0, size)
        for x in interface.inputs
        for axis, (dim, size) in enumerate(zip(x.shape, trial.shapes[x.name], strict=False))
    )
    length = max(axes, default=(1,))[-1]
    feed: dict[str, Any] = dict(interface.given)
    for x in interface.inputs:
        if x.name in trial.styles:
            feed[x.name] = values.generated(x, trial.styles[x.name], trial.shapes[x.name], sizes, length, rng)
    return feed


def ordinary_trial(interface: Interface, sizes: Sizes) -> Trial:
    return Trial(interface.shapes(sizes), {x.name: ORDINARY for x in interface.generated})


def unequal_namesakes(interface: Interface, shapes: Shapes) -> str | None:
    """A symbol to which the shapes give two sizes."""
    sizes: dict[str, int] = {}
    return next(
        (name for name, size in interface.bound(shapes) if sizes.setdefault(name, size) != size), None
    )
