"""What an ONNX file holds besides the computation, kept for the writer to put back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lowering.formats.onnx.options import OnnxOptions
from lowering.ir.dtypes import Array
from lowering.ir.program import Function

if TYPE_CHECKING:
    from onnx import ModelProto

    from lowering.formats.onnx.files import Written
    from lowering.formats.onnx.target import Target
    from lowering.formats.onnx.tensors import Stored


class Label(NamedTuple):
    """How the source named and described a node, and what it called the node's value."""

    name: str = ""
    doc_string: str = ""
    metadata: tuple[tuple[str, str], ...] = ()
    value: str = ""


@dataclass(frozen=True)
class Body:
    """A subgraph. Its function's parameters are the graph's inputs, then the values that it captures."""

    function: str
    captures: int


@dataclass(frozen=True)
class Source:
    """A node that passes through. Its operands are the inputs that it has, then each body's captures."""

    node: bytes = field(repr=False)  # a NodeProto with numbered inputs and outputs, and emptied subgraphs
    opset: int
    bodies: tuple[Body, ...] = ()
    declared: tuple[bytes, ...] = field(default=(), repr=False)  # its outputs' types, where none are inferred
    # The axes of the first operand along which it works; none for an elementwise operator; None if that is unknown.
    consumes: tuple[int, ...] | None = None
    moves: bool = False  # every element of the result is one of the first operand
    rises: bool = False  # whether it is an elementwise function that always rises

    def keeping_axes(self, keeps: bool) -> Source | None:
        """The same reduction with or without its reduced axes; None if it is no reduction of known axes."""
        from onnx import NodeProto, helper

        node = NodeProto.FromString(self.node)
        if not (node.op_type.startswith("Reduce") and self.consumes):
            return None
        others = [attribute for attribute in node.attribute if attribute.name != "keepdims"]
        del node.attribute[:]
        node.attribute.extend([*others, helper.make_attribute("keepdims", int(keeps))])
        return replace(self, node=node.SerializeToString())

    def evaluate(self, *operands: Array) -> Any:
        from lowering.formats.onnx.runtime import run_node

        results = run_node(self.node, self.opset, operands)
        return results[0] if len(results) == 1 else tuple(results)


@dataclass(frozen=True, eq=False)
class Origin:
    model: ModelProto = field(repr=False)  # as it was read, without its external data
    path: Path | None
    options: OnnxOptions
    target: Target
    header: ModelProto = field(repr=False)  # the model to write, without nodes and initializers
    defaults: Mapping[str, Stored]  # the inputs that have an initializer
    functions: tuple[Function, ...] = field(repr=False)  # as they were read
    external: bool
    file_bytes: int  # of the source, with its external data
    weight_bytes: int  # of the elements of its initializers and Constant nodes, subgraphs included
    typical_sizes: Mapping[str, int]  # of the symbols that have one; for costs and checks only
    as_written: bool = False  # every node passes through, since the model would not load otherwise
    inlined_nodes: int = 0  # by how many nodes the model grew when its own functions were inlined
    metadata: Mapping[str, str] = field(default_factory=dict)  # to add to the model's
    last_written: list[tuple[tuple[Function, ...], Written]] = field(
        default_factory=list, init=False, repr=False
    )
