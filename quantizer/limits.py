"""The operators that a model may use and their limits: one table for errors, `inspect` and the manual."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from qcompile.quantizer.errors import UserError
from qcompile.quantizer.float_graph import Conv, FloatGraph, Pointwise
from qcompile.quantizer.graph import Host, Node, ToArray, ToMap

MIN_OPSET = 7
MAX_FILE_BYTES = 4 << 30
MAX_ONNX_BYTES = 2 << 30  # protobuf's limit; external data is apart from it
MAX_WEIGHTS = 500_000_000
MAX_NODES = 50_000
MAX_TENSOR_VALUES = 1 << 28


class Refused(Exception):
    """One layer breaks a limit."""

    def __init__(self, limit: Limit, detail: str) -> None:
        super().__init__(detail)
        self.limit = limit


@dataclass(frozen=True)
class Limit:
    """`rule` and `advice` are sentences, shown both in the manual and when a layer breaks the rule."""

    applies_to: str
    rule: str
    advice: str

    def require(self, condition: object, detail: str) -> None:
        if not condition:
            raise Refused(self, detail)


LIMITS: list[Limit] = []


def _limit(applies_to: str, rule: str, advice: str) -> Limit:
    LIMITS.append(Limit(applies_to, rule, advice))
    return LIMITS[-1]


_CUT = "If it is part of the post-processing, end the model before it with --outputs."

KNOWN_OPERATOR = _limit("any", "The operator must be a listed one.", f"Replace the layer. {_CUT}")
EXPORTABLE = _limit(
    "PyTorch functions",
    "A PyTorch function must have an ONNX form.",
    "Replace it, or export the model yourself with torch.onnx.export and give the ONNX file.",
)
WELL_FORMED = _limit(
    "any",
    "Inputs and attributes must fit the operator's definition.",
    "Check --input-shape, or export the model again.",
)
KNOWN_ATTRIBUTES = _limit(
    "any", "No attribute or output is ignored: one that is not implemented is refused.", "Export without it."
)
STATIC = _limit(
    "NonZero, If, Loop and the like",
    "Shapes and branches may not depend on the input's values.",
    f"Use TopK or a mask in its place. {_CUT}",
)
CONSTANT_SETTINGS = _limit(
    "any", "Weights, shapes, axes and thresholds must be constants.", f"Make it a constant. {_CUT}"
)
FINITE_WEIGHTS = _limit(
    "any", "Weights must be finite numbers.", "Training probably diverged: use an earlier checkpoint."
)
TENSOR_SIZE = _limit(
    "any", f"A tensor has at most {MAX_TENSOR_VALUES:,} values.", "Use a smaller --input-shape."
)
SPATIAL_RANK = _limit(
    "Conv, ConvTranspose, pools", "There are one or two spatial axes.", "Fold the third into the channels."
)
ONE_FRAME = _limit(
    "Conv, ConvTranspose, pools, NonMaxSuppression",
    "The first axis has the size 1.",
    "Export at batch 1, and do not fold other axes into the batch.",
)
INPUT_CHANNELS = _limit(
    "Conv, ConvTranspose", "The input has the channels that the weights have.", "Check --input-shape."
)
WINDOW_FITS = _limit("Conv, pools", "The window fits in the padded input.", "Use a larger --input-shape.")
BATCH_NORM = _limit("BatchNormalization", "Statistics are per channel.", "Export with opset 9 or later.")
RESIZE = _limit(
    "Resize", "The whole tensor is resized, to stated scales or sizes.", "Use Slice, then Resize."
)
CAST = _limit(
    "Cast", "The type is a float of 16 to 64 bits, bool, uint8, int32 or int64.", "Cast to one of these."
)
EINSUM = _limit("Einsum", "There are one or two operands, and no letter repeats in one.", "Use MatMul.")
SCATTER = _limit("ScatterND", "Values are replaced, not accumulated.", "Write it with Concat or Add.")
ARM_INDEX = _limit(
    "Gather, ArgMax and the like",
    "An index on the ARM is a float32, so it is below 16,777,216.",
    f"Use a smaller --input-shape. {_CUT}",
)


@dataclass(frozen=True)
class Family:
    """ONNX operators that are treated alike."""

    operators: tuple[str, ...]
    where: str
    notes: str


def _family(operators: str, where: str, notes: str) -> Family:
    return Family(tuple(operators.split()), where, notes)


FAMILIES = (
    _family("Conv", "overlay", "1-D and 2-D; any kernel, stride, dilation, groups and padding."),
    _family("ConvTranspose", "overlay", "As Conv. It becomes a convolution and a depth-to-space step."),
    _family(
        "Gemm MatMul Einsum", "overlay", "With constant weights. A product of two tensors runs on the ARM."
    ),
    _family("BatchNormalization", "overlay", "Folded into a neighbouring convolution where there is one."),
    _family(
        "MaxPool AveragePool LpPool GlobalMaxPool GlobalAveragePool GlobalLpPool",
        "overlay",
        "With `ceil_mode`, dilation and either `count_include_pad`. PyTorch's adaptive pools, at any size. "
        "The positions of maxima, and PyTorch's MaxUnpool2d, run on the ARM.",
    ),
    _family(
        "ReduceMean ReduceSum ReduceMax",
        "overlay",
        "Over spatial axes; a mean or sum also over channels. Otherwise on the ARM.",
    ),
    _family(
        "Resize Upsample",
        "overlay",
        "Nearest and linear, with every alignment, and antialiasing. Cubic runs on the ARM.",
    ),
    _family("Relu Clip HardSigmoid LeakyRelu PRelu Neg", "overlay", "Part of the layer before."),
    _family(
        "Abs Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSwish Log Mish Reciprocal Round Selu Shrink "
        "Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tanh ThresholdedRelu",
        "overlay",
        "By table. A chain of elementwise operators on one tensor, such as `x * sigmoid(x)`, is one table.",
    ),
    _family("Add Sub Mul Sum Mean", "overlay", "Of tensors or constants, with broadcasting."),
    _family(
        "Div Pow Mod Max Min Where Equal Less LessOrEqual Greater GreaterOrEqual And Or Xor Not "
        "IsInf IsNaN Cast CastLike",
        "overlay or ARM",
        "On the overlay as part of a function of one tensor, as Div by a constant, and as Max or Min of two "
        "maps. Otherwise on the ARM.",
    ),
    _family(
        "Concat Split Slice Gather Pad Tile Expand Reshape Flatten Squeeze Unsqueeze Transpose DepthToSpace "
        "SpaceToDepth",
        "overlay or ARM",
        "On the overlay when, taken together, they pick, join or shuffle channels, rows or columns, pad in "
        "any mode, shuffle pixels, change between NCHW and NHWC, or flatten into a linear layer.",
    ),
    _family(
        "Softmax LogSoftmax ArgMax ArgMin TopK ReduceMin ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSumExp "
        "GatherElements GatherND ScatterND",
        "ARM",
        "",
    ),
    _family(
        "LayerNormalization RMSNormalization InstanceNormalization GroupNormalization LpNormalization LRN",
        "ARM",
        "Slow on large maps, which go to the ARM and back.",
    ),
    _family(
        "NonMaxSuppression",
        "ARM",
        "The output has its largest size. Unused rows are -1, and what is gathered with them is 0.",
    ),
    _family(
        "Identity Dropout Constant Shape Size If",
        "compiler",
        "So is every other operator whose inputs are all constants. If needs a constant condition.",
    ),
)
OPERATORS = frozenset(operator for family in FAMILIES for operator in family.operators)


@dataclass(frozen=True)
class Problem:
    layer: str
    operator: str
    detail: str
    limit: Limit


class UnsupportedModel(UserError):
    """Names every layer that cannot be compiled. Layers with the same problem share an entry."""

    def __init__(self, model: str, problems: Sequence[Problem]) -> None:
        self.problems = tuple(problems)
        groups: dict[tuple[str, str, Limit], list[str]] = {}
        for problem in problems:
            groups.setdefault((problem.operator, problem.detail, problem.limit), []).append(problem.layer)
        lines = [f"{model} has {len(problems)} layer{'s' * (len(problems) > 1)} that cannot be compiled:"]
        for (operator, detail, limit), layers in groups.items():
            lines += [f"  {', '.join(layers)} ({operator}): {detail}.", f"    {limit.rule} {limit.advice}"]
        super().__init__("\n".join(lines))


@dataclass(frozen=True)
class Placement:
    layer: str
    operator: str
    where: Literal["overlay", "arm"]
    shape: tuple[int, ...]
    why: str  # it runs on the ARM


def describe(node: Node) -> str:
    """What a node does, in a few words."""
    match node:
        case Conv(window=window):
            stride = f" stride {window.stride[0]}x{window.stride[1]}" * (window.stride != (1, 1))
            groups = f" groups {node.groups}" * (node.groups > 1)
            return f"Conv {window.kernel[0]}x{window.kernel[1]}{stride}{groups}"
        case Pointwise():
            return f"Activation {node.kind}"
        case Host():
            return node.attributes.get("op", node.kind).capitalize()
    return type(node).__name__


def reason(node: Node, feeds_overlay: bool) -> str:
    if isinstance(node, Host):
        return "the overlay has no unit for it" if feeds_overlay else "post-processing, kept in float"
    return {ToArray: "integers to floats", ToMap: "floats to integers"}.get(type(node), "")


def placement(graph: FloatGraph) -> list[Placement]:
    """Where each node runs."""
    before_overlay: set[str] = set()
    for node in reversed(graph.nodes):
        if node.output in graph.maps or node.output in before_overlay:
            before_overlay.update(node.inputs)
    return [
        Placement(
            node.name,
            describe(node),
            "arm" if isinstance(node, Host | ToArray | ToMap) else "overlay",
            graph.maps[node.output] if node.output in graph.maps else graph.arrays[node.output],
            reason(node, node.output in before_overlay),
        )
        for node in graph.nodes
    ]
