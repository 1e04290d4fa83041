"""How far an integer graph's outputs are from FP32's, in the terms that decide on promotion."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from qcompile.quantizer import metrics
from qcompile.quantizer.data import Dataset
from qcompile.quantizer.float_graph import FloatGraph
from qcompile.quantizer.graph import Host
from qcompile.quantizer.int_graph import IntGraph
from qcompile.quantizer.reference import Reference

_COLLAPSE_NOISE = 0.1  # 10 dB
_COLLAPSE_KL = 0.2
_NOISE_PER_KL = 0.05  # very confident logits turn little noise into much KL, which is then no collapse
_SOUND = 0.25  # of the collapse thresholds: where a rescue stops
_SMALL = 0.05  # and where other settings are not worth their time


@dataclass(frozen=True)
class OutputError:
    noise: np.ndarray  # per frame, in the worst output: the error's power over the output's variance
    kl: np.ndarray | None  # per frame, if the model is a classifier

    def __str__(self) -> str:
        decibels = f"SQNR {metrics.decibels(1, self.noise.mean()):.1f} dB"
        return decibels if self.kl is None else f"KL {self.kl.mean():.3g}"

    @property
    def _severity(self) -> float:
        noise = self.noise.mean() / _COLLAPSE_NOISE
        if self.kl is None:
            return noise
        return max(
            noise / 3, min(self.kl.mean() / _COLLAPSE_KL, self.noise.mean() / _NOISE_PER_KL / _COLLAPSE_KL)
        )

    @property
    def collapsed(self) -> bool:
        return self._severity > 1

    @property
    def sound(self) -> bool:
        return self._severity <= _SOUND

    @property
    def small(self) -> bool:
        return self._severity <= _SMALL

    def within(self, budget: float) -> bool:
        """With a standard error to spare, since the frames are few."""
        errors = self.noise if self.kl is None else self.kl
        return errors.mean() + errors.std() / np.sqrt(len(errors)) <= budget


def _noise(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    expected, actual = (np.nan_to_num(x.reshape(len(x), -1), posinf=0, neginf=0) for x in (expected, actual))
    # Variation is the signal. A small share of the mean counts too, for outputs that hardly vary.
    signal = expected.var(dtype=np.float64) + 1e-3 * expected.mean(dtype=np.float64) ** 2
    return np.square(actual - expected).mean(axis=1, dtype=np.float64) / max(signal, 1e-30)


def watched_arrays(graph: FloatGraph) -> list[str]:
    """The arrays that leave the overlay for good. What the ARM then does, such as NMS, need not be smooth."""
    watched, last = [], set(graph.outputs)
    for node in reversed(graph.nodes):
        if node.output in last and isinstance(node, Host):
            last.update(node.inputs)
        elif node.output in last:
            watched.append(node.output)
    return watched or list(graph.outputs)


def measure(graph: IntGraph, data: Dataset, expected: Mapping[str, np.ndarray]) -> OutputError:
    """`expected` has FP32's values of the `watched_arrays` on `data`."""
    reference = Reference(graph)
    parts = [reference.run(batch, keep=expected) for batch in data.batches(16)]
    actual = {name: np.concatenate([part[name] for part in parts]) for name in expected}
    noise = max((_noise(expected[name], actual[name]) for name in expected), key=np.mean)
    (name, *others), kl = expected, None
    shape = graph.arrays[name]
    if not others and max(shape, default=1) == np.prod(shape) > 1:
        kl = metrics.kl_divergence(expected[name], actual[name])
    return OutputError(noise, kl)
