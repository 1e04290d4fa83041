"""An evaluation in one word and one sentence."""

from dataclasses import dataclass
from typing import Literal

from qcompile.evaluation import Evaluation

Grade = Literal["good", "degraded", "collapsed"]

_NOTICEABLE_POINTS = 1.0
# Each pair is where a model counts as degraded, and as collapsed.
_KL = (0.05, 1.0)
_BOX_AGREEMENT = (0.8, 0.3)
_SQNR_DB = (20.0, 3.0)
_FAINT_NOISE_DB = 35.0


@dataclass(frozen=True)
class Verdict:
    grade: Grade
    headline: str


def _grade(degraded: bool, collapsed: bool) -> Grade:
    return "collapsed" if collapsed else "degraded" if degraded else "good"


def judge(evaluation: Evaluation) -> Verdict:
    """Labels decide where they can be trusted; otherwise, how far the outputs moved."""
    sqnr_db = min(output.sqnr_db for output in evaluation.outputs)
    if evaluation.box_agreement is not None:
        grade = _grade(*(evaluation.box_agreement < bound for bound in _BOX_AGREEMENT))
        finding = f"Against FP32's boxes, mAP50 is {evaluation.box_agreement:.1%}"
    elif evaluation.kl is not None and sqnr_db > _SQNR_DB[1]:
        # The vector may be a regression's, whose large values turn a faint noise into much KL.
        grade = _grade(*(evaluation.kl > bound and sqnr_db < _FAINT_NOISE_DB for bound in _KL))
        finding = f"{evaluation.agreement:.1%} of the answers are FP32's, and KL is {evaluation.kl:.2g}"
    else:
        grade = _grade(*(sqnr_db < bound for bound in _SQNR_DB))
        finding = f"The signal is {sqnr_db:.1f} dB above the quantization noise"

    title, change = ("Top-1", evaluation.top1) if evaluation.top1 else ("mAP50", evaluation.map50)
    if change and change.interval and not evaluation.warnings:
        is_certain = change.interval[1] < 0
        finding = f"{title} goes from {change.fp32:.2%} in FP32 to {change.quantized:.2%}"
        if not change.points:
            finding = f"{title} is {change.fp32:.2%}, as in FP32"
        elif change.interval[0] <= 0 <= change.interval[1]:
            finding += ", which is within the noise of this test"
        if is_certain and change.points < -_NOTICEABLE_POINTS:
            grade = _grade(True, grade == "collapsed" or change.quantized < change.fp32 / 2)
        elif 100 * change.interval[0] >= -_NOTICEABLE_POINTS:
            grade = "good"
    where = "" if evaluation.held_out else " on calibration samples, which are not a test"
    return Verdict(grade, f"{finding}{where}.")
