"""What to try next. Each piece of advice names the flag that acts on it."""

import shlex

from qcompile.report import Report

_SATURATED_SHARE = 0.005
_WIDE_INTERVAL_POINTS = 4.0
_WEIGHT_BOUND_SHARE = 0.5
_ARM_OPERATIONS_PER_SECOND = 50e6  # the order of what a Cortex-A9 does in scalar float, with its loads


def advise(report: Report) -> list[str]:
    return [*_on_testing(report), *_on_accuracy(report), *_on_speed(report)]


def _on_testing(report: Report) -> list[str]:
    evaluation = report.evaluation
    change = evaluation.top1 or evaluation.map50
    if not evaluation.held_out:
        return ["Score on data that calibration has not seen: add --eval DATA."]
    if change is None and (evaluation.kl is not None or evaluation.box_agreement is not None):
        return ["The data had no labels. To measure accuracy too, give --labels."]
    if change and change.interval and 100 * (change.interval[1] - change.interval[0]) > _WIDE_INTERVAL_POINTS:
        return [f"{evaluation.samples} samples give a wide interval. To narrow it, give --eval more."]
    return []


def _on_accuracy(report: Report) -> list[str]:
    advice = []
    saturated = max(report.layers, key=lambda layer: layer.saturated, default=None)
    if saturated and saturated.saturated > _SATURATED_SHARE:
        advice.append(
            f"{saturated.saturated:.1%} of the values of {saturated.name} lie outside its range: "
            "give --calib more varied samples."
        )
    if report.verdict.grade != "good" and report.precision != "INT16" and report.layers:
        pin = shlex.quote(f"{report.worst_layers(1)[0].name}=int16")
        search = (
            "--precision mixed" if report.precision == "INT8" else "--precision mixed with a lower --budget"
        )
        advice.append(f"To win accuracy back, try {search}, or widen the noisiest layer with --pin {pin}.")
    return advice


def _on_speed(report: Report) -> list[str]:
    advice, speed = [], report.speed
    weight_share = report.sizes.card_bytes / speed.ddr_bytes_per_cycle / max(speed.cycles, 1)
    if speed.batch == 1 and weight_share > _WEIGHT_BOUND_SHARE:
        advice.append(
            f"Reading the weights keeps DDR busy for {min(weight_share, 1):.0%} of each frame. "
            "If frame rate matters more than latency, --batch 4 lets four frames share them."
        )
    if report.precision == "INT16":
        advice.append(
            "16-bit layers take about four times as long. --precision mixed widens only those in need."
        )
    operations = sum(step.operations for step in report.arm_steps)
    if operations * speed.fps > _ARM_OPERATIONS_PER_SECOND:
        advice.append(
            f"The ARM has {operations:,} float operations for each frame, and may not keep up with "
            "the overlay. If you do not need them all, end the model earlier with --outputs."
        )
    return advice
