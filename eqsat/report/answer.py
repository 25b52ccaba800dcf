"""The making of a report's answer: what changed in an ONNX model, and where its time goes."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from eqsat.report.reasons import multiply_adds, ranked_rules
from eqsat.report.record import Answer, Box, Change, Costly, OperatorTime
from eqsat.search.regions import Difference, Region, Side, Step
from eqsat.search.run import Run
from eqsat.targets.models import ModelTarget
from lowering.formats import onnx
from lowering.formats.onnx.parts import Outline
from lowering.ir import dims
from lowering.ir.expr import VAR, Expr
from lowering.ir.operator import Trait
from lowering.ir.program import Program
from lowering.ir.types import TensorType, leaves
from lowering.sizing import EverySize, typical

_COSTLIEST = 15
_QUANTIZED = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits")  # in the names of operators


def answer_of(differences: Sequence[Difference], result: Program, run: Run) -> Answer:
    origin, target = run.program.origin, run.target
    assert isinstance(target, ModelTarget)
    outlines = {
        side: Outline(side.function, origin.target)
        for each in differences
        for side in (each.before, each.after)
    }
    tensors = {
        name: x
        for name, x in run.program.functions[0].inputs.items()
        if isinstance(x.type, TensorType) and name not in origin.defaults
    }
    return Answer(
        runtime=target.runtime if target.backend else "",
        threads=run.options.threads,
        shapes={
            name: tuple(dims.size_of(dim, EverySize(listed=run.view.sizes)) for dim in x.shape)
            for name, x in tensors.items()
        },
        guessed=tuple(onnx.unsized_inputs(run.program)),
        operators=_operator_times(differences, outlines),
        costliest=_costliest(differences, outlines, run),
        changes=_changes(differences, outlines, run),
        nodes=onnx.node_counts(result),
        file_bytes=onnx.file_sizes(result),
        left_alone=_left_alone(differences),
        kept_fusions=dict(run.kept_fusions),
    )


def _operator_times(
    differences: Sequence[Difference], outlines: Mapping[Side, Outline]
) -> tuple[OperatorTime, ...]:
    before: defaultdict[str, float] = defaultdict(float)
    after: defaultdict[str, float] = defaultdict(float)
    for each in differences:
        for side, times in ((each.before, before), (each.after, after)):
            for step in side.steps:
                written = (outlines[side].op_types(node) for node in (step.anchor, *step.nodes))
                times[_main(next(filter(None, written), ["Constant"]))] += step.ns
    found = [OperatorTime(name, before[name], after[name]) for name in sorted({*before, *after})]
    found = [each for each in found if each.before_ns or each.after_ns]
    return tuple(sorted(found, key=lambda each: -max(each.before_ns, each.after_ns)))


def _costliest(
    differences: Sequence[Difference], outlines: Mapping[Side, Outline], run: Run
) -> tuple[Costly, ...]:
    steps = ((step, outlines[each.after]) for each in differences for step in each.after.steps if step.ns)
    return tuple(
        Costly(
            tuple(name for node in step.nodes for name in outline.op_types(node)),
            outline.name(step.anchor) or outline.name(step.nodes[-1]),
            _type(step.nodes[-1], run),
            step.ns,
        )
        for step, outline in heapq.nlargest(_COSTLIEST, steps, key=lambda pair: pair[0].ns)
    )


def _type(node: Expr, run: Run) -> str:
    """Of its first result, at the typical shapes."""
    return next(map(str, leaves(typical(node.type, run.view.sizes))), "")


def _main(op_types: Sequence[str]) -> str:
    """Of the nodes that spell one operator, the last that does more than prepare or rearrange."""
    minor = ("Reshape", "Transpose", "Cast", "Squeeze", "Unsqueeze", "Shape")
    return next((name for name in reversed(op_types) if name not in minor), op_types[-1])


def _changes(
    differences: Sequence[Difference], outlines: Mapping[Side, Outline], run: Run
) -> tuple[Change, ...]:
    alike: defaultdict[Hashable, list[tuple[Region, tuple[Box, ...], tuple[Box, ...]]]] = defaultdict(list)
    for each in differences:
        for region in each.regions:
            before = _boxes(region.before, outlines[each.before], run)
            after = _boxes(region.after, outlines[each.after], run)
            old, new = (sorted(name for box in boxes for name in box.operators) for boxes in (before, after))
            if old or new:
                alike[tuple(old), tuple(new)].append((region, before, after))
    changes = []
    for group in alike.values():
        best, before, after = max(group, key=lambda member: member[0].saved_ns)
        rules = ranked_rules(best, [region for region, _, _ in group], run.view.sizes)
        work = tuple(multiply_adds(nodes, run.view.sizes) for nodes in (best.before, best.after))
        saved = math.fsum(region.saved_ns for region, _, _ in group)
        changes.append(Change(before, after, len(group), saved, tuple(rules), work))
    return tuple(sorted(changes, key=lambda change: -change.saved_ns))


def _boxes(nodes: Sequence[Expr], outline: Outline, run: Run) -> tuple[Box, ...]:
    """A node that is not written, such as a tuple's field or a layer's bias, is one box with its operand."""
    boxes: list[Box] = []
    position: dict[Expr, int] = {}

    def add(node: Expr, operators: Sequence[str], name: str, operands: Sequence[int]) -> None:
        position[node] = len(boxes)
        boxes.append(Box(tuple(operators), name, _type(node, run), tuple(operands)))

    for node in nodes:
        # A reshape may be written with nodes that measure its size, which are not the source's.
        operators, operands = outline.op_types(node), node.operands
        if Trait.RESHAPES in node.op.traits:
            operators, operands = operators[-1:], operands[:1]
        read = [x for x in dict.fromkeys(operands) if x.operands or x.op is VAR]
        inner = [x for x in read if x in position]
        if not operators and inner:
            position[node] = position[inner[0]]
            continue
        for x in read:
            if x not in position:
                add(x, (), outline.value_name(x), ())
        add(node, operators, outline.name(node), [position[x] for x in read])
    return tuple(boxes)


def _left_alone(differences: Sequence[Difference]) -> dict[str, float]:
    total = math.fsum(step.ns for each in differences for step in each.after.steps)
    shares: defaultdict[str, float] = defaultdict(float)
    for each in differences:
        for step in each.after.steps:
            if step.ns and each.changed.isdisjoint(step.nodes) and (kind := _narrow_kind(step)):
                shares[kind] += step.ns / total
    return dict(shares)


def _narrow_kind(step: Step) -> str | None:
    near = [x for node in step.nodes for x in (node, *node.operands) if "source" in x.attrs]
    if any(word in x.attrs["name"] for x in near for word in _QUANTIZED):
        return "quantized"
    return "float16" if getattr(step.anchor.type, "dtype", None) == "float16" else None
