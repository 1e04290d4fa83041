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
def requantize(values: np.ndarray, parameters: np.ndarray, out: np.ndarray) -> None:
    """`out = clamp(shift_round(values + bias, shift) + offset, low, high)`, with parameters per column."""
    bias, shift, offset, low, high = parameters[0], parameters[1], parameters[2], parameters[3], parameters[4]
    for row in range(values.shape[0]):
        source, target = values[row], out[row]
        for c in range(values.shape[1]):
            # Doubled, so that a shift of zero needs no case of its own.
            total = (np.int64(source[c]) + bias[c]) << 1
            n = shift[c] & 63
            rounded = (total + (1 << n) - 1 + ((total >> (n + 1)) & 1)) >> (n + 1)
            target[c] = min(max(rounded + offset[c], low[c]), high[c])


@kernel
def look_up(table: np.ndarray, index: np.ndarray, out: np.ndarray) -> None:
    for i in range(index.size):
        out[i] = table[index[i]]


@kernel
def depthwise(padded: np.ndarray, weight: np.ndarray, steps: tuple[int, ...], out: np.ndarray) -> None:
    """Sums `(padded - 128) * weight[ky, kx]`. `steps` are the two strides, then the two dilations."""
    frames, rows, columns, channels = out.shape
    for frame in range(frames):
        for y in range(rows):
            for x in range(columns):
                total = out[frame, y, x]
                total[:] = 0
                for ky in range(weight.shape[0]):
                    for kx in range(weight.shape[1]):
                        pixel = padded[frame, y * steps[0] + ky * steps[2], x * steps[1] + kx * steps[3]]
                        tap = weight[ky, kx]
                        for c in range(channels):
                            total[c] += np.int32(np.int32(pixel[c]) - 128) * np.int32(tap[c])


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


def gram(values: np.ndarray) -> np.ndarray:
    """`values.T @ values` in exact int32, for int8 values."""
    return MatrixProduct(values)(np.ascontiguousarray(values.T).view(np.uint8) ^ np.uint8(128))
