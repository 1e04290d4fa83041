"""The small model that the firmware runs at boot, to tell a bad bitstream, clock or DDR from a bad model."""

from typing import Any

import numpy as np

from qcompile.compiler.driver import compile_graph
from qcompile.compiler.program import Program
from qcompile.compiler.targets import Target, find_board
from qcompile.quantizer.graph import Input, MaxPool, Node, Pixels, ToArray, Window
from qcompile.quantizer.int_graph import TABLE_SEGMENTS, Conv, DType, IntGraph, Table, Tensor
from qcompile.sim.card.known_answer import with_known_answer

_SIDE = 10  # several groups of pixels, even on the target with the most lanes
_CHANNELS = 32
_SAME = Window((3, 3), pads=(1, 1, 1, 1))


def _numbers(limit: int, *shape: int) -> np.ndarray:
    """Numpy never changes the stream of a `RandomState`, so the firmware's bytes do not either."""
    return np.random.RandomState(limit).randint(-limit, limit + 1, shape).astype(np.int64)


def _tensor(channels: int, side: int, dtype: DType = "int8") -> Tensor:
    return Tensor((channels, side, side), dtype, np.ones(channels), np.zeros(channels, np.int64))


def _conv(name: str, inputs: tuple[str, ...], depth: int, shift: int, groups: int = 1, **more: Any) -> Conv:
    return Conv(
        name=name,
        inputs=inputs,
        output=name,
        weight=_numbers(127, _CHANNELS, depth, *_SAME.kernel).astype(np.int8),
        bias=_numbers(1 << shift + 4, _CHANNELS),
        window=_SAME,
        groups=groups,
        pad_value=np.full(depth * groups, 3),
        shift=np.full(_CHANNELS, shift),
        low=np.full(_CHANNELS, -128),
        high=np.full(_CHANNELS, 127),
        **more,
    )


def graph() -> IntGraph:
    """An image, then dense, depthwise, table, residual and pooling work."""
    knots = _numbers(16000, TABLE_SEGMENTS + 1).astype(np.int16)
    table = Table(shift=np.full(_CHANNELS, 14), offset=_numbers(9, _CHANNELS), knots=knots)
    nodes: tuple[Node, ...] = (
        _conv("first", ("image",), 3, 10),
        _conv("depthwise", ("first",), 1, 1, _CHANNELS, finish=table),
        _conv("residual", ("depthwise", "first"), _CHANNELS, 11, operand_shift=np.full(_CHANNELS, 9)),
        MaxPool(name="pool", inputs=("residual",), output="pool", window=Window((2, 2), (2, 2))),
        ToArray(name="result", inputs=("pool",), output="result"),
    )
    maps = {
        "image": _tensor(3, _SIDE, "uint8"),
        **{name: _tensor(_CHANNELS, _SIDE) for name in ("first", "depthwise", "residual")},
        "pool": _tensor(_CHANNELS, _SIDE // 2),
    }
    image = Input("image", (1, 3, _SIDE, _SIDE), Pixels(mean=(0.0,) * 3, std=(1.0,) * 3))
    return IntGraph("self-test", (image,), ("result",), nodes, maps, {"result": (1, *maps["pool"].shape)})


def program(target: Target) -> Program:
    return with_known_answer(compile_graph(graph(), target, find_board(target)).program)
