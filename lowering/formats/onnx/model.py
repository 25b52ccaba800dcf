"""A model as a Program: its interface, its opsets and the user's options."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, MutableSequence, Sequence
from pathlib import Path

from onnx import ModelProto, NodeProto, TensorShapeProto, ValueInfoProto, helper

from lowering.errors import EqsatError, suggestion
from lowering.formats.onnx import footprint, graphs, opsets
from lowering.formats.onnx.graphs import STANDARD, without
from lowering.formats.onnx.options import OnnxOptions
from lowering.formats.onnx.origin import Origin, Source
from lowering.formats.onnx.passthrough import inline_tensors
from lowering.formats.onnx.reader import Reader
from lowering.formats.onnx.scope import Facts, Scope
from lowering.formats.onnx.target import Target
from lowering.formats.onnx.tensors import is_external, read_tensor
from lowering.formats.onnx.value_types import dimension_name, fixed_size, read_type, type_proto
from lowering.ir import dims
from lowering.ir.expr import VAR, Expr, postorder
from lowering.ir.program import Function, Program
from lowering.ir.types import TensorType, UnknownType


def read_model(model: ModelProto, path: Path | None, options: OnnxOptions) -> Program:
    try:
        return _read(model, path, options)
    except EqsatError as error:
        raise EqsatError(f"{path.name}: {error}" if path else str(error)) from None


def _read(model: ModelProto, path: Path | None, options: OnnxOptions) -> Program:
    if not isinstance(model, ModelProto):
        raise EqsatError(f"expected a path or a ModelProto, not {type(model).__name__}")
    if not model.graph.output or not model.opset_import:
        raise EqsatError("not an ONNX model, or a truncated one: it has no outputs or no opset")
    if model.training_info:
        raise EqsatError("the model has training graphs, which refer to values that optimizing may remove")
    folder = path and path.parent
    imports = {
        "" if entry.domain in STANDARD else entry.domain: entry.version for entry in model.opset_import
    }
    header = _header(model, imports.get("", 1), options, folder)
    graph = header.graph
    scope = Scope(Facts(Target(options.opset or imports.get("", 1), options.fold_limit), folder))
    unnamed = _namesakes(graph.input) if options.independent_dims else set()
    params = {value.name: scope.parameter(_parameter(value, scope.facts, unnamed)) for value in graph.input}
    typical = _typical_sizes(params, options.typical_shape)
    local = {(function.domain, function.name) for function in model.functions}
    reader = Reader(scope.facts, imports, local)
    outputs = _output_names(model, options)
    results = reader.graph(model.graph, scope, ChainMap(dict(params)), outputs)
    if options.outputs:
        live = set(postorder(results))
        scope.params = [param for param in scope.params if param in live]
        _keep(graph.input, {param.attrs["name"] for param in scope.params})
    _declare_outputs(model, header, dict(zip(outputs, results, strict=True)), outputs, options)
    functions = _reachable(scope.function("main", results)[0], reader.bodies)
    inputs = {value.name for value in graph.input}
    defaults = {t.name: read_tensor(t, t.name, folder) for t in model.graph.initializer if t.name in inputs}
    external = any(map(is_external, (*model.graph.initializer, *graphs.held_tensors(model.graph.node))))
    sizes = footprint.file_bytes(model, path), footprint.weight_bytes(model, folder)
    return Program(
        functions,
        Origin(
            model, path, options, scope.facts.target, header, defaults, functions, external, *sizes, typical
        ),
    )


def _header(model: ModelProto, opset: int, options: OnnxOptions, folder: Path | None) -> ModelProto:
    header = without(model, "graph")
    header.graph.CopyFrom(graphs.emptied(model.graph))
    header.graph.name = header.graph.name or "main"
    header.ir_version = max(model.ir_version, 4)
    inputs = {value.name for value in model.graph.input}
    if options.freeze_initializers or model.ir_version < 4:
        inputs -= {tensor.name for tensor in model.graph.initializer}
    _keep(header.graph.input, inputs - {sparse.values.name for sparse in model.graph.sparse_initializer})
    _fix_shapes(header.graph.input, options.fix_shape, by_name=not options.independent_dims)
    for function in header.functions:
        inline_tensors(function.node, folder)
    if options.opset not in (None, opset):
        _raise_opset(header, opset, options.opset or 0)
    return header


def _keep(values: MutableSequence[ValueInfoProto], names: set[str]) -> None:
    for index in reversed(range(len(values))):
        if values[index].name not in names:
            del values[index]


def _raise_opset(header: ModelProto, old: int, new: int) -> None:
    if not old <= new <= opsets.NEWEST:
        raise EqsatError(f"the opset can be from the model's own, {old}, up to {opsets.NEWEST}, not {new}")
    header.ir_version = max(header.ir_version, opsets.least_ir_version(new))
    if not any(entry.domain in STANDARD for entry in header.opset_import):
        header.opset_import.add(domain="")
    for function in header.functions:
        own = next((entry.version for entry in function.opset_import if entry.domain in STANDARD), old)
        _raise_nodes(function.node, own, new)
    for entry in (*header.opset_import, *(e for function in header.functions for e in function.opset_import)):
        if entry.domain in STANDARD:
            entry.version = new


def _raise_nodes(nodes: MutableSequence[NodeProto], old: int, new: int) -> None:
    raised = []
    for node in nodes:
        for graph in graphs.subgraphs(node):
            _raise_nodes(graph.node, old, new)
        raised += opsets.upgraded(node, old, new) if node.domain in STANDARD else [without(node)]
    del nodes[:]
    nodes.extend(raised)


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
        symbol = dims.symbol(name) if name and not name.startswith(dims.ANONYMOUS) else facts.sizes.fresh()
        facts.sizes.given.add(str(symbol))
        return symbol

    param = VAR(value.name, read_type(value.type, size))
    if param.type == UnknownType():
        facts.protos[param] = value.type
    return param


def _typical_sizes(params: Mapping[str, Expr], shapes: Mapping[str, Sequence[int]]) -> dict[str, int]:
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
    known = {name for node in model.graph.node for name in node.output if name}
    known.update(value.name for value in (*model.graph.input, *model.graph.initializer))
    for name in options.outputs or ():
        if name not in known:
            raise EqsatError(f"the model has no value {name!r} to make an output{suggestion(name, known)}")
    return list(dict.fromkeys(options.outputs or ())) or [value.name for value in model.graph.output]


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
        inferred = type_proto(type) if isinstance(type, TensorType) else described.get(name, type_proto(type))
        header.graph.output.append(original.get(name) or helper.make_value_info(name, inferred))
        declared = header.graph.output[-1].type.tensor_type.shape.dim
        if options.fix_shape and isinstance(type, TensorType) and type.rank == len(declared):
            for dim, size in zip(declared, type.shape, strict=True):
                if isinstance(size, int):
                    dim.dim_value = size


def _reachable(main: Function, bodies: Mapping[str, Function]) -> tuple[Function, ...]:
    functions = [main]
    for function in functions:
        sources = (node.attrs.get("source") for node in function.nodes)
        functions += [bodies[body.function] for s in sources if isinstance(s, Source) for body in s.bodies]
    return tuple(functions)
