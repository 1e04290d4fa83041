"""The report's pictures of the samples on which quantizing changed the most."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from qcompile import answers, dense, drawing, video_input
from qcompile.compiler.program import Program
from qcompile.evaluation import Evaluation, Executor, WorstSample
from qcompile.quantizer.data import Dataset

_THUMBNAIL_SIZE = (200, 150)
_PANEL_SIZE = (500, 360)


@dataclass(frozen=True)
class Comparison:
    sample: WorstSample
    panels: dict[str, str]  # a title, and its picture as a data URL


def _data_url(picture: Image.Image, size: tuple[int, int]) -> str:
    is_tiny = picture.height < size[1] // 2
    method = Image.Resampling.NEAREST if is_tiny else Image.Resampling.BICUBIC
    content = io.BytesIO()
    ImageOps.contain(picture.convert("RGB"), size, method).save(content, "JPEG", quality=80)
    return "data:image/jpeg;base64," + base64.b64encode(content.getvalue()).decode()


def thumbnails(scores: Evaluation, dataset: Dataset) -> dict[int, str]:
    """A classifier's changed samples, by their index."""
    pictures = {answer.sample: dataset.picture(answer.sample) for answer in scores.changed}
    return {sample: _data_url(picture, _THUMBNAIL_SIZE) for sample, picture in pictures.items() if picture}


def comparisons(
    scores: Evaluation, dataset: Dataset, program: Program, run_fp32: Executor, run_quantized: Executor
) -> list[Comparison]:
    """The worst samples' boxes or maps, from FP32 and from the integers."""
    spec = answers.image_input(dataset.inputs)
    found = []
    for sample in scores.worst if spec else ():
        picture = dataset.picture(sample.sample)
        assert spec is not None and picture is not None
        batch = next(video_input.as_converted(dataset.subset([sample.sample])).batches(1))
        pair = [{name: rows[0] for name, rows in run(batch).items()} for run in (run_fp32, run_quantized)]
        if program.detection:
            small = ImageOps.contain(picture, _PANEL_SIZE)
            before, after = (
                drawing.draw(
                    small, answers.interpret(program, outputs, picture.size), small.width / picture.width
                )
                for outputs in pair
            )
            panels = {"FP32": before, "Quantized": after}
        else:
            exact, ours = (dense.as_map(outputs[program.outputs[0]], spec) for outputs in pair)
            if exact is None or ours is None:
                break
            palette, error = dense.Palette.suited_to(exact, spec), np.abs(ours - exact).max(2, keepdims=True)
            panels = {
                "Input": picture,
                "FP32": palette.paint(exact),
                "Quantized": palette.paint(ours),
                f"Error; white is {error.max():.3g}": dense.Palette((0, error.max())).paint(error),
            }
        size = (2 * _PANEL_SIZE[0] // len(panels), _PANEL_SIZE[1])
        found.append(Comparison(sample, {title: _data_url(panel, size) for title, panel in panels.items()}))
    return found
