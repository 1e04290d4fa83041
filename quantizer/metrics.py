"""How close a quantized model's outputs are to the FP32 model's, and to the labels."""

import math
from dataclasses import dataclass

import numpy as np

MAX_SQNR_DB = 200.0  # stands for "identical", which JSON could not hold as infinity
_Z_95 = 1.959964
_SMALLEST_PROBABILITY = 1e-12


def _rows(values: np.ndarray) -> np.ndarray:
    return np.asarray(values, dtype=np.float64).reshape(len(values), -1)


def are_probabilities(scores: np.ndarray) -> bool:
    """Whether the model ends in a softmax, so that applying another would flatten its answers."""
    rows = _rows(scores)
    return bool(rows.min() >= 0 and np.abs(rows.sum(axis=1) - 1).max() < 1e-3)


def log_probabilities(scores: np.ndarray, softmaxed: bool | None = None) -> np.ndarray:
    """(N, classes) from logits, log-probabilities or probabilities."""
    rows = _rows(scores)
    if are_probabilities(rows) if softmaxed is None else softmaxed:
        rows = np.log(np.maximum(rows, _SMALLEST_PROBABILITY))
    rows = rows - rows.max(axis=1, keepdims=True)
    return rows - np.log(np.exp(rows).sum(axis=1, keepdims=True))


def kl_divergence(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """For each sample, KL(softmax(expected) || softmax(actual)) in nats."""
    softmaxed = are_probabilities(expected)
    p, q = log_probabilities(expected, softmaxed), log_probabilities(actual, softmaxed)
    return np.maximum((np.exp(p) * (p - q)).sum(axis=1), 0)


def top_classes(scores: np.ndarray, count: int) -> np.ndarray:
    """(N, count) classes, best first. The lower index wins a tie, as it does on the board."""
    return np.argsort(-_rows(scores), axis=1, kind="stable")[:, :count]


def label_ranks(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Where each sample's label comes in `top_classes`: 0 is a top-1 hit, below 5 a top-5 hit."""
    rows = _rows(scores)
    own = np.take_along_axis(rows, labels[:, None], axis=1)
    earlier = np.arange(rows.shape[1]) < labels[:, None]
    return ((rows > own) | ((rows == own) & earlier)).sum(axis=1)


def accuracy(scores: np.ndarray, labels: np.ndarray, k: int = 1) -> float:
    return float(np.mean(label_ranks(scores, labels) < k))


def agreement(expected: np.ndarray, actual: np.ndarray) -> float:
    """The share of samples with the same top-1 class."""
    return float(np.mean(_rows(expected).argmax(axis=1) == _rows(actual).argmax(axis=1)))


def paired_interval(before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    """The 95% interval of `mean(after) - mean(before)`, for hits on the same samples.

    This is Bonett and Price's adjusted Wald interval, which stays honest when few or no answers change.
    """
    count = len(before) + 2
    gained = (np.count_nonzero(after & ~before) + 1) / count
    lost = (np.count_nonzero(before & ~after) + 1) / count
    margin = _Z_95 * math.sqrt((gained + lost - (gained - lost) ** 2) / count)
    return max(-1.0, float(gained - lost - margin)), min(1.0, float(gained - lost + margin))


@dataclass
class Closeness:
    """Running sums over batches, so that dense outputs need not be kept."""

    signal: float = 0.0
    noise: float = 0.0
    cosine_sum: float = 0.0
    worst_cosine: float = 1.0
    largest_error: float = 0.0
    count: int = 0

    def add(self, expected: np.ndarray, actual: np.ndarray) -> None:
        expected, actual = _rows(expected), _rows(actual)
        error = actual - expected
        cosines = cosine_similarity(expected, actual)
        self.signal += float(np.vdot(expected, expected))
        self.noise += float(np.vdot(error, error))
        self.cosine_sum += float(cosines.sum())
        self.worst_cosine = min(self.worst_cosine, float(cosines.min()))
        self.largest_error = max(self.largest_error, float(np.abs(error).max()))
        self.count += len(expected)

    @property
    def sqnr_db(self) -> float:
        return decibels(self.signal, self.noise)

    @property
    def cosine(self) -> float:
        return self.cosine_sum / self.count


def decibels(signal: float, noise: float) -> float:
    """The ratio of two energies, within ±MAX_SQNR_DB."""
    if noise == 0 or signal == 0:
        return MAX_SQNR_DB if noise == 0 else -MAX_SQNR_DB
    return max(-MAX_SQNR_DB, min(MAX_SQNR_DB, 10 * math.log10(signal / noise)))


def sqnr_db(expected: np.ndarray, actual: np.ndarray) -> float:
    closeness = Closeness()
    closeness.add(expected, actual)
    return closeness.sqnr_db


def cosine_similarity(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """For each sample. Two vectors of zeros count as the same."""
    expected, actual = _rows(expected), _rows(actual)
    lengths = np.linalg.norm(expected, axis=1) * np.linalg.norm(actual, axis=1)
    same = (expected == actual).all(axis=1).astype(np.float64)
    return np.divide(np.einsum("ij,ij->i", expected, actual), lengths, out=same, where=lengths > 0)


def doubt_labels(predicted: np.ndarray, labels: np.ndarray, class_count: int) -> str | None:
    """Says so if FP32's answers suggest that the labels or the preprocessing are wrong."""
    hits = np.count_nonzero(predicted == labels)
    for offset, cause in ((1, "look 1-based"), (-1, "look one too low (has the model a background class?)")):
        shifted = np.count_nonzero(predicted + offset == labels)
        if shifted >= 3 and shifted > 3 * hits and shifted > 0.25 * len(labels):
            return (
                f"the labels {cause}: FP32 top-1 is {hits / len(labels):.1%} as given, and "
                f"{shifted / len(labels):.1%} with {-offset:+} added to each"
            )
    by_chance = len(labels) / class_count
    ceiling = max(by_chance + 2 * math.sqrt(by_chance), min(1.5 * by_chance, by_chance + 0.1 * len(labels)))
    if len(labels) >= 8 and hits <= max(ceiling, 0.02 * len(labels)) and hits < 0.7 * len(labels):
        return (
            f"FP32 top-1 is {hits / len(labels):.1%}, near chance ({1 / class_count:.1%}): check the order "
            "of the classes, and --mean, --std and --bgr"
        )
    return None
