"""ONNX's node tests with other sizes, ranks, attributes and opsets: the reader's types against the runtime's."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from isolated import outcomes
from onnx import AttributeProto, NodeProto, defs, helper, numpy_helper, parser, printer

from benchmarks.onnx_node_tests import cases
from eqsat.targets.onnxruntime.calibration import amounts
from lowering.formats.onnx import opsets, read_onnx, runtime
from lowering.formats.onnx.graphs import subgraphs, without
from lowering.ir import dims
from lowering.ir.types import TensorType, leaves

SIZES = (0, 1, 1, 2, 3, 4, 5, 7, 9)
_FLAGS = ("allowzero", "ceil_mode", "keepdims", "noop_with_empty_axes", "onesided")
IMPORTS = [helper.make_opsetid("com.microsoft", 1)]


@dataclass(frozen=True)
class Trial:
    node: NodeProto
    opset: int
    feed: dict  # an array for each input, or a list of them for a sequence
    sequences: tuple = ()  # the outputs that are sequences

    def model(self, shapes, constants=()):
        """A sequence is built from its tensors, and its last one is taken from a sequence that results."""
        nodes, arrays = [self.node], {}
        for name, value in self.feed.items():
            if isinstance(value, list):
                parts = {f"{name}.{i}": part for i, part in enumerate(value)}
                nodes.insert(0, helper.make_node("SequenceConstruct", list(parts), [name]))
            arrays |= parts if isinstance(value, list) else {name: value}
        if self.sequences:
            nodes.append(
                helper.make_node("Constant", [], ["last"], value=numpy_helper.from_array(np.array(-1)))
            )
            nodes += [
                helper.make_node("SequenceAt", [name, "last"], [f"{name}.last"]) for name in self.sequences
            ]
        weights = [numpy_helper.from_array(arrays.pop(name), name) for name in constants]
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shapes(name, x))
            for name, x in arrays.items()
        ]
        names = [name + ".last" * (name in self.sequences) for name in self.node.output if name]
        graph = helper.make_graph(
            nodes, "trial", inputs, map(helper.make_empty_tensor_value_info, names), weights
        )
        imports = [helper.make_opsetid("", self.opset), *IMPORTS]
        return helper.make_model(
            graph, opset_imports=imports, ir_version=opsets.least_ir_version(self.opset)
        ), arrays

    def results(self):
        """What the runtime gives when it is told no shape; None if it fails."""
        if self.node.op_type == "ConstantOfShape" and np.prod(*self.feed.values(), dtype=float) > 1e5:
            return None
        model, arrays = self.model(lambda name, x: None)
        (found,) = outcomes(model, [arrays])
        return None if isinstance(found, str) or self.is_malformed else found

    @property
    def is_malformed(self):
        """The runtime does not check an empty operand of a Concat, nor the scalars of a Range that it spells out."""
        arrays = list(self.feed.values())
        if self.node.op_type in ("Concat", "ConcatFromSequence"):
            given = {attribute.name: attribute.i for attribute in self.node.attribute}
            parts = arrays if self.node.op_type == "Concat" else arrays[0]
            return (
                len(
                    {tuple(np.delete(x.shape, [] if given.get("new_axis") else given["axis"])) for x in parts}
                )
                > 1
            )
        return self.node.op_type == "Range" and arrays[0].dtype == np.float16 and any(x.ndim for x in arrays)


def _floats(*shape):
    return np.ones(shape, np.float32)


_ROWS, _VECTOR, _SEQUENCE = _floats(2, 3, 4), _floats(4), [_floats(2, 3), _floats(2, 3)]
_BYTES = _ROWS.astype(np.uint8), _floats(), np.ones((), np.uint8), _floats(), np.ones((), np.uint8)
# For what ONNX has no case of one node. The inputs are a, b, c and so on; an output named s is a sequence.
_MORE = {
    "y=ConcatFromSequence<axis=1,new_axis=1>(a)": [_SEQUENCE],
    "y=ConcatFromSequence<axis=0>(a)": [[_floats(2, 3), _floats(1, 3)]],
    "y=SequenceAt(a,b)": [[_floats(2, 3), _floats(1, 3)], np.array(1)],
    "s=SequenceConstruct(a,b)": [_floats(2, 3), _floats(2, 4)],
    "s=SequenceErase(a)": [_SEQUENCE],
    "y=SequenceLength(a)": [_SEQUENCE],
    "s=SplitToSequence<axis=1,keepdims=0>(a,b)": [_ROWS, np.array(1)],
    "y=Einsum<equation=\"...ij,...jk\">(a,b)": [_ROWS, _floats(2, 4, 5)],
    "y=Einsum<equation=\"bA,ba\">(a,b)": [_floats(2, 3), _floats(2, 4)],
    "y=MaxRoiPool<pooled_shape=[2,2]>(a,b)": [_floats(1, 2, 4, 4), np.array([[0, 0, 0, 2, 2]], np.float32)],
    "y=Multinomial<sample_size=3>(a)": [_floats(2, 4)],
    "y=RandomNormal<shape=[2,3]>()": [],
    "y=RandomUniform<shape=[2,3]>()": [],
    **{f"y={name}(a)": [_ROWS] for name in ("GlobalLpPool", "LpNormalization", "Mish")},
    **{f"y={name}(a)": [_ROWS] for name in ("Bernoulli", "RandomNormalLike", "RandomUniformLike")},
    **{f"y=com.microsoft.{name}(a)": [_ROWS] for name in ("FastGelu", "Gelu", "QuickGelu")},
    **{f"y=com.microsoft.QLinear{name}(a,b,c,d,e)": _BYTES for name in ("LeakyRelu", "Sigmoid")},
    "y=com.microsoft.BiasGelu(a,b)": [_ROWS, _VECTOR],
    "y=com.microsoft.RotaryEmbedding(a,b,c,d)": [_ROWS, np.array([0]), _floats(9, 2), _floats(9, 2)],
    "y=com.microsoft.Attention<num_heads=2>(a,b,c)": [_ROWS, _floats(4, 12), _floats(12)],
    "y=com.microsoft.MultiHeadAttention<num_heads=2>(a,b,c)": [_ROWS, _floats(2, 5, 4), _floats(2, 5, 6)],
    "y=SimplifiedLayerNormalization(a,b)": [_ROWS, _VECTOR],
    'y,"","",z=com.microsoft.SkipLayerNormalization(a,b,c)': [_ROWS, _ROWS, _VECTOR],
    'y,"","",z=com.microsoft.SkipSimplifiedLayerNormalization(a,b,c)': [_ROWS, _ROWS, _VECTOR],
    "y=com.microsoft.MatMulNBits<K=16,N=4,bits=4,block_size=16>(a,b,c)": [
        _floats(2, 3, 16), np.ones((4, 1, 8), np.uint8), _VECTOR,
    ],
}  # fmt: skip


@cache
def node_tests():
    """The cases of one node, by domain and operator."""
    trials = defaultdict(list)
    for text, arrays in _MORE.items():
        node = parser.parse_node(text)
        sequences = tuple(name for name in node.output if name == "s")
        trials[node.domain, node.op_type].append(
            Trial(node, 18, dict(zip("abcde", arrays, strict=False)), sequences)
        )
    for case in cases():
        graph = case.model.graph
        if len(graph.node) != 1 or "/" in case.name or graph.node[0].domain or subgraphs(graph.node[0]):
            continue
        arrays = [x for value in case.feed.values() for x in (value if isinstance(value, list) else [value])]
        if all(isinstance(x, np.ndarray) and x.size < 5000 and x.dtype.kind in "biufO" for x in arrays):
            sequences = tuple(v.name for v in graph.output if v.type.HasField("sequence_type"))
            versions = range(min(case.model.opset_import[0].version, runtime.newest_opset()), 0, -1)
            opset = next((v for v in versions if runtime.has_operator(graph.node[0].op_type, v)), 1)
            trials["", graph.node[0].op_type].append(Trial(graph.node[0], opset, case.feed, sequences))
    return trials


def _is_parameter(value):
    """Shapes, axes, counts and scales."""
    return isinstance(value, np.ndarray) and value.ndim <= 1 and value.size <= 8 and value.dtype.kind != "O"


def _resized(value, change):
    if isinstance(value, list):
        return [_resized(part, change) for part in value]
    return np.resize(value, change(value.shape))


def _one_size_everywhere(trial, rng):
    shapes = [x.shape for x in trial.feed.values() if isinstance(x, np.ndarray)]
    old, new = rng.choice([size for shape in shapes for size in shape] or [2]), int(rng.choice(SIZES))
    kept = {name for name, x in list(trial.feed.items())[1:] if _is_parameter(x) and rng.random() < 0.7}
    changed = {
        name: _resized(x, lambda shape: [new if size == old else size for size in shape])
        for name, x in trial.feed.items()
        if name not in kept
    }
    return replace(trial, feed=trial.feed | changed)


def _one_operand(trial, rng):
    """An axis of one input gets another size, goes, or is added."""

    def change(shape):
        at, new = rng.integers(len(shape) + 1), [int(rng.choice(SIZES))]
        return [*shape[:at], *(new if rng.random() < 0.85 else ()), *shape[at + (rng.random() < 0.85) :]]

    names = list(trial.feed)
    name = names[rng.integers(len(names)) * rng.integers(2)] if names else None
    return replace(trial, feed=trial.feed | {name: _resized(trial.feed[name], change)}) if name else trial


def _other_numbers(values, rng):
    values = list(values)
    if values and rng.random() < 0.9:
        at = rng.integers(len(values))
        values[at] = (
            rng.choice([values[at] + 1, values[at] - 1, -values[at], 0, 1, 2]) if abs(values[at]) < 99 else 1
        )
        return values
    return []


def _one_parameter(trial, rng):
    names = [name for name, x in trial.feed.items() if _is_parameter(x) and x.size and x.dtype.kind in "if"]
    if not names:
        return trial
    old = trial.feed[name := names[rng.integers(len(names))]]
    new = np.array(_other_numbers(old.reshape(-1).tolist(), rng), old.dtype)
    return replace(trial, feed=trial.feed | {name: new.reshape(old.shape) if new.size else new})


def _one_attribute(trial, rng):
    schema, node = opsets.schema(trial.node.op_type, trial.opset), without(trial.node)
    declared = opsets.signature(schema) if schema else None
    given = {a.name: a for a in node.attribute}
    every = {**(declared.defaults if declared else {}), **given}
    numbers = [
        name for name, a in sorted(every.items()) if a.type in (AttributeProto.INT, AttributeProto.INTS)
    ]
    if not numbers:
        return trial
    attribute = without(every[numbers[rng.integers(len(numbers))]])
    if attribute.type == AttributeProto.INT:
        other = int((_other_numbers([attribute.i], rng) or [0])[0])
        attribute.i = other % 2 if attribute.name in _FLAGS else other
    else:
        attribute.ints[:] = map(int, _other_numbers(attribute.ints, rng))
    del node.attribute[:]
    node.attribute.extend((given | {attribute.name: attribute}).values())
    return replace(trial, node=node)


@cache
def _versions(op_type):
    return sorted(
        s.since_version for s in defs.get_all_schemas_with_history() if s.name == op_type and not s.domain
    )


def _older_opset(trial, rng):
    """The inputs that were attributes then are moved there."""
    opset = max(int(rng.choice(_versions(trial.node.op_type) or [trial.opset])), opsets.OLDEST)
    if opset >= trial.opset:
        return trial
    node, feed, op_type = without(trial.node), dict(trial.feed), trial.node.op_type
    if not opsets.moved_inputs(op_type, opset) and (moved := opsets.moved_inputs(op_type, trial.opset)):
        for name, given in zip(moved, trial.node.input[1:], strict=False):
            value = feed.pop(given, np.zeros(0))
            if value.size:
                listed = value.ndim > 0 and name != "k"
                node.attribute.append(
                    helper.make_attribute(name, value.reshape(-1).tolist() if listed else value.item(0))
                )
        del node.input[1:]
    return replace(trial, node=node, opset=opset, feed=feed)


CHANGES = (
    _one_size_everywhere,
    _one_size_everywhere,
    _one_operand,
    _one_operand,
    _one_parameter,
    _one_attribute,
)


def varied(trial, rng):
    trial = _older_opset(trial, rng)
    for _ in range(rng.integers(4)):
        trial = CHANGES[rng.integers(len(CHANGES))](trial, rng)
    return trial


def wrong_types(trial, results, rng):
    """The trial is read with fixed sizes, with a symbol for each size, and with some axes and ranks unknown.

    Each is priced too, at guessed sizes that need not fit together.
    """
    spellings = (
        lambda name, axis, size: size,
        lambda name, axis, size: f"size{size}",
        lambda name, axis, size: f"{name}_{axis}" if rng.random() < 0.5 else size,
    )
    for spell in spellings:
        sizes = {}

        def shapes(name, x, spell=spell, sizes=sizes):
            shape = [spell(name, axis, size) for axis, size in enumerate(x.shape)]
            sizes.update(zip(shape, x.shape, strict=True))
            return None if spell is spellings[-1] and rng.random() < 0.3 else shape

        constants = [
            name for name, x in list(trial.feed.items())[1:] if _is_parameter(x) and rng.random() < 0.8
        ]
        model, _ = trial.model(shapes, constants)
        program = read_onnx(model)
        if not all(0 <= amount < math.inf for amount in amounts(program, 16).values()):
            yield f"it has no price:\n{printer.to_text(model.graph)}"
        types = leaves(program.function().result.type)
        for type, result in zip(types, results, strict=True):
            if isinstance(result, np.ndarray) and not fits(type, result, sizes):
                yield f"{type} is {result.dtype}{list(result.shape)}, where {sizes}:\n{printer.to_text(model.graph)}"


def fits(type, array, sizes):
    """A symbol that has no size yet takes the one that it first meets."""
    if type.dtype not in (None, array.dtype.name):
        return False
    if not isinstance(type, TensorType):
        return True
    for dim, size in zip(type.shape, array.shape, strict=False):
        if not isinstance(dim, int) and dim.name:
            sizes.setdefault(dim.name, size)
        try:
            if dims.size_of(dim, sizes) != size:
                return False
        except KeyError:
            continue
    return type.rank == array.ndim
