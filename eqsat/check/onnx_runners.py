"""The runtimes of a comparison of models: the one that says what a model means, and then the target's."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from eqsat.check.inputs import Feed, Input, InputRanges, Interface, expect_inputs, interface_of
from eqsat.check.isolation import Isolated
from eqsat.check.runners import CannotLoad, Mode, Runner, Runners
from eqsat.check.tolerance import Results
from eqsat.targets import target_of
from eqsat.targets.models import Loaded, Loader, ModelTarget, load_written
from lowering import ops
from lowering.errors import EqsatError
from lowering.formats.onnx import is_onnx, opsets
from lowering.formats.onnx.files import Written
from lowering.formats.onnx.graphs import STANDARD, all_nodes, subgraphs, without
from lowering.formats.onnx.origin import Source
from lowering.formats.onnx.runtime import Session
from lowering.formats.onnx.tensors import CODES, DTYPES
from lowering.formats.onnx.value_types import dimension_name, fixed_size
from lowering.formats.onnx.writer import write_model
from lowering.ir import dims, dtypes
from lowering.ir.dims import Dim
from lowering.ir.expr import Expr, const
from lowering.ir.program import Program
from lowering.ir.types import TensorType, Type, UnknownType, is_fixed, leaves

_MOST_OPTIONAL = 8
_AS_WRITTEN = partial(Session, optimized=False)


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
    def _model(self) -> ModelProto:
        return self.origin.model if self.origin and self.from_source else self._written.model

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

    @cached_property
    def is_random(self) -> bool:
        return bool(_random_nodes(self._model))

    def runner(self, load: Loader, *, replays: bool) -> Runner:
        """The model is loaded when it is first run."""

        @cache
        def loaded() -> Runner | EqsatError:
            try:
                session = self._session(load)
            except EqsatError as error:
                return error

            def run(feed: Feed) -> Results:
                own = {name: value for name, value in feed.items() if name in self.inputs}
                results = session.run(own, self.outputs)
                return flattened(zip(map(repr, self.outputs), results, strict=True))

            return Isolated(run, replays=replays)

        def results(feed: Feed, seconds: float) -> Results:
            if isinstance(runner := loaded(), EqsatError):
                known = {*STANDARD, *(function.domain for function in self._header.functions)}
                is_custom = any(entry.domain not in known for entry in self._header.opset_import)
                raise CannotLoad(f"{runner}{'; for custom operators, give --custom-op-library' * is_custom}")
            return runner(feed, seconds)

        return results

    def _session(self, load: Loader) -> Loaded:
        """On one thread, since a fork has no others."""
        model = self._model
        declared = {value.name for value in model.graph.output}
        added = [value for value in self._header.graph.output if value.name not in declared]
        dtypes = {getattr(node.type, "dtype", None) for f in self.program.functions for node in f.nodes}
        rounds = load is _AS_WRITTEN and "float16" in dtypes
        if added or rounds or self.is_random:
            model = without(model)
            model.graph.output.extend(added)
            _seed(model)
            if rounds:
                _store_every_value(model.graph)
        library = self.origin.options.custom_op_library if self.origin else None
        if not self.from_source or self.origin is None:
            written = replace(self._written, model=model)
            return load_written(load, written, 1, library)
        folder = self.origin.path and self.origin.path.parent
        return load(model.SerializeToString(), threads=1, library=library, folder=folder)


def onnx_runners(original: Subject, candidate: Subject, target: str | None = None) -> Runners:
    program, replays = original.program, original.is_random
    place = target_of(program if original.origin else candidate.program, target)
    assert isinstance(place, ModelTarget)

    def mode(name: str, load: Loader) -> Mode:
        return Mode(name, *(x.runner(load, replays=replays) for x in (original, candidate)))

    def variant(changed: Program) -> Runner:
        if original.origin:
            header, results = without(original.origin.header), leaves(changed.function().result.type)
            if results != leaves(program.function().result.type):
                del header.graph.output[:]
                header.graph.output.extend(ValueInfoProto(name=f"eqsat.{i}") for i in range(len(results)))
            # ONNX Runtime shares memory between tensors whose sizes have the same names.
            for value in (*header.graph.input, *header.graph.output):
                for dim in value.type.tensor_type.shape.dim:
                    dim.ClearField("dim_param")
            changed = replace(changed, origin=replace(original.origin, header=header))
        return Subject(changed, rewritten=True).runner(_AS_WRITTEN, replays=replays)

    modes = (
        mode("ONNX Runtime", _AS_WRITTEN),
        mode(f"{place.runtime} with its optimizations on", place.loader()),
    )
    functions = program.function(), candidate.program.function()
    return Runners(program, *functions, modes, variant, _wobble, variant(program), replays)


def onnx_interface(original: Subject, candidate: Subject, ranges: InputRanges, given: Feed) -> Interface:
    """A size that either model fixes is fixed. Where many inputs have initializers, those are weights, and stay."""
    expect_inputs([*given, *ranges], original.inputs)
    main, inputs = original.program.function(), []
    params = main.inputs
    optional = [name for name in params if name not in original.required and name in candidate.inputs]
    optional = [
        name for name in optional if isinstance(params[name].type, TensorType) and is_fixed(params[name].type)
    ]
    for name in dict.fromkeys(
        [*original.required, *given, *(optional if len(optional) <= _MOST_OPTIONAL else ())]
    ):
        tensor = original.inputs[name].type.tensor_type
        if not tensor.elem_type and name not in given:
            raise EqsatError(f"nothing was checked: input {name!r} is no tensor, so it must be given")
        types = [x.inputs[name].type.tensor_type for x in (original, candidate) if name in x.inputs]
        ranked = [type.shape.dim for type in types if type.HasField("shape")]
        read = params[name].type if name in params else None
        shape: list[Dim] = [] if ranked else [dims.symbol(f"?{name}[{axis}]") for axis in range(2)]
        for axis, dim in enumerate(ranked[0] if ranked else ()):
            fixed = [
                size for own in ranked for d in own[axis : axis + 1] if (size := fixed_size(d)) is not None
            ]
            symbol = dims.symbol(dimension_name(dim) or f"?{name}[{axis}]")
            shape.append(fixed[0] if fixed else read.shape[axis] if isinstance(read, TensorType) else symbol)
        code = tensor.elem_type or TensorProto.STRING
        dtype = dtypes.numpy_dtype(DTYPES[code]) if code in DTYPES else helper.tensor_dtype_to_np_dtype(code)
        inputs.append(Input(name, dtype, tuple(shape), is_optional=name in optional))
    return interface_of(original.program, main.name, inputs, ranges, given)


def flattened(named: Iterable[tuple[str, Any]]) -> Results:
    """The tensors in outputs that may be sequences, maps or absent."""
    results: dict[str, Any] = {}
    for name, value in named:
        if isinstance(value, list | Mapping):
            items = value.items() if isinstance(value, Mapping) else enumerate(value)
            results |= flattened((f"{name}[{key}]", item) for key, item in items)
        else:
            results[name] = np.asarray(value, np.float32 if isinstance(value, float) else None)
    return results


def _random_nodes(model: ModelProto) -> list[NodeProto]:
    nodes = all_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)])
    schemas = ((node, opsets.schema(node.op_type, opsets.NEWEST, node.domain)) for node in nodes)
    return [
        node
        for node, schema in schemas
        if schema and "seed" in schema.attributes
        if node.op_type != "Dropout" or any(node.input[2:])
    ]


def _seed(model: ModelProto) -> None:
    """Both models then draw the same random numbers."""
    for node in _random_nodes(model):
        if all(attribute.name != "seed" for attribute in node.attribute):
            node.attribute.append(helper.make_attribute("seed", 1 if node.op_type == "Dropout" else 1.0))


def _store_every_value(graph: GraphProto) -> None:
    """Makes each operator round its result to float16, as the model says.

    ONNX Runtime computes most float16 operators in float32, and rounds only where it meets operators that have
    a float16 kernel, two in a row. So even removing two Transposes would change the bits. Identity is one such.
    """
    nodes, taken = [without(node) for node in graph.node], itertools.count()
    del graph.node[:]
    for node in nodes:
        for body in subgraphs(node):
            _store_every_value(body)
        may_give_no_tensor = subgraphs(node) or any(
            word in node.op_type for word in ("Sequence", "Optional", "Identity")
        )
        copies = []
        for i, name in enumerate(node.output):
            if name and node.domain in STANDARD and node.op_type != "Constant" and not may_give_no_tensor:
                node.output[i], between = (f"{name}.eqsat{next(taken)}" for _ in range(2))
                copies.append(helper.make_node("Identity", [node.output[i]], [between]))
                copies.append(helper.make_node("Identity", [between], [name]))
        graph.node.extend([node, *copies])


def _wobble(x: Expr, amount: float, seed: int) -> Expr:
    """Of nodes that pass through, since the rank of `x` may be unknown."""
    type = x.type
    assert isinstance(type, TensorType | UnknownType) and type.dtype
    drawn = {"dtype": TensorProto.FLOAT, "seed": float(seed)}
    if type.dtype == "float32":
        factor = _node("RandomUniformLike", type, x, low=1 - amount, high=1 + amount, **drawn)
    else:
        share = _node("RandomUniformLike", UnknownType("float32"), x, low=-amount, high=amount, **drawn)
        factor = _node("Add", type, _node("Cast", type, share, to=CODES[type.dtype]), const(1, type.dtype))
    return _node("Mul", type, x, factor)


def _node(op_type: str, type: Type, *operands: Expr, **attributes: Any) -> Expr:
    proto = helper.make_node(op_type, [f"input{i}" for i in range(len(operands))], ["output0"], **attributes)
    return ops.opaque(operands, op_type, type, Source(proto.SerializeToString(), opsets.OLDEST))
