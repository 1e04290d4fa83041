"""Turns TorchScript into a plain module: the ONNX exporter copes badly with its lists, dicts and loops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


@dataclass(frozen=True)
class _Call:
    function: Callable
    arguments: tuple[tuple, dict]
    result: Any


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []

    def __torch_dispatch__(self, func: Callable, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.calls.append(_Call(func, (args, kwargs or {}), result))
        return result


class Replay(nn.Module):
    """Makes the calls that a script made on `examples`. It has the script's weights, under their names."""

    def __init__(self, script: nn.Module, examples: Sequence[torch.Tensor]) -> None:
        super().__init__()
        # Inference mode keeps layers whole, where autograd would break them into its own steps.
        with torch.inference_mode(), torch.jit.optimized_execution(False), _Recorder() as recorder:
            self._result = [script(*examples)]
        self._calls, self._examples = recorder.calls, tuple(examples)
        for key, tensor in script.state_dict(keep_vars=True).items():
            owner: nn.Module = self
            *path, name = key.split(".")
            for step in path:
                owner = owner._modules.setdefault(step, nn.Module())  # type: ignore[assignment]
            owner._buffers[name] = tensor.requires_grad_(False)

    def forward(self, *inputs: torch.Tensor) -> Any:
        now = dict(zip(map(id, self._examples), inputs, strict=True))

        def current(value: Any) -> Any:
            return tree_map_only(torch.Tensor, lambda x: now.get(id(x), x), value)

        for call in self._calls:
            args, kwargs = current(call.arguments)
            results = tree_leaves(call.function(*args, **kwargs))
            now.update(zip(map(id, tree_leaves(call.result)), results, strict=False))
        return current(self._result[0])
