"""Small drawings of a few ONNX nodes, as SVG that needs no Graphviz."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from eqsat.report.record import Box
from lowering.errors import printable
from lowering.formats.html import escape

_MOST_BOXES, _MOST_ABREAST = 16, 3
_WIDTH, _HEIGHT, _ACROSS, _DOWN, _MARGIN = 244, 36, 14, 16, 20
_LETTERS = 38  # of the small print, that fit in a box


def sketch(boxes: Sequence[Box], marked: Collection[str], kind: str) -> str:
    """Values flow downwards. A box with a `marked` operator gets the CSS class `kind`."""
    shown = boxes[:_MOST_BOXES]
    while shown and not shown[-1].operators:
        shown = shown[:-1]
    rows = _rows(shown)
    if not rows:
        return '<p class="note">Nothing is left to compute.</p>'
    width = max(map(len, rows)) * (_WIDTH + _ACROSS) - _ACROSS + 2 * _MARGIN
    corners = {
        i: (
            (width + _ACROSS) / 2 + (column - len(row) / 2) * (_WIDTH + _ACROSS),
            1 + depth * (_HEIGHT + _DOWN),
        )
        for depth, row in enumerate(rows)
        for column, i in enumerate(row)
    }
    edges = (_edge(x, i, corners, width) for i, box in enumerate(shown) for x in box.operands if x in corners)
    nodes = (
        _box(box, *corners[i], kind if set(box.operators) & set(marked) else "")
        for i, box in enumerate(shown)
    )
    height = len(rows) * (_HEIGHT + _DOWN) - _DOWN + 2
    rest = sum(len(box.operators) for box in boxes[len(shown) :])
    body = "".join([*edges, *nodes])
    return (
        f'<svg class="sketch" role="img" width="{width}" viewBox="0 0 {width} {height}">{body}</svg>'
        + f'<p class="note">and {rest:,} more nodes</p>' * bool(rest)
    )


def _rows(boxes: Sequence[Box]) -> list[list[int]]:
    """Each node is below its operands, and a value from outside just above its first reader."""
    rows: defaultdict[int, list[int]] = defaultdict(list)
    depths: dict[int, int] = {}

    def place(i: int, depth: int, step: int) -> None:
        while len(rows[depth]) == _MOST_ABREAST:
            depth += step
        depths[i] = depth
        rows[depth].append(i)

    for i, box in enumerate(boxes):
        if box.operators:
            place(i, 1 + max((depths[x] for x in box.operands if x in depths), default=0), 1)
    for i in (i for i in range(len(boxes)) if i not in depths):
        readers = [depths[j] for j, box in enumerate(boxes) if i in box.operands and j in depths]
        place(i, min(readers, default=1) - 1, -1)
    return [rows[depth] for depth in sorted(rows) if rows[depth]]


def _edge(start: int, end: int, corners: Mapping[int, tuple[float, float]], width: int) -> str:
    """One that passes other rows goes round them, on the side nearer to the rim."""
    (x0, y0), (x1, y1) = corners[start], corners[end]
    passed = [x for x, y in corners.values() if y0 < y < y1]
    if not passed:
        return f'<path d="M{x0 + _WIDTH / 2:g},{y0 + _HEIGHT:g}L{x1 + _WIDTH / 2:g},{y1:g}"/>'
    lane = 6 + 6 * (start % 3)
    is_left = x0 + x1 + _WIDTH < width
    port, bend = (16, min(passed) - lane) if is_left else (_WIDTH - 16, max(passed) + _WIDTH + lane)
    turn = _DOWN / 2
    return (
        f'<path d="M{x0 + port:g},{y0 + _HEIGHT:g}v{turn:g}H{bend:g}V{y1 - turn:g}H{x1 + port:g}v{turn:g}"/>'
    )


def _box(box: Box, x: float, y: float, kind: str) -> str:
    heading = " + ".join(box.operators)
    shape = box.type.removeprefix("float32").replace(" ", "")
    lines = (
        f'<text x="8" y="15"><tspan class="operator">{escape(_end(heading, 28))}</tspan> '
        f"{escape(_end(shape, max(_LETTERS - 5 * len(heading) // 4, 2)))}</text>"
        f'<text x="8" y="29">{escape(_end(box.name, _LETTERS))}</text>'
    )
    return (
        f'<g class="{kind if box.operators else "value"}" transform="translate({x:g},{y:g})">'
        f"<title>{escape(' '.join(filter(None, [heading, box.name, box.type])))}</title>"
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" rx="5"/>{lines}</g>'
    )


def _end(text: str, letters: int) -> str:
    """Exporters put what tells nodes apart at the end of a long name."""
    text = printable(text)
    return text if len(text) <= letters else f"\N{HORIZONTAL ELLIPSIS}{text[1 - letters :]}"
