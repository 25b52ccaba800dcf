"""A model as a Program: its interface, its opsets and the user's options."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import Path

from onnx import ModelProto, NodeProto, TensorShapeProto, ValueInfoProto, helper

from lowering import ops
from lowering.errors import EqsatError, suggestion
from lowering.formats.onnx import graphs, loading, raising
from lowering.formats.onnx.footprint import footprint
from lowering.formats.onnx.functions import Functions, key_of
from lowering.formats.onnx.graphs import keep, without
from lowering.formats.onnx.options import FOLD_LIMIT, OnnxOptions
from lowering.formats.onnx.origin import Origin, Source
from lowering.formats.onnx.passthrough import inline_tensors
from lowering.formats.onnx.reader import Reader
from lowering.formats.onnx.scope import Facts, Scope, Weights
from lowering.formats.onnx.sizes import Sizes
from lowering.formats.onnx.target import Target
from lowering.formats.onnx.tensors import read_tensor
from lowering.formats.onnx.value_types import dimension_name, fixed_size, read_type, shapeless, type_proto
from lowering.formats.onnx.writer import write_model
from lowering.ir import dims
from lowering.ir.expr import VAR, Expr, postorder
from lowering.ir.program import Function, Program
from lowering.ir.types import TensorType, UnknownType


@dataclass(frozen=True)
class _Learnt:
    """What one reading found out too late for some node, so that the model is read once more."""

    nonzero: Set[dims.Dim] = frozenset()  # symbols of the inputs
    as_written: Set[str] = frozenset()
    weights: Weights = field(default_factory=dict)  # so that none is hashed twice


def read_model(model: ModelProto, path: Path | None, options: OnnxOptions) -> Program:
    try:
        _expect_model(model)
        return _loadable(model, path, options)
    except EqsatError as error:
        raise EqsatError(f"{path.name}: {error}" if path else str(error)) from None


def _expect_model(model: ModelProto) -> None:
    if not isinstance(model, ModelProto):
        raise EqsatError(f"expected a path or a ModelProto, not {type(model).__name__}")
    if not model.graph.output or not model.opset_import:
        raise EqsatError("not an ONNX model, or a truncated one: it has no outputs or no opset")
    if model.training_info:
        raise EqsatError("the model has training graphs, which refer to values that optimizing may remove")


def _loadable(model: ModelProto, path: Path | None, options: OnnxOptions) -> Program:
    """Most models are read once. See `loading` for those that the runtime is asked about."""
    program, facts = _read(model, path, options, _Learnt())
    given = {dim for x in program.functions[0].params if isinstance(x.type, TensorType) for dim in x.shape}
    nonzero = facts.target.nonzero & given
    if facts.rejected or not nonzero.isdisjoint(facts.sizes.doubted):
        learnt = _Learnt(nonzero, loading.leading_to(model.graph, facts.rejected), facts.weights)
        program, _ = _read(model, path, options, learnt)
    doubtful = facts.rejected or model.functions or len(program.functions) > 1
    # Around a subgraph the runtime relies on inferred shapes as it runs, and any change may expose a wrong one.
    fragile = facts.misleading and len(program.functions) > 1
    if (
        not doubtful
        or facts.endless
        or not (fragile or loading.new_load_error(program.origin, write_model(program)))
    ):
        return program
    everything = {name for node in graphs.all_nodes(model.graph.node) for name in node.output if name}
    program, _ = _read(model, path, options, _Learnt(nonzero, everything, facts.weights))
    program = replace(program, origin=replace(program.origin, as_written=True))
    if error := loading.new_load_error(program.origin, write_model(program)):
        raise EqsatError(
            f"the model would not load with this opset, fix_shape or freeze_initializers. {error}"
        )
    return program


def _read(
    model: ModelProto, path: Path | None, options: OnnxOptions, known: _Learnt
) -> tuple[Program, Facts]:
    folder = path and path.parent
    imports = graphs.opsets_of(model)
    opset = imports.get("", 1)
    target = Target(
        opset if options.opset is None else options.opset,
        options.fold_limit,
        set(known.nonzero),
        options.contrib_ops,
    )
    if target.opset != opset:
        raising.expect_opset(opset, target.opset)
    header = _header(model, options, folder)
    graph = header.graph
    size = footprint(model, path)
    spare = (size.file_bytes + max(FOLD_LIMIT, options.fold_limit)) // 2  # the optimizer has the other half
    scope = Scope(Facts(target, folder, Sizes(target.nonzero), spare, known.weights))
    unnamed = _namesakes(graph.input) if options.independent_dims else set()
    params = {value.name: scope.parameter(_parameter(value, scope.facts, unnamed)) for value in graph.input}
    typical = typical_sizes(params, options.typical_shape)
    functions = Functions(
        model.functions, inlines=not options.keep_functions and not options.custom_op_library
    )
    reader = Reader(scope.facts, imports, functions, known.as_written)
    outputs = _output_names(model, options)
    results = reader.graph(model.graph, scope, ChainMap(dict(params)), outputs)
    if target.opset != opset:
        raising.raise_header(header, opset, target.opset, functions.dtypes)
    if options.outputs:
        live = set(postorder(results))
        scope.params = [param for param in scope.params if param in live]
        keep(graph.input, {param.attrs["name"] for param in scope.params})
    _declare_outputs(model, header, dict(zip(outputs, results, strict=True)), outputs, options)
    read = _reachable(scope.function("main", results)[0], reader.bodies)
    _drop_inlined(header, functions, read)
    inputs = {value.name for value in graph.input}
    defaults = {t.name: read_tensor(t, t.name, folder) for t in model.graph.initializer if t.name in inputs}
    origin = Origin(
        model,
        path,
        options,
        target,
        header,
        defaults,
        read,
        *size,
        typical,
        inlined_nodes=functions.added_nodes,
    )
    return Program(read, origin), scope.facts


def _drop_inlined(header: ModelProto, functions: Functions, read: Sequence[Function]) -> None:
    sources = (node.attrs["source"] for function in read for node in function.nodes if node.op is ops.opaque)
    unused = functions.unused(NodeProto.FromString(each.node) for each in sources if isinstance(each, Source))
    for index in reversed(range(len(header.functions))):
        if key_of(header.functions[index]) in unused:
            del header.functions[index]


def _header(model: ModelProto, options: OnnxOptions, folder: Path | None) -> ModelProto:
    header = without(model, "graph")
    header.graph.CopyFrom(graphs.emptied(model.graph))
    header.graph.name = header.graph.name or "main"
    header.ir_version = max(model.ir_version, 4)
    inputs = {value.name for value in model.graph.input}
    if options.freeze_initializers or model.ir_version < 4:
        inputs -= {tensor.name for tensor in model.graph.initializer}
    keep(header.graph.input, inputs - {sparse.values.name for sparse in model.graph.sparse_initializer})
    _fix_shapes(header.graph.input, options.fix_shape, by_name=not options.independent_dims)
    for function in header.functions:
        inline_tensors(function.node, folder)
    return header


def _checked_shape(name: str, shape: Sequence[int], declared: Mapping[str, Sequence[object] | None]) -> None:
    if name not in declared:
        raise EqsatError(
            f"a shape was given for {name!r}, which is no tensor input{suggestion(name, declared)}"
        )
    own = declared[name]
    if own is not None and (
        len(own) != len(shape) or any(isinstance(a, int) and a != b for a, b in zip(own, shape, strict=True))
    ):
        raise EqsatError(f"input {name!r} has the shape {list(own)}, which {list(shape)} does not fit")


def _fix_shapes(
    inputs: Iterable[ValueInfoProto], shapes: Mapping[str, Sequence[int]], *, by_name: bool
) -> None:
    """With `by_name`, a named dimension gets its size in every input that has it."""
    tensors = {value.name: value.type.tensor_type for value in inputs if value.type.HasField("tensor_type")}
    declared = {
        name: [dim.dim_param or "?" if fixed_size(dim) is None else dim.dim_value for dim in tensor.shape.dim]
        if tensor.HasField("shape")
        else None
        for name, tensor in tensors.items()
    }
    named: dict[str | None, int] = {}
    for name, shape in shapes.items():
        _checked_shape(name, shape, declared)
        for dim, size in zip(tensors[name].shape.dim, shape, strict=False):
            if by_name and dimension_name(dim) and named.setdefault(dim.dim_param, size) != size:
                raise EqsatError(
                    f"the dimension {dim.dim_param!r} cannot be both {named[dim.dim_param]} and {size}"
                )
        tensors[name].shape.CopyFrom(
            helper.make_tensor_type_proto(0, list(map(int, shape))).tensor_type.shape
        )
    for dim in (dim for tensor in tensors.values() for dim in tensor.shape.dim):
        if dimension_name(dim) in named:
            dim.dim_value = named[dim.dim_param]


def _namesakes(inputs: Iterable[ValueInfoProto]) -> set[str]:
    """The dimension names that several axes have."""
    names = Counter(dim.dim_param for value in inputs for dim in value.type.tensor_type.shape.dim)
    return {name for name, count in names.items() if count > 1}


def _parameter(value: ValueInfoProto, facts: Facts, unnamed: set[str]) -> Expr:
    def size(dim: TensorShapeProto.Dimension) -> dims.Dim:
        if (fixed := fixed_size(dim)) is not None:
            return fixed
        name = None if dim.dim_param in unnamed else dimension_name(dim)
        return dims.symbol(name) if name and not name.startswith(dims.ANONYMOUS) else facts.sizes.fresh()

    param = VAR(value.name, read_type(value.type, size))
    if param.type == UnknownType():
        # The runtime checks the shape of a tensor that it is given, but not those in a sequence.
        facts.protos[param] = value.type if value.type.HasField("tensor_type") else shapeless(value.type)
    return param


def typical_sizes(params: Mapping[str, Expr], shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """A leading dimension that nobody gave a size is taken for a batch of one."""
    declared = {name: x.shape if isinstance(x.type, TensorType) else None for name, x in params.items()}
    sizes = {
        str(shape[0]): 1
        for shape in declared.values()
        if shape and shape[1:] and not dims.is_static(shape[:1])
    }
    for name, shape in shapes.items():
        _checked_shape(name, shape, declared)
        pairs = zip(declared[name] or (), shape, strict=False)
        sizes.update({str(dim): int(size) for dim, size in pairs if not isinstance(dim, int)})
    return sizes


def _output_names(model: ModelProto, options: OnnxOptions) -> list[str]:
    if options.outputs is None:
        return [value.name for value in model.graph.output]
    known = {name for node in model.graph.node for name in node.output if name}
    known.update(value.name for value in (*model.graph.input, *model.graph.initializer))
    for name in options.outputs:
        if name not in known:
            raise EqsatError(f"the model has no value {name!r} to make an output{suggestion(name, known)}")
    return list(dict.fromkeys(options.outputs))


def _declare_outputs(
    model: ModelProto,
    header: ModelProto,
    values: Mapping[str, Expr],
    names: Sequence[str],
    options: OnnxOptions,
) -> None:
    original = {value.name: value for value in model.graph.output}
    described = {value.name: value.type for value in model.graph.value_info}
    del header.graph.output[:]
    for name in names:
        type = values[name].type
        if name in original:
            header.graph.output.append(original[name])
        else:
            known = isinstance(type, TensorType) or name not in described
            header.graph.output.add(name=name, type=type_proto(type) if known else described[name])
        declared = header.graph.output[-1].type.tensor_type.shape.dim
        if options.fix_shape and isinstance(type, TensorType) and type.rank == len(declared):
            for dim, size in zip(declared, type.shape, strict=True):
                if isinstance(size, int):
                    dim.dim_value = size


def _reachable(main: Function, bodies: Mapping[str, Function]) -> tuple[Function, ...]:
    found = [main]
    for function in found:
        sources = (node.attrs["source"] for node in function.nodes if node.op is ops.opaque)
        found += [bodies[body.function] for s in sources if isinstance(s, Source) for body in s.bodies]
    return tuple(found)
