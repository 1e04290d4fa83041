"""The float graph: a model reduced to the few operators that the overlay can carry."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from qcompile.quantizer.graph import Input, Node, Window


@dataclass(frozen=True)
class NormStatistics:
    """Each output channel's mean and standard deviation in training, as a folded BatchNorm recorded them."""

    mean: np.ndarray
    std: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Node):
    """Convolution. Also a linear layer (its kernel covers the map), a per-channel affine step, or a pad.

    `pad_value` has one entry per input channel. The entries differ only where the input is an image.
    """

    weight: np.ndarray  # float32 (out, in / groups, kernel height, kernel width)
    bias: np.ndarray  # float32 (out,)
    window: Window
    groups: int = 1
    pad_value: np.ndarray | None = None  # None is zero
    norm: NormStatistics | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class AveragePool(Node):
    """The mean under the window, zero padding counted. A divisor that varies is spelled as `Resample`."""

    window: Window


@dataclass(frozen=True, eq=False, kw_only=True)
class Resample(Node):
    """`out[i] = sum(weight[i, t] * in[start[i] + t])` along the rows (axis 0) or columns (axis 1).

    One of these per axis gives resizing, adaptive pooling, edge and reflect padding, and spatial slices.
    Every tap lies inside the input. Weights are not negative, and each row of them sums to at most one.
    """

    axis: int
    start: np.ndarray  # int (size,)
    weight: np.ndarray  # float (size, taps)


@dataclass(frozen=True, eq=False, kw_only=True)
class Add(Node):
    """The sum of two maps with equal channels. The second may have a height or width of 1, and repeats."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Multiply(Node):
    """The product of two maps, shaped as for `Add`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Clip(Node):
    """ReLU, ReLU6 and their kin. A bound may be infinite."""

    low: float
    high: float


@dataclass(frozen=True, eq=False, kw_only=True)
class LeakyRelu(Node):
    """`x` where it is positive, otherwise `slope[c] * x`."""

    slope: np.ndarray  # float32 (channels,)


@dataclass(frozen=True, eq=False, kw_only=True)
class Pointwise(Node):
    """Any other function of one value. `function` takes and returns a `torch.Tensor` of any shape."""

    kind: str  # "silu", "sigmoid", ...; "composite" for a fused chain of operators
    function: Callable


@dataclass(frozen=True, eq=False)
class FloatGraph:
    """Nodes in an order that can be run. `outputs` are arrays, named as in the source model."""

    name: str
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    maps: Mapping[str, tuple[int, int, int]]
    arrays: Mapping[str, tuple[int, ...]]
    constants: Mapping[str, np.ndarray] = field(default_factory=dict)  # maps or arrays with fixed values
