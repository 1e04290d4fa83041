"""PyTorch functions that its ONNX exporter lacks, written with functions that it has."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode


def _adaptive_windows(size: int, count: int) -> list[range]:
    return [range(k * size // count, -(-(k + 1) * size // count)) for k in range(count)]


def _adaptive_average(x: torch.Tensor, axis: int, windows: list[range]) -> torch.Tensor:
    matrix = torch.tensor([[(i in w) / len(w) for w in windows] for i in range(windows[-1].stop)])
    return (x.transpose(axis, -1) @ matrix).transpose(axis, -1)


def _adaptive_maximum(x: torch.Tensor, axis: int, windows: list[range]) -> torch.Tensor:
    taps = max(map(len, windows))
    picks = torch.tensor([w[min(tap, len(w) - 1)] for w in windows for tap in range(taps)])
    kernel = [taps if k == axis else 1 for k in range(2, x.dim())]
    pool = functional.max_pool2d if x.dim() == 4 else functional.max_pool1d
    return pool(x.index_select(axis, picks), kernel)


def _adaptive_pool(along_axis: Callable, pool: Callable, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """ONNX has no adaptive pooling, and the exporter covers only sizes that divide."""
    pooled = pool(x, *args, **kwargs)
    if not isinstance(pooled, torch.Tensor):  # with the positions of the maxima
        return pooled
    counts = [int(count) for count in pooled.shape[2:]]
    if max(counts) == 1:
        return pool(x, counts)
    for axis, count in enumerate(counts, start=2):
        if int(x.shape[axis]) != count:
            x = along_axis(x, axis, _adaptive_windows(int(x.shape[axis]), count))
    return x


# Each is called with the function that it replaces, and that function's arguments.
_SPELLINGS: dict[str, Callable] = {
    **{f"adaptive_avg_pool{rank}d": partial(_adaptive_pool, _adaptive_average) for rank in (1, 2)},
    **{f"adaptive_max_pool{rank}d": partial(_adaptive_pool, _adaptive_maximum) for rank in (1, 2)},
    "mT": lambda _, x: x.transpose(-2, -1),
}


class Respelling(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        if name == "__get__":  # of a property
            name = getattr(func.__self__, "__name__", "")  # type: ignore[attr-defined]
        spelling = _SPELLINGS.get(name.partition(".")[0])
        return spelling(func, *args, **(kwargs or {})) if spelling else func(*args, **(kwargs or {}))
