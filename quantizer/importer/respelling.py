"""PyTorch functions that its ONNX exporter lacks or gets wrong, written with functions that it has.

Each spelling is called with the function that it replaces, and then with that function's arguments.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from qcompile.quantizer import limits


def _sizes(x: Tensor) -> list[int]:
    return [int(size) for size in x.shape]


def _fixed_size(size: Callable, *args: Any, **kwargs: Any) -> Any:
    """Tracing makes sizes tensors, on which `round` and the like fail. Here every size is fixed anyway."""
    found = size(*args, **kwargs)
    return torch.Size(map(int, found)) if isinstance(found, tuple) else int(found)


def _bounded_convolution(convolve: Callable, x: Tensor, weight: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Refuses an input that is far too large before its result takes the memory."""
    stride = np.broadcast_to(args[1] if len(args) > 1 else kwargs.get("stride", 1), 2)
    if _sizes(weight)[0] * np.prod(np.floor_divide(_sizes(x)[-2:], stride)) > limits.MAX_TENSOR_VALUES:
        raise ValueError(limits.TENSOR_SIZE.rule)
    return convolve(x, weight, *args, **kwargs)


def _times_matrix(x: Tensor, axis: int, matrix: Tensor) -> Tensor:
    constant = torch.tensor(matrix.tolist())  # so that how it was made is not exported
    return (x.transpose(axis, -1) @ constant).transpose(axis, -1)


def _adaptive_average(x: Tensor, axis: int, count: int) -> Tensor:
    return _times_matrix(x, axis, functional.adaptive_avg_pool1d(torch.eye(_sizes(x)[axis]), count))


def _adaptive_maximum(x: Tensor, axis: int, count: int) -> Tensor:
    size = _sizes(x)[axis]
    windows = [range(k * size // count, -(-(k + 1) * size // count)) for k in range(count)]
    taps = max(map(len, windows))
    picks = torch.tensor([w[min(tap, len(w) - 1)] for w in windows for tap in range(taps)])
    kernel = [taps if k == axis else 1 for k in range(2, x.dim())]
    pool = functional.max_pool2d if x.dim() == 4 else functional.max_pool1d
    return pool(x.index_select(axis, picks), kernel)


def _adaptive_pool(along_axis: Callable, rank: int, pool: Callable, x: Tensor, *args: Any, **kw: Any) -> Any:
    """ONNX has no adaptive pooling, and the exporter covers only sizes that divide."""
    result = pool(x, *args, **kw)
    pooled, *positions = [result] if isinstance(result, Tensor) else result
    sizes, counts = _sizes(x)[-rank:], _sizes(pooled)[-rank:]
    if x.dim() != rank + 2 or (sizes != counts and not np.mod(sizes, counts).any()):
        return pool(x, counts)
    for axis, (size, count) in enumerate(zip(sizes, counts, strict=True), start=2):
        x = x if size == count else along_axis(x, axis, count)
    return (x, *positions) if positions else x


def _average_pool(pool: Callable, x: Tensor, *args: Any, divisor_override: Any = None, **kw: Any) -> Tensor:
    """The exporter ignores `divisor_override`."""
    settings, divisor = args[:5], args[5] if len(args) > 5 else divisor_override
    if divisor is None:
        return pool(x, *settings, **kw)
    ones = torch.ones(1, 1, *_sizes(x)[-2:])
    gain = pool(ones, *settings, divisor_override=divisor, **kw) / pool(ones, *settings, **kw)
    return pool(x, *settings, **kw) * torch.tensor(gain[0, 0].tolist())


def _max_unpool(unpool: Callable, x: Tensor, indices: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """For windows that tile the map: each value is spread over its window, and kept where its index says."""
    if not inspect.isfunction(unpool):  # a `.pt2` file's form of it does not record the window
        return unpool(x, indices, *args, **kwargs)
    settings = inspect.signature(unpool).bind(x, indices, *args, **kwargs).arguments
    kernel, stride = (np.broadcast_to(settings.get(name) or 0, 2) for name in ("kernel_size", "stride"))
    if np.any(settings.get("padding", 0)) or (stride.any() and (stride != kernel).any()):
        raise NotImplementedError("MaxUnpool2d must have a stride equal to its kernel, and no padding")
    covered = (kernel * _sizes(x)[2:]).tolist()
    height, width = map(int, (settings.get("output_size") or covered)[-2:])
    rows, columns = map(torch.arange, covered)
    values, places = (
        y.index_select(2, rows // int(kernel[0])).index_select(3, columns // int(kernel[1]))
        for y in (x, indices)
    )
    kept = torch.where(places == rows[:, None] * width + columns, values, 0.0)
    return functional.pad(kept, (0, width - covered[1], 0, height - covered[0]))


def _interpolate(resize: Callable, x: Tensor, **settings: Any) -> Tensor:
    """For the modes that the exporter lacks, each axis's weights are those that resize an identity matrix."""
    resized = resize(x, **settings)
    if x.dim() != 4 or not (settings["antialias"] or settings["mode"] in ("nearest-exact", "area")):
        return resized
    amount = "scale_factor" if settings["size"] is None else "size"
    amounts = _sizes(resized)[2:] if amount == "size" else np.broadcast_to(settings[amount], 2).tolist()
    for axis, size in enumerate(_sizes(x)[2:]):
        rows = resize(torch.eye(size).view(1, size, 1, size), **settings | {amount: (1, amounts[axis])})
        x = _times_matrix(x, 2 + axis, rows[0, :, 0])
    return x


def _move_axes(_: Callable, x: Tensor, source: Any, destination: Any) -> Tensor:
    """The exporter reads past the end of a list for a negative axis."""
    rank = x.dim()
    marked = torch.empty([2] * rank).movedim(source, destination)
    return x.permute([rank - stride.bit_length() for stride in marked.stride()])


def _channel_shuffle(_: Callable, x: Tensor, groups: int) -> Tensor:
    return x.reshape(len(x), groups, -1, *_sizes(x)[2:]).transpose(1, 2).reshape(_sizes(x))


def _rms_norm(_: Callable, x: Tensor, shape: Any, weight: Any = None, eps: float | None = None) -> Tensor:
    power = (x * x).mean(list(range(-len(shape), 0)), keepdim=True)
    result = x * (power + (torch.finfo().eps if eps is None else eps)).rsqrt()
    return result if weight is None else result * weight


def _stored_batch_norm(_: Callable, x: Tensor, *settings: Any) -> tuple[Tensor, None, None]:
    """What BatchNorm becomes in a decomposed `.pt2` file."""
    weight, bias, mean, variance, _momentum, eps = settings
    return functional.batch_norm(x, mean, variance, weight, bias, eps=eps), None, None


def _scatter_slice(scatter: Callable, x: Tensor, part: Tensor, *where: Any) -> Tensor:
    """`x[...] = part`, in the form that copies: a choice, along the axis, from the two laid end to end."""
    axis = where[0] if where else 0
    part = part.unsqueeze(axis) if part.dim() < x.dim() else part
    size, count = _sizes(x)[axis], _sizes(part)[axis]
    numbers = torch.arange(size, size + count) if "slice" in scatter.__name__ else torch.tensor(size)
    picks = scatter(torch.arange(size), numbers, 0, *where[1:])
    return torch.cat([x, part], axis).index_select(axis, torch.tensor(picks.tolist()))


def _threshold(_: Callable, x: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    return torch.where(x > threshold, x, float(value))


def _quarter_turns(_: Callable, x: Tensor, k: int = 1, dims: Any = (0, 1)) -> Tensor:
    for _turn in range(k % 4):
        x = x.flip(dims[1]).transpose(*dims)
    return x


# `F.dropout(x)` drops values in evaluation mode too, unless the model remembers to say otherwise.
_NO_DROPOUT: dict[str, Callable] = dict.fromkeys(
    ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout"),
    lambda _, input, *args, **kwargs: input,
)
_SPELLINGS: dict[str, Callable] = {
    **_NO_DROPOUT,
    **{f"adaptive_avg_pool{rank}d": partial(_adaptive_pool, _adaptive_average, rank) for rank in (1, 2)},
    **{f"adaptive_max_pool{rank}d": partial(_adaptive_pool, _adaptive_maximum, rank) for rank in (1, 2)},
    "_native_batch_norm_legit_no_training": _stored_batch_norm,
    "_threshold": _threshold,
    "avg_pool2d": _average_pool,
    "channel_shuffle": _channel_shuffle,
    "conv2d": _bounded_convolution,
    "copy": lambda _, x, source, *args: source.expand(_sizes(x)),
    "cosh": lambda _, x: (x.exp() + (-x).exp()) / 2,
    "expm1": lambda _, x: x.exp() - 1,
    "fill": lambda _, x, value: torch.zeros(_sizes(x)) + value,
    "interpolate": _interpolate,
    "max_unpool2d": _max_unpool,
    "moveaxis": _move_axes,
    "movedim": _move_axes,
    "mT": lambda _, x: x.transpose(-2, -1),
    "rms_norm": _rms_norm,
    "rot90": _quarter_turns,
    "select_scatter": _scatter_slice,
    "shape": _fixed_size,
    "sinh": lambda _, x: (x.exp() - (-x).exp()) / 2,
    "size": _fixed_size,
    "slice_scatter": _scatter_slice,
    "threshold": _threshold,
    "vdot": lambda _, a, b: (a * b).sum(),
}


class _Respelling(TorchFunctionMode):
    def __init__(self, spellings: Mapping[str, Callable]) -> None:
        super().__init__()
        self._spellings = spellings

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name == "__get__":  # of a property
            name = getattr(func.__self__, "__name__", "")  # type: ignore[attr-defined]
        spelling = self._spellings.get(name.partition(".")[0]) if args else None
        return spelling(func, *args, **(kwargs or {})) if spelling else func(*args, **(kwargs or {}))


def for_export() -> TorchFunctionMode:
    return _Respelling(_SPELLINGS)


def without_dropout() -> TorchFunctionMode:
    return _Respelling(_NO_DROPOUT)
