"""The integer reference's inner loops, on maps laid out as (frames, height, width, channels).

Numba compiles them on first use and caches the result. They release the GIL, so frames run in threads.
"""

import functools

import numba
import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

CORES: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]

kernel = numba.njit(cache=True, nogil=True)


@kernel
def requantize(
    values: np.ndarray, operand: np.ndarray | None, parameters: np.ndarray, out: np.ndarray
) -> None:
    """`out = clamp(shift_round(values + operand * gain + bias, shift) + offset, low, high)`, per column.

    All arithmetic has the parameters' type, since int32 is several times as fast as int64. The bias includes
    just under half a step, and `odd` is 1 where there is a shift: a tie then carries only from an odd result.
    """
    word = parameters.dtype.type
    bits = np.iinfo(word).bits
    gain, bias, shift, offset = parameters[0], parameters[1], parameters[2], parameters[3]
    low, high, odd = parameters[4], parameters[5], parameters[6]
    for row in range(values.shape[0]):
        source, target = values[row], out[row]
        for c in range(values.shape[1]):
            total, n = word(source[c] + bias[c]), shift[c] & (bits - 1)
            if operand is not None:
                total = word(total + operand[row, c] * gain[c])
            rounded = word(word(total + (word(total >> n) & odd[c])) >> n)
            target[c] = min(max(word(rounded + offset[c]), low[c]), high[c])


@kernel
def look_up(table: np.ndarray, index: np.ndarray, out: np.ndarray) -> None:
    for i in range(index.size):
        out[i] = table[index[i]]


@kernel
def depthwise(
    padded: np.ndarray,
    starts: np.ndarray,
    taps: tuple,
    weight: np.ndarray,
    so_far: np.ndarray | None,
    out: np.ndarray,
) -> None:
    """Sums `padded[frame, starts[run] + taps[t] + i] * weight[t, i]` into `out[frame, run, i]`.

    `so_far` is None to start from zero, or else `out`: Numba compiles a loop for each.
    Offsets are unsigned and the taps a tuple, so that the inner loop is unrolled and the next one vectorized.
    """
    for frame in range(len(padded)):
        values = padded[frame]
        for run in range(len(starts)):
            row, start = out[frame, run], starts[run]
            for i in range(np.uint64(len(row))):
                total = 0 if so_far is None else row[i]
                for t in range(len(taps)):
                    total += values[start + taps[t] + i] * weight[t, i]
                row[i] = total


def _matmul_session(weight: np.ndarray, zero_point: int) -> onnxruntime.InferenceSession:
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["a", "b", "a_zero", "b_zero"], ["y"])],
        "matmul",
        [helper.make_tensor_value_info("a", TensorProto.UINT8, None)],
        [helper.make_tensor_value_info("y", TensorProto.INT32, None)],
        [
            numpy_helper.from_array(weight, "b"),
            numpy_helper.from_array(np.array(128, np.uint8), "a_zero"),
            numpy_helper.from_array(np.array(zero_point, weight.dtype), "b_zero"),
        ],
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False  # an arena for each layer would add up
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


@functools.cache
def signed_products_are_exact() -> bool:
    """x86 without VNNI saturates pairs of uint8 x int8 products. Its uint8 x uint8 is exact, but slower."""
    session = _matmul_session(np.full((64, 16), 127, np.int8), 0)
    (product,) = session.run(None, {"a": np.full((8, 64), 255, np.uint8)})
    return bool(np.all(product == 64 * 127 * 127))


class MatrixProduct:
    """`(a - 128) @ weight` in exact int32, for a uint8 `a` and a fixed int8 `weight`."""

    def __init__(self, weight: np.ndarray) -> None:
        if signed_products_are_exact():
            self._session = _matmul_session(weight, 0)
        else:
            self._session = _matmul_session(weight.view(np.uint8) ^ np.uint8(128), 128)

    def __call__(self, a: np.ndarray) -> np.ndarray:
        return self._session.run(None, {"a": a})[0]
