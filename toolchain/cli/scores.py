"""`qcompile eval`, and the scores as the main job prints them too."""

from argparse import Namespace
from dataclasses import asdict

from qcompile.cli import console
from qcompile.evaluation import Evaluation
from qcompile.model import CompiledModel
from qcompile.report import wording
from qcompile.report.verdict import judge

_STYLES = {"good": "green", "degraded": "yellow", "collapsed": "bold red"}


def main(arguments: Namespace) -> int:
    model = CompiledModel(arguments.folder)
    with console.progress(quiet_seconds=2) as progress:
        scores = model.evaluate(
            arguments.data,
            arguments.labels,
            limit=arguments.limit,
            resize=arguments.resize,
            progress=progress,
        )
    if arguments.json:
        console.say_json({"verdict": asdict(judge(scores)), **asdict(scores)})
    else:
        show(scores)
        rates = (
            wording.figure(scores.samples / time) for time in (scores.quantized_seconds, scores.fp32_seconds)
        )
        console.field("Scored at", "{} samples/s in integers, reading included; {} in FP32".format(*rates))
    return conclude(scores)


def show(scores: Evaluation) -> None:
    verdict = judge(scores)
    console.field("Verdict", f"{verdict.grade.capitalize()}. {verdict.headline}", _STYLES[verdict.grade])
    console.field("Scored on", wording.scored_on(scores))
    for title, change in wording.changes(scores).items():
        pair = f"FP32 {change.fp32:.2%}, quantized {change.quantized:.2%}"
        interval = f", 95% interval {wording.interval(change)}" if change.interval else ""
        console.field(
            title,
            f"{pair}: {change.points:+.2f} points{interval}",
        )
    if scores.kl is not None:
        console.field("Agreement", f"{scores.agreement:.2%} of top-1 answers, KL {scores.kl:.3g}")
    if scores.box_agreement is not None:
        console.field("Agreement", f"{scores.box_agreement:.2%} mAP50, with FP32's boxes as the labels")
    for output in scores.outputs:
        console.field(
            "Output", f"{output.name}: SQNR {output.sqnr_db:.1f} dB, cosine similarity {output.cosine:.7f}"
        )
    for note in scores.notes:
        console.field("Note", note)


def conclude(scores: Evaluation) -> int:
    """Prints what must not be missed, and gives the exit status."""
    for warning in scores.warnings:
        console.warn(warning)
    if judge(scores).grade != "collapsed":
        return 0
    console.error(
        "the quantized model collapses on this data: calibrate on data like it, or try --precision mixed"
    )
    return 1
