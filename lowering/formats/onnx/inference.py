"""The types of nodes that pass through. A shape is believed only where tests hold it against ONNX Runtime."""

from __future__ import annotations

from collections.abc import Mapping

from onnx import TensorProto, TensorShapeProto, TypeProto, checker, defs, helper, shape_inference

from lowering.errors import TypeCheckError
from lowering.formats.onnx import runtime
from lowering.formats.onnx.graphs import STANDARD
from lowering.formats.onnx.shape_rules import Rule, rule_for
from lowering.formats.onnx.sizes import MOST_ELEMENTS, as_elements, is_unwieldy
from lowering.formats.onnx.tensors import as_tensor
from lowering.formats.onnx.value_types import declared_dtype, fixed_size, read_type, shapeless, type_proto
from lowering.formats.onnx.view import View
from lowering.ir import dims
from lowering.ir.dims import Dim
from lowering.ir.dtypes import Array
from lowering.ir.expr import CONST, Expr
from lowering.ir.types import TensorType, Type, UnknownType, compatible, elements

# The operators for which ONNX's inference, as the rules amend it, is tested. It is not believed for any other.
_TESTED = """Abs Acos Acosh Add AffineGrid And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool
BatchNormalization Bernoulli BitCast BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow Cast
CastLike Ceil Celu CenterCropPad Clip Col2Im Compress Concat ConcatFromSequence Constant ConstantOfShape Conv
ConvInteger ConvTranspose Cos Cosh CumProd CumSum DFT DeformConv DepthToSpace DequantizeLinear Det Div Dropout
DynamicQuantizeLinear Elu Equal Erf Exp Expand EyeLike Flatten Floor GRU Gather GatherElements GatherND Gelu
Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater GreaterOrEqual GridSample GroupNormalization
HammingWindow HannWindow HardSigmoid HardSwish Hardmax Identity InstanceNormalization IsInf IsNaN LRN LSTM
LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax LpNormalization LpPool MatMul MatMulInteger Max
MaxPool MaxRoiPool MaxUnpool Mean MeanVarianceNormalization MelWeightMatrix Min Mish Mod Mul Multinomial Neg
NonMaxSuppression NonZero Not OneHot OptionalGetElement OptionalHasElement Or Pad Pow QLinearConv
QLinearMatMul QuantizeLinear RMSNormalization RNN RandomNormal RandomNormalLike RandomUniform
RandomUniformLike Range Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean
ReduceMin ReduceProd ReduceSum ReduceSumSquare RegexFullMatch Relu Reshape Resize ReverseSequence RoiAlign
RotaryEmbedding Round STFT Scatter ScatterElements ScatterND Selu SequenceAt SequenceConstruct SequenceErase
SequenceInsert SequenceLength Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax SoftmaxCrossEntropyLoss
Softplus Softsign SpaceToDepth Split SplitToSequence Sqrt Squeeze StringConcat StringNormalizer StringSplit
Sub Sum Swish Tan Tanh TensorScatter TfIdfVectorizer ThresholdedRelu Tile TopK Transpose Trilu Unique
Unsqueeze Upsample Where Xor"""
TESTED = frozenset(_TESTED.split())
_REFUSALS = (shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError, IndexError)


def operand_types(node: View, protos: Mapping[Expr, TypeProto]) -> dict[str, TypeProto] | None:
    """None if one is not known. `protos` has ONNX's types for the values that a program cannot describe."""
    types = {name: protos.get(x) or type_proto(x.type, node.sizes.label) for name, x in node.named.items()}
    return types if all(type.WhichOneof("value") for type in types.values()) else None


def is_small_constant(x: Expr) -> bool:
    """One that may be a shape, some axes or a count."""
    return x.op is CONST and elements(x.type) <= MOST_ELEMENTS


def small_constants(node: View) -> dict[str, TensorProto]:
    return {
        name: as_tensor(x.attrs["value"].array()) for name, x in node.named.items() if is_small_constant(x)
    }


def onnx_types(node: View, schema: defs.OpSchema, protos: Mapping[Expr, TypeProto]) -> list[TypeProto]:
    """What ONNX infers for each output."""
    types, inferred = operand_types(node, protos), {}
    if types is not None:
        imports = [helper.make_opsetid(schema.domain, node.opset)]
        try:
            inferred = shape_inference.infer_node_outputs(
                schema, node.proto, types, small_constants(node), opset_imports=imports
            )
        except _REFUSALS:
            inferred = {}  # the node may be in a branch that these shapes never take
    return [inferred.get(output, TypeProto()) for output in node.proto.output if output]


def believed(node: View, position: int, inferred: TypeProto) -> tuple[Type, TypeProto]:
    """The type of an output of one of ONNX's operators, as a program and as ONNX describe it."""

    def size(dim: TensorShapeProto.Dimension) -> Dim:
        fixed = fixed_size(dim)
        return fixed if fixed is not None else node.sizes.labelled(dim.dim_param)

    proto = inferred if node.proto.domain in STANDARD and _is_tested(node) else shapeless(inferred)
    rule = rule_for(node.proto, position)
    # A rule corrects only the program's type, so ONNX's is not handed on.
    return _by_rule(node, rule, read_type(proto, size)), shapeless(proto) if rule else proto


def misleads(node: View, inferred: TypeProto, type: Type) -> bool:
    """Whether ONNX's inference, by which the runtime checks the later nodes, is known to be wrong."""
    if node.proto.op_type == "Squeeze" and _squeezed_axes(node) == []:
        return True
    said = read_type(inferred, lambda dim: dim.dim_value if dim.HasField("dim_value") else dims.symbol("any"))
    return not compatible(said, type)


def _is_tested(node: View) -> bool:
    op_type, second = node.proto.op_type, node.optional(1)
    if any(isinstance(x.type, UnknownType) and x.type.dtype for x in node.operands[1:]):
        return False  # ONNX may take an optional input without a shape for one that is left out
    if op_type == "Squeeze":  # for an empty list of axes, the runtime drops every axis of extent 1
        listed = _squeezed_axes(node)
        return bool(listed) or (listed is None and second is None)
    if op_type == "SplitToSequence":  # the runtime heeds `keepdims` even if it is told the parts' sizes
        return second is None or bool(node.get("keepdims"))
    return op_type in TESTED


def _squeezed_axes(node: View) -> object:
    return node.get("axes") if (given := node.optional(1)) is None else node.sizes.vector(given)


def contrib_types(node: View, declared: list[TypeProto]) -> list[Type]:
    """The types of an operator that ONNX does not define. Its declared dtypes hold, or it would not load."""
    proto, types = node.proto, []
    for position, described in zip(node.output_positions, declared, strict=True):
        alike = (
            x
            for i in runtime.inputs_typed_as(proto.domain, proto.op_type, position)
            if (x := node.optional(i)) is not None
        )
        dtype = next((getattr(x.type, "dtype", None) for x in alike), None)
        types.append(
            _by_rule(node, rule_for(proto, position), UnknownType(dtype or declared_dtype(described)))
        )
    return types


def _by_rule(node: View, rule: Rule | None, type: Type) -> Type:
    if rule is None or not isinstance(type, TensorType | UnknownType) or type.dtype is None:
        return type
    try:
        shape = rule(node, type)
    except TypeCheckError:
        return type
    sized = (
        node.sizes.fresh() if dim is None or is_unwieldy(dim) or (isinstance(dim, int) and dim < 0) else dim
        for dim in shape
    )
    return TensorType(tuple(sized), type.dtype)


def measured(node: View) -> Array | None:
    """The elements of a Shape or a Size."""
    if node.proto.op_type not in ("Shape", "Size") or not isinstance(node.x.type, TensorType):
        return None
    node.sizes.note_extents(node.x.shape)
    if node.proto.op_type == "Size":
        return as_elements([dims.product(node.x.shape)], ())
    shape = node.x.shape[node.get("start") : node.get("end")]
    return as_elements(shape, [len(shape)])
