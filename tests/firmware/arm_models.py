"""Programs that consist of ARM steps alone: every operator, and every kind of detection head."""

import numpy as np

from qcompile.compiler.program import Program
from qcompile.quantizer import host
from qcompile.quantizer.detection import Detection, find_boxes
from qcompile.quantizer.graph import Input
from tests.firmware.cards import Model, printed_boxes
from tests.firmware.host_build import TARGET

# What docs/firmware.md states: operators that are not listed give the host's very bits.
RELATIVE_TOLERANCE = 1e-6  # of the value
INEXACT = ("exp", "log", "sigmoid", "tanh", "erf", "sin", "pow", "softmax")
SUMS = ("sum", "matmul")  # the tolerance is of the sum of the terms' sizes

SPECIAL = (
    0.0,
    -0.0,
    0.5,
    -0.5,
    1.5,
    2.5,
    1.0,
    -1.0,
    1e-20,
    80.0,
    -80.0,
    200.0,
    3e38,
    np.inf,
    -np.inf,
    np.nan,
)
FRAMES = 3


def _program(name, target, inputs, outputs, steps=(), arrays=None, **more):
    specs = tuple(Input(key, values.shape[1:]) for key, values in inputs.items())
    arrays = {spec.name: spec.source_shape for spec in specs} | (arrays or {})
    inputs = {key: values.astype(np.float32) for key, values in inputs.items()}
    return Model(
        Program(name, target, 1, b"", b"", 0, 0, 0, specs, outputs, steps, {}, arrays, (), **more), inputs
    )


def operators(target=TARGET):
    """Each output is named after its operator. The last frame has ties, infinities and NaNs."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(0, 4, (2, FRAMES, 600))
    x[1], y[1] = np.rint(x[1]), np.rint(y[1])
    x[2, :256], y[2, :256] = (grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL))
    corners = rng.uniform(0, 1, (FRAMES, 300, 4)) * (1, 1, 0.4, 0.4)
    corners[..., 2:] += corners[..., :2]
    indices = np.resize([0, 3.9, 19, 20, -0.5, -1, np.nan, 1e30, 7], (FRAMES, 9))
    inputs = {"x": x, "y": y, "corners": corners, "indices": indices}
    axes = {"outer": 5, "size": 20, "inner": 6}
    cases = {
        **{op: (host.Unary(op, 600), ["x"], 600) for op in host.UNARY},
        **{op: (host.Binary(op, (600,), (600,)), ["x", "y"], 600) for op in host.BINARY},
        **{f"{op} of axis": (host.Reduce(**axes, op=op), ["x"], 30) for op in host.REDUCE},
        "broadcast": (host.Binary("sub", (20, 1, 30, 1), (1, 3, 1, 3)), ["x", "constant"], 5400),
        "copy": (host.Copy(600, 599, (4, 2, 5, 3), (-1, 0, -100, -8)), ["x"], 120),
        "concat": (host.Concat(3, (200, 3, 200)), ["x", "constant", "y"], 1209),
        "softmax": (host.Softmax(**axes), ["x"], 600),
        "topk": (host.TopK(**axes, count=7), ["x"], 210),
        "topk of many": (host.TopK(1, 600, 1, count=550), ["x"], 550),
        "gather": (host.Gather(**axes, count=9), ["x", "indices"], 270),
        "matmul": (host.MatMul(2, 10, 30, 10), ["x", "y"], 200),
        "nms": (host.Nms(300, 2, 280, 0.3, -5.0), ["corners", "x"], 1680),
    }
    assert {type(step) for step, _, _ in cases.values()} == set(host.KINDS.values())
    steps = tuple(
        host.make_node(name, reads, name, step, (size,)) for name, (step, reads, size) in cases.items()
    )
    arrays = {"constant": (9,)} | {name: (size,) for name, (_, _, size) in cases.items()}
    constants = {"constant": np.arange(9, dtype=np.float32)}
    return _program("operators", target, inputs, tuple(cases), steps, arrays, constants=constants)


def assert_operators_agree(model, outputs):
    """Returns the largest error, as a share of the tolerance."""
    worst = 0.0
    magnitudes = Model(
        model.program, {name: np.abs(values) for name, values in model.inputs.items()}
    ).expected
    for name, expected in model.expected.items():
        kind, actual = name.split()[0], outputs[name]
        # An overflow in the middle of a sum depends on the order of its terms.
        finite = np.isfinite(magnitudes[name] if kind in SUMS else expected) & (kind in INEXACT + SUMS)
        others = ~finite & ~(np.isinf(magnitudes[name]) & (kind in SUMS))
        np.testing.assert_array_equal(actual[others], expected[others], err_msg=name)
        scale = np.abs(magnitudes[name] if kind in SUMS else expected)[finite] + 1e-30
        share = (np.abs(actual[finite] - expected[finite]) / (RELATIVE_TOLERANCE * scale)).max(initial=0)
        assert share <= 1, name
        worst = max(worst, share)
    return worst


def detectors(target=TARGET):
    rng = np.random.default_rng(1)

    def raw(*shape):
        return rng.normal(0, 1.5, (FRAMES, *shape))

    def unit(*shape):
        return rng.uniform(0, 1, (FRAMES, *shape))

    def corners(count, size):
        starts = unit(count, 2) * size
        return np.concatenate([starts, starts + unit(count, 2) * size / 2], axis=-1)

    sized = (64, 48, 30, 30)
    heads = {
        "yolov3": ({"fine": raw(16, 6, 8), "coarse": raw(16, 3, 4)}, rng.uniform(5, 40, 8)),
        "yolov5": ({"out": unit(90, 8) * (*sized, 1, 1, 1, 1)}, ()),
        "yolov8": ({"out": (unit(300, 7) * (*sized, 1, 1, 1)).transpose(0, 2, 1)}, ()),
        "fastestdet": ({"out": raw(8, 6, 8)}, ()),
        "ssd": ({"scores": unit(90, 4), "boxes": corners(90, 1)}, ()),
        "ssd_anchored": ({"scores": raw(90, 4), "boxes": raw(90, 4)}, rng.uniform(0.1, 0.9, 360)),
        "boxes": (
            {"out": np.concatenate([corners(50, 40), unit(50, 1), np.rint(unit(50, 1) * 2)], axis=-1)},
            (),
        ),
    }
    models = []
    for name, (arrays, anchors) in heads.items():
        limits = {"max_candidates": 120, "max_boxes": 60}
        detection = Detection(
            name.split("_")[0], tuple(arrays), 3, 48, 64, tuple(map(float, anchors)), **limits
        )
        models.append(
            _program(name, target, arrays, tuple(arrays), detection=detection, classes=("a", "b", "c"))
        )
    return models


def assert_boxes_agree(model, console):
    program = model.program
    for number in range(FRAMES):
        boxes = find_boxes(program.detection, {name: values[number] for name, values in model.inputs.items()})
        figures, names = printed_boxes(console, program.name, number)
        assert len(boxes) > 3 and names == [program.classes[index] for index in boxes.classes]
        np.testing.assert_allclose(figures, np.column_stack([100 * boxes.scores, boxes.corners]), 1e-5, 0.051)
