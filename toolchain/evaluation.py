"""Scores the integers that the chip computes against the FP32 model, a batch at a time."""

import hashlib
import heapq
import math
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from qcompile import answers, video_input
from qcompile.compiler.program import Program
from qcompile.quantizer import average_precision, metrics
from qcompile.quantizer.data import Classes, Dataset, open_dataset
from qcompile.quantizer.data.annotations import Objects, read_objects
from qcompile.quantizer.data.dataset import Batch
from qcompile.quantizer.data.images import image_shape
from qcompile.quantizer.detection import Detection
from qcompile.quantizer.errors import UserError
from qcompile.quantizer.graph import Input

Progress = Callable[[str, int, int], None]
Executor = Callable[[Batch], Mapping[str, np.ndarray]]

MAX_CHANGED_ANSWERS = 20
MAX_WORST_SAMPLES = 4
_BATCH_BYTES = 16 << 20
_LARGEST_BATCH = 512
_SCORING_THRESHOLD = 0.001  # mAP needs the whole curve of precision against recall


@dataclass(frozen=True)
class Change:
    """A score in 0..1 before and after quantizing, and the 95% interval of the difference."""

    fp32: float
    quantized: float
    interval: tuple[float, float] | None = None

    @property
    def points(self) -> float:
        return 100 * (self.quantized - self.fp32)


@dataclass(frozen=True)
class OutputScore:
    name: str
    sqnr_db: float
    cosine: float  # the mean over samples
    worst_cosine: float
    largest_error: float


@dataclass(frozen=True)
class ChangedAnswer:
    sample: int
    name: str
    label: str | None
    fp32: answers.Guess
    quantized: answers.Guess
    kl: float


@dataclass(frozen=True)
class WorstSample:
    """For a detector or a dense model, a sample whose output moved much."""

    sample: int
    name: str
    finding: str
    severity: float


@dataclass(frozen=True)
class Evaluation:
    """A figure is None where the model or the data cannot give it."""

    samples: int
    held_out: bool  # false if these are the samples that the model was calibrated on
    outputs: tuple[OutputScore, ...]
    quantized_seconds: float  # reading the data included
    fp32_seconds: float
    top1: Change | None = None
    top5: Change | None = None
    agreement: float | None = None  # the share of samples with FP32's top-1 class
    kl: float | None = None
    changed_count: int = 0
    changed: tuple[ChangedAnswer, ...] = ()  # those that moved most
    worst: tuple[WorstSample, ...] = ()
    map50: Change | None = None
    map50_95: Change | None = None
    box_agreement: float | None = None  # mAP50 with FP32's confident boxes as the labels
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class TestSet:
    """Samples to score on, with their boxes if the model is a detector and the data has any."""

    __test__ = False  # pytest would collect it by its name

    dataset: Dataset
    objects: Sequence[Objects] | None = None


def open_test_set(
    data: Any, labels: Any, inputs: tuple[Input, ...], classes: Classes, is_detector: bool, limit: int | None
) -> TestSet:
    """`labels` is None to look for them, False to ignore them. Without `classes.count` there are none."""
    if labels is False:
        return TestSet(open_dataset(data, inputs, labels=False, limit=limit))
    if labels is not None and classes.count is None:
        raise UserError("--labels needs a classifier, or a detector whose head is named with --detect")
    wanted = classes.count is not None and not is_detector and (True if labels is None else labels)
    dataset = open_dataset(data, inputs, labels=wanted, classes=classes, limit=limit)
    if not is_detector:
        return TestSet(dataset)
    first = data[0] if isinstance(data, list | tuple) else data
    folder = Path(first) if isinstance(first, str | Path) and Path(first).is_dir() else None
    found = read_objects(dataset, folder, None if labels is None else Path(labels), classes)
    if found is None:
        return TestSet(dataset)
    listed = [index for index, objects in enumerate(found) if objects is not None]
    if left_out := len(found) - len(listed):
        dataset = replace(dataset, notes=(f"left out {left_out} images that the labels do not list",))
    return TestSet(dataset.subset(listed), [objects for objects in found if objects is not None])


def with_resize(inputs: tuple[Input, ...], resize: int) -> tuple[Input, ...]:
    """The inputs, with another shorter side before the centre crop."""
    spec = answers.image_input(inputs)
    if spec is None or spec.pixels is None or spec.pixels.fit != "crop":
        raise UserError("--resize needs a model that takes the centre crop of an image")
    if resize < (side := min(image_shape(spec)[:2])):
        raise UserError(f"--resize {resize} is less than the {side} pixels that are cropped from the result")
    resized = replace(spec, pixels=replace(spec.pixels, resize=resize))
    return tuple(resized if other is spec else other for other in inputs)


def batch_size(inputs: Sequence[Input], output_shapes: Sequence[Sequence[int]]) -> int:
    """As many frames as keep a batch's inputs and outputs to a few megabytes."""
    frame_bytes = sum(
        4 * math.prod(shape) for shape in (*output_shapes, *(spec.source_shape for spec in inputs))
    )
    frame_bytes += sum(spec.video.stride_bytes * spec.video.height for spec in inputs if spec.video)
    if frame_bytes > _BATCH_BYTES:
        return 1 if frame_bytes > 4 * _BATCH_BYTES else 2
    return max(4, min(_LARGEST_BATCH, _BATCH_BYTES // frame_bytes // 4 * 4))


def fingerprints(batch: Batch) -> list[str]:
    """One for each sample, by which a calibration sample is known again in a test set."""
    samples = zip(*(batch[name] for name in sorted(batch)), strict=True)
    return [_fingerprint(b"".join(part.tobytes() for part in parts)) for parts in samples]


def file_fingerprint(path: Path) -> str:
    """Knows an image file again even if it is resized another way."""
    return _fingerprint(path.read_bytes())


def _fingerprint(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@dataclass
class _ClassScorer:
    program: Program
    dataset: Dataset
    kl: list[np.ndarray] = field(default_factory=list)
    best: list[np.ndarray] = field(default_factory=list)  # (2, n): FP32's top-1, and ours
    ranks: list[np.ndarray] = field(default_factory=list)  # (2, n): where each puts the label
    scored: list[np.ndarray] = field(default_factory=list)
    changed: list[ChangedAnswer] = field(default_factory=list)

    def add(self, indices: np.ndarray, expected: Batch, actual: Batch) -> None:
        pair = [outputs[self.program.outputs[0]] for outputs in (expected, actual)]
        kl = metrics.kl_divergence(*pair)
        best = np.stack([scores.reshape(len(scores), -1).argmax(axis=1) for scores in pair])
        self.kl.append(kl)
        self.best.append(best)
        self.scored.append(indices)
        if self.dataset.labels is not None:
            self.ranks.append(
                np.stack([metrics.label_ranks(scores, self.dataset.labels[indices]) for scores in pair])
            )
        for row in np.flatnonzero(best[0] != best[1]):
            self.changed.append(
                self._changed(int(indices[row]), [scores[row] for scores in pair], float(kl[row]))
            )
        self.changed = heapq.nlargest(MAX_CHANGED_ANSWERS, self.changed, key=lambda answer: answer.kl)

    def _changed(self, sample: int, pair: Sequence[np.ndarray], kl: float) -> ChangedAnswer:
        before, after = (answers.best_classes(scores, self.program.classes)[0] for scores in pair)
        labels = self.dataset.labels
        label = None if labels is None else answers.class_name(self.program.classes, int(labels[sample]))
        return ChangedAnswer(sample, self.dataset.names[sample], label, before, after, kl)

    def finish(self, evaluation: Evaluation) -> Evaluation:
        best = np.concatenate(self.best, axis=1)
        evaluation = replace(
            evaluation,
            kl=float(np.concatenate(self.kl).mean()),
            agreement=float(np.mean(best[0] == best[1])),
            changed_count=int(np.count_nonzero(best[0] != best[1])),
            changed=tuple(self.changed),
        )
        if self.dataset.labels is None:
            return evaluation
        ranks = np.concatenate(self.ranks, axis=1)
        count = math.prod(self.program.arrays[self.program.outputs[0]])
        doubt = metrics.doubt_labels(best[0], self.dataset.labels[np.concatenate(self.scored)], count)
        top1, top5 = (
            Change(float(hits[0].mean()), float(hits[1].mean()), metrics.paired_interval(*hits))
            for hits in (ranks < 1, ranks < 5)
        )
        return replace(
            evaluation, top1=top1, top5=top5 if count > 5 else None, warnings=(doubt,) if doubt else ()
        )


def _worst(samples: Iterable[WorstSample]) -> list[WorstSample]:
    return heapq.nlargest(MAX_WORST_SAMPLES, samples, key=lambda sample: sample.severity)


@dataclass
class _SignalScorer:
    output: str
    dataset: Dataset
    worst: list[WorstSample] = field(default_factory=list)

    def add(self, indices: np.ndarray, expected: Batch, actual: Batch) -> None:
        for row, index in enumerate(indices.tolist()):
            sqnr_db = metrics.sqnr_db(
                *(outputs[self.output][row : row + 1] for outputs in (expected, actual))
            )
            finding = f"signal to noise {sqnr_db:.1f} dB"
            self.worst.append(WorstSample(index, self.dataset.names[index], finding, -sqnr_db))
        self.worst = _worst(self.worst)

    def finish(self, evaluation: Evaluation) -> Evaluation:
        return replace(evaluation, worst=tuple(self.worst))


@dataclass
class _BoxScorer:
    detection: Detection
    test_set: TestSet
    against_fp32: list[average_precision.Matches] = field(default_factory=list)
    against_labels: list[list[average_precision.Matches]] = field(default_factory=list)  # FP32's, and ours
    worst: list[WorstSample] = field(default_factory=list)

    def add(self, indices: np.ndarray, expected: Batch, actual: Batch) -> None:
        dataset, objects = self.test_set.dataset, self.test_set.objects
        spec = answers.image_input(dataset.inputs)
        everything = replace(self.detection, score_threshold=_SCORING_THRESHOLD)
        for row, index in enumerate(indices.tolist()):
            size = dataset.picture_size(index)
            assert spec is not None and size is not None
            pair = [
                answers.boxes_on_picture(
                    everything, {name: x[row] for name, x in outputs.items()}, spec, size
                )
                for outputs in (expected, actual)
            ]
            sure = pair[0].take(np.flatnonzero(pair[0].scores > self.detection.score_threshold))
            as_labels = Objects(sure.corners, sure.classes, np.zeros(len(sure), bool))
            matches = average_precision.match(pair[1], as_labels)
            self.against_fp32.append(matches)
            shown = matches.right[matches.scores > self.detection.score_threshold, 0]
            lost, new = len(sure) - int(shown.sum()), int((~shown).sum())
            if lost or new:
                finding = f"{lost} of FP32's {len(sure)} boxes lost, {new} new"
                self.worst = _worst(
                    [*self.worst, WorstSample(index, dataset.names[index], finding, lost + new)]
                )
            if objects is not None:
                self.against_labels.append([average_precision.match(boxes, objects[index]) for boxes in pair])

    def finish(self, evaluation: Evaluation) -> Evaluation:
        evaluation = replace(evaluation, worst=tuple(self.worst))
        if any(len(matches.object_classes) for matches in self.against_fp32):
            evaluation = replace(
                evaluation, box_agreement=average_precision.Ranking(self.against_fp32).mean_precision()
            )
        if not self.against_labels:
            return evaluation
        before, after = (average_precision.Ranking(side) for side in zip(*self.against_labels, strict=True))
        map50 = Change(
            before.mean_precision(), after.mean_precision(), average_precision.paired_interval(before, after)
        )
        doubt = "FP32 mAP50 is under 1%: check the order of the classes, --detect, --mean, --std and --bgr"
        return replace(
            evaluation,
            map50=map50,
            map50_95=Change(before.coco_precision(), after.coco_precision()),
            warnings=(doubt,) if map50.fp32 < 0.01 else (),
        )


def evaluate(
    program: Program,
    classes: Classes,
    run_fp32: Executor,
    run_quantized: Executor,
    test_set: TestSet,
    calibrated_on: Collection[str] = (),
    progress: Progress | None = None,
) -> Evaluation:
    """Both executors take pixels, not video. Samples with a fingerprint in `calibrated_on` are left out.

    If that is every sample, they are scored after all, and the result says that they were not held out.
    """
    dataset = test_set.dataset
    scorer: _BoxScorer | _ClassScorer | _SignalScorer
    if program.detection is not None:
        scorer = _BoxScorer(program.detection, test_set)
    elif classes.count:
        scorer = _ClassScorer(program, dataset)
    else:
        scorer = _SignalScorer(program.outputs[0], dataset)
    closeness = {name: metrics.Closeness() for name in program.outputs}
    size = batch_size(program.inputs, [program.arrays[name] for name in program.outputs])
    batches = video_input.as_converted(dataset).batches(size)
    samples, quantized_seconds, fp32_seconds = 0, 0.0, 0.0

    for first in range(0, len(dataset), size):
        if progress:
            progress("Scoring", first, len(dataset))
        started = time.perf_counter()
        batch = next(batches)
        indices = np.arange(first, min(first + size, len(dataset)))
        if calibrated_on:
            unseen = [mark not in calibrated_on for mark in fingerprints(batch)]
            if dataset.paths is not None:
                unseen = [
                    new and file_fingerprint(dataset.paths[i]) not in calibrated_on
                    for new, i in zip(unseen, indices, strict=True)
                ]
            indices, batch = indices[unseen], {name: values[unseen] for name, values in batch.items()}
        if not len(indices):
            continue
        actual = dict(run_quantized(batch))
        halfway = time.perf_counter()
        expected = dict(run_fp32(batch))
        quantized_seconds += halfway - started
        fp32_seconds += time.perf_counter() - halfway
        for name in program.outputs:
            _check_finite(expected[name], actual[name], name, dataset, indices)
            closeness[name].add(expected[name], actual[name])
        scorer.add(indices, expected, actual)
        samples += len(indices)

    if samples == 0:
        everything = evaluate(program, classes, run_fp32, run_quantized, test_set, (), progress)
        return replace(everything, held_out=False)
    if progress:
        progress("Scoring", len(dataset), len(dataset))
    notes = [*dataset.notes, *_resize_note(dataset)]
    if samples < len(dataset):
        notes.append(f"left out {len(dataset) - samples} samples that the model was calibrated on")
    outputs = tuple(
        OutputScore(name, sums.sqnr_db, sums.cosine, sums.worst_cosine, sums.largest_error)
        for name, sums in closeness.items()
    )
    evaluation = Evaluation(samples, True, outputs, quantized_seconds, fp32_seconds, notes=tuple(notes))
    return scorer.finish(evaluation)


def _check_finite(
    expected: np.ndarray, actual: np.ndarray, output: str, dataset: Dataset, indices: np.ndarray
) -> None:
    for model, values in (("FP32", expected), ("quantized", actual)):
        broken = ~np.isfinite(values.reshape(len(values), -1)).all(axis=1)
        if broken.any():
            raise UserError(
                f"the {model} model's output {output!r} is NaN or infinite for "
                f"{dataset.names[indices[broken][0]]}. Check the data, or end the model sooner (--outputs)"
            )


def _resize_note(dataset: Dataset) -> list[str]:
    """Test sets are often stored already resized, and resizing them again costs accuracy."""
    spec = answers.image_input(dataset.inputs)
    if (
        spec is None
        or spec.pixels is None
        or spec.pixels.resize is None
        or dataset.paths is None
        or len(dataset) < 8
    ):
        return []
    pictures = [dataset.picture(index * len(dataset) // 8) for index in range(8)]
    sides = {side for picture in pictures if picture for side in picture.size}
    side = min(sides)
    if len(sides) > 1 or not max(spec.source_shape) < side < spec.pixels.resize:
        return []
    return [
        f"the images are {side}x{side}, and were enlarged to {spec.pixels.resize} before the crop; "
        f"if they are already resized, pass --resize {side}"
    ]
