"""Random ONNX models, built without eqsat.

A graph grows by steps. Each is run in ONNX Runtime on a few sets of inputs of different sizes, and stays only if
it runs, so a step may propose nonsense. The sets on which it fails are dropped, which is seldom allowed.
"""

import itertools
import random
from dataclasses import dataclass, field, replace

import numpy as np
import random_chains  # noqa: F401
import random_subgraphs  # noqa: F401
from isolated import outcomes
from onnx import helper, numpy_helper
from random_steps import STEPS, Unfit

from lowering.formats.onnx import opsets

OPSETS = (9, 10, 11, 12, 13, 13, 14, 15, 17, 17, 18, 19, 20, 22)
SYMBOLS = ("a", "b", "c")
SIZES = (0, 1, 2, 3, 5, 7, 8, 9, 15, 17, 31, 32, 33)
_MOST_ELEMENTS = 40_000


@dataclass(eq=False)
class Value:
    name: str
    arrays: dict  # by the number of a set of inputs
    rough: bool = False  # rounding may have touched it, so nothing may be decided by it

    @property
    def sample(self):
        return self.arrays[min(self.arrays)]

    @property
    def code(self):
        return helper.np_dtype_to_tensor_dtype(self.sample.dtype)

    @property
    def rank(self):
        return self.sample.ndim

    def size(self, axis):
        """The axis's size, if that is the same on all inputs."""
        sizes = {array.shape[axis] for array in self.arrays.values()}
        return sizes.pop() if len(sizes) == 1 else None

    def declared(self, ranked=False):
        return helper.make_tensor_value_info(self.name, self.code, [None] * self.rank if ranked else None)


@dataclass
class Graph:
    rng: random.Random
    opset: int
    live: list  # the numbers of the sets of inputs on which it runs
    values: list
    names: itertools.count = field(default_factory=itertools.count)
    functions: list = field(default_factory=list)
    depth: int = 0
    nodes: list = field(default_factory=list)
    weights: list = field(default_factory=list)
    notes: list = field(default_factory=list)  # its value_info
    rough: bool = False  # of the step being proposed

    def name(self):
        return f"v{next(self.names)}"

    def pick(self, *choices):
        return self.rng.choice(choices)

    def chance(self, probability):
        return self.rng.random() < probability

    def value(self, condition=lambda x: True, kinds="f"):
        """Most often a recent one."""
        fitting = [x for x in self.values if x.sample.dtype.kind in kinds and condition(x)]
        if not fitting:
            raise Unfit
        x = fitting[-1] if self.chance(0.55) else self.pick(*fitting)
        self.rough |= x.rough
        return x

    def constant(self, values, dtype=np.int64):
        tensor = numpy_helper.from_array(np.asarray(values, dtype), self.name())
        if self.chance(0.5):
            return self.op("Constant", value=tensor)
        self.weights.append(tensor)
        return tensor.name

    def numbers(self, shape, dtype):
        """Small halves, whose sums and products are exact."""
        scale = 0.5 if np.dtype(dtype).kind == "f" else 1
        drawn = np.random.default_rng(self.rng.getrandbits(32)).integers(-4, 5, shape)
        return np.asarray(drawn * scale).astype(dtype)

    def weight(self, shape, like):
        return self.constant(self.numbers(shape, like.sample.dtype), like.sample.dtype)

    def op(self, op_type, *inputs, outputs=None, **attributes):
        """The name of its result, or a list of them. An attribute becomes an input where the opset wants one."""
        names = [getattr(x, "name", x) for x in inputs]
        for key in opsets.moved_inputs(op_type, self.opset):
            given = attributes.pop(key, None)
            dtype = inputs[0].sample.dtype if key in opsets.TYPED_AS_DATA and given is not None else np.int64
            names.append(
                "" if given is None else given if isinstance(given, str) else self.constant(given, dtype)
            )
        while names and not names[-1] and op_type != "Loop":
            names.pop()
        if any(
            value == [] or (key in ("starts", "ends", "pads", "k") and isinstance(value, str))
            for key, value in attributes.items()
        ):
            raise Unfit
        results = [self.name() for _ in range(outputs or 1)]
        domain, _, op_type = op_type.rpartition(".")
        self.nodes.append(helper.make_node(op_type, names, results, domain=domain or None, **attributes))
        return results if outputs else results[0]

    def inner(self, values, live=None):
        """An empty graph that may read these values."""
        return replace(
            self,
            live=list(live or self.live),
            values=values,
            depth=self.depth + 1,
            nodes=[],
            weights=[],
            notes=[],
        )

    def proto(self, inputs, outputs):
        return helper.make_graph(
            self.nodes, self.name(), inputs, outputs, self.weights, value_info=self.notes
        )

    def model(self, inputs, outputs):
        imports = [
            helper.make_opsetid(*each) for each in (("", self.opset), ("com.microsoft", 1), ("local", 1))
        ]
        version = max(opsets.least_ir_version(self.opset), 8)
        return helper.make_model(
            self.proto(inputs, outputs), opset_imports=imports, ir_version=version, functions=self.functions
        )

    def grow(self, count):
        for _ in range(4 * count):
            if (count := count - self._step()) == 0:
                break
        return self

    def _step(self):
        trial = replace(self, nodes=[], weights=[], notes=[], functions=list(self.functions), rough=False)
        try:
            made = self.pick(*STEPS)(trial)
        except Unfit:
            return False
        names = made if isinstance(made, list) else [made]
        text = trial.proto([], []).SerializeToString()
        read = [x for x in self.values if x.name.encode() in text]
        model = trial.model(
            [x.declared() for x in read], list(map(helper.make_empty_tensor_value_info, names))
        )
        found = outcomes(model, [{x.name: x.arrays[i] for x in read} for i in trial.live])
        results = {i: arrays for i, arrays in zip(trial.live, found, strict=True) if _is_tame(arrays)}
        if self.live[0] not in results or (len(results) < len(self.live) and not self.chance(0.15)):
            return False
        if len({tuple(array.ndim for array in arrays) for arrays in results.values()}) > 1:
            names = []  # it is only an output
        self.live[:], self.functions[:] = results, trial.functions
        self.nodes += trial.nodes
        self.weights += trial.weights
        self.notes += trial.notes
        for position, name in enumerate(names):
            arrays = {i: each[position] for i, each in results.items()}
            self.values.append(Value(name, arrays, trial.rough or not all(map(_is_exact, arrays.values()))))
        return True


def _is_tame(arrays):
    """The runtime's kernels differ on NaN, and large numbers would hide small errors."""
    return not isinstance(arrays, str) and all(
        x.size <= _MOST_ELEMENTS and x.ndim <= 5 and np.all(np.isinf(x) | (np.abs(x.astype(float)) < 4096))
        for x in arrays
    )


def _is_exact(array):
    return array.dtype.kind != "f" or np.array_equal(np.round(array * 64), array * 64)


def _sizes(rng):
    """A different size for each symbol: an ordinary set, two with an empty axis, one with a 1, and any other."""
    sets = [rng.sample(SIZES[2:9], 3), *(rng.sample(SIZES[1:], 3) for _ in range(4))]
    for sizes, axis in zip(sets[1:3], rng.sample(range(3), 2), strict=True):
        sizes[axis] = 0
    if 1 not in sets[3]:
        sets[3][rng.randrange(3)] = 1
    if rng.random() < 0.2:
        sets[4] = [rng.choice((0, 0, 1, 2)) for _ in SYMBOLS]
    return [dict(zip(SYMBOLS, sizes, strict=True)) for sizes in sets]


def _shape(rng):
    while True:
        shape = [
            rng.choice((*SYMBOLS, *SYMBOLS, 1, 1, 2, 3, 4, 6))
            for _ in range(rng.choice((1, 2, 2, 3, 3, 3, 4, 4)))
        ]
        if sum(dim in SYMBOLS for dim in shape) <= 2:
            return shape


def random_model(seed):
    """A model, sets of inputs for it, and the keywords with which to optimize it."""
    rng = random.Random(seed)
    sizes, independent = _sizes(rng), rng.random() < 0.12
    graph, inputs = Graph(rng, rng.choice(OPSETS), list(range(len(sizes))), []), []
    for i in range(rng.choice((1, 2, 2, 3))):
        shape, dtype = _shape(rng), rng.choice(["float32"] * 8 + ["float64", "int64"] * (i > 0) + ["float64"])
        arrays = {
            k: graph.numbers([each.get(dim, dim) for dim in shape], dtype) for k, each in enumerate(sizes)
        }
        graph.values.append(x := Value(f"x{i}", arrays))
        named = ["n" if independent and dim in SYMBOLS else dim for dim in shape]
        inputs.append(helper.make_tensor_value_info(x.name, x.code, named))
    given = list(graph.values)
    graph.grow(rng.randint(2, 9))
    read = {name for node in graph.nodes for name in node.input}
    computed = graph.values[len(given) :] or given
    outputs = [x.declared() for x in computed if x.name not in read or rng.random() < 0.1]
    for x in rng.sample(computed, min(len(computed), rng.randrange(3))):
        outputs.append(helper.make_tensor_value_info(graph.op("Shape", x), helper.TensorProto.INT64, None))
    options = {"exact": rng.random() < 0.3, "independent_dims": independent}
    options["cost_model"] = rng.choice((None, "op-count"))
    options["opset"] = rng.randint(graph.opset, 22) if rng.random() < 0.25 else None
    feeds = [{x.name: x.arrays[i] for x in given} for i in graph.live]
    return graph.model(inputs, outputs or [given[0].declared()]), feeds, options
