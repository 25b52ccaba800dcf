"""Layout as part of the covering problem: an e-graph in which a value is stored plain, or in blocks, or both.

Only the extractor sees it. What comes back is one node of the original e-graph for each value.
"""

from __future__ import annotations

import enum
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from eqsat.cost.protocol import CostModel, Kernel
from eqsat.targets.onnxruntime.fusions import is_skip_connection, normalized_by, steps_ending_in
from eqsat.targets.onnxruntime.outlook import Outlook
from eqsat.targets.onnxruntime.steps import FROM_CHANNELS_LAST, TO_CHANNELS_LAST, Blocking, Step, is_transpose
from lowering import ops
from lowering.deadline import Deadline
from lowering.egraph.snapshot import Node, Snapshot, Value
from lowering.ir.attrs import Attrs
from lowering.ir.operator import Kind, Trait

_CLUTTER = 20.0  # nanoseconds for each node: of two spellings of one kernel, the shorter is written
_CLOSED: frozenset[Node] = frozenset()


class _Form(enum.Enum):
    PLAIN = enum.auto()
    BLOCKED = enum.auto()  # as a blocked kernel wrote it
    # In blocks by either means. ONNX Runtime reorders only for a convolution or a pool, so only those read this.
    REORDERED = enum.auto()


class Placement(CostModel):
    """The e-graph with layouts, and the prices of its kernels.

    A kernel unlike any of the input's is charged `doubt` more, so that it is picked only for a gain that
    exceeds the model's error.
    """

    name = "onnxruntime"

    def __init__(self, snapshot: Snapshot, outlook: Outlook, doubt: float, deadline: Deadline) -> None:
        self._values: dict[tuple[Value, _Form], Value] = {}
        self._nodes: dict[Hashable, Node] = {}
        self._origin: dict[Node, Node] = {}
        self._prices: dict[frozenset[Node], float] = {}
        self._beginnings: set[frozenset[Node]] = set()  # of kernels
        self.kernels: list[list[Node]] = []
        nodes = [node for value in snapshot.values if value.source is None for node in value.nodes]
        steps = [
            step
            for node in deadline.checking(nodes)
            for step in steps_ending_in(node, outlook.block)
            if _is_offered(step)
        ]
        blocked = _blockable(steps)
        only_normalized = _only_normalized(steps, nodes)
        familiar = {_signature(node) for node in nodes if node.is_input or node.is_tidied}
        for step in deadline.checking(steps):
            known = familiar.issuperset(map(_signature, [step.anchor] if step.anchor else step.parts))
            factor, clutter = 1 if known else 1 + doubt, _CLUTTER * len(step.parts)
            if step.data is None:
                price = outlook.step_time(step, blocked=False)
                if (
                    step.output in only_normalized
                    and step.kernel is None
                    and is_skip_connection(step.parts[0])
                ):
                    price += outlook.skip_time(step.output)  # the runtime fuses it, although that is slower
                self._add_step(step, _Form.PLAIN, price * factor + clutter)
            if _can_block(step, blocked):
                self._add_step(step, _Form.BLOCKED, outlook.step_time(step, blocked=True) * factor + clutter)
        root = self._value(snapshot.root, _Form.PLAIN)
        for value, form in list(self._values):
            if form is not _Form.PLAIN:
                self._add_reorders(value, form, value in blocked, outlook.reorder_time(value))
        for node in nodes:
            if is_transpose(node, TO_CHANNELS_LAST) and node.operands[0] in blocked:
                self._add_move(node, _Form.BLOCKED, _Form.PLAIN, outlook.reorder_time(node.value))
            elif is_transpose(node, FROM_CHANNELS_LAST) and (node.value, _Form.REORDERED) in self._values:
                self._add_move(node, _Form.PLAIN, _Form.REORDERED, outlook.reorder_time(node.value))
        self.snapshot = Snapshot(self._numbered(), root, {}, {})

    def cost(self, kernel: Kernel) -> float:
        return self._prices.get(frozenset(kernel.nodes), math.inf)

    def fuse(self, node: Node, operands: Sequence[Hashable | None]) -> Hashable | None:
        """The state of a kernel that can grow is the set of its nodes."""
        inlined = [state for state in operands if isinstance(state, frozenset)]
        body = frozenset({node}).union(*inlined)
        if not all(inlined):
            return None
        return body if body in self._beginnings else _CLOSED if not inlined or body in self._prices else None

    def selection(self, chosen: Iterable[Node]) -> dict[Value, Node]:
        """Of nodes in an order in which they can run, the first for each value, which leaves no cycle."""
        selected: dict[Value, Node] = {}
        for node in chosen:
            if (origin := self._origin.get(node)) is not None:
                selected.setdefault(origin.value, origin)
        return selected

    def _value(self, value: Value, form: _Form) -> Value:
        if (value, form) not in self._values:
            source = value.source if form is _Form.PLAIN else None
            self._values[value, form] = replace(value, source=source, nodes=[])
        return self._values[value, form]

    def _numbered(self) -> list[Value]:
        values = [
            self._values[key] for key in sorted(self._values, key=lambda key: (key[0].id, key[1].value))
        ]
        for number, value in enumerate(values):
            value.id = number
        return values

    def _node(self, origin: Node, form: _Form, operands: tuple[Value, ...]) -> Node:
        if (key := (origin, form, operands)) not in self._nodes:
            node = self._nodes[key] = replace(
                origin, value=self._value(origin.value, form), operands=operands
            )
            node.value.nodes.append(node)
            self._origin[node] = origin
        return self._nodes[key]

    def _add_step(self, step: Step, form: _Form, price: float) -> None:
        data_form = _Form.PLAIN if step.blocking is Blocking.FROM_PLAIN else _Form.REORDERED
        bodies: dict[Value, frozenset[Node]] = {}
        nodes = []
        for part in step.parts:
            forms = [_Form.PLAIN if x.is_fixed else form for x in part.operands]
            if step.data is not None and part is step.parts[0] and not step.data.is_fixed:
                forms[0] = data_form
            nodes.append(node := self._node(part, form, tuple(map(self._value, part.operands, forms))))
            inner = [bodies[x] for x in node.operands if x in bodies]
            bodies[node.value] = frozenset({node}).union(*inner)
            if len(set(inner)) > 1:  # the extractor tries each operand alone before it joins them
                self._beginnings.update(body | {node} for body in inner)
        self._beginnings.update(bodies[node.value] for node in nodes[:-1])
        self._prices[frozenset(nodes)] = price
        if len(nodes) > 1:
            self.kernels.append(nodes)

    def _add_move(self, transpose: Node, source: _Form, target: _Form, price: float) -> None:
        node = self._node(transpose, target, (self._value(transpose.operands[0], source),))
        self._prices[frozenset({node})] = price + _CLUTTER

    def _add_reorders(self, value: Value, form: _Form, blockable: bool, price: float) -> None:
        # A move that never happens closes a cycle of the forms. The extractor then sees that one of them is
        # needed wherever the value is, which its bound depends on.
        if form is _Form.BLOCKED:
            moves = [(form, _Form.PLAIN, price), (_Form.PLAIN, form, math.inf)]
        else:
            moves = [(_Form.PLAIN, form, price), (form, _Form.PLAIN, math.inf)]
            moves += [(_Form.BLOCKED, form, 0.0)] if blockable else []
        expr = value.nodes[0].expr if value.source is None else value.source
        for source, target, cost in moves:
            operand, result = self._value(value, source), self._value(value, target)
            result.nodes.append(Node(expr, ops.copy, Attrs({}), Kind.OPAQUE, result, (operand,), {}, True))
            self._prices[frozenset(result.nodes[-1:])] = cost


def _is_offered(step: Step) -> bool:
    """The extractor has no kernels around a tuple's field. Rules fold such a batch norm themselves."""
    return len(step.parts) == 1 or all(part.op is not ops.batch_norm for part in step.parts)


def _only_normalized(steps: Sequence[Step], nodes: Sequence[Node]) -> set[Value]:
    """The values that a layer norm reads, and in all likelihood nothing else."""
    own: defaultdict[Value, set[Value]] = defaultdict(set)
    for step in steps:
        if (x := normalized_by(step)) is not None:
            own[x].update(part.value for part in step.parts)
    found = set(own)
    for node in nodes:
        for x in node.operands:
            stays = node.is_input and node.op is not ops.shape_of if x.uses else node.op is ops.add
            if stays and x in found and node.value not in own[x]:
                found.remove(x)
    return found


def _signature(node: Node) -> Hashable:
    """Equal for nodes that run alike. Any two ways to add a constant do."""
    if Trait.CONVOLVES in node.op.traits:  # its padding may have been a node of its own
        attrs = tuple(value for name, value in node.attrs.items() if name != "padding")
        return node.op, attrs, node.operands[1].type, node.value.type
    if node.op is ops.matmul and node.operands[1].is_fixed and not node.attrs["transpose_a"]:
        return (
            node.op,
            node.attrs,
            node.operands[1].type,
            node.value.elements,
        )  # its rows lie alike in any shape
    op = ops.add if node.op is ops.bias_add else node.op
    operands = frozenset(x.type for x in node.operands if not x.is_fixed)
    return op, None if op is ops.add else node.attrs, operands


def _can_block(step: Step, blocked: set[Value]) -> bool:
    if step.blocking is Blocking.FOLLOWS:
        return bool(step.inputs) and blocked.issuperset(step.inputs)
    return step.data is not None and all(
        x in blocked for x in step.inputs if x is not step.data or x is step.summand
    )


def _blockable(steps: Sequence[Step]) -> set[Value]:
    """The values that some blocked kernel can compute."""
    blocked: set[Value] = set()
    waiting = [step for step in steps if step.blocking is not Blocking.NEVER]
    while True:
        count = len(blocked)
        for step in waiting:
            if _can_block(step, blocked):
                blocked.add(step.output)
        if len(blocked) == count:
            return blocked
        waiting = [step for step in waiting if step.output not in blocked]
