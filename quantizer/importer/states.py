"""Puts a file's weights into a module, or says how they differ from what it needs."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from qcompile.quantizer.errors import UserError

State = Mapping[str, torch.Tensor]

ARCH_FORMS = (
    "--arch takes a torchvision name, a timm name, or file.py:factory for a function that builds your model."
)


class SkipRandomWeights(TorchFunctionMode):
    """Drawing weights that are about to be replaced is most of the time that building a model takes."""

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if getattr(func, "__name__", "") in ("normal_", "uniform_", "kaiming_uniform_"):
            return (args[0] if args else (kwargs or {})["tensor"]).detach().zero_()
        return func(*args, **(kwargs or {}))


def mismatches(model: nn.Module, state: State) -> list[str]:
    expected = {key: x for key, x in model.state_dict().items() if not key.endswith("num_batches_tracked")}
    found = [f"{key} is missing" for key in expected if key not in state]
    found += [f"{key} is not expected" for key in state if key not in expected and "num_batches" not in key]
    found += [
        f"{key} is {list(state[key].shape)}, not {list(tensor.shape)}"
        for key, tensor in expected.items()
        if key in state and not nn.parameter.is_lazy(tensor) and state[key].shape != tensor.shape
    ]
    return found


def filled(model: nn.Module, state: State, arch: str) -> nn.Module:
    if found := mismatches(model, state):
        more = f", and {len(found) - 4} more" if len(found) > 4 else ""
        raise UserError(f"the weights do not fit {arch}: {'; '.join(found[:4])}{more}. {ARCH_FORMS}")
    complete = model.state_dict()  # it carries the layers' version numbers, which some of them read
    complete.update((key, x) for key, x in state.items() if key in complete)
    model.load_state_dict(complete)
    return model


def classifier_of(state: State) -> torch.Tensor | None:
    """The weights of the last layer, by the names that torchvision and timm give it."""
    keys = [
        key for key in state if re.fullmatch(r"(fc|classifier|heads?|last_linear|classif)\b.*weight", key)
    ]
    keys = [key for key in keys if state[key].dim() > 1 and ".scale." not in key]  # not LR-ASPP's gate
    return state[max(keys, key=lambda key: re.sub(r"\d+", lambda m: m[0].zfill(4), key))] if keys else None
