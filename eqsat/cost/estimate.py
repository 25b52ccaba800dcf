"""Time by arithmetic and bytes, in a runtime of which little is known but what nearly all of them fuse."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from eqsat.cost.idioms import Idiom, idioms_among
from eqsat.cost.machine import Machine
from eqsat.cost.protocol import CostModel, Extractor, Kernel, Runtime
from lowering import ops
from lowering.deadline import Deadline
from lowering.egraph.snapshot import Node, Snapshot, Value
from lowering.ir.attrs import Attrs
from lowering.ir.operator import Kind, Trait

_STEP_NS = {**Machine().step_ns, "simple": 0.04, "shuffle": 0.5, "accumulate": 0.1, "multiply_add": 0.025}
_OPEN, _CLOSED = "open", "closed"


def is_product(node: Node) -> bool:
    return "multiply_add" in node.work


def moved_bytes(nodes: Sequence[Node]) -> float:
    """What a kernel reads and writes. A slice or a gather reads only what it takes, and a reshape nothing."""
    inside, read = {node.value for node in nodes}, Counter[Value]()
    for node in nodes:
        if Trait.RESHAPES in node.op.traits or node.op in (ops.shape_of, ops.ndarray_size):
            return 0
        for x in node.operands:
            if x not in inside:
                read[x] = min(x.bytes, node.value.bytes) if Trait.MOVES in node.op.traits else x.bytes
    return read.total() + nodes[-1].value.bytes


def _is_folded_norm(node: Node) -> bool:
    """Of a fixed program: whether it is a batch norm that can go into the weights of the product before it."""
    if node.op is not ops.batch_norm or node.attrs["training"]:
        return False
    x, *vectors = node.operands
    layers = [
        each for y in (x, *(n.operands[0] for n in x.nodes if n.op is ops.bias_add)) for each in y.nodes
    ]
    return x.uses == 1 and all(vector.is_constant for vector in vectors) and any(map(is_product, layers))


def _ends_folded_norm(x: Value, reader: Kernel) -> bool:
    is_private = x.uses == sum(x in node.operands for node in reader.nodes)
    norms = (norm for node in x.nodes if node.op is ops.field for norm in node.operands[0].nodes)
    return is_private and any(map(_is_folded_norm, norms))


class Estimate(Runtime):
    """Nanoseconds. A kernel is an operator, or a spelled activation or norm, with the simple operators after it.

    Only the input's own spellings count as one operator, so a search keeps them or takes the standard operator.
    Kernels are taken to divide evenly among threads.
    """

    knows_threads = True
    launch_ns = 1000.0
    byte_ns = 0.03
    clutter_ns = 20.0  # in a search, for each node that is written: of two spellings, the shorter wins
    doubt = 0.1  # the surcharge on a node unlike any of the input's: a smaller gain changes nothing

    def hosts(self, node: Node) -> bool:
        """Whether the node's kernel takes in simple operators that follow it."""
        return is_product(node)

    def follows(self, node: Node) -> bool:
        """Whether it is such an operator, given that its other operands are constants."""
        return Trait.POINTWISE in node.op.traits or node.op in (ops.bias_add, ops.prelu)

    def arithmetic_ns(self, node: Node) -> float:
        steps = node.value.elements * sum(count * _STEP_NS[unit] for unit, count in node.work.items())
        # A runtime copies an Einstein sum's operands into the order of a matrix product.
        return steps + (node.op is ops.einsum) * _STEP_NS["shuffle"] * sum(x.elements for x in node.operands)

    def time(self, nodes: Sequence[Node]) -> float:
        """Of a kernel in which each idiom is one node."""
        moved = moved_bytes(nodes)
        return self.launch_ns + (moved and moved * self.byte_ns + sum(map(self.arithmetic_ns, nodes)))

    def state(self, node: Node, inlined: Sequence[Hashable | None]) -> Hashable | None:
        """As `fuse` gives it, for a kernel in which each idiom is one node."""
        if all(state is None for state in inlined):
            return _OPEN if self.hosts(node) else _CLOSED
        data = [(x, state) for x, state in zip(node.operands, inlined, strict=True) if not x.is_constant]
        fits = len(data) == 1 and data[0][1] is _OPEN and data[0][0].elements == node.value.elements
        return _OPEN if fits and self.follows(node) else None

    def cost(self, kernel: Kernel) -> float:
        """A search prices a batch norm as a kernel, and so folds it. That gains nothing, since runtimes do too."""
        nodes = list(_condensed(kernel.nodes))
        if _is_folded_norm(nodes[0]):
            x, *vectors = nodes[0].operands
            return x.elements * _STEP_NS["simple"] + sum(vector.bytes for vector in vectors) * self.byte_ns
        data = [x for x in nodes[0].operands if not x.is_constant]
        if self.follows(nodes[0]) and len(data) == 1 and _ends_folded_norm(data[0], kernel):
            vectors = list(dict.fromkeys(x for node in nodes for x in node.operands if x.is_constant))
            return (
                sum(map(self.arithmetic_ns, nodes)) + sum(vector.bytes for vector in vectors) * self.byte_ns
            )
        return self.time(nodes)

    def groups(self, snapshot: Snapshot) -> Iterator[Sequence[Node]]:
        condensed = _condensed([node for value in snapshot.values for node in value.nodes])
        readers = Counter(x for node in condensed for x in set(node.operands))
        kernels: dict[Value, list[Node]] = {}
        states: dict[Value, Hashable] = {}
        for node, parts in condensed.items():
            inlined = [states.get(x) if readers[x] == 1 else None for x in node.operands]
            if _OPEN in inlined and self.state(node, inlined):
                kernels[node.value] = [*kernels.pop(node.operands[inlined.index(_OPEN)]), *parts]
            else:
                inlined, kernels[node.value] = [None] * len(inlined), list(parts)
            states[node.value] = self.state(node, inlined)
        return iter(kernels.values())

    def search(self, snapshot: Snapshot, extractor: Extractor, deadline: Deadline) -> Mapping[Value, Node]:
        prices = _Search(self, snapshot)
        selected: dict[Value, Node] = {}
        for node in extractor(prices.snapshot, prices, ()):
            for part in prices.parts[node]:  # the first for each value, which leaves no cycle
                selected.setdefault(part.value, part)
        return selected


def _as_node(idiom: Idiom) -> Node:
    work = idiom.op.work
    assert not callable(work)
    kind = Kind.OPAQUE if Trait.NORMALIZES in idiom.op.traits else Kind.ELEMENTWISE
    weights = dict.fromkeys(x for part in idiom.parts for x in part.operands if x.is_constant and x.bytes)
    operands = (idiom.operand, *weights)
    return replace(idiom.parts[-1], op=idiom.op, attrs=Attrs({}), kind=kind, operands=operands, work=work)


def _condensed(nodes: Sequence[Node]) -> dict[Node, Sequence[Node]]:
    """The nodes of a fixed program with each idiom as one, and the parts of each."""
    idioms = idioms_among(nodes)
    inner = {part for idiom in idioms.values() for part in idiom.parts[:-1]}
    return dict(
        (_as_node(idiom), idiom.parts) if (idiom := idioms.get(node.value)) else (node, (node,))
        for node in nodes
        if node not in inner
    )


def _signature(node: Node) -> Hashable:
    """Equal for nodes that run alike, whatever their weights and padding, and however their rows are grouped."""
    op, value = ops.add if node.op is ops.bias_add else node.op, node.value
    size = (value.elements, value.bytes) if Trait.CONTRACTS in op.traits or op is ops.add else value.type
    return op, size, sum(node.work.values()) if is_product(node) else None


def _is_gemm(nodes: Sequence[Node]) -> bool:
    """A product of two matrices and its bias are written as one node."""
    is_biased = len(nodes) > 1 and nodes[1].op in (ops.add, ops.bias_add)
    return is_biased and is_product(nodes[0]) and all(x.rank == 2 for x in nodes[0].expr.operands)


class _Search(CostModel):
    """A copy of the e-graph in which each of the input's idioms is a node too, and the prices for choosing."""

    def __init__(self, model: Estimate, snapshot: Snapshot) -> None:
        self._model = model
        self.name = model.name
        written = [node for node in dict.fromkeys(snapshot.node_of.values()) if node.value.source is None]
        parts: dict[Node, Sequence[Node]] = {
            node: (node,) for value in snapshot.values for node in value.nodes
        }
        condensed = _condensed(written)
        parts |= condensed
        values = {value: replace(value, nodes=[]) for value in snapshot.values}
        self.parts: dict[Node, Sequence[Node]] = {}
        for node, own in parts.items():
            copy = replace(node, value=values[node.value], operands=tuple(values[x] for x in node.operands))
            copy.value.nodes.append(copy)
            self.parts[copy] = own
        self.snapshot = Snapshot(list(values.values()), values[snapshot.root], {}, {})
        readers = Counter(x for node in condensed for x in set(node.operands))
        self._shared = {values[x] for x, count in readers.items() if count > 1}
        familiar = {_signature(node) for node in parts if node.is_input or node.is_tidied}
        self._extra = {
            node: model.clutter_ns * len(own)
            + (_signature(node) not in familiar) * model.doubt * model.time([node])
            for node, own in self.parts.items()
        }

    def cost(self, kernel: Kernel) -> float:
        extra = math.fsum(self._extra[node] for node in kernel.nodes) - self._model.clutter_ns * _is_gemm(
            kernel.nodes
        )
        return self._model.time(kernel.nodes) + extra

    def fuse(self, node: Node, operands: Sequence[Hashable | None]) -> Hashable | None:
        """A runtime never computes a value twice, so one that others read too is stored."""
        if any(
            state is not None and x in self._shared for x, state in zip(node.operands, operands, strict=True)
        ):
            return None
        return self._model.state(node, operands)
