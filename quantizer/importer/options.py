"""What the user says about a model, and what is known about it without being told."""

from dataclasses import dataclass
from typing import Literal

from qcompile.quantizer.graph import Pixels


@dataclass(frozen=True)
class ImportOptions:
    arch: str | None = None  # a torchvision or timm name, or `file.py:factory`, for a file of weights alone
    input_shapes: tuple[tuple[int, ...], ...] = ()  # one per input, in the model's order
    sample_shapes: tuple[tuple[int, ...], ...] = ()  # of the user's data, where nothing else gives the shapes
    mean: tuple[float, ...] | None = None  # of pixel / 255, in the order of the model's channels
    std: tuple[float, ...] | None = None
    bgr: bool = False
    resize: int | None = None
    fit: Literal["crop", "stretch", "letterbox"] | None = None
    raw_input: bool = False  # inputs with no given or known preprocessing are float arrays, not images
    outputs: tuple[str, ...] = ()  # end the model at these tensors or layers
    trust_pickle: bool = False  # let the file run its own code
    need_preprocessing: bool = True  # off where only the structure matters


@dataclass(frozen=True)
class Defaults:
    """What an architecture or a file says about its own inputs and outputs."""

    input_shapes: tuple[tuple[int, ...], ...] = ()
    pixels: Pixels | None = None
    classes: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()
