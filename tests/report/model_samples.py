"""ONNX models whose reports have something to say."""

from onnx_helpers import parsed

HOSTILE = '</text></svg><script>document.title="run"</script><img src="x">&amp;\x1b[31m'


def blocks(count, size="n"):
    """Each block has a spelled-out hard swish, which ONNX Runtime fuses only once it is respelled."""
    block = """c{i} = Conv(v{i}, w{i}) a{i} = Add(c{i}, three) k{i} = Clip(a{i}, zero, six)
        m{i} = Mul(c{i}, k{i}) v{j} = Div(m{i}, six)"""
    nodes = " ".join(block.format(i=i, j=i + 1) for i in range(count))
    graph = f"""(float[1,16,{size},32] v0) => (float[1,16,{size},32] y)
        <float zero = {{0}}, float three = {{3}}, float six = {{6}}> {{ {nodes} y = Conv(v{count}, w{count}) }}"""
    model = parsed(graph, 13, **{f"w{i}": (16, 16, 1, 1) for i in range(count + 1)})
    for node in model.graph.node:
        node.name = f"/features/{node.output[0]}/{node.op_type}"
    return model


def hostile(count):
    model = blocks(count)
    for i, node in enumerate(model.graph.node):
        node.name = f"{i}{HOSTILE * 3}"
    model.graph.input[0].name = model.graph.node[0].input[0] = HOSTILE
    return model


def product(dtype="float"):
    graph = (
        f"({dtype}[128,256] x, {dtype}[256,256] w) => ({dtype}[128,256] y) {{ m = MatMul(x, w) y = Sin(m) }}"
    )
    return parsed(graph)
