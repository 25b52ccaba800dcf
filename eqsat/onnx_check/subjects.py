"""A model under comparison, and how it is run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from eqsat.backends.onnxruntime import open_session
from eqsat.onnx_check.comparison import Results, flattened, nudged
from lowering.formats.onnx import is_onnx, opsets
from lowering.formats.onnx.files import Written
from lowering.formats.onnx.graphs import all_nodes, held_tensors, without
from lowering.formats.onnx.runtime import Session
from lowering.formats.onnx.tensors import is_external
from lowering.formats.onnx.writer import write_model
from lowering.ir.program import Program

_SMALLEST_WEIGHT = 16  # elements; smaller tensors are often parameters that must stay as they are
_FLOATS = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)


class Subject:
    """A program that is still as it was read runs from its source, so that a fault in reading shows too."""

    def __init__(self, program: Program, *, rewritten: bool = False) -> None:
        self.program = program
        self.origin = program.origin if is_onnx(program) else None
        self.from_source = (
            not rewritten and self.origin is not None and program.functions is self.origin.functions
        )

    @cached_property
    def _written(self) -> Written:
        return write_model(self.program)

    @cached_property
    def _header(self) -> ModelProto:
        return self.origin.header if self.origin else self._written.model

    @cached_property
    def outputs(self) -> list[str]:
        return [value.name for value in self._header.graph.output]

    @cached_property
    def inputs(self) -> dict[str, ValueInfoProto]:
        """A source still needs the inputs that the chosen outputs do not depend on."""
        unused = self.origin.model.graph.input if self.origin and self.from_source else ()
        inputs = {value.name: value for value in unused if value.name not in self._initialized}
        return inputs | {value.name: value for value in self._header.graph.input}

    @cached_property
    def _initialized(self) -> set[str]:
        return {tensor.name for tensor in self.origin.model.graph.initializer} if self.origin else set()

    @property
    def required(self) -> list[str]:
        return [name for name in self.inputs if name not in self._initialized]

    def run(
        self, feeds: Sequence[Mapping[str, Any]], *, optimized: bool, nudge: np.random.Generator | None = None
    ) -> list[Results]:
        """In a new session, so that random operators start from their seeds."""
        return list(map(self.start(optimized=optimized, nudge=nudge), feeds))

    def start(
        self, *, optimized: bool, nudge: np.random.Generator | None = None
    ) -> Callable[[Mapping[str, Any]], Results]:
        session = self._session(optimized, nudge)

        def run(feed: Mapping[str, Any]) -> Results:
            own = {name: value for name, value in feed.items() if name in self.inputs}
            return flattened(zip(self.outputs, session.run(own, self.outputs), strict=True))

        return run

    def _session(self, optimized: bool, nudge: np.random.Generator | None) -> Session:
        library = self.origin.options.custom_op_library if self.origin else None
        if not self.from_source or self.origin is None:
            model = without(self._written.model)
            _seed(model)
            return open_session(replace(self._written, model=model), optimized=optimized, library=library)
        source, path = self.origin.model, self.origin.path
        declared = {value.name for value in source.graph.output}
        added = [value for value in self._header.graph.output if value.name not in declared]
        if added or nudge or _unseeded(source):
            source = without(source)
            source.graph.output.extend(added)
            _seed(source)
        if nudge:
            _nudge_weights(source, nudge)
        return Session(
            source.SerializeToString(), optimized=optimized, library=library, folder=path and path.parent
        )


def _unseeded(model: ModelProto) -> list[NodeProto]:
    nodes = all_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)])
    schemas = ((node, opsets.schema(node.op_type, opsets.NEWEST, node.domain)) for node in nodes)
    return [
        node
        for node, schema in schemas
        if schema and "seed" in schema.attributes and all(a.name != "seed" for a in node.attribute)
        if node.op_type != "Dropout" or any(node.input[2:])
    ]


def _seed(model: ModelProto) -> None:
    """Both models then draw the same random numbers."""
    for node in _unseeded(model):
        node.attribute.append(helper.make_attribute("seed", 1 if node.op_type == "Dropout" else 1.0))


def _nudge_weights(model: ModelProto, rng: np.random.Generator) -> None:
    for tensor in (*model.graph.initializer, *held_tensors(model.graph.node)):
        if (
            tensor.data_type in _FLOATS
            and not is_external(tensor)
            and np.prod(tensor.dims) >= _SMALLEST_WEIGHT
        ):
            tensor.CopyFrom(numpy_helper.from_array(nudged(numpy_helper.to_array(tensor), rng), tensor.name))
