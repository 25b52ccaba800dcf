"""The steps that add a function or a subgraph to a random ONNX graph. Importing this adds them to STEPS."""

from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper
from random_steps import (
    Unfit,
    along_an_axis,
    axis_of,
    binary,
    computed_reshape,
    constant_reshape,
    convolved,
    enlarged,
    extent,
    gathered,
    measured,
    product,
    ranked,
    size,
    split,
    stale_note,
    step,
)


def result_of(g, body, code=None):
    """The body's last value, as a node of its own. The body may fail on inputs on which its graph ran."""
    x = body.values[-1]
    g.rough |= any(each.rough for each in body.values[len(g.values) :]) or x.rough
    code = code or x.code
    if code != x.code and (x.rough or x.sample.dtype.kind == "f"):
        code = x.code
    return helper.make_tensor_value_info(body.op("Cast", x, to=code), code, None)


def nested(g, values, live=None):
    if g.depth >= 2:
        raise Unfit
    return g.inner(values, live).grow(g.pick(0, 1, 2, 3))


@step()
def called(g):
    x = ranked(g)
    body = nested(g, [x])
    result, name = result_of(g, body), g.name()
    nodes = [
        helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in body.weights
    ] + body.nodes
    g.functions.append(
        helper.make_function("local", name, [x.name], [result.name], nodes, body.model([], []).opset_import)
    )
    return stale_note(g, g.op(f"local.{name}", x), body.values[-1])


@step(3)
def branched(g):
    """Each branch need run only where it is taken, and one that never is may hold anything."""
    x = ranked(g)
    axis, limit = axis_of(g, x), g.pick(1, 2, 4, 8, 99)
    measure = extent(g, x, axis)
    if g.chance(0.5):  # a condition that depends on the data, so that no shape decides it
        nothing = g.op(
            "Cast",
            g.op("ReduceSum", g.op("Cast", g.op("Less", x, x), to=TensorProto.FLOAT), keepdims=0),
            to=TensorProto.INT64,
        )
        measure = g.op("Add", measure, nothing)
    branches, code = {}, None
    for key, taken in (("then_branch", True), ("else_branch", False)):
        live = [i for i in g.live if (x.arrays[i].shape[axis] < limit) == taken]
        body = nested(g, list(g.values), live)
        result = result_of(g, body, code)
        code = result.type.tensor_type.elem_type
        if not live and g.chance(0.7):
            result.name = body.op("Cast", np.ravel(body.pick(*_UNCHECKED)(body))[0].item(), to=code)
        branches[key] = body.proto([], [result])
    return g.op("If", g.op("Less", measure, g.constant([limit])), **branches)


def variable(g, x, arrays=None):
    return replace(x, name=g.name(), arrays=arrays or x.arrays)


@step(2)
def looped(g):
    """Without a run of its body, the shape of what a loop collects is not specified."""
    carried = variable(g, x := ranked(g))
    body, collects = nested(g, [*g.values, carried]), g.chance(0.5)
    if body.values[-1].rough and not x.rough:
        raise Unfit  # the body may decide by what it takes for exact
    scalars = [
        helper.make_tensor_value_info(g.name(), code, []) for code in (TensorProto.INT64, TensorProto.BOOL)
    ]
    going = helper.make_tensor_value_info(body.op("Identity", scalars[1].name), TensorProto.BOOL, [])
    results = [going, result_of(g, body, x.code), *[result_of(g, body)] * collects]
    count = (
        g.op("Mod", size(g, x), g.constant([3]))
        if g.opset >= 10 and not collects
        else g.constant(g.pick(1, 2))
    )
    graph = body.proto([*scalars, carried.declared(g.chance(0.7))], results)
    return g.op("Loop", count, "", x, body=graph, outputs=1 + collects)


@step()
def scanned(g):
    x = g.value(lambda x: x.rank >= 2 and x.sample.shape[0], "fi")
    g.live = [i for i in g.live if len(x.arrays[i])]
    if not g.live:
        raise Unfit
    row = variable(g, x, {i: x.arrays[i][0] for i in g.live})
    body = nested(g, [*g.values, row])
    return g.op(
        "Scan", x, num_scan_inputs=1, body=body.proto([row.declared(g.chance(0.7))], [result_of(g, body)])
    )


_UNCHECKED = (
    binary,
    along_an_axis,
    computed_reshape,
    constant_reshape,
    split,
    enlarged,
    product,
    convolved,
    gathered,
    measured,
)
